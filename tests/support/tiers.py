"""Sorts the tests into two tiers. `make test` runs those that are not marked `slow`.

A quick test runs in this process or on a shared proxy. A test is slow if it is in one of SLOW_FOLDERS,
uses one of SLOW_FIXTURES, has one of SLOW_PARAMETERS, or has `@pytest.mark.slow` written on it.
"""

from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
SLOW_FOLDERS = {"agents", "bench", "cli", "console", "deployment", "faults", "fleet", "fuzz"}
SLOW_FIXTURES = {
    *["postgres", "private_postgres", "chromium", "npm"],  # These need more than Python.
    *["serve", "guarded", "cli", "spawn"],  # These start a program for one test, or for very few.
}
SLOW_PARAMETERS = ("postgres", "replicas")  # A fixture starts PostgreSQL when it is given one of these.
# These are Messages in another envelope. They share its code, so the quick tier has only their main tests.
ENVELOPES, ON_ENVELOPES = ("bedrock", "vertex"), ("test_denial.py", "test_clouds.py", "test_streams.py")


def is_slow(test):
    parameters = test.callspec.params.values() if hasattr(test, "callspec") else ()
    return (
        test.path.relative_to(TESTS).parts[0] in SLOW_FOLDERS
        or not SLOW_FIXTURES.isdisjoint(test.fixturenames)
        or any(isinstance(value, str) and value in SLOW_PARAMETERS for value in parameters)
        or (test.path.name not in ON_ENVELOPES and any(value in ENVELOPES for value in parameters))
    )


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for test in filter(is_slow, items):
        test.add_marker(pytest.mark.slow)
