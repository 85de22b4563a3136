"""Generated descriptions of the language. `python -m policy.reference > docs/rules.md` renews that page."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from policy.rules.layer import pack, pack_names, with_included
from policy.schema.model import Example, PolicyFile, Rule
from policy.types import Json

_HEADER = """\
# Built-in rules

Generated from `policy/packs/` by `python -m policy.reference > docs/rules.md`. The tests run every example.
[policy.md](policy.md) shows how to list a pack, lift a rule or put one in observe mode.
"""


def json_schema(processors: Mapping[str, type] = {}) -> Json:
    """The policy file's JSON Schema, for editors. `processors` has each known name's options."""
    (schema, *options), definitions = msgspec.json.schema_components([PolicyFile, *processors.values()])
    named = {
        name: {"anyOf": [each, {"type": "null"}]} for name, each in zip(processors, options, strict=True)
    }
    entry = {"type": ["string", "object"], "properties": named, "minProperties": 1, "maxProperties": 1}
    definitions["PolicyFile"]["properties"]["processors"] = {"type": ["array", "null"], "items": entry}
    for definition in definitions.values():
        for name, field in definition.get("properties", {}).items():
            definition["properties"][name] = _or_single(field)
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "$defs": definitions}


def _or_single(field: Any) -> Any:
    """The reader takes one value for a list of one, and nothing for an empty section."""
    if "anyOf" in field:
        return field | {"anyOf": [_or_single(option) for option in field["anyOf"]]}
    if field.get("type") != "array":
        return field
    items = field.get("items", {})
    if "$ref" in items or not items:
        return {"anyOf": [field, {"type": "null"}]}
    return {"anyOf": [field, items if items.get("type") == "string" else {"type": "string"}]}


def rules_page() -> str:
    default = with_included(["default"])
    names = [*default, *(name for name in pack_names() if name not in default)]
    lines = [_HEADER, "| Pack | On by default | What it does |", "|---|---|---|"]
    for name in names:
        link = f"[`{name}`](#{name})" if pack(name).rules else f"`{name}`"
        lines.append(_row(link, "yes" if name in default else "no", pack(name).file.description))
    for name in names:
        if rules := pack(name).file.rules:
            lines += [
                "",
                f"## {name}",
                "",
                "| Rule | Effect | The model is told | For example |",
                "|---|---|---|---|",
            ]
            lines += [_row(f"`{rule.id}`", rule.effect, rule.message, _first_example(rule)) for rule in rules]
    return "\n".join(lines) + "\n"


def _row(*cells: str) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in cells) + " |"


def _first_example(rule: Rule) -> str:
    examples: tuple[str | Example, ...] = getattr(rule.examples, rule.effect.value)
    if not examples:
        return ""
    first = examples[0]
    text = first if isinstance(first, str) else first.command or f"{first.tool} {json.dumps(first.args)}"
    return f"`` {text} ``" if "`" in text else f"`{text.removesuffix(' {}')}`"


if __name__ == "__main__":
    print(rules_page(), end="")
