"""Teams change while the proxy runs."""

import itertools
import os
import signal

import psutil
import pytest

from policy import ConfigError
from proxy import settings
from proxy.team_reloader import TeamReloader
from tests.console.rig import by_link
from tests.support.marks import only, streamed
from tests.support.program import eventually, write_yaml
from tests.support.script import Pause, shell
from tests.support.teams import ORG_KEY, RED_KEY, call, metrics, mint, status

NO_LS = {"rules": [{"id": "no-ls", "effect": "deny", "command": "ls"}]}


def verdict(proxy, key):
    answer = call(proxy, "/v1/evaluate", key, {"tool_name": "bash", "arguments": {"command": "ls"}})
    return answer.json()["verdict"] if answer.status_code == 200 else answer.status_code


class ConfigMap:
    """Changes its files as the kubelet does: all at once, by moving the link `..data`."""

    def __init__(self, folder):
        self.folder, self._versions = folder, itertools.count()

    def set(self, **files):
        version = self.folder / f"..{next(self._versions)}"
        version.mkdir()
        for name, content in files.items():
            write_yaml(version / name, content)
        (self.folder / "..new").symlink_to(version.name)
        (self.folder / "..new").replace(self.folder / "..data")
        for name in files.keys() - os.listdir(self.folder):
            (self.folder / name).symlink_to(f"..data/{name}")


@streamed
@only("chat")
def test_teams_are_added_changed_and_removed(connect, serve, provider, tmp_path):
    volume, blue = ConfigMap(tmp_path), {"models": ["scripted"]}
    volume.set(teams={"teams": {"blue": blue}})
    proxy = serve(config={"teams_file": str(tmp_path / "teams")}, env={"CALLGATE_PROVIDER_KEY": ORG_KEY})
    console = by_link(proxy)

    # The team comes before its files. Until they do, neither the organisation's policy nor its key stands in.
    teams = {"blue": blue, "red": {"policy": "red", "provider_keys": {"default": {"file": "key"}}}}
    volume.set(teams={"teams": teams})
    eventually(lambda: "<option>red" in console.get("/keys").text and proxy.log(containing="teams.reload"))
    red_key, blue_key = mint(proxy, "r", "--team", "red"), console.mint("b", team="blue")
    assert (verdict(proxy, red_key), verdict(proxy, blue_key)) == (503, "allow")
    assert metrics(proxy)["callgate_team_refused", "red"] == 1
    volume.set(teams={"teams": teams}, red=NO_LS)
    eventually(lambda: verdict(proxy, red_key) == "deny")
    assert status(proxy, red_key) == 503 and not provider.requests
    volume.set(teams={"teams": teams}, red=NO_LS, key=RED_KEY)
    eventually(lambda: status(proxy, red_key) == 200)
    assert provider.last.headers["Authorization"] == f"Bearer {RED_KEY}"
    steal = {
        "tool_name": "bash",
        "arguments": {"command": f"echo x > {tmp_path / 'red'}"},
        "workspace": str(tmp_path),
    }
    assert not call(proxy, "/v1/evaluate", blue_key, steal).json()["allow"]

    pause = Pause()
    provider.play(["Starting.", pause, shell("pwd")])
    response = connect(proxy, key=red_key).say("Go.").open()
    pause.wait()
    volume.set(teams={"teams": {"blue": {"models": ["other"], "policy": "blue"}}}, blue=NO_LS)
    assert b"pwd" not in (body := response.read()) and b"`teams`" in body
    assert (verdict(proxy, red_key), verdict(proxy, blue_key)) == (403, "deny")
    assert call(proxy, "/v1/embeddings", blue_key, {"model": "scripted"}).status_code == 403
    assert metrics(proxy)["callgate_config_problems",] == 0 == metrics(proxy)["callgate_policy_problems",]
    assert "removed red; changed blue" in proxy.stderr


def test_a_broken_config_changes_nothing_and_a_new_worker_has_the_newest_teams(serve, tmp_path):
    policy = write_yaml(tmp_path / "no-ls.yaml", NO_LS)
    proxy = serve("--workers", "2", config={"teams": {"blue": {}}})
    file, key = proxy.folder / "config.yaml", mint(proxy, "b", "--team", "blue")
    eventually(lambda: metrics(proxy)["callgate_workers",] == 2)
    good = f"teams:\n  blue:\n    policy: {policy}\n"
    file.write_text(good)
    eventually(lambda: proxy.stderr.count("the teams are reloaded") == 2)
    for broken, told in [
        ("teams: [", "not valid YAML"),
        ("", "lists no team any more"),
        (good[:-3], "looks cut off"),
        ("teams: {blue: {provider_keys: {opnai: {env: PATH}}}}", '"opnai"'),
        (None, "cannot be read"),
    ]:
        file.unlink() if broken is None else file.write_text(broken)
        eventually(lambda: proxy.stderr.count(told) == 2)  # noqa: B023
        assert verdict(proxy, key) == "deny" and metrics(proxy)["callgate_config_problems",] == 1
    file.write_text(f"{good}max_rounds: 1\n")
    eventually(lambda: proxy.stderr.count("restart the proxy to take up the change of max_rounds") == 2)
    found = metrics(proxy)
    assert (found["callgate_config_problems",], found["callgate_restart_needed",]) == (0, 1)
    for worker in psutil.Process(proxy.process.pid).children():
        worker.send_signal(signal.SIGKILL)
    eventually(lambda: proxy.stderr.count(" ended") == 2)
    assert verdict(proxy, key) == "deny"
    assert [entry["detail"] for entry in proxy.log(containing="teams.reload")] == [{"changed": ["blue"]}]


def test_a_worker_does_not_start_on_teams_that_may_be_out_of_date(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("teams: {blue: {}}")
    at_start = settings.load(file)
    file.write_text("teams: [")
    with pytest.raises(ConfigError):
        TeamReloader(at_start)
    TeamReloader(at_start, viewing=True)
    assert list(at_start.teams) == ["blue"]


@pytest.mark.parametrize(
    ("config", "teams", "told"),
    [
        ("teams_file: t.yaml\nteams: {a: {}}", "teams: {b: {}}", "not both"),
        ("teams_file: t.yaml", "", "t.yaml"),
        ("teams_file: t.yaml", "teams: {}", "t.yaml"),
        ("teams_file: t.yaml", "blue: {}", "t.yaml:1"),
        ("teams_file: missing.yaml", "", "missing.yaml: cannot be read"),
    ],
)
def test_a_teams_file_that_would_admit_every_team_is_refused(tmp_path, config, teams, told):
    (tmp_path / "config.yaml").write_text(config)
    (tmp_path / "t.yaml").write_text(teams)
    with pytest.raises(ConfigError, match=told):
        settings.load(tmp_path / "config.yaml")
