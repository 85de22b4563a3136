import csv
import io
import json
import time
from datetime import datetime
from pathlib import Path

import pytest

from proxy.store import Filter, Outcome, Record, outcome_entry, retention, words
from proxy.store.rollups import DAY

on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)


def call(id_, command, **fields):
    return Record(**{"verdict": "allow", "tool": "bash", "arguments": {"command": command}, **fields}, id=id_)


async def found(store, text, **filters):
    return "".join(record.id[0] for record in (await store.search.page(Filter(text=text, **filters))).records)


async def test_words_are_found_alike_with_and_without_the_index(store):
    await store.log.commit(
        [
            call("a", "rm -rf build/Überblick.txt", team="x"),
            call(
                "b",
                "git push --force",
                verdict="deny",
                told="No rule permits rm here.",
                reason="Keep history.",
            ),
            call("c", "echo ПРИВЕТ 删除文件 OR", team="y"),
            call("d7k2m", "mysql --password=hunter22 shop"),
            Record(id="e", tool="issue_refund", arguments={"order": {"amount": 950}, "note": "x" * 5000}),
        ]
    )
    expected = {
        "rm": "a",
        "RM build": "a",
        "rm push": "",
        "permits": "",
        "force git": "b",
        "history": "b",
        "ÜBERBLICK": "a",
        "uberblick.TXT": "a",
        "привет": "c",
        "文件": "c",
        "OR": "c",
        "D7K2M": "d",
        "d7*": "d",
        "d7": "",
        "hunter22": "",
        "refund amount 950": "e",
        "x" * 5000: "e",
        "bash": "dcba",
        **dict.fromkeys(["--", "*", "'\"(:&!", "\0\ud800", "rm NOT build", "command"], ""),
    }
    for _ in range(2):
        assert {text: await found(store, text) for text in expected} == expected
        assert await found(store, "bash", team=["y"]) == "c"
        await words.catch_up(store.db)
    assert await words.indexed_to(store.db) == 5


async def test_erased_and_pruned_words_leave_the_index(store, url):
    await store.log.commit(
        [call("a", "ancient", time=time.time() - 100 * DAY), call("b", "zebrafish", subject="ann")]
    )
    await words.catch_up(store.db)
    await retention.erase(store.db, "ann", "admin")
    await store.maintenance.prune()
    assert [await found(store, word) for word in ("ancient", "zebrafish", "ann")] == [""] * 3
    assert await store.db.scan("SELECT words FROM log_words") == []
    if "://" not in url:
        assert not any(
            b"zebrafish" in file.read_bytes() for file in Path(url).parent.glob("store.db*") if file.is_file()
        )


@on_sqlite
async def test_csv_holds_no_formula_and_dates_include_their_days(store, cli):
    texts = ["=1+1", " @SUM(A1)", "+1", "-1", "a;=1+1", "\t=1", "\uff1d1", 'x\r\n=1,"y"\x1b']
    noon = datetime.fromtimestamp(time.time() - 3 * DAY).replace(hour=12)
    await store.log.commit(
        [call(f"f{n}", text, agent=text, tool=text, time=noon.timestamp()) for n, text in enumerate(texts)]
    )
    await store.log.commit([call("today", "ls")])
    output = await cli("log", "--csv", "--from", str(noon.date()), "--to", str(noon.date()))
    rows = list(csv.DictReader(io.StringIO(output)))
    assert [row["id"] for row in rows] == [f"f{n}" for n in range(len(texts))]
    assert (rows[0]["summary"], rows[0]["outcome"]) == ("'=1+1", "released")
    assert json.loads(rows[-1]["arguments"]) == {"command": texts[-1]}
    for separator in ",;\t":
        cells = [cell for row in csv.reader(io.StringIO(output), delimiter=separator) for cell in row]
        assert not [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@\uff1d"))]


@on_sqlite
async def test_the_command_lists_calls_with_their_agent_project_and_outcome(store, cli):
    ask = call("a", "make deploy", verdict="ask", agent="claude", workspace="/home/dev/shop")
    await store.log.commit(
        [ask, Record(kind="spend", detail={"rounds": 2}), outcome_entry(ask, Outcome.REFUSED)]
    )
    assert (await cli("log")).split()[2:] == [
        "a",
        "refused",
        "claude",
        "in",
        "shop",
        "bash",
        "make",
        "deploy",
    ]
    assert "rounds: 2" in await cli("log", "--kind", "spend")
    assert "make deploy" in await cli("log", "--outcome", "stopped", "--search", "DEPLOY")
    assert [json.loads(line)["kind"] for line in (await cli("log", "--json")).splitlines()] == [
        "call",
        "spend",
    ]


async def test_a_conversation_leaves_out_other_chats_with_the_same_opening(store, cli):
    def step(id_, depth, **fields):
        return call(id_, "ls", conversation="c0ffee", response=id_, depth=depth, **fields)

    traced = {"value": "'eve@evil.example'", "source": "the result of read_mail"}
    await store.log.commit(
        [step("a", 1), step("b", 1), step("c", 2, detail=traced), step("x", 3, agent="other")]
    )
    await words.catch_up(store.db)
    await store.log.commit([step("y", 3, run="later"), step("d", 4), step("e", 4), step("f", 2)])
    lines = (await cli("log", "--conversation", "C")).splitlines()
    assert lines.pop(2) == "    'eve@evil.example' came from the result of read_mail."
    assert [line.split()[2] for line in lines] == [*"bcde"]
    assert len((await cli("log", "--conversation", "c0ffee", "--json")).splitlines()) == 8
