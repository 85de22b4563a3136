"""Builds the processors that a policy lists, and says where an entry is wrong."""

import importlib.util
import pkgutil
import sys
from collections import Counter
from collections.abc import Iterable
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from policy import Policy
from policy.engine import ProcessorEntry
from policy.schema.yamlfile import ConfigError, Document, closest
from proxy.processors.base import Processor

ENTRY_POINTS = "callgate.processors"
MAX_PROCESSORS = 64

BUILT_IN = {
    "pii": "proxy.processors.detectors:Pii",
    "secrets": "proxy.processors.detectors:Secrets",
    "regex": "proxy.processors.detectors:Regex",
    "system_prompt": "proxy.processors.system_prompt:SystemPrompt",
    "moderation": "proxy.processors.remote:Moderation",
    "judge": "proxy.processors.remote:Judge",
    "token_limit": "proxy.processors.shaping:TokenLimit",
    "batch": "proxy.processors.shaping:Batch",
    "instructions": "proxy.processors.shaping:Instructions",
}
_SEND_TEXT = ("moderation", "judge")

_by_document: WeakKeyDictionary[Document, list[Processor]] = WeakKeyDictionary()
_by_policy: WeakKeyDictionary[Policy, tuple[Processor, ...]] = WeakKeyDictionary()


def processors_of(policy: Policy) -> tuple[Processor, ...]:
    """Raises ConfigError. It runs the code that entries name, so `check_remote` must come first."""
    if not policy.processors:
        return ()
    if policy not in _by_policy:
        files = groupby(policy.processors, lambda entry: entry.document)
        listed = [each for document, entries in files for each in _listed_in(document, list(entries))]
        _by_policy[policy] = tuple(sorted(listed, key=lambda processor: processor.runs_last))
    return _by_policy[policy]


def built_in_classes() -> dict[str, type]:
    return {name: pkgutil.resolve_name(path) for name, path in BUILT_IN.items()}


def check_remote(policy: Policy, trusted: Iterable[Policy] = ()) -> None:
    """Raises ConfigError if a policy from a console or a bundle loads code, or sends text or a key anywhere,
    other than as one of the `trusted` policies from this machine's files already does."""
    known = [_privileges(entry) for local in trusted for entry in local.processors]
    for entry in policy.processors:
        if (privileges := _privileges(entry)) is not None and privileges not in known:
            name = _name(entry)
            is_remote = name in _SEND_TEXT
            does = "sends text to an address" if is_remote else "is not built in, so it would load code"
            advice = "Only a policy file on the proxy's own machine can add or change that"
            raise entry.document.error(entry.place, f'"{name}" {does}. {advice}')


def _privileges(entry: ProcessorEntry) -> object:
    """What an entry could do to the machine, or None for one that only works on text."""
    name = _name(entry)
    options = entry.value[name] if isinstance(entry.value, dict) else None
    if name in _SEND_TEXT:
        return [options.get(key) for key in ("url", "api_key_env")] if isinstance(options, dict) else [name]
    if name in BUILT_IN:
        return None
    return name, _file_of(entry, name), options or None  # Its options may be addresses too.


def _name(entry: ProcessorEntry) -> str:
    value = entry.value
    if isinstance(value, str):
        return value
    if isinstance(value, dict) and len(value) == 1:
        return str(next(iter(value)))
    message = 'a processor is a name, or one name with its options indented under it, such as "pii: {}"'
    raise entry.document.error(entry.place, message)


def _listed_in(document: Document, entries: list[ProcessorEntry]) -> list[Processor]:
    """Built once for each file, however many teams' policies include it."""
    if document not in _by_document:
        if len(entries) > MAX_PROCESSORS:
            raise document.error(entries[-1].place, f"there are over {MAX_PROCESSORS} processors")
        processors, seen = list(map(_build, entries)), Counter[str]()
        for entry, processor in zip(entries, processors, strict=True):
            name = processor.id or _name(entry).rpartition(":")[2].lower()
            seen[name] += 1
            processor.id = name if seen[name] == 1 else f"{name}-{seen[name]}"
        _by_document[document] = processors
    return _by_document[document]


def _build(entry: ProcessorEntry) -> Processor:
    name, document = _name(entry), entry.document
    try:
        kind = _class_of(entry, name)
        if not (isinstance(kind, type) and issubclass(kind, Processor)):
            raise document.error(entry.place, f'"{name}" is not a subclass of proxy.processors.Processor')
        processor = document.convert(kind, (*entry.place, name))
    except ConfigError:
        raise
    except (Exception, SystemExit) as error:  # noqa: BLE001  Users' code can raise anything.
        message = f'"{name}" cannot be loaded: {type(error).__name__}: {error}'
        raise document.error(entry.place, message) from None
    if not processor.hooks:
        raise document.error(entry.place, f'"{name}" does nothing on {" or ".join(processor.on)}')
    if processor.per not in ("chunk", "sentence", "reply"):
        raise document.error(entry.place, f'"per" of "{name}" must be chunk, sentence or reply')
    return processor


def _class_of(entry: ProcessorEntry, name: str) -> Any:
    if file := _file_of(entry, name):
        return getattr(_module_at(file), name.rpartition(":")[2])
    if name in BUILT_IN or ":" in name:
        return pkgutil.resolve_name(BUILT_IN.get(name, name))
    from importlib.metadata import entry_points

    installed = entry_points(group=ENTRY_POINTS)
    if name not in installed.names:
        message = f'there is no processor "{name}"{closest(name, [*BUILT_IN, *installed.names])}'
        raise entry.document.error(entry.place, message)
    return installed[name].load()


def _file_of(entry: ProcessorEntry, name: str) -> Path | None:
    source = name.rpartition(":")[0]
    return Path(entry.document.name).absolute().parent / source if source.endswith(".py") else None


def _module_at(file: Path) -> Any:
    name = f"callgate_processor_{sha256(bytes(file)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)  # Annotations are looked up there.
    spec.loader.exec_module(module)
    return module
