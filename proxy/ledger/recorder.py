"""Builds the model's view of a response round by round, and stores it wherever the agent's differs."""

from msgspec import Struct

from policy.types import Json
from proxy.dialects.history import CallResult, Entry, without_whitespace
from proxy.dialects.reply import Reply
from proxy.dialects.turn import PendingCall, TextBlock, Turn
from proxy.judging import denial_text, note_text
from proxy.ledger.restore import Ledger

MAX_TURN_IDS = 16  # An entry is stored under its first 16 turn ids and its newest. Each new id rewrites it.


class HistoryRecorder(Struct, eq=False):
    _ledger: Ledger
    _reply: Reply
    hidden: list[Json] = []  # The refused rounds, each with its errors.
    owed: list[Json] = []  # The last refused round's errors, which the provider has not been sent yet.
    _shown: str = ""  # The text of the hidden rounds that the agent was shown.
    _withheld: list[PendingCall] = []
    _saved_ids: int = 0
    has_note: bool = False  # The agent was sent a note for the person, which is no part of the model's view.

    @property
    def showed_text(self) -> bool:
        return bool(self._shown)

    @property
    def has_unsaved_ids(self) -> bool:
        """Whether the agent is about to get an id or signature that is valid only after the hidden rounds."""
        return bool(self.hidden) and min(len(self._reply.turn_ids), MAX_TURN_IDS) > self._saved_ids

    def refuse(self, turn: Turn, *, shown: bool) -> None:
        """Adds `turn` and its errors to the hidden rounds. `shown` says whether the agent saw its text."""
        request = self._reply.request
        pending_calls = [] if turn.aborted else turn.pending_calls
        errors = [(pending, pending.error or denial_text.TURN_REFUSED) for pending in pending_calls]
        results = [item for error in errors for item in request.error_result(*error)]
        self.owed = request.splicer.result_items(results)
        if turn.rejection:
            self.owed.append(request.user_message(turn.rejection))
        if not turn.aborted:
            self.hidden += self._reply.model_turn(turn)
        elif text := "".join(text_block.text for text_block in turn.text_blocks).strip():
            # Its blocks are unfinished, and the provider knows none of their ids.
            self.owed.insert(0, request.assistant_message(text))
        self.hidden += self.owed
        self._withheld += turn.pending_calls
        self._shown += _shown_text(turn.text_blocks) if shown else ""

    async def save_unfinished(self, text_blocks: list[TextBlock]) -> None:
        """Stores the hidden rounds, and the text that has followed them so far."""
        text = self._shown + (_shown_text(text_blocks) if self._reply.is_live else "")
        await self._save(self._entry(None, text), self.owed)

    async def save_stopped(self, notice: str) -> None:
        """The last round was refused too, and `notice` is all that follows it."""
        final = [self._reply.request.assistant_message(notice)] if notice else []
        await self._save(self._entry(final, self._shown + without_whitespace(notice)), self.owed + final)

    async def save_finished(self, turn: Turn, notice: str) -> None:
        request = self._reply.request
        if turn.multi_choice or not (self.hidden or turn.is_altered or self.has_note):
            if request.resumed and request.resumed.owed:  # Records that the owed errors were delivered.
                await self._ledger.save(None, (), self._reply.threads([]), [])
            return
        answers = [
            CallResult(p.id, p.error is None, request.error_result(p, p.error or denial_text.NOT_RUN))
            for p in turn.pending_calls
        ]
        final = [request.assistant_message(notice)] if notice else self._reply.model_turn(turn)
        entry = self._entry(final, self._shown + _shown_text(turn.text_blocks) + without_whitespace(notice))
        entry.answers = answers
        entry.calls = [(pending.id, pending.call.tool, pending.call.arguments) for pending in turn.released]
        entry.text_calls = [(pending.call.tool, pending.call.arguments) for pending in turn.text_calls]
        self._withheld += [pending for pending in turn.pending_calls if pending.error]
        await self._save(entry, [item for answer in answers if not answer.released for item in answer.items])

    def _entry(self, final: list[Json] | None, text: str) -> Entry:
        reply = self._reply
        return Entry(self.hidden, len(self._shown), final, [], text, [], reply.is_stream, reply.closing_ids)

    async def _save(self, entry: Entry, owed: list[Json]) -> None:
        reply = self._reply
        self._saved_ids = len(reply.turn_ids)
        turn_ids = reply.turn_ids[:MAX_TURN_IDS] + reply.turn_ids[-1:]
        threads = reply.threads(owed)
        for thread in threads.values() if self.has_note else ():
            thread.output = note_text.scrubbed(thread.output)  # Any program could retrieve the response.
        await self._ledger.save(entry, turn_ids, threads, self._withheld)


def _shown_text(text_blocks: list[TextBlock]) -> str:
    return without_whitespace(note_text.without_notes(each.shown_text) for each in text_blocks)
