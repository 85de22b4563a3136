"""The benchmark runs, and refuses a wrong answer. No test here looks at a time."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from bench import BenchError
from bench.apis import APIS
from bench.content import EMAIL
from bench.groups import GROUPS
from bench.lab import Options, opened
from bench.report import Table
from bench.servers import ROOT
from bench.workloads import AGENT_TURN, DENIAL, conversation

# For each group, some of its rows and how many those are.
ROWS = {
    "traffic": ("responses", 9),
    "peers": ("agent turn", 2),
    "processors": ("agent turn", 11),
    "cluster": ("denial", 2),
    "fairness": ("60 MB", 1),
    "database": ("agent turn", 1),
    "interception": ("agent turn", 2),
    "scaling": ("200 KB", 4),
    "streams": ("", 2),
    "verdicts": ("", 2),
    "provenance": ("", 2),
    "budgets": ("", 2),
    "rules": ("when, a", 2),
    "console": ("", 10),
    "startup": ("", 5),
    "fleet": ("cpu", 2),
}


@pytest.mark.parametrize("group", GROUPS)
def test_each_group_prints_its_table(group, tmp_path, monkeypatch):
    monkeypatch.setenv("CALLGATE_STATE_DIR", str(tmp_path))
    only, fewest = ROWS[group]
    options = ["--effort", "0.01", "--only", only, "--peers", tmp_path, "--json"]
    done = subprocess.run(
        [sys.executable, "-m", "bench", group, *options], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    _machine, table = map(json.loads, done.stdout.splitlines())
    assert len(table["rows"]) >= fewest
    assert all(any(isinstance(cell, float) for cell in row.values()) for row in table["rows"])


@pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
async def test_wrong_answers_are_refused(api):
    turn = replace(AGENT_TURN, api=api, kilobytes=30)
    async with opened(Options(effort=0.01, only="", peers=Path())) as lab:
        for streamed in True, False:
            lane = await conversation(lab, lab.relay, turn.but(streamed=streamed))
            lane.check(right := await lane.ask())
            for wrong in (
                replace(right, number=right.number + 1),
                replace(right, body=right.body[:-30]),
                replace(right, body=right.body.replace(b"Next", b"Then")),
                replace(right, body=right.body.replace(b'"bash"', b'"dash"')),
            ):
                if api.name == "bedrock" and streamed and wrong == right:
                    continue  # Its events are in base64, so the words are not there to replace.
                with pytest.raises(BenchError, match="a wrong answer from relay"):
                    lane.check(wrong)

        # The relay neither denies nor redacts.
        for workload, fault in (
            (replace(DENIAL, api=api), "expected the"),
            (turn.but(expects={EMAIL: 0}), "the provider got"),
        ):
            lane = await conversation(lab, lab.relay, workload)
            with pytest.raises(BenchError, match=fault):
                lane.check(await lane.ask())


def test_markdown_aligns_figures_to_the_right():
    table = Table("Title", ("Name", "CPU ms"), [["one", 0.126], ["two", None], ["three", 1234.5]], "A note.")
    assert table.as_markdown().splitlines() == [
        "### Title",
        "",
        "| Name  | CPU ms |",
        "| ----- | -----: |",
        "| one   |   0.13 |",
        "| two   |      – |",
        "| three |  1,234 |",
        "",
        "A note.",
    ]
