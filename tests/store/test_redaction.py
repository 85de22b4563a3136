import json

import msgspec
import pytest

from proxy.common.jsontext import to_json
from proxy.settings.log import LogSettings
from proxy.store import Record
from proxy.store.redaction import ALLOWED_TEXT, redact

TOKEN = "ghp_" + "a1B2c3D4e" * 4


def kept(arguments, verdict="allow"):
    return redact(Record(verdict=verdict, arguments=arguments), (), "store")


def test_ordinary_arguments_stay_exact():
    arguments = {"command": "ls", "deep": [{"n": 2**80, "f": 0.1, "token": None}], "secret": False}
    assert kept(arguments).arguments == arguments and kept(arguments).exact


def test_secrets_are_masked_by_value_and_by_name_in_a_copy():
    arguments = {"a": [f"git {TOKEN}", "--password", "x"], "env": {"apiKey": {"v": 1}, "pin": 1234, TOKEN: 1}}
    before = json.dumps(arguments)
    record = redact(Record(arguments=arguments, reason=TOKEN, told=TOKEN, detail={"a": [TOKEN]}), (), "store")
    assert record.arguments == {
        "a": ["git [masked:github-token]", "--password", "[masked]"],
        "env": {"apiKey": "[masked]", "pin": "[masked]", "[masked:github-token]": 1},
    }
    assert record.masked and not record.exact and b"ghp_" not in to_json(record)
    assert json.dumps(arguments) == before


def test_no_part_of_a_secret_is_left_at_a_cut():
    for padding in range(ALLOWED_TEXT - 45, ALLOWED_TEXT + 2):
        assert "gh" not in kept({"command": " " * padding + TOKEN + " " * 9000}).arguments["command"]


def test_a_path_outlives_its_large_neighbours_and_an_approver_sees_more():
    arguments = dict.fromkeys(("content", *"abcdefgh"), "x" * 20000) | {"path": "/a/b"}
    record = kept(arguments)
    assert record.cut and record.arguments["path"] == "/a/b"
    assert record.arguments["content"] == "x" * 256 + "[cut: 19744 more characters]"
    assert kept(arguments, "ask").exact


def nested(depth):
    value = []
    for _ in range(depth):
        value = [{"a": value}]
    return value


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"rows": [[0] * 1000] * 1000},
        lambda: {str(number): "" for number in range(100_000)},
        lambda: {"k" * 1_000_000: 1},
        lambda: {"deep": nested(500)},
        lambda: {"number": 10**5000},
        lambda: {"number": float("inf")},
    ],
)
def test_size_is_capped(make):
    record = kept(make())
    assert record.cut and len(to_json(record)) < 6 * ALLOWED_TEXT


def test_the_operators_rules_apply_per_tool_and_destination():
    rules = [{"tool": ["crm_*"], "mask": ["*name"]}, {"tool": ["mail"], "omit": True, "to": ["stdout"]}]
    settings = msgspec.convert({"arguments": rules}, LogSettings)

    def shown(tool, destination):
        record = Record(tool=tool, arguments={"who": {"lastName": "Lee"}}, told="Lee", detail={"a": "Lee"})
        return b"Lee" in to_json(redact(record, settings.arguments, destination))

    assert not any([shown("crm_find", "store"), shown("mcp__x__CRM_find", "fleet"), shown("mail", "stdout")])
    assert shown("mail", "store") and shown("other", "stdout")
    with pytest.raises(msgspec.ValidationError, match="omit"):
        msgspec.convert({"arguments": [{"tool": ["mail"]}]}, LogSettings)
