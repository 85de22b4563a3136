"""Google's APIs take each key in two spellings, and one value in place of a list. Callgate reads one form."""

import re
from functools import lru_cache
from typing import Any

from policy.types import Json
from proxy.common.jsontext import string

# What callgate reads into, and whether it is a list. Arguments and results keep their own spelling.
_NESTED = dict.fromkeys(("contents", "parts", "tools", "functionDeclarations", "candidates"), True)
_NESTED |= dict.fromkeys(
    ("systemInstruction", "toolConfig", "content", "functionCall", "usageMetadata"), False
)
_NESTED["partialArgs"] = True


def camel(members: Json) -> Json:
    return {_camel(key) if "_" in key else key: value for key, value in members.items()}


@lru_cache(maxsize=256)
def _camel(key: str) -> str:
    return re.sub(r"(?<=[a-z])_([a-z])", lambda found: found[1].upper(), key)


def snake(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()


def canonical(value: Any) -> Any:
    """A request or a reply in camel case, with a list wherever one may stand."""
    if not isinstance(value, dict):
        return value
    members = camel(value)
    for key in members.keys() & _NESTED.keys():
        if (inner := members[key]) is None:
            del members[key]
        elif _NESTED[key]:
            members[key] = list(map(canonical, inner if isinstance(inner, list) else [inner]))
        else:
            members[key] = canonical(inner)
    return members


def as_json_schema(schema: Any) -> Json:
    """Gemini's own schemas have upper-case types, `nullable`, and 64-bit limits as strings."""
    converted = camel(schema) if isinstance(schema, dict) else {}
    kind = string(converted.pop("type", "")).lower()
    for key, value in converted.items():
        if key == "properties" and isinstance(value, dict):
            converted[key] = {name: as_json_schema(each) for name, each in value.items()}
        elif key in ("items", "anyOf"):
            converted[key] = (
                list(map(as_json_schema, value)) if type(value) is list else as_json_schema(value)
            )
        elif key.startswith(("min", "max")) and string(value).isdecimal():
            converted[key] = int(value[:20])
    if kind not in ("", "type_unspecified"):
        converted["type"] = [kind, "null"] if converted.get("nullable") else kind
    if kind in ("integer", "number"):
        converted.pop("enum", None)  # It lists the numbers as strings.
    return converted
