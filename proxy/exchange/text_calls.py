"""Finds the calls in a turn's text, has them judged, and words their errors as the agent would."""

from policy.text_formats.reader import TextCall
from policy.types import Call, Mode, Verdict
from proxy.common import slow_work
from proxy.common.jsontext import dumps
from proxy.dialects.reply import Reply
from proxy.dialects.text_calls import TextHold
from proxy.dialects.turn import PendingCall, TextBlock, Turn, cut_off, read_arguments
from proxy.judging import denial_text
from proxy.judging.context import RequestContext
from proxy.judging.gate import Gate, OnHold
from proxy.judging.ruling import Ruling
from proxy.judging.text_history import TextHistory
from proxy.processors.pipeline import Pipeline

INLINE_CHARACTERS = 16_384  # Longer text is read on a thread, so that other streams keep moving.


class TextCalls:
    """For one response, to a request to which some text format applies."""

    def __init__(
        self, gate: Gate, ctx: RequestContext, history: TextHistory, pipeline: Pipeline, *, judges: bool
    ) -> None:
        self._gate, self._ctx, self._pipeline, self._judges = gate, ctx, pipeline, judges
        self._reader = history.reader
        self._prefill = history.prefill()
        self._before = self._prefill  # What the agent will parse together with the next round's text.
        self._found: list[TextCall] = []
        holds = judges and ctx.mode is Mode.ENFORCE
        self.hold = TextHold(self._reader.marks, self._prefill) if holds else None

    def may_be_in(self, turn: Turn, reply: Reply) -> bool:
        """The quick test, which most turns fail."""
        if self.hold and reply.is_live:
            return bool(self.hold.unsent)
        if len(turn.text_blocks) != 1 or self._before:
            return bool(turn.text_blocks)
        return bool(text := turn.text_blocks[0].shown_text) and self._reader.may_hold_calls(text)

    async def judge(self, turn: Turn, on_hold: OnHold) -> list[Ruling]:
        """Sets `text_calls`. If one is stopped, sets `rejection`, or with several choices `refused_texts`."""
        rulings = []
        for text_blocks in [[each] for each in turn.text_blocks] if turn.multi_choice else [turn.text_blocks]:
            texts = [text for each in text_blocks if (text := self._whole(each))]
            if not (texts and any(map(self._reader.may_hold_calls, self._views(texts)))):
                continue
            size = sum(map(len, texts)) + len(self._before)
            is_long = size > INLINE_CHARACTERS
            self._found = await slow_work.run(size, self._read, texts) if is_long else self._read(texts)
            calls = [_pending(each, is_cut=turn.truncated) for each in self._found]
            self._pipeline.conceal(calls)
            if not self._judges:
                self._log_unjudged(calls)
                continue
            turn.text_calls += calls
            if calls and not turn.rejection:
                judged = await self._gate.judge(
                    self._ctx,
                    calls,
                    size=size,
                    review=self._pipeline.reviewer,
                    on_hold=on_hold,
                    all_or_none=True,
                )
                rulings += judged
                if any(pending.error for pending in calls):
                    self._refuse(turn, text_blocks, calls)
                    self._gate.note_told(judged, turn.rejection)
        return rulings

    def hide(self, turn: Turn, reply: Reply) -> bytes:
        """Another round follows. Returns what the agent needs before that."""
        events = reply.withhold_text()
        if reply.is_live:
            self._before += "".join(text_block.shown_text for text_block in turn.text_blocks)
        return events

    async def is_harmless(self, note: str, turn: Turn) -> bool:
        """Whether the agent finds the same calls in its text with this note added to what it has so far."""
        # With no closing mark, a parser such as CrewAI's takes all that follows for the arguments.
        if turn.text_calls and any(not syntax.close for each in self._found for syntax in each.format.calls):
            return False
        blocks = turn.text_blocks
        at = next((at for at, each in enumerate(blocks) if self._unsent(each)), len(blocks) - 1)
        texts = [self._whole(each) for each in blocks]
        noted = [*texts] or [""]
        noted[at] = f"{blocks[at].shown_text}\n\n{note}\n\n{self._unsent(blocks[at])}" if blocks else note

        def is_same() -> bool:
            before, after = ([(each.call, each.fault) for each in self._read(one)] for one in (texts, noted))
            return before == after and not self._reader.calls_in(note)

        return await slow_work.run(sum(map(len, noted)), is_same)

    def not_run(self) -> str:
        """For allowed calls whose text is withheld after all."""
        return self._found[0].result(denial_text.TURN_REFUSED)

    def _whole(self, text_block: TextBlock) -> str:
        return text_block.shown_text + self._unsent(text_block)

    def _unsent(self, text_block: TextBlock) -> str:
        return "".join(self.hold.unsent.get(text_block, ()) if self.hold else ())

    def _views(self, texts: list[str]) -> list[str]:
        """Clients join a reply's blocks in different ways, or read only one."""
        together = [self._before, *texts] if self._before else texts
        return list(dict.fromkeys(["".join(together), "\n".join(together), *texts]))

    def _read(self, texts: list[str]) -> list[TextCall]:
        found: list[TextCall] = []
        seen: set[str] = set()
        earlier = (
            [each for each in self._reader.calls_in(self._prefill) if each.is_closed] if self._prefill else []
        )
        for view in filter(self._reader.may_hold_calls, self._views(texts)):
            calls = list(filter(self._could_run, self._reader.calls_in(view)))
            for judged in earlier if view.startswith(self._prefill) else ():
                if judged in calls:
                    calls.remove(judged)
            found += [each for each in calls if repr(each.call) not in seen]
            seen.update(repr(each.call) for each in calls)
        return found

    def _could_run(self, found: TextCall) -> bool:
        """Broken markup for a tool that the request never names is only talk about markup."""
        if not found.fault or found.format in self._reader.taught or found.call.tool == "unnamed":
            return True
        return bool(self._ctx.request and dumps(found.call.tool) in self._ctx.request.body)

    def _refuse(self, turn: Turn, text_blocks: list[TextBlock], calls: list[PendingCall]) -> None:
        if turn.multi_choice:
            turn.refused_texts += text_blocks
            return
        errors = [
            found.result(denial_text.one_of_several(pending) if len(calls) > 1 else pending.error)
            for found, pending in zip(self._found, calls, strict=True)
            if pending.error and pending.error != denial_text.WITH_ANOTHER
        ]
        turn.rejection = "\n\n".join(errors)

    def _log_unjudged(self, calls: list[PendingCall]) -> None:
        for call in (pending.original or pending.call for pending in calls):
            record = self._ctx.record(kind="unjudged", tool=call.tool, arguments=call.arguments)
            record.verdict, record.rule = Verdict.ALLOW, denial_text.TEXT_CALL
            record.reason = "The model wrote a tool call as text."
            self._gate.add(record)


def _pending(found: TextCall, *, is_cut: bool) -> PendingCall:
    arguments, fault = read_arguments(found.call.arguments)
    fault = found.fault or fault
    if is_cut and not (found.is_closed or found.format.continues):
        fault = cut_off(fault)
    return PendingCall("text", Call(found.call.tool, arguments), {}, fault)
