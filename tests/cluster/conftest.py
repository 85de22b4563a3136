"""A shared proxy that is set up as a platform team would: keys, teams and provider keys of its own."""

from functools import cache

import pytest

from tests.cluster.common import CONFIG, ENVIRONMENT, POLICY, mint
from tests.support.postgres import Postgres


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


@pytest.fixture
def postgres():
    with Postgres() as server:
        yield server
