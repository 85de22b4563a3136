"""Writes and reads server-sent events."""

import json
import re


def frame(event):
    if isinstance(event, bytes):
        return event
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode(errors="backslashreplace")


def events_of(raw):
    """The events of a stream. Chat's end marker is the string "[DONE]"."""
    events = []
    for block in re.sub(rb"\r\n?", b"\n", raw).split(b"\n\n")[:-1]:
        data = b"\n".join(line[5:].strip() for line in block.split(b"\n") if line.startswith(b"data:"))
        if data:
            events.append("[DONE]" if data == b"[DONE]" else json.loads(data))
    return events


def is_error(event):
    return event != "[DONE]" and bool(event.get("error") or event.get("type") in ("error", "response.failed"))


def error_message(reply):
    """Of an HTTP error, on any API."""
    error = reply.json().get("error") or reply.json()
    return error if isinstance(error, str) else error["message"]
