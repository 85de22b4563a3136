"""Anthropic Messages."""

from collections.abc import Iterator

from bench.apis.base import MODEL, Api, Heard, events_in, heard_call, named_event, pieces_of
from bench.content import Json, Setup, Turn

_STOP = {"stop_reason": "tool_use", "stop_sequence": None}
_USAGE = {"input_tokens": 120, "cache_read_input_tokens": 5000, "output_tokens": 96}
_FIELD_OF = {"partial_json": "input"}


class Messages(Api):
    name = "messages"
    path = "/v1/messages"

    def headers(self, key: str) -> dict[str, str]:
        return {"X-Api-Key": key, "Anthropic-Version": "2023-06-01"}

    def request(self, setup: Setup, history: list[Json]) -> Json:
        return {
            "max_tokens": 32_000,
            "system": [{"type": "text", "text": setup.system, "cache_control": {"type": "ephemeral"}}],
            "messages": history,
            "tools": [
                {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
                for tool in setup.tools
            ],
        }

    def echo(self, reply: Json, result: str) -> list[Json]:
        block = {"type": "tool_result", "tool_use_id": reply["content"][-1]["id"], "content": result}
        return [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": [block]}]

    def whole(self, setup: Setup, turn: Turn) -> Json:
        head = {"id": f"msg_{turn.id}", "type": "message", "role": "assistant", "model": MODEL}
        return {**head, "content": [block for block, _, _ in _blocks(turn)], **_STOP, "usage": _USAGE}

    def stream(self, setup: Setup, turn: Turn) -> list[bytes]:
        opening: Json = self.whole(setup, turn) | {"content": [], "stop_reason": None}
        events: list[Json] = [{"type": "message_start", "message": opening}, {"type": "ping"}]
        for index, (block, empty, deltas) in enumerate(_blocks(turn)):
            events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        events += [{"type": "message_delta", "delta": _STOP, "usage": _USAGE}, {"type": "message_stop"}]
        return [named_event(event) for event in events]

    def read_whole(self, reply: Json) -> Heard:
        blocks = reply["content"]
        return Heard(
            "".join(block["text"] for block in blocks if block["type"] == "text"),
            [heard_call(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"],
            [block["signature"] for block in blocks if block["type"] == "thinking"],
        )

    def read_stream(self, body: bytes) -> Heard:
        events = list(events_in(body))
        if events[-1]["type"] != "message_stop":
            raise ValueError("the stream does not end in message_stop")
        blocks = [event["content_block"] for event in events if event["type"] == "content_block_start"]
        pieces: dict[tuple[int, str], list[str]] = {}
        for event in events:
            if event["type"] == "content_block_delta":
                [field] = event["delta"].keys() - {"type"}
                pieces.setdefault((event["index"], field), []).append(event["delta"][field])
        for (index, field), values in pieces.items():
            blocks[index][_FIELD_OF.get(field, field)] = "".join(values)
        return self.read_whole({"content": blocks})


def _blocks(turn: Turn) -> Iterator[tuple[Json, Json, list[Json]]]:
    """Each block, the fields that are empty when it starts, and its deltas."""
    if turn.reasoning:
        block = {"type": "thinking", "thinking": "".join(turn.reasoning), "signature": turn.signature}
        deltas = [{"type": "thinking_delta", "thinking": token} for token in turn.reasoning]
        deltas.append({"type": "signature_delta", "signature": turn.signature})
        yield block, {"thinking": "", "signature": ""}, deltas
    if turn.text:
        deltas = [{"type": "text_delta", "text": token} for token in turn.text]
        yield {"type": "text", "text": "".join(turn.text)}, {"text": ""}, deltas
    call = turn.call
    use = {"type": "tool_use", "id": f"toolu_{call.id}", "name": call.tool, "input": call.arguments}
    yield use, {"input": {}}, [{"type": "input_json_delta", "partial_json": p} for p in pieces_of(call)]
