"""Finds the stored turns that a request echoes, and files the one that it gets in answer.

A turn with a random id or signature is found by that alone. Any other is found by its place in its
conversation, which costs more, so each conversation with entries also has a flag.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from hashlib import blake2b
from itertools import repeat
from typing import Any

from policy.types import Call, Json
from proxy.common.jsontext import dumps
from proxy.dialects.history import Echo, Entry, Thread, is_random, without_whitespace
from proxy.dialects.request import Request, attachments
from proxy.dialects.turn import PendingCall
from proxy.ledger.encrypted import EncryptedStore, Key, decrypt

Calls = list[tuple[str, str, Json]]

# An entry is written before its marks are released, so an echoed mark without one never gets one.
# Histories come back on every turn, and this spares their marks a second look-up.
_known_misses: set[int] = set()
MAX_KNOWN_MISSES = 70_000  # About 4 MB.


class Echoed:
    """What an echo says, in the terms that survive every client's re-encoding."""

    __slots__ = ("_items", "_request", "calls", "echo", "text", "turn_ids")

    def __init__(self, request: Request, echo: Echo) -> None:
        self.echo, self._request = echo, request
        self._items = list(map(request.item, range(echo.start, echo.results_start)))
        # The last first: where an agent joins a cut turn to the next, that is the one to restore.
        ids = [turn_id for item in self._items for turn_id in request.turn_ids_of(item)]
        self.turn_ids = list(filter(is_random, reversed(ids)))

    def read(self) -> "Echoed":
        """Sets `text` and `calls`. Most echoes are dismissed by their anchors, without this."""
        parts = [part for item in self._items for part in self._request.parts_of(item, 0)]
        self.text = without_whitespace([part.text for part in parts if part.kind == "text"])
        self.calls: Calls = [(p.call_id, p.call.tool, p.call.arguments) for p in parts if p.call]
        return self

    def is_start_of(self, entry: Entry) -> bool:
        if not self.calls:
            cut_short = entry.streamed and entry.text.startswith(self.text)
            return bool(self.text) and (cut_short or (self.text == entry.text and not entry.calls))
        pairs = list(zip(self.calls, entry.calls, strict=False))
        return (
            self.text == entry.text and len(pairs) == len(self.calls) and all(_same_call(*p) for p in pairs)
        )

    def is_all_of(self, entry: Entry) -> bool:
        """Whether the agent got to the turn's end, though it may have missed some calls."""
        if entry.final is None:
            return False
        if self.calls:
            return {call[0] for call in self.calls} <= {call[0] for call in entry.calls}
        if not set(entry.closing_ids).isdisjoint(self.turn_ids):
            return True  # A reference to a stored item has nothing else to compare.
        cut_short = entry.streamed and self.text != entry.text and entry.text.startswith(self.text)
        return not entry.calls and not cut_short


def _same_call(echoed: tuple[str, str, Json], sent: tuple[str, str, Json]) -> bool:
    """Agents add and drop keys, trim blanks and take `cd ... &&` off the front."""

    def same(ours: Any, theirs: Any) -> bool:
        both_text = isinstance(ours, str) and isinstance(theirs, str)
        return bool(
            ours == theirs
            or (
                both_text
                and without_whitespace(ours).rpartition("&&")[2]
                == without_whitespace(theirs).rpartition("&&")[2]
            )
        )

    shared = echoed[2].keys() & sent[2].keys()
    return echoed[:2] == sent[:2] and all(same(sent[2][key], echoed[2][key]) for key in shared)


class PositionKeys:
    """The two keys of a turn without anchors: by all that it says, and by its position alone."""

    def __init__(self, entries: EncryptedStore, request: Request, conversation: str) -> None:
        self._entries, self._request, self._conversation = entries, request, conversation
        self._seen: Counter[tuple[str, ...]] = Counter()

    def keys(self, start: int, text: str, calls: Calls, *, count: bool = True) -> tuple[Key, Key]:
        request = self._request
        at = start - 1
        while at >= 0 and request.side_at(at) == "system":
            at -= 1  # Claude Code's notes to the model come and go.
        before = _fingerprint(request, request.item(at)) if at >= 0 else ""
        said = _digest(json.dumps([text, calls], sort_keys=True).encode())
        exact, position = (
            self._entries.key("turn", self._conversation, material, self._seen[material])
            for material in ((before, said), (before,))
        )
        if count:
            self._seen.update([(before, said), (before,)])
        return exact, position


def _fingerprint(request: Request, item: Json) -> str:
    parts = list(request.parts_of(item, 0))
    answered = next((part.call_id for part in parts if part.call_id), "")
    others = attachments(item.get("content") or item.get("output"))
    return _digest(dumps([without_whitespace(part.text for part in parts), answered, others]))


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=20).hexdigest()


