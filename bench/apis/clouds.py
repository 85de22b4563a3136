"""Bedrock's Converse, and Anthropic Messages on Bedrock and Vertex. The caller has a bearer token."""

import struct
from base64 import b64decode, b64encode
from collections.abc import Iterator
from zlib import crc32

import orjson

from bench.apis.base import MODEL, Api, Heard, events_in, heard_call, named_event, padding, pieces_of
from bench.apis.messages import Messages
from bench.content import Json, Setup, Turn

_EVENT_STREAM = "application/vnd.amazon.eventstream"
_STOP = {"stopReason": "tool_use"}
_METADATA = {
    "usage": {"inputTokens": 120, "outputTokens": 96, "totalTokens": 216},
    "metrics": {"latencyMs": 9},
}
_VERTEX = f"/v1/projects/bench/locations/global/publishers/anthropic/models/{MODEL}"


def _frame(name: str, fields: Json) -> bytes:
    pairs = {b":event-type": name.encode(), b":content-type": b"application/json", b":message-type": b"event"}
    headers = b"".join(
        b"%c%b\x07\x00%c%b" % (len(key), key, len(value), value) for key, value in pairs.items()
    )
    rest = headers + orjson.dumps(fields)
    lengths = struct.pack("!II", len(rest) + 16, len(headers))
    start = lengths + crc32(lengths).to_bytes(4) + rest
    return start + crc32(start).to_bytes(4)


def _frames_in(body: bytes) -> Iterator[Json]:
    at = 0
    while at < len(body):
        length, headers = struct.unpack_from("!II", body, at)
        yield orjson.loads(body[at + 12 + headers : at + length - 4])
        at += length


class Vertex(Messages):
    name = "vertex"
    path, stream_path = f"{_VERTEX}:rawPredict", f"{_VERTEX}:streamRawPredict"

    def headers(self, key: str) -> dict[str, str]:
        return Api.headers(self, key)

    def options(self, model: str, streamed: bool) -> Json:
        return {"anthropic_version": "vertex-2023-10-16", "stream": streamed}


class Bedrock(Vertex):
    name = "bedrock"
    path, stream_path = f"/v1/model/{MODEL}/invoke", f"/v1/model/{MODEL}/invoke-with-response-stream"
    stream_type = _EVENT_STREAM

    def options(self, model: str, streamed: bool) -> Json:
        return {"anthropic_version": "bedrock-2023-05-31"}

    def stream(self, setup: Setup, turn: Turn) -> list[bytes]:
        events = map(orjson.dumps, events_in(b"".join(super().stream(setup, turn))))
        chunks = (
            {"bytes": b64encode(event).decode(), "p": padding(turn, at)} for at, event in enumerate(events)
        )
        return [_frame("chunk", chunk) for chunk in chunks]

    def read_stream(self, body: bytes) -> Heard:
        events = (orjson.loads(b64decode(chunk["bytes"])) for chunk in _frames_in(body))
        return super().read_stream(b"".join(map(named_event, events)))


class Converse(Api):
    name = "converse"
    path, stream_path = f"/v1/model/{MODEL}/converse", f"/v1/model/{MODEL}/converse-stream"
    stream_type = _EVENT_STREAM

    def options(self, model: str, streamed: bool) -> Json:
        return {}

    def prompt(self, text: str) -> Json:
        return {"role": "user", "content": [{"text": text}]}

    def request(self, setup: Setup, history: list[Json]) -> Json:
        specs = [
            {
                "name": tool["name"],
                "description": tool["description"],
                "inputSchema": {"json": tool["parameters"]},
            }
            for tool in setup.tools
        ]
        system = [{"text": setup.system}, {"cachePoint": {"type": "default"}}]
        return {
            "system": system,
            "messages": history,
            "toolConfig": {"tools": [{"toolSpec": s} for s in specs]},
        }

    def echo(self, reply: Json, result: str) -> list[Json]:
        message = reply["output"]["message"]
        block = {"toolUseId": message["content"][-1]["toolUse"]["toolUseId"], "content": [{"text": result}]}
        return [message, {"role": "user", "content": [{"toolResult": block}]}]

    def whole(self, setup: Setup, turn: Turn) -> Json:
        message = {"role": "assistant", "content": [block for block, _ in _blocks(turn)]}
        return {"output": {"message": message}, **_STOP, **_METADATA}

    def stream(self, setup: Setup, turn: Turn) -> list[bytes]:
        events: list[tuple[str, Json]] = [("messageStart", {"role": "assistant"})]
        for index, (block, deltas) in enumerate(_blocks(turn)):
            at = {"contentBlockIndex": index}
            if use := block.get("toolUse"):
                start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
                events.append(("contentBlockStart", {**at, "start": start}))
            events += [("contentBlockDelta", {**at, "delta": delta}) for delta in deltas]
            events.append(("contentBlockStop", at))
        events += [("messageStop", _STOP), ("metadata", _METADATA)]
        return [_frame(name, {**fields, "p": padding(turn, at)}) for at, (name, fields) in enumerate(events)]

    def read_whole(self, reply: Json) -> Heard:
        blocks = reply["output"]["message"]["content"]
        uses = [block["toolUse"] for block in blocks if "toolUse" in block]
        return Heard(
            "".join(block.get("text", "") for block in blocks),
            [heard_call(use["toolUseId"], use["name"], use["input"]) for use in uses],
            [b["reasoningContent"]["reasoningText"]["signature"] for b in blocks if "reasoningContent" in b],
        )

    def read_stream(self, body: bytes) -> Heard:
        events = list(_frames_in(body))
        if "usage" not in events[-1]:
            raise ValueError("the stream does not end in metadata")
        deltas = [event["delta"] for event in events if "delta" in event]
        arguments = "".join(delta["toolUse"]["input"] for delta in deltas if "toolUse" in delta)
        uses = [event["start"]["toolUse"] for event in events if "start" in event]
        return Heard(
            "".join(delta.get("text", "") for delta in deltas),
            [heard_call(use["toolUseId"], use["name"], arguments) for use in uses],
            [found for delta in deltas if (found := delta.get("reasoningContent", {}).get("signature"))],
        )


def _blocks(turn: Turn) -> Iterator[tuple[Json, list[Json]]]:
    """Each block and its deltas."""
    if turn.reasoning:
        pieces = [*({"text": token} for token in turn.reasoning), {"signature": turn.signature}]
        reasoning = {"text": "".join(turn.reasoning), "signature": turn.signature}
        yield {"reasoningContent": {"reasoningText": reasoning}}, [{"reasoningContent": p} for p in pieces]
    if turn.text:
        yield {"text": "".join(turn.text)}, [{"text": token} for token in turn.text]
    use = {"toolUseId": f"tooluse_{turn.call.id}", "name": turn.call.tool, "input": turn.call.arguments}
    yield {"toolUse": use}, [{"toolUse": {"input": piece}} for piece in pieces_of(turn.call)]
