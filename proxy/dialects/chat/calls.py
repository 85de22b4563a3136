"""Puts streamed call fragments together, whichever way a server numbers, names and repeats them."""

from itertools import pairwise
from typing import Any

from msgspec import Struct

from policy.types import Call, Json
from proxy.common.errors import unreadable
from proxy.common.jsontext import dumps, member, string
from proxy.dialects.reply import reread, unique_id
from proxy.dialects.turn import PendingCall, cut_off, read_arguments

_KNOWN_KEYS = frozenset({"index", "id", "type", "function", "custom"})
_LONG_PIECE = 64  # No two honest fragments this long both open the arguments in the same way.
_LONG_NAME = 4096  # Policy refuses far shorter ones, so the rest does not matter.
_CALL_OVERHEAD = 256  # Counts toward the limit on held calls, so that it also limits their number.


class PartialCall(Struct, eq=False):
    """One call, as far as it has arrived."""

    kind: str  # function, custom or legacy
    index: Any = None
    id: str = ""
    name: str = ""
    fault: str = ""
    pieces: list[str] = []
    reread: int = 0
    extras: Json = {}  # Gemini's signature travels in a key of its own.

    def add_name(self, name: str) -> None:
        if len(self.name) < _LONG_NAME:
            self.name = name if name.startswith(self.name) else self.name + name

    def add_arguments(self, sent: Any) -> int:
        """Returns how much the call grew."""
        if not isinstance(sent, str):
            self.fault = self.fault or read_arguments(sent)[1]
            sent = "" if sent is None or self.fault else dumps(sent).decode()
        return self.add_text(sent)

    def add_text(self, piece: str) -> int:
        pieces, grown = self.pieces, len(piece)
        if grown > _LONG_PIECE and pieces and _repeats(piece, pieces[-1]) and piece.startswith(pieces[0]):
            grown -= len(pieces.pop())  # Keeping each cumulative piece would cost n² memory.
        if piece:
            pieces.append(piece)
        return grown

    def is_complete(self) -> bool:
        if self.kind == "custom" or self.fault:
            return True
        last = self.pieces[-1] if self.pieces else ""
        self.reread = reread(self.reread, last)
        if not last.rstrip().endswith("}"):
            return False
        self.reread = reread(self.reread, "".join(self.pieces))
        return not self._arguments()[2]

    def _arguments(self) -> tuple[str, Json, str]:
        text = "".join(self.pieces)
        arguments, fault = read_arguments(text)
        if fault and len(self.pieces) > 1 and (repaired := self._without_repeats()):
            text = repaired
            arguments, fault = read_arguments(text)
        return text, arguments, fault

    def _without_repeats(self) -> str | None:
        first, *rest = self.pieces
        *before, last = self.pieces
        if first.strip() == "{}":  # A placeholder, then the real arguments.
            return "".join(rest).strip()
        if all(later.startswith(earlier) for earlier, later in pairwise(self.pieces)):
            return last  # Each piece held all so far.
        first_reading = read_arguments("".join(before))
        return last if not first_reading[1] and first_reading == read_arguments(last) else None  # Sent twice.

    def pending_call(self, taken_ids: set[str], cut: bool) -> PendingCall:
        name = self.name or "unnamed"
        if self.kind == "custom":
            text = "".join(self.pieces)
            arguments, fault = {"input": text}, cut_off() if cut else ""
            wire: Json = {"type": "custom", "custom": {"name": name, "input": text}}
        else:
            text, arguments, fault = self._arguments()
            if cut and (fault or not text.strip()):
                fault = cut_off(fault)
            # Text that reads as one object with no key twice reads so everywhere, and keeps caches warm.
            function = {"name": name, "arguments": text if arguments else "{}"}
            wire = function if self.kind == "legacy" else {"type": "function", "function": function}
        fault = self.fault or fault or ("" if self.name else "it names no tool")
        if self.kind == "legacy":
            return PendingCall("", Call(name, arguments), wire, fault)
        call_id = unique_id(self.id, taken_ids, "call_")
        return PendingCall(call_id, Call(name, arguments), {"id": call_id, **wire, **self.extras}, fault)


