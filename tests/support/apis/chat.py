"""Chat Completions: the provider's side and the agent."""

import json

from tests.support.apis.base import SCHEMA, STOPS, Answer, OpenAIAgent, ProviderSide
from tests.support.script import (
    Call,
    Failure,
    Native,
    Part,
    Reasoning,
    Refused,
    Text,
    halves,
    random_id,
    text_of,
)

DONE = b"data: [DONE]\n\n"


def chunk(delta=None, finish=None, index=0, **fields):
    choice = {"index": index, "delta": delta or {}, "finish_reason": finish}
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    return {**head, "choices": [choice], **fields}


def completion(*messages, finish="tool_calls", **fields):
    choices = [
        {
            "index": index,
            "message": {"role": "assistant", "content": None, **message},
            "finish_reason": finish,
        }
        for index, message in enumerate(messages)
    ]
    return chunk(object="chat.completion", choices=choices, **fields)


def tool_call(call):
    function = {"name": call.name, "arguments": call.json}
    call_id = random_id("call_") if call.id is None else call.id
    return {"id": call_id, "type": "function", "function": function, **call.extra}


class Chat(ProviderSide):
    model_routes = ("/chat/completions",)

    def __init__(self):
        self.max_id = 40

    def error(self, message):
        return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}}

    def read(self, request):
        parts, owed = [], []
        for message in request.body["messages"]:
            role, text = message["role"], text_of(message.get("content"))
            if role in ("tool", "function"):
                call_id = message["tool_call_id" if role == "tool" else "name"]
                if call_id not in owed:
                    raise Refused(f"A result must answer a call of the preceding message: {call_id}")
                owed.remove(call_id)
                parts.append(Part("result", text, call_id))
            elif owed:
                break
            elif role == "assistant":
                said = self._read_assistant(message)
                owed = [part.id for part in said if part.kind == "call"]
                parts += said
            else:
                parts.append(Part("user" if role == "user" else "system", text))
        if owed:
            raise Refused(f"These tool_call_ids did not have response messages: {owed}")
        return parts

    def _read_assistant(self, message):
        if message.get("tool_calls") == []:
            raise Refused("Invalid 'tool_calls': empty array.")
        calls = []
        for call in message.get("tool_calls") or []:
            if not 0 < len(call["id"]) <= self.max_id or call["id"] in [part.id for part in calls]:
                raise Refused(f"Invalid tool call id: {call['id']!r}")
            inner = call[call["type"]]
            text = inner["input"] if call["type"] == "custom" else inner["arguments"]
            if call["type"] == "function" and not isinstance(json.loads(text), dict):
                raise Refused("A function's arguments must be a JSON object.")
            calls.append(Part("call", text, call["id"], inner["name"]))
        if legacy := message.get("function_call"):
            calls.append(Part("call", legacy["arguments"], legacy["name"], legacy["name"]))
        if message.get("content") is None and not calls:
            raise Refused("An assistant message needs content or calls.")
        said = [
            Part("reasoning", message.get("reasoning_content")),
            Part("text", text_of(message.get("content"))),
        ]
        return [part for part in said if part.text] + calls

    def answer(self, request, turn):
        """Returns the turn both as a whole body and as a stream."""
        message, calls, events = {}, [], [chunk({"role": "assistant", "content": ""})]
        for step in turn.steps:
            match step:
                case Text(text) | Reasoning(text):
                    key = "content" if isinstance(step, Text) else "reasoning_content"
                    message[key] = message.get(key, "") + text
                    events += [chunk({key: piece}) for piece in halves(text)]
                case Call():
                    call, index = tool_call(step), len(calls)
                    calls.append(call)
                    opening = {"index": index, **call, "function": {"name": step.name, "arguments": ""}}
                    rest = [{"index": index, "function": {"arguments": piece}} for piece in halves(step.json)]
                    events += [chunk({"tool_calls": [fragment]}) for fragment in (opening, *rest)]
                    if step.midway:
                        events.insert(-1, step.midway)
                case Native(call):
                    events.append(chunk({"tool_calls": [{"index": len(calls), **call}]}))
                    calls.append(call)
                case _:
                    events.append(step)
        if calls:
            message["tool_calls"] = calls
        finish = turn.stop or ("tool_calls" if calls else "stop")
        read, written = turn.usage
        usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        events.append(chunk(finish=finish))
        if (request.body.get("stream_options") or {}).get("include_usage"):
            events.append(chunk(choices=[], usage=usage))
        reply_id = random_id("chatcmpl-")
        events = [event | {"id": reply_id} if isinstance(event, dict) else event for event in events]
        return completion(message, finish=finish, usage=usage, id=reply_id), [*events, DONE]

    def error_event(self, failure: Failure):
        return {"error": {"message": failure.message, "type": "server_error"}}


def check_stream(events):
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


class ChatAgent(OpenAIAgent):
    api, history_key = "chat", "messages"
    provider_side, path = Chat, "/v1/chat/completions"
    check_stream = staticmethod(check_stream)
    tool = {"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}  # noqa: RUF012

    def request(self):
        options = {"model": "scripted", "messages": self.history, "extra_body": self.params}
        if not self.stream:
            return self.client.chat.completions.create(**options)
        with self.client.chat.completions.stream(**options, stream_options={"include_usage": True}) as stream:
            return stream.until_done().current_completion_snapshot

    def take(self, body):
        choice, usage = body["choices"][0], body.get("usage")
        message = choice["message"]
        self.history.append(message)
        calls = []
        for call in message.get("tool_calls") or []:
            inner = call.get("custom") or call["function"]
            calls.append(Part("call", inner.get("arguments", inner.get("input")), call["id"], inner["name"]))
        if legacy := message.get("function_call"):
            calls.append(Part("call", legacy["arguments"], "", legacy["name"]))
        reason = choice.get("finish_reason")
        tokens = usage and (usage["prompt_tokens"], usage["completion_tokens"])
        return Answer(text_of(message.get("content")), calls, STOPS.get(reason, reason), tokens, body)

    def results(self, calls):
        return [
            (
                {"role": "tool", "tool_call_id": call.id}
                if call.id
                else {"role": "function", "name": call.name}
            )
            | {"content": f"ran {call.command}"}
            for call in calls
        ]

    def partial_echo(self):
        """What an agent keeps of a stream that broke: the text so far."""
        deltas = [choice["delta"] for event in self.events for choice in event.get("choices", [])]
        return [{"role": "assistant", "content": "".join(delta.get("content") or "" for delta in deltas)}]
