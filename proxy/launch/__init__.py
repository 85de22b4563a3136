"""Points one agent at a private proxy, for `callgate run`. No file of the user's is changed."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from proxy.launch import claude, codex, opencode, variables
from proxy.launch.plan import Plan

_AGENTS: dict[str, Callable[[Plan], None]] = {
    "claude": claude.prepare,
    "claude-code": claude.prepare,
    "codex": codex.prepare,
    "opencode": opencode.prepare,
    "opencode-ai": opencode.prepare,
}
_LAUNCHERS = {"npx", "bunx", "pnpx", "pnpm", "yarn", "dlx", "exec"}


def plan_for(command: Sequence[str], environ: Mapping[str, str], upstream: str | None, scratch: Path) -> Plan:
    """Raises StartupError where the agent is set up to go around any proxy."""
    words, environ = list(command), dict(environ)
    if Path(words[0]).name == "env":  # Its assignments would undo ours.
        while len(words) > 2 and (assignment := re.fullmatch(r"(\w+)=(.*)", words[1], re.DOTALL)):
            environ[assignment[1]] = assignment[2]
            del words[1]
        if len(words) > 1 and not words[1].startswith("-"):
            del words[0]
    at = next((at for at, word in enumerate(words) if _name(word) not in _LAUNCHERS and word[:1] != "-"), 0)
    plan = Plan(words[: at + 1], words[at + 1 :], environ, upstream, scratch)
    variables.prepare(plan)
    _AGENTS.get(_name(words[at]), variables.check_dotenv)(plan)
    return plan


def _name(word: str) -> str:
    """`@openai/codex@latest` and `/usr/bin/codex` are both `codex`."""
    return Path(word).name.partition("@")[0].lower().removesuffix(".exe").removesuffix(".cmd")
