"""A mistyped or unlisted team never sheds the rules of the team that was meant."""

from tests.console.rig import by_link
from tests.support.program import eventually, write_yaml
from tests.support.teams import call, mint, status

TEAMS = {"teams": {"payments": {"models": ["small"]}, "Support": {}}}


def test_commands_and_the_console_refuse_it_with_the_nearest_name(serve):
    proxy = serve(config=TEAMS)
    user = by_link(proxy)
    response = user.post("/keys", agent="x", team="paymnets")
    assert response.status_code == 400 and 'closest is "payments"' in response.json()["error"]
    proxy.cli("logins", "add", "ann", "--role", "viewer", "--team", "payments")
    for command, nearest in [
        ("keys mint x --team paymnets --config config.yaml", "payments"),
        ("keys mint x --team paymnets", "payments"),  # The proxy has left its teams in the store.
        ("keys suspend SUPPORT --scope team", "Support"),
        ("logins add bob --role admin --team Payments", "payments"),
        ("logins grant ann --role admin --team support", "Support"),
    ]:
        done = proxy.cli(*command.split(), check=False)
        assert (done.returncode, done.stdout) == (1, "") and f'closest is "{nearest}"' in done.stderr
    newer = write_yaml(proxy.folder / "newer.yaml", {"teams": {"legal": {}}})
    assert mint(proxy, "x", "--team", "legal", "--config", newer)


def test_a_key_from_before_the_teams_were_configured_is_refused(serve, provider):
    proxy = serve(config={})
    typo, good = mint(proxy, "x", "--team", "paymnets"), mint(proxy, "y", "--team", "payments")
    assert "letter case" in proxy.cli("keys", "mint", "z", "--team", "Payments", check=False).stderr
    write_yaml(proxy.folder / "config.yaml", TEAMS)
    proxy.restart()
    response = call(proxy, "/v1/chat/completions", typo, {"model": "large", "messages": []})
    assert (response.status_code, response.json()["error"]["code"]) == (403, "unknown_team")
    assert not provider.requests and status(proxy, good) == 200
    eventually(lambda: '"paymnets" is not under `teams` in the config; closest is "payments"' in proxy.stderr)
