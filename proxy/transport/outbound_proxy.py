"""The user's own proxy, as HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY choose it."""

import urllib.request
from ipaddress import ip_address, ip_network

from yarl import URL

from proxy.common.addresses import is_loopback


class OutboundProxy:
    def __init__(self) -> None:
        found = urllib.request.getproxies_environment()
        self._direct = found.pop("no", "").lower().replace(",", " ").split()
        self._proxies = {scheme: url if "://" in url else f"http://{url}" for scheme, url in found.items()}

    def for_url(self, url: URL) -> str | None:
        proxy, host = self._proxies.get(url.scheme) or self._proxies.get("all"), url.host or ""
        if not proxy or any(_covers(entry, host, url.port) for entry in self._direct):
            return None
        # To a proxy on another machine, localhost is that machine.
        return None if is_loopback(host) and not is_loopback(URL(proxy).host) else proxy


def _covers(entry: str, host: str, port: int | None) -> bool:
    """NO_PROXY has no standard, so every form that common clients read is read here."""
    name = entry.removesuffix(f":{port}") if entry.count(":") == 1 or "]" in entry else entry
    try:
        return ip_address(host) in ip_network(name.strip("[]"), strict=False)
    except ValueError:
        return name == "*" or f".{host}".endswith(f".{name.lstrip('*.')}")
