"""What the scripted provider is told to say, and what it heard. Both are the same for every API."""

import json
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Text:
    text: str


@dataclass
class Reasoning:
    text: str = "Let me think."


@dataclass
class Call:
    name: str
    arguments: dict | str  # A string is sent as it stands, whether or not it is JSON.
    id: str | None = None  # Random, unless given.
    extra: dict = field(default_factory=dict)  # Further fields, in the API's own terms.
    midway: Any = None  # A `Pause`, `Cut` or `Failure` halfway through the streamed arguments.

    @property
    def json(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Native:
    """A Responses item, Anthropic block or Chat tool call, sent as it stands."""

    value: dict


class Pause:
    """Holds the reply until `resume()`, sending `trickle` over and over meanwhile."""

    def __init__(self, trickle=b""):
        self.trickle = trickle
        self.reached, self.resumed = threading.Event(), threading.Event()

    def wait(self):
        assert self.reached.wait(60), "the provider never reached the pause"

    def resume(self):
        self.resumed.set()


class Cut:
    """Drops the connection."""


@dataclass
class Failure:
    """The API's error event in a stream, and status 500 otherwise."""

    message: str = "The provider is overloaded."


class Turn:
    """One reply of the model. A bare string, step or list of steps stands for `Turn(...)` of it.

    `stop` is "length" or a reason in the API's own terms. `edit` gets the list of events, or the whole body,
    and returns what to send instead. `pieces` gets a stream's bytes and returns the writes to make.
    """

    def __init__(self, *steps, stop=None, usage=(10, 5), edit=None, pieces=None, headers=None):
        self.steps = [Text(step) if isinstance(step, str) else step for step in steps]
        self.stop, self.usage, self.edit, self.pieces, self.headers = stop, usage, edit, pieces, headers or {}


@dataclass
class Events:
    """A stream as it stands. Each entry is an event (a dict), bytes, a `Pause` or a `Cut`."""

    events: list
    headers: dict = field(default_factory=dict)
    pieces: Callable | None = None


@dataclass
class Reply:
    """A whole HTTP reply as it stands."""

    body: Any
    status: int = 200
    headers: dict = field(default_factory=dict)


def shell(command, **options):
    return Call("bash", {"command": command}, **options)


def by_history(*turns):
    """A script without state: the number of model turns in a request's history picks the reply."""
    return lambda request: turns[min(request.turns, len(turns) - 1)]


def random_id(prefix):
    return f"{prefix}A1{secrets.token_hex(11)}"


def halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def text_of(content):
    """The text of a string or of a list of parts."""
    if isinstance(content, list):
        return "".join(text_of(part.get("text") or part.get("stderr")) for part in content)
    return content if isinstance(content, str) else ""


class Refused(Exception):
    """A request that a real provider would refuse."""

    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


@dataclass
class Part:
    kind: str  # system, user, text, reasoning, call or result
    text: str = ""  # For a call, its arguments.
    id: str = ""
    name: str = ""

    @property
    def command(self):
        """A shell call's command, and any other call's name."""
        try:
            return json.loads(self.text)["command"]
        except (ValueError, KeyError, TypeError):
            return self.name


@dataclass
class Request:
    """A request as the provider got it."""

    method: str
    path: str  # With its query.
    headers: Any
    raw: bytes
    api: str | None = None
    body: Any = None
    history: list[Part] = field(default_factory=list)  # Includes what the provider holds by id.
    signer: tuple | None = None  # The key, region and service of an AWS signature, which was right.
    hung_up: threading.Event = field(default_factory=threading.Event)

    @property
    def turns(self):
        spoken = [
            part.kind in ("text", "reasoning", "call") for part in self.history if part.kind != "system"
        ]
        return sum(now and not before for before, now in zip([False, *spoken], spoken, strict=False))

    @property
    def errors(self):
        """The results that the rig's agent did not write: its own begin with "ran "."""
        return [p.text for p in self.history if p.kind == "result" and not p.text.startswith("ran ")]

    @property
    def story(self):
        """The history in short: ["user: Go.", "call: rm x", "error: rm x", "call: ls", "ran: ls"].

        The results of one turn are listed in the order of its calls, since providers accept any order.
        """
        lines, calls = [], {}
        for position, part in enumerate(self.history):
            if part.kind == "call":
                calls[part.id] = (position, part.command)
                lines.append((None, f"call: {part.command}"))
            elif part.kind == "result":
                order, command = calls[part.id]
                at = len(lines)
                while at and lines[at - 1][0] is not None and lines[at - 1][0] > order:
                    at -= 1
                lines.insert(at, (order, f"{'ran' if part.text.startswith('ran ') else 'error'}: {command}"))
            elif part.kind != "system":
                lines.append((None, f"{part.kind}: {part.text}"))
        return [line for _, line in lines]
