"""The real host of a URL or address, whatever its spelling."""

import re
import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from unicodedata import normalize
from urllib.parse import unquote

from policy.actions import unknowns

Address = IPv4Address | IPv6Address
UNKNOWN = "‹host›"
GROUPS = frozenset({"loopback", "private", "metadata"})

is_url = re.compile(r"[A-Za-z][\w+.-]{0,30}+://").match
_SCHEME = re.compile(r"[A-Za-z][\w+.:-]{0,30}?:[/\\]{2,}+|https?:[/\\]*+|//", re.I)
_THIS_MACHINE = re.compile(r"^//(?:localhost|127\.0\.0\.1|\[::1\])(?=/)", re.I)
_NUMERIC = re.compile(r"(?:0x[0-9a-f]*+|\d++)(?:\.(?:0x[0-9a-f]*+|\d++)){0,3}")
# Public DNS services that answer with the address written in the name.
_ADDRESS_IN_NAME = re.compile(r"((?:\d{1,3}[.-]){3}\d{1,3}|[0-9a-f]{8})\.(?:nip\.io|sslip\.io|xip\.io)$")
_MAX_HOST = 1024  # DNS allows 253 characters; this leaves room for percent-encoding.
_METADATA_NAMES = frozenset(
    {"metadata", "metadata.google.internal", "metadata.goog", "instance-data", "instance-data.ec2.internal"}
    | {"metadata.azure.internal", "metadata.tencentyun.com", "metadata.platformequinix.com"}
)
_METADATA_NETWORKS = tuple(
    map(
        ip_network,
        ("169.254.169.0/24", "169.254.170.0/24", "100.100.100.200", "168.63.129.16", "fd00:ec2::/64"),
    )
)


def hosts_of(address: str) -> tuple[str, ...]:
    """The host of a URL, `host:port` or `user@host:path`. Two, where clients disagree on a backslash."""
    address = re.sub(r"[\t\r\n]", "", address.strip())
    if scheme := _SCHEME.match(address):
        address = address[scheme.end() :]
    authority = re.split(r"[/?#]", address, maxsplit=1)[0]
    readings = dict.fromkeys((authority, authority.partition("\\")[0]))
    return tuple(host for reading in readings if (host := normal_host(reading.rpartition("@")[2])))


def file_of(address: str) -> str | None:
    """The path that a `file:` URL names."""
    if address.lstrip()[:5].lower() != "file:":
        return None
    path = re.split(r"[?#]", re.sub(r"[\t\r\n]", "", address.strip())[5:], maxsplit=1)[0]
    return "/" + _THIS_MACHINE.sub("", unquote(path).replace("\\", "/")).lstrip("/")


def normal_host(host: str) -> str:
    if host.startswith("["):
        host = host[1:].partition("]")[0].partition("%")[0]
    elif host.count(":") == 1 or unknowns.START in host:
        host = unknowns.ANY.sub(UNKNOWN, host).partition(":")[0]
    host = normalize("NFKC", unquote(host[-_MAX_HOST:])).lower().replace("。", ".").rstrip(".")
    if embedded := _ADDRESS_IN_NAME.search(host):
        host = f"0x{embedded[1]}" if embedded[1].isalnum() else embedded[1].replace("-", ".")
    address = parse_address(host)
    return str(address) if address else host


def parse_address(host: str) -> Address | None:
    try:
        if _NUMERIC.fullmatch(host):
            return IPv4Address(socket.inet_aton(host))  # Reads hex, octal and short forms, as clients do.
        address = ip_address(host) if ":" in host else None
    except (OSError, ValueError):
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else None


def groups_of(host: str) -> set[str]:
    address = parse_address(host)
    if address is None:
        if host == "localhost" or host.endswith(".localhost"):
            return {"loopback"}
        return {"metadata"} if host in _METADATA_NAMES else set()
    if any(address in network for network in _METADATA_NETWORKS):
        return {"metadata"}
    if address.is_loopback or address.is_unspecified:
        return {"loopback"}
    return {"private"} if address.is_private else set()
