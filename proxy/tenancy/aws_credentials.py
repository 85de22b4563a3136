"""AWS credentials from botocore's own chain. That runs in a thread, since it may ask a program or server."""

import asyncio
import time
from importlib.util import find_spec
from typing import TYPE_CHECKING

from proxy.common.errors import ProxyError

if TYPE_CHECKING:
    from botocore.credentials import Credentials, ReadOnlyCredentials

NEEDS_EXTRA = "signing requests to AWS needs an extra: install 'callgate[aws]'"
LOOKUP_SECONDS = 60
RELOAD_SECONDS = 1  # At least this long lies between two walks of the chain.
# These give each process a session of its own, so two that act as one role have different keys.
_NEW_SESSIONS = ("sso", "assume-role", "assume-role-with-web-identity", "custom-process", "login")


def is_installed() -> bool:
    return find_spec("botocore") is not None


class AwsCredentials:
    def __init__(self, profile: str | None = None) -> None:
        """With no `profile`, what any AWS client would find in this environment."""
        self._profile = profile
        self._source: Credentials | None = None
        self._current: ReadOnlyCredentials | None = None
        self._known: dict[str, ReadOnlyCredentials] = {}  # By key id: ours so far, and the profiles' own.
        self._loaded = -float("inf")
        self._lock = asyncio.Lock()
        self.name = self.region = ""  # Of the profile.
        self.problem = ""  # Why there are none. It may quote a program's output.

    @property
    def starts_sessions(self) -> bool:
        return self._source is not None and self._source.method in _NEW_SESSIONS

    def _is_fresh(self) -> bool:
        is_due = getattr(self._source, "refresh_needed", None)
        return self._current is not None and not (is_due and is_due())

    async def current(self) -> "ReadOnlyCredentials | None":
        if not self._is_fresh():
            # A renewal that is not yet urgent may give the old ones back, and is not worth waiting for.
            is_recent = self._current and time.monotonic() < self._loaded + RELOAD_SECONDS
            if not is_recent:
                await self._load(afresh=self._current is None)
        return self._current

    async def with_id(self, key_id: str) -> "ReadOnlyCredentials | None":
        """Those of any profile. A login may have rewritten the files since they were read."""
        if key_id not in self._known:
            await self._load(afresh=True)
        return self._known.get(key_id)

    async def _load(self, *, afresh: bool) -> None:
        asked = time.monotonic()
        async with self._lock:
            if self._loaded > asked:  # Another request has done it meanwhile.
                return
            if not is_installed():
                raise ProxyError(400, "aws_extra_missing", NEEDS_EXTRA)
            await asyncio.sleep(max(self._loaded + RELOAD_SECONDS - asked, 0))
            try:
                async with asyncio.timeout(LOOKUP_SECONDS):
                    await asyncio.to_thread(self._read, afresh)
            except TimeoutError:
                self._current, self.problem = None, f"looking for them took over {LOOKUP_SECONDS} s"
            except Exception as error:  # noqa: BLE001 - each source in the chain has errors of its own
                self._current, self.problem = None, str(error)
            self._loaded = time.monotonic()

    def _read(self, afresh: bool) -> None:
        from botocore.credentials import ReadOnlyCredentials
        from botocore.session import Session

        import proxy.tenancy.aws_sigv4  # noqa: F401 - so that the event loop need not load it

        if afresh or self._source is None:
            session = Session(profile=self._profile)
            for profile in session.full_config["profiles"].values():
                key_id, secret = profile.get("aws_access_key_id"), profile.get("aws_secret_access_key")
                if key_id and secret:
                    self._known[key_id] = ReadOnlyCredentials(
                        key_id, secret, profile.get("aws_session_token")
                    )
            self.name, self.region = session.profile or "default", session.get_config_variable("region") or ""
            self._source = session.get_credentials()
            if self._source is None:
                raise LookupError("none were found")
            if self._source.method == "assume-role" and "mfa_serial" in session.get_scoped_config():
                self._source = None  # botocore would ask for the code on the agent's terminal.
                raise LookupError(f'the profile "{self.name}" needs an MFA code')
        self._current = current = self._source.get_frozen_credentials()
        self._known[current.access_key or ""] = current
        self.problem = ""
