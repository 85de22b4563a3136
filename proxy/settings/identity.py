"""The config file's sections on callers, teams, provider keys and TLS."""

from ipaddress import ip_address
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct

Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9._@-]*$")]


class ProviderKeySettings(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    env: str | None = None
    file: str | None = None  # Read again when it changes.
    aws_profile: str | None = None  # Signs for AWS instead. "default" is what the environment gives.
    header: Literal["authorization", "x-api-key", "api-key"] | None = None  # None is the vendor's usual.

    def __post_init__(self) -> None:
        if sum(map(bool, (self.env, self.file, self.aws_profile))) != 1:
            raise ValueError('give either "env", the name of a variable, or "file", or "aws_profile"')


class TeamSettings(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    provider_keys: dict[str, ProviderKeySettings] = {}  # By upstream. These come before the organisation's.
    models: tuple[str, ...] | None = None  # Globs. None allows all.
    namespaces: tuple[str, ...] = ()  # Globs of Kubernetes namespaces.
    policy: str | None = None
    resources: tuple[str, ...] = ()  # Globs of ids at the provider that were not made through the proxy.


class IssuerSettings(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    name: Name  # The prefix of its agents' names.
    url: str  # The tokens' `iss`.
    audience: Annotated[str, Meta(min_length=1)]
    kind: Literal["oidc", "kubernetes"] = "oidc"
    jwks_url: str | None = None  # None is found by OpenID discovery.
    jwks_file: str | None = None
    ca_bundle: str | None = None
    token_file: str | None = None  # A bearer token for `jwks_url`, as the Kubernetes API wants.
    refresh_seconds: Annotated[float, Meta(gt=0, le=3600)] = 300
    require: dict[str, tuple[str, ...]] = {}  # By claim: globs, one of which the claim must match.
    agent_claim: str = "sub"
    team: str = ""  # Where no claim or namespace names one.
    team_claim: str | None = None
    subject_claim: str | None = None
    groups_claim: str = "groups"
    names_subjects: bool = False
    may_observe: bool = False

    def __post_init__(self) -> None:
        if self.jwks_url and self.jwks_file:
            raise ValueError('give "jwks_url" or "jwks_file", not both')
        if self.token_file and not self.jwks_url:
            raise ValueError('"token_file" needs "jwks_url", the one address that the token is sent to')
        if not self.jwks_file:
            check_key_source(self.jwks_url or self.url)


class IdentitySettings(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    required: bool = False  # Even before the first key is minted.
    admit_unknown: bool = False
    issuers: tuple[IssuerSettings, ...] = ()

    def __post_init__(self) -> None:
        if len({issuer.name for issuer in self.issuers}) < len(self.issuers):
            raise ValueError("two issuers have the same name")


class TlsSettings(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    certificate: str  # PEM, with its chain. Both are read again when they change.
    key: str


def check_key_source(url: str) -> str:
    parts = urlsplit(url)
    try:
        is_local = parts.hostname == "localhost" or ip_address(parts.hostname or "").is_loopback
    except ValueError:
        is_local = False
    if not parts.hostname or parts.scheme not in (("https", "http") if is_local else ("https",)):
        raise ValueError("an issuer's keys must come from an https:// URL, or from jwks_file")
    return url
