"""The files that a conversation wrote, for when the provider holds its history and the request shows none.

Each call that wrote a file is an entry under a random key. A list of those keys is stored under each response
or conversation id from which the agent can continue.
"""

import os
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from policy.calls.history_cache import outcomes
from policy.types import Call
from proxy.common.jsontext import dumps, string
from proxy.dialects.reply import Reply
from proxy.dialects.request import Request
from proxy.dialects.turn import PendingCall
from proxy.ledger.encrypted import EncryptedStore, Key, decrypt

# Past either limit, the oldest writes are forgotten.
MAX_WRITES = 256
MAX_BYTES = 4 << 20


class Write(Struct, frozen=True):
    key: str  # In hexadecimal.
    size: int
    may_have_failed: bool = False
    call_id: str = ""  # Cleared by the next request, which should bring the call's result.


class Writes(Struct):
    writes: list[Write]


class WrittenFiles:
    def __init__(self, entries: EncryptedStore, request: Request) -> None:
        self._entries, self._request = entries, request
        self._earlier: list[Write] = []

    async def recall(self) -> tuple[tuple[Call, ...], frozenset[int]]:
        """The earlier calls that wrote files, oldest first, and the positions of those that succeeded."""
        request = self._request
        keys = self._keys(filter(None, [request.thread]), request.turn_ids if request.has_references else ())
        found = await self._entries.get(keys)
        lists = (decrypt(key, found[key], Writes).writes for key in keys if key in found)
        self._earlier = self._with_results(newest([write for writes in lists for write in writes]))
        stored = [(bytes.fromhex(write.key), write) for write in self._earlier]
        found = await self._entries.get([key for key, _ in stored])
        stored = [(key, write) for key, write in stored if key in found]
        calls = tuple(decrypt(key, found[key], Call) for key, _ in stored)
        return calls, frozenset(at for at, (_, write) in enumerate(stored) if not write.may_have_failed)

    def _with_results(self, writes: list[Write]) -> list[Write]:
        """Notes which writes succeeded. Each call id is checked only once, as a later call may reuse it."""
        answered = outcomes(self._request.parts()) if any(write.call_id for write in writes) else ()
        succeeded = {part.call_id for part, is_good in answered if is_good}
        return [
            replace(write, may_have_failed=write.call_id not in succeeded, call_id="")
            if write.call_id
            else write
            for write in writes
        ]

    async def keep(self, writers: list[PendingCall], reply: Reply) -> None:
        """`writers` are the released calls that write files."""
        if not (writers or self._earlier):
            return
        rows: dict[Key, Struct] = {}
        writes = list(self._earlier)
        for pending in writers:
            rows[key := os.urandom(64)] = pending.call
            size = len(dumps(pending.call.arguments))
            writes.append(Write(key.hex(), size, may_have_failed=True, call_id=pending.id))
            item_ids = [pending.id, string(pending.wire.get("id"))]
            rows |= dict.fromkeys(self._keys((), item_ids), Writes(writes[-1:]))
        rows |= dict.fromkeys(self._keys(reply.threads([]), ()), Writes(newest(writes)))
        await self._entries.put(rows)

    def _keys(self, thread_ids: Iterable[str], item_ids: Iterable[str]) -> list[Key]:
        by_thread = [self._entries.key("scripts of", thread_id) for thread_id in thread_ids]
        return [*by_thread, *self._entries.id_keys("script", item_ids).values()]


def newest(writes: list[Write]) -> list[Write]:
    kept, size = [], 0
    for write in reversed(writes[-MAX_WRITES:]):
        if size < MAX_BYTES:
            kept.append(write)
            size += write.size
    return kept[::-1]
