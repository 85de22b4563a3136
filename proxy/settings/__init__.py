"""The config file, as frozen structs. Command-line options and CALLGATE_* variables override it.

`Settings` is the top level, and `console`, `fleet`, `identity` and `log` hold its sections. `paths` says
where callgate keeps its files, and `key_sources` where provider keys are read from.

Start with `Settings`, then `load`. docs/configuration.md describes each setting.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from policy.schema import yamlfile
from policy.types import Mode
from proxy.common.addresses import is_web_address
from proxy.settings.console import ConsoleSettings, WebhookSettings
from proxy.settings.fleet import FleetSettings
from proxy.settings.host_patterns import check_model_host
from proxy.settings.identity import IdentitySettings, ProviderKeySettings, TeamSettings, TlsSettings
from proxy.settings.log import LogSettings

Port = Annotated[int, Meta(ge=0, le=65535)]
Seconds = Annotated[float, Meta(gt=0)]
Filled = Annotated[str, Meta(min_length=1)]  # A template left blank must not quietly mean the default.

# A relative path in one of these settings is relative to the file that holds it.
_PATH_SETTINGS = (
    *("policy", "workspace", "ca_bundle", "store", "log.signing_key", "fleet.signing_key", "fleet.bundle"),
    *("provider_keys.file", "teams.provider_keys.file", "teams.policy", "tls.certificate", "tls.key"),
    *("ca.certificate", "ca.key", "console.oidc.client_secret_file", "console.oidc.ca_bundle"),
    "teams_file",
    *("identity.issuers.jwks_file", "identity.issuers.ca_bundle", "identity.issuers.token_file"),
)


def check_url(url: str) -> str:
    """Raises ValueError without quoting the URL, which may hold a password."""
    if not is_web_address(url.strip()):
        raise ValueError("an upstream is a base URL such as https://api.openai.com/v1")
    return url.strip()


class UpstreamSettings(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    url: str
    api: str | None = None  # The name of a dialect or of a vendor.
    prefix: str | None = None  # Chosen by the start of the path, which is then taken off.

    def __post_init__(self) -> None:
        from proxy.dialects.registry import DIALECTS, VENDORS  # Most commands need no dialect.

        check_url(self.url)
        names = sorted({*VENDORS, *(dialect.name for dialect in DIALECTS)})
        if self.api is not None and self.api not in names:
            raise ValueError(f'"api" is one of {", ".join(names)}')
        if self.prefix is not None and not self.prefix.strip("/"):
            raise ValueError('a prefix is a path such as "/local"')


class Settings(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    host: Filled = "127.0.0.1"
    port: Port = 8787
    console_port: Port | None = None  # None is 8788, or any free port if that is taken.
    workers: Annotated[int, Meta(ge=1, le=256)] = 1
    upstream: str | None = None
    upstreams: tuple[UpstreamSettings, ...] = ()
    ca_bundle: str | None = None
    provider_timeout: Seconds = 900  # Without a byte from the provider. The SDKs give up after 600.
    agent_timeout: Seconds = 600  # To send a request's body, or to take any of a waiting response.
    max_open_megabytes: Annotated[int, Meta(ge=1)] | None = None  # See `memory_limit` for the default.
    policy: Filled | None = None
    mode: Mode = Mode.ENFORCE
    workspace: Filled | None = None
    store: Filled | None = None
    log: LogSettings = LogSettings()
    console: ConsoleSettings = ConsoleSettings()
    webhooks: tuple[WebhookSettings, ...] = ()
    fleet: FleetSettings = FleetSettings()
    identity: IdentitySettings = IdentitySettings()
    provider_keys: dict[str, ProviderKeySettings] = {}
    teams: dict[str, TeamSettings] = {}  # Changed in place by `TeamReloader`, so keep no copy.
    teams_file: Filled | None = None  # A file that holds `teams` instead.
    tls: TlsSettings | None = None
    ca: TlsSettings | None = None  # With which `serve` answers in model hosts' names.
    model_hosts: tuple[str, ...] = ()
    tracing: bool = False
    shutdown_seconds: Seconds = 120
    max_rounds: Annotated[int, Meta(ge=0, le=20)] = 3
    stop_message: str = "I stopped here, because {why}. [callgate:stopped {id}]"
    hold_text: bool = False
    text_calls: Literal["judge", "log", "block"] = "judge"  # `block`, from 0.1.0's files, reads as `judge`.
    keepalive_seconds: Seconds = 10
    pass_routes: tuple[str, ...] = ()
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    config: str | None = None  # The config file's own path. Set by `load`.
    mode_is_given: bool = False  # Set by `load`. Only an explicit `enforce` beats a fleet's `observe`.

    def __post_init__(self) -> None:
        for entry in self.model_hosts:
            check_model_host(entry)
        if not self.stop_message.strip():
            raise ValueError("stop_message cannot be empty: some APIs refuse a turn with nothing in it")

    @property
    def upstream_urls(self) -> list[str]:
        return [*filter(None, [self.upstream]), *(entry.url for entry in self.upstreams)]

    @property
    def team_files(self) -> dict[str, Path]:
        return {name: Path(team.policy) for name, team in self.teams.items() if team.policy}


class _TeamsFile(Struct, forbid_unknown_fields=True):
    teams: Annotated[dict[str, TeamSettings], Meta(min_length=1)]


def load(config: Path | None, **options: Any) -> Settings:
    """`options` are settings by their dotted names. None and () stand for one that was not given."""
    settings = _read(config) if config else Settings()
    given = {name: value for name, value in options.items() if value not in (None, ())}
    if "model_hosts" in given:  # Dropping the config's would let their traffic pass unjudged.
        given["model_hosts"] = (*settings.model_hosts, *given["model_hosts"])
    for name, value in given.items():
        settings = _updated(settings, name.split("."), lambda _: value)  # noqa: B023 - called at once
    return replace(settings, mode_is_given=True) if "mode" in given else settings


def _read(config: Path) -> Settings:
    document = yamlfile.Document.read(config)
    for name in sorted({"packs", "disable", "rules", "processors"}.intersection(document.keys(()))):
        raise document.error((name,), f'"{name}" belongs in a policy file, which --policy names')
    settings = document.convert(Settings)
    for name in {"config", "mode_is_given"}.intersection(document.keys(())):
        raise document.error((name,), f'"{name}" is not a setting')
    try:
        check_url(settings.upstream or "http://unset")
    except ValueError as error:
        raise document.error(("upstream",), str(error)) from None

    settings = _beside(config, settings)
    if settings.teams_file:
        if "teams" in document.keys(()):
            raise document.error(("teams",), 'give "teams" or "teams_file", not both')
        file = Path(settings.teams_file)
        listed = Settings(teams=yamlfile.Document.read(file).convert(_TeamsFile).teams)
        settings = replace(settings, teams=_beside(file, listed).teams)
    return replace(settings, config=str(config.absolute()), mode_is_given="mode" in document.keys(()))


def _beside(file: Path, settings: Settings) -> Settings:
    def absolute(path: str | None) -> str | None:
        if not path or "://" in path:
            return path
        return str(file.absolute().parent / os.path.expanduser(path))

    for name in _PATH_SETTINGS:
        settings = _updated(settings, name.split("."), absolute)
    return settings


def _updated(value: Any, names: list[str], change: Callable[[Any], Any]) -> Any:
    """A copy with `change` applied to the setting at `names`, in every member of a list or mapping."""
    if not names:
        return change(value)
    if isinstance(value, dict):
        return {key: _updated(member, names, change) for key, member in value.items()}
    if isinstance(value, tuple):
        return tuple(_updated(member, names, change) for member in value)
    return value and replace(value, **{names[0]: _updated(getattr(value, names[0]), names[1:], change)})
