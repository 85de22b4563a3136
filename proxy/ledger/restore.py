"""Finds the stored entry for each turn that a request echoes, and stores the entry for the new turn.

A turn with a random id or signature is found by that alone. Any other turn is found by its position in the
conversation. That costs more, so it is tried only if a flag entry says that the conversation has such turns.
"""

import json
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from hashlib import blake2b
from itertools import chain, repeat
from typing import Any

from msgspec.structs import replace

from policy.types import Call, Json
from proxy.common import slow_work
from proxy.common.jsontext import dumps
from proxy.dialects.history import Echo, Entry, Thread, is_random, without_whitespace
from proxy.dialects.request import Request
from proxy.dialects.turn import PendingCall
from proxy.judging.text_history import TextHistory
from proxy.ledger.encrypted import EncryptedStore, Key, Sealed, decrypt
from proxy.ledger.read_start import UNSETTLED_TURNS
from proxy.ledger.settled import MAX_BODY_BYTES, SETTLED, Settled

Calls = list[tuple[str, str, Json]]

# Negative cache: entries are stored before their turn ids are sent, so a miss is permanent.
# The whole history comes back on every turn, and this saves looking its ids up again.
_known_misses: set[int] = set()
MAX_KNOWN_MISSES = 70_000  # About 4 MB.


class ParsedEcho:
    """What an echo says, in the terms that survive every client's re-encoding."""

    __slots__ = ("_items", "_request", "_texts", "calls", "echo", "text", "turn_ids")

    def __init__(self, request: Request, echo: Echo) -> None:
        self.echo, self._request = echo, request
        self._items = list(map(request.item, range(echo.start, echo.results_start)))
        # The last first: where an agent joins a cut turn to the next, that is the one to restore.
        ids = [turn_id for item in self._items for turn_id in request.turn_ids_of(item)]
        self.turn_ids = list(filter(is_random, reversed(ids)))

    def read(self) -> "ParsedEcho":
        """Sets `text` and `calls`. Most echoes are ruled out by `turn_ids` and never need this."""
        parts = [part for item in self._items for part in self._request.parts_of(item, 0)]
        self._texts = [part.text for part in parts if part.kind == "text"]
        self.text = without_whitespace(self._texts)
        self.calls: Calls = [(p.call_id, p.call.tool, p.call.arguments) for p in parts if p.call]
        return self

    def is_start_of(self, entry: Entry) -> bool:
        if not self.calls:
            cut_short = entry.streamed and entry.text.startswith(self.text)
            return bool(self.text) and (cut_short or (self.text == entry.text and not entry.calls))
        fits = self.text == entry.text and len(self.calls) <= len(entry.calls)
        return fits and all(map(_same_call, self.calls, entry.calls))

    def rewords(self, entry: Entry, history: TextHistory) -> bool:
        """Agents that parse calls from text add results to their echo, or write it anew from the calls."""
        if self.calls or entry.final is None or self.text == entry.text or not history.reader.taught:
            return False
        if entry.text and self.text.startswith(entry.text):
            return True
        echoed = history.calls_in("".join(self._texts))[-1:]
        sent = [("", tool, arguments) for tool, arguments in entry.text_calls]
        return any(_same_call(("", call.tool, call.arguments), each) for call in echoed for each in sent)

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
        if ours == theirs:
            return True
        if not (isinstance(ours, str) and isinstance(theirs, str)):
            return False
        return without_whitespace(ours).rpartition("&&")[2] == without_whitespace(theirs).rpartition("&&")[2]

    shared = echoed[2].keys() & sent[2].keys()
    return echoed[:2] == sent[:2] and all(same(sent[2][key], echoed[2][key]) for key in shared)


