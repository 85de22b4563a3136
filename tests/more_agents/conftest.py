"""Each test runs twice: under `callgate run`, and alone, to show that the agent would run the command."""

import shutil
import subprocess

import pytest

pytest.register_assert_rewrite("tests.more_agents.user")

from tests.more_agents.namespace import UNSHARE, Namespace  # noqa: E402
from tests.more_agents.user import User  # noqa: E402
from tests.more_agents.vendors import Vendors  # noqa: E402
from tests.support.need import need  # noqa: E402


@pytest.fixture
def namespace(tmp_path):
    tools = all(map(shutil.which, ["unshare", "nsenter", "ip", "mount"]))
    need(tools and not subprocess.call([*UNSHARE, "true"]), "needs Linux user namespaces and iproute2")
    with Namespace(tmp_path) as made:
        yield made


@pytest.fixture
def provider(namespace, tmp_path):
    with Vendors(namespace, tmp_path) as vendors:
        yield vendors
        assert not vendors.refusals


@pytest.fixture(params=["alone", "guarded"])
def user(request, namespace, provider, tmp_path):
    return User(tmp_path, namespace, provider, guarded=request.param == "guarded")
