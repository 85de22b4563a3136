"""People's answers to `ask` decisions.

Each `ask` joins the open request for the same call, or opens one. A request goes from pending to approved
or refused, and from approved to spent. Until it is spent, an answer can be changed. A request is closed if
a change of policy has decided its call.
"""

import asyncio
import json
import time
from collections.abc import Sequence
from hashlib import sha256

from msgspec import Struct

from policy.actions.json_values import essence
from policy.types import Call, Json, Mode, Verdict
from proxy.detection import credentials
from proxy.store.chain import COLUMNS, label, to_record
from proxy.store.database import Database, Row, Schema, Transaction
from proxy.store.log import Log
from proxy.store.records import Record
from proxy.store.search import Search

APPROVAL_SECONDS = 15 * 60
REQUEST_SECONDS = 24 * 3600  # A request can be answered for this long after it was last asked.
POLL_PAUSE = 0.2
MAX_WORDS = 2000

SCHEMA = Schema(
    "approvals",
    (
        [
            """CREATE TABLE approvals (
                id TEXT PRIMARY KEY, fingerprint TEXT NOT NULL, state TEXT NOT NULL,
                login TEXT NOT NULL DEFAULT '', words TEXT NOT NULL DEFAULT '',
                answered DOUBLE PRECISION NOT NULL DEFAULT 0, expires DOUBLE PRECISION NOT NULL
            )""",
            "CREATE INDEX approvals_fingerprint ON approvals (fingerprint)",
            "CREATE INDEX approvals_pending ON approvals (expires) WHERE state = 'pending'",
            """CREATE TABLE approval_asks (
                id TEXT PRIMARY KEY, request TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL
            )""",
        ],
    ),
    expiring=("approvals", "approval_asks"),
)

# $2 is now. Without abs(), an approval given while the clock was a year ahead would last a year.
_FRESH = f"state = 'approved' AND abs(answered - $2) < {APPROVAL_SECONDS}"
# A request stays with the team that asked, even if the agent later moves to another team.
_TEAM = "(SELECT team FROM log WHERE log.id = approvals.id)"


def fingerprint(
    caller: str, workspace: str | None, tool: str, arguments: Json, agent: str = "", subject: str = ""
) -> str:
    """Equal for two calls that one approval covers."""
    content = essence(Call(tool, arguments))
    canonical = json.dumps([caller, agent, subject, workspace or "", tool, content], sort_keys=True)
    return sha256(canonical.encode()).hexdigest()[:32]


class CannotAnswer(Exception):
    """The message tells the approver why."""


class ApprovalResult(Struct, frozen=True):
    request: str  # The id of the decision that opened the request.
    approved: bool
    login: str
    words: str


class RefusedBefore(CannotAnswer):
    def __init__(self, refusal: ApprovalResult) -> None:
        reason = f": {refusal.words}" if refusal.words else ""
        super().__init__(f"{refusal.login} has refused this call{reason}")
        self.login = refusal.login


