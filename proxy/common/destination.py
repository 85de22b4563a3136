"""The server that an agent chose, when it uses callgate as its HTTP proxy."""

import re
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv6Address
from typing import NamedTuple

from proxy.common.errors import ProxyError

DEFAULT_PORTS = {"http": 80, "https": 443}

_AUTHORITY = re.compile(
    r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w-]{1,63}(?:\.[\w-]{1,63})*)\.?)(?::(?P<port>\d{1,5}))?",
    re.ASCII,
)
MAX_HOST = 253  # Characters, as in DNS.


class Destination(NamedTuple):
    scheme: str
    host: str  # In lower case, without brackets or a final dot.
    port: int

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        """As a URL has it, and as people are shown it."""
        return self.host_and_port.removesuffix(f":{DEFAULT_PORTS[self.scheme]}")

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"


@lru_cache(maxsize=1024)
def destination_of(scheme: str, authority: str, default_port: int = 0) -> Destination:
    """Every spelling of a host gives one value, so that none can slip past the list of model hosts."""
    if scheme in DEFAULT_PORTS and (found := _AUTHORITY.fullmatch(authority.lower())):
        port = int(found["port"] or default_port or DEFAULT_PORTS[scheme])
        with suppress(ValueError):
            host = found["name"] or str(IPv6Address(found["ipv6"]))
            if 0 < port < 65536 and len(host) <= MAX_HOST:
                return Destination(scheme, host, port)
    # It is not quoted, since a URL's authority may hold a password.
    raise ProxyError(400, "invalid_destination", "the request names no valid HTTP host and port")
