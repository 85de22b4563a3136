"""Sorts the tests into two tiers, and leaves out costly repeats. `make test` runs what is not marked `slow`.

A quick test runs in this process, or tests the loop on a shared proxy. A test is slow if it is in one of
SLOW_FOLDERS, uses one of SLOW_FIXTURES, has one of SLOW_PARAMETERS, or has `@pytest.mark.slow` written on it.

Most tests repeat for each API. The quick tier has every API for the loop itself, and else only the first.
"""

from pathlib import Path

import pytest

from tests.support.apis import APIS

TESTS = Path(__file__).parents[1]
SLOW_FOLDERS = {"agents", "bench", "cli", "console", "deployment", "faults", "fleet", "fuzz"}
SLOW_FIXTURES = {
    *["postgres", "private_postgres", "chromium", "npm"],  # These need more than Python.
    *["serve", "guarded", "cli", "spawn"],  # These start a program for one test, or for very few.
}
SLOW_PARAMETERS = ("postgres", "replicas")  # A fixture starts PostgreSQL when it is given one of these.
QUICK_ON_A_PROXY, QUICK_ON_EVERY_API = "exchange", "test_denial.py"

# Replicas, the console and the like cost much and do not depend on the wire format. They run on these only.
MAIN_APIS = APIS[:3]
COSTLY_FOLDERS = {"console", "faults"}
COSTLY_FIXTURES = {"serve", "postgres", "chromium"}


def parameters(test):
    return test.callspec.params if hasattr(test, "callspec") else {}


def is_slow(test):
    return (
        test.path.relative_to(TESTS).parts[0] in SLOW_FOLDERS
        or not SLOW_FIXTURES.isdisjoint(test.fixturenames)
        or ("shared" in test.fixturenames and test.path.parent.name != QUICK_ON_A_PROXY)
        or any(isinstance(value, str) and value in SLOW_PARAMETERS for value in parameters(test).values())
    )


def is_costly(test):
    return (
        parameters(test).get("layout") == "replicas"
        or test.path.parent.name in COSTLY_FOLDERS
        or test.path.name == "test_remote.py"
        or not COSTLY_FIXTURES.isdisjoint(test.fixturenames)
    )


@pytest.hookimpl(tryfirst=True)  # Before `-m` and `-k` select.
def pytest_collection_modifyitems(config, items):
    first_api, kept, left_out = {}, [], []
    for test in items:
        api = parameters(test).get("api")
        first = first_api.setdefault(test.function, api)
        (left_out if first in MAIN_APIS and api not in MAIN_APIS and is_costly(test) else kept).append(test)
        if is_slow(test) or (api != first and test.path.name != QUICK_ON_EVERY_API):
            test.add_marker(pytest.mark.slow)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept
