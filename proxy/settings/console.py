"""The `console:` and `webhooks:` sections of the config file."""

from msgspec import Struct

from proxy.common.addresses import is_web_address


class ConsoleSettings(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    enabled: bool = True  # Whether `callgate serve` starts the console.
    host: str | None = None  # None means the proxy's `host`.
    url: str | None = None  # As people reach it, such as through an ingress.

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
