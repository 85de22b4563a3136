"""A shared proxy that is set up as a platform team would: keys, teams and provider keys of its own."""

import json
from functools import cache

import httpx2
import pytest

from tests.support import program
from tests.support.apis import APIS

ORG_KEY, RED_KEY = "sk-organisation-5d1c0e97b3a24f68", "sk-red-team-91b7c44e0a6d2f35"
ENVIRONMENT = {"CALLGATE_PROVIDER_KEY": ORG_KEY, "RED_KEY": RED_KEY}
CONFIG = {
    "identity": {"required": True},
    "teams": {
        "red": {"provider_keys": {"default": {"env": "RED_KEY"}}},
        "frugal": {"models": ["scripted", "small-*"]},
        "blue": {},
        "green": {},
        **{f"counted-{api}-{stream}": {} for api in APIS for stream in (True, False)},
        "heirs": {"resources": ["file-legacy*"]},
    },
}
POLICY = {
    "version": 1,
    "rules": [
        *program.POLICY["rules"],
        {"id": "not-bob", "effect": "deny", "command": "ls payroll", "when": 'subject.id == "user:bob"'},
    ],
    "profiles": [
        {"agent": "no-shell", "block_tools": "bash"},
        {"group": "guests", "block_tools": "bash"},
        {"group": "admins", "mode": "observe", "allow_tools": "*"},
    ],
}


@pytest.fixture
def proxy(shared):
    return shared(config=CONFIG, policy=POLICY, env=ENVIRONMENT)


@pytest.fixture(scope="session")
def minted():
    return cache(mint)


@pytest.fixture
def key(proxy, minted):
    """`key(agent, *options)`, minted once on the shared proxy. No test may revoke it or suspend its agent."""
    return lambda *args: minted(proxy, *args)


def mint(proxy, agent, *options):
    return proxy.cli("keys", "mint", agent, *options).stdout.strip()


def listed(proxy, *command):
    return [json.loads(line) for line in proxy.cli("keys", *command, "--json").stdout.splitlines()]


def call(proxy, path, key=None, body=None, method=None, headers=None, verify=False, **options):
    """One request on a connection of its own."""
    headers = ({"Authorization": f"Bearer {key}"} if key else {}) | (headers or {})
    method = method or ("GET" if body is None and not options else "POST")
    with httpx2.Client(trust_env=False, timeout=60, verify=verify) as client:
        return client.request(method, proxy.origin + path, json=body, headers=headers, **options)


def status(proxy, key=None, **options):
    return call(proxy, "/v1/models", key, **options).status_code


def heard(provider):
    """All that the provider was sent, as text."""
    return "".join(f"{each.path} {list(each.headers.items())} {each.raw!r}" for each in provider.requests)


def metrics(proxy):
    """By name and sorted labels, such as `("callgate_requests_total", "chat", "200", "blue")`."""
    from prometheus_client.parser import text_string_to_metric_families

    families = text_string_to_metric_families(call(proxy, "/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return {(each.name, *(each.labels[name] for name in sorted(each.labels))): each.value for each in samples}
