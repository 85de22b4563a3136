import resource
import sys

import pytest

from tests.faults.vitals import PROBED
from tests.faults.wire import WireProvider

MEMORY_CAP = 1 << 30  # For the heap and all private mappings, so thread stacks count too.


@pytest.fixture(scope="session")
def wire():
    with WireProvider() as provider:
        yield provider
        provider.shutdown()


@pytest.fixture
def capped(shared):
    """Like `shared`, but the proxy has `vitals` and a memory cap, and may print no traceback."""
    if sys.platform != "linux":
        pytest.skip("the limits of another process can only be set on Linux")
    used = []

    def find(**options):
        proxy = shared(env=PROBED, **options)
        resource.prlimit(proxy.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        used.append((proxy, len(proxy.stderr)))
        return proxy

    yield find
    for proxy, seen in used:
        assert proxy.process.poll() is None and "Traceback" not in proxy.stderr[seen:], proxy.stderr[seen:]
