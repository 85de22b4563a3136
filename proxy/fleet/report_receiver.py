"""Stores an enrolled proxy's decisions in the console's log, always under the agent of its key."""

import json
import math
import re
import time
from collections.abc import Callable, Collection
from typing import Any

import msgspec

from policy.types import Mode, Verdict
from proxy.fleet.messages import MAX_NAME, MAX_REPORT_RECORDS, REPORTED_KINDS, Question, digest
from proxy.store import Outcome, Record, Store, fleet
from proxy.store.approvals import REQUEST_SECONDS, ApprovalResult
from proxy.store.keys import Key

MAX_GROUPS = 1024

_ID = re.compile(r"[0-9a-z]{16}")


def read_report(body: bytes, key: Key, its_teams: Collection[str]) -> tuple[list[Record], int]:
    """The records that can be taken, and the number of others. Raises ValueError if it is no report.

    A faulty record is left out rather than failing the batch, which the proxy would send for ever.
    `its_teams` holds every team in which the agent has had a key.
    """
    try:
        items = json.loads(body)  # msgspec would refuse the lone surrogates that a model can write.
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    if not isinstance(items, list) or len(items) > MAX_REPORT_RECORDS:
        raise ValueError(f"a report is a list of at most {MAX_REPORT_RECORDS} records")
    records = [record for item in items if (record := _as_record_of(key, its_teams, item))]
    return records, len(items) - len(records)


def _as_record_of(key: Key, its_teams: Collection[str], item: Any) -> Record | None:
    try:
        record = msgspec.convert(item, Record)
    except ValueError:
        return None
    is_sound = (
        record.kind in REPORTED_KINDS
        and _ID.fullmatch(item.get("id", ""))
        and record.verdict in ("", *(Outcome if record.kind == "outcome" else Verdict))
        and record.mode in ("", *Mode)
        and math.isfinite(record.time)
    )
    if not is_sound:
        return None
    # Who answered is the proxy's own word, and must not pass for a login of the console.
    answerer = record.login[:MAX_NAME] if record.kind == "outcome" else ""
    record.agent, record.login = key.agent, answerer and f"{answerer} at {key.agent}"
    if record.team not in its_teams:
        record.team = key.team
    if record.team != key.team:  # Queued before the agent changed teams. The old team cannot approve it.
        record.fingerprint = ""
    record.groups = tuple(group[:MAX_NAME] for group in record.groups[:MAX_GROUPS])
    record.caller = record.caller[:MAX_NAME]
    record.fingerprint = record.fingerprint and _scoped_fingerprint(key, record.fingerprint)
    return record


def _scoped_fingerprint(key: Key, call: str) -> str:
    """Scopes a fingerprint to the key's agent, so that no other agent can join or spend its approval."""
    return digest(key.agent, key.team, call)


def awaits_answer(record: Record) -> bool:
    is_ask = record.verdict == Verdict.ASK and record.mode == Mode.ENFORCE and bool(record.fingerprint)
    return is_ask and record.time > time.time() - REQUEST_SECONDS


class ReportReceiver:
    def __init__(self, store: Store, on_ask: Callable[[Record], None]) -> None:
        self._store, self._on_ask = store, on_ask

    async def take(self, key: Key, records: list[Record]) -> None:
        """Stores each record once, however often it is sent, and durably before this returns."""
        store, opened = self._store, []
        owners = await fleet.owners(store.db, [record.id for record in records])
        plain: list[Record] = []
        for record in records:
            # An ask that is in the log may still lack its request, if the console was killed in between.
            is_own = owners.get(record.id, key.agent) == key.agent
            if is_own and awaits_answer(record) and not await store.approvals.state(record.id):
                await store.log.commit(plain)
                plain = []
                if await store.approvals.request(record) == record.id:
                    opened.append(record)
            elif record.id not in owners:
                plain.append(record)
        await store.log.commit(plain)
        for record in records:
            await self._close_if_settled_there(key, record)
        for record in opened:
            if await store.approvals.state(record.id) == "pending":
                self._on_ask(record)

    async def answer(self, key: Key, question: Question) -> ApprovalResult | None:
        call = _scoped_fingerprint(key, question.call)
        approval = await self._store.approvals.spend(call)
        return approval or await self._store.approvals.refusal(call, key.team)

    async def _close_if_settled_there(self, key: Key, record: Record) -> None:
        approvals = self._store.approvals
        match record.detail:
            case {"approved_by": str(login), "decision": str(decision)}:
                ask = await self._ask_of(key, decision)
                if ask and await approvals.state(ask.id) == "pending":
                    login = f"{login[:MAX_NAME]} at {key.agent}"
                    await fleet.close_request(self._store.db, ask.fingerprint, "spent", login)
            case {"closes": str(decision)} if await self._ask_of(key, decision):
                await approvals.close(decision, withheld=record.verdict == Verdict.DENY)

    async def _ask_of(self, key: Key, decision: str) -> Record | None:
        ask = await self._store.search.get(decision)
        return ask if ask and (ask.agent, ask.team) == (key.agent, key.team) else None
