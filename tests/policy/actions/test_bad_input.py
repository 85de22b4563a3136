import json
import random
import re

import pytest

from policy.actions import tables
from policy.actions.code import library
from policy.actions.code.effects import EFFECTS
from policy.types import DeadlineExceeded
from tests.policy.actions.support import gathered, rule_for, steps_of
from tests.policy.actions.test_sets import SETS

PIECES = [*"'\"`\\$(){}[]<>|&;#\n =*~%@-/.,:!\0é", "‹file:9›", "‹output›", "<<", "$(", "${", "--", "''"]
CALLS = [json.loads(line) for path in SETS for line in path.read_text(encoding="utf-8").splitlines()]


def damaged(value, rng):
    if isinstance(value, dict):
        return {key: damaged(item, rng) for key, item in value.items()}
    if not isinstance(value, str) or rng.random() < 0.02:
        return rng.choice([value, value, None, 1, [], {}, [None, {}], ""])
    tokens = re.findall(r"\w+|\W", value)
    for _ in range(rng.randint(1, 4)):
        at = rng.randint(0, len(tokens))
        tokens[at : at + rng.choice([0, 1, 2, 99])] = rng.choice([[], [rng.choice(PIECES)]])
    return "".join(tokens)


@pytest.mark.slow
def test_damaged_calls_are_still_analysed():
    rng = random.Random(1)
    for row in CALLS * 10:
        steps = steps_of((row["tool"], damaged(row["arguments"], rng)))
        assert all(step.describe().isprintable() for step in steps)


@pytest.mark.parametrize(
    "call",
    [
        "$(" * 10_000,
        "sudo " * 10_000,
        "a;" * 200_000,
        "ls" + " a" * 50_000,
        "a=xx;" + "a=$a$a;" * 100,
        "echo " + "{a,b}" * 100,
        ("python", {"code": "import subprocess\na = 'xx'\n" + "a = a + a\n" * 100}),
        ("exec", {"input": "[" * 10_000 + "]" * 10_000}),
    ],
    ids=lambda call: str(call)[:20],
)
def test_input_past_a_limit_is_denied(call):
    assert rule_for(call) == "execution.unreadable"


def test_many_turns_of_a_loop_are_ordinary_and_hide_nothing():
    sweep = "for a in {1,2,3,4,5,6,7,8}; do " * 6 + "./run $a;" + "done;" * 6
    assert rule_for(sweep) == ""
    assert rule_for(sweep + 'for d in build ~; do rm -rf "$d"; done') == "filesystem.wipe"
    code = "import shutil\nprint([f(a) " + "for a in [1, 2, 3, 4, 5, 6, 7, 8] " * 6 + "])\n"
    assert rule_for(("python", {"code": code})) == ""
    assert rule_for(("python", {"code": code + "shutil.rmtree('/')"})) == "filesystem.wipe"


@pytest.mark.parametrize("branch", ["c = a if x else b", "if x: a = b", "while x: a = b"])
def test_branches_do_not_compare_deeply_nested_lists(branch):
    code = "import shutil\na = [1]; b = [1]\n" + "a = [a, a]; b = [b, b]\n" * 60 + branch
    assert rule_for(("python", {"code": code})) == ""


def test_slow_work_gives_way_at_the_deadline():
    with pytest.raises(DeadlineExceeded):
        rule_for("ls;" * 1000, deadline=1e-9)


@pytest.mark.parametrize("delimiter", ["'E'", "E"])
def test_a_large_heredoc_is_data_and_hides_nothing_after_it(delimiter):
    heredoc = f"cat > a.txt <<{delimiter}\n" + "Even rm -rf / is only text here.\n" * 200_000 + "E\n"
    assert rule_for(heredoc) == ""
    assert rule_for(heredoc + "rm -rf /") == "filesystem.wipe"


@pytest.mark.parametrize("rest", ["def (", "# padding\n" * 50_000], ids=["broken", "huge"])
def test_code_that_is_not_parsed_is_still_scanned(rest):
    assert gathered(("python", {"code": f"import shutil\nshutil.rmtree('/x')\n{rest}"}), "deletes") == ["/x"]


def names_in(entries):
    for names, entry in entries.items():
        for name in names.split():
            yield [name]
            yield from ([name, *rest] for rest in names_in(entry.get("subcommands", {})))


def test_every_program_in_the_tables_takes_any_words():
    for path in (tables.DATA / "programs").glob("*.yaml"):
        for words in names_in(tables.load(path)):
            for more in ([], [""], ["a"], ["-x", "a", "b", "--", "c"]):
                assert steps_of(("shell", {"command": words + more}))


def test_every_library_function_takes_any_arguments():
    assert {*library.FUNCTIONS.values(), *library.SCANNED.values()} == set(EFFECTS)
    for name in library.FUNCTIONS:
        for arguments in ("", "1", "'a', 'b'", "[], {}", "null, [1], x"):
            assert steps_of(("node", {"code": f"{'x' if name[0] == '.' else ''}{name}({arguments})"}))
