"""The page that shows use against budget."""

from tests.console.rig import MARKUP, by_link, by_name
from tests.support.teams import ENVIRONMENT, call, mint

LIMITS = [
    {"id": "hourly", "count": "requests", "max": 2, "per": "team", "window": "1h"},
    {"id": "each", "count": "requests", "max": 10, "per": "subject", "window": "1h"},
    {"id": "at-once", "count": "open_requests", "max": 5, "per": "agent"},
]


def test_each_login_sees_its_own_teams_use(serve):
    proxy = serve(policy={"limits": LIMITS}, env=ENVIRONMENT)
    for team, requests in ("red", 3), ("blue", 1):
        key = mint(proxy, f"{team}-bot", "--team", team, "--names-subjects")
        for _ in range(requests):
            call(proxy, "/v1/embeddings", key, {"model": "m", "input": "Hi.", "user": MARKUP})
    admin = by_link(proxy)
    everything = admin.read("/budgets")
    assert "hourly used up 2 requests per team in 1h Team red 2 of 2 100%" in everything
    assert (
        f"{MARKUP} red-bot Team red 2 of 10" in everything and "<img src=x" not in admin.get("/budgets").text
    )
    assert "at-once 5 open requests per agent No use 0 of 5" in everything
    assert "blue" not in admin.read("/budgets", q="RED")
    own = by_name(proxy, "bea", "viewer", "blue").read("/budgets")
    assert "Team blue 1 of 2 50%" in own and "red" not in own.replace("-", " ").split()
