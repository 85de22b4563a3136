"""How to start an agent, worked out before the proxy has a port."""

import codecs
import os
import re
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any

from yarl import URL

from policy.types import Json
from proxy.common.errors import StartupError
from proxy.settings import Settings, UpstreamSettings

PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")  # Each in lower case, too.
MAX_SETTINGS_BYTES = 16 << 20
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t"']*([^\s"']*)""", re.MULTILINE)


class Unguardable(StartupError):
    """The agent is set up to go around the proxy."""

    def __init__(self, cause: str, mend: str) -> None:
        self.cause, self.mend = f"{cause}, so requests would go around the proxy", mend
        super().__init__(f"{self.cause}. {mend}")


class Plan:
    def __init__(
        self,
        agent: str,
        program: list[str],
        arguments: list[str],
        environ: dict[str, str],
        settings: Settings,
        scratch: Path,
    ) -> None:
        self.agent = agent  # The command's plain name, such as `codex`.
        self.program, self.arguments = program, arguments
        self.environ = environ  # As the user has it.
        self.settings = settings
        self.scratch = scratch  # A private folder that lasts as long as the run.
        # Stands in for the proxy's origin, until it listens.
        self.origin = f"http://callgate-{secrets.token_hex(8)}.invalid"
        self.base_urls: dict[str, str] = {}  # Those that the agent may use, each with where it was found.
        self.variables: dict[str, str] = {}  # Base URLs that lead to the proxy.
        self.upstreams: list[UpstreamSettings] = []  # Where those lead on to.
        # Each is written from all the variables that callgate sets.
        self.files: dict[Path, Callable[[dict[str, str]], str]] = {}
        self.warnings: list[tuple[str, str]] = []  # A risk and its mend.

    @property
    def model_hosts(self) -> list[str]:
        """With their ports, so that a local model server does not make a dev server one too."""
        return list(dict.fromkeys(map(address_of, self.base_urls)))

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
        return self.route(None if self.settings.upstream else url, source, suffix)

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
    def repository(self) -> Path:
        here = Path.cwd()
        return next((folder for folder in (here, *here.parents) if os.path.exists(folder / ".git")), here)

    def folder(self, variable: str, default: str) -> Path:
        return Path(self.environ.get(variable) or Path(self.environ.get("HOME") or Path.home(), default))


def address_of(url: str) -> str:
    parsed = URL(url)
    return f"{parsed.host_subcomponent}:{parsed.port}"


def read_text(path: Path) -> str:
    """Empty for a file that is missing or unreadable, which the agent cannot read either."""
    try:
        if not os.path.isfile(path):  # `.env` may be a folder, or a password manager's pipe.
            return ""
        with path.open("rb") as file:
            data = file.read(MAX_SETTINGS_BYTES)
    except OSError:
        return ""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # As PowerShell writes it.
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")


def read_dotenv(path: Path) -> dict[str, str]:
    return dict(_ASSIGNMENT.findall(read_text(path)))


def read_settings(path: Path, parse: Callable[[str], Any]) -> Json:
    """An agent's settings file, which need not exist."""
    try:
        return parse_settings(path.read_text(encoding="utf-8-sig"), parse, str(path))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, UnicodeError) as error:
        raise StartupError(f"{path} may name a proxy or a base URL, but cannot be read: {error}") from None


def parse_settings(text: str, parse: Callable[[str], Any], source: str) -> Json:
    try:
        settings = parse(text) if text.strip() else {}
    except ValueError as error:
        raise StartupError(f"{source} may name a proxy or a base URL, but cannot be read: {error}") from None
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
