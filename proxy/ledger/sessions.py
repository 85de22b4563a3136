"""What /v1/evaluate remembers of a session, since its calls come with no history."""

import os
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from posixpath import basename
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from policy.actions.json_values import Unjudgeable
from policy.calls.checks import checks_of, result_text
from policy.types import Call, Check, Json, Part
from proxy.common import slow_work
from proxy.common.jsontext import dumps
from proxy.dialects.turn import PendingCall
from proxy.judging.context import RequestContext
from proxy.judging.decider import NotLoaded
from proxy.ledger.checks import MAX_CHECKS
from proxy.ledger.encrypted import EncryptedStore, Key, decrypt
from proxy.ledger.written_files import Write, Writes, newest

MAX_SCRIPTS = 64  # That one call may run. It is judged again for each.

_PER_TOOL = re.compile(r"((?:mastra|vercel-ai)-[0-9]+)-[0-9]+")


def shared_by_tools(session: str) -> str:
    """Prismor's adapters number a session for each tool that they wrap. The process is all that is shared."""
    found = _PER_TOOL.fullmatch(session)
    return found[1] if found else session


class _Checked(Struct):
    time: float
    checks: list[Check]


class _WritesByName(Struct, eq=False):
    """Stands in for a history, with only the calls that wrote each file name."""

    recall: Callable[[str], Awaitable[None]]
    known: dict[str, list[Call]] = {}

    def parts(self) -> Sequence[Part]:
        return ()

    def calls_mentioning(self, word: str) -> Sequence[Call]:
        if word in self.known:
            return self.known[word]
        if len(self.known) >= MAX_SCRIPTS:
            raise Unjudgeable(f"it runs more than {MAX_SCRIPTS} scripts")
        raise NotLoaded(partial(self.recall, word))

    def schema(self, tool: str) -> Json | None:
        return None


class Session:
    """Many chats may share a session, so its labels only tighten. Those of a `completed` call can lift."""

    def __init__(self, entries: EncryptedStore, ctx: RequestContext) -> None:
        self._entries, self.ctx = entries, ctx
        self._writes = _WritesByName(self._recall_writes)
        if ctx.session:
            ctx.policy_context = replace(ctx.policy_context, history=self._writes)

    async def recall_labels(self, claimed: str, completed: Sequence[str]) -> None:
        """`claimed` is the session as the guard named it, and `completed` holds decision ids."""
        ctx, entries = self.ctx, self._entries
        if not ctx.policy.needs_conversation:
            return
        watched = {
            entries.key("session", session, label): label
            for session in {ctx.session, claimed}
            for label in ctx.policy.watched_labels
        }
        results = list(map(self._result_key, completed))
        found = await entries.get([*watched, *results])
        labels = frozenset(label for key, label in watched.items() if key in found)
        proven = [label for key in results if key in found for label in decrypt(key, found[key], list[str])]
        ctx.remember(ctx.conversation, labels, frozenset(proven))

    async def recall_checks(self, completed: Sequence[str], results: Mapping[str, Any]) -> None:
        """`results` is by decision id. A check that is named without one, or is in the session, has none."""
        if not self.ctx.policy.checked_tools:
            return
        named = [*completed, *results, *await self._checks_of_session()]
        keys = {self._entries.key("session check", each): each for each in named}
        found = await self._entries.get(list(keys))
        made = [(decrypt(key, found[key], _Checked), keys[key]) for key in keys if key in found]
        checks = tuple(
            replace(check, result=result_text(results.get(decision_id)) if check.call_id else None)
            for checked, decision_id in sorted(made, key=lambda pair: pair[0].time)
            for check in checked.checks
        )
        self.ctx.policy_context = replace(self.ctx.policy_context, checks=checks)

    async def _checks_of_session(self) -> list[str]:
        key = self._entries.key("session checks", self.ctx.session)
        found = await self._entries.get([key]) if self.ctx.session else {}
        return decrypt(key, found[key], list[str]) if key in found else []

    async def _recall_writes(self, name: str) -> None:
        [writes] = await self._load_writes([self._writes_key(name)])
        keys = [bytes.fromhex(write.key) for write in writes]
        found = await self._entries.get(keys)
        self._writes.known[name] = [decrypt(key, found[key], Call) for key in keys if key in found]

    async def keep(self, pending: PendingCall, decision_id: str) -> None:
        """Stores an allowed call. One entry per label and file keeps parallel calls from colliding."""
        ctx, call = self.ctx, pending.call
        rows: dict[Key, object] = {}
        if awaited := ctx.policy.labels_awaited(ctx.policy_context, call):
            rows[self._result_key(decision_id)] = sorted(awaited)
        if checks := list(checks_of(call, ctx.policy.checked_tools, decision_id)):
            rows[self._entries.key("session check", decision_id)] = _Checked(time.time(), checks)
        if checks and ctx.session:
            latest = [*await self._checks_of_session(), decision_id][-MAX_CHECKS:]
            rows[self._entries.key("session checks", ctx.session)] = latest
        if ctx.session and ctx.policy.needs_labels:
            earned = ctx.policy.labels_earned(ctx.policy_context, [call]) - ctx.policy_context.labels
            rows |= {self._entries.key("session", ctx.session, label): True for label in earned}
        if ctx.session and pending.writes:
            rows |= await self._rows_for_write(call)
        if rows:
            await self._entries.put(rows)

    async def _rows_for_write(self, call: Call) -> dict[Key, object]:
        context = replace(self.ctx.policy_context, history=None)
        size = len(dumps(call.arguments))
        steps = await slow_work.run(size, self.ctx.policy.steps, call, context)
        names = list({self._writes_key(basename(path)) for step in steps for path in step.writes})
        key = os.urandom(64)
        write = Write(key.hex(), size)
        lists = (Writes(newest([*earlier, write])) for earlier in await self._load_writes(names))
        return {key: call, **dict(zip(names, lists, strict=True))}

    async def _load_writes(self, keys: list[Key]) -> list[list[Write]]:
        found = await self._entries.get(keys)
        return [decrypt(key, found[key], Writes).writes if key in found else [] for key in keys]

    def _writes_key(self, name: str) -> Key:
        return self._entries.key("session writes", self.ctx.session, name)

    def _result_key(self, decision_id: str) -> Key:
        return self._entries.key("session result", decision_id)
