"""Set-ups in which an agent is known to go around the proxy. `run` refuses to start those."""

import re
from collections.abc import Iterable
from pathlib import Path

from proxy.launch.discovery import dotenv_files
from proxy.launch.plan import PROXY_VARIABLES, Plan, Unguardable, read_dotenv, read_text

_SHELLS = {"sh", "bash", "zsh", "dash", "fish", "env"}
_ELSEWHERE = {"docker", "podman", "nerdctl", "kubectl", "ssh"}
# The options and subcommands with which another process, or another machine, runs the session.
_SERVER_SESSIONS = {
    "claude": (("--bg", "--background", "--cloud", "--environment"), ("agents", "attach", "respawn")),
    "codex": (("--remote", "--cloud"), ("queue", "remote-control")),
    "opencode": (("--attach",), ("attach",)),
    "kilo": (("--attach",), ("attach",)),
}
_PROXY_CHANGE = re.compile(
    rf"\b({'|'.join(PROXY_VARIABLES)})=|\bunset\s[\w ]*?\b({'|'.join(PROXY_VARIABLES)})\b", re.IGNORECASE
)
_EXPORT_IT = "Export it before `callgate run` instead, and callgate goes through that proxy itself"
_USE_VARIABLE = "Export that proxy as HTTPS_PROXY instead, and callgate goes through it itself"


def check(plan: Plan) -> None:
    _check_command(plan)
    if plan.agent in ("gemini", "qwen"):
        _check_proxy_setting(plan)
    overriding = _overriding_dotenv_files(plan)
    for path in dotenv_files(plan):
        for name in _proxy_variables(read_dotenv(path)):
            # Python prefers the lower-case names, so aider's upper-case ones change nothing.
            if path in overriding and (plan.agent != "aider" or name.islower()):
                raise Unguardable(f"{path} sets {name}", _EXPORT_IT)
            risk = f"{path} sets {name}. An agent that lets the file override its environment is not guarded"
            plan.warnings.append((risk, f"{_EXPORT_IT}."))


def _proxy_variables(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.upper() in PROXY_VARIABLES]


def _check_command(plan: Plan) -> None:
    line = " ".join(plan.arguments)
    if plan.agent in _SHELLS and (change := _PROXY_CHANGE.search(line)):
        raise Unguardable(f"the command changes {change[1] or change[2]}", _EXPORT_IT)
    # `docker run --network host -e OPENAI_BASE_URL` does reach the proxy.
    if plan.agent in _ELSEWHERE and not any(name in line for name in plan.variables):
        raise Unguardable(
            f"what {plan.agent} starts does not get the proxy variables",
            "Use `callgate run` where the agent itself starts, or point it at `callgate serve`",
        )
    if plan.agent in ("sudo", "doas", "su") and not re.search(r"(^| )(-[A-Za-z]*E|--preserve-env)", line):
        raise Unguardable(
            f"{plan.agent} drops the proxy variables", f"Put {plan.agent} before `callgate run`"
        )
    options, subcommands = _SERVER_SESSIONS.get(plan.agent, ((), ()))
    given = [word.partition("=")[0] for word in plan.options]
    for word in (
        *(each for each in given if each in options),
        *(each for each in given[:1] if each in subcommands),
    ):
        raise Unguardable(
            f"with {word}, {plan.agent} is attached to a server that talks to the model",
            "Leave that out, or run the server under callgate",
        )


def _check_proxy_setting(plan: Plan) -> None:
    if plan.values("--proxy"):
        raise Unguardable("the command gives --proxy", _USE_VARIABLE)
    for folder in Path.cwd(), plan.folder("HOME", ""):
        path = folder / f".{plan.agent}/settings.json"
        if re.search(r'^(?!\s*//).*"proxy"\s*:\s*"[^"]', read_text(path), re.MULTILINE):
            raise Unguardable(f"{path} sets a proxy", _USE_VARIABLE)


def _overriding_dotenv_files(plan: Plan) -> list[Path]:
    """Most loaders leave a variable that is already set. These agents do not."""
    if plan.agent == "codex":
        return [plan.folder("CODEX_HOME", ".codex") / ".env"]
    if plan.agent == "aider":
        folders = plan.folder("HOME", ""), plan.repository, Path.cwd()
        return [*(folder / ".env" for folder in folders), *map(Path, plan.values("--env-file"))]
    return []
