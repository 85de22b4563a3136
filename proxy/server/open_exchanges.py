"""Runs each judged request as an `Exchange`, with keepalives, timeouts, metrics and early cancellation."""

import asyncio
import time
from collections.abc import Callable

from aiohttp import web
from msgspec import Struct

from policy.types import Mode
from proxy.common.errors import ProxyError
from proxy.dialects.dialect import Dialect
from proxy.dialects.turn import Turn
from proxy.exchange.loop import Exchange
from proxy.exchange.meter import Meter
from proxy.exchange.services import Services
from proxy.exchange.usage_asker import UsageAsker
from proxy.identity.principal import Principal
from proxy.intercept.traffic import Traffic
from proxy.judging.context import RequestContext
from proxy.server.identity_setup import Identity
from proxy.store import StoreUnavailable
from proxy.transport.downstream_writer import DownstreamWriter
from proxy.transport.upstream import Target
from proxy.transport.upstream_reader import UpstreamReader

RECHECK_SECONDS = 0.25


class _OpenExchange(Struct, eq=False):
    downstream: DownstreamWriter
    upstream: UpstreamReader
    principal: Principal
    task: "asyncio.Task[object] | None"
    failure: ProxyError | None = None


class OpenExchanges:
    def __init__(self, services: Services, identity: Identity, traffic: Traffic) -> None:
        self._traffic = traffic
        self._services, self._metrics = services, services.metrics
        self._authenticator, self._usage = identity.authenticator, identity.usage
        self._usage_asker = UsageAsker()
        self._open: set[_OpenExchange] = set()
        self.judged = self.judged_with_tools = 0  # Requests whose reply was read.
        self.listeners: list[Callable[[RequestContext, list[Turn]], None]] = []  # Called as an exchange ends.

    async def run(
        self,
        request: web.BaseRequest,
        dialect: Dialect,
        ctx: RequestContext,
        principal: Principal,
        target: Target,
        body: bytes,
        received: float,
        meter: Meter | None,
    ) -> web.StreamResponse:
        upstream, downstream = UpstreamReader(target, body), DownstreamWriter(request)
        entry = _OpenExchange(downstream, upstream, principal, asyncio.current_task())
        exchange = Exchange(self._services, ctx, dialect, upstream, downstream)
        exchange.rounds.meter = meter
        needs_tokens = target.holds_key or (meter and meter.counts_tokens)
        if needs_tokens and exchange.request.lacks_usage and ctx.mode is Mode.ENFORCE:
            exchange.rounds.usage_asker = self._usage_asker
        self._open.add(entry)
        try:
            return await exchange.run()
        except asyncio.CancelledError:
            # Only a cancellation by `_end`, with no other pending, becomes an error for the agent.
            if not (entry.failure and entry.task) or entry.task.uncancel():
                raise
            return await exchange.fail(entry.failure)
        finally:
            self._open.discard(entry)
            downstream.keepalive = None  # It refers back to the exchange, which would outlive its request.
            if ctx.caller.agent and ((is_cut := exchange.rounds.is_cut) or exchange.turns):
                self._usage.count_rounds(ctx.caller.team, ctx.caller.agent, exchange.turns, is_cut=is_cut)
            if exchange.turns:
                self._traffic.note_judged(target.host, exchange.turns)
                self._count(exchange, ctx, target.first_sent and target.first_sent - received)

    def _count(self, exchange: Exchange, ctx: RequestContext, time_to_send: float) -> None:
        now, metrics, caller = time.monotonic(), self._metrics, ctx.caller
        rounds, turns = exchange.rounds, exchange.turns
        self.judged += 1
        self.judged_with_tools += bool(ctx.text_history)  # Tools are offered, or a text format is taught.
        if time_to_send:
            added = time_to_send + max(now - rounds.read_until - ctx.waited, 0)
            metrics.time("added_latency_seconds", caller.team, added)
        if rounds.held_since:
            metrics.time("hold_seconds", caller.team, now - rounds.held_since)
        metrics.spend(caller.team, turns)
        for listener in self.listeners:
            listener(ctx, turns)

    def end_all(self, failure: ProxyError) -> None:
        for entry in self._open:
            _end(entry, failure)

    async def run_clock(self) -> None:
        """One clock for all open exchanges, which is far cheaper than timers for each."""
        settings = self._services.settings
        interval, timeout = settings.keepalive_seconds, settings.provider_timeout
        step = min(0.5, interval / 4, timeout / 4)
        while True:
            await asyncio.sleep(step)
            for entry in self._open:
                entry.downstream.tick(step, interval - step)
                entry.upstream.tick(step, timeout)

    async def recheck_callers(self) -> None:
        """A revocation or suspension also stops the calls of a turn that began before it."""
        policies = self._services.policies
        seen_changes = (0, 0)
        cleared: set[_OpenExchange] = set()  # Admitted since the last change of keys or policy.
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            if (changes := (self._authenticator.changes, policies.changes)) != seen_changes:
                seen_changes, cleared = changes, set()
            cleared &= self._open
            for entry in self._open - cleared:  # New exchanges too: a change may follow their key check.
                try:
                    await self._authenticator.recheck(entry.principal)
                    policies.admit(entry.principal.caller)
                    cleared.add(entry)
                except StoreUnavailable:
                    break
                except ProxyError as failure:
                    if entry in self._open:
                        _end(entry, failure)


def _end(entry: _OpenExchange, failure: ProxyError) -> None:
    if entry.task and not entry.failure:
        entry.failure = failure
        entry.task.cancel()
