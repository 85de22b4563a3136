"""Chooses the `Target` for a caller's request: its own credential, or a provider key that the proxy holds."""

from collections.abc import Mapping

from proxy.common.background import Spawn
from proxy.common.caller import credential_in
from proxy.common.errors import ProxyError
from proxy.identity.principal import Principal, unauthorized
from proxy.settings.identity import TeamSettings
from proxy.store.owners import Owners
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
    ) -> None:
        self._teams, self._keys, self._owners, self._upstreams = teams, keys, owners, upstreams
        self._in_background = in_background

    async def target(
        self, method: str, route: Route, headers: Mapping[str, str], principal: Principal
    ) -> Target:
        upstreams = self._upstreams
        if principal.is_anonymous and not principal.caller.credential:
            raise unauthorized("send an agent key, or else a provider key of your own")
        if principal.is_anonymous or not (principal.secrets or self._keys.any):
            return upstreams.target(route, headers)
        caller, upstream = principal.caller, upstreams.selection(route)
        key = self._keys.find(caller.team, upstream.names)
        is_isolated = key and principal.secrets  # Without agent keys there are no teams to keep apart.
        tenant = Tenant(caller, self._teams.get(caller.team, _NO_TEAM), self._owners if is_isolated else None)
        await tenant.check_route(method, route)
        plain = upstreams.target(route, headers, own_login=not key)
        target = TenantTarget(plain, route, tenant, principal.secrets, key, self._in_background)
        may_need_no_key = upstream.url or route.destination
        if principal.secrets and not (key or may_need_no_key or credential_in(target.headers)):
            vendor = route.vendor.name
            message = f'this proxy holds no provider key for "{vendor}" (the setting provider_keys)'
            raise ProxyError(500, "no_provider_key", message, retry=False)
        return target
