"""People's answers to `ask` decisions.

Each `ask` joins the request for the same call, or opens one. A request goes from pending to approved or
refused, and from approved to spent. Until it is spent, an answer can be changed. A refusal also answers the
agent's retries. A request is closed if a change of policy has decided its call.
"""

import asyncio
import json
import time
from collections.abc import Sequence
from hashlib import sha256
from typing import Literal

from msgspec import Struct

from policy.actions.json_values import essence
from policy.types import Call, Json, Mode, Verdict
from proxy.detection import credentials
from proxy.store.chain import COLUMNS, label, to_record
from proxy.store.database import Database, Row, Schema, Transaction
from proxy.store.log import Log
from proxy.store.outcomes import Outcome, outcome_entry
from proxy.store.records import Record
from proxy.store.search import Search

APPROVAL_SECONDS = 15 * 60
REQUEST_SECONDS = 24 * 3600  # A request can be answered for this long after it was last asked.
MAX_WAIT_SECONDS = 120  # That one response's calls are held, in all. Clients give up at 300.
POLL_PAUSE = 0.2
MAX_WORDS = 2000

Via = Literal["", "console", "command", "reply", "exception"]  # How an answer was given, if that is known.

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
        [
            "ALTER TABLE approvals ADD COLUMN via TEXT NOT NULL DEFAULT ''",
            "ALTER TABLE approval_asks ADD COLUMN held_until DOUBLE PRECISION NOT NULL DEFAULT 0",
            "CREATE INDEX approval_asks_request ON approval_asks (request)",
            "CREATE INDEX approvals_answered ON approvals (answered)",
            """CREATE TABLE approval_codes (
                digest TEXT NOT NULL, place TEXT NOT NULL, decision TEXT NOT NULL,
                misses BIGINT NOT NULL DEFAULT 0, expires DOUBLE PRECISION NOT NULL,
                PRIMARY KEY (digest, place)
            )""",
            "CREATE INDEX approval_codes_place ON approval_codes (place)",
        ],
    ),
    expiring=("approvals", "approval_asks", "approval_codes"),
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


