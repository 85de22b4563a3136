"""The provider keys that the proxy holds, each bound to one upstream."""

import asyncio
import logging
import os
import re
from pathlib import Path

from proxy.common.errors import StartupError
from proxy.dialects.registry import VENDORS
from proxy.settings import Settings
from proxy.settings.identity import ProviderKeySettings
from proxy.settings.key_sources import SHARED, key_sources, upstream_name
from proxy.tenancy.aws_credentials import NEEDS_EXTRA, AwsCredentials, is_installed

POLL_SECONDS = 0.5

logger = logging.getLogger("callgate")


class ProviderKey:
    def __init__(self, source: ProviderKeySettings) -> None:
        self.source = source
        self.value = "" if source.aws_profile else self._read()
        self.aws = _aws_credentials(source.aws_profile) if source.aws_profile else None
        self._problem = ""

    def _read(self) -> str:
        """Errors never quote the value, nor an `env` setting that may be a pasted key."""
        env, file = self.source.env or "", self.source.file
        try:
            text = Path(file).read_text("utf-8-sig", "replace") if file else os.environ.get(env, "")
        except OSError as error:
            raise StartupError(f"the provider key in {file} cannot be read: {error.strerror}") from None
        if not re.fullmatch(r"[!-~]{1,8192}", text.strip()):
            is_a_name = re.fullmatch(r"[A-Z][A-Z0-9_]*", env)
            variable = f"${env}" if is_a_name else 'the variable that "env" names'
            raise StartupError(f"{file or variable} must hold one provider key, with nothing else")
        return text.strip()

    def reload(self) -> None:
        try:
            self.value, self._problem = self._read(), ""
        except StartupError as error:
            if str(error) != self._problem:
                logger.error("the previous provider key stays in use: %s", error)
            self._problem = str(error)


def _aws_credentials(profile: str) -> AwsCredentials:
    if not is_installed():
        raise StartupError(f"aws_profile: {NEEDS_EXTRA}")
    return AwsCredentials(None if profile == "default" else profile)


class ProviderKeys:
    def __init__(self, settings: Settings) -> None:
        upstreams = {*VENDORS, *([SHARED] if settings.upstream else [])}
        for entry in settings.upstreams:
            upstreams.add(upstream_name(f"/{entry.prefix}") if entry.prefix else entry.api or SHARED)
        sources = key_sources(settings)
        for _, name in sources:
            if name not in upstreams:
                known = ", ".join(sorted(upstreams))
                message = f'a provider key is given for the upstream "{name}", but there are only {known}'
                raise StartupError(message)
        self._keys = {place: ProviderKey(source) for place, source in sources.items()}
        self.any = bool(self._keys)

    def find(self, team: str, upstream_names: tuple[str, ...]) -> ProviderKey | None:
        for holder in team, "":
            for name in upstream_names:
                if key := self._keys.get((holder, name)):
                    return key
        return None

    async def watch(self) -> None:
        in_files = [key for key in self._keys.values() if key.source.file]
        while in_files:
            await asyncio.sleep(POLL_SECONDS)
            for key in in_files:
                key.reload()
