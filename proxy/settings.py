"""The config file. Command-line options and CALLGATE_* variables override it."""

from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Meta, Struct

from policy import yamlfile
from policy.types import Mode
from proxy.console.settings import ConsoleSettings, WebhookSettings
from proxy.store.records import LogSettings

Port = Annotated[int, Meta(ge=0, le=65535)]
Seconds = Annotated[float, Meta(gt=0)]


def check_url(url: str) -> str:
    """Raises ValueError without quoting the URL, which may hold a password."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("an upstream is a base URL such as https://api.openai.com/v1")
    return url


class UpstreamSettings(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    url: str
    api: Literal["openai", "chat", "responses", "anthropic"] | None = None
    prefix: str | None = None  # Chosen by the start of the path, which is then taken off.

    def __post_init__(self) -> None:
        check_url(self.url)
        if self.prefix is not None and not self.prefix.strip("/"):
            raise ValueError('a prefix is a path such as "/local"')


class Settings(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    host: str = "127.0.0.1"
    port: Port = 8787
    console_port: Port | None = None  # None is 8788, or any free port if that is taken.
    workers: Annotated[int, Meta(ge=1, le=256)] = 1
    upstream: str | None = None
    upstreams: tuple[UpstreamSettings, ...] = ()
    ca_bundle: str | None = None
    provider_timeout: Seconds = 900  # Of silence. The SDKs give up after 600.
    policy: str | None = None
    mode: Mode = Mode.ENFORCE
    workspace: str | None = None
    store: str | None = None
    log: LogSettings = LogSettings()
    console: ConsoleSettings = ConsoleSettings()
    webhooks: tuple[WebhookSettings, ...] = ()
    max_rounds: Annotated[int, Meta(ge=0, le=20)] = 3
    stop_message: str = "I stopped here, because the next step was not permitted. [callgate:stopped {id}]"
    hold_text: bool = False
    text_calls: Literal["log", "block"] = "log"
    keepalive_seconds: Seconds = 10
    pass_routes: tuple[str, ...] = ()
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    config: str | None = None  # The file that these came from. Set by `load`.

    def __post_init__(self) -> None:
        if not self.stop_message.strip():
            raise ValueError("stop_message cannot be empty: some APIs refuse a turn with nothing in it")


def load(config: Path | None, **overrides: Any) -> Settings:
    settings = Settings()
    if config:
        document = yamlfile.Document.read(config)
        settings = document.convert(Settings)
        try:
            check_url(settings.upstream or "http://unset")
        except ValueError as error:
            raise document.error(("upstream",), str(error)) from None
        folder = config.absolute().parent
        named = {key: getattr(settings, key) for key in ("policy", "workspace", "ca_bundle")}
        if settings.store and "://" not in settings.store:
            named["store"] = settings.store
        paths: dict[str, Any] = {
            key: str(folder / Path(path).expanduser()) for key, path in named.items() if path
        }
        if key_file := settings.log.signing_key:
            paths["log"] = msgspec.structs.replace(
                settings.log, signing_key=str(folder / Path(key_file).expanduser())
            )
        settings = msgspec.structs.replace(settings, config=str(config.absolute()), **paths)
    return msgspec.structs.replace(settings, **{k: v for k, v in overrides.items() if v is not None})
