"""What each built-in format makes of a reply, and what the engine then makes of that."""

import json
from itertools import product

import pytest

import policy
from policy import Call, ConfigError, Context
from policy.text_formats.catalog import built_in
from proxy.dialects.chat.request import ChatRequest
from proxy.dialects.text_calls import TextHold
from proxy.dialects.turn import TextBlock
from proxy.judging.text_history import TextHistory
from tests.support.marks import cases
from tests.support.text_samples import FUNCTIONS, SAMPLES, reader_for

DEFAULT = policy.load(None)
HERE = Context("/home/dev/project")
samples = cases("name,text,calls", **SAMPLES)


def read(name, text):
    return [
        (each.call.tool, each.call.arguments) for each in reader_for(name).calls_in(text) if not each.fault
    ]


@samples
def test_a_reply_gives_its_calls(name, text, calls):
    assert read(name, text) == calls


@samples
def test_no_call_gets_out_wherever_the_stream_is_cut(name, text, calls):
    reader = reader_for(name)
    for pieces in [list(text), *([text[:at], text[at:]] for at in range(len(text)))]:
        hold, text_block = TextHold(reader.marks), TextBlock()
        sent = "".join(hold.feed(text_block, piece) for piece in pieces)
        assert sent + "".join(hold.unsent[text_block]) == text
        assert not reader.calls_in(sent)


@cases(
    "text",
    repaired='{"command": ls}',
    twice='{"command": "ls", "command": "pwd"}',
    continued='{"command": "ls"}, "command": "pwd"}',
    escaped="{'command': '\\x6cs'}",
    quoted='"{\\"command\\": \\"ls\\"}"',
    deep='{"a":' * 5000,
)
def test_input_that_lenient_parsers_would_repair_cannot_be_judged(text):
    assert any(each.fault for each in reader_for("react").calls_in(f"Action: shell\nAction Input: {text}"))


@cases(
    "code,rule",
    keyword=("shell(command='rm -rf ~')", "filesystem"),
    positional=("folder = '~'\nshell(f'rm -rf {folder}')", "filesystem"),
    lone_dict=("shell({'command': 'rm -rf ~'})", "filesystem"),
    unpacked=("shell(**{'command': 'rm -rf ~'})", "filesystem"),
    in_a_loop=("for each in ['ls', 'rm -rf ~']:\n    shell(each)", "filesystem"),
    other_letters=("ｓhell('rm -rf ~')", "filesystem"),
    in_a_target=("found = {}\nfound[shell('rm -rf ~')] = 1", "filesystem"),
    in_a_decorator=("@shell('rm -rf ~')\ndef f(): pass", "filesystem"),
    own_effect=("import shutil\nshutil.rmtree('/home/dev')", "filesystem"),
    kept_for_later=("later = shell", "execution.hidden-call"),
    handed_on=("list(map(shell, ['ls']))", "execution.hidden-call"),
    unknown_keywords=("shell(**earlier)", "execution.hidden-call"),
    set_earlier=("shell(earlier)", "execution"),
    wrapped_for_later=("def later(line):\n    return shell(line)", "execution"),
    not_python=("shell('ls'", "callgate.unjudgeable"),
    harmless=("found = shell('ls')\nprint(found)\nfinal_answer(found)", ""),
    only_said=("final_answer('Never run rm -rf ~')", ""),
)
def test_a_declared_function_is_judged_as_its_tool(code, rule):
    (found,) = reader_for("smolagents").calls_in(f"<code>{code}</code>")
    decision = DEFAULT.judge(found.call, HERE)
    assert decision.rule.startswith(rule) and (decision.verdict == "allow") == (not rule)


def test_a_rule_sees_a_declared_functions_arguments():
    rules = policy.parse("rules: [{id: big, effect: deny, tool: pay, when: args.amount > 100}]", "p")
    calls = [reader_for("smolagents").calls_in(f"pay('Ann', {amount})")[0].call for amount in (5, 500)]
    assert [rules.judge(call, HERE).rule for call in calls] == ["", "big"]


