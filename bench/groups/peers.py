"""callgate beside other proxies, where they are installed. Each is told of no provider but the stand-in."""

import json
import os
import shutil
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path

from bench.apis import MODEL
from bench.compare import COLUMNS, compare
from bench.lab import Lab
from bench.report import Table
from bench.servers import Command, Server, free_port, output_of
from bench.workloads import AGENT_TURN, FILE, PACED, SMALL

_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    access_log off; client_max_body_size 0; client_body_buffer_size 4m; keepalive_requests 1000000;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    upstream provider { server %s; keepalive 16; }
    server {
        listen 127.0.0.1:%d;
        location / {
            proxy_pass http://provider; proxy_http_version 1.1; proxy_set_header Connection "";
            proxy_buffering off;
        }
    }
}
"""
_TENSORZERO = f"""
[gateway]
disable_pseudonymous_usage_analytics = true
observability.enabled = false
[models.{MODEL}]
routing = ["local"]
[models.{MODEL}.providers.local]
type = "openai"
model_name = "{MODEL}"
api_base = "%s/v1/"
api_key_location = "none"
"""
# The wheel has no program. This is how its `patch_openai_client` starts the gateway.
_TENSORZERO_MAIN = """
import signal, tensorzero
gateway = tensorzero._start_http_gateway(
    config_file="tensorzero.toml", clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False
)
signal.pause()
"""
_LITELLM_FILES = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
_OFFLINE = {
    "DO_NOT_TRACK": "1",
    "PRISMOR_NO_UPDATE_CHECK": "1",
    "PRISMOR_PRICING_OFFLINE": "1",
    "TENSORZERO_DISABLE_PSEUDONYMOUS_USAGE_ANALYTICS": "1",
    **{f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_FILES},
}


async def _nginx(lab: Lab, program: Path) -> Server:
    home, port = lab.home(), free_port()
    (home / "nginx.conf").write_text(_NGINX % (lab.provider.origin.removeprefix("http://"), port))
    return await lab.start("nginx", [program, "-e", "stderr", "-p", home, "-c", "nginx.conf"], home, port)


async def _tensorzero(lab: Lab, python: Path) -> Server:
    home = lab.home()
    (home / "tensorzero.toml").write_text(_TENSORZERO % lab.provider.origin)
    server = await lab.start("tensorzero", [python, "-c", _TENSORZERO_MAIN], home, None, _OFFLINE)
    return replace(server, origin=f"{server.origin}/openai", model=f"tensorzero::model_name::{MODEL}")


async def _litellm(lab: Lab, python: Path) -> Server:
    home, port, key = lab.home(), free_port(), f"sk-{os.urandom(24).hex()}"
    model = {"model": f"openai/{MODEL}", "api_base": f"{lab.provider.origin}/v1", "api_key": "none"}
    guard = {
        "guardrail": "tool_permission",
        "mode": "post_call",
        "default_on": True,
        "default_action": "allow",
    }
    rules = [{"id": "no-mail", "tool_name": "send_mail", "decision": "deny"}]
    config = {
        "model_list": [{"model_name": MODEL, "litellm_params": model}],
        "guardrails": [{"guardrail_name": "tools", "litellm_params": {**guard, "rules": rules}}],
        "general_settings": {"master_key": key},
    }
    (home / "litellm.yaml").write_text(json.dumps(config))
    command: Command = [
        python.with_name("litellm"),
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "-c",
        "litellm.yaml",
    ]
    return replace(await lab.start("litellm", command, home, port, _OFFLINE), key=key)


async def _prismor(lab: Lab, python: Path) -> Server:
    home, port = lab.home(), free_port()
    upstreams = {name: {"base_url": lab.provider.origin} for name in ("openai", "anthropic", "google")}
    (home / "proxy.json").write_text(json.dumps({"upstreams": upstreams, "default_upstream": "openai"}))
    options: Command = ["--mode", "enforce", "--port", port, "--config", "proxy.json"]
    return await lab.start("prismor", [python.with_name("prismor"), "proxy", *options], home, port, _OFFLINE)


_IN_ENVIRONMENTS: dict[str, Callable[[Lab, Path], Awaitable[Server]]] = {
    "tensorzero": _tensorzero,
    "litellm": _litellm,
    "prismor": _prismor,
}


async def run(lab: Lab) -> Table:
    servers, versions = [await lab.callgate()], {}
    if nginx := shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin"):
        servers.append(await _nginx(lab, Path(nginx)))
        versions["nginx"] = output_of(["sh", "-c", '"$0" -v 2>&1', nginx], lab.home()).partition("/")[2]
    for name, start in _IN_ENVIRONMENTS.items():
        if (python := lab.options.peers / name / "bin" / "python").exists():
            servers.append(await start(lab, python))
            question = f"from importlib.metadata import version; print(version({name!r}))"
            versions[name] = output_of([python, "-c", question], lab.home())
    found = (f"{name} {versions.get(name, 'not installed').strip()}" for name in ("nginx", *_IN_ENVIRONMENTS))
    table = Table("Other proxies", ("Workload", "Proxy", *COLUMNS), note=f"Versions: {', '.join(found)}.")
    for workload in (SMALL, AGENT_TURN, PACED, FILE):
        if lab.options.wants(workload.name):
            entries = [(server, workload) for server in servers]
            results = await compare(lab, entries, rounds=3, one_client=("litellm", "prismor"))
            for server, result in zip([lab.relay, *servers], results, strict=True):
                table.rows.append([workload.name, server.name, *result.cells])
    return table
