"""What every API's reply has in common: one response for the agent, built from one or more rounds."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator
from enum import Enum, auto
from typing import Any

from msgspec.structs import replace

from policy.types import Json
from proxy.common.errors import ProviderError, ProxyError, too_large, unreadable
from proxy.common.jsontext import dumps, loads, loads_flagging_duplicates
from proxy.dialects.history import Thread
from proxy.dialects.request import Request
from proxy.dialects.text_calls import TextHold
from proxy.dialects.turn import Ending, Text, TextBlock, Turn, token_count

MAX_PARTS = 10_000  # Choices, blocks and items of one round. Each takes far more memory than its bytes.
MAX_REREAD = 64 << 20  # Characters, for pieces that can only be understood with all that came before them.

# Compatible servers keep a model's hidden state in fields of their own, and need it back.
_MODEL_STATE = re.compile(r"reasoning|thinking|thought|signature|encrypted|extra_content|provider_specific")

Piece = bytes | Text  # Ready to be sent, or text that has yet to be checked.


class Delivery(Enum):
    """How the model's text reaches the agent. Calls wait for their verdict in all but the last."""

    DIRECT = auto()  # In a stream, as it arrives.
    CHECKED = auto()  # In a stream, each piece once the processors have read it.
    HELD = auto()  # In a stream, once the turn has been judged.
    DOCUMENT = auto()  # In one JSON document.
    COPIED = auto()  # Observe mode: the agent gets the provider's bytes, and the reply only reads along.


