import pytest

pytest.register_assert_rewrite("tests.intercept.rig")

from tests.intercept import rig  # noqa: E402


@pytest.fixture(scope="session")
def shared_internet(tmp_path_factory):
    with rig.internet(tmp_path_factory.mktemp("internet")) as internet:
        yield internet


@pytest.fixture
def internet(shared_internet):
    shared_internet.provider.reset()
    shared_internet.heads.clear()
    return shared_internet


@pytest.fixture(scope="session")
def run(shared_internet, tmp_path_factory):
    hosts = ["*.llm.example", "192.0.2.7", "gpu.example:8443"]
    with rig.OneRun(tmp_path_factory.mktemp("run"), shared_internet.env, model_hosts=hosts) as run:
        yield run
