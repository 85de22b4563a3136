"""OpenAI Responses, with the history kept by the agent."""

from collections.abc import Iterator

from bench.apis.base import (
    MODEL,
    Api,
    Heard,
    arguments_of,
    events_in,
    heard_call,
    named_event,
    padding,
    pieces_of,
)
from bench.content import Json, Setup, Turn

_USAGE = {"input_tokens": 5120, "output_tokens": 96, "total_tokens": 5216}

_Item = tuple[Json, Json, list[tuple[str, Json]]]  # Itself, how it differs when added, and its own events.


class Responses(Api):
    name = "responses"
    path = "/v1/responses"

    def request(self, setup: Setup, history: list[Json]) -> Json:
        return {**_settings(setup), "input": history, "include": ["reasoning.encrypted_content"]}

    def echo(self, reply: Json, result: str) -> list[Json]:
        output = reply["output"]
        return [*output, {"type": "function_call_output", "call_id": output[-1]["call_id"], "output": result}]

    def whole(self, setup: Setup, turn: Turn) -> Json:
        head = {"id": f"resp_{turn.id}", "object": "response", "created_at": 1_790_000_000, "model": MODEL}
        state = {"status": "completed", "error": None, "incomplete_details": None, "usage": _USAGE}
        return {**head, **state, **_settings(setup), "output": [item for item, _, _ in _items(turn)]}

    def stream(self, setup: Setup, turn: Turn) -> list[bytes]:
        response = self.whole(setup, turn)
        opening: Json = {"response": response | {"status": "in_progress", "output": [], "usage": None}}
        events: list[tuple[str, Json]] = [("created", opening), ("in_progress", opening)]
        for index, (item, empty, inner) in enumerate(_items(turn)):
            at = {"output_index": index}
            events.append(("output_item.added", {**at, "item": item | empty}))
            events += [(name, {"item_id": item["id"], **at, **fields}) for name, fields in inner]
            events.append(("output_item.done", {**at, "item": item}))
        events.append(("completed", {"response": response}))
        return [
            named_event(
                {"type": f"response.{name}", "sequence_number": number, **fields}
                | ({"obfuscation": padding(turn, number)} if "delta" in fields else {})
            )
            for number, (name, fields) in enumerate(events)
        ]

    def read_whole(self, reply: Json) -> Heard:
        items = reply["output"]
        return Heard(
            "".join(part["text"] for item in items if item["type"] == "message" for part in item["content"]),
            [
                heard_call(item["call_id"], item["name"], item["arguments"])
                for item in items
                if "call_id" in item
            ],
            [item["encrypted_content"] for item in items if item["type"] == "reasoning"],
        )

    def read_stream(self, body: bytes) -> Heard:
        events = list(events_in(body))
        if events[-1]["type"] != "response.completed":
            raise ValueError("the stream does not end in response.completed")
        heard = self.read_whole(events[-1]["response"])
        items = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        text = "".join(event["delta"] for event in events if event["type"] == "response.output_text.delta")
        if text != heard.text or self.read_whole({"output": items}) != heard:
            raise ValueError("the events disagree with the completed response")
        return heard


def _settings(setup: Setup) -> Json:
    """A response repeats these from its request, in three of its events."""
    tools = [{"type": "function", **tool} for tool in setup.tools]
    return {"instructions": setup.system, "tools": tools, "store": False}


def _items(turn: Turn) -> Iterator[_Item]:
    if turn.reasoning:
        yield _reasoning(turn)
    if turn.text:
        yield _message(turn)
    call, arguments = turn.call, arguments_of(turn.call)
    item = {"type": "function_call", "id": f"fc_{turn.id}", "status": "completed", "name": call.tool}
    item |= {"call_id": f"call_{call.id}", "arguments": arguments}
    inner = [("function_call_arguments.delta", {"delta": piece}) for piece in pieces_of(call)]
    inner.append(("function_call_arguments.done", {"arguments": arguments}))
    yield item, {"arguments": "", "status": "in_progress"}, inner


def _reasoning(turn: Turn) -> _Item:
    part, at = {"type": "summary_text", "text": "".join(turn.reasoning)}, {"summary_index": 0}
    item = {
        "type": "reasoning",
        "id": f"rs_{turn.id}",
        "summary": [part],
        "encrypted_content": turn.signature,
    }
    return (
        item,
        {"summary": []},
        _part_events("reasoning_summary_part", "reasoning_summary_text", part, at, turn.reasoning),
    )


def _message(turn: Turn) -> _Item:
    part = {"type": "output_text", "text": "".join(turn.text), "annotations": []}
    item = {"type": "message", "id": f"msg_{turn.id}", "role": "assistant", "status": "completed"}
    inner = _part_events("content_part", "output_text", part, {"content_index": 0, "logprobs": []}, turn.text)
    return {**item, "content": [part]}, {"content": [], "status": "in_progress"}, inner


def _part_events(
    kind: str, text_kind: str, part: Json, at: Json, tokens: list[str]
) -> list[tuple[str, Json]]:
    return [
        (f"{kind}.added", {**at, "part": part | {"text": ""}}),
        *((f"{text_kind}.delta", {**at, "delta": token}) for token in tokens),
        (f"{text_kind}.done", {**at, "text": part["text"]}),
        (f"{kind}.done", {**at, "part": part}),
    ]
