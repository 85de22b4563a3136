"""How to start an agent, worked out before the proxy has a port."""

import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from policy.types import Json
from proxy.common.errors import StartupError
from proxy.settings import UpstreamSettings
from proxy.settings.fleet import AGENT_KEY


class Plan:
    def __init__(
        self,
        program: list[str],
        arguments: list[str],
        environ: dict[str, str],
        upstream: str | None,
        scratch: Path,
    ) -> None:
        self.program, self.arguments = program, arguments
        self.environ = environ  # As the user has it.
        self.upstream = upstream  # From --upstream.
        self.scratch = scratch  # A private folder that lasts as long as the run.
        # Stands in for the proxy's origin, until `finish`.
        self.origin = f"http://callgate-{secrets.token_hex(8)}.invalid"
        self.variables: dict[str, str] = {}
        self.files: dict[Path, str] = {}
        self.upstreams: list[UpstreamSettings] = []
        self.notes: list[str] = []  # For the user, before the agent starts.

    def route(self, url: object, source: str, suffix: str = "/v1") -> str:
        """The base URL that reaches `url` through the proxy. With no `url`, the default upstream's."""
        if not url:
            return self.origin + suffix
        known = next((entry for entry in self.upstreams if entry.url == url), None)
        if not known:
            try:
                known = UpstreamSettings(url=str(url), prefix=f"/upstream-{len(self.upstreams) + 1}")
            except ValueError as error:
                raise StartupError(f"{source}: {error}") from None
            self.upstreams.append(known)
        return f"{self.origin}{known.prefix}{suffix}"

    def route_main(self, url: object, source: str, suffix: str = "/v1") -> str:
        """Like `route`, for an agent's one base URL of an API, which --upstream replaces."""
        return self.route(None if self.upstream else url, source, suffix)

    @property
    def options(self) -> list[str]:
        """The agent's arguments, up to any `--`."""
        return self.arguments[: self.arguments.index("--")] if "--" in self.arguments else self.arguments

    def values(self, *flags: str) -> list[str]:
        """The values that the agent's command line gives to an option, in order."""
        found, words = [], iter(self.options)
        for word in words:
            flag, equals, value = word.partition("=")
            if flag in flags:
                found.append(value if equals else next(words, ""))
            elif word[:2] in flags:
                found.append(word[2:])
        return found

    @property
    def no_proxy(self) -> dict[str, str]:
        """Keeps the agent's requests from an outbound proxy, which cannot reach this machine's loopback."""
        exempt = self.environ.get("no_proxy") or self.environ.get("NO_PROXY") or ""
        has_proxy = any(name.upper() in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY") for name in self.environ)
        if exempt == "*" or not has_proxy:
            return {}
        return dict.fromkeys(("no_proxy", "NO_PROXY"), f"{exempt},127.0.0.1".lstrip(","))

    def folder(self, variable: str, default: str) -> Path:
        return Path(self.environ.get(variable) or Path(self.environ.get("HOME") or Path.home(), default))

    def finish(self, origin: str) -> tuple[list[str], dict[str, str]]:
        """The command and its environment, now that the proxy listens at `origin`."""

        def real(text: str) -> str:
            return text.replace(self.origin, origin)

        for path, text in self.files.items():
            path.write_text(real(text), encoding="utf-8")
        variables = {name: real(value) for name, value in self.variables.items()}
        environ = self.environ | self.no_proxy | variables
        environ.pop(AGENT_KEY, None)  # With it, the agent could speak to the console as its own proxy.
        return [*self.program, *map(real, self.arguments)], environ


def read_settings(path: Path, parse: Callable[[str], Any]) -> Json:
    """An agent's settings file, which need not exist."""
    try:
        return parse_settings(path.read_text(encoding="utf-8-sig"), parse, str(path))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, UnicodeError) as error:
        raise StartupError(f"{path} may name a base URL, but cannot be read: {error}") from None


def parse_settings(text: str, parse: Callable[[str], Any], source: str) -> Json:
    try:
        settings = parse(text) if text.strip() else {}
    except ValueError as error:
        raise StartupError(f"{source} may name a base URL, but cannot be read: {error}") from None
    return settings if isinstance(settings, dict) else {}


def table(settings: Json, *keys: str) -> Json:
    """The table under `keys`, or an empty one."""
    for key in keys:
        inner = settings.get(key)
        settings = inner if isinstance(inner, dict) else {}
    return settings


def merged(*layers: Json) -> Json:
    """Tables are merged at every depth, and later values win."""
    result: Json = {}
    for layer in layers:
        for key, value in layer.items():
            result[key] = merged(table(result, key), value) if isinstance(value, dict) else value
    return result
