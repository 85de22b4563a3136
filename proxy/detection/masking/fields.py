"""Secrets in structured arguments that a neighbour gives away, as in `{"name": "DB_PASS", "value": ...}`."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from proxy.detection import credentials
from proxy.detection.masking.names import may_be_secret, names_password, names_secret

VALUE_FIELDS = frozenset({"value", "Value", "text", "ParameterValue"})
PROGRAM_FIELDS = ("command", "cmd", "program", "executable")

_LABEL_FIELDS: tuple[str, ...] = ("name", "Name", "key", "Key", "ParameterKey")
_LABEL_FIELDS += ("field", "label", "selector", "element", "type")
_WORD = re.compile(r"[\w-]++")
_MAX_LABEL = 200


@lru_cache(4096)
def is_suspect(name: str) -> bool:
    """Whether `holds_secret` can be true for a field of this name."""
    return name in VALUE_FIELDS or credentials.is_secret_name(name) or names_password(name)


def holds_secret(name: str, value: Any, fields: Mapping[str, Any]) -> bool:
    if credentials.is_secret_name(name):
        return bool(value) and value is not True
    if not (isinstance(value, str) and may_be_secret(value)):
        return False
    if name not in VALUE_FIELDS:
        return names_password(name)
    labels = [label[:_MAX_LABEL] for field in _LABEL_FIELDS if isinstance(label := fields.get(field), str)]
    return any(names_secret(label) or any(map(names_password, _WORD.findall(label))) for label in labels)
