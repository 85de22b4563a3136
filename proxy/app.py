"""Builds the proxy from its settings, starts it and shuts it down. `serving` is the one entry point."""

import gc
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager

from proxy.common.background import running
from proxy.common.errors import StartupError
from proxy.console.supervisor import attached
from proxy.exchange.services import Services
from proxy.policy_loader import in_force
from proxy.reporting.metrics import Metrics
from proxy.reporting.webhook import delivering
from proxy.server.handler import Server
from proxy.server.identity_setup import identifying
from proxy.server.listener import accepting, allow_many_sockets, listen
from proxy.server.workers import WorkerContext
from proxy.settings import Settings
from proxy.store import Store
from proxy.team_reloader import TeamReloader
from proxy.transport.upstream import Upstreams


@asynccontextmanager
async def serving(
    settings: Settings,
    *,
    run_id: str = "",
    as_http_proxy: bool = False,
    worker_context: WorkerContext | None = None,
) -> AsyncIterator[Server]:
    """Without a `worker_context` the proxy is private to one agent, with no console and no agent keys.

    `as_http_proxy` makes it that agent's way to every host, with a CA that lives as long as it does.
    """
    if worker_context:  # An agent that a private proxy starts would inherit the limit.
        allow_many_sockets()
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        listener = worker_context.listener if worker_context else listen(settings, settings.port)
        stack.enter_context(listener)
        store = await Store.open(settings.store, settings.log)
        stack.push_async_callback(store.close)
        teams = TeamReloader(settings) if worker_context else None
        policies = await enter(in_force(settings, store))
        upstreams = Upstreams(settings)
        stack.push_async_callback(upstreams.session.close)
        metrics = Metrics(worker_context.metrics_folder if worker_context else None, settings.teams)
        services = Services(settings, policies, store, upstreams, metrics, run_id)
        stack.push_async_callback(services.stop_background)
        server = Server(services, await enter(identifying(services, is_private=not worker_context)))
        metrics.readings |= {
            "open_requests": lambda: server.requests_open,
            "policy_problems": lambda: len(policies.problems),
            "store_problems": lambda: int(store.has_problem),
            "log_records_dropped": lambda: store.log.dropped,
            "feed_lines_dropped": lambda: store.log.lines.dropped if store.log.lines else 0,
            "team_refused": lambda: {team: int(policies.is_refused(team)) for team in policies.team_files},
            "provider_down": upstreams.health.down,
            "provider_failures": lambda: upstreams.health.failures,
        }
        stack.callback(server.refusals.close)
        if teams:
            metrics.readings["restart_needed"] = lambda: int(bool(teams.needs_restart))
            await enter(running(teams.watch(policies)))
            await enter(running(teams.keep_logging(store)))
        for task in server.exchanges.run_clock(), server.exchanges.recheck_callers(), metrics.keep_sharing():
            services.in_background(task)
        if settings.webhooks:
            services.gate.on_request.append(await enter(delivering(settings, store)))
        if settings.tracing:
            await enter(_tracing(server))
        # The console starts before the listener so that it stops after it: held calls may need approval.
        if worker_context and worker_context.is_first:
            server.console = await enter(attached(settings, store, listener))
        await enter(accepting(server, listener, for_one_run=as_http_proxy))
        # Requests leave no cycles behind, and collecting took a quarter of the time to parse a large one.
        gc.freeze()
        gc.set_threshold(50_000, 20, 100)
        yield server


def _tracing(server: Server) -> AbstractAsyncContextManager[None]:
    try:
        from proxy.server.tracing import traced
    except ModuleNotFoundError:
        raise StartupError("tracing needs an extra: install 'callgate[otel]'") from None
    return traced(server)
