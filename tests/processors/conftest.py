import secrets

import pytest

from tests.support.program import POLICY


@pytest.fixture
def guarded(shared):
    """A shared proxy with these processors on top of the rig's policy."""
    return lambda *processors, **options: shared(policy={**POLICY, "processors": list(processors)}, **options)


@pytest.fixture
def mark():
    """A word of this test's own, to find its entries in a shared log."""
    return "mark" + "".join(secrets.choice("ghijklmnopqrstuvwxyz") for _ in range(10))
