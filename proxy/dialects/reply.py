"""What every API's reply has in common: one response for the agent, built from one or more rounds."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Container, Iterable, Iterator
from typing import Any, Literal

from policy.types import Json
from proxy.common.errors import ProviderError, ProxyError, too_large, unreadable
from proxy.common.jsontext import loads, loads_flagging_duplicates
from proxy.dialects.history import Thread
from proxy.dialects.request import Request
from proxy.dialects.turn import Text, TextBlock, Turn, token_count

MAX_PARTS = 10_000  # Choices, blocks, items and passages of one round. Each takes far more memory than bytes.
MAX_REREAD = 64 << 20  # Characters, for pieces that can only be understood with all that came before them.

# Compatible servers keep a model's hidden state in fields of their own, and need it back.
_MODEL_STATE = re.compile(r"reasoning|thinking|thought|signature|encrypted|extra_content|provider_specific")

Piece = bytes | Text
Interruption = Literal["blocked", "length"] | None  # The stop reason of a reply that a processor ends.


class Reply(ABC):
    """Reads the provider's rounds and writes the agent's response. A whole reply is read as a short stream.

    For each round: `begin`, then `feed` or `feed_whole`, then `end`. After that either `hide` it and
    begin again, or `finish`. Calls are never part of what `feed` yields.
    """

    def __init__(self, request: Request, *, streamed: bool, live: bool, filtered: bool = False) -> None:
        self.request = request
        self.streamed = streamed  # The agent gets events rather than one document.
        self.live = live  # Text and reasoning go out as they arrive, rather than in `finish`.
        self.checks_text = filtered  # A processor reads the text, live or not.
        self.filtered = (
            filtered and live
        )  # Live text comes out of `feed` as `Text`, to be sent by `emit_text`.
        self.id = ""
        self.rounds = 0
        self.anchors: list[str] = []  # Ids and signatures that the agent has been sent, calls aside.
        self.closing_anchors: list[str] = []  # Ids that only an agent which got to the end can echo.
        self.carried: Json = {}  # Parameters that the next round needs from this one.
        self.earlier_output_tokens = 0
        self.ended = False  # The round's end marker has come.
        self.held = 0  # Characters of this round's calls.
        self.text_blocks: list[TextBlock] = []
        self.asides: list[TextBlock] = []
        self._parts = 0

    def begin(self) -> None:
        self.rounds += 1
        self.ended = False
        self.held = self._parts = 0
        self.text_blocks, self.asides = [], []

    def feed(self, payloads: Iterable[bytes]) -> Iterator[Piece]:
        for data in payloads:
            if self.ended:
                return
            if (piece := self.try_fast_path(data)) is not None:
                if piece:
                    yield piece
                continue
            try:
                event = loads(data)
            except ValueError as error:
                yield from self.on_other_payload(data, error)
            else:
                if type(event) is not dict:
                    raise unreadable("an event is not a JSON object")
                yield from self.on_event(event, data)

    def on_other_payload(self, data: bytes, error: ValueError) -> Iterable[Piece]:
        if data.strip() == b"[DONE]":
            self.ended = True
            return ()
        if data.startswith(b":"):
            # While calls are held we send no-op events, which comments would put off.
            return (data + b"\n\n",) if self.live and self.rounds == 1 and not self.held else ()
        raise unreadable(f"an event is not valid JSON ({error})")

    def feed_whole(self, body: bytes) -> Iterable[Piece]:
        try:
            document = loads_flagging_duplicates(body.decode())
        except ValueError as error:
            raise unreadable(f"the body is not valid JSON ({error})") from None
        if document.get("error") and document.get("object") != "response":
            raise ProviderError(document["error"])
        return self.on_document(document)

    def hide(self, turn: Turn) -> None:
        self.earlier_output_tokens += turn.output_tokens

    def total_usage(self, usage: Any, output_key: str) -> Any:
        """The last round's `usage` in OpenAI's shape, with the output of the hidden rounds added."""
        if not (self.earlier_output_tokens and isinstance(usage, dict)):
            return usage
        summed = output_key, "total_tokens"
        return usage | {key: token_count(usage, key) + self.earlier_output_tokens for key in summed}

    def count_part(self) -> None:
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise too_large(f"{MAX_PARTS:,} parts")

    def new_text_block(self, *place: int, aside: str = "") -> TextBlock:
        self.count_part()
        text_block = TextBlock(*place, aside=aside)
        if self.filtered:
            text_block.shown = []
        (self.asides if aside else self.text_blocks).append(text_block)
        return text_block

    def threads(self, owed: list[Json]) -> dict[str, Thread]:
        """The names under which the provider holds this response, and where that history stands."""
        return {}

    @abstractmethod
    def failed_body(self, failure: ProviderError) -> bytes:
        """A whole reply that the provider failed under status 200, without any call that it held."""

    def hold_all(self, payloads: list[bytes]) -> bool:
        """Takes a whole read at once, if it is nothing but pieces of one call."""
        return False

    @abstractmethod
    def try_fast_path(self, data: bytes) -> Piece | None:
        """What to send for a piece of text or arguments. None leaves the event to `on_event`."""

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
        """Ends what the provider left open. Comes before `end`."""

    @abstractmethod
    def end(self, *, aborted: bool = False) -> Turn:
        """`aborted` means that we stopped reading, so the round may break off anywhere."""

    @abstractmethod
    def model_turn(self, turn: Turn) -> list[Json]:
        """The round as history items, as the model made it."""

    @abstractmethod
    def emit_text(self, text_block: TextBlock, text: str) -> bytes:
        """Sends on live text, and adds it to `text_block.shown`."""

    @abstractmethod
    def finish(
        self, turn: Turn, notice: str = "", *, show: bool = True, interruption: Interruption = None
    ) -> bytes:
        """The rest of the response: the round's text if it was held, `notice`, released calls, the end.

        Without `show`, held text is left out.
        """

    @abstractmethod
    def keepalive(self) -> bytes:
        """An event that means nothing. Comments would not reset every client's idle timer."""

    @abstractmethod
    def failure(self, failure: ProxyError) -> bytes:
        """The event that ends a stream in an error."""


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
