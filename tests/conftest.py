"""Fixtures for tests that put the real proxy between an agent and a scripted provider."""

import gc
import secrets
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.apis import AGENTS, APIS  # noqa: E402
from tests.support.program import Proxy  # noqa: E402
from tests.support.provider import Provider  # noqa: E402

pytest_plugins = ["tests.support.layouts", "tests.support.tiers"]


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk the SDKs' thousands of classes.


@pytest.fixture(scope="session")
def shared_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(shared_provider):
    """The provider, with no script and no memory. A history that it refused fails the test."""
    shared_provider.reset()
    yield shared_provider
    assert not shared_provider.refusals


def launcher(provider, tmp_path_factory):
    with ExitStack() as running:

        def launch(*args, upstream=provider.url, **options):
            proxy = Proxy(tmp_path_factory.mktemp("proxy"), upstream, *args, **options)
            running.callback(proxy.stop)
            return proxy.start()

        yield launch


@pytest.fixture
def serve(provider, tmp_path_factory):
    """Starts a proxy of its own: `serve(*args, policy=, config=, store=, mode=, env=, upstream=)`."""
    yield from launcher(provider, tmp_path_factory)


@pytest.fixture(scope="session")
def serve_for_session(shared_provider, tmp_path_factory):
    yield from launcher(shared_provider, tmp_path_factory)


@pytest.fixture(scope="session")
def running_proxies():
    return {}


@pytest.fixture(scope="module", autouse=True)
def used_proxies(running_proxies):
    """The keys of the shared proxies that this file used. At its end, all others are stopped."""
    used = set()
    yield used
    if used:
        for key in running_proxies.keys() - used:
            running_proxies.pop(key).stop()


@pytest.fixture
def shared(provider, serve_for_session, running_proxies, used_proxies):
    """Like `serve`, but tests that give the same options share one proxy, so none may stop or change it."""

    def find(*args, **options):
        key = repr((args, options))
        used_proxies.add(key)
        if key not in running_proxies:
            running_proxies[key] = serve_for_session(*args, **options)
        return running_proxies[key]

    return find


@pytest.fixture
def proxy(deploy):
    """A shared proxy with default settings and the rig's policy."""
    return deploy()


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["streamed", "whole"])
def stream(request):
    return request.param


@pytest.fixture
def connect(api, stream):
    """Makes agents: `connect(proxy, key=, headers=, **body)`. The test runs for each API, streamed and whole.

    To narrow that, parametrize `api` or `stream` on the test.
    """
    with ExitStack() as clients:

        def make(target, **options):
            agent = AGENTS[api](target, **{"stream": stream, **options})
            clients.callback(agent.http.close)
            return agent

        yield make


@pytest.fixture
def agent(connect, proxy):
    return connect(proxy)


@pytest.fixture
def mark():
    """A word of this test's own, to find its entries in a shared log."""
    return "mark" + "".join(secrets.choice("ghijklmnopqrstuvwxyz") for _ in range(10))
