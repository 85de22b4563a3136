"""Holding and renumbering, for every API whose reply is a list of blocks.

Calls are taken out of the list and sent last, and all rounds go into one list, so the agent's indexes are
not the provider's. A dialect says what a block is and how it is written. This module decides when.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import Generic, TypeVar, cast

from policy.types import Call, Json
from proxy.common.jsontext import dumps
from proxy.dialects.reply import Reply
from proxy.dialects.turn import Ending, PendingCall, TextBlock, Turn


class State(Enum):
    """What the agent has of a block."""

    HELD = auto()  # Nothing, since it is a call. If released, it is written anew from what was judged.
    WAITING = auto()  # Nothing yet. It opens now if the reply is live, and else goes out whole at the end.
    OPEN = auto()  # Its start, under `index`.
    CLOSED = auto()  # All of it.


class Block(ABC):
    """One block of a reply: a content block, an output item or a part."""

    def __init__(self, *, is_call: bool) -> None:
        self.state = State.HELD if is_call else State.WAITING
        self.index: int | None = None  # In the agent's stream, once it has opened there.
        self.is_complete = False  # The provider has ended it.
        self.pending: PendingCall | None = None  # For a call, once the round has ended.

    @abstractmethod
    def shown(self) -> Json:
        """The whole block as the agent is to have it. Never asked of a call."""

    @abstractmethod
    def pending_call(self, taken_ids: set[str], *, is_cut: bool) -> PendingCall:
        """`is_cut` if a limit ended the round in this block. See `unique_id` for `taken_ids`."""

    def hosted_call(self) -> Call | None:
        """The call that the provider has run, if the block is one."""
        return None


class _Interjection(Block):
    """The proxy's own text. It only keeps its place among the blocks that were sent."""

    def __init__(self, value: Json) -> None:
        super().__init__(is_call=False)
        self.state, self._value = State.CLOSED, value

    def shown(self) -> Json:
        return self._value

    def pending_call(self, taken_ids: set[str], *, is_cut: bool) -> PendingCall:
        raise TypeError("text is no call")


B = TypeVar("B", bound=Block)


