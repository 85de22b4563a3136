"""Leaves out costly repeats. Replicas, the console and the like do not depend on the API's wire format.

Such a test runs on the first three APIs. On the others it runs only if it is written for them alone.
"""

import pytest

from tests.support.apis import APIS

FIRST_APIS = APIS[:3]
COSTLY_FOLDERS = {"console", "faults"}
COSTLY_FIXTURES = {"serve", "postgres", "chromium"}


@pytest.hookimpl(tryfirst=True)  # Before `-k` selects.
def pytest_collection_modifyitems(config, items):
    def parameters(test):
        return test.callspec.params if hasattr(test, "callspec") else {}

    general = {test.function for test in items if parameters(test).get("api") in FIRST_APIS}

    def is_repeat(test):
        is_costly = (
            parameters(test).get("layout") == "replicas"
            or test.path.parent.name in COSTLY_FOLDERS
            or test.path.name == "test_remote.py"
            or not COSTLY_FIXTURES.isdisjoint(test.fixturenames)
        )
        return (
            is_costly and parameters(test).get("api", APIS[0]) not in FIRST_APIS and test.function in general
        )

    config.hook.pytest_deselected(items=list(filter(is_repeat, items)))
    items[:] = [test for test in items if not is_repeat(test)]
