import asyncio
import json

import pytest

from policy import Call, Context, load
from policy.types import Mode, Verdict
from proxy.store import CannotAnswer, Filter, Record, fingerprint
from proxy.store.approvals import ApprovalResult
from proxy.store.verify import verify
from tests.support.program import ASKED, POLICY, write_yaml


async def asked(store, call="f", command=ASKED, **fields):
    fields = {
        "verdict": Verdict.ASK,
        "mode": Mode.ENFORCE,
        "rule": "ask-sensitive",
        "workspace": "/w",
    } | fields
    record = Record(tool="Bash", arguments={"command": command}, fingerprint=call, **fields)
    return record.id, await store.approvals.request(record)


def test_what_one_approval_covers():
    def of(tool="Bash", caller="c", workspace="/w", subject="", **arguments):
        return fingerprint(caller, workspace, tool, arguments, subject=subject)

    assert of(command="x", a=1, description="one", timeout=5) == of(a=1, command="x", description="two")
    others = [
        *(of(command="x"), of(command="x\ud800"), of(command="x", workdir="/"), of("shell", command="x")),
        *(of(command="x", caller="d"), of(command="x", workspace=None), of(command="x", subject="s")),
        *(of("create_ticket", description=text) for text in "ab"),
        *(of("create_job", command="x", description=text) for text in "ab"),
        *(of("mute_user", timeout=seconds) for seconds in (1, 2**80)),
    ]
    assert len(set(others)) == len(others)


async def test_retries_share_a_request_and_any_of_their_ids_answers_it(store, open_store):
    replica = await open_store()
    asks = await asyncio.gather(*(asked(one, team="x") for one in [store, replica] * 4))
    [request] = {request for _, request in asks}
    other, _ = await asked(store, "another call", team="y")
    assert [record.id for record in await store.approvals.pending()] == [other, request]
    assert [record.id for record in await store.approvals.pending(["x"])] == [request]

    retry = next(id_ for id_, _ in asks if id_ != request)
    await replica.approvals.answer(retry, True, "carol")
    assert await store.approvals.pending(["x"]) == []
    assert await store.approvals.spend("another call") is None
    assert await store.approvals.spend("f") == ApprovalResult(request, True, "carol", "")
    assert await store.approvals.spend("f") is None
    with pytest.raises(CannotAnswer, match="has been released"):
        await store.approvals.answer(request, True, "carol")
    again, new_request = await asked(store)
    assert again == new_request


async def test_of_many_processes_one_spends_each_approval(store, worker):
    for call in range(30):
        await store.approvals.answer((await asked(store, str(call)))[0], True, "carol")
    body = """
        answers = await asyncio.gather(*(store.approvals.spend(str(call // 3)) for call in range(90)))
        print(*(answer.request for answer in answers if answer))
    """
    spent = [id_ for process in [worker(body) for _ in range(4)] for id_ in process.stdout.read().split()]
    assert len(spent) == len(set(spent)) == 30


async def test_an_approval_lapses_after_15_minutes(store):
    for call, age in ("fresh", 14 * 60.0), ("stale", 15 * 60.0):
        id_, _ = await asked(store, call)
        await store.approvals.answer(id_, True, "carol")
        await store.db.execute("UPDATE approvals SET answered = answered - $1 WHERE id = $2", age, id_)
    assert await store.approvals.spend("fresh") and not await store.approvals.spend("stale")
    assert await store.approvals.state(id_) == "lapsed"


async def test_held_calls_hear_the_answer_and_only_one_is_released(store, open_store):
    console = await open_store()
    _, request = await asked(store)
    assert await store.approvals.wait(request, 0.05) is None
    held = asyncio.gather(*(store.approvals.wait(request, 60) for _ in range(3)))
    await console.approvals.answer(request, True, "carol")
    assert [answer.login for answer in await held if answer] == ["carol"]


async def test_a_refusal_takes_an_approval_back_and_outlives_a_retry(store):
    _, request = await asked(store)
    await store.approvals.answer(request, True, "carol")
    await store.approvals.answer(request, False, "dave", "Not today.")
    assert (await asked(store))[1] == request and not await store.approvals.pending()
    assert await store.approvals.standing_answer("f", "") == ApprovalResult(
        request, False, "dave", "Not today."
    )
    assert await store.approvals.wait(request, 60) == ApprovalResult(request, False, "dave", "Not today.")
    assert await store.approvals.spend("f") is None