class BlockReply(Reply, Generic[B]):
    def start(self) -> None:
        self.sent: list[B] = []  # The blocks in the agent's stream, over all rounds.
        self._kept_open: tuple[TextBlock, B] | None = None  # Has ended, but a note may continue it.
        self._note = ""

    def begin(self) -> None:
        super().begin()
        self.blocks: list[B] = []
        self.block_of: dict[TextBlock, B] = {}

    def add(self, block: B) -> B:
        self.count_part()
        self.blocks.append(block)
        return block

    def new_text_block(self, *place: int, side_field: str = "") -> TextBlock:
        """It belongs to the newest block."""
        text_block = super().new_text_block(*place, side_field=side_field)
        self.block_of[text_block] = self.blocks[-1]
        return text_block

    def has_begun(self, text_block: TextBlock) -> bool:
        return self.block_of[text_block].state is State.OPEN

    def has_unsent_text(self, block: B) -> bool:
        return bool(self.hold and any(self.block_of[each] is block for each in self.hold.unsent))

    def withhold_text(self) -> bytes:
        super().withhold_text()
        waiting = [block for block in self.blocks if block.is_complete and self.close(block)]
        return b"".join(self.write(event) for block in waiting for event in self.end_events(block))

    def open(self, block: B) -> bool:
        """Gives a block the agent's next index, if it is to start there now."""
        if not (self.is_live and block.state is State.WAITING):
            return False
        if self.hold and self.hold.unsent:  # The block must not overtake that text.
            self.hold.is_holding = True
            return False
        block.state, block.index = State.OPEN, len(self.sent)
        self.sent.append(block)
        return True

    def close(self, block: B, *, may_stay_open: bool = True) -> bool:
        """Whether the agent is to get the block's end now."""
        if block.state is not State.OPEN or self.has_unsent_text(block):
            return False
        if self.keeps_text_open and may_stay_open and (last := self._last_text()) and last[1] is block:
            self._kept_open = last
            return False
        block.state = State.CLOSED
        return True

    def make_way(self, block: B) -> Iterator[bytes]:
        """Before `open`: ends the text that was kept open, if another block follows it after all."""
        if block.state is State.WAITING:
            yield from self._close_kept()

    def _close_kept(self) -> Iterator[bytes]:
        if self._kept_open:
            (_, block), self._kept_open = self._kept_open, None
            block.state = State.CLOSED
            yield from map(self.write, self.end_events(block))

    def _last_text(self) -> tuple[TextBlock, B] | None:
        return next(reversed(self.block_of.items()), None)

    def interject(self, note: str) -> bytes:
        value, index = self.notice_block(note), len(self.sent)
        self.sent.append(cast(B, _Interjection(value)))
        return b"".join(self._close_kept()) + b"".join(map(self.write, self.block_events(value, index)))

    def finish_with(self, note: str, turn: Turn, ending: Ending) -> bytes:
        """Agents take the last block for the answer, so the note joins the model's text where it can."""
        if ending.notice:
            return super().finish_with(note, turn, ending)
        unsent = [block for block in self.blocks if ending.shows_text and block.state is State.WAITING]
        last, events = self._last_text() or self._kept_open, b""
        if last and last[1] in (unsent or self.sent)[-1:] and _takes_more(*last):
            text_block, block = last
            text_block.shown = [*text_block.shown, f"\n\n{note}"]
            events = self.text_event(text_block, f"\n\n{note}") if block.state is State.OPEN else b""
        else:
            self._note = note
        return events + self.finish(turn, ending)

    def turn(self, *, truncated: bool, aborted: bool) -> Turn:
        turn = Turn([], self.text_blocks, side_texts=self.side_texts, truncated=truncated, aborted=aborted)
        taken_ids: set[str] = set()
        for block in self.blocks:
            if block.state is State.HELD:
                block.pending = block.pending_call(taken_ids, is_cut=truncated and block is self.blocks[-1])
                turn.pending_calls.append(block.pending)
                continue
            turn.reordered |= bool(turn.pending_calls)
            if hosted := block.hosted_call():
                turn.hosted.append(hosted)
        return turn

    def finish(self, turn: Turn, ending: Ending) -> bytes:
        rest = [block.shown() for block in self.blocks if ending.shows_text and block.state is State.WAITING]
        if own_text := ending.notice or self._note:
            rest.append(self.notice_block(own_text))
        for value in rest:
            self.turn_ids += self.request.block_ids(value)
        rest += map(self.released_block, turn.released)
        if not self.is_stream:
            return dumps(self.document(turn, ending, rest))
        events = [
            event for block in self.sent if block.state is State.OPEN for event in self.end_events(block)
        ]
        for index, value in enumerate(rest, len(self.sent)):
            events += self.block_events(value, index)
        events += self.last_events(turn, ending, rest)
        return b"".join(map(self.write, events))

    @abstractmethod
    def write(self, event: Json) -> bytes: ...

    @abstractmethod
    def notice_block(self, text: str) -> Json: ...

    @abstractmethod
    def released_block(self, pending: PendingCall) -> Json:
        """The call with the arguments that were judged."""

    @abstractmethod
    def block_events(self, value: Json, index: int) -> Iterable[Json]:
        """A whole block as a provider would stream it."""

    @abstractmethod
    def end_events(self, block: B) -> Iterable[Json]:
        """What ends a block that is still open."""

    @abstractmethod
    def last_events(self, turn: Turn, ending: Ending, rest: list[Json]) -> Iterable[Json]:
        """The stop reason, the usage and the end marker. `rest` has the blocks that `finish` sent."""

    @abstractmethod
    def document(self, turn: Turn, ending: Ending, blocks: list[Json]) -> Json: ...


def _takes_more(text_block: TextBlock, block: Block) -> bool:
    return not text_block.side_field and block.state is not State.CLOSED
