"""OIDC and Kubernetes service-account tokens. Imported only where an issuer is set up."""

import asyncio
import re
import time
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any

import jwt
from msgspec.structs import replace

from policy.types import Json, Subject
from proxy.common.errors import ProxyError
from proxy.common.jsontext import member, string
from proxy.identity.jwks import KeySet
from proxy.identity.principal import Principal, are_names, identified, unauthorized
from proxy.settings import Settings
from proxy.settings.identity import IssuerSettings
from proxy.transport.upstream import Upstreams

CLOCK_SKEW = 60  # Seconds by which a token may seem to come from the future. Its expiry gets none.
_RSA = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]
_SERVICE_ACCOUNT = re.compile(r"system:serviceaccount:([^:/]+):([^:/]+)")


class Issuers:
    def __init__(self, settings: Settings, upstreams: Upstreams) -> None:
        self._teams = settings.teams
        self._issuers = [(each, KeySet(each, upstreams, self._changed)) for each in settings.identity.issuers]
        self.listeners: list[Callable[[], None]] = []  # Called when an issuer's keys change.

    def _changed(self) -> None:
        for listener in self.listeners:
            listener()

    async def watch(self) -> None:
        await asyncio.gather(*(keys.watch() for _, keys in self._issuers))

    def knows(self, token: str) -> bool:
        """Whether the token's `iss` is a configured issuer. Any other may be the caller's provider key."""
        return bool(self._claimed_by(token))

    def _claimed_by(self, token: str) -> list[tuple[IssuerSettings, KeySet]]:
        try:
            jwt.get_unverified_header(token)  # Raises for a key id that is not text.
            claimed = jwt.decode(token, options={"verify_signature": False}).get("iss")
        except (jwt.PyJWTError, RecursionError):
            return []
        return [(issuer, keys) for issuer, keys in self._issuers if issuer.url == claimed]

    async def principal(self, token: str) -> Principal:
        """Verifies a token. Two clusters may share an issuer URL, so the first issuer that accepts wins."""
        refusals = []
        for issuer, keys in self._claimed_by(token):
            try:
                return self._principal_of(issuer, await verified_claims(token, issuer, keys))
            except ProxyError as refusal:
                refusals.append(refusal)
        raise max(refusals, key=lambda refusal: refusal.status)

    def _principal_of(self, issuer: IssuerSettings, claims: Json) -> Principal:
        for name, globs in issuer.require.items():
            if not any(
                fnmatchcase(value, glob) for value in texts_of(claim_at(claims, name)) for glob in globs
            ):
                raise unauthorized(f'the token\'s claim "{name}" is not one that is required')
        if issuer.kind == "kubernetes":
            agent, team = self._workload(issuer, string(claims.get("sub")))
        else:
            agent = string(claim_at(claims, issuer.agent_claim))
            team = _one_name(claims, issuer.team_claim) or issuer.team
        subject = Subject()
        if name := _one_name(claims, issuer.subject_claim):
            subject = Subject(name, texts_of(claim_at(claims, issuer.groups_claim)), verified=True)
        if not agent or (issuer.team_claim and not team):
            raise unauthorized(
                f'the token has no text in "{issuer.team_claim if agent else issuer.agent_claim}"'
            )
        if not (are_names(agent) and are_names(team) and are_names(subject.id, subject.groups)):
            raise unauthorized("the token's names are too long, too many or not printable")
        return Principal(
            replace(identified(f"{issuer.name}:{agent}", team, subject), claims=claims),
            expires=float(claims["exp"]),
            names_subjects=issuer.names_subjects and not subject.id,
            may_observe=issuer.may_observe,
        )

    def _workload(self, issuer: IssuerSettings, name: str) -> tuple[str, str]:
        if not (account := _SERVICE_ACCOUNT.fullmatch(name)):
            raise unauthorized("the token is not a service account's")
        namespace = account[1]
        teams = (
            team
            for team, settings in self._teams.items()
            if any(fnmatchcase(namespace, glob) for glob in settings.namespaces)
        )
        # Any pod can get a token for any audience, so its namespace must also belong to a team.
        if not (team := next(teams, issuer.team)):
            raise ProxyError(403, "no_team", f'the namespace "{namespace}" belongs to no team')
        return f"{namespace}/{account[2]}", team


async def verified_claims(token: str, issuer: IssuerSettings, keys: KeySet) -> Json:
    problem = "no key of its issuer has signed it"
    for key in await keys.find(jwt.get_unverified_header(token).get("kid")):
        try:
            claims = jwt.decode(
                token,
                key.key,
                algorithms=_RSA if key.key_type == "RSA" else [key.algorithm_name],
                issuer=issuer.url,
                audience=issuer.audience,
                leeway=CLOCK_SKEW,
                options={"require": ["exp"]},
            )
            if float(claims["exp"]) > time.time():
                return claims
            problem = "it has expired"
        except (jwt.InvalidSignatureError, jwt.InvalidAlgorithmError):
            continue
        except (jwt.PyJWTError, TypeError, OverflowError) as error:
            problem = str(error)
    raise unauthorized(f"the token is refused: {problem}")


def claim_at(claims: Json, name: str | None) -> Any:
    """Looks a claim up by its name, or else by a dotted path such as `act.sub`."""
    if not name or name in claims:
        return claims.get(name or "")
    value: Any = claims
    for step in name.split("."):
        value = member(value, step)
    return value


def _one_name(claims: Json, name: str | None) -> str:
    """ "" if the claim is absent. A malformed claim is refused, or it would escape its team's rules."""
    if (value := claim_at(claims, name)) in (None, []):
        return ""
    if len(texts := texts_of(value)) != 1:
        raise unauthorized(f'the token\'s claim "{name}" must hold one name')
    return texts[0]


def texts_of(value: Any) -> tuple[str, ...]:
    values = value if isinstance(value, list) else [value]
    return tuple(
        str(v).lower() if isinstance(v, bool) else str(v) for v in values if isinstance(v, str | int)
    )
