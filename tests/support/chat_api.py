"""The provider's side of Chat Completions."""

import json

from .script import Call, Failure, Native, Part, Reasoning, Refused, Text, halves, random_id, text_of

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


class Chat:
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
