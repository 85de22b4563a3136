"""Finds tool calls on routes that no dialect lists. A list lags the vendors, so the body is inspected too."""

import re
from typing import Any

from proxy.common.jsontext import loads

MAX_DEPTH = 6  # A batch has its turns at requests[].params.messages.

_DELIVERS_CALLS = re.compile(
    r"(^|/)(batches|threads|assistants|realtime|live|agents|sessions|deployment_runs|chatkit|interactions"
    r"|responses|conversations|chat/completions|api/(chat|generate)|(async-)?invoke[\w-]*|converse[\w-]*)(/|$)"
    r"|generatecontent|predict"
)
_TURN_KEYS = frozenset(
    {"tools", "functions", "toolconfig", "tool_config", "messages", "contents", "chat_history"}
    | {"previous_response_id", "agent_id"}
)
_UPLOAD = re.compile(r"multipart/|audio/|image/|video/|application/(octet-stream|pdf|zip)")
_OPAQUE = re.compile(r"grpc|proto|cbor|msgpack")


def delivers_calls(method: str, name: str) -> bool:
    """Whether a route is known to hand out a model's calls, whatever its request holds."""
    name = name.lower()
    return bool(_DELIVERS_CALLS.search(name)) or (method == "POST" and name.endswith("messages"))


def is_upload(content_type: str) -> bool:
    """An upload streams through unread."""
    return bool(_UPLOAD.match(content_type.lower()))


def could_start_turn(body: bytes, content_type: str, *, may_hold_items: bool = False) -> bool:
    """Whether a body offers tools or holds messages, or cannot be told from one that does."""
    if _OPAQUE.search(content_type.lower()):
        return bool(body)
    try:
        document = loads(body)
    except ValueError:
        return body.lstrip().startswith((b"{", b"["))
    if may_hold_items and isinstance(document, dict):
        return not document.keys() <= {"items", "metadata"}
    return _holds_turn(document, MAX_DEPTH)


def _holds_turn(value: Any, depth: int) -> bool:
    if isinstance(value, dict):
        keys = {key.lower() for key, member in value.items() if member}
        is_message = "role" in keys and not keys.isdisjoint(("content", "parts"))
        if is_message or not keys.isdisjoint(_TURN_KEYS):
            return True
        value = list(value.values())
    return isinstance(value, list) and depth > 0 and any(_holds_turn(item, depth - 1) for item in value)
