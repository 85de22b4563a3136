"""Decides which bundles a proxy accepts, and saves the latest on disk."""

import logging
from collections.abc import Collection, Iterator
from pathlib import Path

from policy.authoring.atomic_write import replace_file
from proxy.fleet.messages import Bundle, digest
from proxy.fleet.signing import Refused, verify
from proxy.settings.fleet import FleetSettings
from proxy.settings.paths import state_dir

GOOD = "bundle.json"
NEWEST = "newest.json"  # Authentic, but without a policy that loads. Its suspension and controls still hold.

logger = logging.getLogger("callgate")


class Stale(Refused):
    """The bundle is authentic, but its serial is not above that of the newest bundle."""


class Trust:
    def __init__(self, settings: FleetSettings) -> None:
        self._named_keys = settings.public_keys
        self.audience = digest(settings.agent_key) if settings.console else ""
        self.folder: Path = state_dir() / "fleet" / digest(settings.origin, self.audience)[:16]
        self.files = self.folder / GOOD, self.folder / NEWEST
        self.newest: Bundle | None = None
        self.signer = ""

    @property
    def keys(self) -> Collection[str] | None:
        """The configured keys, else the first signer seen (trust on first use). None before that."""
        return self._named_keys or ((self.signer,) if self.signer else None)

    def adopt(self, data: bytes, nonce: str | None) -> Bundle:
        """Makes a bundle the newest, or raises Refused. `nonce` is None where none was sent."""
        bundle, signer = verify(data, Bundle, self.keys)
        if bundle.audience != self.audience:
            raise Refused("it was issued to another agent")
        if self.newest and bundle.serial <= self.newest.serial and bundle != self.newest:
            age = "older" if bundle.serial < self.newest.serial else "no newer"
            raise Stale(
                f"it is {age} than the one in force (serial {bundle.serial}, not past {self.newest.serial})"
            )
        if nonce is not None and bundle.nonce != nonce:
            raise Refused("it is a copy of an earlier answer")
        self.newest, self.signer = bundle, signer
        return bundle

    def recall(self) -> Iterator[Bundle]:
        """Adopts the saved bundles, oldest first, with the same checks as for a new bundle."""
        for path in self.files:
            try:
                yield self.adopt(path.read_bytes(), None)
            except (FileNotFoundError, Stale):
                continue
            except (OSError, Refused) as error:
                logger.warning("%s is ignored, because %s", path, error)

    def keep(self, data: bytes, *, is_good: bool) -> None:
        try:
            replace_file(self.folder / (GOOD if is_good else NEWEST), data)
            if is_good:
                (self.folder / NEWEST).unlink(missing_ok=True)
        except OSError as error:
            logger.error("the bundle is in force, but will not outlast a restart: %s", error)
