"""A small agent on the official SDKs, the same for every API. It records commands and never runs one."""

import json
import secrets
import socket
from dataclasses import dataclass

import anthropic
import httpx2
import openai

from .lifecycle import CHECKS, events_of, is_error
from .script import Part, text_of

APIS = ("chat", "responses", "anthropic")
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages"}
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
STOPS = {"stop": "end", "end_turn": "end", "tool_calls": "calls", "tool_use": "calls"}
STOPS |= {"max_tokens": "length", "max_output_tokens": "length"}


class StreamFailed(Exception):
    """A Responses stream ended in an error event, for which the SDK does not always raise."""


API_ERRORS = (openai.APIError, anthropic.APIError, StreamFailed)


@dataclass
class Answer:
    text: str
    calls: list[Part]
    stop: str  # "end", "calls", "length", or the API's own word.
    usage: tuple[int, int] | None
    body: dict


class Recorder(httpx2.HTTPTransport):
    """Keeps the bytes of each exchange."""

    def __init__(self):
        super().__init__(verify=False)
        self.sent, self.received = [], []

    def handle_request(self, request):
        self.sent.append(request)
        response = super().handle_request(request)
        self.received.append(bytearray())
        response.stream = Tee(response.stream, self.received[-1])
        return response


class Tee(httpx2.SyncByteStream):
    def __init__(self, stream, copy):
        self.stream, self.copy = stream, copy

    def __iter__(self):
        for piece in self.stream:
            self.copy += piece
            yield piece

    def close(self):
        self.stream.close()


def plain(model):
    """An SDK object as JSON, without what the stream helpers add to it."""

    def clean(value):
        if isinstance(value, list):
            return [clean(entry) for entry in value]
        if not isinstance(value, dict):
            return value
        helpers = ("parsed", "parsed_arguments", "parsed_output", "index")
        kept = {key: entry for key, entry in value.items() if entry is not None and key not in helpers}
        return {key: entry if key == "input" else clean(entry) for key, entry in kept.items()}

    return clean(model.model_dump(exclude_unset=True, by_alias=True, warnings=False))


class Agent:
    """`target` is anything with an `origin`. Further keywords go into each request's body.

    Every stream that ends well is also checked for having one lifecycle, unless `checked` is false.
    """

    def __init__(self, target, stream=False, key=None, headers=None, checked=True, **params):
        self.target, self.stream, self.checked = target, stream, checked
        self.key = key or f"sk-test-{secrets.token_hex(8)}"
        self.headers = headers or {}
        self.params = {"model": "scripted", "tools": [self.tool], **params}
        self.history, self.ran = [], []
        self.wire = Recorder()
        self.http = httpx2.Client(transport=self.wire, trust_env=False, timeout=120)

    @property
    def client(self):
        options = {"api_key": self.key, "max_retries": 0, "default_headers": self.headers}
        return self.sdk(base_url=self.target.origin + self.base, http_client=self.http, **options)

    @property
    def received(self):
        """Every byte of every reply so far."""
        return b"".join(self.wire.received)

    @property
    def events(self):
        """The events of the last reply."""
        return events_of(bytes(self.wire.received[-1]))

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        return self

    def ask(self):
        """Makes one request, and adds the reply to the history."""
        answer = self.take(plain(self.request()))
        if self.stream and self.checked:
            CHECKS[self.api](self.events)
        return answer

    def act(self, answer):
        """Records the answer's calls as run, and adds their results to the history."""
        self.ran += [call.command for call in answer.calls]
        self.history += self.results(answer.calls)

    def run(self, prompt="Go."):
        """Works until the model stops calling tools, and returns its last answer."""
        self.say(prompt)
        while (answer := self.ask()).calls:
            self.act(answer)
        return answer

    def body(self):
        """The next request, for sending without the SDK."""
        return {**self.params, self.history_key: self.history, "stream": self.stream}

    def post(self, content=None, path=None, headers=None):
        """Sends bytes, or a JSON value, or else the next request, without the SDK."""
        return self.http.send(self.prepare(content, path, headers))

    def open(self):
        """Starts the next request without the SDK, and leaves its reply unread."""
        return self.http.send(self.prepare(), stream=True)

    def send_head(self, request):
        """A socket on which a prepared request has been sent up to its body."""
        connection = socket.create_connection((request.url.host, request.url.port), timeout=10)
        head = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items())
        connection.sendall(f"POST {request.url.path} HTTP/1.1\r\n{head}\r\n".encode())
        return connection

    def prepare(self, content=None, path=None, headers=None):
        content = self.body() if content is None else content
        content = json.dumps(content).encode() if isinstance(content, dict | list) else content
        headers = {"content-type": "application/json", **self.credentials, **self.headers, **(headers or {})}
        url = self.target.origin + (path or PATHS[self.api])
        return self.http.build_request("POST", url, content=content, headers=headers)


