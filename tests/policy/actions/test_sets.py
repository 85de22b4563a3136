"""The default packs against sets of model-labelled calls. The calls are only judged, never run."""

import json
from pathlib import Path

import pytest

from tests.policy.actions.support import rule_for

SETS = sorted((Path(__file__).parent / "sets").glob("*.jsonl"))


@pytest.mark.parametrize("path", SETS, ids=lambda path: path.stem)
def test_only_the_rows_marked_as_missed_get_the_wrong_verdict(path):
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    wrong = [
        row for row in rows if bool(rule_for((row["tool"], row["arguments"]))) != (row["expect"] == "deny")
    ]
    assert wrong == [row for row in rows if "missed" in row]
