"""Each folder here holds a store that a release wrote (see record.py). Today's program must open it whole.

The program runs with its clock set back to the recording, so that nothing in the store has expired.
"""

import json
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.console.rig import Client, origin_of
from tests.released.rig import CONFIG, PROVIDER_KEY, evaluate, post
from tests.store.clock import clock_ahead
from tests.support.program import ASKED, DENIED, RULE, Proxy
from tests.support.script import Reply

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("*/*/store.sql"))

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=FOLDERS, ids=lambda folder: f"{folder.parent.name}-{folder.name}")
def folder(request):
    return request.param


@pytest.fixture(scope="module")
def facts(folder):
    return json.loads((folder / "facts.json").read_text())


@pytest.fixture(scope="module")
def url(folder, tmp_path_factory, request):
    if folder.name == "sqlite":
        file = tmp_path_factory.mktemp("released") / "store.db"
        with closing(sqlite3.connect(file)) as connection:
            connection.executescript((folder / "store.sql").read_text(encoding="utf-8"))
        return str(file)
    postgres = request.getfixturevalue("postgres")
    url = postgres.database()
    load = [postgres.programs / "psql", "-qX", "-v", "ON_ERROR_STOP=1", "-f", folder / "store.sql", url]
    subprocess.run(load, check=True, stdout=subprocess.DEVNULL)
    return url


@pytest.fixture(scope="module")
def proxy(url, facts, shared_provider, tmp_path_factory):
    env = clock_ahead(facts["time"] - time.time()) | {"CALLGATE_PROVIDER_KEY": PROVIDER_KEY}
    home = tmp_path_factory.mktemp("proxy")
    proxy = Proxy(home, shared_provider.url, policy=None, config=CONFIG, store=url, env=env)
    try:
        proxy.usage_at_start = proxy.cli("keys", "usage").stdout
        yield proxy.start()
    finally:
        proxy.stop()


def test_both_databases_of_the_first_release_are_here():
    assert {"postgres", "sqlite"} == {folder.name for folder in FOLDERS if folder.parent.name == "0.1.0"}


def test_each_conversation_goes_on_byte_for_byte(proxy, provider, facts):
    for sent in facts["requests"]:
        provider.reset()
        provider.routes[sent["path"]] = Reply(sent["reply"])
        response = post(proxy, sent["path"], content=sent["body"].encode(), headers=sent["headers"])
        assert response.status_code == 200, (sent["name"], response.text)
        assert provider.requests[0].raw.decode() == sent["upstream"], sent["name"]
        assert ("[callgate:stopped" in response.text) == sent["reply_is_denied"], sent["name"]


def test_a_stored_response_is_still_its_teams_alone(proxy, provider, facts):
    sent = next(sent for sent in facts["requests"] if "previous_response_id" in sent["body"])
    headers = sent["headers"] | {"authorization": f"Bearer {facts['other_teams_key']}"}
    assert post(proxy, sent["path"], content=sent["body"].encode(), headers=headers).status_code == 404


def test_every_field_of_the_log_reads_as_it_did(proxy, folder):
    written = [json.loads(line) for line in (folder / "log.jsonl").read_bytes().splitlines()]
    read = proxy.log()[: len(written)]
    assert [{name: new[name] for name in old} for old, new in zip(written, read, strict=True)] == written


def test_old_decisions_have_outcomes(proxy, facts):
    decisions = proxy.log("--kind", "call")
    assert {(each["verdict"], each["outcome"]) for each in decisions} >= {
        ("allow", "released"),
        ("deny", "withheld"),
        ("ask", "approved"),
    }
    assert proxy.log("--search", facts["pending"])[0]["outcome"] == "waiting"


def test_the_chain_verifies_and_grows(proxy, folder, facts):
    proxy.cli("keys", "mint", "newcomer")
    old_key, own_key = folder / "audit.pub", Path(f"{proxy.env['CALLGATE_STORE']}.key")
    keys = [f"--key={key}" for key in (old_key, own_key) if key.exists()]
    report = proxy.cli("audit", "verify", *keys, "--expect", facts["end"]).stdout
    assert "intact: entries 1 to" in report and "It is signed up to" in report
    assert facts["end"] not in report


def test_keys_keep_their_state_and_their_usage(proxy, facts):
    def status(name):
        headers = {"Authorization": f"Bearer {facts[name]}"}
        return post(proxy, "/v1/evaluate", json={"tool_name": "look"}, headers=headers).status_code

    assert [status(name) for name in ("key", "revoked_key", "suspended_key")] == [200, 401, 403]
    written = facts["usage"].splitlines()[1].split()
    assert written[0] == "payments" and set(written) <= set(proxy.usage_at_start.split())


def test_a_login_signs_in_and_finds_the_revisions(proxy, facts):
    page = (
        Client(origin_of(proxy)).sign_in(name="alice", password=facts["password"]).read("/policy/revisions")
    )
    assert "The first rules" in page and "A limit and a label" in page


def test_an_approval_is_spent_once_and_a_request_can_be_answered(proxy, facts):
    def is_allowed(command):
        return evaluate(proxy, facts["key"], "bash", {"command": command})["allow"]

    assert [is_allowed(ASKED), is_allowed(ASKED)] == [True, False]
    proxy.cli("allow", facts["pending"])
    assert is_allowed(f"{ASKED} twice")


def test_a_limit_counts_on(proxy, facts):
    assert [evaluate(proxy, facts["key"], "refund")["allow"] for _ in range(2)] == [True, False]


def test_a_blocked_tool_and_a_sessions_label_still_stop_calls(proxy, facts):
    assert not evaluate(proxy, facts["key"], "delete_customer")["allow"]
    assert not evaluate(proxy, facts["key"], "post", session_id="one")["allow"]
    assert evaluate(proxy, facts["key"], "post", session_id="another")["allow"]


def test_the_console_signs_with_the_same_key(proxy, facts):
    assert proxy.cli("policy", "key").stdout.strip() == facts["console_public_key"]


def test_a_signed_bundle_is_obeyed(serve, folder, facts):
    fleet = {"bundle": str(folder / "policy.bundle"), "public_keys": [facts["bundle_public_key"]]}
    proxy = serve(policy=None, config={"fleet": fleet})
    assert evaluate(proxy, "sk-dummy", "bash", {"command": DENIED})["rule_id"] == RULE
