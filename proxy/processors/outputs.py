"""Takes the model's text through the processors, piece by piece or all at once."""

import re
from collections.abc import Iterable, Iterator, Sequence

from proxy.dialects.reply import Piece
from proxy.dialects.turn import Text, TextBlock
from proxy.processors.base import Abort, Per
from proxy.processors.stage import Outcome, Stage, Stopped

_SENTENCE_END = re.compile(r"(?<=[.!?])\s|[\n。！？]")


class Segmenter:
    """Cuts a stream into chunks, sentences or one whole, regardless of network boundaries."""

    def __init__(self, per: Per) -> None:
        self._per = per
        self._held: list[str] = []

    def feed(self, text: str, last: bool) -> list[str]:
        pieces, done = [], 0
        if self._per == "sentence":
            before = self._held[-1][-1] if self._held else ""
            for found in _SENTENCE_END.finditer(before + text, len(before)):
                end = found.end() - len(before)
                pieces.append("".join(self._held) + text[done:end])
                self._held, done = [], end
        if text[done:]:
            self._held.append(text[done:])
        if self._held and (last or self._per == "chunk"):
            pieces.append("".join(self._held))
            self._held = []
        return pieces


class BlockStage:
    """One processor on one text block."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage = stage.detached_copy() if stage.is_detached else stage
        self._filter = stage.processor.filter(stage.talk)
        self._segmenter = Segmenter(stage.processor.per)
        self._buffered: list[str] = []

    async def feed(self, text: str, last: bool) -> str:
        """The text to pass on. Raises Stopped."""
        stage = self.stage
        if not stage.is_passive:
            return await self._process(text, last)
        self._buffered.append(text)
        if last:
            whole, self._buffered = "".join(self._buffered), []
            if stage.is_detached:
                stage.spawn(self._process_detached(whole))
            else:
                await self._process(whole, True)
        return text

    async def _process_detached(self, text: str) -> None:
        try:
            await self._process(text, True)
        except Stopped as stopped:
            self.stage.report("output", stopped.abort)
        else:
            self.stage.report("output")

    async def _process(self, text: str, last: bool) -> str:
        stage = self.stage
        if self._filter:
            return self._passed(text, await stage.attempt(self._filter.feed, text, last, size=len(text)))
        pieces = self._segmenter.feed(text, last)
        outcomes = await stage.attempt_each(stage.processor.output, pieces, until=Abort)
        passed = list(map(self._passed, pieces, outcomes))
        stage.talk.found.update("text" for piece, new in zip(pieces, passed, strict=True) if new != piece)
        return "".join(passed)

    def _passed(self, text: str, outcome: Outcome) -> str:
        if isinstance(outcome, Abort):
            raise Stopped(self.stage, outcome)
        return text if outcome is None else outcome


class Chain:
    """All processors on one streamed text block."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._block_stages = [BlockStage(stage) for stage in stages]

    async def feed(self, text: str, last: bool) -> str:
        for each in self._block_stages:
            talk = each.stage.talk
            if text or last or talk.due:
                text = await each.feed(text, last)
                last = last or (talk.ends_reply and not each.stage.is_passive)
        return text


def joined(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """The pieces of one network read, with each run of text as one. Other events may overtake held text."""
    run: list[Text] = []
    for piece in pieces:
        if run and isinstance(piece, Text) and (piece.last or piece.text_block is not run[0].text_block):
            yield Text(run[0].text_block, "".join([each.text for each in run]))
            run = []
        if isinstance(piece, Text) and not piece.last:
            run.append(piece)
        else:
            yield piece
    if run:
        yield Text(run[0].text_block, "".join([each.text for each in run]))


async def process_whole(stages: Sequence[Stage], text_blocks: Sequence[TextBlock]) -> None:
    """Sets what the agent is shown of one reply. Raises Stopped."""
    texts = [text_block.text for text_block in text_blocks]
    for stage in stages:
        if stage.processor.per == "reply" and "output" in stage.hooks and len(texts) > 1:
            whole = "\n\n".join(texts)
            if (passed := await BlockStage(stage).feed(whole, True)) != whole:
                texts = [passed, *[""] * (len(texts) - 1)]
        else:
            texts = [await BlockStage(stage).feed(text, True) for text in texts]
    for text_block, text in zip(text_blocks, texts, strict=True):
        text_block.shown = [text]
