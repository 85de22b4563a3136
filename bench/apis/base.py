"""What the benchmark needs of an API, as its client and as its provider."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import orjson
from msgspec import Struct

from bench.content import Call, Json, Setup, Turn

MODEL = "bench-model"
PIECE = 8  # Characters of a call's arguments in one event.


class Heard(Struct):
    """A complete reply, as far as an agent acts on it."""

    text: str
    calls: list[Call]
    signatures: list[str]


class Api(ABC):
    name: ClassVar[str]
    path: ClassVar[str]
    stream_path: ClassVar[str] = ""  # If streams have a path of their own.
    stream_type: ClassVar[str] = "text/event-stream"
    signs: ClassVar[bool] = True

    def headers(self, key: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"}

    def path_for(self, streamed: bool) -> str:
        return (streamed and self.stream_path) or self.path

    def options(self, model: str, streamed: bool) -> Json:
        """The fields of a request that name the model and ask for a stream."""
        return {"model": model, "stream": streamed}

    def prompt(self, text: str) -> Json:
        return {"role": "user", "content": text}

    @abstractmethod
    def request(self, setup: Setup, history: list[Json]) -> Json: ...

    @abstractmethod
    def echo(self, reply: Json, result: str) -> list[Json]:
        """What an agent adds to its history after running the call in a whole reply."""

    @abstractmethod
    def whole(self, setup: Setup, turn: Turn) -> Json: ...

    @abstractmethod
    def stream(self, setup: Setup, turn: Turn) -> list[bytes]: ...

    @abstractmethod
    def read_whole(self, reply: Json) -> Heard: ...

    @abstractmethod
    def read_stream(self, body: bytes) -> Heard:
        """Raises ValueError if the stream lacks its ending."""


def arguments_of(call: Call) -> str:
    return orjson.dumps(call.arguments).decode()


def pieces_of(call: Call) -> list[str]:
    text = arguments_of(call)
    return [text[at : at + PIECE] for at in range(0, len(text), PIECE)]


def heard_call(call_id: str, tool: str, arguments: str | Json) -> Call:
    parsed = orjson.loads(arguments) if isinstance(arguments, str) else arguments
    return Call(call_id.partition("_")[2], tool, parsed)


def padding(turn: Turn, at: int) -> str:
    """OpenAI's `obfuscation` field, whose length changes from event to event."""
    return turn.id[at % 13 : at % 13 + at * 7 % 16]


def named_event(event: Json) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), orjson.dumps(event))


def events_in(body: bytes) -> Iterator[Json]:
    return (orjson.loads(line[6:]) for line in body.splitlines() if line.startswith(b"data: {"))
