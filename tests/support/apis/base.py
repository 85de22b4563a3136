"""What an API's file fills in: the provider's side, and an agent on the vendor's SDK."""

import json
import secrets
import socket
from abc import ABC, abstractmethod
from dataclasses import dataclass

import httpx2

from tests.support import sse
from tests.support.script import Part

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
STOPS = {"stop": "end", "end_turn": "end", "tool_calls": "calls", "tool_use": "calls"}
STOPS |= {"max_tokens": "length", "max_output_tokens": "length", "content_filtered": "content_filter"}


class ProviderSide(ABC):
    """One API of the scripted provider. Each test gets a new one, so it may keep state."""

    model_routes: tuple[str, ...]  # The ends of the paths at which the model answers.
    history_routes = ()  # The ends of other paths that take a history, such as those that count tokens.
    stream_type = "text/event-stream"
    frame = staticmethod(sse.frame)  # An event as bytes. Bytes stay as they are.

    @abstractmethod
    def read(self, request):
        """The history as a list of `Part`. Raises `Refused` for what the real provider refuses."""

    @abstractmethod
    def answer(self, request, turn):
        """The turn as a whole body, and as a list of events. Steps like `Pause` stay among the events."""

    @abstractmethod
    def error(self, message):
        """The body of an error response."""

    @abstractmethod
    def error_event(self, failure):
        """The event that ends a stream in an error."""

    def frame_edited(self, event, edit):
        """The event as bytes, after `edit` has changed its JSON."""
        return edit(self.frame(event))

    def streams(self, request):
        return request.body.get("stream")

    def answer_history_route(self, request, route):
        return {"input_tokens": len(request.history)}

    def other_route(self, request, path):
        """The body for any other path of this API, or None."""
        return


class StreamFailed(Exception):
    """A stream ended in an error event, for which the SDK did not raise."""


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

    if isinstance(model, dict):
        return model
    return clean(model.model_dump(exclude_unset=True, by_alias=True, warnings=False))


class Agent(ABC):
    """`target` is anything with an `origin`. Further keywords go into each request's body.

    Every stream that ends well is also checked for having one lifecycle, unless `checked` is false.
    It records commands and never runs one. Import the SDK where it is used: that takes seconds.
    """

    api: str  # The value of the `api` fixture.
    provider_side: type[ProviderSide]
    path: str  # Where requests go. Set it in `__init__` too if it depends on the model or on `stream`.
    base = ""  # The path in the base URL that the SDK is given.
    history_key: str  # The request's field that holds the history.
    tool: dict  # The declaration of a tool named "bash" that takes SCHEMA.
    credentials: dict  # The headers that carry `key`.
    read_events = staticmethod(sse.events_of)

    def __init__(self, target, stream=False, key=None, headers=None, checked=True, **params):
        self.target, self.stream, self.checked = target, stream, checked
        self.key = key or f"sk-test-{secrets.token_hex(8)}"
        self.headers = headers or {}
        self.params = {"model": "scripted", "tools": [self.tool], **params}
        self.history, self.ran = [], []
        self.wire = Recorder()
        self.http = httpx2.Client(transport=self.wire, trust_env=False, timeout=120)

    @staticmethod
    @abstractmethod
    def sdk_error():
        """The class of the errors that the SDK raises."""

    @staticmethod
    @abstractmethod
    def check_stream(events):
        """Asserts that the events are one well-formed response."""

    @abstractmethod
    def request(self):
        """Sends the history through the SDK, over `self.http`, and returns the SDK's reply."""

    @abstractmethod
    def take(self, body):
        """Adds a reply to the history, and returns it as an `Answer`."""

    @abstractmethod
    def results(self, calls):
        """The history items that answer each call with "ran COMMAND"."""

    @abstractmethod
    def partial_echo(self):
        """The history items that an agent keeps of a stream that broke."""

    @property
    def sdk_options(self):
        return {
            "api_key": self.key,
            "max_retries": 0,
            "default_headers": self.headers,
            "http_client": self.http,
        }

    @property
    def received(self):
        """Every byte of every reply so far."""
        return b"".join(self.wire.received)

    @property
    def events(self):
        """The events of the last reply."""
        return self.read_events(bytes(self.wire.received[-1]))

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        return self

    def model_message(self, text):
        return {"role": "assistant", "content": text}

    def drop_last_call(self):
        """From the history, as an agent does that missed it."""
        last = self.history[-1]
        (last.get("tool_calls") or last.get("parts") or last.get("content") or self.history).pop()
        if last.get("tool_calls") == []:
            del last["tool_calls"]

    def ask(self):
        """Makes one request, and adds the reply to the history."""
        answer = self.take(plain(self.request()))
        if self.stream and self.checked:
            self.check_stream(self.events)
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
        url = self.target.origin + (path or self.path)
        return self.http.build_request("POST", url, content=content, headers=headers)


class OpenAIAgent(Agent):
    base = "/v1"

    @staticmethod
    def sdk_error():
        from openai import APIError

        return APIError

    @property
    def client(self):
        from openai import OpenAI

        return OpenAI(base_url=self.target.origin + self.base, **self.sdk_options)

    @property
    def credentials(self):
        return {"authorization": f"Bearer {self.key}"}
