"""The provider keys that the proxy holds, each bound to one upstream."""

import asyncio
import logging
import os
import re
from pathlib import Path

from proxy.common.errors import ProxyError, StartupError
from proxy.settings import Settings
from proxy.settings.identity import ProviderKeySettings
from proxy.settings.key_sources import check_upstream_names, key_sources
from proxy.tenancy.aws_credentials import NEEDS_EXTRA, AwsCredentials, is_installed

POLL_SECONDS = 0.5

logger = logging.getLogger("callgate")


class ProviderKey:
    def __init__(self, source: ProviderKeySettings) -> None:
        self.source = source
        self.value = self.problem = ""
        self.aws: AwsCredentials | None = None

    @property
    def is_loaded(self) -> bool:
        return bool(self.value or self.aws)

    def load(self) -> None:
        if self.source.aws_profile:
            self.aws = _aws_credentials(self.source.aws_profile)
        else:
            self.value = self._read()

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
            self.load()
        except StartupError as error:
            if str(error) != self.problem:
                fate = "the previous provider key stays in use" if self.is_loaded else "a team lacks its key"
                logger.error("%s: %s", fate, error)
            self.problem = str(error)
        else:
            if self.problem:
                logger.info("the provider key in %s is mended", self.source.file)
            self.problem = ""


def _aws_credentials(profile: str) -> AwsCredentials:
    if not is_installed():
        raise StartupError(f"aws_profile: {NEEDS_EXTRA}")
    return AwsCredentials(None if profile == "default" else profile)


class ProviderKeys:
    def __init__(self, settings: Settings) -> None:
        check_upstream_names(settings)
        self._settings = settings
        self._keys = {place: ProviderKey(source) for place, source in key_sources(settings).items()}
        for key in self._keys.values():
            key.load()
        self.any = bool(self._keys)

    @property
    def problems(self) -> int:
        return sum(bool(key.problem) for key in self._keys.values())

    def follow_teams(self) -> None:
        """Takes up a change of `teams`. A key that cannot be read stops only the requests that need it."""
        known, self._keys = self._keys, {}
        for place, source in key_sources(self._settings).items():
            if not (key := known.get(place)) or key.source != source:
                key = ProviderKey(source)
                key.reload()
            self._keys[place] = key
        self.any = bool(self._keys)

    def find(self, team: str, upstream_names: tuple[str, ...]) -> ProviderKey | None:
        for holder in team, "":
            for name in upstream_names:
                if key := self._keys.get((holder, name)):
                    if not key.is_loaded:  # The organisation's key would reach another account's data.
                        message = (
                            f'the provider key of the team "{team}" cannot be read. See the proxy\'s output'
                        )
                        raise ProxyError(503, "team_key_faulty", message)
                    return key
        return None

    async def watch(self) -> None:
        while self._keys or self._settings.config:
            await asyncio.sleep(POLL_SECONDS)
            for key in self._keys.values():
                if key.source.file:
                    key.reload()
