"""Puts the console together, starts it and takes it down again."""

import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from aiohttp import web

from proxy.active_policy.editor import Editor
from proxy.console import auth
from proxy.console.context import SITE, ConsoleRequest, ConsoleState, Refusal
from proxy.console.pages import agents, approvals, decisions, keys, overview, policy, replay
from proxy.fleet.api import hub
from proxy.policy_loader import in_force
from proxy.reporting.webhook import delivering
from proxy.settings import Settings
from proxy.store import Store
from proxy.store.keys import Keys
from proxy.store.logins import Logins
from proxy.store.usage import Usage
from proxy.transport.tls import server_context

STOP_SECONDS = 1.0  # For open requests. A replay is cut off.
PAGES = (overview, decisions, approvals, agents, keys, policy, replay)


@asynccontextmanager
async def serving(settings: Settings, listener: socket.socket, instance: str) -> AsyncIterator[ConsoleState]:
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        store = await Store.open(settings.store, settings.log)
        stack.push_async_callback(store.close)
        policies = await enter(in_force(settings, store, viewing=True))
        notify = await enter(delivering(settings, store))
        site = ConsoleState(
            settings,
            instance,
            store,
            await Logins.open(store),
            await Keys.open(store),
            await Usage.open(store),
            policies,
            Editor(policies, store),
            await enter(hub(settings, store, policies, on_ask=notify)),
        )
        if settings.teams:
            await site.keys.list_teams(settings.teams)
        runner = web.AppRunner(
            _application(site), access_log=None, handler_cancellation=True, shutdown_timeout=STOP_SECONDS
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        stack.callback(site.hub.release)
        await web.SockSite(runner, listener, ssl_context=server_context(settings), backlog=4096).start()
        yield site


def _application(site: ConsoleState) -> web.Application:
    app = web.Application(middlewares=[auth.guard])
    app[SITE] = site
    app.on_response_prepare.append(auth.add_headers)
    app.add_routes(site.hub.routes)
    app.router.add_static("/static", Path(__file__).with_name("static"))
    app.router.add_post("/login", auth.sign_in)
    app.router.add_post("/logout", auth.signed_in(auth.sign_out))
    for module in PAGES:
        for method, path, handler in module.routes:
            app.router.add_route(method, path, auth.signed_in(handler))
    app.router.add_get("/{anything:(?!fleet/).*}", auth.signed_in(_missing))
    return app


async def _missing(visit: ConsoleRequest) -> web.Response:
    raise Refusal(404, "there is no such page")
