"""The `console:` and `webhooks:` sections of the config file."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from proxy.common.addresses import is_web_address
from proxy.settings.identity import Name, check_key_source


class GroupRole(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    group: Annotated[str, Meta(min_length=1)]  # Exactly as the provider spells it.
    role: Literal["viewer", "approver", "admin"]
    teams: Annotated[tuple[Name, ...], Meta(min_length=1)] | None = None  # None means every team.


class OidcSettings(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    issuer: str
    client_id: Annotated[str, Meta(min_length=1)]
    client_secret_file: str | None = None  # With neither, the client is a public one.
    client_secret_env: str | None = None
    roles: Annotated[tuple[GroupRole, ...], Meta(min_length=1)]
    scopes: tuple[str, ...] = ("email", "profile")  # Besides `openid`.
    name_claim: str = "email"
    groups_claim: str = "groups"
    ca_bundle: str | None = None
    session_hours: Annotated[float, Meta(gt=0, le=168)] = 8

    def __post_init__(self) -> None:
        try:
            check_key_source(self.issuer)
        except ValueError:
            raise ValueError("the issuer is an https:// URL") from None
        if self.client_secret_file and self.client_secret_env:
            raise ValueError('give "client_secret_file" or "client_secret_env", not both')


class ConsoleSettings(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    enabled: bool = True  # Whether `callgate serve` starts the console.
    host: str | None = None  # None means the proxy's `host`.
    url: str | None = None  # As people reach it, such as through an ingress.
    oidc: OidcSettings | None = None

    def __post_init__(self) -> None:
        if self.url is None:
            return
        if not is_web_address(self.url) or self.url.rstrip("/").count("/") > 2 or set(self.url) & set("@?#"):
            raise ValueError("the console's url is a bare address such as https://callgate.example.com")


class WebhookSettings(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    url: str | None = None
    url_env: str | None = None  # A variable that holds the URL, since a Slack webhook's URL is a secret.
    teams: tuple[str, ...] = ()  # All, if none is named.

    def __post_init__(self) -> None:
        if (self.url is None) == (self.url_env is None):
            raise ValueError('a webhook needs either "url" or "url_env"')
        if self.url is not None and not is_web_address(self.url):
            raise ValueError("a webhook's url starts with https:// or http://")
