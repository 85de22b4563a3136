"""Authenticates each request by its credential, and finds the subject for whom the agent acts."""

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
from proxy.common.errors import ProxyError
from proxy.identity.key_cache import KeyCache
from proxy.identity.principal import MAX_GROUPS, MAX_NAME, CallerRefused, Principal, are_names, unauthorized
from proxy.settings.identity import IdentitySettings
from proxy.store.keys import PREFIX, unlisted
from proxy.store.usage import Usage

if TYPE_CHECKING:
    from proxy.identity.oidc import Issuers

MAX_PRINCIPALS = 32_768  # Kept in memory.

AGENT_KEY = re.compile(rf"(?<![\w-]){PREFIX}[\w-]{{20,}}")  # Also one that was cut or mistyped.
_TOKEN = re.compile(r"(?<![\w.-])[\w-]+\.[\w-]+\.[\w-]*(?![\w.-])")


class Authenticator:
    def __init__(
        self,
        settings: IdentitySettings,
        teams: Collection[str],
        key_cache: KeyCache,
        issuers: "Issuers | None",
        usage: Usage,
        *,
        is_private: bool,
    ) -> None:
        self._settings, self._key_cache, self._issuers, self._usage = settings, key_cache, issuers, usage
        self._teams = teams
        self._is_private = is_private  # The proxy of one `callgate run`, whose agent needs no key.
        self._principals: dict[str, Principal] = {}
        self.is_guarded = False
        self.changes = 0  # Incremented when keys, suspensions or teams change. See `recheck`.
        self.refuse_if_suspended = key_cache.refuse_if_suspended
        key_cache.listeners.append(self.invalidate)
        if issuers:
            issuers.listeners.append(self.invalidate)

    def invalidate(self) -> None:
        set_up = bool(self._settings.required or self._issuers or self._key_cache.has_keys)
        self.is_guarded = set_up and not self._is_private
        self._principals = {}  # Not `clear()`: a look-up in flight must write to the old dict.
        self.changes += 1

    async def authenticate(self, request: web.BaseRequest, proxy_login: str = "") -> Principal:
        headers = request.headers
        credentials = credential_in(headers)
        if proxy_login:  # It outranks the usual headers, where a hard-coded client has a key of its own.
            credentials = f"{proxy_login} {credentials}"
        if KEY_HEADER in headers:
            credentials = f"{headers[KEY_HEADER]} {credentials}"
        if self.is_guarded or PREFIX in credentials or KEY_HEADER in headers or self._issuers:
            principal = await self._principal(credentials) or self._without_key(request, credentials)
        else:
            principal = _unguarded(credentials)
        if "?" in (url := request.raw_path) or PREFIX in url:
            principal = _with_key_in_url(request, principal)
        if SUBJECT_HEADER in headers or GROUPS_HEADER in headers:
            if not principal.names_subjects:
                message = f"this caller may not send {SUBJECT_HEADER}"
                raise CallerRefused(403, "subject_not_permitted", message, principal.caller)
            groups = filter(None, map(str.strip, ",".join(headers.getall(GROUPS_HEADER, ())).split(",")))
            return self.acting_for(principal, headers.get(SUBJECT_HEADER, ""), tuple(groups))
        self.refuse_if_suspended(principal.caller)
        return principal

    def acting_for(self, principal: Principal, name: str, groups: tuple[str, ...] = ()) -> Principal:
        """Sets the subject that the caller names, if its key permits that and none is set yet."""
        if not principal.names_subjects:
            return principal
        if not are_names(name, groups):
            limits = f"printable names of up to {MAX_NAME} characters, and up to {MAX_GROUPS} groups"
            raise ProxyError(400, "invalid_subject", f"a subject has {limits}")
        caller = replace(principal.caller, subject=Subject(name, groups))
        self.refuse_if_suspended(caller)
        return replace(principal, caller=caller, names_subjects=not name)

    async def recheck(self, principal: Principal) -> None:
        """Raises ProxyError if the key is revoked or the caller suspended. Token expiry is not checked."""
        self.refuse_if_suspended(principal.caller)
        self._refuse_if_unlisted(principal.caller)
        key = principal.secrets[0] if principal.secrets else ""
        if key.startswith(PREFIX) and key not in self._principals:
            await self._key_cache.principal(key)

    async def _principal(self, credentials: str) -> Principal | None:
        """None if no agent key and no token of a known issuer is shown."""
        # The first key may be presented before `KeyCache` has seen that any exist.
        if (self.is_guarded or PREFIX in credentials) and self._key_cache.is_stale:
            await self._key_cache.catch_up()
        principals = self._principals
        principal = principals.get(credentials)
        if principal is None or principal.expires <= time.time():
            if (principal := await self._verified(credentials)) is None:
                return None
            if len(principals) >= MAX_PRINCIPALS:
                principals.clear()
            principals[credentials] = principal
        return principal

    async def _verified(self, credentials: str) -> Principal | None:
        keys, issuers = AGENT_KEY.findall(credentials), self._issuers
        tokens = list(filter(issuers.knows, _TOKEN.findall(credentials)[:4])) if issuers else []
        if keys:
            principal = await self._key_cache.principal(keys[0])
        elif issuers and tokens:
            principal = await issuers.principal(tokens[0])
        else:
            return None
        self._refuse_if_unlisted(principal.caller)
        return replace(principal, secrets=(*keys, *tokens))

    def _refuse_if_unlisted(self, caller: Caller) -> None:
        if unlisted(caller.team, self._teams):  # Its message is not used, because it names other teams.
            message = f'the team "{caller.team}" is not under `teams` in the proxy\'s config'
            raise CallerRefused(403, "unknown_team", message, caller)

    def _without_key(self, request: web.BaseRequest, credentials: str) -> Principal:
        headers = request.headers
        if not (self.is_guarded or KEY_HEADER in headers):
            return _unguarded(credentials)
        if not self._settings.admit_unknown or KEY_HEADER in headers:
            raise unauthorized("this proxy needs an agent key, or a token of an issuer that it knows")
        if any(map(AGENT_KEY.search, headers.values())):
            raise unauthorized(f"send the agent key as the API key, or in {KEY_HEADER}")
        caller = Caller(credentials)
        self._usage.note_unknown(caller.fingerprint, request.remote or "", headers.get("User-Agent", ""))
        return Principal(caller, is_anonymous=True)


def _unguarded(credential: str) -> Principal:
    return Principal(Caller(credential), names_subjects=True, may_observe=True)


def _with_key_in_url(request: web.BaseRequest, principal: Principal) -> Principal:
    """Some providers take their key in the query. It then tells callers apart like any other."""
    url = request.raw_path
    if AGENT_KEY.search(url) or any(secret in url for secret in principal.secrets):
        raise ProxyError(400, "key_in_url", "the URL holds an agent key or token. Send it only in a header")
    keys = [request.query[name] for name in CREDENTIAL_PARAMETERS if "key=" in url and name in request.query]
    if keys and not principal.secrets:
        return replace(principal, caller=Caller(" ".join([principal.caller.credential, *keys])))
    return principal