def _repeats(piece: str, last: str) -> bool:
    return len(last) > _LONG_PIECE and last.startswith("{") and piece.startswith(last)


class PartialCalls(Struct, eq=False):
    """The calls of one choice."""

    all: list[PartialCall] = []
    by_index: dict[Any, PartialCall] = {}
    _by_id: dict[str, PartialCall] = {}
    _legacy: PartialCall | None = None

    def add(self, fragment: Any, *, whole: bool = False) -> int:
        """Returns how much the calls grew. A `whole` call is never the rest of another."""
        if not isinstance(fragment, dict) or isinstance(index := fragment.get("index"), (dict, list)):
            raise unreadable("a tool call is not a JSON object with a number for its index")
        kind = "custom" if fragment.get("custom") and not fragment.get("function") else "function"
        body = fragment.get(kind) or {}
        if not isinstance(body, dict):
            raise unreadable(f"a tool call's {kind} is not a JSON object")
        call_id, name = string(fragment.get("id")), string(body.get("name"))
        sent = body.get("input" if kind == "custom" else "arguments")
        has_extras = not _KNOWN_KEYS.issuperset(fragment)
        if not (call_id or name or sent or has_extras):
            return 0
        grown = len(name)
        partial = None if whole else self._continued(index, call_id, name, sent)
        if partial is None:
            partial = PartialCall(kind, index)
            self.all.append(partial)
            grown += _CALL_OVERHEAD
        elif name == partial.name:
            grown = 0
        self.by_index[index] = partial
        if kind == "custom":
            partial.kind = kind
        if call_id:
            partial.id = partial.id or call_id
            self._by_id[call_id] = partial
        if name:
            partial.add_name(name)
        if has_extras:
            partial.extras |= {k: v for k, v in fragment.items() if k not in _KNOWN_KEYS and v is not None}
        return grown + partial.add_arguments(sent)

    def add_whole(self, calls: list[Any]) -> int:
        """The calls of a `message`, but for those that it only repeats from the deltas."""
        if self._by_id:
            calls = [call for call in calls if string(member(call, "id")) not in self._by_id]
        return sum([self.add(call, whole=True) for call in calls])

    def add_legacy(self, function: Any) -> int:
        if not isinstance(function, dict):
            raise unreadable("function_call is not a JSON object")
        name, sent = string(function.get("name")), function.get("arguments")
        if self._legacy is None:
            if not name and not sent:
                return 0
            self._legacy = PartialCall("legacy")
            self.all.append(self._legacy)
        if name:
            self._legacy.add_name(name)
        return len(name) + self._legacy.add_arguments(sent)

    def _continued(self, index: Any, call_id: str, name: str, sent: Any) -> PartialCall | None:
        """The call that a fragment belongs to, or None if it opens a new one."""
        opens = isinstance(sent, dict) or string(sent).lstrip().startswith("{")
        known = self._by_id.get(call_id)
        if known and (index is None or index == known.index or not name):
            partial, same_id = known, True
        elif index in self.by_index or (index is None and self.all):
            partial = self.all[-1] if index is None else self.by_index[index]
            same_id = not call_id or not partial.id or call_id == partial.id
        elif self.all and not call_id and not name and not self.all[-1].is_complete():
            return self.all[-1]  # A wrong index in the middle of a call.
        else:
            return None
        if not same_id:
            # Some servers give each fragment a new id; others number every call 0.
            if name and partial.name:
                goes_on = name == partial.name and bool(sent and partial.pieces) and not opens
                return partial if goes_on else None
            return None if (opens or not sent) and partial.is_complete() else partial
        if name and partial.name and (opens or name != partial.name) and partial.is_complete():
            resent = name == partial.name and (
                bool(call_id) or (index is not None and len(partial.pieces) > 1)
            )
            return partial if resent else None
        return partial

    def pending_calls(self, cut: bool) -> list[PendingCall]:
        taken_ids: set[str] = set()
        return [partial.pending_call(taken_ids, cut and partial is self.all[-1]) for partial in self.all]