class Reply(ABC):
    """Reads the provider's rounds and writes the agent's response. A document is read as a short stream.

    For each round: `begin`, then `feed` or `feed_document`, then `close_text_blocks` and `end`. After that,
    either `hide` the round and begin again, or `finish`. Calls are never part of what `feed` yields.
    """

    def __init__(self, request: Request, delivery: Delivery, *, has_text_checks: bool = False) -> None:
        self.request, self.delivery = request, delivery
        self.is_live = delivery in (Delivery.DIRECT, Delivery.CHECKED)
        self.is_stream = self.is_live or delivery is Delivery.HELD
        self.is_checked = delivery is Delivery.CHECKED
        self.has_text_checks = has_text_checks  # A processor reads the text, live or not.
        self.framing = request.framing()
        self.hold: TextHold | None = None  # Set before the first round, if the text may hold calls.
        self.keeps_text_open = False  # A note is due, which is to continue the last text.
        self.id = ""
        self.rounds = 0
        self.turn_ids: list[str] = []  # Ids and signatures that the agent has been sent, calls aside.
        self.closing_ids: list[str] = []  # Ids that only an agent which got to the end can echo.
        self.carried: Json = {}  # Parameters that the next round needs from this one.
        self.earlier_output_tokens = 0
        self.start()

    def start(self) -> None:  # noqa: B027 - not every dialect has such state
        """Sets up what a dialect keeps over all rounds."""

    def begin(self) -> None:
        self.rounds += 1
        self.ended = False  # The round's end marker has come.
        self.held = 0  # Characters of this round's calls.
        self.text_blocks: list[TextBlock] = []
        self.side_texts: list[TextBlock] = []
        self._parts = 0
        if self.hold and self.rounds > 1:
            self.hold.begin()

    # Reading a round.

    def feed(self, payloads: Iterable[bytes]) -> Iterator[Piece]:
        for data in payloads:
            if self.ended:
                return
            if (piece := self.try_fast_path(data)) is None:
                yield from self._on_payload(data)
            elif piece:
                yield piece

    def _on_payload(self, data: bytes) -> Iterable[Piece]:
        if data.strip() == b"[DONE]":
            self.ended = True
            return ()
        if data.startswith(b":"):
            # A comment would put off the no-op events that are sent while calls are held.
            return (data + b"\n\n",) if self.is_live and self.rounds == 1 and not self.held else ()
        try:
            event = loads(data)
        except ValueError as error:
            raise unreadable(f"an event is not valid JSON ({error})") from None
        if type(event) is not dict:
            raise unreadable("an event is not a JSON object")
        return self.on_event(event, data)

    def feed_document(self, body: bytes) -> Iterable[Piece]:
        try:
            document = loads_flagging_duplicates(body.decode())
        except ValueError as error:
            raise unreadable(f"the body is not valid JSON ({error})") from None
        if document.get("error") and document.get("object") != "response":
            raise ProviderError(document["error"])
        return self.on_document(document)

    def try_fast_path(self, data: bytes) -> Piece | None:
        """What to send for a plain piece of text or arguments: no bytes for a piece that is held.

        None leaves the event to `on_event`, which must give the same result.
        """
        return None

    @abstractmethod
    def on_event(self, event: Json, data: bytes) -> Iterable[Piece]:
        """One event, parsed and as it came."""

    @abstractmethod
    def on_document(self, document: Json) -> Iterable[Piece]: ...

    @abstractmethod
    def empty_response(self) -> Iterable[Piece]:
        """In place of `feed`, for a request that the provider is not sent."""

    @abstractmethod
    def close_text_blocks(self) -> Iterable[Piece]:
        """Ends what the provider left open."""

    @abstractmethod
    def end(self, *, aborted: bool = False) -> Turn:
        """`aborted` means that the proxy stopped reading, so the round may break off anywhere."""

    def tokens_so_far(self) -> tuple[int, int]:
        """The input and output tokens of a round that broke off, where the API reports them early."""
        return 0, 0

    def count_part(self) -> None:
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise too_large(f"{MAX_PARTS:,} parts")

    def new_text_block(self, *place: int, side_field: str = "") -> TextBlock:
        self.count_part()
        text_block = TextBlock(*place, side_field=side_field)
        if self.is_checked:
            text_block.shown = []
        (self.side_texts if side_field else self.text_blocks).append(text_block)
        return text_block

    def take_text(self, text_block: TextBlock, text: str) -> Piece | None:
        """Keeps a piece of the model's answer. Returns what to send in its place, or None to relay it."""
        if self.is_checked:
            text_block.pieces.append(text)
            return Text(text_block, text)
        if not ((hold := self.hold) and self.is_live):
            text_block.pieces.append(text)
            return None
        is_plain = text_block is hold.calm and not hold.marks.has_initial(text)
        sendable = text if is_plain else self._sendable(text_block, text)
        if text_block.shown is text_block.pieces and sendable != text:
            text_block.shown = text_block.pieces.copy()
        text_block.pieces.append(text)
        if text_block.shown is not text_block.pieces:
            text_block.shown.append(sendable)
        if sendable == text:
            return None
        return self.text_event(text_block, sendable) if sendable else b""

    def _sendable(self, text_block: TextBlock, text: str) -> str:
        if not self.hold or text_block.side_field:
            return text
        sendable = self.hold.feed(text_block, text)
        if self.hold.is_holding:
            self.held += max(len(text) - len(sendable), 1)
        return sendable

    # The model's view.

    @abstractmethod
    def model_turn(self, turn: Turn) -> list[Json]:
        """The round as history items, as the model made it."""

    def hide(self, turn: Turn) -> None:
        """The round's calls are all withheld, and another round follows."""
        self.earlier_output_tokens += turn.output_tokens

    def threads(self, owed: list[Json]) -> dict[str, Thread]:
        """The names under which the provider holds this response, and where that history stands."""
        return {}

    # Writing the response.

    def emit_text(self, text_block: TextBlock, text: str) -> bytes:
        """Sends on a `Text` that has been checked."""
        text_block.shown.append(text := self._sendable(text_block, text))
        return self.text_event(text_block, text) if text else b""

    def release_text(self) -> bytes:
        """Sends the text that was held in case it is a call. This or `withhold_text` ends each round."""
        if not (self.hold and self.hold.unsent):
            return b""
        events = []
        for text_block, pieces in self.hold.unsent.items():
            text_block.shown.append(text := "".join(pieces))
            if self.has_begun(text_block):
                events.append(self.text_event(text_block, text))
        self.hold.unsent = {}
        return b"".join(events)

    def withhold_text(self) -> bytes:
        """Drops all text from where a call may open."""
        if self.hold:
            for text_block in () if self.is_live else self.text_blocks:
                text_block.shown = [self.hold.feed(text_block, text_block.shown_text)]
            self.hold.unsent = {}
        return b""

    def replace_text(self, text_block: TextBlock, notice: str) -> None:
        """Puts the notice in place of one choice's calls, before `release_text`."""
        if self.hold and self.is_live:
            self.hold.unsent[text_block] = [f"\n\n{notice}" if text_block.shown_text else notice]
        else:
            text_block.shown = [notice]

    def has_begun(self, text_block: TextBlock) -> bool:
        """Whether the agent's stream has a place for more of this text."""
        return self.is_live

    @abstractmethod
    def text_event(self, text_block: TextBlock, text: str) -> bytes: ...

    @abstractmethod
    def finish(self, turn: Turn, ending: Ending) -> bytes:
        """The rest of the response: text that is still unsent, the notice, released calls, and the end."""

    def finish_with(self, note: str, turn: Turn, ending: Ending) -> bytes:
        """`finish`, with a note for the person after all other text."""
        return self.finish(turn, replace(ending, notice="\n\n".join(filter(None, (ending.notice, note)))))

    def interject(self, note: str) -> bytes:
        """Puts a note for the person into a stream, between the end of a round and its verdicts."""
        return self.text_event(TextBlock(0), f"\n\n{note}\n\n")

    @abstractmethod
    def keepalive(self) -> bytes:
        """An event that means nothing. Comments would not reset every client's idle timer."""

    @abstractmethod
    def error_event(self, error: ProxyError) -> bytes:
        """Ends a stream in an error."""

    def failed_body(self, error_body: Json) -> bytes:
        """A document that the provider failed under status 200, without any call that it held."""
        return dumps(error_body)

    def total_usage(self, usage: Any, *keys: str) -> Any:
        """The last round's `usage`, with the output of the hidden rounds added to the counts under `keys`."""
        if not (self.earlier_output_tokens and isinstance(usage, dict)):
            return usage
        return usage | {key: token_count(usage, key) + self.earlier_output_tokens for key in keys}


def reread(so_far: int, text: str) -> int:
    """Counts `text` as read once more. Without a limit, that would take quadratic time."""
    if so_far + len(text) > MAX_REREAD:
        raise too_large(f"{MAX_REREAD >> 20} MiB for pieces that have to be read again")
    return so_far + len(text)


def as_input(output: Json, keys: Container[str]) -> Json:
    """A part of a reply with only what may stand in a request. Providers refuse some of their own fields."""
    return {key: value for key, value in output.items() if key in keys or _MODEL_STATE.search(key)}


def unique_id(sent: str, taken: set[str], prefix: str) -> str:
    """Results pair with calls by id, so a missing or repeated one is replaced."""
    chosen = sent if sent and sent not in taken else prefix + secrets.token_hex(12)
    taken.add(chosen)
    return chosen
