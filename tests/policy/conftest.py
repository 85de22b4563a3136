import pytest


@pytest.fixture(autouse=True)
def own_state_folder(tmp_path, monkeypatch):
    """The commands under test must not find the developer's own policy."""
    monkeypatch.setenv("CALLGATE_STATE_DIR", str(tmp_path / "state"))
    for name in ("POLICY", "WORKSPACE", "STORE"):
        monkeypatch.delenv(f"CALLGATE_{name}", raising=False)
