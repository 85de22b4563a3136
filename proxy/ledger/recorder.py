"""Builds the model's view of a response round by round, and files it wherever the agent's differs."""

from msgspec import Struct

from policy.types import Json
from proxy.dialects.history import Answer, Entry, squeezed
from proxy.dialects.reply import Reply
from proxy.dialects.turn import Passage, Proposal, Turn
from proxy.judging import denial_text
from proxy.ledger.restore import Ledger

MAX_ANCHORS = 16  # Each new one files the entry again under all of them. The last always counts too.


class Views(Struct, eq=False):
    _ledger: Ledger
    _reply: Reply
    hidden: list[Json] = []  # The refused rounds, each with its errors.
    owed: list[Json] = []  # The errors of the last of them.
    _shown: str = ""  # What the agent saw of their text.
    _withheld: list[Proposal] = []
    _saved_anchors: int = 0

    @property
    def showed_text(self) -> bool:
        return bool(self._shown)

    @property
    def has_unsaved_anchors(self) -> bool:
        """Whether the agent is about to get an id or signature that is valid only after the hidden rounds."""
        return bool(self.hidden) and min(len(self._reply.anchors), MAX_ANCHORS) > self._saved_anchors

    def refuse(self, turn: Turn, *, shown: bool) -> None:
        request = self._reply.request
        proposals = [] if turn.aborted else turn.proposals
        errors = [(proposal, proposal.error or denial_text.TURN_REFUSED) for proposal in proposals]
        self.owed = request.result_messages(
            [item for error in errors for item in request.error_result(*error)]
        )
        if turn.objection:
            self.owed.append(request.user_message(turn.objection))
        if not turn.aborted:
            self.hidden += self._reply.model_turn(turn)
        elif text := "".join(passage.text for passage in turn.passages).strip():
            # Its blocks are unfinished, and the provider knows none of their ids.
            self.owed.insert(0, request.assistant_message(text))
        self.hidden += self.owed
        self._withheld += turn.proposals
        self._shown += _shown_text(turn.passages) if shown else ""

    async def save_unfinished(self, passages: list[Passage]) -> None:
        """Files the hidden rounds, and the text that has followed them so far."""
        text = self._shown + (_shown_text(passages) if self._reply.live else "")
        await self._save(self._entry(None, text), self.owed)

    async def save_stopped(self, notice: str) -> None:
        """The last round was refused too, and `notice` is all that follows it."""
        final = [self._reply.request.assistant_message(notice)] if notice else []
        await self._save(self._entry(final, self._shown + squeezed(notice)), self.owed + final)

    async def save_finished(self, turn: Turn, notice: str) -> None:
        request = self._reply.request
        if turn.forked or not (self.hidden or turn.is_altered):
            if request.resumed and request.resumed.owed:  # They have been delivered now.
                await self._ledger.save(None, (), self._reply.threads([]), [])
            return
        answers = [
            Answer(p.id, p.error is None, request.error_result(p, p.error or denial_text.NOT_RUN))
            for p in turn.proposals
        ]
        final = [request.assistant_message(notice)] if notice else self._reply.model_turn(turn)
        entry = self._entry(final, self._shown + _shown_text(turn.passages) + squeezed(notice))
        entry.answers = answers
        entry.calls = [
            (proposal.id, proposal.call.tool, proposal.call.arguments) for proposal in turn.released
        ]
        self._withheld += [proposal for proposal in turn.proposals if proposal.error]
        await self._save(entry, [item for answer in answers if not answer.released for item in answer.items])

    def _entry(self, final: list[Json] | None, text: str) -> Entry:
        reply = self._reply
        return Entry(
            self.hidden, len(self._shown), final, [], text, [], reply.streamed, reply.closing_anchors
        )

    async def _save(self, entry: Entry, owed: list[Json]) -> None:
        reply = self._reply
        self._saved_anchors = len(reply.anchors)
        anchors = reply.anchors[:MAX_ANCHORS] + reply.anchors[-1:]
        await self._ledger.save(entry, anchors, reply.threads(owed), self._withheld)


def _shown_text(passages: list[Passage]) -> str:
    return squeezed(passage.shown_text for passage in passages)
