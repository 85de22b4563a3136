"""Sums over sliding windows, for limits that hold across processes and replicas."""

import time
from collections.abc import Sequence
from hashlib import sha256
from math import ceil

from msgspec import Struct

from policy.types import Charge
from proxy.store.clock import DAY
from proxy.store.database import Database, Schema, Transaction

SLOTS = 100  # Per window. A charge counts for its window and at most one slot more, and a key stays small.
MAX_AMOUNT = 1e100  # Keeps sums finite.

SCHEMA = Schema(
    "counters",
    (
        [
            """CREATE TABLE counters (
                key BYTEA NOT NULL, expires DOUBLE PRECISION NOT NULL, amount DOUBLE PRECISION NOT NULL,
                PRIMARY KEY (key, expires)
            )""",
            "CREATE INDEX counters_expires ON counters (expires)",
        ],
    ),
    expiring=("counters",),
)

_ADD = "ON CONFLICT (key, expires) DO UPDATE SET amount = counters.amount + excluded.amount"
_SUMS = """SELECT key, sum(amount) FROM counters WHERE expires > $1 AND expires < $2 AND key = ANY($3)
    GROUP BY key"""


class Receipt(Struct, frozen=True):
    exceeded: int | None = None  # The position of the first charge past its cap. Nothing was counted then.
    slots: tuple[tuple[bytes, float, float], ...] = ()


def _key(charge: Charge) -> bytes:
    """Hashed, because keys name people and hold arguments."""
    return sha256(ascii((charge.key, float(charge.window))).encode()).digest()


class Counters:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def charge(self, charges: Sequence[Charge]) -> Receipt:
        """Counts all of the charges, or none. Charges with the same key and window add up."""
        keys = [_key(charge) for charge in charges]

        async def work(transaction: Transaction) -> Receipt:
            for key in sorted(set(keys)):  # A fixed lock order avoids deadlock.
                await transaction.lock(key.hex())
            now = time.time()
            # A charge from a clock that was far ahead must not use up a limit until that day comes.
            horizon = now + max(charge.window for charge in charges) + DAY
            sums = dict(await transaction.fetch(_SUMS, now, horizon, keys))
            slots: dict[tuple[bytes, float], float] = {}
            for position, (key, charge) in enumerate(zip(keys, charges, strict=True)):
                amount = max(0.0, min(MAX_AMOUNT, charge.amount))  # A negative amount or NaN counts as 0.
                if round(sums.get(key, 0) + amount, 9) > charge.cap:
                    return Receipt(exceeded=position)
                sums[key] = sums.get(key, 0) + amount
                width = charge.window / SLOTS
                slot = key, (ceil(now / width) + SLOTS) * width
                slots[slot] = slots.get(slot, 0.0) + amount
            rows = tuple((*slot, amount) for slot, amount in slots.items())
            await transaction.insert("counters (key, expires, amount)", rows, _ADD)
            return Receipt(slots=rows)

        return await self._db.write(work) if charges else Receipt()

    async def refund(self, receipt: Receipt) -> None:
        """Refunds the charges of a call that was not released after all. Not idempotent."""
        rows = sorted((key, expires, -amount) for key, expires, amount in receipt.slots)
        if rows:
            await self._db.write(
                lambda transaction: transaction.insert("counters (key, expires, amount)", rows, _ADD)
            )
