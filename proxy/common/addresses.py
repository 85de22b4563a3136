"""Hosts, URLs and the sockets that listen on them."""

import socket
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit


def is_loopback(host: str | None) -> bool:
    try:
        return ip_address(host or "").is_loopback
    except ValueError:
        return f".{host}".endswith(".localhost")


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def reaches(host: str | None, bound_to: str) -> bool:
    """Whether a connection to `host` arrives at a socket of this machine that is bound to `bound_to`."""
    if bound_to in ("0.0.0.0", "::", "localhost"):
        return host == bound_to or is_loopback(host)
    return host == bound_to or (host == "localhost" and is_loopback(bound_to))


def bind(host: str, port: int, **options: Any) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, **options)