class PositionKeys:
    """The two keys of a turn with no random id: by its content and position, and by its position alone."""

    def __init__(
        self, entries: EncryptedStore, request: Request, conversation: str, history: TextHistory | None
    ) -> None:
        self._entries, self._request, self._conversation = entries, request, conversation
        self._history = history
        self.seen: Counter[tuple[str, ...]] = Counter()
        self._counted: list[tuple[int, tuple[str, ...]]] = []

    def seen_before(self, end: int) -> Counter[tuple[str, ...]]:
        return self.seen - Counter(material for start, material in self._counted if start >= end)

    def keys(self, start: int, text: str, calls: Calls, *, count: bool = True) -> tuple[Key, Key]:
        request = self._request
        at = start - 1
        while at >= 0 and request.side_at(at) == "system":
            at -= 1  # Claude Code's notes to the model come and go.
        before = _fingerprint(request, request.item(at), self._history) if at >= 0 else ""
        content = _digest(json.dumps([text, calls], sort_keys=True).encode())
        exact, position = (
            self._entries.key("turn", self._conversation, material, self.seen[material])
            for material in ((before, content), (before,))
        )
        if count:
            self.seen.update([(before, content), (before,)])
            self._counted += [(start, (before, content)), (start, (before,))]
        return exact, position


def _fingerprint(request: Request, item: Json, history: TextHistory | None) -> str:
    parts = list(request.parts_of(item, 0))
    answered = next((part.call_id for part in parts if part.call_id), "")
    others = request.attachments_of(item)
    texts = (history.without_reminder(part.text) if history else part.text for part in parts)
    return _digest(dumps([without_whitespace(texts), answered, others]))


def _digest(data: bytes) -> str:
    return blake2b(data, digest_size=20).hexdigest()


