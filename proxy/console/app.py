"""Puts the console together, starts it and takes it down again."""

import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from aiohttp import web

from proxy.active_policy.editor import Editor
from proxy.common.background import running
from proxy.console import auth
from proxy.console.context import CONSOLE, ConsoleRequest, ConsoleState, Refusal
from proxy.console.oidc import oidc_sign_in
from proxy.console.pages import (
    agents,
    approvals,
    budgets,
    decisions,
    exceptions,
    keys,
    listing,
    overview,
    policy,
    replay,
    rules,
    try_call,
)
from proxy.console.refusals import REFUSALS
from proxy.fleet.api import running_fleet_api
from proxy.policy_loader import in_force
from proxy.reporting.webhook import delivering
from proxy.settings import Settings
from proxy.store import Store
from proxy.store.keys import Keys
from proxy.store.logins import Logins
from proxy.store.refusal_log import RefusalLog
from proxy.store.usage import Usage
from proxy.team_reloader import TeamReloader
from proxy.transport.tls import server_context

STOP_SECONDS = 1.0  # For open requests. A replay is cut off.
PAGES = (
    overview,
    listing,
    decisions,
    approvals,
    agents,
    keys,
    budgets,
    policy,
    try_call,
    replay,
    rules,
    exceptions,
)


@asynccontextmanager
async def serving(
    settings: Settings, listener: socket.socket, instance: str, proxy_origin: str = ""
) -> AsyncIterator[ConsoleState]:
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        store = await Store.open(settings.store, settings.log)
        stack.push_async_callback(store.close)
        store.maintenance.serves_agents = False
        teams = TeamReloader(settings, viewing=True)
        policies = await enter(in_force(settings, store, viewing=True))
        await enter(running(teams.watch(policies)))
        notify = await enter(delivering(settings, store))
        console = ConsoleState(
            settings,
            instance,
            store,
            await Logins.open(store),
            await Keys.open(store),
            await Usage.open(store),
            policies,
            Editor(policies, store),
            await enter(running_fleet_api(settings, store, policies, on_ask=notify)),
            await enter(oidc_sign_in(settings, store)),
            proxy_origin,
        )
        if settings.teams:
            await console.keys.list_teams(settings.teams)
        app = _application(console)
        stack.callback(app[REFUSALS].close)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=STOP_SECONDS)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        stack.callback(console.fleet_api.release)
        await web.SockSite(runner, listener, ssl_context=server_context(settings), backlog=4096).start()
        yield console


def _application(console: ConsoleState) -> web.Application:
    app = web.Application(middlewares=[auth.guard])
    app[CONSOLE], app[REFUSALS] = console, RefusalLog(console.store.log.add)
    app.on_response_prepare.append(auth.add_headers)
    app.add_routes(console.fleet_api.routes)
    app.router.add_static("/static", Path(__file__).with_name("static"))
    app.router.add_post("/login", auth.sign_in)
    app.router.add_post("/login/oidc", auth.begin_oidc)
    app.router.add_post("/logout", auth.signed_in(auth.sign_out))
    for module in PAGES:
        for method, path, handler in module.routes:
            app.router.add_route(method, path, auth.signed_in(handler))
    app.router.add_get("/{anything:(?!fleet/).*}", auth.signed_in(_missing))
    return app


async def _missing(ctx: ConsoleRequest) -> web.Response:
    raise Refusal(404, "there is no such page")
