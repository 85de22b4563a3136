"""Reads a stream as the agent got it, and checks that it is one well-formed response."""

import json
import re

from .responses_api import is_client_call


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


def check_chat(events):
    assert events[-1] == "[DONE]" and "[DONE]" not in events[:-1], "one end marker, last"
    assert len({event["id"] for event in events[:-1] if event.get("id")}) == 1, "one id"
    choices = [choice for event in events[:-1] for choice in event.get("choices") or []]
    for number in {choice["index"] for choice in choices}:
        own = [choice for choice in choices if choice["index"] == number]
        deltas = [choice.get("delta") or {} for choice in own]
        assert sum(bool(delta.get("role")) for delta in deltas) == 1, "one role"
        assert sum(bool(choice.get("finish_reason")) for choice in own) == 1, "one stop reason"
        indexes = [call["index"] for delta in deltas for call in delta.get("tool_calls") or []]
        assert indexes == list(range(len(indexes))), "each call once and whole, indexes from 0"
        first = next((at for at, delta in enumerate(deltas) if delta.get("tool_calls")), len(deltas))
        assert not any(delta.get("content") for delta in deltas[first + 1 :]), "calls after all text"


def check_responses(events):
    events = [event for event in events if event != "[DONE]"]
    types = [event["type"] for event in events]
    ends = [name for name in types if name in ("response.completed", "response.incomplete")]
    assert types[0] == "response.created" and types.count(types[0]) == 1, "one start, first"
    assert ends == types[-1:], "one end, last"
    assert len({event["response"]["id"] for event in events if "response" in event}) == 1, "one id"
    numbers = [event["sequence_number"] for event in events if "sequence_number" in event]
    assert numbers == sorted(set(numbers)), "rising sequence numbers"
    added = [event for event in events if event["type"] == "response.output_item.added"]
    done = [event for event in events if event["type"] == "response.output_item.done"]
    assert [event["output_index"] for event in added] == list(range(len(added))), "gapless indexes"
    items = [event["item"] for event in sorted(done, key=lambda event: event["output_index"])]
    assert [item.get("id") for item in items] == [event["item"].get("id") for event in added], "all items end"
    assert events[-1]["response"]["output"] == items, "the closing event agrees with the stream"
    spoken = [is_client_call(item) for item in items if is_client_call(item) or item["type"] == "message"]
    assert spoken == sorted(spoken), "calls after all text"


def check_anthropic(events):
    types = [event["type"] for event in events if event["type"] != "ping"]
    assert types[0] == "message_start" and types[-2:] == ["message_delta", "message_stop"], "start and end"
    assert sum(name.startswith("message_") for name in types) == 3, "one lifecycle"
    starts = [event for event in events if event["type"] == "content_block_start"]
    stops = [event["index"] for event in events if event["type"] == "content_block_stop"]
    first = len(events[0]["message"]["content"]) if events[0]["type"] == "message_start" else 0
    assert [e["index"] for e in starts] == sorted(stops) == list(range(first, first + len(starts))), "indexes"
    kinds = [event["content_block"]["type"] for event in starts]
    spoken = [kind == "tool_use" for kind in kinds if kind in ("tool_use", "text")]
    assert spoken == sorted(spoken), "calls after all text"


CHECKS = {"chat": check_chat, "responses": check_responses, "anthropic": check_anthropic}
