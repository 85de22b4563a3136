import pytest

from tests.support.program import POLICY


@pytest.fixture
def guarded(shared):
    """A shared proxy with these processors on top of the rig's policy."""
    return lambda *processors, **options: shared(policy={**POLICY, "processors": list(processors)}, **options)
