"""Gemini's own API. Its calls arrive whole."""

import orjson

from bench.apis.base import MODEL, Api, Heard, events_in, heard_call
from bench.content import Json, Setup, Turn

_USAGE = {"promptTokenCount": 5120, "candidatesTokenCount": 96, "totalTokenCount": 5216}


class Gemini(Api):
    name = "gemini"
    path = f"/v1beta/models/{MODEL}:generateContent"
    stream_path = f"/v1beta/models/{MODEL}:streamGenerateContent?alt=sse"

    def headers(self, key: str) -> dict[str, str]:
        return {"x-goog-api-key": key}

    def options(self, model: str, streamed: bool) -> Json:
        return {}

    def prompt(self, text: str) -> Json:
        return {"role": "user", "parts": [{"text": text}]}

    def request(self, setup: Setup, history: list[Json]) -> Json:
        return {
            "contents": history,
            "systemInstruction": {"parts": [{"text": setup.system}]},
            "tools": [{"functionDeclarations": setup.tools}],
        }

    def echo(self, reply: Json, result: str) -> list[Json]:
        content = reply["candidates"][0]["content"]
        call = content["parts"][-1]["functionCall"]
        response = {"id": call["id"], "name": call["name"], "response": {"output": result}}
        return [content, {"role": "user", "parts": [{"functionResponse": response}]}]

    def whole(self, setup: Setup, turn: Turn) -> Json:
        texts: list[Json] = [{"text": "".join(turn.reasoning), "thought": True}, {"text": "".join(turn.text)}]
        parts = [*(part for part in texts if part["text"]), _call(turn)]
        return _chunk(turn, parts, finishReason="STOP")

    def stream(self, setup: Setup, turn: Turn) -> list[bytes]:
        parts: list[Json] = [{"text": token, "thought": True} for token in turn.reasoning]
        parts += [*({"text": token} for token in turn.text), _call(turn)]
        chunks = [
            *(_chunk(turn, [part]) for part in parts),
            _chunk(turn, [{"text": ""}], finishReason="STOP"),
        ]
        return [b"data: %b\r\n\r\n" % orjson.dumps(chunk) for chunk in chunks]

    def read_whole(self, reply: Json) -> Heard:
        return _heard([reply])

    def read_stream(self, body: bytes) -> Heard:
        return _heard(list(events_in(body)))


def _chunk(turn: Turn, parts: list[Json], **fields: str) -> Json:
    candidate = {"content": {"parts": parts, "role": "model"}, **fields, "index": 0}
    return {"candidates": [candidate], "usageMetadata": _USAGE, "modelVersion": MODEL, "responseId": turn.id}


def _call(turn: Turn) -> Json:
    call = {"id": f"call_{turn.call.id}", "name": turn.call.tool, "args": turn.call.arguments}
    return {"functionCall": call} | ({"thoughtSignature": turn.signature} if turn.signature else {})


def _heard(chunks: list[Json]) -> Heard:
    if not chunks or chunks[-1]["candidates"][0].get("finishReason") != "STOP":
        raise ValueError("the reply has no finish reason")
    parts = [part for chunk in chunks for part in chunk["candidates"][0]["content"]["parts"]]
    calls = [part["functionCall"] for part in parts if "functionCall" in part]
    return Heard(
        "".join(part.get("text", "") for part in parts if not part.get("thought")),
        [heard_call(call["id"], call["name"], call["args"]) for call in calls],
        [part["thoughtSignature"] for part in parts if "thoughtSignature" in part],
    )
