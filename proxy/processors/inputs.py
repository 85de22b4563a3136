"""Takes a request's system, user and tool-result text through the processors."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial, reduce
from operator import getitem
from typing import Any

from msgspec.structs import replace

from policy.types import Json, Part
from proxy.common import slow_work
from proxy.common.jsontext import member
from proxy.dialects.request import JsonPath, Request, texts_in
from proxy.processors.base import Abort
from proxy.processors.placeholders import Placeholders, with_strings
from proxy.processors.stage import INLINE_CHARACTERS, Outcome, ProcessorFailure, Stage, Stopped

INLINE_BODY_BYTES = 512 << 10  # Searching for known values is far quicker than scanning.
OUTSIDE_HISTORY = (("prediction",), ("prompt",))  # Top-level request fields that also hold user text.
WITHHELD = "[callgate withheld this text.]"


class Inputs:
    def __init__(self, request: Request | None, placeholders: Placeholders) -> None:
        """A call that comes to /v1/evaluate has no `request`, and so no `parts`."""
        self._request, self._placeholders = request, placeholders
        self.rewrites: dict[JsonPath, Any] = {}

    @property
    def request(self) -> Request:
        assert self._request, "only the hooks on text ask for it"
        return self._request

    @cached_property
    def parts(self) -> list[Part]:
        if not self._request:
            return []
        return [*self.request.parts(), *_parts_outside_history(self.request.document)]

    async def process(self, stages: Sequence[Stage]) -> None:
        """Raises Stopped. What the processors had not finished with by then is withheld."""
        earlier, latest = self._split() if any("input" in stage.hooks for stage in stages) else ([], [])
        waiting = earlier + latest
        try:
            await self._run(stages, earlier, is_latest=False)
            waiting = latest
            await self._run(stages, latest, is_latest=True)
        except Stopped:
            for at in waiting:
                self._rewrite(at, WITHHELD)
            raise
        finally:
            if earlier or latest:
                await self._in_thread_if_large(self._conceal_calls)

    def _split(self) -> tuple[list[int], list[int]]:
        """The positions of the texts before what the user or a tool has just added, and of the rest."""
        request = self.request
        sides = [request.side(item) for item in request.items]
        while sides and sides[-1] in ("model", "system"):  # Skips a prefill of the reply.
            sides.pop()
        first_item = next((at + 1 for at in reversed(range(len(sides))) if sides[at] == "model"), 0)
        earlier: list[int] = []
        latest: list[int] = []
        for at, part in enumerate(self.parts):
            if part.role != "assistant" and part.kind in ("text", "result"):
                item = part.place[1] if len(part.place) > 1 else 0
                if latest or (part.role != "system" and (isinstance(item, str) or item >= first_item)):
                    latest.append(at)
                else:
                    earlier.append(at)
        return earlier, latest

    async def _run(self, stages: Sequence[Stage], positions: list[int], *, is_latest: bool) -> None:
        unconcealed = False
        for stage in stages:
            if unconcealed and not stage.processor.inline:
                unconcealed = False
                await self._in_thread_if_large(partial(self._conceal, positions))
            parts = {at: self.parts[at] for at in positions if "input" in stage.hooks}
            if stage.is_detached:
                stage.spawn(self._run_detached(stage.detached_copy(), parts, is_latest))
            else:
                await self._run_one(stage, parts, is_latest)
                unconcealed = bool(self._placeholders.contextual)
        if unconcealed:
            await self._in_thread_if_large(partial(self._conceal, positions))

    async def _run_detached(self, stage: Stage, parts: dict[int, Part], is_latest: bool) -> None:
        try:
            await self._run_one(stage, parts if self._should_log(is_latest) else {}, is_latest)
        except Stopped as stopped:
            stage.report("input", stopped.abort)

    def _should_log(self, is_latest: bool) -> bool:
        """History comes back on every turn, and is logged on its first."""
        return is_latest or not self.request.echoed

    async def _run_one(self, stage: Stage, parts: dict[int, Part], is_latest: bool) -> None:
        processor, talk = stage.processor, stage.talk
        checks_request = "request" in stage.hooks and not is_latest
        if checks_request and isinstance(abort := await stage.attempt(processor.request), Abort):
            raise Stopped(stage, abort)
        stage.report("input")
        for at, outcome in zip(parts, await _outcomes(stage, parts), strict=False):
            if isinstance(outcome, Abort):
                # A text that was blocked stays in the agent's history, and must not end the conversation.
                if is_latest or parts[at].role == "system" or isinstance(outcome, ProcessorFailure):
                    raise Stopped(stage, outcome)
                self._rewrite(at, WITHHELD)
            elif outcome is not None and outcome != parts[at].text:
                talk.found.update(() if processor.inline else ["text"])
                if not stage.is_passive:
                    self._rewrite(at, outcome if outcome.strip() else WITHHELD)  # Providers refuse blanks.
        if not self._should_log(is_latest):
            talk.found.clear()
            talk.warnings.clear()
        stage.report("input")

    def _rewrite(self, at: int, text: str) -> None:
        part = self.parts[at] = replace(self.parts[at], text=text)
        self.rewrites[part.place] = text

    def _conceal(self, positions: list[int]) -> None:
        """A password found by its name stays hidden when a command later prints it alone."""
        for at in positions:
            text = self._placeholders.conceal(self.parts[at].text, at, contextual_only=True)
            if text != self.parts[at].text:
                self._rewrite(at, text)

    def _conceal_calls(self) -> None:
        """The agent echoes calls with their real values. The ledger has the model's, unless it was lost."""
        calls = {at: part.call.arguments for at, part in enumerate(self.parts) if part.call}
        for at in calls if self._placeholders.has_value_in([*calls.values()]) else ():
            place = self.parts[at].place
            if self._placeholders.has_value_in(calls[at]):
                sent: Any = reduce(getitem, place, self.request.document)  # type: ignore[arg-type]
                self.rewrites[place] = with_strings(sent, partial(self._placeholders.conceal, position=at))

    async def _in_thread_if_large(self, work: Callable[[], None]) -> None:
        if len(self.request.body) > INLINE_BODY_BYTES:
            await slow_work.run(len(self.request.body), work)
        else:
            work()


def _parts_outside_history(document: Json) -> Iterator[Part]:
    """A predicted output, which is often a whole file, and the values for a stored prompt."""
    found = list(texts_in(member(document.get("prediction"), "content"), ("prediction", "content")))
    variables = member(document.get("prompt"), "variables")
    for name, value in variables.items() if isinstance(variables, dict) else ():
        place: JsonPath = ("prompt", "variables", name)
        if isinstance(value, dict):
            value, place = value.get("text"), (*place, "text")
        found += texts_in(value, place)
    return (Part("text", "user", text, place=place) for text, place in found)


async def _outcomes(stage: Stage, parts: dict[int, Part]) -> list[Outcome]:
    """One for each part, unless the processor fails."""
    hook = stage.processor.input
    if stage.processor.concurrent:
        return await stage.attempt_each(hook, list(parts.values()), until=ProcessorFailure)
    outcomes, since_yield = [], 0
    for at, part in parts.items():
        stage.talk.placeholders.position = at
        outcomes.append(await stage.attempt(hook, part, size=len(part.text)))
        if isinstance(outcomes[-1], ProcessorFailure):
            break
        if (since_yield := since_yield + len(part.text)) > INLINE_CHARACTERS:
            since_yield = 0
            await asyncio.sleep(0)  # Lets other streams move.
    return outcomes
