"""OpenAI Chat Completions."""

import orjson

from bench.apis.base import MODEL, Api, Heard, arguments_of, events_in, heard_call, padding, pieces_of
from bench.content import Json, Setup, Turn

_DONE = b"data: [DONE]\n\n"
_USAGE = {"prompt_tokens": 5120, "completion_tokens": 96, "total_tokens": 5216}


class Chat(Api):
    name = "chat"
    path = "/v1/chat/completions"
    signs = False

    def request(self, setup: Setup, history: list[Json]) -> Json:
        return {
            "messages": [{"role": "system", "content": setup.system}, *history],
            "tools": [{"type": "function", "function": tool} for tool in setup.tools],
        }

    def echo(self, reply: Json, result: str) -> list[Json]:
        message = reply["choices"][0]["message"]
        return [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": result}]

    def whole(self, setup: Setup, turn: Turn) -> Json:
        calls = [_call(turn, arguments_of(turn.call))]
        message = {"role": "assistant", "content": "".join(turn.text) or None, "tool_calls": calls}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "tool_calls"}
        return {**_head(turn, "chat.completion"), "choices": [choice], "usage": _USAGE}

    def stream(self, setup: Setup, turn: Turn) -> list[bytes]:
        deltas: list[Json] = [{"role": "assistant", "content": "", "refusal": None}]
        deltas += [{"content": token} for token in turn.text]
        deltas.append({"tool_calls": [{"index": 0, **_call(turn, "")}]})
        deltas += [{"tool_calls": [{"index": 0, "function": {"arguments": p}}]} for p in pieces_of(turn.call)]
        choices: list[Json] = [
            {"index": 0, "delta": delta, "logprobs": None, "finish_reason": None} for delta in deltas
        ]
        choices.append({"index": 0, "delta": {}, "logprobs": None, "finish_reason": "tool_calls"})
        head = _head(turn, "chat.completion.chunk")
        chunks: list[Json] = [
            {**head, "choices": [choice], "usage": None, "obfuscation": padding(turn, at)}
            for at, choice in enumerate(choices)
        ]
        chunks.append({**head, "choices": [], "usage": _USAGE})
        return [*(b"data: %b\n\n" % orjson.dumps(chunk) for chunk in chunks), _DONE]

    def read_whole(self, reply: Json) -> Heard:
        message = reply["choices"][0]["message"]
        calls = [
            heard_call(call["id"], call["function"]["name"], call["function"]["arguments"])
            for call in message["tool_calls"]
        ]
        return Heard(message.get("content") or "", calls, [])

    def read_stream(self, body: bytes) -> Heard:
        if not body.endswith(_DONE):
            raise ValueError("the stream does not end in [DONE]")
        deltas = [choice["delta"] for chunk in events_in(body) for choice in chunk["choices"]]
        fragments: dict[int, list[Json]] = {}
        for delta in deltas:
            for fragment in delta.get("tool_calls") or ():
                fragments.setdefault(fragment["index"], []).append(fragment)
        calls = [
            heard_call(each[0]["id"], _joined(each, "name"), _joined(each, "arguments"))
            for each in fragments.values()
        ]
        return Heard("".join(delta.get("content") or "" for delta in deltas), calls, [])


def _head(turn: Turn, kind: str) -> Json:
    head = {"id": f"chatcmpl-{turn.id}", "object": kind, "created": 1_790_000_000, "model": MODEL}
    return head | {"service_tier": "default", "system_fingerprint": "fp_5c0e19a7d3"}


def _call(turn: Turn, arguments: str) -> Json:
    function = {"name": turn.call.tool, "arguments": arguments}
    return {"id": f"call_{turn.call.id}", "type": "function", "function": function}


def _joined(fragments: list[Json], field: str) -> str:
    return "".join(fragment["function"].get(field) or "" for fragment in fragments)
