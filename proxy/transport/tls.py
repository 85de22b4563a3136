"""The proxy's own certificate, which may be renewed while it runs."""

import logging
import os
import ssl

from proxy.common.errors import StartupError
from proxy.settings import Settings
from proxy.settings.identity import TlsSettings

logger = logging.getLogger("callgate")


def server_context(settings: Settings) -> ssl.SSLContext | None:
    return OwnCertificate(settings.tls).initial if settings.tls else None


class OwnCertificate:
    def __init__(self, files: TlsSettings) -> None:
        self._files = files
        self._loaded_times = self._modification_times()
        self.initial = self._current = self._load()
        self.initial.sni_callback = self._on_handshake  # OpenSSL calls it also when the client names no host.

    def _modification_times(self) -> list[int]:
        paths = self._files.certificate, self._files.key
        return [os.stat(path).st_mtime_ns if os.path.exists(path) else 0 for path in paths]

    def _load(self) -> ssl.SSLContext:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(self._files.certificate, self._files.key, password="")  # Never a prompt.
        except OSError as error:
            names = f"{self._files.certificate} and {self._files.key}"
            message = f"{names} are not a PEM certificate and its unencrypted key: {error}"
            raise StartupError(message) from None
        return context

    def _on_handshake(
        self, connection: ssl.SSLObject | ssl.SSLSocket, _name: str | None, _context: object
    ) -> None:
        connection.context = self.current()

    def current(self) -> ssl.SSLContext:
        if (times := self._modification_times()) != self._loaded_times:
            self._loaded_times = times
            try:
                self._current = self._load()
            except StartupError as error:
                logger.error("the previous certificate stays in use: %s", error)
        return self._current
