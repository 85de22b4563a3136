"""Answers TLS in a model host's name, and notices the clients that will not have it."""

import logging
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from proxy.common.destination import Destination, destination_of
from proxy.common.errors import ProxyError
from proxy.intercept.model_hosts import ModelHosts
from proxy.intercept.raw_connection import RawConnection
from proxy.intercept.traffic import MAX_HOSTS, Traffic

if TYPE_CHECKING:
    from proxy.intercept.certificates import Certificates

HANDSHAKE_SECONDS = 30
MAX_HANDSHAKES = 4096  # At once, in one process.
WARNING_SECONDS = 60  # Between two warnings about one host.
TLS_RECORD = b"\x16"  # The first byte of every handshake.

logger = logging.getLogger("callgate")


def not_a_model_host(name: str) -> ProxyError:
    message = f"{name} is not a model host, and this proxy reaches no other. The setting model_hosts adds one"
    return ProxyError(403, "not_a_model_host", message)


def host_mismatch(what: str, name: str, expected: str) -> ProxyError:
    return ProxyError(
        421, "host_mismatch", f"the {what} {name[:300]!r} is refused on a connection to {expected}"
    )


def server_name_in(hello: bytes) -> str:
    """The name that a client's first bytes ask for, if they are TLS. The connection is not touched."""
    if not hello.startswith(TLS_RECORD):
        return ""
    names = [""]
    context, incoming = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = lambda _session, name, _context: names.append(name or "")
    incoming.write(hello)
    with suppress(ssl.SSLError):  # Always, since the context has no certificate.
        context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True).do_handshake()
    return names[-1].lower().removesuffix(".")


class Handshakes:
    def __init__(
        self,
        certificates: "Certificates",
        hosts: ModelHosts,
        traffic: Traffic,
        refuse: Callable[[ProxyError], None],
        *,
        warns: bool,
    ) -> None:
        self._certificates, self._hosts, self._traffic, self._refuse = certificates, hosts, traffic, refuse
        self._warns = warns  # A run has its summary instead.
        self._warned: dict[str, float] = {}
        self._open = 0

    async def accept(
        self,
        connection: RawConnection,
        expected: Destination | None,
        own_context: Callable[[], ssl.SSLContext] | None = None,
    ) -> tuple[RawConnection, Destination | None]:
        """The connection inside, and its host: `expected`, or else the one that the client names.

        A name that is no model host's gets `own_context`, and no destination. Raises OSError on any failure.
        """
        chosen: list[Destination] = []

        def on_hello(session: ssl.SSLObject | ssl.SSLSocket, name: str | None, _: object) -> int | None:
            try:
                if destination := self._destination(name, expected):
                    session.context = self._certificates.context_for(destination.host)
                    chosen.append(destination)
                elif own_context:
                    session.context = own_context()
                else:
                    raise not_a_model_host(repr(name) if name else "a handshake with no server name")
            except ProxyError as failure:
                self._refuse(failure)
                return ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME
            return None

        if self._open >= MAX_HANDSHAKES:
            self._refuse(ProxyError(503, "overloaded", f"over {MAX_HANDSHAKES} TLS handshakes are open"))
            raise ConnectionAbortedError
        # With a context of its own, a connection cannot resume a session that was made for another name.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.sni_callback, context.num_tickets = on_hello, 0
        self._open += 1
        try:
            return await connection.accept_tls(context, HANDSHAKE_SECONDS), chosen[0] if chosen else None
        except ssl.SSLError as error:
            if chosen:
                self._traffic.failed_handshakes.add(chosen[0].authority)
                self._warn(chosen[0], f"ended the TLS handshake ({error.reason})")
            raise
        except (ConnectionResetError, BrokenPipeError):
            if chosen:
                self.note_hang_up(chosen[0])
            raise
        finally:
            self._open -= 1

    def _destination(self, name: str | None, expected: Destination | None) -> Destination | None:
        try:
            named = destination_of("https", f"[{name}]" if ":" in name else name) if name else None
        except ProxyError:
            named = None
        if expected is None:
            return named if named and self._hosts.has(named.host) else None
        if name and (named is None or named.host != expected.host):  # An IP address is sent as no name.
            raise host_mismatch("server name", name, expected.authority)
        return expected

    def note_hang_up(self, destination: Destination) -> None:
        self._traffic.hang_ups.add(destination.authority)
        self._warn(destination, "hung up after the TLS handshake, with no request")

    def _warn(self, destination: Destination, what: str) -> None:
        host, now = destination.authority, time.monotonic()
        if not self._warns or now < self._warned.get(host, 0):
            return
        self._warned = {name: until for name, until in self._warned.items() if now < until}
        if len(self._warned) < MAX_HOSTS:
            self._warned[host] = now + WARNING_SECONDS
            message = (
                f"a client of {host} {what}. If it does not trust this proxy's CA, name the CA's certificate "
                "in its SSL_CERT_FILE, REQUESTS_CA_BUNDLE and NODE_EXTRA_CA_CERTS"
            )
            logger.warning("%s", message)
            self._refuse(ProxyError(400, "ca_rejected", message))
