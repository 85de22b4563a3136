"""Ollama's /api/chat: the provider's side and the agent."""

import json
import secrets

import httpx

from tests.support.apis.base import SCHEMA, STOPS, Agent, Answer, ProviderSide
from tests.support.script import Call, Native, Part, Reasoning, Refused, Text, halves


def line(content="", done=False, **message):
    head = {"model": "scripted", "created_at": "2026-01-01T00:00:00Z"}
    return {**head, "message": {"role": "assistant", "content": content, **message}, "done": done}


def frame(event):
    return event if isinstance(event, bytes) else json.dumps(event).encode() + b"\n"


class Ollama(ProviderSide):
    """The real server takes any history. This one refuses those that a model would misread."""

    model_routes = ("/api/chat",)
    stream_type, frame = "application/x-ndjson", staticmethod(frame)

    def error(self, message):
        return {"error": message}

    def error_event(self, failure):
        return self.error(failure.message)

    def streams(self, request):
        return request.body.get("stream") is not False

    def read(self, request):
        from ollama import Message

        parts, owed = [], []
        for message in request.body["messages"]:
            Message.model_validate({**message, "images": None})
            role, text = message["role"], message.get("content", "")
            if role == "tool":
                if not owed or (call := owed.pop(0)).name != message.get("tool_name", call.name):
                    raise Refused(f"A result does not answer its call: {message}")
                parts.append(Part("result", text, call.id))
            elif owed:
                break
            elif role == "assistant":
                parts += [
                    p for p in (Part("reasoning", message.get("thinking")), Part("text", text)) if p.text
                ]
                for call in message.get("tool_calls") or []:
                    function, call_id = call["function"], call.get("id") or f"#{len(parts)}"
                    parts.append(Part("call", json.dumps(function["arguments"]), call_id, function["name"]))
                    owed.append(parts[-1])
            else:
                parts.append(Part(role, text))
        if owed:
            raise Refused(f"These calls have no result: {owed}")
        return parts

    def answer(self, request, turn):
        message, events = {"content": ""}, []
        for step in turn.steps:
            match step:
                case Text(text) | Reasoning(text):
                    key = "content" if isinstance(step, Text) else "thinking"
                    message[key] = message.get(key, "") + text
                    events += [line(**{key: piece}) for piece in halves(text)]
                case Call() | Native():
                    calls = message.setdefault("tool_calls", [])
                    calls.append(step.value if isinstance(step, Native) else self._call(step, len(calls)))
                    events += [line(tool_calls=calls[-1:]), *filter(None, [getattr(step, "midway", None)])]
                case _:
                    events.append(step)
        read, written = turn.usage
        end = {"done_reason": turn.stop or "stop", "prompt_eval_count": read, "eval_count": written}
        return line(done=True, **message) | end, [*events, line(done=True) | end]

    def _call(self, call, index):
        function = {"index": index, "name": call.name, "arguments": call.arguments}
        return {"id": call.id or f"call_{secrets.token_hex(4)}", "function": function, **call.extra}


def check_stream(events):
    assert events[-1]["done"] and not any(event.get("done") for event in events[:-1]), "one end marker, last"
    messages = [event["message"] for event in events]
    indexes = [call["function"]["index"] for each in messages for call in each.get("tool_calls", [])]
    assert indexes == list(range(len(indexes))), "each call once and whole, indexes from 0"
    first = next((at for at, message in enumerate(messages) if message.get("tool_calls")), len(messages))
    assert not any(message["content"] for message in messages[first + 1 :]), "calls after all text"


class Bridge(httpx.BaseTransport):
    """Sends the SDK's request, with further fields that it has no keyword for, through the agent's client."""

    def __init__(self, agent):
        self.agent = agent

    def handle_request(self, request):
        body = json.dumps({**json.loads(request.content), "tools": None, **self.agent.params}).encode()
        headers = {name: value for name, value in request.headers.items() if name != "content-length"}
        http = self.agent.http
        response = http.send(
            http.build_request("POST", str(request.url), content=body, headers=headers), stream=True
        )
        self.agent.response = response
        return httpx.Response(response.status_code, headers=response.headers.raw, content=response.iter_raw())


class OllamaAgent(Agent):
    api, history_key = "ollama", "messages"
    provider_side, path = Ollama, "/api/chat"
    check_stream = staticmethod(check_stream)
    tool = {"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}  # noqa: RUF012

    @staticmethod
    def read_events(raw):
        return [json.loads(each) for each in raw.split(b"\n")[:-1] if each.strip()]

    @staticmethod
    def sdk_error():
        from ollama import ResponseError

        return ResponseError

    @property
    def credentials(self):
        return {"authorization": f"Bearer {self.key}"}

    @property
    def client(self):
        from ollama import Client

        options = {"headers": self.credentials | self.headers, "transport": Bridge(self), "trust_env": False}
        return Client(self.target.origin + self.base, follow_redirects=False, **options)

    def request(self):
        reply = self.client.chat(self.params["model"], self.history, stream=self.stream)
        lines = [each.model_dump(exclude_none=True) for each in (reply if self.stream else [reply])]
        return {**lines[-1], "message": joined(lines)}

    def take(self, body):
        """The SDK's types have no place for a call's id, so the echo has none."""
        self.history.append(message := body["message"])
        functions = [call["function"] for call in message.get("tool_calls", [])]
        calls = [Part("call", json.dumps(each["arguments"]), "", each["name"]) for each in functions]
        reason = body.get("done_reason")
        stop = "calls" if calls and reason == "stop" else STOPS.get(reason, reason)
        return Answer(
            message["content"], calls, stop, (body.get("prompt_eval_count"), body.get("eval_count")), body
        )

    def results(self, calls):
        return [{"role": "tool", "tool_name": call.name, "content": f"ran {call.command}"} for call in calls]

    def partial_echo(self):
        return [joined([event for event in self.events if "message" in event])]


def joined(lines):
    message = {"role": "assistant", "content": ""}
    for each in lines:
        for key, value in each["message"].items():
            if key != "role":
                message[key] = message[key] + value if key in message else value
    return message
