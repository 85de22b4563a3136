"""What has been used of each budget, counted exactly across processes and replicas.

An account has a row for each slot of its sliding window. For open requests it has a row for each process,
which is a lease: unless that process renews it, it stops counting.

A process has at most one transaction in flight for each team. Requests that arrive meanwhile wait without a
connection, and the next transaction serves them all.
"""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from math import ceil
from typing import TYPE_CHECKING

from msgspec import Struct

from proxy.store.clock import DAY
from proxy.store.database import TIMEOUT_SECONDS, Database, Schema, Transaction, storable

if TYPE_CHECKING:
    from policy.rules.budgets import Account

SLOTS = 100  # Per window. Use counts for its window and at most one slot more.
LEASE_SECONDS = 30.0  # How long the open requests of a process that died still count.
RENEW_SECONDS = 10.0
RETRY_SECONDS = 1.0  # After a failed write, and for a caller with too many open requests.
MAX_BATCH = 500  # Requests admitted by one transaction.
MAX_EXHAUSTED = 10_000  # Accounts that a process remembers as used up.

SCHEMA = Schema(
    "budgets",
    (
        [
            """CREATE TABLE budgets (
                account TEXT NOT NULL, slot TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL,
                amount BIGINT NOT NULL, series TEXT NOT NULL, team TEXT, agent TEXT, subject TEXT,
                PRIMARY KEY (account, slot)
            )""",
        ],
    ),
    expiring=("budgets",),
)

_REPLACE = "ON CONFLICT (account, slot) DO UPDATE SET expires = excluded.expires, amount = excluded.amount"
# A window's slots are a ring, so an account stays small however short its window is.
_ADD = f"{_REPLACE} + CASE WHEN budgets.expires = excluded.expires THEN budgets.amount ELSE 0 END"
# A row from a clock that was far ahead must not use up a budget until that day comes.
_LIVE = "expires > $1 AND expires < $2"
_SUMS = f"""SELECT account, CAST(sum(amount) AS BIGINT) FROM budgets
    WHERE {_LIVE} AND slot <> $3 AND account = ANY($4) GROUP BY account"""
_SLOTS = f"SELECT expires, amount FROM budgets WHERE {_LIVE} AND account = $3 ORDER BY expires"
_USES = f"""SELECT team, agent, max(subject), CAST(sum(amount) AS BIGINT) FROM budgets
    WHERE {_LIVE} AND amount > 0 AND series = $3 GROUP BY account, team, agent"""


class Excess(Struct, frozen=True):
    """A budget that was used up when a request came."""

    account: "Account"
    until: float  # In Unix seconds: when enough will have left the window.


class Use(Struct):
    team: str | None
    agent: str | None
    subject: str | None  # Empty once it has been erased.
    amount: int


class Claim:
    """One request's part in its caller's budgets."""

    def __init__(
        self, queue: "_TeamQueue", accounts: Sequence["Account"], enforced: Sequence["Account"]
    ) -> None:
        self._queue, self.enforced = queue, enforced
        self.accounts = accounts
        self.distinct = {account.key: account for account in accounts}.values()  # Two layers may share one.
        # The budgets that it is past. If one of them is enforced, the request is refused and not counted.
        self.excesses: asyncio.Future[list[Excess]] = asyncio.get_running_loop().create_future()
        self.is_open = self.is_closed = False

    def is_refused_by(self, excesses: Sequence[Excess]) -> bool:
        return any(excess.account in self.enforced for excess in excesses)

    def close(self, tokens: int) -> "asyncio.Future[None] | None":
        """Counts the tokens, once. The future ends when that is in the store, or has to be tried again."""
        was_closed, self.is_closed = self.is_closed, True
        return None if was_closed else self._queue.close(self, tokens)


class BudgetCounters:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._process = secrets.token_hex(8)
        self._queues: dict[str, _TeamQueue] = {}

    def claim(self, team: str, accounts: Sequence["Account"], enforced: Sequence["Account"]) -> Claim:
        """The caller must close the claim, whatever becomes of its request."""
        if (queue := self._queues.get(team)) is None:
            queue = self._queues[team] = _TeamQueue(self._db, storable(f"{self._process} {team}"))
        claim = Claim(queue, accounts, enforced)
        queue.add(claim)
        return claim

    async def uses(self, series: str, window: float) -> list[Use]:
        """Each account of one budget that has any use now."""
        now = time.time()
        return [Use(*row) for row in await self._db.scan(_USES, now, now + window + DAY, series)]

    async def close(self) -> None:
        """Stores what is still to be counted."""
        await asyncio.gather(*(queue.stop() for queue in self._queues.values()))


