"""Pruning and erasure: the only ways for data to leave the log. Each logs a record that `verify` needs."""

import time
from functools import partial
from itertools import takewhile

from proxy.store import budgets, chain, clock, rollups, words
from proxy.store.database import DELETE_BATCH, Database, Transaction
from proxy.store.records import Record

DEFAULT_DAYS = 90
ERASE_BATCH = 500  # This many `seq` numbers fit into one record's `detail`.
PRUNE, ERASE = "log.prune", "log.erase"

_NEXT_ROWS = f"SELECT seq, time FROM log WHERE seq > $1 AND seq < $2 ORDER BY seq LIMIT {DELETE_BATCH}"
_NO_BOUND = 2**62


async def set_days(db: Database, days: float) -> None:
    """Kept in the store, so that a proxy without a config file does not prune what another one keeps."""
    await db.execute("UPDATE log_head SET retention_days = $1", days)


async def prune(db: Database, now: float) -> None:
    """Deletes the entries that are past retention, from the start of the chain."""
    [(days,)] = await db.fetch("SELECT retention_days FROM log_head")
    period = (days or DEFAULT_DAYS) * rollups.DAY
    cutoff = max(0, now - period)
    # An entry dated in the future has no known age, and is deleted along with the next old entry.
    young = range(int(cutoff * 1e6), int((time.time() + clock.MAX_STEP) * 1e6))
    after, end = 0, await _first_unreported(db, since=max(0, cutoff - period))
    while rows := await db.scan(_NEXT_ROWS, after, end):
        passed = list(takewhile(lambda row: row[1] not in young, rows))
        if old := [seq for seq, microseconds in passed if microseconds < young.start]:
            await db.write(partial(_prune_through, db=db, through=old[-1]))
            await db.delete("log_blocks", "block < $1", old[-1] // rollups.BLOCK)
        if len(passed) < DELETE_BATCH:
            break
        after = rows[-1][0]
    await db.delete("log_agents", "time < $1", int(cutoff * 1e6))


async def _first_unreported(db: Database, since: float) -> int:
    """The first `seq` not yet sent to the console. Entries older than `since` no longer block pruning."""
    if not await db.fetch("SELECT 1 FROM schema_versions WHERE area = 'reports'"):
        return _NO_BOUND
    [(seq,)] = await db.scan(
        """SELECT min(log.seq) FROM report_cursors JOIN log USING (agent)
        WHERE log.agent <> '' AND log.seq > report_cursors.seq AND kind NOT IN ('admin', 'refusal')
        AND time >= $1""",
        int(since * 1e6),
    )
    return int(seq or _NO_BOUND)


async def _prune_through(transaction: Transaction, db: Database, through: int) -> None:
    await transaction.lock("log")
    for (hash_,) in await transaction.fetch("SELECT hash FROM log WHERE seq = $1", through):
        gone = await transaction.fetch(
            f"DELETE FROM log WHERE seq <= $1 RETURNING {rollups.COUNTED}", through
        )
        await rollups.change_totals(transaction, removed=gone)
        await words.remove(transaction, db, "<= $1", through)
        await transaction.fetch("DELETE FROM log_checkpoints WHERE seq <= $1", through)
        record = Record(kind="admin", tool=PRUNE, detail={"through": through, "hash": hash_.hex()})
        await chain.append(transaction, [chain.to_entry(record)])


async def erase(db: Database, subject: str, login: str) -> int:
    """Removes the personal part of a subject's entries, and returns how many there were."""
    erased = 0
    while count := await db.write(partial(_erase_some, db=db, subject=chain.label(subject), login=login)):
        erased += count
    if erased:
        await words.forget(db)
    await budgets.erase_subject(db, subject)
    await db.purge()
    return erased


async def _erase_some(transaction: Transaction, db: Database, subject: str, login: str) -> int:
    await transaction.lock("log")
    rows = await transaction.fetch(
        "SELECT seq, id, salt, body FROM log WHERE subject = $1 AND subject <> '' ORDER BY seq LIMIT $2",
        *(subject, ERASE_BATCH),
    )
    if not rows:
        return 0
    for seq, _, salt, body in rows:
        await transaction.fetch(
            "UPDATE log SET subject = '', salt = NULL, body = NULL, digest = $1 WHERE seq = $2",
            *(chain.personal_digest(salt, subject, body.encode()), seq),
        )
    await words.remove(transaction, db, "= ANY($1)", [row[0] for row in rows])
    await transaction.fetch("DELETE FROM approvals WHERE id = ANY($1)", [row[1] for row in rows])
    record = Record(kind="admin", tool=ERASE, login=login, detail={"entries": [row[0] for row in rows]})
    await chain.append(transaction, [chain.to_entry(record)])
    return len(rows)
