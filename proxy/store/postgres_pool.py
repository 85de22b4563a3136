"""Connections to whichever of the URL's hosts is the primary, kept open between uses.

psycopg's own pool does not do here: it would hand out connections to a host that has gone silent, and wait
for that host before each new one.
"""

import os
import re
import socket
import time
from collections import deque
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.adapt import AdaptersMap
from psycopg.conninfo import conninfo_attempts_async, conninfo_to_dict, make_conninfo, timeout_from_conninfo
from psycopg.pq import TransactionStatus
from psycopg.types.numeric import IntDumper

from proxy.store.database import StoreUnavailable

CONNECT_SECONDS = 3  # At most, for each of several hosts. The next one needs the rest of the store's 5 s.

Address = tuple[object, ...]

_BAD_OPTION = re.compile(r'invalid URI query parameter: "(\w+)"')


class _UntypedInteger(IntDumper):
    oid = 0  # The server infers the type. psycopg would send the smallest, which overflows in sums.


_ADAPTERS = AdaptersMap(psycopg.adapters)
_ADAPTERS.register_dumper(int, _UntypedInteger)


class Connection(psycopg.AsyncConnection[Any]):
    address: Address

    def cut(self) -> None:
        """Fails the running statement at once. Cancelling it would wait for a server that may be silent."""
        with suppress(OSError, psycopg.Error), socket.socket(fileno=socket.dup(self.fileno())) as copy:
            copy.shutdown(socket.SHUT_RDWR)


def _options(url: str) -> dict[str, Any]:
    try:
        options = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError) as error:  # Its message may quote the password.
        unknown = _BAD_OPTION.search(str(error))
        cause = f"has the option {unknown[1]}, which libpq does not know" if unknown else "cannot be read"
        raise StoreUnavailable(f"the store's URL {cause}") from None
    return {"fallback_application_name": "callgate", **options, "client_encoding": "UTF8"}


class Pool:
    """Opens as many connections as it is asked for: the caller limits them."""

    def __init__(self, url: str) -> None:
        self._options = _options(url)
        self._idle: deque[Connection] = deque()
        self._in_use: set[Connection] = set()
        self._failed: dict[Address, float] = {}  # When each last failed. It is then tried after the others.

    async def take(self) -> Connection:
        # The oldest first, so that the store's probe visits all of them and no firewall forgets one.
        connection = self._idle.popleft() if self._idle else await self._connect()
        self._in_use.add(connection)
        return connection

    def give_back(self, connection: Connection) -> None:
        self._in_use.remove(connection)
        if connection.pgconn.transaction_status == TransactionStatus.IDLE:
            self._idle.append(connection)
        else:
            connection.pgconn.finish()

    def distrust(self, connection: Connection) -> None:
        """Its server went silent, went away or is no longer the primary."""
        self._failed[connection.address] = time.monotonic()
        connection.pgconn.finish()
        for other in [other for other in self._idle if other.address == connection.address]:
            self._idle.remove(other)
            other.pgconn.finish()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().pgconn.finish()
        for connection in self._in_use:
            connection.cut()

    async def _connect(self) -> Connection:
        defaults: dict[str, Any] = {}
        timeout = timeout_from_conninfo(self._options)
        hosts = await conninfo_attempts_async(self._options)  # One for each address of each name.
        if len(hosts) > 1:
            timeout = min(timeout, CONNECT_SECONDS)
        if len({(host.get("host") or host.get("hostaddr"), host.get("port")) for host in hosts}) > 1:
            defaults["target_session_attrs"] = os.environ.get("PGTARGETSESSIONATTRS", "primary")
        failures = []
        for host in sorted(hosts, key=lambda host: self._failed.get(_address(host), 0)):
            try:
                return await self._connect_to(defaults | host | {"connect_timeout": timeout})
            except psycopg.OperationalError as error:
                failures.append(str(error).partition("\n")[0].removeprefix("connection failed: "))
        raise psycopg.OperationalError("; ".join(dict.fromkeys(failures)))

    async def _connect_to(self, options: dict[str, Any]) -> Connection:
        address = _address(options)
        try:
            # Nothing is prepared: behind PgBouncer, each transaction may be in another session.
            connection = await Connection.connect(
                make_conninfo(**options),
                autocommit=True,
                prepare_threshold=None,
                context=_ADAPTERS,
                cursor_factory=psycopg.AsyncRawCursor,
            )
        except BaseException:  # Also if the caller's time ran out before `connect_timeout`.
            self._failed[address] = time.monotonic()
            raise
        connection.address = address
        self._failed.pop(address, None)
        for other in self._in_use:
            if other.address in self._failed:
                other.cut()  # Its work is tried again here, and does not wait out its time.
        return connection


def _address(options: dict[str, Any]) -> Address:
    return options.get("host"), options.get("hostaddr"), options.get("port")
