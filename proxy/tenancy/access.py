"""Chooses the `Target` for a caller's request: its own credential, or a provider key that the proxy holds."""

import time
from collections.abc import Mapping

from aiohttp import hdrs, web

from proxy.common.background import Spawn
from proxy.common.caller import credential_in
from proxy.common.errors import ProxyError
from proxy.common.sigv4 import signature_in
from proxy.identity.principal import Principal, unauthorized
from proxy.settings.identity import TeamSettings
from proxy.store.owners import Owners
from proxy.tenancy.aws_signing import AgentSigner, LentSigner, OwnIdentities, SignedRequest
from proxy.tenancy.provider_keys import ProviderKeys
from proxy.tenancy.target import TenantTarget
from proxy.tenancy.tenant import Tenant
from proxy.transport.routes import Route
from proxy.transport.upstream import Target, Upstreams

_NO_TEAM = TeamSettings()


class Access:
    def __init__(
        self,
        teams: Mapping[str, TeamSettings],
        keys: ProviderKeys,
        owners: Owners,
        upstreams: Upstreams,
        in_background: Spawn,
        *,
        is_private: bool,
    ) -> None:
        self._teams, self._keys, self._owners, self._upstreams = teams, keys, owners, upstreams
        self._in_background, self._is_private = in_background, is_private
        self._aws_identities = OwnIdentities(is_private=is_private)

    async def target(
        self, request: web.BaseRequest, route: Route, principal: Principal, signed_body: bytes = b""
    ) -> Target:
        headers = request.headers
        target = await self._with_key(request.method, route, headers, principal)
        if not target.holds_key and (signature := signature_in(target.headers.get(hdrs.AUTHORIZATION, ""))):
            sent = SignedRequest(request.method, route.target, headers, signed_body, signature, time.time())
            # Only the agent of a run has the login that a request with a destination needs.
            is_own_agent = self._is_private and route.destination is not None
            target.signer = AgentSigner(self._aws_identities, sent, is_own_agent=is_own_agent)
        return target

    async def _with_key(
        self, method: str, route: Route, headers: Mapping[str, str], principal: Principal
    ) -> Target:
        upstreams = self._upstreams
        if principal.is_anonymous and not principal.caller.credential:
            raise unauthorized("send an agent key, or else a provider key of your own")
        if principal.is_anonymous or not (principal.secrets or self._keys.any):
            return upstreams.target(route, headers)
        caller, upstream = principal.caller, upstreams.selection(route)
        key = self._keys.find(caller.team, upstream.names)
        if key and key.aws and not (principal.secrets or (self._is_private and route.destination)):
            if not caller.credential:
                raise unauthorized("this proxy lends its AWS credentials only to a caller with an agent key")
            key = None
        is_isolated = key and principal.secrets  # Without agent keys there are no teams to keep apart.
        tenant = Tenant(caller, self._teams.get(caller.team, _NO_TEAM), self._owners if is_isolated else None)
        await tenant.check_route(method, route)
        plain = upstreams.target(route, headers, own_login=not key)
        target = TenantTarget(plain, route, tenant, principal.secrets, key, self._in_background)
        if key and key.aws:
            signature = signature_in(headers.get(hdrs.AUTHORIZATION, ""))
            target.signer = LentSigner(key.aws, signature.region if signature else "")
        may_need_no_key = upstream.url or route.destination
        if principal.secrets and not (key or may_need_no_key or credential_in(target.headers)):
            vendor = route.vendor.name
            message = f'this proxy holds no provider key for "{vendor}" (the setting provider_keys)'
            raise ProxyError(500, "no_provider_key", message, retry=False)
        return target
