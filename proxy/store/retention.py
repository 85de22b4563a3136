"""The two rightful ways for data to leave the log. Each leaves a record in the chain, which `verify` needs."""

import time
from functools import partial

from proxy.store import chain, rollups
from proxy.store.database import Database, Transaction
from proxy.store.log import Log
from proxy.store.records import Record

DEFAULT_DAYS = 90
ERASE_BATCH = 500  # Their places fit into one record's `detail`.
PRUNE, ERASE = "log.prune", "log.erase"


async def set_days(db: Database, days: float) -> None:
    """Kept in the store, so that a proxy without a config file does not prune what another one keeps."""
    await db.execute("UPDATE log_head SET retention_days = $1", days)


async def prune(db: Database, log: Log) -> None:
    """Deletes the entries that are past retention, from the start of the chain."""
    [(last, days)] = await db.fetch("SELECT seq, retention_days FROM log_head")
    cutoff = max(0, time.time() - (days or DEFAULT_DAYS) * rollups.DAY)
    young = await db.scan("SELECT seq FROM log WHERE time >= $1 ORDER BY seq LIMIT 1", int(cutoff * 1e6))
    through = young[0][0] - 1 if young else last
    for (hash_,) in await db.fetch("SELECT hash FROM log WHERE seq = $1", through):
        # Logged first: the record allows the deletion, and a crash in between leaves only extra entries.
        await log.commit([Record(kind="admin", tool=PRUNE, detail={"through": through, "hash": hash_.hex()})])
        await db.delete("log", "seq <= $1", through)
        await db.delete("log_checkpoints", "seq <= $1", through)
        await rollups.prune(db, cutoff, through + 1)


async def erase(db: Database, subject: str, login: str) -> int:
    """Removes the personal part of a subject's entries, and returns how many there were."""
    erased = 0
    while count := await db.write(partial(_erase_some, subject=chain.label(subject), login=login)):
        erased += count
    await db.purge()
    return erased


async def _erase_some(transaction: Transaction, subject: str, login: str) -> int:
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
    await transaction.fetch("DELETE FROM approvals WHERE id = ANY($1)", [row[1] for row in rows])
    record = Record(kind="admin", tool=ERASE, login=login, detail={"entries": [row[0] for row in rows]})
    await chain.append(transaction, [chain.to_entry(record)])
    return len(rows)
