"""A model's turn in neutral terms: what the loop, the gate and the processors work on."""

import math
from typing import Any, Literal

from msgspec import Struct, field

from policy.types import Call, Json
from proxy.common.jsontext import DuplicateKeyObject, loads_flagging_duplicates

MAX_ARGUMENT_DEPTH = 128  # Far past any tool's schema, and short of what native parsers survive.
_FLAWLESS = frozenset({str, int, bool, type(None)})


class PendingCall(Struct):
    """A tool call that the model made and the agent has not seen."""

    id: str
    call: Call
    wire: Json  # The call as it stands in the model's history.
    fault: str = ""  # Why it cannot be judged.
    sequence: str = ""  # Calls with the same value run in order, so a denial stops the later ones.
    original: Call | None = None  # The model's call, where the agent is to get other arguments.
    writes: bool = False  # Judged to write a file that a later call might run.
    error: str | None = None  # Set to withhold the call: what the model reads as its result.


class TextBlock:
    """One stretch of the model's text, and what the agent is shown of it."""

    __slots__ = ("pieces", "place", "shown", "side_field")

    def __init__(self, *place: int, side_field: str = "") -> None:
        self.side_field = side_field  # For text beside the answer, such as a refusal: the field that has it.
        self.place = place  # The dialect's own address of the text in the agent's stream.
        self.pieces: list[str] = []
        self.shown = self.pieces  # One list, until something rewrites the text.

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    @property
    def shown_text(self) -> str:
        return "".join(self.shown)


class Text(Struct):
    """Live text on its way to `Reply.emit_text`. The last one of a text block is empty."""

    text_block: TextBlock
    text: str
    last: bool = False


class Ending(Struct, frozen=True):
    """How a response ends, apart from the calls that it releases."""

    notice: str = ""  # The proxy's own words, which follow the model's.
    shows_text: bool = True  # False leaves out the last round's text, if that is still unsent.
    interruption: Literal["blocked", "length"] | None = None  # The stop reason, if a processor ends it.


class Turn(Struct):
    """One round's answer from the provider."""

    pending_calls: list[PendingCall]
    text_blocks: list[TextBlock]
    text_calls: list[PendingCall] = field(default_factory=list)  # Written in the text.
    refused_texts: list[TextBlock] = field(default_factory=list)  # Of several choices, for such a call.
    hosted: list[Call] = field(default_factory=list)  # The provider has already run these.
    side_texts: list[TextBlock] = field(default_factory=list)
    truncated: bool = False  # Ended by a limit or a filter, and so not to be asked again.
    aborted: bool = False  # We hung up on it, or never asked, so the provider has no record of it.
    multi_choice: bool = False  # Several choices, which one further request cannot serve.
    reordered: bool = False  # Something followed a call, and the agent gets calls last.
    rejection: str = ""  # Set to refuse the turn's text: what the model is told.
    has_usage: bool = False  # False if the provider reported no token counts.
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def released(self) -> list[PendingCall]:
        return [pending for pending in self.pending_calls if pending.error is None]

    @property
    def is_altered(self) -> bool:
        """Whether the agent gets anything other than what the model made."""
        for pending in self.pending_calls:
            if pending.error is not None or pending.original:
                return True
        for text_block in self.text_blocks + self.side_texts:
            if text_block.shown is not text_block.pieces and text_block.shown_text != text_block.text:
                return True
        return self.reordered


def read_arguments(sent: Any) -> tuple[Json, str]:
    """A call's arguments, from text or a parsed object, or why they cannot be judged."""
    if sent is None or (isinstance(sent, str) and (not sent or sent.isspace())):
        return {}, ""
    try:
        value = loads_flagging_duplicates(sent) if isinstance(sent, str) else sent
    except ValueError as error:
        problem = f"are not valid JSON ({error})"
    else:
        problem = _flaw(value) if isinstance(value, dict) else "are not one JSON object"
    if not problem:
        return value, ""
    quoted = str(sent)
    return {}, f"its arguments {problem}: {quoted[:2000]}{'...' if len(quoted) > 2000 else ''}"


def cut_off(fault: str = "") -> str:
    """The fault of a call that did not reach its end, with any other that it has."""
    return "it was cut off before its end" + (f"; {fault}" if fault else "")


def _flaw(arguments: Json) -> str:
    """What makes parsers disagree on the arguments, or crash on them."""
    if type(arguments) is dict and _FLAWLESS.issuperset(map(type, arguments.values())):
        return ""
    level: list[Any] = [arguments]
    for _ in range(MAX_ARGUMENT_DEPTH):
        deeper: list[Any] = []
        for container in level:
            if type(container) is DuplicateKeyObject:
                return "name a key twice"
            for value in container.values() if type(container) is dict else container:
                if isinstance(value, (dict, list)):
                    deeper.append(value)
                elif type(value) is float and math.isinf(value):
                    return "hold a number that is out of range"
        if not deeper:
            return ""
        level = deeper
    return f"are nested deeper than {MAX_ARGUMENT_DEPTH} levels"


def tokens_of(turns: list[Turn]) -> tuple[int, int] | None:
    """The input and output tokens of all rounds, unless some are unknown."""
    if not all(turn.has_usage for turn in turns):
        return None
    return sum(turn.input_tokens for turn in turns), sum(turn.output_tokens for turn in turns)


def token_count(usage: Any, key: str) -> int:
    return count if isinstance(usage, dict) and type(count := usage.get(key)) is int else 0
