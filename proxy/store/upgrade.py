"""Gives outcomes to the decisions of a store from 0.1.0, which logged only verdicts and answers.

No old entry's hashed part changes. What the old entries show is appended, as it would be today.
"""

from collections.abc import AsyncIterator

from proxy.store import chain, rollups
from proxy.store.database import Row, Schema, Transaction
from proxy.store.outcomes import Outcome, first_outcome, outcome_entry
from proxy.store.records import Record

BATCH = 20_000

_ANSWERS = {"approval.approve": Outcome.APPROVED, "approval.refuse": Outcome.REFUSED}


async def _batches(transaction: Transaction, columns: str, where: str) -> AsyncIterator[list[Row]]:
    select = f"SELECT seq, {columns} FROM log WHERE seq > $1 AND ({where}) ORDER BY seq LIMIT {BATCH}"
    after = 0
    while rows := await transaction.fetch(select, after):
        yield rows
        after = rows[-1][0]


async def _set_first_outcomes(transaction: Transaction) -> None:
    await transaction.lock("log")
    unusual = """kind <> 'call' OR verdict <> 'allow' OR body LIKE '%"observed":%'"""
    async for rows in _batches(transaction, "kind, verdict, mode, body", unusual):
        changes = [(first_outcome(*decision), seq) for seq, *decision in rows]
        await transaction.run_each("UPDATE log SET outcome = $1 WHERE seq = $2", changes)
    async for rows in _batches(transaction, rollups.COUNTED, "true"):
        await rollups.change_totals(transaction, [row[1:] for row in rows])


async def _log_answers(transaction: Transaction) -> None:
    telling = """tool IN ('approval.approve', 'approval.refuse') OR body LIKE '%"approved_by":%'
        OR body LIKE '%"closes":%'"""
    async for rows in _batches(transaction, chain.COLUMNS, telling):
        for row in rows:
            record = chain.to_record(row[1:])
            entries = await _entries_implied_by(transaction, record)
            for entry in entries:
                entry.time = record.time
            await chain.append(transaction, [chain.to_entry(entry) for entry in entries])


async def _entries_implied_by(transaction: Transaction, record: Record) -> list[Record]:
    detail = record.detail or {}
    named = str(detail.get("closes") or detail.get("decision"))
    rows = await transaction.fetch(
        f"""SELECT {chain.COLUMNS} FROM log WHERE verdict = 'ask' AND seq < $2 AND id IN (
            SELECT id FROM approval_asks WHERE request = (SELECT request FROM approval_asks WHERE id = $1)
            UNION SELECT $1)""",
        *(named, record.seq),
    )
    asks = [chain.to_record(row) for row in rows]
    if record.kind == "admin":
        answer = _ANSWERS.get(record.tool)
        return [outcome_entry(ask, answer, login=record.login, words=record.reason) for ask in asks if answer]
    # A call that was settled while it was held has a second decision in the same response.
    held = [ask for ask in asks if ask.response == record.response][-1:]
    entries = [outcome_entry(ask, Outcome.SUPERSEDED) for ask in held]
    if held and record.verdict == "allow" and (login := detail.get("approved_by")):
        entries.append(outcome_entry(record, Outcome.APPROVED, login=str(login)))
    return entries


SCHEMA = Schema("outcomes", ([_set_first_outcomes, _log_answers],))
