"""The policy in force, kept in step with its file."""

import asyncio
import logging
from pathlib import Path

import policy
from policy import ConfigError, Policy
from proxy.paths import policy_file

POLL_SECONDS = 0.2

logger = logging.getLogger("callgate")


class Policies:
    def __init__(self, given: str | None) -> None:
        self._given = given
        self._loaded = self._stamp()
        self.current = self._load()

    def _load(self) -> Policy:
        return policy.load(policy_file(self._given))

    def _stamp(self) -> tuple[int, int, int] | None:
        path: Path | None = policy_file(self._given)
        try:
            status = path.stat() if path else None
        except OSError:
            return None
        return status and (status.st_ino, status.st_mtime_ns, status.st_size)

    async def watch(self) -> None:
        previous = self._loaded
        while True:
            await asyncio.sleep(POLL_SECONDS)
            stamp = self._stamp()
            # Only a file that has stopped changing is read: half of a policy may be a valid, weaker one.
            if stamp == previous and stamp != self._loaded:
                self._loaded = stamp
                await self._reload()
            previous = stamp

    async def _reload(self) -> None:
        try:
            self.current = await asyncio.to_thread(self._load)
        except ConfigError as error:
            logger.error(
                "policy %s stays in force, as the new one is broken: %s", self.current.revision, error
            )
        else:
            logger.info("policy %s is now in force", self.current.revision)
