"""One processor in one request: runs its hooks under its settings, and logs what comes of them."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from inspect import iscoroutinefunction
from typing import TYPE_CHECKING, Any, Protocol

from policy.types import Call, Mode, Verdict
from proxy.processors.base import Abort, Processor, Side
from proxy.processors.talk import Talk
from proxy.store import Record, Store

if TYPE_CHECKING:
    from proxy.judging.context import RequestContext
    from proxy.judging.gate import Gate
    from proxy.transport.upstream import Upstreams

INLINE_CHARACTERS = 32 << 10  # More goes to a thread, so that other streams keep moving.
MAX_CONCURRENT = 8  # Texts that a `concurrent` processor works on at once, per request.

logger = logging.getLogger("callgate")
# Hooks that hang use up these threads, and none that judging needs.
_threads = ThreadPoolExecutor(32, "processor")

Hook = Callable[..., Any]
Outcome = str | Abort | None


class Services(Protocol):
    """What processors use of the proxy."""

    gate: "Gate"
    store: Store
    upstreams: "Upstreams"

    def in_background(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]": ...


class ProcessorFailure(Abort):
    """The processor failed or ran out of time."""


class Stage:
    def __init__(self, processor: Processor, talk: Talk, services: Services, ctx: "RequestContext") -> None:
        self.processor, self.talk, self.hooks = processor, talk, processor.hooks
        self.rule = f"callgate.processor.{processor.id}"
        self.spawn = services.in_background
        self.is_detached = processor.background or processor.mode is Mode.OBSERVE  # Nothing waits for it.
        self.is_passive = self.is_detached or processor.strategy == "warn"  # It changes no text.
        self._gate, self._ctx = services.gate, ctx

    def detached_copy(self) -> "Stage":
        """A copy with its own `talk.found` and `talk.warnings`, for work in the background."""
        stage = copy(self)
        stage.talk = talk = copy(self.talk)
        talk.found, talk.warnings = Counter(), []
        return stage

    async def attempt(self, hook: Hook, *values: Any, size: int = 0) -> Outcome:
        """Calls one hook. Returns its new text, its `Abort`, or None to leave the text as it is."""
        processor = self.processor
        try:
            if processor.inline and size < INLINE_CHARACTERS:
                result = hook(*values, self.talk)
            else:
                async with asyncio.timeout(processor.timeout):
                    if iscoroutinefunction(hook):
                        result = await hook(*values, self.talk)
                    else:
                        result = await asyncio.wrap_future(_threads.submit(hook, *values, self.talk))
            if result is not None and not isinstance(result, str):
                raise TypeError(f"a hook returned {type(result).__name__}, not text or None")
        except Abort as abort:
            if processor.strategy != "warn":
                return abort
            self.talk.warn(f"{abort.reason} {abort.detail}".strip())
            return None
        except (Exception, SystemExit) as error:  # noqa: BLE001  Users' code can raise anything.
            return self._on_failure(error)
        return result

    async def attempt_each(self, hook: Hook, values: Sequence[Any], until: type[Abort]) -> list[Outcome]:
        """The outcomes for `values`, in batches. Stops after a batch in which a hook raised `until`."""
        outcomes: list[Outcome] = []
        step = MAX_CONCURRENT if self.processor.concurrent else 1
        for at in range(0, len(values), step):
            if len(batch := values[at : at + step]) == 1:
                outcomes.append(await self.attempt(hook, batch[0]))
            else:
                outcomes += await asyncio.gather(*(self.attempt(hook, value) for value in batch))
            if any(isinstance(outcome, until) for outcome in outcomes[at:]):
                break
        return outcomes

    def _on_failure(self, error: BaseException) -> Outcome:
        timed_out, limit = isinstance(error, TimeoutError), self.processor.timeout
        cause = f"It took over {limit:g} s." if timed_out else f"{type(error).__name__}: {error}"
        cause = self.talk.placeholders.conceal(cause)
        # The error's own words can quote the text, so they go only to the log, which masks secrets.
        logger.warning('the processor "%s" failed with %s', self.processor.id, type(error).__name__)
        if self.processor.fail_open:
            self.talk.warn(f"The check failed, and is set to fail open. {cause}")
            return None
        return ProcessorFailure(f"The check {'timed out' if timed_out else 'failed'}.", cause)

    def reason(self, abort: Abort) -> str:
        """For the agent."""
        return abort.reason if isinstance(abort, ProcessorFailure) else self.processor.message or abort.reason

    def explanation(self, abort: Abort) -> str:
        """For the model."""
        return f"{self.reason(abort)} {'' if isinstance(abort, ProcessorFailure) else abort.detail}".strip()

    def record_of(self, side: Side, abort: Abort, action: str = "abort", call: Call | None = None) -> Record:
        action = "failure" if isinstance(abort, ProcessorFailure) else action
        return self._record(side, action, f"{self.reason(abort)} {abort.detail}".strip(), Verdict.DENY, call)

    def report(self, side: Side, abort: Outcome = None, call: Call | None = None) -> None:
        """Logs what the processor has done since it last reported, and an `abort` that stops nothing."""
        talk = self.talk
        if talk.found:
            counts = ", ".join(f"{count} {kind}" for kind, count in talk.found.items())
            self._gate.add(self._record(side, "rewrite", f"Replaced: {counts}.", Verdict.ALLOW, call))
        if talk.warnings:
            self._gate.add(self._record(side, "warn", " ".join(talk.warnings), Verdict.ALLOW, call))
        if isinstance(abort, Abort):
            self._gate.add(self.record_of(side, abort, call=call))
        talk.found.clear()
        talk.warnings.clear()

    def _record(self, side: Side, action: str, reason: str, verdict: Verdict, call: Call | None) -> Record:
        record = self._ctx.record(kind="processor", rule=self.rule, verdict=verdict, reason=reason)
        record.detail = {"on": side, "action": action}
        if call:
            record.tool, record.arguments = call.tool, call.arguments
        if self.is_detached:
            record.mode = Mode.OBSERVE
        return record


class Stopped(Exception):
    """An abort on its way out of the pipeline."""

    def __init__(self, stage: Stage, abort: Abort) -> None:
        self.stage, self.abort = stage, abort
