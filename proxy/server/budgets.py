"""Admits a request to a model if its caller's budgets have room, and reports those that have none."""

import asyncio
import time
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
from proxy.store.refusal_log import RefusalLog

# Some SDKs sleep for as long as Retry-After says, even for days. Past this they are told not to retry.
MAX_AUTOMATIC_WAIT = 60


class Budgets:
    def __init__(self, services: Services, log: RefusalLog) -> None:
        self._services, self._log = services, log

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
        metrics = self._services.metrics
        for excess in refusing or excesses:
            budget_id, reason = excess.account.budget.spec.id, _reason(excess)
            metrics.count("over_budget", budget_id, mode, metrics.team(ctx.caller.team))
            reason = reason if refusing else f"only observed, so the request went on: {reason}"
            record = ctx.record(kind="refusal", rule=budget_id, reason=reason)
            record.mode = mode
            self._log.note(record, None)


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
