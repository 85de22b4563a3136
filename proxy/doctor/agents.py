"""Checks whether the agents of this shell would go through `callgate serve`."""

import asyncio
import json
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from yarl import URL

from proxy.common.addresses import is_loopback, is_web_address
from proxy.common.errors import StartupError
from proxy.dialects.registry import VENDORS
from proxy.doctor.findings import Finding, Topic
from proxy.doctor.network import Unreachable, probe, shown
from proxy.launch import base_urls, claude, codex, plan_for
from proxy.launch.plan import Plan, Unguardable, parse_settings, read_text, table
from proxy.settings import Settings, check_url
from proxy.transport.upstream import Upstreams

PROXY, AGENTS = Topic("proxy"), Topic("agents")
OPENCODE_SECONDS = 120


class Route(Struct, frozen=True):
    """Where one client sends its requests."""

    client: str
    url: str  # Empty for its vendor.
    fix: str


async def check(settings: Settings, client: Upstreams, scratch: Path) -> tuple[list[Finding], list[str]]:
    """Also returns the providers' base URLs that `callgate run` would meet in this shell."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    origin = URL.build(scheme="https" if settings.tls else "http", host=host, port=settings.port)
    of_proxy = await _check_proxy(client, origin)
    routes, findings, providers = _variables(origin), [of_proxy], []
    for program, find in _INSTALLED.items():
        if shutil.which(program):
            try:
                plan = plan_for([program], os.environ, Settings(), scratch)
                routes += await asyncio.to_thread(find, plan, origin)
            except StartupError as error:
                findings.append(_unroutable(program, error))
    arrives = await asyncio.gather(*(_leads_to_callgate(client, route.url, origin) for route in routes))
    runs = of_proxy.status == "ok"
    for route, does_arrive in zip(routes, arrives, strict=True):
        points_at = f"{route.client} points at {_shown(route.url)}"
        if does_arrive:
            findings.append(AGENTS.ok(f"{route.client} points at callgate"))
        elif not route.url:
            if runs:  # No failure: nothing here may read it.
                findings.append(AGENTS.warning(f"{route.client} has no base URL", route.fix))
        elif not is_web_address(route.url):
            findings.append(
                AGENTS.failed(points_at, "Give it a base URL such as https://HOST/v1, or unset it.")
            )
        elif _is_at(route.url, origin):
            fix = (
                route.fix if runs else "Start `callgate serve`. For `callgate run`, point it at the provider."
            )
            findings.append(AGENTS.failed(f"{points_at}, where no callgate answers", fix))
        elif runs:
            findings.append(AGENTS.failed(f"{points_at}, not at callgate", route.fix))
        else:
            providers.append(route.url)
    if not (runs or any(arrives)):
        fix = "Start each with `callgate run -- AGENT`. `callgate doctor -- AGENT` checks that."
        findings.append(
            AGENTS.warning("an agent that is started directly from this shell is not guarded", fix)
        )
    return findings, providers


def _unroutable(program: str, error: StartupError) -> Finding:
    if isinstance(error, Unguardable):
        return AGENTS.failed(error.cause, f"{error.mend}.")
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
        if any(address == URL(url).origin() for url in urls if url):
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
        Route(name, url, f"For `serve`, export {name}={origin}{suffix}. `callgate run` needs no change.")
        for names, suffix in base_urls.BASE_URLS
        for name in names
        if (url := os.environ.get(name, "").strip()) or name == names[0]
    ]


def _or_run(program: str) -> str:
    return f", or start it with `callgate run -- {program}`."


def _claude(plan: Plan, origin: URL) -> list[Route]:
    layer = claude.deciding_layers(plan).get(claude.BASE_URL)
    fix = f"Set {claude.BASE_URL} to {origin}, in its settings files too if it is there{_or_run('claude')}"
    return [Route("Claude Code", str(layer.variables[claude.BASE_URL]) if layer else "", fix)]


def _codex(plan: Plan, origin: URL) -> list[Route]:
    home, plan.arguments = plan.folder("CODEX_HOME", ".codex"), []  # Without those that `run` adds.
    config = codex.effective_config(plan, home)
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


def _opencode(plan: Plan, origin: URL) -> list[Route]:
    """It has many config files, so it is asked what they come to."""
    answer = plan.scratch / "opencode.json"  # A pipe would lose the end of a long answer.
    try:
        with answer.open("wb") as output:
            subprocess.run(
                [*plan.program, "debug", "config"],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.DEVNULL,
                timeout=OPENCODE_SECONDS,
                check=True,
            )
    except (OSError, subprocess.SubprocessError) as error:
        raise StartupError(f"`opencode debug config` failed: {error}") from None
    config = parse_settings(read_text(answer), json.loads, "opencode's config")
    return [
        Route(
            f"opencode's provider {name}",
            str(table(config, "provider", name, "options").get("baseURL", "")).replace("***", ""),
            f'In opencode.json, set its options.baseURL to "{origin}/v1" or list it in disabled_providers'
            + _or_run("opencode"),
        )
        for name in table(config, "provider")
        if name in config.get("enabled_providers", [name])
        and name not in config.get("disabled_providers", [])
    ]


_INSTALLED: dict[str, Callable[[Plan, URL], list[Route]]] = {
    "claude": _claude,
    "codex": _codex,
    "opencode": _opencode,
}