class ApprovalRequest(Struct, frozen=True):
    """A request as approvers see it."""

    ask: Record  # The one that opened it.
    state: str  # See `Approvals.state`.
    seconds_held: float  # How much longer an agent waits for the answer.
    answered: float
    login: str
    words: str
    via: Via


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
                AND (state IN ('pending', 'refused') AND expires > $2 OR {_FRESH}) RETURNING id""",
                *(ask.fingerprint, now, expires, label(ask.team)),
            )
            request: str = joined[0][0] if joined else ask.id
            if not joined:
                row = ask.id, ask.fingerprint, "pending", expires
                await transaction.insert(
                    "approvals (id, fingerprint, state, expires)", [row], "ON CONFLICT DO NOTHING"
                )
            await transaction.insert(
                "approval_asks (id, request, expires, held_until)",
                [(id_, request, expires, _held_until(ask)) for id_ in {ask.id, request}],
                "ON CONFLICT (id) DO UPDATE SET expires = excluded.expires",
            )
            return request

        await self._log.commit([ask])
        return await self._db.write(work, idempotent=True)

    async def standing_answer(self, call: str, team: str) -> ApprovalResult | None:
        """An answer given before this try: an approval, which is spent, or a refusal."""
        return await self.spend(call, team) or await self.refusal(call, team)

    async def refusal(self, call: str, team: str) -> ApprovalResult | None:
        rows = await self._db.fetch(
            f"""SELECT id, login, words FROM approvals
            WHERE fingerprint = $1 AND state = 'refused' AND expires > $2 AND {_TEAM} = $3""",
            *(call, time.time(), label(team)),
        )
        return ApprovalResult(rows[0][0], False, rows[0][1], rows[0][2]) if rows else None

    async def give_back(self, request: str) -> None:
        """Makes a spent approval usable again, since its call never reached the agent."""
        await self._db.execute(
            "UPDATE approvals SET state = 'approved' WHERE id = $1 AND state = 'spent'", request
        )

    async def end_hold(self, decisions: list[str]) -> None:
        """No agent waits for these asks any longer."""
        await self._db.execute("UPDATE approval_asks SET held_until = 0 WHERE id = ANY($1)", decisions)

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
        # Earlier tries can no longer be approved. Those that are held get a decision of their own.
        unanswered = await self._db.fetch(
            f"""SELECT {COLUMNS} FROM log WHERE id <> $1 AND id IN (SELECT approval_asks.id
            FROM approval_asks JOIN approvals ON approvals.id = request WHERE state = 'pending'
            AND held_until < $2 AND request = (SELECT request FROM approval_asks WHERE id = $1))""",
            *(decision, time.time()),
        )
        for row in unanswered:
            self._log.add(outcome_entry(to_record(row), Outcome.WITHHELD))
        await self._db.execute(
            """UPDATE approvals SET state = 'closed' WHERE state IN ('pending', 'approved', $2)
            AND id = (SELECT request FROM approval_asks WHERE id = $1)""",
            *(decision, "spent" if withheld else ""),
        )

    async def close_by_exception(self, ask: Record, login: str, words: str = "") -> None:
        """Closes the request, as `login` has allowed its call for good."""
        words = credentials.mask(words[:MAX_WORDS])
        joined = await self._joined(ask)
        rows = await self._db.write(
            lambda transaction: transaction.fetch(
                """UPDATE approvals SET state = 'closed', via = 'exception', login = $2, words = $3,
                answered = $4 WHERE state IN ('pending', 'approved', 'refused')
                AND id = (SELECT request FROM approval_asks WHERE id = $1) RETURNING id""",
                *(ask.id, login, words, time.time()),
            )
        )
        if rows:
            await self._log.commit(
                outcome_entry(each, Outcome.APPROVED, login=login, words=words) for each in joined
            )

    async def _joined(self, ask: Record) -> list[Record]:
        """Every `ask` that shares this one's request."""
        rows = await self._db.fetch(
            f"""SELECT {COLUMNS} FROM log WHERE id IN (SELECT id FROM approval_asks
            WHERE request = (SELECT request FROM approval_asks WHERE id = $1))""",
            ask.id,
        )
        return [to_record(row) for row in rows]

    async def starting_with(self, prefix: str, limit: int = 10) -> list[str]:
        """The ids of asks that begin so and can still be answered, one for each request."""
        rows = await self._db.scan(
            f"""SELECT min(approval_asks.id) FROM approval_asks JOIN approvals ON approvals.id = request
            WHERE substr(approval_asks.id, 1, {len(prefix):d}) = $1 AND approvals.expires > $2
            AND state NOT IN ('spent', 'closed') GROUP BY request ORDER BY 1 LIMIT {limit:d}""",
            *(label(prefix), time.time()),
        )
        return [row[0] for row in rows]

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
        self, decision: str, approve: bool, login: str, words: str = "", *, despite: str = "", via: Via = ""
    ) -> Record:
        """Approves or refuses an `ask`, logs who did, and returns the `ask`. Raises CannotAnswer.

        To approve what someone else has refused, name that login in `despite`.
        """
        ask = await self.asked(decision)
        if ask.mode == Mode.OBSERVE:
            raise CannotAnswer(f"decision {decision} was only observed: its call was not stopped")
        words = credentials.mask(words[:MAX_WORDS])
        outcome = Outcome.APPROVED if approve else Outcome.REFUSED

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
                "UPDATE approvals SET state = $1, login = $2, words = $3, answered = $4, expires = $5, "
                "via = $6 WHERE id = $7",
                *(outcome.value, login, words, now, now + REQUEST_SECONDS, via, request),
            )

        action = action_on(ask, "approval.approve" if approve else "approval.refuse", login, words)
        entries = [outcome_entry(each, outcome, login=login, words=words) for each in await self._joined(ask)]
        await self._log.commit_with([action, *entries], work)
        return ask

    async def state(self, decision: str) -> str | None:
        """One of pending, approved, lapsed (unused), refused, spent and closed. None if it has no request."""
        rows = await self._db.fetch(
            """SELECT state, answered FROM approval_asks JOIN approvals ON approvals.id = request
            WHERE approval_asks.id = $1 AND approvals.expires > $2""",
            *(decision, time.time()),
        )
        return _state(*rows[0]) if rows else None

    async def refuser(self, decision: str) -> str:
        """The login that refused the request, or "" if the request is not in the refused state."""
        rows = await self._db.fetch(
            """SELECT login FROM approval_asks JOIN approvals ON approvals.id = request
            WHERE approval_asks.id = $1 AND state = 'refused'""",
            decision,
        )
        return str(rows[0][0]) if rows else ""

    async def pending(self, teams: Sequence[str] | None = None, limit: int = 200) -> list[Record]:
        """The `ask` that opened each request of `waiting`."""
        return [request.ask for request in await self.waiting(teams, limit)]

    async def waiting(self, teams: Sequence[str] | None = None, limit: int = 200) -> list[ApprovalRequest]:
        """The unanswered requests: those that an agent is held for, then the latest asked."""
        order = "CASE WHEN held_until > $1 THEN 0 ELSE 1 END, expires DESC"
        return await self._requests("state = 'pending'", teams, order, limit)

    async def answered(self, teams: Sequence[str] | None = None, limit: int = 200) -> list[ApprovalRequest]:
        """The requests that were answered or closed within the last day, the latest answer first."""
        return await self._requests("state <> 'pending'", teams, "answered DESC, expires DESC", limit)

    async def count_pending(self, teams: Sequence[str] | None = None) -> int:
        of_teams, values = _of_teams(teams)
        [(count,)] = await self._db.scan(
            f"""SELECT count(*) FROM (SELECT id, expires FROM approvals WHERE state = 'pending') AS asks
            JOIN log USING (id) WHERE expires > $1 {of_teams}""",
            *(time.time(), *values),
        )
        return int(count)

    async def _requests(
        self, condition: str, teams: Sequence[str] | None, order: str, limit: int
    ) -> list[ApprovalRequest]:
        (of_teams, values), now = _of_teams(teams), time.time()
        rows = await self._db.scan(
            f"""SELECT state, held_until, answered, answerer, said, via, {COLUMNS} FROM (
                SELECT id, state, answered, login AS answerer, words AS said, via, expires,
                (SELECT max(held_until) FROM approval_asks WHERE request = approvals.id) AS held_until
                FROM approvals WHERE {condition}
            ) AS asks JOIN log USING (id) WHERE expires > $1 {of_teams} ORDER BY {order} LIMIT {limit:d}""",
            *(now, *values),
        )
        return [_to_request(row, now) for row in rows]


def _of_teams(teams: Sequence[str] | None) -> tuple[str, list[list[str]]]:
    return ("", []) if teams is None else ("AND team = ANY($2)", [list(map(label, teams))])


def _to_request(row: Row, now: float) -> ApprovalRequest:
    state, held_until, answered, login, words, via = row[:6]
    held = max((held_until or 0) - now, 0) if state == "pending" else 0
    return ApprovalRequest(to_record(row[6:]), _state(state, answered), held, answered, login, words, via)


def _state(stored: str, answered: float) -> str:
    return "lapsed" if stored == "approved" and abs(answered - time.time()) >= APPROVAL_SECONDS else stored


def _held_until(ask: Record) -> float:
    """An enrolled proxy reports both the time and the wait, so neither is taken on trust."""
    seconds = (ask.detail or {}).get("held_seconds")
    is_held = isinstance(seconds, int | float) and seconds > 0
    return min(ask.time, time.time()) + min(seconds or 0, MAX_WAIT_SECONDS) if is_held else 0.0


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
