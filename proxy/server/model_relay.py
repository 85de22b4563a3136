"""Relays a side route that calls a model, such as embeddings, and counts it in budgets and usage."""

import re
from contextlib import closing, nullcontext, suppress

from aiohttp import hdrs, web

from policy.types import Mode
from proxy.common.errors import ProxyError
from proxy.dialects.chat.request import ChatRequest
from proxy.dialects.dialect import RouteKind
from proxy.exchange.services import Services
from proxy.exchange.usage_asker import UsageAsker
from proxy.judging.context import RequestContext
from proxy.server.budgets import Budgets
from proxy.server.passthrough import relay
from proxy.server.side_usage import END_MARKER, SideUsage
from proxy.server.stored_responses import StoredResponses
from proxy.store.usage import Usage
from proxy.transport.downstream_writer import DownstreamWriter
from proxy.transport.routes import Route
from proxy.transport.side_routes import is_upload
from proxy.transport.upstream import Target
from proxy.transport.upstream_reader import UpstreamReader, idle_timeout

MAX_LINE = 64 << 10  # Bytes. A longer line is not the event with the usage, so it is not held back.
_USAGE_EVENT = re.compile(rb'^data:(?=.*"choices": *\[\])(?=.*"usage": *\{).*\n(\r?\n)?', re.MULTILINE)


class ModelRelay:
    def __init__(self, services: Services, budgets: Budgets, usage: Usage) -> None:
        self._services, self._budgets, self._usage = services, budgets, usage
        self._timeout, self._usage_asker = services.settings.provider_timeout, UsageAsker()

    async def run(
        self, request: web.BaseRequest, route: Route, ctx: RequestContext, target: Target, body: bytes | None
    ) -> web.StreamResponse:
        async with self._budgets.admitted(ctx) if ctx.policy.budgets.all else nullcontext() as meter:
            usage = SideUsage(meter)
            if usage.estimates:
                target.headers.popall(hdrs.ACCEPT_ENCODING, None)  # The reply's counts have to be read.
            if (usage.estimates or target.holds_key) and not is_upload(request.content_type):
                usage.sent = body = await self._services.bodies.read(request) if body is None else body
                if encoding := target.headers.get(hdrs.CONTENT_ENCODING):
                    usage.sent = await self._services.bodies.decode(request, body, encoding)
            try:
                if ctx.mode is Mode.ENFORCE and route.kind is RouteKind.COMPACTION:
                    return await self._compact(ctx, target, body or b"", usage)
                if ctx.mode is Mode.ENFORCE and (parsed := _stream_without_usage(route, usage.sent)):
                    return await self._complete(request, target, parsed, usage)
                return await relay(request, target, self._timeout, body, usage)
            except BaseException as error:
                usage.note_failure(error)
                raise
            finally:
                usage.add_up()
                if ctx.caller.agent and usage.has_begun and (target.reads_bodies or usage.estimates):
                    self._usage.count(ctx.caller.team, ctx.caller.agent, usage.reported())

    async def _compact(
        self, ctx: RequestContext, target: Target, body: bytes, usage: SideUsage
    ) -> web.StreamResponse:
        """The reply is a history, which must lose its withheld calls."""
        async with idle_timeout(self._timeout):
            response = await StoredResponses(self._services.store, ctx, target).relay("POST", body)
        assert isinstance(response.body, bytes)
        usage.feed(response.body)
        return response

    async def _complete(
        self, request: web.BaseRequest, target: Target, parsed: ChatRequest, usage: SideUsage
    ) -> web.StreamResponse:
        """Asks for the usage, and relays the stream without the event that has it."""
        downstream, unfinished = DownstreamWriter(request), b""
        with closing(UpstreamReader(target, parsed.body)) as upstream:
            async with idle_timeout(self._timeout) as set_waiting:
                chunk = await self._usage_asker.send(upstream, parsed, parsed.body)
                downstream.set_headers(upstream.headers())
                while chunk:
                    set_waiting(False)
                    usage.feed(chunk)
                    data = unfinished + chunk
                    end = data.rfind(b"\n") + 1
                    end = len(data) if len(data) - end > MAX_LINE else end
                    lines, unfinished = data[:end], data[end:]
                    if END_MARKER in lines:
                        await usage.settle()
                    await downstream.send(_USAGE_EVENT.sub(b"", lines) if parsed.hides_usage else lines)
                    set_waiting(True)
                    chunk = await upstream.read()
        await usage.settle()
        return await downstream.close(unfinished)


def _stream_without_usage(route: Route, body: bytes) -> ChatRequest | None:
    """Text completions take the same `stream` and `stream_options` as Chat Completions."""
    if route.name == "completions" and body:
        with suppress(ProxyError):  # Left for the provider to refuse.
            return parsed if (parsed := ChatRequest(body)).lacks_usage else None
    return None
