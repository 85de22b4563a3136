"""The two rightful ways for data to leave the log. Each adds the record that `verify` looks for."""

import time
from functools import partial

from proxy.store import chain, rollups
from proxy.store.database import DELETE_BATCH, Database, Transaction
from proxy.store.records import Record

DEFAULT_DAYS = 90
ERASE_BATCH = 500  # Their places fit into one record's `detail`.
PRUNE, ERASE = "log.prune", "log.erase"


async def set_days(db: Database, days: float) -> None:
    """Kept in the store, so that a proxy without a config file does not prune what another one keeps."""
    await db.execute("UPDATE log_head SET retention_days = $1", days)


async def prune(db: Database) -> None:
    """Deletes the entries that are past retention, from the start of the chain."""
    [(days,)] = await db.fetch("SELECT retention_days FROM log_head")
    cutoff = max(0, time.time() - (days or DEFAULT_DAYS) * rollups.DAY)
    while through := await db.write(partial(_prune_some, cutoff=int(cutoff * 1e6))):
        await db.delete("log_blocks", "block < $1", through // rollups.BLOCK)
    await rollups.prune(db, cutoff)


async def _prune_some(transaction: Transaction, cutoff: int) -> int:
    await transaction.lock("log")
    [(young, last)] = await transaction.fetch(
        """SELECT min(CASE WHEN time >= $1 THEN seq END), max(seq)
        FROM (SELECT seq, time FROM log ORDER BY seq LIMIT $2) AS oldest""",
        *(cutoff, DELETE_BATCH),
    )
    through: int = young - 1 if young else last
    for (hash_,) in await transaction.fetch("SELECT hash FROM log WHERE seq = $1", through):
        await transaction.fetch("DELETE FROM log WHERE seq <= $1", through)
        await transaction.fetch("DELETE FROM log_checkpoints WHERE seq <= $1", through)
        record = Record(kind="admin", tool=PRUNE, detail={"through": through, "hash": hash_.hex()})
        await chain.append(transaction, [chain.to_entry(record)])
        return through
    return 0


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
