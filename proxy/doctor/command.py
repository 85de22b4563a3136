"""`callgate doctor -- COMMAND`: what `callgate run` would guard. The command is not started."""

import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from proxy.common.errors import StartupError
from proxy.doctor.findings import Finding, Topic
from proxy.launch import plan_for
from proxy.launch.plan import Plan, Unguardable, address_of
from proxy.settings import Settings

COMMAND, HOSTS = Topic("command"), Topic("model hosts")
HOSTS_SHOWN = 8  # From one source. An agent's catalogue has a hundred.


def check(agent: Sequence[str], settings: Settings, scratch: Path) -> tuple[list[Finding], list[str]]:
    """Also returns the base URLs to try: those that were given to this very command, not those in files."""
    try:
        plan = plan_for(agent, os.environ, settings, scratch)
    except Unguardable as error:
        return [COMMAND.failed(f"`callgate run` would refuse: {error.cause}", f"{error.mend}.")], []
    except StartupError as error:
        return [COMMAND.failed("`callgate run` would refuse to start it", f"{error}.")], []
    os.environ.update(plan.environ)  # As in `run`, the agent's outbound proxy and CA bundle are now ours.
    given = [url for url, source in plan.base_urls.items() if source in (*plan.environ, "the command line")]
    return [*_of_command(plan), *_of_hosts(plan)], given


def _of_command(plan: Plan) -> Iterator[Finding]:
    if not shutil.which(plan.program[0], path=plan.environ.get("PATH", os.defpath)):
        yield COMMAND.failed(
            f"{plan.program[0]} is no program here", "Install it, or correct its name or PATH."
        )
    elif not plan.warnings:
        yield COMMAND.ok(
            f"nothing is known that takes {plan.agent} around the proxy. A run's summary is the proof"
        )
    for risk, mend in plan.warnings:
        yield COMMAND.warning(risk, mend)


def _of_hosts(plan: Plan) -> Iterator[Finding]:
    by_source: dict[str, dict[str, None]] = defaultdict(dict)
    for url, source in plan.base_urls.items():
        by_source[source][address_of(url)] = None
    if plan.settings.model_hosts:
        by_source["model_hosts"] = dict.fromkeys(plan.settings.model_hosts)
    for source, hosts in by_source.items():
        more = f" and {len(hosts) - HOSTS_SHOWN} more" if len(hosts) > HOSTS_SHOWN else ""
        yield HOSTS.ok(f"{', '.join(list(hosts)[:HOSTS_SHOWN])}{more} would be judged, from {source}")
    yield HOSTS.ok(
        "the built-in vendors and gateways would be judged, and so would model requests in plain HTTP"
    )
    yield HOSTS.skipped("any other HTTPS host would be tunnelled unread. --model-host HOST adds one")
