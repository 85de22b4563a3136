"""The calls whose results rules depend on, kept for when history is trimmed or held by the provider."""

from collections import Counter
from collections.abc import Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from policy.calls.checks import checks_in, checks_of, results_without_calls
from policy.types import Check
from proxy.common.jsontext import dumps
from proxy.dialects.request import Request
from proxy.dialects.turn import PendingCall

# Past either limit the oldest are forgotten, so a check never outlives a later one.
MAX_CHECKS = 64
MAX_BYTES = 256 << 10


class StoredChecks(Struct, frozen=True):
    earlier: tuple[Check, ...] = ()
    released: tuple[
        Check, ...
    ] = ()  # By the turn that this entry belongs to. The next request has their results.


def recalled(stored: StoredChecks, request: Request, tools: Collection[str]) -> tuple[Check, ...]:
    """The conversation's checks, in order. `stored` must certainly be this conversation's."""
    parts = request.parts()
    shown = checks_in(parts, tools)
    echoed = {check.call_id: check for check in shown if check.call_id}
    held = results_without_calls(parts) if request.thread or request.has_references else {}
    known = list(stored.earlier)
    for check in stored.released:
        result = held.get(check.call_id) if check.call_id else None
        known.append(echoed.get(check.call_id) or replace(check, result=result))
    # A check that the ledger lacks cannot be put in order among the others, so then only the request counts.
    remaining = iter(known)
    is_known = all(any(_is_same_call(check, each) for each in remaining) for check in shown)
    return tuple(known if is_known else shown)


def _is_same_call(shown: Check, known: Check) -> bool:
    """Agents clear old results to save room, so those may differ. Ids such as `call_0` are reused."""
    return shown.call_id == known.call_id and shown.call == known.call


def to_store(
    earlier: Sequence[Check], released: Sequence[PendingCall], tools: Collection[str]
) -> StoredChecks:
    uses = Counter(pending.id for pending in released)
    new = [
        check
        for pending in released
        for check in checks_of(pending.call, tools, pending.id if uses[pending.id] == 1 else "")
    ]
    kept: list[Check] = []
    size = 0
    for check in reversed([*earlier, *new][-MAX_CHECKS:]):
        size += len(dumps(check.call.arguments)) + len(check.result or "")
        if size > MAX_BYTES:
            break
        kept.insert(0, check)
    split = max(len(kept) - len(new), 0)
    return StoredChecks(tuple(kept[:split]), tuple(kept[split:]))
