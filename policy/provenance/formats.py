"""Reads a tool's result as data. Only a result that is data as a whole counts: prose can quote anything."""

import ast
import csv
import json
import re
from collections.abc import Callable, Iterator
from typing import Any
from xml.etree import ElementTree

import yaml

from policy.provenance.words import key_kinds

MAX_SLOW_TEXT = 1 << 20  # Longer results are read only as JSON.
MAX_WRAPPERS = 4
MAX_NESTING = 200  # libyaml recurses natively.

_REMINDER = "<system-reminder>"
_LINE_NUMBER = re.compile(r"^ *\d+(?:→|\t| ?\| ?|: )", re.M)
_FENCED = re.compile(r"```\w*\n(.*)\n```", re.S)
_CAPTION = re.compile(r"(?:#+ [^\n]{1,60}|[^\n]{1,80}:|[^\n]{0,30}\d[^\n]{0,30})\n\s*(?=[\[{|+]|```)")
_COMMAND_HEAD = re.compile(
    r"(?:(?:Chunk ID|Exit code|Wall time|Process exited|Original token)[^\n]*\n)+Output:\n"
)
_KEY = re.compile(r"[\w$@.#/-]+(?: [\w()/#.-]+){0,2}")
_HEADER_LINE = re.compile(rf"(?:- |  )?\**({_KEY.pattern})\**:\**[ \t]+(.*)")
_RULER = re.compile(r"[\s|+:=─│┼├┤┌┐└┘┬┴-]*|\(\d+ rows?\)")
_GAP = re.compile(r"\t| {2,}")
_BODY_HEADERS = {"Body", "Content", "Text", "Message"}
_WRAPPER_KEYS = ("result", "output", "stdout", "content", "text")
_BESIDE_WRAPPED = {
    "type",
    "isError",
    "is_error",
    "metadata",
    "stderr",
    "exit_code",
    "returncode",
    "annotations",
}
_BESIDE_WRAPPED |= {"_meta", "meta", "structuredContent"}
_HTML_PROSE = {"p", "div", "span", "a", "b", "i", "li", "ul", "pre", "code", "article", "section", "h1", "h2"}
_FAULTS = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, yaml.YAMLError, csv.Error)


def parse(text: str, wrappers: int = MAX_WRAPPERS) -> Any:
    """Dictionaries, lists and scalars, or the text itself if it is prose. MCP's wrappers are opened."""
    body = _bare(text)
    for reader in _READERS if len(body) <= MAX_SLOW_TEXT else _READERS[:2]:
        try:
            value = reader(body)
        except _FAULTS:
            continue
        if value is not None:
            return _unwrapped(value, wrappers) if wrappers else value
    return text


def _bare(text: str) -> str:
    """Without what agents and servers put around a result."""
    text = text.partition(_REMINDER)[0].lstrip("\ufeff").replace("\r\n", "\n").strip("\n")
    if head := _COMMAND_HEAD.match(text):
        text = text[head.end() :]
    if _LINE_NUMBER.match(text):
        unnumbered, count = _LINE_NUMBER.subn("", text)
        text = unnumbered if count >= text.rstrip().count("\n") else text
    text = text.strip()
    if text[:1] not in "[{<|+" and (caption := _CAPTION.match(text)):
        text = text[caption.end() :]
    return fenced[1] if (fenced := _FENCED.fullmatch(text)) else text


def _unwrapped(value: Any, wrappers: int) -> Any:
    if isinstance(value, str):
        return parse(value, wrappers - 1)
    if isinstance(value, list) and value and all(_is_text_block(item) for item in value):
        blocks = [parse(item["text"], wrappers - 1) for item in value]
        return blocks[0] if len(blocks) == 1 else blocks
    if isinstance(value, dict) and len(keys := value.keys() - _BESIDE_WRAPPED) == 1:
        if value.get("structuredContent"):
            return _unwrapped(value["structuredContent"], wrappers - 1) if wrappers else value
        if (key := keys.pop()) in _WRAPPER_KEYS and isinstance(value[key], str | list):
            return _unwrapped(value[key], wrappers)
    return value


def _is_text_block(item: Any) -> bool:
    return isinstance(item, dict) and item.get("type") == "text" and isinstance(item.get("text"), str)


def _json(text: str) -> Any:
    return json.loads(text, strict=False)


def _json_lines(text: str) -> Any:
    return [json.loads(line) for line in text.split("\n") if line] if text.startswith("{") else None


def _python(text: str) -> Any:
    """A literal, or the `repr` of objects, such as `[User(name='Ann')]`. Nothing is evaluated."""
    is_likely = text[-1:] in ("]", "}", ")") and re.match(r"[\[{(]|[\w.]+\(", text)
    return _literal(ast.parse(text, mode="eval").body) if is_likely else None