class _TeamQueue:
    def __init__(self, db: Database, holder: str) -> None:
        self._db, self._holder = db, holder
        self._waiting: list[Claim] = []
        self._open: Counter[str] = Counter()  # This process's requests, by account.
        self._leased: dict[str, Account] = {}  # The accounts in `_open`.
        self._unwritten: dict[str, Account] = {}  # Those whose tokens or lease the store lacks.
        self._tokens: Counter[str] = Counter()
        self._written: asyncio.Future[None] | None = None  # For those who wait for `_unwritten`.
        # Use within a window only falls with time, so until then a flood is refused without the store.
        self._exhausted: dict[tuple[str, float], float] = {}
        self._wake = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._is_stopping = False

    def add(self, claim: Claim) -> None:
        now, known = time.time(), []
        for account in claim.enforced if self._exhausted else ():
            until = self._exhausted.get((account.key, account.budget.spec.max), 0)
            if now < until < now + 2 * account.budget.spec.seconds:  # Unless the clock was set back.
                known.append(Excess(account, until))
        if known:
            claim.excesses.set_result(known)
        else:
            self._waiting.append(claim)
            self._start()

    def close(self, claim: Claim, tokens: int) -> "asyncio.Future[None] | None":
        changed = self._release(claim) if claim.is_open else []
        for account in claim.distinct:
            if tokens > 0 and account.budget.spec.count == "tokens":
                self._tokens[account.key] += tokens
                changed.append(account)
        if not changed:
            return None
        self._unwritten |= {account.key: account for account in changed}
        self._written = self._written or asyncio.get_running_loop().create_future()
        self._start()
        return self._written

    def _hold(self, claim: Claim) -> None:
        claim.is_open = True
        for account in filter(_is_leased, claim.distinct):
            self._open[account.key] += 1
            self._leased[account.key] = account

    def _release(self, claim: Claim) -> list["Account"]:
        accounts = list(filter(_is_leased, claim.distinct))
        for account in accounts:
            self._open[account.key] -= 1
            if not self._open[account.key]:
                del self._open[account.key], self._leased[account.key]
        return accounts

    def _start(self) -> None:
        self._wake.set()
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())

    async def stop(self) -> None:
        self._is_stopping = True
        self._wake.set()
        if self._task:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._task, TIMEOUT_SECONDS)

    async def _run(self) -> None:
        renewal = time.monotonic() + RENEW_SECONDS
        while self._waiting or self._unwritten or (self._leased and not self._is_stopping):
            self._wake.clear()
            if time.monotonic() >= renewal:
                renewal = time.monotonic() + RENEW_SECONDS
                self._unwritten |= self._leased
            if not (self._waiting or self._unwritten):
                await self._pause(renewal - time.monotonic())
            elif not await self._write():
                if self._is_stopping:
                    return
                await self._pause(0 if self._waiting else RETRY_SECONDS)

    async def _pause(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._wake.wait()

    async def _write(self) -> bool:
        claims, self._waiting = self._waiting[:MAX_BATCH], self._waiting[MAX_BATCH:]
        batch = _Batch(self._holder, claims, self._unwritten, self._tokens, self._open.copy())
        written, self._written, self._unwritten, self._tokens = self._written, None, {}, Counter()
        try:
            outcomes = await self._db.write(batch.apply)
        except Exception as error:  # noqa: BLE001 - each waiting request raises it
            self._tokens += batch.tokens
            # The commit may have gone through unanswered, so its leases are written again too.
            self._unwritten |= batch.unwritten | {a.key: a for a in batch.accounts.values() if _is_leased(a)}
            for claim in claims:
                claim.excesses.set_exception(error)
            return False
        finally:
            if written:
                written.set_result(None)
        for claim, excesses in zip(claims, outcomes, strict=True):
            self._settle(claim, excesses)
        return True

    def _settle(self, claim: Claim, excesses: list[Excess]) -> None:
        if not claim.is_refused_by(excesses):
            self._hold(claim)
            if claim.is_closed:  # Its caller left while it waited.
                self._unwritten |= {account.key: account for account in self._release(claim)}
        if len(self._exhausted) >= MAX_EXHAUSTED:
            self._exhausted.clear()
        for excess in excesses:
            if not _is_leased(excess.account):
                self._exhausted[excess.account.key, excess.account.budget.spec.max] = excess.until
        claim.excesses.set_result(excesses)


class _Batch:
    """One transaction. `apply` may be repeated, and on another thread, so it changes nothing here."""

    def __init__(
        self,
        holder: str,
        claims: list[Claim],
        unwritten: dict[str, "Account"],
        tokens: Counter[str],
        open_requests: Counter[str],
    ) -> None:
        self._holder, self._claims, self._open = holder, claims, open_requests
        self.unwritten, self.tokens = unwritten, tokens
        self._claimed = {account.key: account for claim in claims for account in claim.distinct}
        self.accounts = unwritten | self._claimed

    async def apply(self, transaction: Transaction) -> list[list[Excess]]:
        """Returns each claim's excesses."""
        # Teams share only the accounts of verified subjects, which have 16 locks between them.
        locks = {f"key {a.key[0]}" if a.team is None else f"team {a.team}" for a in self.accounts.values()}
        for name in sorted(locks):  # A fixed order avoids deadlock.
            await transaction.lock(f"budget {name}")
        now = time.time()
        stored: dict[str, int] = {}
        if self._claimed:
            horizon = now + max(account.budget.spec.seconds for account in self._claimed.values()) + DAY
            stored = dict(await transaction.fetch(_SUMS, now, horizon, self._holder, list(self._claimed)))
        own, changed = self._open + self.tokens, set(self.unwritten)
        exceeded: list[list[Account]] = []
        for claim in self._claims:
            past = [a for a in claim.accounts if stored.get(a.key, 0) + own[a.key] >= a.budget.spec.max]
            exceeded.append(past)
            if not any(account in claim.enforced for account in past):
                counted = [account.key for account in claim.distinct if account.budget.spec.count != "tokens"]
                own.update(counted)
                changed.update(counted)
        accounts = [self.accounts[key] for key in changed]
        leases = [_row(a, self._holder, now + LEASE_SECONDS, own[a.key]) for a in accounts if _is_leased(a)]
        slots = [_row(a, *_slot(a, now), own[a.key]) for a in accounts if not _is_leased(a)]
        await transaction.insert("budgets", leases, _REPLACE)
        await transaction.insert("budgets", slots, _ADD)
        distinct = {account for past in exceeded for account in past}
        found = {account: Excess(account, await _reopens(transaction, account, now)) for account in distinct}
        return [[found[account] for account in past] for past in exceeded]


def _is_leased(account: "Account") -> bool:
    return account.budget.spec.count == "open_requests"


def _slot(account: "Account", now: float) -> tuple[str, float]:
    width = account.budget.spec.seconds / SLOTS
    number = ceil(now / width)
    return str(number % (SLOTS + 2)), (number + SLOTS) * width


def _row(account: "Account", slot: str, expires: float, amount: int) -> tuple[object, ...]:
    names = (name and storable(name) for name in (account.team, account.agent, account.subject))
    return account.key, slot, expires, amount, account.budget.series, *names


async def _reopens(transaction: Transaction, account: "Account", now: float) -> float:
    """When the account will be under its budget again, if nothing more is added."""
    if _is_leased(account):
        return now + RETRY_SECONDS
    spec = account.budget.spec
    slots = await transaction.fetch(_SLOTS, now, now + spec.seconds + DAY, account.key)
    used = sum(amount for _, amount in slots)
    for expires, amount in slots:
        if (used := used - amount) < spec.max:
            return float(expires)
    return now + spec.seconds  # A budget of 0.


async def erase_subject(db: Database, subject: str) -> None:
    """The use still counts."""
    await db.execute("UPDATE budgets SET subject = '' WHERE subject = $1", subject)
