"""Admits or refuses each request by its credential, and finds for whom the agent acts."""

import re
import time
from collections.abc import Collection
from typing import TYPE_CHECKING

from aiohttp import web
from msgspec.structs import replace

from policy.types import Subject
from proxy.common.caller import (
    CREDENTIAL_PARAMETERS,
    GROUPS_HEADER,
    KEY_HEADER,
    SUBJECT_HEADER,
    Caller,
    credential_in,
)
from proxy.common.errors import Failure
from proxy.identity.key_cache import Roster
from proxy.identity.principal import MAX_GROUPS, MAX_NAME, Badge, are_names, unauthorized
from proxy.settings.identity import IdentitySettings
from proxy.store.keys import PREFIX, unlisted
from proxy.store.usage import Usage

if TYPE_CHECKING:
    from proxy.identity.oidc import Issuers

MAX_BADGES = 32_768  # Kept in memory.

AGENT_KEY = re.compile(rf"(?<![\w-]){PREFIX}[\w-]{{20,}}")  # Also one that was cut or mistyped.
_TOKEN = re.compile(r"(?<![\w.-])[\w-]+\.[\w-]+\.[\w-]*(?![\w.-])")


class Door:
    def __init__(
        self,
        settings: IdentitySettings,
        teams: Collection[str],
        roster: Roster,
        issuers: "Issuers | None",
        usage: Usage,
        *,
        is_private: bool,
    ) -> None:
        self._settings, self._roster, self._issuers, self._usage = settings, roster, issuers, usage
        self._teams = teams
        self._is_private = is_private  # The proxy of one `callgate run`, whose agent needs no key.
        self._badges: dict[str, Badge] = {}
        self.is_guarded = False
        self.changes = 0  # Grows whenever callers that were let in may have become unwelcome.
        self.refuse_if_suspended = roster.refuse_if_suspended
        roster.listeners.append(self._forget)
        if issuers:
            issuers.listeners.append(self._forget)

    def _forget(self) -> None:
        set_up = bool(self._settings.required or self._issuers or self._roster.has_keys)
        self.is_guarded = set_up and not self._is_private
        self._badges = {}  # A new one, so that a look-up which began before the change lands in the old.
        self.changes += 1

    async def admit(self, request: web.BaseRequest) -> Badge:
        headers = request.headers
        shown = credential_in(headers)
        if KEY_HEADER in headers:
            shown = f"{headers[KEY_HEADER]} {shown}"
        if self.is_guarded or PREFIX in shown or KEY_HEADER in headers or self._issuers:
            badge = await self._badge(shown) or self._without_key(request, shown)
        else:
            badge = _unguarded(shown)
        if "?" in (url := request.raw_path) or PREFIX in url:
            badge = _with_key_in_url(request, badge)
        if SUBJECT_HEADER in headers or GROUPS_HEADER in headers:
            if not badge.names_subjects:
                raise Failure(403, "subject_not_permitted", f"this caller may not send {SUBJECT_HEADER}")
            groups = filter(None, map(str.strip, ",".join(headers.getall(GROUPS_HEADER, ())).split(",")))
            return self.acting_for(badge, headers.get(SUBJECT_HEADER, ""), tuple(groups))
        self.refuse_if_suspended(badge.caller)
        return badge

    def acting_for(self, badge: Badge, name: str, groups: tuple[str, ...] = ()) -> Badge:
        """Takes the caller's word for its subject, if its key permits that and none is named yet."""
        if not badge.names_subjects:
            return badge
        if not are_names(name, groups):
            limits = f"printable names of up to {MAX_NAME} characters, and up to {MAX_GROUPS} groups"
            raise Failure(400, "invalid_subject", f"a subject has {limits}")
        caller = replace(badge.caller, subject=Subject(name, groups))
        self.refuse_if_suspended(caller)
        return replace(badge, caller=caller, names_subjects=not name)

    async def recheck(self, badge: Badge) -> None:
        """Raises what a new request would get. A token that runs out in mid-stream may finish."""
        self.refuse_if_suspended(badge.caller)
        if badge.secrets and (key := badge.secrets[0]).startswith(PREFIX) and key not in self._badges:
            await self._roster.badge(key)

    async def _badge(self, shown: str) -> Badge | None:
        """None if no agent key and no token of a known issuer is shown."""
        # The first key may be shown before the roster has heard that there are any.
        if (self.is_guarded or PREFIX in shown) and self._roster.is_stale:
            await self._roster.catch_up()
        badges = self._badges
        badge = badges.get(shown)
        if badge is None or badge.expires <= time.time():
            if (badge := await self._verified(shown)) is None:
                return None
            if len(badges) >= MAX_BADGES:
                badges.clear()
            badges[shown] = badge
        return badge

    async def _verified(self, shown: str) -> Badge | None:
        keys, issuers = AGENT_KEY.findall(shown), self._issuers
        tokens = list(filter(issuers.knows, _TOKEN.findall(shown)[:4])) if issuers else []
        if keys:
            badge = await self._roster.badge(keys[0])
        elif issuers and tokens:
            badge = await issuers.badge(tokens[0])
        else:
            return None
        if unlisted(team := badge.caller.team, self._teams):  # The other teams' names are not for strangers.
            raise Failure(
                403, "unknown_team", f'the team "{team}" is not under `teams` in the proxy\'s config'
            )
        return replace(badge, secrets=(*keys, *tokens))

    def _without_key(self, request: web.BaseRequest, shown: str) -> Badge:
        headers = request.headers
        if not (self.is_guarded or KEY_HEADER in headers):
            return _unguarded(shown)
        if not self._settings.admit_unknown or KEY_HEADER in headers:
            raise unauthorized("this proxy needs an agent key, or a token of an issuer that it knows")
        if any(map(AGENT_KEY.search, headers.values())):
            raise unauthorized(f"send the agent key as the API key, or in {KEY_HEADER}")
        caller = Caller(shown)
        self._usage.note_unknown(caller.fingerprint, request.remote or "", headers.get("User-Agent", ""))
        return Badge(caller, is_stranger=True)


def _unguarded(credential: str) -> Badge:
    return Badge(Caller(credential), names_subjects=True, may_observe=True)


def _with_key_in_url(request: web.BaseRequest, badge: Badge) -> Badge:
    """Some providers take their key in the query. It then tells callers apart like any other."""
    url = request.raw_path
    if AGENT_KEY.search(url) or any(secret in url for secret in badge.secrets):
        raise Failure(400, "key_in_url", "the URL holds an agent key or token. Send it only in a header")
    keys = [request.query[name] for name in CREDENTIAL_PARAMETERS if "key=" in url and name in request.query]
    if keys and not badge.secrets:
        return replace(badge, caller=Caller(" ".join([badge.caller.credential, *keys])))
    return badge
