"""OpenTelemetry traces: a span for each request, with its decisions as events. Never text or arguments."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from proxy.dialects.turn import Turn, tokens_of
from proxy.judging.context import RequestContext
from proxy.server.handler import Handler, Server
from proxy.store import Record
from proxy.store.database import storable
from proxy.transport.routes import Route


@asynccontextmanager
async def traced(server: Server) -> AsyncIterator[None]:
    """The standard OTEL_* variables choose the collector, the sampler and the service's name."""
    resource = Resource.create({"service.name": "callgate"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    server.serve_agent = _in_spans(server.serve_agent, provider.get_tracer("callgate"))
    server.services.gate.listeners.append(_add_decision)
    server.exchanges.listeners.append(_add_exchange)
    try:
        yield
    finally:
        await asyncio.to_thread(provider.shutdown)


def _in_spans(handler: Handler, tracer: trace.Tracer) -> Handler:
    async def in_span(request: web.BaseRequest, route: Route, login: str) -> web.StreamResponse:
        with tracer.start_as_current_span(
            f"{request.method} {route.api}",
            propagate.extract(request.headers),
            trace.SpanKind.SERVER,
            {"http.request.method": request.method, "url.path": f"/{route.name[:200]}"},
            record_exception=False,
        ) as span:
            response = await handler(request, route, login)
            span.set_attribute("http.response.status_code", response.status)
            if response.status >= 500:
                span.set_status(trace.StatusCode.ERROR)
            return response

    return in_span


def _add_decision(record: Record) -> None:
    if record.verdict:
        facts = {"id": record.id, "tool": record.tool[:200], "verdict": record.verdict, "rule": record.rule}
        attributes = {f"callgate.decision.{name}": storable(str(value)) for name, value in facts.items()}
        trace.get_current_span().add_event("callgate.decision", attributes)


def _add_exchange(ctx: RequestContext, turns: list[Turn]) -> None:
    span = trace.get_current_span()
    span.set_attributes(
        {
            "callgate.agent": ctx.caller.agent,
            "callgate.team": ctx.caller.team,
            "callgate.mode": str(ctx.mode),
            "callgate.rounds": len(turns),
            "gen_ai.request.model": ctx.request.model[:200] if ctx.request else "",
        }
    )
    if tokens := tokens_of(turns):
        span.set_attributes({"gen_ai.usage.input_tokens": tokens[0], "gen_ai.usage.output_tokens": tokens[1]})
