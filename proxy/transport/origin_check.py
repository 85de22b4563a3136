"""Refuses requests from web pages. A page can post to loopback, directly or by DNS rebinding."""

from collections.abc import Mapping
from functools import lru_cache

from aiohttp import hdrs

from proxy.common.addresses import is_loopback
from proxy.common.errors import ProxyError
from proxy.settings import Settings

_LOCAL_NAMES = ("localhost", "host.docker.internal", "host.containers.internal")


def refuse_web_origins(headers: Mapping[str, str], settings: Settings) -> None:
    origin = headers.get(hdrs.ORIGIN)
    if origin is None:
        from_page = headers.get("Sec-Fetch-Site", "none") != "none"
    else:  # Desktop programs built on a browser have schemes of their own, which pass.
        is_web = origin.lower().startswith(("http", "null", "file"))
        from_page = is_web and origin not in settings.allowed_origins
    if from_page:
        message = "requests from web pages are refused. The setting allowed_origins admits one"
        raise ProxyError(403, "web_page", message)


def refuse_web_pages(headers: Mapping[str, str], settings: Settings) -> None:
    refuse_web_origins(headers, settings)
    host = headers.get(hdrs.HOST, "localhost")
    if not host_is_expected(host, settings.host, settings.allowed_hosts):
        message = f"the Host {host!r} is refused. The setting allowed_hosts admits one"
        raise ProxyError(403, "unknown_host", message)


@lru_cache(maxsize=256)
def host_is_expected(host: str, bound_to: str, allowed: tuple[str, ...]) -> bool:
    name = (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]).lower()
    is_listed = any(entry.lower() in (name, host.lower()) for entry in allowed)
    if is_listed or name in _LOCAL_NAMES or is_loopback(name):
        return True
    return not allowed and not is_loopback(bound_to)  # A cluster has many names for one service.