class Ledger:
    """The ledger as one request uses it."""

    def __init__(self, entries: EncryptedStore, request: Request, conversation: str) -> None:
        self._entries, self._request, self._conversation = entries, request, conversation

    def _echoes_at(self, positions: Iterable[int]) -> Iterator[Echoed]:
        """The turns with an item at one of these rising positions. The rest of the history stays unparsed."""
        request, end = self._request, 0
        for at in positions:
            if at >= end and request.side_at(at) == "model":
                echo = request.echo_at(at)
                yield Echoed(request, echo)
                end = echo.end

    @cached_property
    def _position_keys(self) -> tuple[PositionKeys, dict[Echoed, tuple[Key, Key]]]:
        position_keys = PositionKeys(self._entries, self._request, self._conversation)
        without_ids = [
            each.read() for each in self._echoes_at(_maybe_without_ids(self._request)) if not each.turn_ids
        ]
        return position_keys, {
            each: position_keys.keys(each.echo.start, each.text, each.calls) for each in without_ids
        }

    async def restore(self) -> None:
        request, entries = self._request, self._entries
        if not (request.echoed or request.thread):
            return
        turn_ids = request.turn_ids
        ids = [
            turn_id
            for turn_id, tag in zip(turn_ids, _tags(entries, turn_ids), strict=True)
            if tag not in _known_misses
        ]
        by_id = entries.id_keys("turn", ids)
        flag = entries.key("flag", self._conversation)
        thread = [thread_key(entries, request.thread)] if request.thread else []
        found = await entries.get([*by_id.values(), flag, *thread])
        if len(_known_misses) > MAX_KNOWN_MISSES:
            _known_misses.clear()
        _known_misses.update(_tags(entries, [turn_id for turn_id in ids if by_id.get(turn_id) not in found]))
        if thread and thread[0] in found:
            request.resumed = decrypt(thread[0], found.pop(thread[0]), Thread)
        if not found:
            return
        stored = {turn_id: key for turn_id, key in by_id.items() if key in found}
        keyed: dict[Echoed, Sequence[Key]] = {
            echoed: [stored[turn_id] for turn_id in echoed.turn_ids if turn_id in stored]
            for echoed in self._echoes_at([at for at, turn_id in request.echoed if turn_id in stored])
        }
        if flag in found:
            keyed |= self._position_keys[1]
            found |= await entries.get(key for keys in self._position_keys[1].values() for key in keys)
        for echoed in sorted(keyed, key=lambda each: each.echo.start):
            if key := next(filter(found.__contains__, keyed[echoed]), None):
                self._put_back(echoed, decrypt(key, found[key], Entry))

    def _put_back(self, echoed: Echoed, entry: Entry) -> None:
        restorations = self._request.restorations
        if restorations and echoed.echo.start < restorations[-1][0].end:
            return
        if echoed.turn_ids:  # The others were read to find their places.
            echoed.read()
        if echoed.turn_ids or echoed.is_start_of(entry):
            whole = echoed.is_all_of(entry)
            restorations.append((self._span(echoed, entry) if whole else echoed.echo, entry, whole))

    def _span(self, first: Echoed, entry: Entry) -> Echo:
        """The echo, with those that only continue its calls: some agents pair each with its result."""
        missing = {call[0] for call in entry.calls} - {call[0] for call in first.calls}
        end = first.echo.end
        while missing and (later := next(self._echoes_at([end]), None)):
            ids = {call[0] for call in later.read().calls}
            if later.text or not ids or not ids <= missing:
                break
            missing -= ids
            end = later.echo.end
        return Echo(first.echo.start, first.echo.results_start, end)

    async def save(
        self,
        entry: Entry | None,
        turn_ids: Iterable[str],
        threads: dict[str, Thread],
        withheld: list[PendingCall],
    ) -> None:
        entries = self._entries
        rows: dict[Key, Any] = {thread_key(entries, name): thread for name, thread in threads.items()}
        if entry:
            ids = [*turn_ids, *entry.closing_ids[:1], *(call[0] for call in entry.calls[:1])]
            _known_misses.difference_update(_tags(entries, ids))
            keys = list(entries.id_keys("turn", ids).values())
            if entry.text or entry.calls:
                keys += self._position_keys[0].keys(
                    self._request.length, entry.text, entry.calls, count=False
                )
                rows[entries.key("flag", self._conversation)] = True
            rows |= dict.fromkeys(keys, entry)
        if self._request.itemized:
            rows |= {withheld_key(entries, pending.id, pending.call): True for pending in withheld}
        await entries.put(rows)


def _tags(entries: EncryptedStore, ids: list[str]) -> Iterator[int]:
    return map(hash, zip(repeat(entries.scope), ids))


def _maybe_without_ids(request: Request) -> list[int]:
    """The positions of the model's items, but for those of turns in which the outline shows a random mark."""
    starts: dict[int, int] = {}
    for at, _ in request.echoed:
        starts[at] = starts.get(at - 1, at) if request.itemized else at
    identified = {starts[at] for at, turn_id in request.echoed if is_random(turn_id)}
    return [at for at, start in starts.items() if start not in identified]


def thread_key(entries: EncryptedStore, name: str) -> Key:
    return entries.key("thread", name)


def withheld_key(entries: EncryptedStore, call_id: str, call: Call) -> Key:
    """Its entry is an empty mark. Whoever may read the stored call must find it, under any subject or key."""
    if is_random(call_id):
        return blake2b(dumps(("withheld", call_id))).digest()
    return entries.key("withheld", call_id, call.tool, call.arguments)
