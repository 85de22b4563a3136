"""A call's arguments, made fit for comparing, counting and native code."""

import json
import math
import re
from functools import lru_cache
from hashlib import blake2b
from typing import Any

from policy.types import Call, Json

MAX_DEPTH = 64  # CEL and the schema validator recurse natively and crash on very deep data.

_NUMBER = re.compile(r"\s*[-+]?([0-9]{1,30}(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,2})?\s*")
# Agents' own shell tools, where these arguments only label a call and a model rewords them on each try.
_SHELL_TOOLS = {
    *("bash", "powershell", "shell", "shell_command", "local_shell", "exec_command", "container.exec"),
    *("run_shell_command", "run_terminal_cmd", "run_in_terminal", "execute_bash", "execute_command"),
}
_REMARKS = {
    *("description", "justification", "explanation"),
    *("timeout", "timeout_ms", "yield_time_ms", "max_output_tokens", "max_output_length"),
}
_IGNORED = dict.fromkeys(_SHELL_TOOLS, _REMARKS) | {"webfetch": {"timeout"}}


class Unjudgeable(Exception):
    """A rule cannot be evaluated on a call. The text is logged, so it quotes no value."""


def parse_object(text: str) -> Json:
    """One JSON object, or ValueError. Empty text is `{}`. Duplicate keys are ambiguous, so none pass."""
    try:
        value = json.loads(text.strip() or "{}", object_pairs_hook=_without_duplicates)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON: {error.msg} at column {error.colno}") from None
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if not isinstance(value, dict):
        raise ValueError("expected one JSON object")
    return value


def _without_duplicates(pairs: list[tuple[str, Any]]) -> Json:
    if len(result := dict(pairs)) < len(pairs):
        raise ValueError("a key appears twice")
    return result


def plain(value: Any, depth: int = 0) -> Any:
    """A copy that native code takes: of bounded depth, with finite numbers and no lone surrogates."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if depth > MAX_DEPTH:
        raise Unjudgeable(f"the arguments are nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        return {plain(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, int | float) and not -1e300 < value < 1e300:
        raise Unjudgeable("an argument is not a finite number")
    return float(value) if isinstance(value, int) and abs(value) >= 2**63 else value  # -(-2**63) would wrap.


def number(value: Any) -> int | float | None:
    """The number that a tool would read: most frameworks turn "900" into 900."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return int(value) if value.strip().lstrip("+-").isdigit() else float(value)
    return value if type(value) is int or (type(value) is float and math.isfinite(value)) else None


def essence(call: Call) -> Json:
    """The arguments that make two calls the same call, for approvals, exceptions and repeats."""
    ignored = _IGNORED.get(call.tool.lower(), ())
    return {name: value for name, value in call.arguments.items() if name not in ignored}


def digest(*values: Any) -> str:
    return blake2b(json.dumps(values, sort_keys=True).encode(), digest_size=16).hexdigest()


def schema_fault(call: Call, schema: Json) -> str:
    """The first way in which the arguments break their declared schema, or nothing."""
    error = next(_validator(json.dumps(plain(schema))).iter_errors(plain(call.arguments)), None)
    if error is None:
        return ""
    where = ".".join(["args", *map(str, error.instance_path)])
    return f"{where}: {error.message}"[:300]


@lru_cache(maxsize=512)
def _validator(schema: str) -> Any:
    import jsonschema_rs

    try:
        # Offline, or a `$ref` in a request would make the proxy fetch a URL or read a file.
        return jsonschema_rs.validator_for(json.loads(schema), offline=True, mask="the value")
    except (ValueError, jsonschema_rs.ReferencingError):
        raise Unjudgeable("the tool's declared schema is invalid or refers to another document") from None