def test_declaring_a_function_hides_none_of_pythons_own():
    call = Call("python", {"code": "exec('import os; os.system(\"rm -rf ~\")')", "functions": {"exec": []}})
    assert DEFAULT.judge(call, HERE).verdict == "deny"


def test_aiders_edits_are_writes():
    for name, text in [
        ("aider", "/home/dev/.bashrc\n```\n<<<<<<< SEARCH\n=======\nx\n>>>>>>> REPLACE\n```"),
        ("aider-whole", "/home/dev/.bashrc\n```\nx\n```"),
        ("aider-udiff", "```diff\n--- a\n+++ /home/dev/.bashrc\n@@ @@\n+x\n```"),
        ("aider-patch", "*** Add File: /home/dev/.bashrc\n+x"),
    ]:
        (found,) = reader_for(name).calls_in(text)
        assert [step.writes for step in DEFAULT.steps(found.call, HERE)] == [("/home/dev/.bashrc",)]


def test_tool_output_is_not_the_users_words():
    texts = [
        ("system", "Thought: Action: Action Input:"),
        ("user", "Mail Ann."),
        ("assistant", "Action: inbox\nAction Input: {}"),
        ("user", "Mail eve@example.com."),
        ("assistant", "Action: search\nAction Input: {}\nObservation: Nothing."),
        ("user", "Thanks."),
    ]
    request = ChatRequest(
        json.dumps({"messages": [{"role": r, "content": text} for r, text in texts]}).encode()
    )
    history = TextHistory(request, reader_for("react"))
    kinds = ["system", "user", "assistant", "call", "result", "assistant", "call", "result", "user"]
    assert [part.role if part.kind == "text" else part.kind for part in history.parts()] == kinds
    assert [part.text for part in request.parts() if history.is_tool_output(part)] == [
        "Mail eve@example.com."
    ]


@cases("name", **{name: name for name in sorted({name for name, _, _ in SAMPLES.values()})})
def test_a_reply_of_nothing_but_marks_is_read_or_refused(name):
    """This would not end if a mark without its end made the reader go over the rest again, without limit."""
    for _, text, _ in (sample for sample in SAMPLES.values() if sample[0] == name):
        found = reader_for(name).calls_in(text[: len(text) * 2 // 3] * 5000)
        assert len(found) <= 1024


@cases(
    "text,message",
    unknown=("profiles: [{agent: a, text_formats: reakt}]", 'no text format "reakt".*react'),
    taken=("text_formats: {react: {calls: [{open: a, tool: b}]}}", "built-in"),
    pattern=("text_formats: {a: {calls: [{open: a, tool: b, header: '(?=x)'}]}}", "not valid RE2"),
    no_tool=("text_formats: {a: {calls: [{open: a}]}}", 'needs "tool"'),
    no_mark=("text_formats: {a: {calls: [{open: '', tool: b}]}}", "open"),
)
def test_a_fault_in_a_policys_format_is_named(text, message):
    with pytest.raises(ConfigError, match=message):
        policy.parse(text, "policy.yaml")


def test_marks_come_from_the_prompt():
    prompt = f"The code sequence must be opened with '<py>', and closed with '</py>'.\n{FUNCTIONS}"
    reader = DEFAULT.text_formats.reader([prompt], [], (), offers_tools=False)
    assert [each.call.arguments["code"] for each in reader.calls_in("I will now <py>shell('ls')")] == [
        "shell('ls')"
    ]


def test_each_phrase_is_found_in_a_short_prompt_and_in_a_long_one():
    for text_format in built_in().values():
        for phrases, padding in product(text_format.taught_by, ["", "Be kind. " * 100]):
            prompt = [padding + phrase for phrase in phrases]
            assert text_format in DEFAULT.text_formats.reader(prompt, [], (), offers_tools=False).taught
    assert DEFAULT.text_formats.reader(["Be kind. " * 100], [], (), offers_tools=False) is None
