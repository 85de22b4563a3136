"""The codes with which a person approves a call in the agent's own chat. Only their digests are stored.

A *place* is a digest of where a code was shown: a conversation, or a response that the provider holds.
"""

import time

from proxy.store.approvals import REQUEST_SECONDS
from proxy.store.database import Database, Transaction

MAX_MISSES = 5  # So many wrong codes void those that were shown in a place.


class ApprovalCodes:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def add(self, decisions: dict[str, str], places: list[str]) -> None:
        """`decisions` has the id of the ask that each digest approves."""
        expires = time.time() + REQUEST_SECONDS
        rows = [(digest, place, ask, expires) for digest, ask in decisions.items() for place in places]
        table = "approval_codes (digest, place, decision, expires)"
        await self._db.write(
            lambda transaction: transaction.insert(table, rows, "ON CONFLICT DO NOTHING"), idempotent=True
        )

    async def carry_over(self, earlier: str, later: str) -> None:
        """What was shown up to one stored response also holds for the response that follows it."""
        if await self._db.fetch("SELECT 1 FROM approval_codes WHERE place = $1 LIMIT 1", earlier):
            await self._db.execute(
                """INSERT INTO approval_codes SELECT digest, CAST($2 AS TEXT), decision, misses, expires
                FROM approval_codes WHERE place = $1 ON CONFLICT DO NOTHING""",
                *(earlier, later),
            )

    async def use(self, digest: str, place: str) -> str | None:
        """Uses a code up and returns its ask's id. A wrong one counts against the place's codes."""

        async def work(transaction: Transaction) -> str | None:
            await transaction.lock(place)
            rows = await transaction.fetch(
                f"""DELETE FROM approval_codes WHERE digest = $1 AND digest IN (SELECT digest
                FROM approval_codes WHERE place = $2 AND expires > $3 AND misses < {MAX_MISSES})
                RETURNING decision""",
                *(digest, place, time.time()),
            )
            if not rows:
                await transaction.fetch(
                    """UPDATE approval_codes SET misses = misses + 1
                    WHERE digest IN (SELECT digest FROM approval_codes WHERE place = $1)""",
                    place,
                )
            return str(rows[0][0]) if rows else None

        return await self._db.write(work)

    async def void(self, digests: list[str]) -> None:
        for start in range(0, len(digests), 1000):
            some = digests[start : start + 1000]
            await self._db.execute("DELETE FROM approval_codes WHERE digest = ANY($1)", some)
