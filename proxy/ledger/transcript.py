"""The whole conversation for provenance rules: the request's history, and what came before it.

What an agent has trimmed is kept in memory (`recent`). What the provider holds is kept in the ledger, an
entry for each request. Both are read only for a consequential call.
"""

import os
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from policy.lazy import cached_property
from policy.types import Part
from proxy.dialects.history import is_random
from proxy.dialects.reply import Reply
from proxy.dialects.request import Request
from proxy.dialects.turn import PendingCall
from proxy.judging.context import RequestContext
from proxy.judging.decider import NotLoaded
from proxy.judging.text_history import TextHistory
from proxy.ledger.encrypted import EncryptedStore, Key, decrypt
from proxy.ledger.read_start import UNSEEN, ReadStart, parts_after
from proxy.ledger.recent import RECENT, Past, Snapshot
from proxy.ledger.written_files import Write, Writes, newest

RECENT_TURN_IDS = 4


class _Stored(Struct):
    parts: list[Part]


class Shown:
    """A conversation of which nothing is known but one request."""

    def __init__(self, request: Request) -> None:
        self._request = request

    def parts(self) -> Sequence[Part]:
        return self._request.parts()

    def description(self, tool: str) -> str:
        return self._request.description(tool)


class Transcript(Shown):
    def __init__(self, entries: EncryptedStore, ctx: RequestContext, request: Request) -> None:
        super().__init__(request)
        # Not `ctx`, which holds this object. A cycle would leave each request to the garbage collector.
        self._entries, self._text_history, self._has_session = entries, ctx.text_history, bool(ctx.session)
        self._shared_key = entries.scope, ctx.ledger_secret
        self._held: list[Part] | None = None if request.thread else []
        self._read: ReadStart | None = None
        self._parts: list[Part] | None = None

    def parts(self) -> Sequence[Part]:
        if self._held is None:
            raise NotLoaded(self._load_held)
        if self._parts is None:
            earlier = [part for snapshot in self._trimmed for part in self._parts_of(snapshot)]
            own = self._own_parts()
            self._parts = [
                *self._held,
                *earlier,
                *(self._with_summaries_marked(own, earlier) if earlier else own),
            ]
        return self._parts

    async def keep(self, released: list[PendingCall], reply: Reply) -> None:
        request = self._request
        may_call = request.offers_tools or self._text_history is not None
        past, _ = self._past if may_call else (None, False)
        # An agent that sends its whole history each time has no use for the provider's copy.
        if request.stored and (request.thread or (may_call and not past)):
            await self._store(released, reply)
        if may_call and not request.thread:
            ids = [*(pending.id for pending in released[:1]), *reply.turn_ids, *self._echoed_ids[:1]]
            keys = [self._shared_key, *((self._entries.scope, each) for each in ids if is_random(each))]
            read = self._read or (past.read if past else None)
            RECENT.add(Past(Snapshot.of(request), self._trimmed, read, keys), replaces=past)

    @cached_property
    def _echoed_ids(self) -> list[str]:
        """The newest first."""
        return [turn_id for _, turn_id in self._request.echoed[: -RECENT_TURN_IDS - 1 : -1] if turn_id]

    @cached_property
    def _past(self) -> tuple[Past | None, bool]:
        """What this process knows of the conversation, and whether that is surely its own."""
        if past := RECENT.find((self._entries.scope, each) for each in self._echoed_ids):
            return past, True
        is_under_way = bool(self._has_session or self._request.echoed) and not self._request.thread
        return RECENT.find([self._shared_key]) if is_under_way else None, False

    @cached_property
    def _trimmed(self) -> tuple[Snapshot, ...]:
        past, is_certain = self._past
        return past.trimmed_by(self._request, is_certain=is_certain) if past else ()

    def _own_parts(self) -> Sequence[Part]:
        request, in_text = self._request, self._text_history
        if in_text and in_text.applies:
            return [UNSEEN] * bool(request.hosted_offers()) + list(in_text.parts())
        past, _ = self._past
        parts, self._read = parts_after(request, past.read if past else None)
        return parts

    def _parts_of(self, snapshot: Snapshot) -> Iterator[Part]:
        if snapshot.parts is None:
            request, in_text = (
                snapshot.kind(snapshot.body, snapshot.path, snapshot.query),
                self._text_history,
            )
            snapshot.parts = (TextHistory(request, in_text.reader) if in_text else request).parts()
        if snapshot.is_certain:
            return iter(snapshot.parts)
        # What may be another chat's vouches for nothing, and neither does a failed result.
        return (replace(part, failed=True) for part in snapshot.parts if part.kind != "text")

    def _with_summaries_marked(self, own: Sequence[Part], earlier: list[Part]) -> Iterator[Part]:
        """A user message that has appeared before a turn that we knew was written by the agent."""
        said = {part.text for part in earlier if part.role == "user"}
        is_before = self._past[1] and bool(said)
        for part in own:
            is_before = is_before and part.role != "assistant"
            is_summary = is_before and part.role == "user" and part.text not in said
            yield replace(part, role="tool") if is_summary else part

    def _list_key(self, thread_id: str) -> Key:
        return self._entries.key("transcript of", thread_id)

    async def _held_entries(self) -> list[Write]:
        key = self._list_key(self._request.thread)
        found = await self._entries.get([key] if self._request.thread else [])
        return decrypt(key, found[key], Writes).writes if found else []

    async def _load_held(self) -> None:
        keys = [bytes.fromhex(entry.key) for entry in await self._held_entries()]
        found = await self._entries.get(keys)
        stored = (decrypt(key, found[key], _Stored) for key in keys if key in found)
        self._held = [part for entry in stored for part in entry.parts] or [UNSEEN]

    async def _store(self, released: list[PendingCall], reply: Reply) -> None:
        request, earlier = self._request, await self._held_entries()
        history = self._text_history or request
        resent = {part.place for part in request.system_parts()}
        parts = [part for part in history.parts() if part.call or part.role != "assistant"]
        parts = [replace(part, place=()) for part in parts if part.place not in resent]
        parts += (Part("call", "assistant", call_id=each.id, call=each.call) for each in released)
        key = os.urandom(64)
        entries = [*earlier, Write(key.hex(), sum(len(part.text) for part in parts))]
        listed = Writes(entries[:1] + newest(entries[1:]))  # The first request holds the user's task.
        await self._entries.put(
            {key: _Stored(parts), **dict.fromkeys(map(self._list_key, reply.threads([])), listed)}
        )
