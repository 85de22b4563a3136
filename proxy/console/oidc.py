"""Sign-in through an OpenID Connect provider: the authorization code flow, with PKCE.

The browser keeps the PKCE verifier, in storage that is private to the console's origin. The state and the
nonce are digests of it. So a sign-in can end only in the browser that began it, and on any replica.
"""

import base64
import os
import secrets
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from hashlib import sha256
from pathlib import Path
from urllib.parse import quote_plus

from yarl import URL

from policy.types import Json
from proxy.common.background import running
from proxy.common.errors import ProxyError
from proxy.common.jsontext import member, string
from proxy.identity.jwks import FETCH_ERRORS, KeySet
from proxy.identity.oidc import claim_at, texts_of, verified_claims
from proxy.identity.principal import are_names
from proxy.settings import Settings
from proxy.settings.console import OidcSettings
from proxy.settings.identity import IssuerSettings, check_key_source
from proxy.store import Store
from proxy.store.logins import EVERY_TEAM, Login, LoginError, Role
from proxy.store.oidc_sessions import OidcSessions
from proxy.transport.upstream import Upstreams

PREFIX = "oidc:"  # No named login has a colon, so the log never takes one person for another.
MAX_OPEN_SIGN_INS = 32  # Anyone may start one, and each makes requests to the provider.


