"""The time by which old data is deleted. A wrong clock must not make everything look old.

The store remembers the last reading that it trusted. A clock that jumps ahead, as after a bad time
server or a long shutdown, is trusted only after running on from the new time for a day.
"""

import logging
import time
from typing import NamedTuple

from proxy.store.database import Database, Schema, Transaction

DAY = 86_400
MAX_STEP = 2 * 3600  # A running proxy reads the clock hourly, so a longer step is a leap.
NOTABLE_LEAP = 30 * DAY

logger = logging.getLogger("callgate")


class Readings(NamedTuple):
    believed: float
    latest: float
    leapt_to: float  # The first reading after `believed`.

    def after(self, now: float) -> "Readings":
        if now <= self.believed + MAX_STEP:
            return Readings(now, now, now)
        if self.latest == self.believed or now < self.latest - MAX_STEP:
            return Readings(self.believed, now, now)
        if now < self.leapt_to + DAY:
            return self._replace(latest=now)
        if now <= self.latest + MAX_STEP:
            return Readings(now, now, now)
        return Readings(self.latest, now, now)  # This leap confirms the last one, and is doubted in turn.


async def _start_at_the_last_entry(transaction: Transaction) -> None:
    rows = await transaction.fetch("SELECT time FROM log ORDER BY seq DESC LIMIT 1")
    start = rows[0][0] / 1e6 if rows else time.time()
    await transaction.insert("clock", [Readings(start, start, start)])


SCHEMA = Schema(
    "clock",
    (
        [
            """CREATE TABLE clock (
                believed DOUBLE PRECISION NOT NULL, latest DOUBLE PRECISION NOT NULL,
                leapt_to DOUBLE PRECISION NOT NULL
            )""",
            _start_at_the_last_entry,
        ],
    ),
)


async def believed_time(db: Database) -> float:
    """Now, or an earlier time while the clock is in doubt."""

    async def read(transaction: Transaction) -> tuple[Readings, Readings]:
        await transaction.lock("clock")
        [row] = await transaction.fetch("SELECT believed, latest, leapt_to FROM clock")
        before = Readings(*row)
        after = before.after(time.time())
        await transaction.fetch("UPDATE clock SET believed = $1, latest = $2, leapt_to = $3", *after)
        return before, after

    before, after = await db.write(read, idempotent=True)
    if (leap := after.latest - before.latest) > NOTABLE_LEAP:
        message = "the clock is %d days past the store's last use. In case it is wrong, pruning waits a day"
        logger.warning(message, leap // DAY)
    return after.believed
