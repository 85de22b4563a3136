"""The alert rules, the dashboard and the manual name only what /metrics really has."""

import json
import re
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from proxy.reporting.metrics import MAX_TEAMS, OTHER_TEAMS, Metrics
from proxy.settings import Settings
from proxy.transport.provider_health import MAX_HOSTS, ProviderHealth
from tests.support.marks import only, streamed
from tests.support.program import DENIED, write_yaml
from tests.support.script import Reply, Turn, shell
from tests.support.teams import call, metrics, mint

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "config/monitoring/alerts.yaml"
[GROUP] = yaml.safe_load(ALERTS.read_text())["groups"]
DASHBOARD = json.loads((ROOT / "config/monitoring/dashboard.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
# Each query, with the text that shows its labels.
QUERIES = [
    *((rule["expr"], rule["annotations"]["summary"]) for rule in GROUP["rules"]),
    *((target["expr"], target.get("legendFormat", "")) for target in TARGETS),
]
SELECTOR = re.compile(r"(callgate_\w+)(?:\{(.*?)\})?")


def without_usage(events):
    return [event for event in events if not (isinstance(event, dict) and event.get("usage"))]


@streamed
@only("chat")
def test_queries_fit_the_metrics_of_a_proxy_at_work(connect, serve, provider, tmp_path):
    team_file = write_yaml(tmp_path / "blue.yaml", {"version": 1})
    proxy = serve(config={"teams": {"blue": {"policy": team_file}}}, env={"CALLGATE_PROVIDER_KEY": "sk-held"})
    key = mint(proxy, "builder", "--team", "blue")
    provider.play(shell(DENIED), shell("ls"), Turn("Done.", edit=without_usage))
    connect(proxy, key=key).run()
    for status in 401, 429, 503:
        provider.routes["/embeddings"] = Reply({}, status)
        call(proxy, "/v1/embeddings", key, {"model": "m"})
    assert call(proxy, "/v1/models", "cg_" + "x" * 40).status_code == 401

    families = list(text_string_to_metric_families(call(proxy, "/metrics").text))
    samples = [sample for family in families for sample in family.samples]
    for query, shown in QUERIES:
        grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))))
        for name, matchers in SELECTOR.findall(query):
            found = [sample.labels for sample in samples if sample.name == name]
            for label, operator, value in re.findall(
                r'(\w+)(=~|!=|=)"(.*?)"', matchers.replace("$team", "blue")
            ):
                found = [
                    each for each in found if bool(re.fullmatch(value, each[label])) == (operator != "!=")
                ]
            assert found and grouped <= found[0].keys(), query
        assert set(re.findall(r"\{\{ ?(?:\$labels\.)?(\w+)", shown)) <= (grouped or {"instance"}), query
    manual = (ROOT / "docs/monitoring.md").read_text()
    names = [family.name.removeprefix("callgate_") for family in families]
    assert [name for name in names if not re.search(f"`{name}(_total)?`", manual)] == []


def test_a_providers_outage_and_recovery_are_printed_once(serve, provider):
    proxy, host = serve(), provider.origin.removeprefix("http://")
    provider.routes["/embeddings"] = Reply({}, 503)
    seen = []
    for path in "models", "embeddings", "models", *["embeddings"] * 5, "models", "models":
        call(proxy, f"/v1/{path}")
        seen.append(metrics(proxy)["callgate_provider_down", host])
    assert seen == [0, 0, 0, 0, 0, 1, 1, 1, 0, 0]
    assert metrics(proxy)["callgate_provider_failures_total", host] == 6
    assert re.findall(f"the provider at {host} is (down|back)", proxy.stderr) == ["down", "back"]


def test_a_provider_that_flaps_does_not_fill_the_output(caplog):
    health = ProviderHealth(Settings(upstream="https://user:secret@gateway.example/v1"))
    for _ in range(100):
        health.failed("gateway.example", "refused", is_unreachable=True)
        assert health.down() == {"gateway.example": 1}
        health.answered("gateway.example", 200)
    assert len(caplog.messages) == 10 and "secret" not in caplog.text


def test_callers_cannot_add_labels_without_end():
    health = ProviderHealth(Settings())
    health.failed("typo.example", "no such host", is_unreachable=True)
    assert not health.down()
    for number in range(1000):
        health.answered(f"{number}.example", 200)
    health.failed("api.openai.com", "refused", is_unreachable=True)
    assert len(health.down()) == MAX_HOSTS + 1 and health.down()["api.openai.com"]

    names = [f"team-{number}" for number in range(1000)]
    assert len(set(map(Metrics(None).team, names))) == MAX_TEAMS + 1
    listed = Metrics(None, names)
    assert list(map(listed.team, [*names, "", "unlisted"])) == [*names, "", OTHER_TEAMS]
