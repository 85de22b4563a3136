"""Three hosts in a row, each a network namespace of the test's own: agent, proxy and provider."""

import json
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.need import need
from tests.support.program import Proxy, clean_environment
from tests.support.teams import ENVIRONMENT, ORG_KEY, mint

PROXY, PROVIDER = "10.1.0.1", "10.2.0.2"


def ip(line):
    subprocess.run(["ip", *line.split()], check=True)


@pytest.fixture
def hosts():
    """Each end has its default route through the proxy's host, which forwards nothing."""
    need(shutil.which("ip"), "it needs iproute2")
    names = {role: f"callgate-{role}-{secrets.token_hex(4)}" for role in ("agent", "proxy", "provider")}
    with ExitStack() as stack:
        for name in names.values():
            need(subprocess.run(["ip", "netns", "add", name]).returncode == 0, "it needs to be root")
            stack.callback(ip, f"netns delete {name}")
            ip(f"-n {name} link set lo up")
        for role, net in ("agent", "10.1.0"), ("provider", "10.2.0"):
            ip(f"-n {names['proxy']} link add {role} type veth peer name out netns {names[role]}")
            for name, link, host in (names["proxy"], role, 1), (names[role], "out", 2):
                ip(f"-n {name} address add {net}.{host}/24 dev {link}")
                ip(f"-n {name} link set {link} up")
            ip(f"-n {names[role]} route add default via {net}.1")
        yield {role: ["ip", "netns", "exec", name] for role, name in names.items()}


def test_an_agent_that_reaches_only_the_proxy_finishes_its_task(hosts, tmp_path):
    options = {"cwd": Path(__file__).parents[2], "env": clean_environment(tmp_path), "text": True}
    program = [sys.executable, "-m", "tests.deployment.hosts"]

    def on_agents_host(*arguments):
        return json.loads(subprocess.check_output([*hosts["agent"], *program, *arguments], **options))

    def forward(value):
        subprocess.run(
            [*hosts["proxy"], "sh", "-c", f"echo {value} > /proc/sys/net/ipv4/ip_forward"], check=True
        )

    forward(0)  # A new namespace may inherit the machine's setting.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [*hosts["provider"], *program, "provider", PROVIDER], **pipes, **options
    ) as provider:
        url = provider.stdout.readline().strip()
        directly = "reach", PROVIDER, str(urlsplit(url).port)
        proxy = Proxy(tmp_path, url, "--host", PROXY, env=ENVIRONMENT)
        key = mint(proxy, "confined")
        try:
            proxy.start(within=hosts["proxy"])
            assert on_agents_host("agent", proxy.origin, key) == ["Done.", ["ls"]]
        finally:
            proxy.stop()
        assert not on_agents_host(*directly)
        forward(1)  # Shows that only the confinement stood in the way.
        assert on_agents_host(*directly)
        assert json.loads(provider.communicate()[0]) == [f"Bearer {ORG_KEY}"]
