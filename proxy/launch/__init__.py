"""Starts one agent behind a private HTTP proxy, for `callgate run`. No file of the user's is changed.

`plan_for` makes a `Plan` from the set-up. `environment.for_agent` completes it once the proxy listens.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from proxy.launch import base_urls, bypasses, claude, codex, discovery
from proxy.launch.plan import Plan
from proxy.settings import Settings
from proxy.settings.key_sources import key_sources

_LAUNCHERS = {"npx", "bunx", "pnpx", "pnpm", "yarn", "dlx", "exec", "uvx", "pipx", "uv", "run"}
_PACKAGES = {
    "claude-code": "claude",
    "opencode-ai": "opencode",
    "gemini-cli": "gemini",
    "qwen-code": "qwen",
    "aider-chat": "aider",
}
_ADAPTERS = {"claude": claude.prepare, "codex": codex.prepare}


def plan_for(command: Sequence[str], environ: Mapping[str, str], settings: Settings, scratch: Path) -> Plan:
    """Raises StartupError where the agent is set up to go around any proxy."""
    held = {source.env for source in key_sources(settings).values()}  # The proxy's alone.
    words, own = list(command), {name: value for name, value in environ.items() if name not in held}
    if Path(words[0]).name == "env":
        words, own = _without_env(words, own)
    at = next((at for at, word in enumerate(words) if _name(word) not in _LAUNCHERS and word[:1] != "-"), 0)
    plan = Plan(_name(words[at]), words[: at + 1], words[at + 1 :], own, settings, scratch)
    discovery.find_base_urls(plan)
    base_urls.prepare(plan)
    bypasses.check(plan)
    if adapt := _ADAPTERS.get(plan.agent):
        adapt(plan)
    return plan


def _without_env(command: list[str], environ: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """Does the work of a leading `env`, which would otherwise undo ours."""
    words, changed = command[1:], dict(environ)
    while len(words) > 1:
        if assignment := re.fullmatch(r"(\w+)=(.*)", words[0], re.DOTALL):
            changed[assignment[1]] = assignment[2]
        elif words[0] in ("-", "-i", "--ignore-environment"):
            changed.clear()
        elif unset := re.fullmatch(r"(?:-u|--unset=?)(\w*)", words[0]):
            changed.pop(unset[1] or words.pop(1), None)
        elif words[0] != "--":
            break
        del words[0]
    return (words if words and not words[0].startswith("-") else [command[0], *words]), changed


def _name(word: str) -> str:
    """`@openai/codex@latest` and `/usr/bin/codex` are both `codex`."""
    name = re.sub(r"(@.*|\.exe|\.cmd)$", "", Path(word).name.lower())
    return _PACKAGES.get(name, name)
