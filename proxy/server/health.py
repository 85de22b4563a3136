"""/healthz, /readyz and /metrics. They need no key, as probes and scrapers have none."""

import asyncio

from aiohttp import web

from proxy.common.addresses import is_loopback
from proxy.common.errors import ProxyError
from proxy.exchange.services import Services
from proxy.store import StoreLost, StoreUnavailable
from proxy.transport.origin_check import refuse_web_pages

ROUTES = frozenset({"healthz", "readyz", "metrics"})
PING_SECONDS = 2


async def answer(request: web.BaseRequest, name: str, services: Services, is_draining: bool) -> web.Response:
    # Beyond loopback, probes call these by address, whatever allowed_hosts says.
    if is_loopback(services.settings.host):
        refuse_web_pages(request.headers, services.settings)
    if request.method not in ("GET", "HEAD"):
        raise ProxyError(405, "method_not_allowed", f"/{name} takes GET")
    if name == "metrics":
        kind = "text/plain; version=0.0.4; charset=utf-8"
        return web.Response(body=await services.metrics.scrape(), headers={"Content-Type": kind})
    problem = ""
    if name == "readyz":
        problem = "shutting down" if is_draining else await _store_problem(services)
    status = {"status": problem or "ok"}
    return web.json_response(status, status=503 if problem else 200, headers={"Server": "callgate"})


async def _store_problem(services: Services) -> str:
    try:
        await asyncio.wait_for(services.store.ping(), PING_SECONDS)
    except StoreLost:
        return "the store was deleted or replaced"
    except (StoreUnavailable, TimeoutError):
        return "the store cannot be used"
    return ""