class OpenAIAgent(Agent):
    sdk, base = openai.OpenAI, "/v1"

    @property
    def credentials(self):
        return {"authorization": f"Bearer {self.key}"}


class ChatAgent(OpenAIAgent):
    api, history_key = "chat", "messages"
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


class ResponsesAgent(OpenAIAgent):
    """`echo` says how it keeps history: "items", "references", "previous" or "conversation"."""

    api, history_key = "responses", "input"
    tool = {"type": "function", "name": "bash", "parameters": SCHEMA}  # noqa: RUF012

    def __init__(self, *args, echo="items", **options):
        super().__init__(*args, **options)
        self.echo = echo
        if echo == "conversation":
            self.params["conversation"] = self.client.conversations.create().id

    def request(self):
        options = {"model": "scripted", "input": self.history, "extra_body": self.params}
        if not self.stream:
            return self.client.responses.create(**options)
        with self.client.responses.stream(**options) as stream:
            *_, last = stream
        if is_error(self.events[-1]):
            raise StreamFailed(self.events[-1])
        return last.response

    def take(self, body):
        output, usage = body["output"], body.get("usage")
        if self.echo == "items":
            self.history += output
        elif self.echo == "references":
            self.history += [{"type": "item_reference", "id": item["id"]} for item in output]
        else:
            self.history = []
            if self.echo == "previous":
                self.params["previous_response_id"] = body["id"]
        calls = [
            Part("call", i["arguments"], i["call_id"], i["name"])
            for i in output
            if i["type"] == "function_call"
        ]
        text = "".join(text_of(item["content"]) for item in output if item["type"] == "message")
        reason = body.get("incomplete_details", {}).get("reason") or ("calls" if calls else "end")
        tokens = usage and (usage["input_tokens"], usage["output_tokens"])
        return Answer(text, calls, STOPS.get(reason, reason), tokens, body)

    def results(self, calls):
        return [
            {"type": "function_call_output", "call_id": c.id, "output": f"ran {c.command}"} for c in calls
        ]

    def partial_echo(self):
        """What an agent keeps of a stream that broke: the finished items."""
        return [event["item"] for event in self.events if event["type"] == "response.output_item.done"]


class AnthropicAgent(Agent):
    api, history_key = "anthropic", "messages"
    sdk, base = anthropic.Anthropic, ""
    tool = {"name": "bash", "input_schema": SCHEMA}  # noqa: RUF012

    def __init__(self, *args, **options):
        super().__init__(*args, **{"max_tokens": 1024, **options})

    @property
    def credentials(self):
        return {"x-api-key": self.key, "anthropic-version": "2023-06-01"}

    def request(self):
        options = {
            "model": "scripted",
            "max_tokens": 1024,
            "messages": self.history,
            "extra_body": self.params,
        }
        if not self.stream:
            return self.client.messages.create(**options)
        with self.client.messages.stream(**options) as stream:
            return stream.get_final_message()

    def take(self, body):
        content, usage, reason = body["content"], body["usage"], body.get("stop_reason")
        self.history.append({"role": "assistant", "content": content})
        calls = [
            Part("call", json.dumps(b["input"]), b["id"], b["name"])
            for b in content
            if b["type"] == "tool_use"
        ]
        tokens = (usage["input_tokens"], usage["output_tokens"])
        return Answer(text_of(content), calls, STOPS.get(reason, reason), tokens, body)

    def results(self, calls):
        blocks = [{"type": "tool_result", "tool_use_id": c.id, "content": f"ran {c.command}"} for c in calls]
        return [{"role": "user", "content": blocks}]

    def partial_echo(self):
        """What an agent keeps of a stream that broke: the text and thinking so far."""
        blocks = []
        for event in self.events:
            if event["type"] == "content_block_start":
                blocks.append(event["content_block"])
            elif event["type"] == "content_block_delta":
                key = event["delta"]["type"].removesuffix("_delta")
                blocks[event["index"]][key] += event["delta"][key]
        return [{"role": "assistant", "content": blocks}]


AGENTS = {agent.api: agent for agent in (ChatAgent, ResponsesAgent, AnthropicAgent)}
