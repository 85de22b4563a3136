"""Checks whether the agents of this shell would go through the proxy.

`proxy.launch` already works out where each agent would go, in order to send it through a private proxy.
"""

import asyncio
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from yarl import URL

from proxy.common.addresses import is_loopback
from proxy.common.errors import StartupError
from proxy.dialects.registry import VENDORS
from proxy.doctor.findings import Finding, Topic
from proxy.doctor.network import Unreachable, probe, shown
from proxy.launch import claude, codex, opencode, plan_for, variables
from proxy.launch.plan import Plan, table
from proxy.settings import Settings, check_url
from proxy.transport.upstream import Upstreams

PROXY, AGENTS = Topic("proxy"), Topic("agents")


class Route(Struct, frozen=True):
    """Where one client sends its requests."""

    client: str
    url: str  # Empty for its vendor.
    fix: str
    is_in_use: bool = True  # False for a variable that nothing here is known to read.


async def check(settings: Settings, client: Upstreams, scratch: Path) -> list[Finding]:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    origin = URL.build(scheme="https" if settings.tls else "http", host=host, port=settings.port)
    of_proxy = await _check_proxy(client, origin)
    routes, findings = _variables(origin), [of_proxy]
    for program, find in _INSTALLED.items():
        if shutil.which(program):
            try:
                routes += await asyncio.to_thread(find, scratch, origin)
            except StartupError as error:
                findings.append(_unroutable(program, error))
    arrives = await asyncio.gather(*(_leads_to_callgate(client, route.url, origin) for route in routes))
    # No proxy and no base URL is no failure: `callgate run` needs neither.
    runs = of_proxy.status == "ok"
    for route, does_arrive in zip(routes, arrives, strict=True):
        if does_arrive:
            findings.append(AGENTS.ok(f"{route.client} points at callgate"))
        elif route.url and _is_at(route.url, origin):
            fix = "Start `callgate serve`." if not runs else route.fix
            findings.append(
                AGENTS.failed(f"{route.client} points at {_shown(route.url)}, where no callgate answers", fix)
            )
        elif route.url:
            findings.append(
                AGENTS.failed(f"{route.client} points at {_shown(route.url)}, not at callgate", route.fix)
            )
        else:
            is_missed = runs and (route.is_in_use or not any(arrives))
            text = (
                f"{route.client} goes straight to its vendor"
                if route.is_in_use
                else f"{route.client} is not set"
            )
            findings.append((AGENTS.failed if is_missed else AGENTS.warning)(text, route.fix))
    return findings


def _unroutable(program: str, error: StartupError) -> Finding:
    if "around the proxy" in str(error):
        return AGENTS.failed(error, f"Remove that setting, and give {program} a provider with a base URL.")
    return AGENTS.warning(f"where {program} would go is not known", str(error))


async def _check_proxy(client: Upstreams, origin: URL) -> Finding:
    try:
        # Its certificate is for its public name.
        heard = await probe(client, origin / "readyz", verify=False)
    except Unreachable:
        return PROXY.warning(
            f"none is running at {origin}", "Start `callgate serve`, or use `callgate run -- AGENT`."
        )
    if not heard.is_callgate:
        return PROXY.failed(f"another program has {origin}", "Stop it, or give callgate another --port.")
    if heard.status != 200:
        return PROXY.failed(
            f"it runs at {origin}, but is not ready", "See its log, and the store's state above."
        )
    return PROXY.ok(f"running at {origin}")


async def _leads_to_callgate(client: Upstreams, url: str, origin: URL) -> bool:
    """Asks, since a shared proxy or that of `callgate run` has an address which the settings do not know."""
    try:
        address = URL(check_url(url)).origin()
        urls = (url for each in VENDORS.values() for url in (each.base_url, *dict(each.login_urls).values()))
        if any(address == URL(url).origin() for url in urls):
            return False
        return (await probe(client, address / "healthz", verify=not _is_at(url, origin))).is_callgate
    except (ValueError, Unreachable):
        return False


def _is_at(url: str, origin: URL) -> bool:
    try:
        address = URL(url)
    except ValueError:
        return False
    return address.port == origin.port and (address.host == origin.host or is_loopback(address.host))


def _shown(url: str) -> str:
    try:
        return shown(URL(check_url(url)))
    except ValueError:
        return "something that is no URL"


def _variables(origin: URL) -> list[Route]:
    return [
        Route(name, url, f"export {name}={origin}{suffix}", is_in_use=bool(url))
        for names, suffix in variables.BASE_URLS
        for name in names
        if (url := os.environ.get(name, "").strip()) or name == names[0]
    ]


def _original(plan: Plan, routed: str) -> str:
    """The address that `plan` replaced by `routed`."""
    path = routed.removeprefix(plan.origin) + "/"
    return next((entry.url for entry in plan.upstreams if path.startswith(f"{entry.prefix}/")), "")


def _or_run(program: str) -> str:
    return f", or start it with `callgate run -- {program}`."


def _claude(scratch: Path, origin: URL) -> list[Route]:
    plan = plan_for(["claude"], os.environ, None, scratch)
    fix = f"Set {claude.BASE_URL} to {origin}, in its settings files too if it is there{_or_run('claude')}"
    return [Route("Claude Code", _original(plan, plan.variables[claude.BASE_URL]), fix)]


def _codex(scratch: Path, origin: URL) -> list[Route]:
    home = plan_for(["codex"], os.environ, None, scratch).folder("CODEX_HOME", ".codex")
    config = codex.effective_config(Plan(["codex"], [], dict(os.environ), None, scratch), home)
    provider = str(config.get("model_provider", "openai"))
    if provider == "openai":  # It ignores OPENAI_BASE_URL.
        key, url = "openai_base_url", config.get("openai_base_url")
    else:
        key, url = (
            f"model_providers.{provider}.base_url",
            table(config, "model_providers", provider).get("base_url"),
        )
    return [
        Route("Codex", str(url or ""), f'Set {key} = "{origin}/v1" in {home}/config.toml{_or_run("codex")}')
    ]


def _opencode(scratch: Path, origin: URL) -> list[Route]:
    plan = plan_for(["opencode"], os.environ, None, scratch)
    return [
        Route(
            f"opencode's provider {name}",
            _original(plan, table(provider, "options").get("baseURL", "")),
            f'In opencode.json, set its options.baseURL to "{origin}/v1" or list it in disabled_providers'
            + _or_run("opencode"),
        )
        for name, provider in json.loads(plan.variables[opencode.OVERRIDES])["provider"].items()
    ]


_INSTALLED: dict[str, Callable[[Path, URL], list[Route]]] = {
    "claude": _claude,
    "codex": _codex,
    "opencode": _opencode,
}
