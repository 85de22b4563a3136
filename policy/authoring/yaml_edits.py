"""Changes the top-level lists of a YAML text in place, so that its comments and layout stay."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import yaml

from policy.schema.yamlfile import Document

Fields = dict[str, str]  # A mapping's keys, with their values already written as YAML.


class _Dumper(yaml.SafeDumper):
    """Quotes all text, so that it can never read back as another type or span lines."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "'" if '"' in text and text.isprintable() else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(value: Any) -> str:
    """The value on one line."""
    listed = yaml.dump(
        [value], None, _Dumper, default_flow_style=True, width=2**31, allow_unicode=True, sort_keys=False
    )
    return listed.strip()[1:-1]


def append_names(document: Document, key: str, names: Sequence[str]) -> str:
    node, items = document.node((key,)), [as_yaml(name) for name in names]
    inline = ", ".join(items)
    if isinstance(node, yaml.ScalarNode) and node.value:  # A single value stands for a list of one.
        return replace_node(document, node, f"[{as_yaml(node.value)}, {inline}]")
    return _append(document, key, inline, lambda indent: f"\n{' ' * indent}- ".join(items))


def append_mapping(document: Document, key: str, fields: Fields, comment: str = "") -> str:
    """The comment goes on the mapping's first line. A list in brackets has no place for it."""
    lines = [f"{name}: {value}" for name, value in fields.items()]
    inline = "{" + ", ".join(lines) + "}"
    lines[0] += f"  # {comment}" if comment else ""
    return _append(document, key, inline, lambda indent: f"\n{' ' * indent}  ".join(lines))


def replace_node(document: Document, node: yaml.Node, new: str) -> str:
    return _splice(document.text, node.start_mark.index, node.end_mark.index, new)


def remove_item(document: Document, key: str, at: int) -> str:
    """A mapping goes with the comments inside it. All other comments stay."""
    text, items = document.text, document.node((key,))
    if not isinstance(items, yaml.SequenceNode):
        return replace_node(document, items, "[]")
    item = items.value[at]
    start, end = item.start_mark.index, item.end_mark.index
    if items.flow_style:
        if comma := re.compile(r"\s*, *").match(text, end):
            return _splice(text, start, comma.end(), "")
        before = text[:start].rstrip()
        return _splice(text, len(before) - 1 if before.endswith(",") else start, end, "")
    dash = text.rindex("-", 0, start)
    if isinstance(item, yaml.MappingNode):
        end = _line_end(text, end if item.flow_style else _content_end(text, item))
    if comment := text[end : _line_end(text, end)].strip():
        text = _splice(text, dash, _line_end(text, end), comment)
    else:
        text = _splice(
            text, len(text[:dash].rstrip(" ").removesuffix("\n").removesuffix("\r")), _line_end(text, end), ""
        )
    if len(items.value) > 1:
        return text
    empty = Document(text, document.name).node((key,))
    return _splice(text, empty.start_mark.index, empty.start_mark.index, " []")


def source_of(document: Document, node: yaml.Node) -> str:
    """A mapping as it is written, without the indentation of its place."""
    end = node.end_mark.index if getattr(node, "flow_style", True) else _content_end(document.text, node)
    lines = document.text[node.start_mark.index : end].splitlines()
    return "\n".join(line.removeprefix(" " * node.start_mark.column) for line in lines)


def _splice(text: str, start: int, end: int, new: str) -> str:
    return text[:start] + new.replace("\n", "\r\n" if "\r\n" in text else "\n") + text[end:]


def _append(document: Document, key: str, inline: str, in_block: Callable[[int], str]) -> str:
    text, root, items = document.text, document.root, document.node((key,))

    def block(indent: int) -> str:
        return f"\n{' ' * indent}- {in_block(indent)}"

    if key not in document.keys(()):
        if text.startswith("{", root.start_mark.index):
            start = root.start_mark.index + 1
            return _splice(text, start, start, f'"{key}": [{inline}]{", " if root.value else ""}')
        column = root.start_mark.column
        return _splice(text, len(text.rstrip()), len(text), f"\n{' ' * column}{key}:{block(column + 2)}\n")
    if isinstance(items, yaml.SequenceNode) and items.value:
        if items.flow_style:
            end = items.value[-1].end_mark.index
            return _splice(text, end, end, f", {inline}")
        end = _line_end(text, _content_end(text, items))
        dash = text.rindex("-", 0, items.value[0].start_mark.index + 1)
        return _splice(
            text, end, end, block(min(items.start_mark.column, dash - text.rfind("\n", 0, dash) - 1))
        )
    start, end = items.start_mark.index, items.end_mark.index  # Nothing, or `[]`.
    if getattr(root, "flow_style", False):
        return _splice(text, start, end, f"[{inline}]")
    line_end = _line_end(text, end)
    rest = text[end:line_end] + block(root.start_mark.column + 2)
    return _splice(text, len(text[:start].rstrip(" ")), line_end, rest)


def _content_end(text: str, node: yaml.Node) -> int:
    """Where a block's own text ends. Its end mark lies past any comments that belong to the next key."""
    start = node.start_mark.index
    lines = text[start : node.end_mark.index].splitlines(keepends=True)
    while not lines[-1].strip() or re.match(rf" {{0,{node.start_mark.column}}}#", lines[-1]):
        lines.pop()
    return start + len("".join(lines).rstrip("\r\n"))


def _line_end(text: str, position: int) -> int:
    found = re.compile(r"[\r\n]|\Z").search(text, position)
    return found.start() if found else len(text)
