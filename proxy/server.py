"""The proxy's HTTP front: admits a request, finds its route, and hands it to the code for that kind."""

import asyncio
from collections.abc import Awaitable, Callable

from aiohttp import web

from policy.types import Mode
from proxy.bodies import decoded, read_body
from proxy.browsers import refuse_web_pages
from proxy.caller import Caller, credential_in
from proxy.errors import Failure, store_failure
from proxy.jsontext import dumps
from proxy.ledger.vault import Vault
from proxy.loop import Exchange
from proxy.outlet import Outlet
from proxy.passthrough import relay
from proxy.provider import Provider
from proxy.routes import Kind, Route, Router
from proxy.services import Services
from proxy.store import StoreUnavailable
from proxy.stored import Stored
from proxy.upstream import VIA, Target

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]


class Server:
    def __init__(self, services: Services) -> None:
        self.services, self.policies, self._settings = services, services.policies, services.settings
        self._router = Router(services.settings)
        self._open: dict[Outlet, Provider] = {}
        self.own_routes: dict[str, Handler] = {}
        self.origin = ""
        self.requests_seen = 0

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        headers = request.headers
        route = self._router.find(request.method, request.raw_path, "anthropic-version" in headers)
        try:
            refuse_web_pages(headers, self._settings)
            if own := self.own_routes.get(request.raw_path):
                return await own(request)
            self.requests_seen += 1
            return await self._proxy(request, route)
        except StoreUnavailable as error:
            return error_response(route, store_failure(error))
        except Failure as failure:
            return error_response(route, failure)
        except ConnectionError:  # The agent has left.
            return web.Response(status=499)

    async def _proxy(self, request: web.BaseRequest, route: Route) -> web.StreamResponse:
        headers, services = request.headers, self.services
        if "Via" in headers and VIA in ",".join(headers.getall("Via")):
            raise Failure(508, "upstream_loop", "the upstream points back at this proxy. Check --upstream")
        if "websocket" in headers.get("Upgrade", "").lower():  # Only 426 makes Codex use HTTP at once.
            raise Failure(426, "websocket", "WebSockets are not judged, and so are refused. Use HTTP")
        if route.kind is Kind.MALFORMED:
            raise Failure(400, "invalid_path", "the path has a dot segment or a character that no route has")
        caller = Caller(credential_in(headers))
        target = services.upstreams.target(route, headers)
        if route.kind in (Kind.JUDGED, Kind.HISTORY):
            return await self._exchange(request, route, caller, target)
        scene = services.scene(caller, headers)
        if route.kind is Kind.PASSED or scene.mode is Mode.OBSERVE:
            return await relay(request, target, self._settings.provider_timeout)
        if route.kind is Kind.STORED:
            return await Stored(Vault(services.store, caller), scene, target).serve(
                request, route, await read_body(request)
            )
        raise Failure(
            403,
            "unjudged_route",
            f"{request.method} {request.path} could deliver a tool call that is not judged, so it is refused."
            f"{route.advice} The setting pass_routes lets it through unjudged",
        )

    async def _exchange(
        self, request: web.BaseRequest, route: Route, caller: Caller, target: Target
    ) -> web.StreamResponse:
        body = plain = await read_body(request)
        if encoding := request.headers.get("Content-Encoding"):
            plain = await asyncio.to_thread(decoded, body, encoding)
        scene = self.services.scene(caller, request.headers, route.dialect.request(plain))
        provider, outlet = Provider(target, body), Outlet(request)
        exchange = Exchange(self.services, scene, route.dialect, provider, outlet)
        if route.kind is Kind.HISTORY:
            if (restored := await exchange.prepare()) is not None:
                target.headers.popall("Content-Encoding", None)
            if route.name.endswith("compact") and scene.mode is Mode.ENFORCE:  # Its output is a history.
                return await Stored(Vault(self.services.store, caller), scene, target).relay(
                    "POST", restored or body
                )
            return await relay(request, target, self._settings.provider_timeout, restored or body)
        self._open[outlet] = provider
        try:
            return await exchange.run()
        finally:
            del self._open[outlet]

    async def keep_time(self) -> None:
        """One clock for all open exchanges, which is far cheaper than timers for each."""
        interval, timeout = self._settings.keepalive_seconds, self._settings.provider_timeout
        step = min(0.5, interval / 4, timeout / 4)
        while True:
            await asyncio.sleep(step)
            for outlet, provider in self._open.items():
                outlet.tick(step, interval - step)
                provider.tick(step, timeout)


def error_response(route: Route, failure: Failure) -> web.Response:
    headers = {"Content-Type": "application/json", "X-Should-Retry": str(failure.retry).lower()}
    return web.Response(status=failure.status, headers=headers, body=dumps(route.dialect.error_body(failure)))
