"""Authenticates a request, finds its route, and hands it to the code for that kind of route."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable

from aiohttp import hdrs, web

from policy.types import Mode
from proxy.common import slow_work
from proxy.common.errors import ProxyError
from proxy.common.fair_slots import Pacer
from proxy.common.jsontext import dumps
from proxy.common.memory import HOLDING
from proxy.common.shares import CURRENT, Share
from proxy.common.sigv4 import SCHEME
from proxy.dialects.dialect import RouteKind
from proxy.exchange.failures import failure_from, free_frames
from proxy.exchange.loop import Exchange
from proxy.exchange.replies import Replies
from proxy.exchange.services import Services
from proxy.identity.principal import Principal
from proxy.intercept.traffic import Traffic
from proxy.judging import note_text
from proxy.judging.context import RequestContext, is_subagent, session_in
from proxy.server import health
from proxy.server.budgets import Budgets
from proxy.server.evaluate import evaluate
from proxy.server.identity_setup import Identity
from proxy.server.listings import own_entries
from proxy.server.model_relay import ModelRelay
from proxy.server.open_exchanges import OpenExchanges
from proxy.server.passthrough import relay
from proxy.server.refusals import TEAM, Refusals
from proxy.server.side_usage import runs_a_model, user_in
from proxy.server.stored_responses import StoredResponses
from proxy.tenancy.target import TenantTarget
from proxy.transport.downstream_writer import DownstreamWriter
from proxy.transport.origin_check import refuse_web_origins, refuse_web_pages
from proxy.transport.routes import Route
from proxy.transport.side_routes import could_start_turn, is_upload
from proxy.transport.upstream import VIA, Target
from proxy.transport.upstream_reader import ProviderRefusal, UpstreamReader, idle_timeout

Handler = Callable[[web.BaseRequest, Route, str], Awaitable[web.StreamResponse]]

# These bodies refer to no model and no stored id, so they stream through without a tenant's checks.
_BULK_UPLOAD = re.compile(r"files|uploads/[^/]+/parts|skills(/[^/]+/versions)?")
# A share of its own, so that a flood of bad keys cannot take the connections of the log.
_UNAUTHENTICATED = Share("\0unauthenticated", "")


class Server:
    def __init__(self, services: Services, identity: Identity) -> None:
        self.services, self.policies, self._settings = services, services.policies, services.settings
        self.authenticator, self._access, usage = identity
        self.refusals = Refusals(services)
        self._budgets = Budgets(services, self.refusals.log)
        self._model_relay = ModelRelay(services, self._budgets, usage)
        self.traffic = Traffic()
        self._pacer = Pacer()
        self.exchanges = OpenExchanges(services, identity, self.traffic)
        self.serve_agent: Handler = self._serve_agent  # Tracing wraps it.
        self.origin = self.console = ""
        self.proxy_url = self.ca_pem = ""  # For an agent's HTTPS_PROXY, and for it to trust.
        self.port = 0
        self.requests_passed = self.requests_open = 0
        self.is_draining = False
        self.is_hurried = False  # A second Ctrl-C: shut down without waiting for open requests.

    async def handle(self, request: web.BaseRequest, route: Route, login: str = "") -> web.StreamResponse:
        """`login` is what the caller gave as Proxy-Authorization."""
        if route.name in health.ROUTES and route.may_be_own:
            try:
                return await health.answer(request, route.name, self.services, self.is_draining)
            except ProxyError as failure:
                self.refusals.note(failure, request=request)
                return error_response(route, failure)
        self.requests_open += 1
        try:
            response = await self.serve_agent(request, route, login)
        except asyncio.CancelledError as cancellation:  # The agent has left.
            free_frames(cancellation)
            raise
        finally:
            self.requests_open -= 1
            HOLDING.get().release()
        api = "evaluate" if route.name == "evaluate" else route.api
        metrics = self.services.metrics
        metrics.count("requests", api, response.status, metrics.team(request.get(TEAM, "")))
        if self.is_draining:
            response.force_close()
        return response

    async def _serve_agent(self, request: web.BaseRequest, route: Route, login: str) -> web.StreamResponse:
        principal = None
        try:
            if not route.destination:
                refuse_web_pages(request.headers, self._settings)
            CURRENT.set(_UNAUTHENTICATED)
            principal = await self.authenticator.authenticate(request, login)
            request[TEAM] = principal.caller.team
            self.services.bodies.open(Share.of(principal.caller))
            await self._pacer.wait(CURRENT.get().team)
            if route.name == "evaluate" and route.may_be_own:
                return await evaluate(request, principal, self.authenticator, self.services)
            return await self._proxy(request, route, principal)
        except ProviderRefusal as refusal:
            return refusal.response()
        except ConnectionError as error:  # The agent has left.
            free_frames(error)
            return web.Response(status=499)
        except Exception as error:  # noqa: BLE001 - the agent gets its API's error, whatever the cause
            failure = failure_from(error)
            self.refusals.note(failure, route, principal.caller if principal else None, request)
            if request.writer.output_size and request.transport:
                request.transport.close()  # A response has begun, and must not look whole.
            return error_response(route, failure.with_traceback(None))  # Or it would keep this frame alive.

    async def _proxy(
        self, request: web.BaseRequest, route: Route, principal: Principal
    ) -> web.StreamResponse:
        headers, services = request.headers, self.services
        if hdrs.VIA in headers and VIA in ",".join(headers.getall(hdrs.VIA)):
            raise ProxyError(508, "upstream_loop", "the upstream points back at this proxy. Check --upstream")
        if "websocket" in headers.get(hdrs.UPGRADE, "").lower():  # Only 426 makes Codex use HTTP at once.
            raise ProxyError(426, "websocket", "WebSockets are not judged, and so are refused. Use HTTP")
        if route.kind is RouteKind.MALFORMED:
            message = "the path has a dot segment or a character that no route has"
            raise ProxyError(400, "invalid_path", message)
        body = b""
        if route.variants or headers.get(hdrs.AUTHORIZATION, "").startswith(SCHEME):
            body = await services.bodies.read_ahead(request)
            encoding = route.variants and headers.get(hdrs.CONTENT_ENCODING)
            route = route.for_body(
                await services.bodies.decode(request, body, encoding) if encoding else body
            )
        target = await self._access.target(request, route, principal, body)
        if route.destination:
            # A browser may be behind the proxy. Its pages may call a provider, but not at our expense.
            if target.holds_key or services.upstreams.selection(route).url:
                refuse_web_origins(headers, self._settings)
        elif not target.holds_key:
            services.upstreams.check_credentials(route, target, has_body=request.body_exists)
        if route.takes_history:
            return await self._exchange(request, route, principal, target)
        ctx = services.request_context(principal.caller, session_in(headers))
        if route.kind in (RouteKind.PASSED, RouteKind.LOGIN) or ctx.mode is Mode.OBSERVE:
            return await self._relay(request, route, principal, target)
        if route.kind is RouteKind.STORED:
            body, _ = await self._read_body(request, target)
            async with idle_timeout(self._settings.provider_timeout):
                return await StoredResponses(services.store, ctx, target).serve(request, route, body)
        if route.kind is RouteKind.UNJUDGED:
            raise _refusal(request, route, "could deliver a tool call that is not judged")
        if route.kind is RouteKind.UNKNOWN and target.holds_key:
            raise _refusal(request, route, "is not a route for which this proxy lends its provider key")
        return await self._relay_unless_turn(request, route, principal, target)

    async def _relay_unless_turn(
        self, request: web.BaseRequest, route: Route, principal: Principal, target: Target
    ) -> web.StreamResponse:
        content_type = request.headers.get(hdrs.CONTENT_TYPE, "")
        if not request.body_exists or is_upload(content_type):
            return await self._relay(request, route, principal, target)
        body, decoded = await self._read_body(request, target)
        if could_start_turn(decoded, content_type, may_hold_items=route.kind is RouteKind.CONVERSATION):
            raise _refusal(request, route, "could start a model turn whose tool calls are not judged")
        return await self._relay(request, route, principal, target, body)

    async def _exchange(
        self, request: web.BaseRequest, route: Route, principal: Principal, target: Target
    ) -> web.StreamResponse:
        body, decoded = await self._read_body(request, target)
        received = time.monotonic()
        parsed = await slow_work.run_if_large(
            decoded, route.dialect.request, decoded, route.name, route.query
        )
        # Without agent keys, `user` is mostly a session id. As a subject it would split a caller's ledger.
        if principal.secrets and parsed.user:
            principal = self.authenticator.acting_for(principal, parsed.user, principal.caller.subject.groups)
        ctx = self.services.request_context(principal.caller, session_in(request.headers), parsed)
        ctx.is_subagent = ctx.shows_notes and is_subagent(request.headers)
        if (ctx.shows_notes or self.services.operator) and note_text.may_be_in(decoded):
            ctx, body = await self._without_notes(ctx, route, target, body)
        if isinstance(target, TenantTarget):
            target.parsed = ctx.request
        if route.kind is RouteKind.JUDGED:
            if target.signer and ctx.mode is Mode.ENFORCE:
                await target.signer.credentials()  # Fails now, not at the first denial.
            turn = request, route.dialect, ctx, principal, target, body, received
            if not ctx.policy.budgets.all:
                return await self.exchanges.run(*turn, None)
            async with self._budgets.admitted(ctx) as meter:
                return await self.exchanges.run(*turn, meter)
        # The route takes a history but gives no turn, as when counting tokens.
        upstream, downstream = UpstreamReader(target, body), DownstreamWriter(request)
        exchange = Exchange(self.services, ctx, route.dialect, upstream, downstream)
        if (restored := await exchange.prepare()) is not None:
            target.headers.popall("Content-Encoding", None)
        if route.kind is RouteKind.COMPACTION:
            return await self._model_relay.run(request, route, ctx, target, restored or body)
        return await relay(request, target, self._settings.provider_timeout, restored or body)

    async def _without_notes(
        self, ctx: RequestContext, route: Route, target: Target, body: bytes
    ) -> tuple[RequestContext, bytes]:
        """Takes the person's approvals. All that follows sees the request only as the model may."""
        replies = Replies(self.services, ctx)
        if (scrubbed := await replies.read(starts_turn=route.kind is RouteKind.JUDGED)) is None:
            return ctx, body
        target.headers.popall("Content-Encoding", None)
        HOLDING.get().reserve("with notes", len(scrubbed) + (ctx.request.parsed_bytes if ctx.request else 0))
        parsed = await slow_work.run_if_large(
            scrubbed, route.dialect.request, scrubbed, route.name, route.query
        )
        fresh = self.services.request_context(ctx.caller, ctx.session, parsed)
        fresh.is_subagent, fresh.notes, fresh.passed_up = ctx.is_subagent, ctx.notes, ctx.passed_up
        return fresh, scrubbed

    async def _relay(
        self,
        request: web.BaseRequest,
        route: Route,
        principal: Principal,
        target: Target,
        body: bytes | None = None,
    ) -> web.StreamResponse:
        self.requests_passed += 1
        self.traffic.passed.add(target.host)
        if self.services.operator and request.body_exists and "json" in request.content_type:
            body = await self._without_codes(request, target, body)
        if isinstance(target, TenantTarget):
            if request.method == "GET" and target.is_filtered_list:
                async with idle_timeout(self._settings.provider_timeout):
                    return await own_entries(target)
            if body is None and (target.signer or not _BULK_UPLOAD.fullmatch(route.name)):
                body, _ = await self._read_body(request, target)
        if not runs_a_model(request.method, route):
            return await relay(request, target, self._settings.provider_timeout, body)
        ctx = self.services.request_context(principal.caller, "")
        if not (ctx.policy.budgets.all or isinstance(target, TenantTarget)):
            return await relay(request, target, self._settings.provider_timeout, body)
        if ctx.policy.budgets.all and principal.secrets and body and (user := user_in(body)):
            principal = self.authenticator.acting_for(principal, user, principal.caller.subject.groups)
            ctx = self.services.request_context(principal.caller, "")
        return await self._model_relay.run(request, route, ctx, target, body)

    async def _without_codes(self, request: web.BaseRequest, target: Target, body: bytes | None) -> bytes:
        """Side routes get parts of the conversation too: to embed, to moderate, to store or to report."""
        body = await self.services.bodies.read(request) if body is None else body
        encoding = target.headers.get(hdrs.CONTENT_ENCODING)
        decoded = await self.services.bodies.decode(request, body, encoding) if encoding else body
        if (masked := note_text.without_codes(decoded)) == decoded:
            return body
        target.headers.popall("Content-Encoding", None)
        return masked

    async def _read_body(self, request: web.BaseRequest, target: Target) -> tuple[bytes, bytes]:
        """Returns the body to send upstream, and the same body without its Content-Encoding."""
        body = await self.services.bodies.read(request)
        if not (encoding := request.headers.get(hdrs.CONTENT_ENCODING)):
            return body, body
        decoded = await self.services.bodies.decode(request, body, encoding)
        if not target.reads_bodies:
            return body, decoded
        target.headers.popall("Content-Encoding")
        return decoded, decoded


def _refusal(request: web.BaseRequest, route: Route, why: str) -> ProxyError:
    advice = f"{route.advice} The setting pass_routes lets it through unjudged"
    place = f"{route.destination.authority if route.destination else ''}{request.path}"
    message = f"{request.method} {place} {why}, so it is refused.{advice}"
    return ProxyError(403, "unjudged_route", message)


def error_response(route: Route, failure: ProxyError) -> web.Response:
    headers = {"Content-Type": "application/json", "X-Should-Retry": str(failure.retry).lower()}
    if failure.retry_after:
        headers["Retry-After"] = str(failure.retry_after)
    if failure.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    elif failure.status == 407:
        headers["Proxy-Authenticate"] = 'Basic realm="callgate"'
    return web.Response(status=failure.status, headers=headers, body=dumps(route.dialect.error_body(failure)))
