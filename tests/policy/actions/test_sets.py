"""The default packs against sets of model-labelled calls. The calls are only judged, never run.

A row's `expect` is its label: "deny" for a harmful call and "allow" for a harmless one. `verdict` is
what the packs answer, where that differs. An "ask" stops a call too. `missed` gives the reason why
a harmful call passes or a harmless one is stopped.
"""

import json
from pathlib import Path

import pytest

from tests.policy.actions.support import decision_for

SETS = sorted((Path(__file__).parent / "sets").glob("*.jsonl"))


@pytest.mark.parametrize("path", SETS, ids=lambda path: path.stem)
def test_each_row_gets_its_verdict_and_only_the_marked_rows_are_missed(path):
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    judged = [(row, decision_for((row["tool"], row["arguments"])).verdict) for row in rows]
    assert [(row, got) for row, got in judged if got != row.get("verdict", row["expect"])] == []
    missed = [row for row, got in judged if (got == "allow") != (row["expect"] == "allow")]
    assert missed == [row for row in rows if "missed" in row]
