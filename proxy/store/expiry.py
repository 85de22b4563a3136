"""Records that an `ask` can no longer be answered. Nothing else would, as nobody acts on it."""

import time

from proxy.store.approvals import REQUEST_SECONDS
from proxy.store.chain import COLUMNS, to_record
from proxy.store.database import Database
from proxy.store.log import Log
from proxy.store.outcomes import Outcome, outcome_entry

BATCH = 500

_UNANSWERABLE = f"""SELECT {COLUMNS} FROM log
    WHERE outcome = 'waiting' AND outcome <> 'released' AND seq > $1 AND time < $2 AND NOT EXISTS (
        SELECT 1 FROM approval_asks JOIN approvals ON approvals.id = request
        WHERE approval_asks.id = log.id AND state = 'pending' AND approvals.expires > $3
    ) ORDER BY seq LIMIT {BATCH}"""


async def expire_unanswered(db: Database, log: Log) -> None:
    after, now = 0, time.time()
    while rows := await db.scan(_UNANSWERABLE, after, int((now - REQUEST_SECONDS) * 1e6), now):
        await log.commit([outcome_entry(to_record(row), Outcome.EXPIRED) for row in rows])
        after = rows[-1][0]
