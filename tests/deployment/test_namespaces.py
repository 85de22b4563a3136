"""Three hosts in a row, each a network namespace of the test's own: agent, proxy and provider."""

import json
import secrets
import shutil
import subprocess
import sys
from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from proxy.intercept.authority import Authority, key_pem, new_key
from tests.support.need import need
from tests.support.program import CALLGATE, Proxy, clean_environment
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


def resolving(host, address, file):
    """A prefix for `host`, where two names lead to `address`. `ip netns exec` keeps mounts private."""
    file.write_text(f"127.0.0.1 localhost\n{address} api.openai.com other.example\n")
    return [*host, "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', file]


def test_a_hard_coded_client_is_guarded_by_https_proxy_and_by_dns(hosts, tmp_path):
    environment, root = clean_environment(tmp_path), Path(__file__).parents[2]
    program = [sys.executable, "-m", "tests.deployment.hosts"]
    public, vendor_key = Authority.create(timedelta(days=1)), new_key()
    (public_ca := tmp_path / "public.pem").write_text(public.pem)
    (vendor := tmp_path / "vendor.pem").write_bytes(
        public.issue("api.openai.com", vendor_key) + key_pem(vendor_key)
    )
    subprocess.run([*hosts["proxy"], "sh", "-c", "echo 0 > /proc/sys/net/ipv4/ip_forward"], check=True)

    config = yaml.safe_load(subprocess.check_output([CALLGATE, "ca", tmp_path / "ca"]))
    env = {"CALLGATE_OPENAI_KEY": ORG_KEY, "SSL_CERT_FILE": str(public_ca)}
    proxy = Proxy(tmp_path, None, "--host", PROXY, config=config, env=env)
    key = mint(proxy, "confined")
    ways = {
        "https-proxy": (PROVIDER, {"HTTPS_PROXY": f"http://agent:{key}@{PROXY}:443"}, "sk-baked-in"),
        "dns": (PROXY, {}, key),
    }
    command = [*hosts["provider"], *program, "provider", PROVIDER, vendor]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=root, env=environment, **pipes) as provider, ExitStack() as stack:
        assert provider.stdout.readline()
        stack.callback(proxy.stop)
        proxy.start(443, within=resolving(hosts["proxy"], PROVIDER, tmp_path / "proxy-hosts"))
        for way, (address, variables, api_key) in ways.items():
            env = environment | variables | {"SSL_CERT_FILE": config["ca"]["certificate"]}
            pod = [*resolving(hosts["agent"], address, tmp_path / way), *program]
            run = partial(subprocess.run, cwd=root, env=env, capture_output=True, text=True)
            done = run([*pod, "hard_coded_agent", "https://api.openai.com", api_key])
            assert done.stdout == '["Done.", ["ls"]]\n', done.stderr
            assert (
                "APIConnectionError" in run([*pod, "hard_coded_agent", "https://other.example", key]).stderr
            )
            assert run([*pod, "reach", PROVIDER, "443"]).stdout == "false\n"
        assert len(proxy.log("--verdict", "deny", containing='"confined"')) == 2
        assert proxy.log(containing="not_a_model_host")
        assert json.loads(provider.communicate()[0]) == [f"Bearer {ORG_KEY}"]
