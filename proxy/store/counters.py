"""Sums over sliding windows, for limits that hold across processes and replicas."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from math import ceil

from msgspec import Struct

from policy.types import Charge
from proxy.common.shares import CURRENT
from proxy.store.clock import DAY
from proxy.store.database import Database, Schema, Transaction

SLOTS = 100  # Per window. A charge counts for its window and at most one slot more, and a key stays small.
MAX_AMOUNT = 1e100  # Keeps sums finite.
BATCH = 128  # Requests per transaction. Each of their keys takes a place in the server's table of locks.
ANSWERS_AT_ONCE = 4  # Each sets a request going, and other teams need the event loop too.

Slot = tuple[bytes, float, float]  # A key, an expiry and an amount.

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
    slots: tuple[Slot, ...] = ()


def _key(charge: Charge) -> bytes:
    """Hashed, because keys name people and hold arguments."""
    return sha256(ascii((charge.key, float(charge.window))).encode()).digest()


class _Request(Struct, frozen=True):
    charges: Sequence[Charge]
    refund: Receipt
    answer: asyncio.Future[Receipt]


class Counters:
    """A team's requests wait here, with no connection, and one transaction serves many of them."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._queues: dict[str, list[_Request]] = {}
        self._servers: set[asyncio.Task[None]] = set()

    async def charge(self, charges: Sequence[Charge]) -> Receipt:
        """Counts all of the charges, or none. Charges with the same key and window add up."""
        if not charges:
            return Receipt()
        answer = self._submit(charges, Receipt())
        try:
            return await answer
        except asyncio.CancelledError:
            if not (answer.cancelled() or answer.exception()):  # The caller left just as the answer came.
                self._submit((), answer.result()).cancel()
            raise

    async def refund(self, receipt: Receipt) -> None:
        """Refunds the charges of a call that was not released after all. Not idempotent."""
        if receipt.slots:
            await self._submit((), receipt)

    def _submit(self, charges: Sequence[Charge], refund: Receipt) -> asyncio.Future[Receipt]:
        team, answer = CURRENT.get().team, asyncio.get_running_loop().create_future()
        if team not in self._queues:
            self._queues[team] = []
            self._servers.add(task := asyncio.create_task(self._serve(team)))
            task.add_done_callback(self._servers.remove)
        self._queues[team].append(_Request(tuple(charges), refund, answer))
        return answer

    async def _serve(self, team: str) -> None:
        queue = self._queues[team]
        try:
            while taken := queue[:BATCH]:
                batch = [each for each in taken if each.refund.slots or not each.answer.cancelled()]
                receipts = await self._db.write(partial(_apply, batch)) if batch else []
                del queue[: len(taken)]
                for number, (request, receipt) in enumerate(zip(batch, receipts, strict=True), 1):
                    if number % ANSWERS_AT_ONCE == 0:
                        await asyncio.sleep(0)
                    if not request.answer.cancelled():
                        request.answer.set_result(receipt)
                    elif receipt.slots:  # Its caller left meanwhile, so the call is not released.
                        queue.append(_Request((), receipt, request.answer))
        except Exception as error:  # noqa: BLE001 - whatever happens, those who wait must hear of it
            for request in queue:
                if not request.answer.done():
                    request.answer.set_exception(error)
        finally:
            del self._queues[team]


async def _apply(batch: list[_Request], transaction: Transaction) -> list[Receipt]:
    charges = [charge for request in batch for charge in request.charges]
    refunds = [slot for request in batch for slot in request.refund.slots]
    keys = sorted({*map(_key, charges), *(key for key, _, _ in refunds)})  # A fixed order avoids deadlock.
    await transaction.lock(*(key.hex() for key in keys))
    now = time.time()
    # A charge from a clock that was far ahead must not use up a limit until that day comes.
    horizon = now + max((charge.window for charge in charges), default=0) + DAY
    await _add(transaction, [(key, expires, -amount) for key, expires, amount in refunds])
    sums = dict(await transaction.fetch(_SUMS, now, horizon, keys)) if charges else {}
    receipts = [_count(request.charges, sums, now) for request in batch]
    await _add(transaction, [slot for receipt in receipts for slot in receipt.slots])
    return receipts


def _count(charges: Sequence[Charge], sums: dict[bytes, float], now: float) -> Receipt:
    """Adds the charges to `sums`, if all of them fit."""
    new_sums: dict[bytes, float] = {}
    slots = []
    for position, charge in enumerate(charges):
        key = _key(charge)
        amount = max(0.0, min(MAX_AMOUNT, charge.amount))  # A negative amount or NaN counts as 0.
        new_sums[key] = new_sums.get(key, sums.get(key, 0)) + amount
        if round(new_sums[key], 9) > charge.cap:
            return Receipt(exceeded=position)
        width = charge.window / SLOTS
        slots.append((key, (ceil(now / width) + SLOTS) * width, amount))
    sums.update(new_sums)
    return Receipt(slots=tuple(slots))


async def _add(transaction: Transaction, slots: list[Slot]) -> None:
    amounts: defaultdict[tuple[bytes, float], float] = defaultdict(float)
    for key, expires, amount in slots:
        amounts[key, expires] += amount
    rows = sorted((*place, amount) for place, amount in amounts.items())
    await transaction.insert("counters (key, expires, amount)", rows, _ADD)