async def test_the_command_shows_approves_and_records(store, cli):
    assert "No call waits" in await cli("allow")
    id_, _ = await asked(store, command=f"{ASKED} \x1b[2J")
    assert id_ in await cli("allow")
    output = await cli("allow", id_.upper())
    assert ASKED in output and "\x1b" not in output and "15 minutes" in output
    assert await store.approvals.spend("f")
    action = json.loads(await cli("log", "--kind", "admin", "--json"))
    assert (action["tool"], action["detail"], action["login"][:3]) == (
        "approval.approve",
        {"decision": id_},
        "cli",
    )
    assert (await verify(store.db, [], {})).faults == []


async def test_the_command_lifts_only_an_ask(store, cli):
    await store.log.commit(
        [Record(id="d", verdict="deny", rule="r", fingerprint="f"), Record(id="a", verdict="allow")]
    )
    for options in (), ("--always",):
        assert "lifts only an ask" in await cli("allow", "d", *options, status=1)
    assert "nothing to answer" in await cli("allow", "a", status=1)
    assert "no decision nope" in await cli("allow", "nope", status=1)
    assert (await store.search.page(Filter(kind="admin"))).records == []


async def test_always_writes_a_narrow_exception_into_the_right_file(store, cli, tmp_path):
    file = tmp_path / "rules.yaml"
    write_yaml(file, POLICY)
    id_, _ = await asked(store, revision=load(file).revision)
    assert "--policy" in await cli("allow", id_, "--always", status=1)
    await cli("allow", id_, "--always", "--config", write_yaml(tmp_path / "c.yaml", {"policy": "rules.yaml"}))

    def verdict(command, workspace):
        return load(file).judge(Call("Bash", {"command": command}), Context(workspace=workspace)).verdict

    assert [verdict(ASKED, "/w"), verdict(ASKED, "/other"), verdict(f"{ASKED} too", "/w")] == [
        "allow",
        "ask",
        "ask",
    ]
    assert "policy.exception" in await cli("log")


@pytest.mark.parametrize("rest", ["--password hunter2", "x" * 70_000], ids=["masked", "cut"])
async def test_always_needs_the_exact_arguments(store, cli, tmp_path, rest):
    file = write_yaml(tmp_path / "rules.yaml", POLICY)
    id_, _ = await asked(store, command=f"{ASKED} {rest}")
    assert "exact arguments" in await cli("allow", id_, "--always", "--policy", file, status=1)
    assert "exception" not in (tmp_path / "rules.yaml").read_text()
    assert "not shown in full" in await cli("allow", id_)


async def test_the_command_takes_the_start_of_an_id_or_the_last_one(store, cli):
    for id_ in "abc1", "abc2", "abd3":
        await asked(store, id_, id=id_)
    assert "several ids start with abc: abc1, abc2" in await cli("allow", "abc", status=1)
    assert "the id is empty" in await cli("allow", "", status=1)
    await cli("allow", "ABD")
    await cli("allow", "last", "--refuse")
    states = [await store.approvals.state(id_) for id_ in ("abc1", "abc2", "abd3")]
    assert states == ["pending", "refused", "approved"]


async def test_always_outlives_an_unrelated_change_and_names_the_file_that_judged(store, cli, tmp_path):
    push = {"command": "git push --force", "rule": "git.force-push", "revision": "earlier"}
    elsewhere, _ = await asked(store, "a", detail={"policy_file": "/srv/rules.yaml"}, **push)
    assert "--policy /srv/rules.yaml" in await cli("allow", elsewhere, "--always", status=1)
    here, _ = await asked(store, "b", detail={"policy_file": ""}, **push)
    assert "Added an exception" in await cli("allow", here, "--always")


async def test_closing_a_request_ends_the_wait_of_earlier_tries(store):
    earlier, _ = await asked(store)
    held, _ = await asked(store, detail={"held_seconds": 60})
    closing, _ = await asked(store, detail={"held_seconds": 60})
    await store.approvals.close(closing)
    await store.log.flush()
    assert [(await store.search.get(id_)).outcome for id_ in (earlier, held)] == ["withheld", "waiting"]
