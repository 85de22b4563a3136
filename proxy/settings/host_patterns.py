"""The entries of `model_hosts`."""

import re
from contextlib import suppress
from ipaddress import IPv6Address
from typing import NamedTuple

from proxy.common.destination import DEFAULT_PORTS

_ENTRY = re.compile(
    r"(?:(?P<scheme>https?)://(?:[^/@]*@)?)?"
    r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<glob>[\w*?-]+(?:\.[\w*?-]+)*)\.?)"
    r"(?::(?P<port>\d{1,5}))?(?(scheme)(?:[/?#].*)?|/?)"
)


class HostPattern(NamedTuple):
    glob: str
    port: int | None  # None is any port.


def host_pattern(entry: str) -> HostPattern:
    """Reads `host`, `host:port` or a URL. Raises ValueError without quoting it, as it may hold a password."""
    found = _ENTRY.fullmatch(entry.strip().lower())
    if found and 0 < int(found["port"] or 1) < 65536:
        with suppress(ValueError):
            glob = found["glob"].encode("idna").decode() if found["glob"] else str(IPv6Address(found["ipv6"]))
            port = int(found["port"]) if found["port"] else DEFAULT_PORTS.get(found["scheme"])
            return HostPattern(glob, port)
    raise ValueError('a model host is a name, a glob or a URL, such as "*.llm.example.com" or "gpu1:8000"')


def check_model_host(entry: str) -> str:
    host_pattern(entry)
    return entry