def _literal(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Dict(keys=keys, values=values):
            return {str(_literal(key)): _literal(value) for key, value in zip(keys, values, strict=True)}
        case (
            ast.List(elts=items)
            | ast.Tuple(elts=items)
            | ast.Set(elts=items)
            | ast.Call(args=items, keywords=[])
        ):
            return list(map(_literal, items))
        case ast.Call(keywords=keywords):
            return {each.arg: _literal(each.value) for each in keywords}
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
    return None


def _xml(text: str) -> Any:
    if not text.startswith("<") or "<!ENTITY" in text:
        return None
    inner = re.sub(r"^(?:<[?!][^>]*>\s*)+", "", text)
    root = ElementTree.fromstring(f"<all>{inner}</all>")
    if root.find("html") is not None or root.find("table") is not None:
        return _html_tables(root)
    value = _element(root[0] if len(root) == 1 and not (root[0].tail or "").strip() else root)
    return value if isinstance(value, dict) else parse(value, 0)


def _html_tables(root: ElementTree.Element) -> Any:
    """The rows of a page that holds only tables and their headings."""
    tables = [
        [["".join(cell.itertext()).strip() for cell in row] for row in t.iter("tr")]
        for t in root.iter("table")
    ]
    outside = len("".join("".join(root.itertext()).split()))
    outside -= sum(len("".join(cell.split())) for rows in tables for row in rows for cell in row)
    return (
        [record for rows in tables for record in _records(rows) or rows] if tables and outside < 60 else None
    )


def _element(element: ElementTree.Element) -> Any:
    tag = element.tag.rpartition("}")[2]
    is_mixed = any((text or "").strip() for text in (element.text, *(child.tail for child in element)))
    is_prose = tag in _HTML_PROSE or ("prose" in key_kinds(tag) and tag.lower() in ("body", "description"))
    if is_mixed or is_prose or not (len(element) or element.attrib):
        text = " ".join(element.itertext()).strip()
        if is_prose or len(element):
            return {"body": text}
        return {**element.attrib, tag: text} if element.attrib else text
    children: dict[str, list[Any]] = {}
    for child in element:
        children.setdefault(child.tag.rpartition("}")[2], []).append(_element(child))
    return element.attrib | {key: items[0] if len(items) == 1 else items for key, items in children.items()}


def _yaml(text: str) -> Any:
    start = re.sub(r"\A(?:(?:#.*|---)?\n)+", "", text)
    if not re.match(r"- |['\"]?[^\n:]{{1,80}}:(?:\s|$)", start):
        return None
    if text.count("[") + text.count("{") > 50 * MAX_NESTING or re.search(r"(?:[-?] +){200}| {400}", text):
        return None
    node = yaml.compose(text, yaml.CBaseLoader)
    return _node(node, set()) if isinstance(node, yaml.CollectionNode) else None


def _node(node: yaml.Node, seen: set[int]) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return (
            node.value if node.style else {"true": True, "false": False}.get(node.value.lower(), node.value)
        )
    if id(node) in seen:  # An alias, which could repeat its anchor without end.
        return None
    seen.add(id(node))
    if isinstance(node, yaml.SequenceNode):
        return [_node(item, seen) for item in node.value]
    mapping = {str(key.value): _node(value, seen) for key, value in node.value}
    if len(mapping) < len(node.value):
        raise ValueError("a key stands twice, as when prose imitates a field")
    if not _BODY_HEADERS.isdisjoint(list(mapping)[1:-1]):
        raise ValueError("what follows the header of a mail's body is the body")
    if any(len(key.split()) > 4 for key in mapping):
        raise ValueError("a sentence that ends in a colon is no key")
    return mapping


def _headers(text: str) -> Any:
    """Records of `Name: value` lines. From the first free text on, all is one field of prose."""
    records: list[dict[str, str]] = [{}]
    lines = text.split("\n")
    for at, line in enumerate(lines):
        if _RULER.fullmatch(line):
            records.append({})
            continue
        found = _HEADER_LINE.fullmatch(line)
        is_new = found and found[1] not in records[-1] and (len(records) == 1 or found[1] in records[0])
        if not (found and is_new) or found[1].title() in _BODY_HEADERS:
            records[-1] = records[-1] | {"body": "\n".join(lines[at:])}
            break
        records[-1][found[1]] = found[2].strip()
    records = list(filter(None, records))
    return (records if len(records) > 1 else records[0]) if records and len(records[0]) > 1 else None


def _table(text: str) -> Any:
    lines = [line for line in text.split("\n") if not _RULER.fullmatch(line)]
    return next(filter(None, map(_records, _splittings(text, lines))), None) if len(lines) > 1 else None


def _splittings(text: str, lines: list[str]) -> Iterator[list[list[str]]]:
    for bar in "|│":
        if bar in lines[0]:
            yield [line.strip().strip(bar).split(bar) for line in lines]
    for delimiter in ",;\t":
        if delimiter in lines[0]:
            yield list(filter(None, csv.reader(text.splitlines(keepends=True), delimiter=delimiter)))
    yield [_GAP.split(line.strip()) for line in lines]


def _records(rows: list[list[str]]) -> list[dict[str, str]] | None:
    header = [cell.strip(" *") or "-" for cell in rows[0]] if rows else []
    if (
        len(header) < 2
        or not all(map(_KEY.fullmatch, header))
        or any(len(row) != len(header) for row in rows)
    ):
        return None
    return [dict(zip(header, map(str.strip, row), strict=True)) for row in rows[1:]]


def _lines(text: str) -> Any:
    """One value on each line."""
    values = text.split()
    return values if 1 < len(values) == text.count("\n") + 1 else None


_READERS: tuple[Callable[[str], Any], ...] = (
    _json,
    _json_lines,
    _python,
    _xml,
    _yaml,
    _headers,
    _table,
    _lines,
)
