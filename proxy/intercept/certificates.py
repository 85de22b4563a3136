"""The TLS context with which callgate answers in a model host's name."""

import logging
import os
import secrets
import ssl
import tempfile
import time
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Self

from proxy.common.errors import ProxyError, StartupError
from proxy.intercept.authority import Authority, key_pem, new_key
from proxy.intercept.model_hosts import ModelHosts
from proxy.settings.identity import TlsSettings

MAX_CACHED_HOSTS = 256  # A glob admits any number. One that was dropped gets a new certificate.
RENEW_SECONDS = 24 * 3600
RUN_LIFETIME = timedelta(days=365)  # The key ends with the process, however long that lasts.

logger = logging.getLogger("callgate")


class Certificates:
    def __init__(self, authority: Authority, files: TlsSettings | None = None) -> None:
        self.authority, self._files = authority, files
        self._loaded = self._stamp()
        self._host_key, self._password = new_key(), secrets.token_hex(32).encode()
        self._cached = lru_cache(maxsize=MAX_CACHED_HOSTS)(self._create)

    @classmethod
    def for_one_run(cls, hosts: ModelHosts) -> Self:
        return cls(Authority.create(RUN_LIFETIME, [pattern.glob for pattern in hosts.patterns]))

    @classmethod
    def from_files(cls, files: TlsSettings) -> Self:
        certificates = cls(Authority.load(files), files)
        if not certificates.authority.states_key_usage:
            logger.warning(
                "Python 3.13 and later will reject the CA %s: it has no keyUsage", files.certificate
            )
        try:
            certificates.context_for("localhost")
        except ProxyError as failure:
            raise StartupError(str(failure).removeprefix("callgate: ")) from None
        return certificates

    def context_for(self, host: str) -> ssl.SSLContext:
        if self._files and (stamp := self._stamp()) != self._loaded:
            self._loaded = stamp
            try:
                self.authority = Authority.load(self._files)
            except StartupError as error:
                logger.error("the previous CA stays in use: %s", error)
        return self._cached(host, self.authority, time.time() // RENEW_SECONDS)

    def _stamp(self) -> list[int]:
        with suppress(OSError):
            if self._files:
                return [os.stat(path).st_mtime_ns for path in (self._files.certificate, self._files.key)]
        return []

    def _create(self, host: str, authority: Authority, _day: float) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        chain = authority.issue(host, self._host_key)
        try:
            # `ssl` reads keys only from files. This one is encrypted with a password that stays in memory.
            with tempfile.TemporaryDirectory(prefix="callgate-") as folder:
                file = Path(folder, "host.pem")
                file.write_bytes(key_pem(self._host_key, self._password) + chain)
                context.load_cert_chain(file, password=self._password)
        except OSError as error:
            raise ProxyError(
                500, "no_certificate", f"cannot make a certificate for {host}: {error}"
            ) from None
        return context
