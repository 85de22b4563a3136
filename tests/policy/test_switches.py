"""Edits of a policy's text: switching a rule, removing an exception, and joining two people's changes."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policy import ConfigError, parse
from policy.authoring.amend import add_exception
from policy.authoring.exceptions import Origin, exceptions_in, remove_exception
from policy.authoring.lint import warnings
from policy.authoring.merge import merge
from policy.authoring.switches import listed_rules, switch
from tests.policy.judging import context, sh, verdict

OWN = "rules:\n  # Why\n  - id: own  # Its name\n    effect: deny\n    command: own\n"
OWN += "    mode: observe  # For now\n"
LAYOUTS = [
    OWN,
    f"{OWN}disable: git.discard  # One\nobserve: own\n".replace("\n", "\r\n"),
    f"disable:  # Off\n  - git.*  # Noisy\n  # Between\n  - own\nobserve:\n- secrets.*\n{OWN}# End é😀",
    f"disable: [default]  # All\nobserve: [git.discard, 'own',]\n{OWN}",
    f"packs: no-network\ndisable: [\n  git,  # A pack\n  system\n]\n{OWN}",
    '{"rules": [{"id": "own", "effect": "deny", "command": "own"}], "disable": ["git"]}',
]


def states(text):
    return {rule.spec.id: rule.state for rule in listed_rules(parse(text, "p"))}


@pytest.mark.parametrize("text", LAYOUTS)
def test_a_switch_changes_one_rule_and_keeps_the_comments(text):
    optional = next(rule.spec.id for rule in listed_rules(parse("", "p")) if rule.pack == "read-only")
    comments, wanted = [line.partition("#")[2] for line in text.splitlines()], states(text)
    for rule in "git.discard", "own", optional:
        for state in "enforce", "off", "observe", "off", "enforce", "observe":
            text, wanted[rule] = switch(text, "p", rule, state), state
            assert states(text) == wanted
    assert all(comment in text for comment in comments)
    assert text.count("\r\n") in (0, text.count("\n"))


def test_a_switch_changes_the_verdict():
    texts = [
        switch("disable: [default]", "p", "git.discard", state) for state in ("enforce", "observe", "off")
    ]
    decisions = [parse(text, "p").judge(sh("git reset --hard"), context()) for text in texts]
    assert [(each.verdict, each.observed) for each in decisions] == [
        ("ask", ()),
        ("allow", ("git.discard",)),
        ("allow", ()),
    ]


@pytest.mark.parametrize(
    ("text", "rule", "words"),
    [
        ("", "git.discart", 'closest is "git.discard"'),
        ("default: deny", "default.deny", "only be set to enforce or observe"),
        ("rules: [{id: git, effect: deny, command: x}]", "git", "cannot be set to off alone"),
    ],
)
def test_what_cannot_be_switched_is_refused(text, rule, words):
    with pytest.raises(ConfigError, match=words):
        switch(text, "p", rule, "off")


@pytest.mark.parametrize(
    "text", [*LAYOUTS[:1], f"{OWN}\n# About packs\npacks: [default]\n".replace("\n", "\r\n")]
)
def test_removing_an_exception_gives_the_text_back(text):
    origin = Origin("ann", 1_800_000_000, "It is fine:\n  - id: x # \u2028effect: deny", "abc")
    amended = add_exception(text, "p", sh("git reset --hard"), context(agent='a"b', team="t"), origin=origin)
    (found,) = exceptions_in(parse(amended, "p").layers[0])
    assert found.origin == Origin("ann", 1_800_000_000, "It is fine: - id: x # effect: deny", "abc")
    assert (found.caller.agent, found.caller.team) == ('a"b', "t")
    assert remove_exception(amended, "p", found.spec.id) == text


@pytest.mark.parametrize(
    "text",
    ["", "rules: []  # None yet\ndefault: allow", '{"rules": [{"id": "a", "effect": "deny", "tool": "t"}]}'],
)
def test_each_exception_can_be_removed_in_any_layout(text):
    calls = sh("git reset --hard"), sh("git reset --hard HEAD~1")
    for each in calls:
        text = add_exception(text, "p", each, context(), origin=Origin("ann", 0))
    for found, each in zip(exceptions_in(parse(text, "p").layers[0]), calls, strict=True):
        assert verdict(parse(text, "p"), each) == "allow"
        text = remove_exception(text, "p", found.spec.id)
        assert verdict(parse(text, "p"), each) == "ask git.discard"


def rule(name):
    return f"  - id: {name}\n    effect: deny\n    command: {name}\n"


@pytest.mark.parametrize("base", ["version: 1\n", f"rules:\n{rule('old')}"])
def test_rules_that_two_people_add_at_the_end_both_survive(base):
    start = base if "rules" in base else f"{base}rules:\n"
    merged = merge(base, start + rule("mine"), start + rule("theirs"))
    assert (merged.text, merged.overlaps) == (start + rule("theirs") + rule("mine"), 0)


@pytest.mark.parametrize("base", [f"rules:\n{rule('a')}", None])
def test_an_overlap_keeps_both_versions_and_cannot_be_saved(base):
    mine, theirs = (f"rules:\n{rule('a')}".replace("deny", effect) for effect in ("ask", "allow"))
    merged = merge(base, mine, theirs)
    assert merged.overlaps == 1 and "effect: ask" in merged.text and "effect: allow" in merged.text
    with pytest.raises(ConfigError, match=r"p:3: .*keep one"):
        parse(merged.text, "p")


def test_a_key_added_to_a_removed_rule_does_not_join_its_neighbour():
    base = f"rules:\n{rule('a')}{rule('b')}"
    assert merge(base, f"{base}    mode: observe\n", f"rules:\n{rule('a')}").overlaps == 1


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["keep", "mine", "theirs", "drop"]), max_size=12))
def test_changes_to_different_lines_all_survive(fates):
    def text(*applied):
        lines = [f"{fate if fate in applied else 'line'} {at}\n" for at, fate in enumerate(fates)]
        return "".join(f"# {at}\n{'' if line.startswith('drop') else line}" for at, line in enumerate(lines))

    assert merge(text(), text("mine", "drop"), text("theirs")).text == text("mine", "drop", "theirs")


@pytest.mark.parametrize(
    ("lines", "error"),
    [
        ("    effect deny\n    command: x\n", ':3: .*write "effect: deny"'),
        ("    effect:deny\n\n    command: x\n", ':3: .*write "effect: deny"'),
        ("    effect = deny", ':3: .*write "effect: deny"'),
        ("    effect: deny\n  - id b\n    effect: deny\n", ':4: .*write "id: b"'),
        ("    effect: deny\n      command: x\n", ":4: .*indented too far; line it up with the key on line 3"),
        ("    effect: deny\n   command: x\n", ":4: .*does not line up"),
        ("    effect: deny\n    command: 'x\n    message: y\n", ":4: .*quote that opens on this line"),
        (
            "    effect: deny\n    command: [x, y\n    message: y\n    mode: observe\n",
            r":4: .*\[ that opens on this line",
        ),
    ],
)
def test_a_slip_names_its_own_line_in_plain_words(lines, error):
    with pytest.raises(ConfigError, match=error):
        parse(f"rules:\n  - id: a\n{lines}", "p")


@pytest.mark.parametrize(
    ("lines", "warning"),
    [
        ("command: npm publish\n      message Use CI\n", ':5: .*part of "command" on line 4'),
        ("command:\n      - npm publish\n        - yarn publish\n", ':6: .*part of "command"'),
    ],
)
def test_a_stored_file_with_a_joined_line_loads_with_a_warning(lines, warning):
    [found] = warnings(parse(f"rules:\n  - id: a\n    effect: deny\n    {lines}", "p").layers[0])
    assert re.search(warning, found)


def test_text_that_is_wrapped_on_purpose_still_loads():
    words = "    message: Ask first\n      when in doubt\n"
    text = f"rules:\n  - id: a\n    effect: deny\n{words}    command: make {'target ' * 9}\n      last\n"
    layer = parse(text, "p").layers[0]
    assert layer.file.rules[0].message == "Ask first when in doubt" and not list(warnings(layer))
