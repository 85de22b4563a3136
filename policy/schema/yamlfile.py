"""The one YAML reader, for policies and the proxy's config: text in, a typed value or a located error out.

YAML guesses types from spelling, so `no` becomes false and `12:30` becomes 750. Here the target type
decides instead: a scalar is read as the kind of value that its field expects.
"""

import math
import re
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import inspect as kinds

from policy.schema.yaml_slips import explain, joined_line

T = TypeVar("T")
Place = tuple[str | int, ...]  # Keys and list positions, from the top of a document.

MAX_BYTES = 8 * 1024 * 1024  # 1,000 rules take about 150 KB.
MAX_DEPTH = 64
MAX_VALUES = 500_000  # Counted with aliases expanded, which is what stops an alias bomb.

_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_kind_of: Callable[[Any], kinds.Type] = cache(kinds.type_info)
_ANY = kinds.AnyType()
_MERGE = "tag:yaml.org,2002:merge"
_NULL = "tag:yaml.org,2002:null"
_BOOLEANS = {"true": True, "false": False}
_SWITCHES = _BOOLEANS | {"yes": True, "no": False, "on": True, "off": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,99}(_[0-9]{3})*)")
_FLOAT = re.compile(r"[-+]?((0|[1-9][0-9]{0,18})(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_MAPS = (kinds.StructType, kinds.DictType)
_LISTS = (kinds.ListType, kinds.VarTupleType, kinds.SetType, kinds.FrozenSetType)
_WORDS: dict[type, str] = {
    kinds.StrType: "text",
    kinds.IntType: "a whole number",
    kinds.FloatType: "a number",
    kinds.BoolType: "true or false",
    **dict.fromkeys(_MAPS, "keys with values"),
    **dict.fromkeys(_LISTS, "a list"),
}


class ConfigError(Exception):
    """A fault in a file that a person wrote. Reads `file:line: message`."""

    def __init__(self, message: str, file: str = "", line: int = 0) -> None:
        where = f"{file}:{line}" if line else file
        super().__init__(f"{where}: {message}" if where else message)
        self.message, self.file, self.line = message, file, line


def closest(word: str, choices: Iterable[str]) -> str:
    """The end of an error message: the valid name nearest to `word`, or else some valid names."""
    from difflib import get_close_matches

    names = sorted(choices)
    if near := get_close_matches(word.lower(), names, n=1, cutoff=0.5):
        return f'; closest is "{near[0]}"'
    return f"; choose from {', '.join(names)}" if 0 < len(names) <= 30 else ""


def read_text(path: Path) -> str:
    """A file's text. As YAML specifies, a byte order mark selects UTF-16; otherwise it is UTF-8."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot be read: {error.strerror}", str(path)) from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"is larger than {MAX_BYTES >> 20} MiB", str(path))
    try:
        return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError("is not UTF-8 text; save the file as UTF-8", str(path), line) from None


def load(path: Path, type_: type[T]) -> T:
    """Reads a file as `type_`, or raises ConfigError."""
    return Document.read(path).convert(type_)


class Document:
    """A parsed YAML text that remembers the line of every value. An empty text is an empty mapping."""

    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text.removeprefix("\ufeff"), name
        self.root = _compose(self.text, name)
        # By line: valid YAML that `convert` took for a mistake. A stored file that has one still loads.
        self.slips: dict[int, ConfigError] = {}

    @classmethod
    def read(cls, path: Path) -> "Document":
        return cls(read_text(path), str(path))

    def convert(self, type_: type[T], place: Place = ()) -> T:
        """The value at `place` as `type_`. Unknown keys are errors; a field typed `Any` stays plain data."""
        node = self.node(place)
        plain = _Reader(self).value(node, _kind_of(type_), str(place[-1]) if place else "the file", 0)
        try:
            return msgspec.convert(plain, type_, dec_hook=lambda kind, text: kind(text))
        except msgspec.ValidationError as error:  # A broken constraint, or a ValueError in __post_init__.
            message, _, path = str(error).partition(" - at `$")
            path = path.partition("[...]")[0]  # msgspec does not say which key of a mapping it was.
            steps = [key or int(index) for key, index in re.findall(r"\.([^.\[`]+)|\[(\d+)\]", path)]
            key = f'"{steps[-1]}": ' if steps and isinstance(steps[-1], str) else ""
            raise self.error((*place, *steps), key + message) from None

    def error(self, place: Place, message: str) -> ConfigError:
        """An error on the line of `place`, or of its nearest parent that the text has."""
        return ConfigError(message, self.name, self.line(place))

    def line(self, place: Place) -> int:
        return _line(self._find(place)[0])

    def node(self, place: Place) -> yaml.Node:
        return self._find(place)[1]

    def keys(self, place: Place) -> list[str]:
        """The keys that the text has at `place`."""
        node = self.node(place)
        return list(_Reader(self).pairs(node, 0)) if isinstance(node, yaml.MappingNode) else []

    def _find(self, place: Place) -> tuple[yaml.Node, yaml.Node]:
        """The deepest node that exists on the way to `place`, and the value there (null if there is none)."""
        label = node = self.root
        for step in place:
            if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
                label = node = node.value[step]
            elif isinstance(node, yaml.MappingNode) and step in (pairs := _Reader(self).pairs(node, 0)):
                label, node = pairs[str(step)]
            elif step != 0:  # A single value stands for a list of one.
                return label, yaml.ScalarNode(_NULL, "", label.start_mark, label.end_mark)
        return label, node


def _compose(text: str, name: str) -> yaml.Node:
    if len(text) > MAX_BYTES:
        raise ConfigError(f"is larger than {MAX_BYTES >> 20} MiB", name)
    try:
        root: yaml.Node | None = yaml.compose(text, _Loader) or yaml.compose("{}", _Loader)
    except yaml.MarkedYAMLError as error:
        line, problem = explain(text, error)
        raise ConfigError(f"not valid YAML: {problem}", name, line) from None
    except (yaml.YAMLError, UnicodeError, RecursionError) as error:
        problem = str(error).partition("\n")[0]
        raise ConfigError(f"not valid YAML: {problem}; save it as plain UTF-8 text", name) from None
    assert root is not None
    return root


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _is_quoted(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and bool(node.style)


def _options(kind: kinds.Type) -> list[kinds.Type]:
    """The alternatives of a union, or the type alone."""
    if isinstance(kind, kinds.Metadata):
        return _options(kind.type)
    if isinstance(kind, kinds.UnionType):
        return [option for member in kind.types for option in _options(member)]
    return [kind]


def _choices(kind: kinds.Type) -> list[Any]:
    if isinstance(kind, kinds.EnumType):
        return [member.value for member in kind.cls]
    return list(kind.values) if isinstance(kind, kinds.LiteralType) else []


def _is_float(text: str) -> bool:
    return _FLOAT.fullmatch(text) is not None and math.isfinite(float(text))


def _guess(text: str) -> Any:
    """An unquoted scalar where any type will do. Only what JSON would also call a number or a boolean."""
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _is_float(text) else _BOOLEANS.get(text.lower(), text)


class _Reader:
    """One walk from nodes to plain data of the shape that a type expects."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.values = 0

    def fail(self, node: yaml.Node, message: str) -> ConfigError:
        return ConfigError(message, self.document.name, _line(node))

    def visit(self, node: yaml.Node, depth: int) -> None:
        self.values += 1
        if depth > MAX_DEPTH:
            raise self.fail(node, f"is nested more than {MAX_DEPTH} levels deep")
        if self.values > MAX_VALUES:
            raise self.fail(node, f"holds more than {MAX_VALUES:,} values once aliases are expanded")
        if self.document.text.startswith("!", node.start_mark.index):  # `! has(x)` would lose its negation.
            raise self.fail(node, 'YAML takes "!" for a tag; put the whole value in single quotes')

    def value(self, node: yaml.Node, kind: kinds.Type, key: str, depth: int) -> Any:
        self.visit(node, depth)
        options = _options(kind)
        anything = isinstance(options[0], kinds.AnyType)
        mapping = next((option for option in options if isinstance(option, _MAPS)), None)
        sequence = next((option for option in options if isinstance(option, _LISTS)), None)
        if isinstance(node, yaml.SequenceNode):
            if sequence or anything:
                item = sequence.item_type if sequence else _ANY
                return [self.value(child, item, key, depth + 1) for child in node.value]
        elif isinstance(node, yaml.MappingNode):
            if mapping or anything:
                return self.mapping(node, mapping, depth)
        elif node.tag == _NULL:
            if sequence and not node.value and isinstance(sequence.item_type, kinds.StrType):
                raise self.fail(node, f'"{key}" has no value; for an empty list write []')  # None or all?
            if anything or any(isinstance(option, kinds.NoneType) for option in options):
                return None
            if mapping:
                return self.mapping(yaml.MappingNode("", [], node.start_mark, node.end_mark), mapping, depth)
            if sequence:
                return []
            if not node.value:
                raise self.fail(node, f'"{key}" has no value')
            return self.scalar(node, options, key, depth)  # `~` and `null` are text where text is wanted.
        elif anything:
            return node.value if _is_quoted(node) else _guess(node.value)
        else:
            return self.scalar(node, options, key, depth)
        raise self.mismatch(node, options, key)

    def scalar(self, node: yaml.Node, options: list[kinds.Type], key: str, depth: int) -> Any:
        text: str = node.value if _is_quoted(node) else node.value.strip()  # Pasted no-break spaces.
        if not _is_quoted(node) and re.fullmatch("[“„‘][^“”]*[”“’]", text):
            raise self.fail(node, f'"{key}" is in curly quotes, which YAML keeps as text; use straight ones')
        if not _is_quoted(node) and (joined := joined_line(self.document.text, node, key)):
            self.document.slips[joined[0]] = ConfigError(joined[1], self.document.name, joined[0])
        word = text.strip().lower()
        present = {type(option) for option in options}
        choices = {str(choice).lower(): choice for option in options for choice in _choices(option)}
        if word in choices:
            return choices[word]
        if not (_is_quoted(node) and kinds.StrType in present):
            if kinds.BoolType in present and word in _SWITCHES:
                return _SWITCHES[word]
            if present & {kinds.IntType, kinds.FloatType} and _INTEGER.fullmatch(word):
                return int(word)
            if kinds.FloatType in present and _is_float(word):
                return float(word)
        if present & {kinds.StrType, kinds.CustomType}:
            return text
        if choices:
            raise self.fail(node, f'"{key}" cannot be "{text}"{closest(word, choices)}')
        for option in options:
            if isinstance(option, _LISTS):  # A single value stands for a list of one.
                return [self.value(node, option.item_type, key, depth + 1)]
        raise self.mismatch(node, options, key)

    def mismatch(self, node: yaml.Node, options: list[kinds.Type], key: str) -> ConfigError:
        wanted = [_WORDS[type(option)] for option in options if type(option) in _WORDS]
        wanted += [str(choice) for option in options for choice in _choices(option)]
        if isinstance(node, yaml.ScalarNode):
            found = f'"{node.value[:60]}"'
        else:
            found = "a list" if isinstance(node, yaml.SequenceNode) else "keys with values"
        subject = key if key == "the file" else f'"{key}"'
        return self.fail(node, f"{subject} takes {' or '.join(wanted) or 'text'}, not {found}")

    def mapping(
        self, node: yaml.MappingNode, kind: kinds.StructType | kinds.DictType | None, depth: int
    ) -> dict[str, Any]:
        pairs = self.pairs(node, depth)
        if not isinstance(kind, kinds.StructType):
            item = kind.value_type if kind else _ANY
            return {key: self.value(value, item, key, depth + 1) for key, (_, value) in pairs.items()}
        fields = {field.encode_name: field for field in kind.fields}
        plain = {}
        for key, (label, value) in pairs.items():
            if key not in fields:
                raise self.fail(label, f'unknown key "{key}"{closest(key, fields)}')
            plain[key] = self.value(value, fields[key].type, key, depth + 1)
        for key, field in fields.items():
            if field.required and key not in plain:
                raise self.fail(node, f'"{key}" is missing')
        return plain

    def pairs(self, node: yaml.MappingNode, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's key and value nodes by key, with `<<` merges applied."""
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for label, value in node.value:
            self.visit(label, depth)
            if not isinstance(label, yaml.ScalarNode):
                raise self.fail(label, "a key must be text; put a value that starts with { in single quotes")
            if label.tag == _MERGE:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise self.fail(label, '"<<" takes keys with values')
                    merged = self.pairs(source, depth + 1) | merged
            elif label.value in own:
                first = _line(own[label.value][0])
                raise self.fail(label, f'duplicate key "{label.value}", first given on line {first}')
            else:
                own[label.value] = label, value
        return merged | own