class OidcSignIn:
    def __init__(self, settings: OidcSettings, upstreams: Upstreams, sessions: OidcSessions) -> None:
        self.settings, self.sessions = settings, sessions
        self._issuer = IssuerSettings(
            name="console", url=settings.issuer, audience=settings.client_id, ca_bundle=settings.ca_bundle
        )
        self.keys = KeySet(self._issuer, upstreams, lambda: None)
        self._open = 0

    async def begin(self, origin: str) -> tuple[str, str]:
        """The provider's page to send the browser to, and the verifier that the browser is to keep."""
        verifier = secrets.token_urlsafe(48)
        async with self._provider() as metadata:
            url = URL(_endpoint(metadata, "authorization_endpoint")).update_query(
                response_type="code",
                client_id=self.settings.client_id,
                redirect_uri=f"{origin}/login",
                scope=" ".join(dict.fromkeys(("openid", *self.settings.scopes))),
                state=_digest(f"state {verifier}"),
                nonce=_digest(f"nonce {verifier}"),
                code_challenge=_digest(verifier),
                code_challenge_method="S256",
            )
        return str(url), verifier

    async def finish(self, answer: Mapping[str, str], origin: str, session: str, address: str) -> None:
        """Begins the session. `answer` is the query that the browser came back with, and its verifier."""
        verifier = answer.get("verifier", "")
        if not verifier or answer["state"] != _digest(f"state {verifier}"):
            raise LoginError("This sign-in was not begun in this browser, or is over. Try again.")
        if answer.get("iss", self.settings.issuer) != self.settings.issuer:
            raise LoginError("The answer came from another identity provider.")
        if "error" in answer:
            raise LoginError(
                f"The identity provider refused: {answer.get('error_description') or answer['error']}"
            )
        async with self._provider() as metadata:
            claims = await self._claims(metadata, answer.get("code", ""), verifier, origin)
        name = PREFIX + self._name_in(claims)
        own = texts_of(claim_at(claims, self.settings.groups_claim))
        groups = sorted({entry.group for entry in self.settings.roles}.intersection(own))
        if not groups:
            raise LoginError(
                f"{name} has no role here: console.oidc.roles names none of the {len(own)} groups "
                f'in the claim "{self.settings.groups_claim}".'
            )
        detail = {"address": address, "subject": claims["sub"], "roles": self._login(name, groups).describe()}
        await self.sessions.begin(session, name, groups, detail)

    async def login_of(self, session: str) -> Login | None:
        """Roles are worked out for each request, so a change to the mapping also binds open sessions."""
        found = await self.sessions.find(session)
        login = self._login(*found) if found else None
        return login if login and login.roles else None

    def _login(self, name: str, groups: list[str]) -> Login:
        roles: dict[str, Role] = {}
        for entry in self.settings.roles:
            for team in (entry.teams or [EVERY_TEAM]) if entry.group in groups else ():
                roles[team] = max(Role[entry.role], roles.get(team, Role.viewer))
        return Login(name, roles)

    def _name_in(self, claims: Json) -> str:
        """An address that the provider says is unverified may be anyone's."""
        claim = self.settings.name_claim
        is_unverified = claim == "email" and claims.get("email_verified") in (False, "false")
        name = "" if is_unverified else string(claim_at(claims, claim))
        if not are_names(name := name or claims["sub"]):
            raise LoginError("The name that the identity provider gives is too long, or not printable.")
        return name

    @asynccontextmanager
    async def _provider(self) -> AsyncIterator[Json]:
        """Yields the provider's metadata, and turns what goes wrong with the provider into LoginError."""
        if self._open >= MAX_OPEN_SIGN_INS:
            raise LoginError("Too many sign-ins are under way. Try again.")
        self._open += 1
        try:
            metadata = await self.keys.discover()
            if (named := member(metadata, "issuer")) != self.settings.issuer:
                raise ValueError(f"it calls itself {named}, and console.oidc.issuer must say exactly that")
            yield metadata
        except (*FETCH_ERRORS, ProxyError) as error:
            cause = str(error).removeprefix("callgate: ").strip() or "it does not answer"
            raise LoginError(f"Sign-in with the identity provider failed: {cause}") from None
        finally:
            self._open -= 1

    async def _claims(self, metadata: Json, code: str, verifier: str, origin: str) -> Json:
        client = self.settings.client_id
        form = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
        form |= {"client_id": client, "redirect_uri": f"{origin}/login"}
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        methods = texts_of(metadata.get("token_endpoint_auth_methods_supported") or "client_secret_basic")
        if (secret := self._secret()) and "client_secret_basic" in methods:
            pair = f"{quote_plus(client)}:{quote_plus(secret)}"
            headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        elif secret:
            form["client_secret"] = secret
        tokens = await self.keys.fetch_json(_endpoint(metadata, "token_endpoint"), headers, form)
        if (id_token := string(member(tokens, "id_token"))).count(".") != 2:
            raise ValueError("it gave no signed ID token")
        claims = await verified_claims(id_token, self._issuer, self.keys)
        if claims.get("nonce") != _digest(f"nonce {verifier}") or claims.get("azp", client) != client:
            raise ValueError("its ID token was made for another sign-in")
        if not string(claims.get("sub")):
            raise ValueError("its ID token names no subject")
        wanted = (self.settings.name_claim, self.settings.groups_claim)
        if "userinfo_endpoint" not in metadata or all(claim_at(claims, name) is not None for name in wanted):
            return claims
        bearer = {"Authorization": f"Bearer {string(tokens.get('access_token'))}"}
        more = await self.keys.fetch_json(_endpoint(metadata, "userinfo_endpoint"), bearer)
        if member(more, "sub") != claims["sub"]:
            raise ValueError("its user info is about another subject")
        return {**more, **claims}

    def _secret(self) -> str:
        """Read for each sign-in, so that it can be rotated."""
        file, variable = self.settings.client_secret_file, self.settings.client_secret_env
        secret = (Path(file).read_text("utf-8-sig") if file else os.environ.get(variable or "", "")).strip()
        if (file or variable) and not secret:
            raise ValueError(f"the client secret in {file or variable} is empty or not set")
        return secret


@asynccontextmanager
async def oidc_sign_in(settings: Settings, store: Store) -> AsyncIterator[OidcSignIn | None]:
    if not (oidc := settings.console.oidc):
        yield None
        return
    upstreams = Upstreams(settings)
    sessions = await OidcSessions.open(store, f"{oidc.issuer} {oidc.client_id}", oidc.session_hours * 3600)
    async with upstreams.session:
        sign_in = OidcSignIn(oidc, upstreams, sessions)
        async with running(sign_in.keys.watch()):
            yield sign_in


def _endpoint(metadata: Json, name: str) -> str:
    try:
        return check_key_source(string(metadata.get(name)))
    except ValueError:
        raise ValueError(f"its {name} is not an https:// URL") from None


def _digest(text: str) -> str:
    return base64.urlsafe_b64encode(sha256(text.encode()).digest()).decode().rstrip("=")
