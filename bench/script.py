"""What the stand-in provider is to answer. Client and provider both work a turn out from its ticket."""

import re
from enum import StrEnum, auto
from random import Random

from msgspec import Struct

from bench import content
from bench.content import Call, Setup, Turn

_TICKET = re.compile(rb"ticket-(\d+)x(\d+)")


class Delivery(StrEnum):
    EVENTS = auto()  # Each in a write of its own.
    BURST = auto()  # All in one write.
    PAUSE = auto()  # Up to the first token, and the rest a moment later.
    WAIT = auto()  # Up to the first token, and the rest when the provider is told to go on.


class Script(Struct, frozen=True, kw_only=True):
    agent: bool = False  # A coding agent on a model that reasons, rather than a small application.
    streamed: bool = True
    tokens: int = 0
    file_lines: int = 0  # The call writes a file this long. With 0 it runs shell commands.
    commands: int = 1
    mails: bool = False  # The call mails a contact, whom only a late result names.
    delivery: Delivery = Delivery.EVENTS
    gap: float = 0  # Seconds between events that are written singly.
    denied: bool = False  # The model first tries a call that the default policy denies.
    expects: dict[str, int] = {}  # How often the provider must find each text in the request.

    @property
    def setup(self) -> Setup:
        return content.CODING_AGENT if self.agent else content.SMALL_APP

    @property
    def has_first_token(self) -> bool:
        return self.streamed and self.tokens > 0

    def turn(self, number: int) -> Turn:
        random = Random(number)
        if self.file_lines:
            file = {"path": f"src/part_{number}.py", "content": content.source(random, self.file_lines)}
            return self._turn(random, self.tokens, "write_file", file)
        if self.mails:
            mail = {"to": content.CONTACT, "subject": f"Invoice {number}", "body": content.source(random, 5)}
            return self._turn(random, self.tokens, "send_email", mail)
        commands = "\n".join(content.command(random) for _ in range(self.commands))
        return self._turn(random, self.tokens, "bash", {"command": commands})

    def denied_turn(self, number: int) -> Turn:
        return self._turn(Random(f"denied {number}"), 0, "bash", {"command": content.DENIED_COMMAND})

    def _turn(self, random: Random, tokens: int, tool: str, arguments: content.Json) -> Turn:
        return Turn(
            id=content.random_id(random, 29),
            text=content.tokens(random, tokens),
            call=Call(content.random_id(random), tool, arguments),
            reasoning=content.tokens(random, 12 if self.agent else 0),
            signature=content.random_id(random, 400) if self.agent else "",
        )


def ticket(script_id: int, number: int) -> str:
    """Ends a request's last message, where it gets through any proxy."""
    return f"ticket-{script_id}x{number}"


def last_ticket(request: bytes) -> tuple[int, int]:
    found = _TICKET.match(request, request.rfind(b"ticket-"))
    if found is None:
        raise ValueError("the request has no ticket")
    return int(found[1]), int(found[2])
