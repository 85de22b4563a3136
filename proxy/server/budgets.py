"""Admits a request to a model if its caller's budgets have room, and reports those that have none."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from math import ceil

from policy.types import Mode
from proxy.common.errors import ProxyError
from proxy.exchange.meter import Meter
from proxy.exchange.services import Services
from proxy.judging.context import RequestContext
from proxy.store import StoreUnavailable
from proxy.store.budgets import Claim, Excess

# Some SDKs sleep for as long as Retry-After says, even for days. Past this they are told not to retry.
MAX_AUTOMATIC_WAIT = 60
MAX_UNLOGGED = 10_000  # Callers whose repeats are counted for their next record.


class Budgets:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._minute = 0
        self._logged: set[tuple[str, ...]] = set()  # During `_minute`: each budget, team and agent once.
        self._unlogged: Counter[tuple[str, ...]] = Counter()

    @asynccontextmanager
    async def admitted(self, ctx: RequestContext) -> AsyncIterator[Meter | None]:
        """Raises a 429, or counts the request as open until the block ends. None if no budget applies."""
        caller = ctx.caller
        if not (accounts := ctx.policy.budgets.accounts(caller.agent, caller.team, caller.subject)):
            yield None
            return
        enforced = [each for each in accounts if Mode.OBSERVE not in (ctx.mode, each.budget.spec.mode)]
        claim = self._services.store.budgets.claim(caller.team, accounts, enforced)
        claim.excesses.add_done_callback(partial(self._report, ctx, claim))
        meter = Meter(claim)
        try:
            if enforced:  # Observing alone holds nothing up.
                await _wait_for_room(claim)
            yield meter
        except Exception:
            await meter.settle()
            raise
        else:
            await meter.settle()
        finally:
            meter.close()

    def _report(self, ctx: RequestContext, claim: Claim, found: "asyncio.Future[list[Excess]]") -> None:
        excesses = [] if found.exception() else found.result()
        refusing = [excess for excess in excesses if excess.account in claim.enforced]
        mode = Mode.ENFORCE if refusing else Mode.OBSERVE
        for excess in refusing or excesses:
            budget_id, caller = excess.account.budget.spec.id, ctx.caller
            self._services.metrics.count("over_budget", budget_id, mode, caller.team)
            if self._is_due(key := (budget_id, caller.team, caller.agent)):
                reason = _reason(excess)
                reason = reason if refusing else f"only observed, so the request went on: {reason}"
                record = ctx.record(kind="refusal", rule=budget_id, reason=reason)
                record.mode = mode
                if unlogged := self._unlogged.pop(key, 0):
                    record.detail = {"earlier_refusals_not_logged": unlogged}
                self._services.gate.add(record)

    def _is_due(self, key: tuple[str, ...]) -> bool:
        """A flood can neither fill the log nor hide another caller's record."""
        if (minute := int(time.monotonic() // 60)) != self._minute:
            self._minute, self._logged = minute, set()
            if len(self._unlogged) > MAX_UNLOGGED:
                self._unlogged.clear()
        if key in self._logged:
            self._unlogged[key] += 1
            return False
        self._logged.add(key)
        return True


async def _wait_for_room(claim: Claim) -> None:
    try:
        excesses = await asyncio.shield(claim.excesses)
    except StoreUnavailable as error:
        message = f"the budgets cannot be counted, so the request was not sent: {error}"
        raise ProxyError(503, "store_unavailable", message) from None
    if refusing := [excess for excess in excesses if excess.account in claim.enforced]:
        longest = max(refusing, key=lambda excess: excess.until)
        spec, seconds = longest.account.budget.spec, max(1, ceil(longest.until - time.time()))
        advice = [f"Try again in {seconds:,} s." if spec.max else "", spec.message]
        message = " ".join(filter(None, [f"{_reason(longest)}.", *advice]))
        failure = ProxyError(
            429, "over_budget", message, retry=spec.max > 0 and seconds <= MAX_AUTOMATIC_WAIT
        )
        failure.retry_after = seconds
        raise failure


def _reason(excess: Excess) -> str:
    account, budget = excess.account, excess.account.budget
    reason = f'the budget "{budget.spec.id}" of {budget.terms} is used up'
    if budget.spec.per == "subject" and account.subject is None:
        return f"{reason}, by this agent's requests that are counted as one subject"
    return reason