class Approvals:
    def __init__(self, db: Database, log: Log, search: Search) -> None:
        self._db, self._log, self._search = db, log, search

    async def request(self, ask: Record) -> str:
        """Logs an `ask` durably and returns its request's id, which is `ask.id` if the request is new."""

        async def work(transaction: Transaction) -> str:
            await transaction.lock(ask.fingerprint)
            now = time.time()
            expires = now + REQUEST_SECONDS
            joined = await transaction.fetch(
                f"""UPDATE approvals SET expires = $3 WHERE fingerprint = $1 AND {_TEAM} = $4
                AND (state = 'pending' AND expires > $2 OR {_FRESH}) RETURNING id""",
                *(ask.fingerprint, now, expires, label(ask.team)),
            )
            request: str = joined[0][0] if joined else ask.id
            if not joined:
                row = ask.id, ask.fingerprint, "pending", expires
                await transaction.insert(
                    "approvals (id, fingerprint, state, expires)", [row], "ON CONFLICT DO NOTHING"
                )
            await transaction.insert(
                "approval_asks",
                [(id_, request, expires) for id_ in {ask.id, request}],
                "ON CONFLICT (id) DO UPDATE SET expires = excluded.expires",
            )
            return request

        await self._log.commit([ask])
        return await self._db.write(work, idempotent=True)

    async def spend(self, call: str, team: str | None = None) -> ApprovalResult | None:
        """Uses up an approval of the call with this fingerprint. Only one concurrent caller gets it."""
        if team is None:
            return await self._spend(call, "true")
        return await self._spend(call, f"{_TEAM} = $3", label(team))

    async def _spend(self, call: str, condition: str, *more: str) -> ApprovalResult | None:
        usable = f"SELECT id FROM approvals WHERE fingerprint = $1 AND {_FRESH} AND {condition} LIMIT 1"
        values = call, time.time(), *more

        async def work(transaction: Transaction) -> ApprovalResult | None:
            await transaction.lock(call)
            rows = await transaction.fetch(
                f"UPDATE approvals SET state = 'spent' WHERE id IN ({usable}) RETURNING id, login, words",
                *values,
            )
            return ApprovalResult(rows[0][0], True, rows[0][1], rows[0][2]) if rows else None

        return await self._db.write(work) if await self._db.fetch(usable, *values) else None

    async def wait(self, request: str, seconds: float) -> ApprovalResult | None:
        """Waits for an answer, and spends an approval. None on timeout, or if another caller spent it."""
        deadline = time.monotonic() + seconds
        select = "SELECT state, fingerprint, login, words FROM approvals WHERE id = $1"
        while rows := await self._db.fetch(select, request):
            state, call, login, words = rows[0]
            if state == "refused":
                return ApprovalResult(request, False, login, words)
            # The change of policy that closed a request may not have reached this process yet.
            if state not in ("pending", "closed"):
                return await self._spend(call, "id = $3", request)
            if time.monotonic() >= deadline:
                break
            await asyncio.sleep(min(POLL_PAUSE, deadline - time.monotonic()))
        return None

    async def close(self, decision: str, *, withheld: bool = False) -> None:
        """Closes a pending or approved request. With `withheld` (the call was denied), a spent one too."""
        await self._db.execute(
            """UPDATE approvals SET state = 'closed' WHERE state IN ('pending', 'approved', $2)
            AND id = (SELECT request FROM approval_asks WHERE id = $1)""",
            *(decision, "spent" if withheld else ""),
        )

    async def asked(self, decision: str) -> Record:
        """The `ask` with this id. Raises CannotAnswer for any other decision."""
        record = await self._search.get(decision)
        if record is None:
            raise CannotAnswer(f"there is no decision {decision} in the store {self._db.name}")
        if record.verdict == Verdict.DENY:
            raise CannotAnswer(
                f'rule "{record.rule}" denies this call, and an approval lifts only an ask; change the policy'
            )
        if record.verdict != Verdict.ASK:
            raise CannotAnswer(f"decision {decision} stopped no call, so there is nothing to answer")
        if record.erased:
            raise CannotAnswer(f"the call of decision {decision} has been erased")
        return record

    async def answer(
        self, decision: str, approve: bool, login: str, words: str = "", *, despite: str = ""
    ) -> Record:
        """Approves or refuses an `ask`, logs who did, and returns the `ask`. Raises CannotAnswer.

        To approve what someone else has refused, name that login in `despite`.
        """
        ask = await self.asked(decision)
        if ask.mode == Mode.OBSERVE:
            raise CannotAnswer(f"decision {decision} was only observed: its call was not stopped")
        words = credentials.mask(words[:MAX_WORDS])

        async def work(transaction: Transaction) -> None:
            await transaction.lock(ask.fingerprint)
            now = time.time()
            rows = await transaction.fetch(
                """SELECT approvals.id, state, login, words
                FROM approval_asks JOIN approvals ON approvals.id = request
                WHERE approval_asks.id = $1 AND approvals.expires > $2""",
                *(decision, now),
            )
            if not rows:
                raise CannotAnswer(f"decision {decision} has no open request; let the agent try again")
            request, state, answerer, said = rows[0]
            if state == "closed":
                raise CannotAnswer(f"a change of policy has settled decision {decision}; it needs no answer")
            if state == "refused" and approve and answerer not in (login, despite):
                raise RefusedBefore(ApprovalResult(request, False, answerer, said))
            if state == "spent":
                raise CannotAnswer(f"decision {decision} was approved before, and its call has been released")
            await transaction.fetch(
                "UPDATE approvals SET state = $1, login = $2, words = $3, answered = $4, expires = $5 "
                "WHERE id = $6",
                *("approved" if approve else "refused", login, words, now, now + REQUEST_SECONDS, request),
            )

        action = action_on(ask, "approval.approve" if approve else "approval.refuse", login, words)
        await self._log.commit_with([action], work)
        return ask

    async def state(self, decision: str) -> str | None:
        """One of pending, approved, lapsed (unused), refused, spent and closed. None if it has no request."""
        rows = await self._db.fetch(
            """SELECT state, answered FROM approval_asks JOIN approvals ON approvals.id = request
            WHERE approval_asks.id = $1 AND approvals.expires > $2""",
            *(decision, time.time()),
        )
        for state, answered in rows:
            has_lapsed = state == "approved" and abs(answered - time.time()) >= APPROVAL_SECONDS
            return "lapsed" if has_lapsed else str(state)
        return None

    async def refuser(self, decision: str) -> str:
        """The login that refused the request, or "" if the request is not in the refused state."""
        rows = await self._db.fetch(
            """SELECT login FROM approval_asks JOIN approvals ON approvals.id = request
            WHERE approval_asks.id = $1 AND state = 'refused'""",
            decision,
        )
        return str(rows[0][0]) if rows else ""

    async def pending(self, teams: Sequence[str] | None = None, limit: int = 200) -> list[Record]:
        """The `ask` that opened each unanswered request, the latest asked first."""
        rows = await self._of_pending(COLUMNS, teams, f"ORDER BY expires DESC LIMIT {limit:d}")
        return [to_record(row) for row in rows]

    async def count_pending(self, teams: Sequence[str] | None = None) -> int:
        [(count,)] = await self._of_pending("count(*)", teams, "")
        return int(count)

    async def _of_pending(self, columns: str, teams: Sequence[str] | None, rest: str) -> list[Row]:
        of_teams, values = ("", []) if teams is None else ("AND team = ANY($2)", [list(map(label, teams))])
        return await self._db.scan(
            f"""SELECT {columns} FROM (SELECT id, expires FROM approvals WHERE state = 'pending') AS asks
            JOIN log USING (id) WHERE expires > $1 {of_teams} {rest}""",
            *(time.time(), *values),
        )


def action_on(ask: Record, action: str, login: str, words: str = "") -> Record:
    """The log's record of what someone did about an `ask`. It is erased with the `ask`'s subject."""
    return Record(
        kind="admin",
        tool=action,
        login=login,
        agent=ask.agent,
        team=ask.team,
        subject=ask.subject,
        rule=ask.rule,
        response=ask.response,
        reason=words,
        detail={"decision": ask.id},
    )