class Ledger:
    """The ledger as one request uses it."""

    def __init__(
        self, entries: EncryptedStore, request: Request, conversation: str, history: TextHistory | None
    ) -> None:
        self._entries, self._request, self._conversation = entries, request, conversation
        self._history = history
        self._settled: Settled | None = None
        self._echoed = request.echoed  # Those that follow `_settled`.
        self._read_to = 0  # The end of the latest echo that was looked at.

    def _echoes_at(self, positions: Iterable[int]) -> Iterator[ParsedEcho]:
        """The echoes with an item at one of the ascending `positions`. Other items stay unparsed."""
        request, end = self._request, 0
        for at in positions:
            if at >= end and request.side_at(at) == "model":
                echo = request.echo_at(at)
                self._read_to = end = echo.end
                yield ParsedEcho(request, echo)

    @cached_property
    def _position_keys(self) -> tuple[PositionKeys, dict[ParsedEcho, tuple[Key, Key]]]:
        position_keys = PositionKeys(self._entries, self._request, self._conversation, self._history)
        if self._settled:
            position_keys.seen.update(self._settled.seen)
        candidates = self._echoes_at(_maybe_without_ids(self._echoed, self._request.itemized))
        without_ids = [each.read() for each in candidates if not each.turn_ids]
        by_echo = {each: position_keys.keys(each.echo.start, each.text, each.calls) for each in without_ids}
        return position_keys, by_echo

    async def restore(self, *, may_be_rewritten: bool) -> None:
        request = self._request
        if not (request.echoed or request.thread):
            return
        flag_key = self._entries.key("flag", self._conversation)
        may_settle = not may_be_rewritten and self._may_settle()
        if may_settle and (earlier := SETTLED.find((flag_key, type(request)))):
            fits: bool = await slow_work.run_if_large(request.body, request.begins_with, earlier.start)
            self._follow(earlier if fits and self._starts_turn(earlier.length) else None)
        stored, found = await self._look_up(flag_key)
        if self._settled and self._settled.flag != found.get(flag_key):
            self._follow(None)
            stored, found = await self._look_up(flag_key)
        if not found:
            return
        await slow_work.run_if_large(request.body, lambda: request.length)  # Finds where each item stands.
        undivided = await self._add_restorations(stored, found, by_position=flag_key in found)
        end = self._settled_end(undivided) if may_settle and flag_key in found else 0
        if end and (
            settled := await slow_work.run_if_large(request.body, self._settle, end, found[flag_key])
        ):
            SETTLED.add((flag_key, type(request)), settled)

    async def _add_restorations(
        self, stored: dict[str, Key], found: dict[Key, Sealed], *, by_position: bool
    ) -> set[int]:
        """Returns the positions of the items that bear on how an earlier one is restored."""
        keyed: dict[ParsedEcho, Sequence[Key]] = {
            echoed: [stored[turn_id] for turn_id in echoed.turn_ids if turn_id in stored]
            for echoed in self._echoes_at([at for at, turn_id in self._echoed if turn_id in stored])
        }
        if by_position:
            _, without_ids = self._position_keys
            keyed |= without_ids
            found = found | await self._entries.get(key for keys in without_ids.values() for key in keys)
        undivided: set[int] = set()
        for echoed in sorted(keyed, key=lambda each: each.echo.start):
            if keys := [key for key in keyed[echoed] if key in found]:
                self._read_to = echoed.echo.end
                self._add_restoration(echoed, (decrypt(key, found[key], Entry) for key in keys))
                undivided.update(range(echoed.echo.start + 1, self._read_to))
        return undivided

    async def _look_up(self, flag_key: Key) -> tuple[dict[str, Key], dict[Key, Sealed]]:
        """The key of each echoed id that has an entry, and those entries with the flag."""
        request, entries = self._request, self._entries
        turn_ids = [turn_id for _, turn_id in self._echoed if turn_id]
        hashed = zip(turn_ids, _miss_hashes(entries, turn_ids), strict=True)
        ids = [turn_id for turn_id, miss_hash in hashed if miss_hash not in _known_misses]
        by_id = entries.id_keys("turn", ids)
        thread = [thread_key(entries, request.thread)] if request.thread else []
        found = await entries.get([*by_id.values(), flag_key, *thread])
        if len(_known_misses) > MAX_KNOWN_MISSES:
            _known_misses.clear()
        misses = [turn_id for turn_id in ids if by_id.get(turn_id) not in found]
        _known_misses.update(_miss_hashes(entries, misses))
        if thread and thread[0] in found:
            request.resumed = decrypt(thread[0], found.pop(thread[0]), Thread)
        return {turn_id: key for turn_id, key in by_id.items() if key in found}, found

    def _may_settle(self) -> bool:
        """How a turn with calls in its text is restored also depends on the tools on offer."""
        is_taught = self._history and self._history.reader.taught
        return not (is_taught or self._request.thread or len(self._request.body) > MAX_BODY_BYTES)

    def _follow(self, settled: Settled | None) -> None:
        """Takes the start of the history as restored, or none of it."""
        request, self._settled = self._request, settled
        request.spliced = list(settled.spliced) if settled else []
        self._echoed = request.echoed[bisect_left(request.echoed, (settled.length if settled else 0, "")) :]

    def _starts_turn(self, at: int) -> bool:
        return self._request.side_at(at) == "model" and self._request.side_at(at - 1) != "model"

    def _settled_end(self, undivided: set[int]) -> int:
        """Where the settled start of this history ends, or 0 if it has not grown."""
        known = self._settled.length if self._settled else 0
        positions = dict(self._echoed)
        turns = [at for at in positions if at - 1 not in positions]
        ends = reversed(turns[: len(turns) + 1 - UNSETTLED_TURNS])
        return next((at for at in ends if at > known and at not in undivided and self._starts_turn(at)), 0)

    def _settle(self, end: int, flag: Sealed) -> Settled | None:
        request, known = self._request, self._settled
        if not (start := request.start_before(end)):
            return None
        request.splice_before(end)
        seen = self._position_keys[0].seen_before(end)
        return Settled(start, list(request.spliced), seen, flag, known.since if known else time.monotonic())

    def _add_restoration(self, echoed: ParsedEcho, candidates: Iterator[Entry]) -> None:
        restorations = self._request.restorations
        if restorations and echoed.echo.start < restorations[-1][0].end:
            return
        if echoed.turn_ids:  # `_position_keys` has already read the echoes without ids.
            echoed.read()
        best = next(candidates)
        if self._history and echoed.rewords(best, self._history):
            if not echoed.text.startswith(best.text[: best.hidden_length]):
                best = replace(best, hidden_length=0)
            restorations.append((echoed.echo, best, False))
            return
        if not (echoed.turn_ids or echoed.is_start_of(best)):
            return
        if echoed.is_all_of(best):
            restorations.append((self._extended(echoed, best), best, True))
            return
        # A split turn's first message is closest to the entry that was written after its first round.
        for entry in chain([best], candidates):
            if joined := self._joined(echoed, entry):
                restorations.append((self._extended(joined, entry), entry, True))
                return
        restorations.append((echoed.echo, best, False))

    def _joined(self, first: ParsedEcho, entry: Entry) -> ParsedEcho | None:
        """`first` and the messages after it, if together they are the whole turn.

        Qwen Code starts a new message wherever reasoning follows text, which is once for each round.
        """
        last, length = first, len(first.text)
        for _ in entry.hidden:  # A round is at least one item.
            if last.calls or not (later := next(self._echoes_at([last.echo.end]), None)):
                break
            last, length = later.read(), length + len(later.text)
            if last.calls or (length >= len(entry.text) and not entry.calls):
                both = Echo(first.echo.start, last.echo.results_start, last.echo.end)
                joined = ParsedEcho(self._request, both).read()
                return joined if joined.is_start_of(entry) and joined.is_all_of(entry) else None
        return None

    def _extended(self, first: ParsedEcho, entry: Entry) -> Echo:
        """Extends `first` over later echoes of its other calls: some agents pair each with its result."""
        missing = _call_ids(entry.calls) - _call_ids(first.calls)
        end = first.echo.end
        while missing and (later := next(self._echoes_at([end]), None)):
            ids = _call_ids(later.read().calls)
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
            _known_misses.difference_update(_miss_hashes(entries, ids))
            keys = list(entries.id_keys("turn", ids).values())
            if entry.text or entry.calls:
                position_keys, _ = self._position_keys
                keys += position_keys.keys(self._request.length, entry.text, entry.calls, count=False)
                rows[entries.key("flag", self._conversation)] = True
            rows |= dict.fromkeys(keys, entry)
        if self._request.itemized:
            rows |= {
                withheld_key(entries, pending.id, pending.call): True for pending in withheld if pending.id
            }
        await entries.put(rows)


def _call_ids(calls: Calls) -> Counter[str]:
    """A call with no id counts under its tool."""
    return Counter(call_id or tool for call_id, tool, _ in calls)


def _miss_hashes(entries: EncryptedStore, ids: list[str]) -> Iterator[int]:
    return map(hash, zip(repeat(entries.scope), ids))


def _maybe_without_ids(echoed: list[tuple[int, str]], itemized: bool) -> list[int]:
    """The positions of the model's items, except in turns that are already known to have a random id."""
    starts: dict[int, int] = {}
    for at, _ in echoed:
        starts[at] = starts.get(at - 1, at) if itemized else at
    identified: set[int] = set()
    for at, turn_id in echoed:
        if starts[at] not in identified and is_random(turn_id):
            identified.add(starts[at])
    return [at for at, start in starts.items() if start not in identified]


def thread_key(entries: EncryptedStore, name: str) -> Key:
    return entries.key("thread", name)


def withheld_key(entries: EncryptedStore, call_id: str, call: Call) -> Key:
    """The key of an empty entry that flags a withheld call. With a random id, every caller finds it."""
    if is_random(call_id):
        return blake2b(dumps(("withheld", call_id))).digest()
    return entries.key("withheld", call_id, call.tool, call.arguments)
