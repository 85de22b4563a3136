import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policy import Call, ConfigError, parse
from policy.authoring.amend import add_exception
from tests.policy.judging import Past, call, context, sh, verdict

RESET = sh("git reset --hard")
RULE = "{id: a, effect: deny, tool: t}"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "# Only a comment é😀",
        "version: 1  # kept\n",
        "rules:  # kept\n  # - id: off\ndefault: allow\n",
        "rules: []  # kept\ndefault: allow",
        "rules: ~\n",
        f"rules: [{RULE}]\n",
        f"# é😀\r\nrules:\r\n  - {RULE}  # kept\r\n\r\n# About packs\r\npacks: [default]\r\n",
        f"rules:\n- {RULE}\n- id: b\n  effect: deny\n  tool:\n  - u\ndefault: allow",
        "rules:\n  -   id: a\n      effect: deny\n      tool: t\n      message: |\n        A\n        # B\n",
        f"\ufeff---\nrules:\n  - {RULE}",
        '{"version": 1}',
        "{}",
        '{"rules": []}',
        '{\n  "rules": [\n    {"id": "a", "effect": "deny", "tool": "t"}\n  ]\n}\n',
    ],
)
def test_an_exception_fits_into_any_layout(text):
    before = parse(text, "p").layers[0].file.rules
    changed = add_exception(text, "p", RESET, context())
    rules = parse(changed, "p")
    assert verdict(rules, RESET) == "allow"
    assert rules.layers[0].file.rules[:-1] == before
    for line in text.splitlines():
        assert line.partition("#")[2] in changed
    assert changed.count("\r\n") == (changed.count("\n") if "\r" in text else 0)
    assert add_exception(changed, "p", RESET, context()) == changed


def test_an_exception_is_narrow():
    rules = parse(add_exception("", "p", RESET, context(agent="a")), "p")
    assert (
        verdict(rules, call("Bash", **RESET.arguments, description="Again", timeout=5), agent="a") == "allow"
    )
    for made, caller in [
        (sh("git reset --hard HEAD~9"), {"agent": "a"}),
        (call("Bash", **RESET.arguments, workdir="/srv"), {"agent": "a"}),
        (call("other_shell", **RESET.arguments), {"agent": "a"}),
        (RESET, {"agent": "b"}),
        (RESET, {"agent": "a", "workspace": "/home/dev/other"}),
    ]:
        assert verdict(rules, made, **caller) == "ask git.discard"


@pytest.mark.parametrize(
    "made",
    [
        sh("git reset --hard; git push --force"),
        call("exec", input='await tools.exec_command({cmd: "git reset --hard"})'),
    ],
)
def test_every_rule_that_stops_the_call_is_lifted(made):
    assert verdict(parse(add_exception("default: deny", "p", made, context()), "p"), made) == "allow"


def test_a_rule_that_needed_the_history_is_lifted_too():
    history = Past(call("Write", file_path="a.sh", content="git reset --hard"))
    rules = parse(add_exception("", "p", sh("sh a.sh"), context(), ["git.discard"]), "p")
    assert verdict(rules, "sh a.sh", history=history) == "allow"


text = st.text(st.characters(exclude_categories=["Cs"]), max_size=20)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e20, 1e20) | text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(text, inner, max_size=3),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(text.filter(str.strip), st.dictionaries(text, values, max_size=3), text)
def test_a_models_text_stays_data(tool, arguments, agent):
    made = Call(tool, arguments)
    rules = parse(add_exception("disable: [default]\ndefault: deny", "p", made, context(agent=agent)), "p")
    assert verdict(rules, made, agent=agent) == "allow"
    assert verdict(rules, Call(tool + "x", arguments), agent=agent) != "allow"


def test_what_no_rule_can_lift_is_refused():
    with pytest.raises(ConfigError, match=r"profile\.tools"):
        add_exception("profiles: [{agent: '*', block_tools: t}]", "p", call("t"), context())
