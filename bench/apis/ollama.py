"""Ollama's /api/chat. Its calls arrive whole."""

import orjson

from bench.apis.base import MODEL, Api, Heard, heard_call
from bench.content import Json, Setup, Turn

_END = {"done": True, "done_reason": "stop", "prompt_eval_count": 5120, "eval_count": 96}


class Ollama(Api):
    name = "ollama"
    path = "/api/chat"
    stream_type = "application/x-ndjson"
    signs = False

    def request(self, setup: Setup, history: list[Json]) -> Json:
        return {
            "messages": [{"role": "system", "content": setup.system}, *history],
            "tools": [{"type": "function", "function": tool} for tool in setup.tools],
        }

    def echo(self, reply: Json, result: str) -> list[Json]:
        return [reply["message"], {"role": "tool", "tool_name": "bash", "content": result}]

    def whole(self, setup: Setup, turn: Turn) -> Json:
        return _line("".join(turn.text), tool_calls=[_call(turn)]) | _END

    def stream(self, setup: Setup, turn: Turn) -> list[bytes]:
        lines = [*map(_line, turn.text), _line("", tool_calls=[_call(turn)]), _line("") | _END]
        return [orjson.dumps(line) + b"\n" for line in lines]

    def read_whole(self, reply: Json) -> Heard:
        return _heard([reply])

    def read_stream(self, body: bytes) -> Heard:
        return _heard(list(map(orjson.loads, body.splitlines())))


def _line(content: str, **fields: list[Json]) -> Json:
    message = {"role": "assistant", "content": content, **fields}
    return {"model": MODEL, "created_at": "2026-01-01T00:00:00.000000Z", "message": message, "done": False}


def _call(turn: Turn) -> Json:
    function = {"index": 0, "name": turn.call.tool, "arguments": turn.call.arguments}
    return {"id": f"call_{turn.call.id}", "function": function}


def _heard(lines: list[Json]) -> Heard:
    if not lines or not lines[-1]["done"]:
        raise ValueError("the reply has no last line")
    calls = [call for line in lines for call in line["message"].get("tool_calls", ())]
    heard = [
        heard_call(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in calls
    ]
    return Heard("".join(line["message"]["content"] for line in lines), heard, [])
