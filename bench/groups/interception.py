"""What interception adds to TLS: an agent that has the vendor's address, beside one that has a base URL."""

import ssl
from dataclasses import replace
from datetime import timedelta

from bench.compare import COLUMNS, compare
from bench.lab import Lab
from bench.report import Table
from bench.servers import Server
from bench.workloads import AGENT_TURN, SMALL
from proxy.intercept.authority import Authority, key_pem, new_key


async def run(lab: Lab) -> Table:
    table = Table("Interception", ("Workload", "Way in", "× own TLS", *COLUMNS))
    servers = await _servers(lab)
    for workload in (SMALL, AGENT_TURN):
        if lab.options.wants(workload.name):
            _, *results = await compare(lab, [(server, workload) for server in servers.values()])
            for name, result in zip(servers, results, strict=True):
                table.rows.append([workload.name, name, result.cost.times(results[0].cost), *result.cells])
    return table


async def _servers(lab: Lab) -> dict[str, Server]:
    """Both have the mock as their upstream, so they differ only in how a request comes in."""
    authority, key, folder = Authority.create(timedelta(days=1)), new_key(), lab.home()
    (ca := folder / "ca.pem").write_bytes(authority.pem.encode() + key_pem(authority.key))
    (tls := folder / "tls.pem").write_bytes(authority.issue("127.0.0.1", key) + key_pem(key))
    trust = ssl.create_default_context(cadata=authority.pem)
    own = await lab.callgate(config={"tls": {"certificate": str(tls), "key": str(tls)}})
    proxy = await lab.callgate(config={"ca": {"certificate": str(ca), "key": str(ca)}})
    return {
        "own TLS": replace(own, origin=own.origin.replace("http:", "https:"), trust=trust),
        "HTTPS_PROXY": replace(proxy, origin="https://api.openai.com", proxy=proxy.origin, trust=trust),
    }
