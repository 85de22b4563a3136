"""Which hosts serve models: the built-in list, the setting `model_hosts`, and the upstreams' hosts."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from proxy.common.destination import DEFAULT_PORTS
from proxy.settings import Settings
from proxy.settings.host_patterns import HostPattern, host_pattern

_WILDCARDS = {r"\*": ".*", r"\?": ".", r"\{region\}": r"[a-z]+(-[a-z]+)+-?\d+"}
_MODEL_WORDS = re.compile(
    r"llm|openai|anthropic|claude|gemini|gpt|llama|bedrock|inference|genai|copilot|deepseek|mistral|qwen"
    r"|(^|[.-])(ai|models?)[.-]|^(api|gateway|router)\..*\.ai$"
)
_OTHER_SERVICES = re.compile(r"(www|auth|login|cdn|docs?|downloads?|registry|status|statsig|telemetry)[.-]")


class ModelHosts:
    def __init__(self, settings: Settings) -> None:
        lines = Path(__file__).with_suffix(".txt").read_text().splitlines()
        built_in = [HostPattern(line, None) for line in lines if line and not line.startswith("#")]
        self.patterns = [*built_in, *map(host_pattern, settings.model_hosts)]
        for url in map(urlsplit, settings.upstream_urls):
            host = (url.hostname or "").removesuffix(".")
            if host.isascii():  # As a certificate needs it.
                self.patterns.append(HostPattern(host, url.port or DEFAULT_PORTS[url.scheme]))
        self._vendors = re.compile("|".join(map(_as_regex, built_in)))
        self._regex = re.compile("|".join(map(_as_regex, self.patterns)))

    def has(self, host: str, port: int | None = None) -> bool:
        """`host` is spelt as in a `Destination`. Without a port, whether it is listed for any."""
        return bool(self._regex.fullmatch(f"{host} {port or ''}"))

    def is_built_in(self, host: str) -> bool:
        return bool(self._vendors.fullmatch(f"{host} "))


def looks_like_model_host(host: str) -> bool:
    """A guess from the name, which is all that a tunnel shows."""
    return bool(_MODEL_WORDS.search(host)) and not _OTHER_SERVICES.match(host)


def _as_regex(pattern: HostPattern) -> str:
    host = re.escape(pattern.glob)
    for wildcard, regex in _WILDCARDS.items():
        host = host.replace(wildcard, regex)
    return f"{host} ({pattern.port or '[0-9]+'})?"
