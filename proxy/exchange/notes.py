"""Tells the person at the agent which calls wait or were stopped, in the response's own text."""

from collections.abc import Callable
from hashlib import blake2b

from policy.types import Verdict
from proxy.common.jsontext import dumps
from proxy.dialects.reply import Reply
from proxy.dialects.turn import Turn
from proxy.exchange.services import Services
from proxy.exchange.text_calls import TextCalls
from proxy.judging import denial_text, note_text
from proxy.judging.context import RequestContext
from proxy.judging.ruling import Ruling
from proxy.store import Record

MAX_NOTES = 8  # Calls named at one time.


def digest(ctx: RequestContext, *material: str) -> str:
    """Of a code or a place. The store has no credential, so it is not enough for trying every code."""
    return blake2b(dumps((ctx.caller.credential, material)), digest_size=20).hexdigest()


def place_of(ctx: RequestContext, thread: str) -> str:
    """Where a code counts: in this conversation, or after a response or in a conversation that is stored."""
    return digest(ctx, "thread", thread) if thread else digest(ctx, "conversation", ctx.ledger_secret)


class Notes:
    """For one response."""

    def __init__(self, services: Services, ctx: RequestContext, text_calls: TextCalls | None) -> None:
        assert ctx.request
        self._services, self._ctx, self._request, self._text_calls = services, ctx, ctx.request, text_calls
        self._is_wanted = not (ctx.request.wants_json or ctx.request.wants_call)
        self._asks = {record.fingerprint: record for record in ctx.passed_up}
        self._others: dict[bytes, tuple[Record, str]] = {}  # Each with who refused it, unless it was denied.

    @property
    def is_due(self) -> bool:
        return self._is_wanted and bool(self._asks or self._others or self._ctx.notes)

    def add(self, stopped: Ruling) -> None:
        """A call that the model tries again is named once."""
        record = stopped.record
        if record.verdict == Verdict.ASK and not stopped.answer:
            if not stopped.was_overtaken:
                self._asks[record.fingerprint] = record
        elif record.rule not in (denial_text.SEQUENCE, denial_text.UNJUDGEABLE):
            refuser = (stopped.answer.login or "an approver") if stopped.answer else ""
            self._others[dumps((record.tool, record.arguments))] = record, refuser

    async def say_held(self, held: list[Ruling], turn: Turn, reply: Reply) -> bytes:
        """The events that say so. Where the response cannot, the terminal of `callgate run` does."""

        def write(quotes: bool) -> list[str]:
            return [note_text.waiting(each.record, each.wait, quotes=quotes) for each in held[:MAX_NOTES]]

        unsent = next(iter(reply.hold.unsent), None) if reply.hold else None
        has_room = reply.is_stream and not turn.multi_choice and (not unsent or reply.has_begun(unsent))
        if self._is_wanted and has_room and (note := await self._harmless(write, turn)):
            if not unsent:
                return reply.interject(note)
            unsent.shown = [*unsent.shown, f"\n\n{note}\n\n"]
            return reply.text_event(unsent, f"\n\n{note}\n\n")
        if self._services.operator:
            self._services.operator.say("\n".join(write(True)))
        return b""

    async def closing_note(self, turn: Turn, reply: Reply) -> str:
        """What ends the response, if anything. Its codes are stored by the time that this returns."""
        ctx, request, store = self._ctx, self._request, self._services.store
        places = [place_of(ctx, name) for name in reply.threads([])]
        for place in places if request.thread else ():
            await store.approval_codes.carry_over(place_of(ctx, request.thread), place)
        if not self.is_due or turn.multi_choice:
            return ""
        asks = list(self._asks.values())[:MAX_NOTES]
        others = list(self._others.values())[: MAX_NOTES - len(asks)]
        more = len(self._asks) + len(self._others) - len(asks) - len(others)
        # A subagent's user is a model, which must get no code. Its parent's response has one instead.
        codes = {
            ask.id: note_text.new_code()
            for ask in asks
            if not (ctx.is_subagent or note_text.is_for_staff(ask))
        }

        def write(quotes: bool) -> list[str]:
            notes = [*ctx.notes, *([note_text.more_stopped(more)] if more else [])]
            notes += [
                note_text.refused(record, by, quotes=quotes)
                if by
                else note_text.denied(record, quotes=quotes)
                for record, by in others
            ]
            return notes + [note_text.asked(ask, codes.get(ask.id, ""), quotes=quotes) for ask in asks]

        note = await self._harmless(write, turn)
        if note and codes:
            places += [] if request.thread else [place_of(ctx, "")]
            await store.approval_codes.add({digest(ctx, code): ask for ask, code in codes.items()}, places)
        return note

    async def _harmless(self, write: Callable[[bool], list[str]], turn: Turn) -> str:
        """An agent that reads calls from text must find none in a note, and none changed by it."""
        for quotes in True, False:
            note = "\n\n".join(write(quotes))
            if not self._text_calls or await self._text_calls.is_harmless(note, turn):
                return note
        return ""
