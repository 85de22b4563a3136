"""Where one call stands on its way through the gate, and the wait for its approval."""

import asyncio
import time

from policy.types import Charge, Decision
from proxy.judging.decider import CallDecider
from proxy.judging.protocols import ApprovalBackend
from proxy.store import Record
from proxy.store.approvals import ApprovalResult
from proxy.store.counters import Receipt

POLL_SECONDS = 0.2  # Between checks for a changed policy, while a call waits for approval.


class Hold:
    def __init__(self, backend: ApprovalBackend, request: str, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self.answer = asyncio.ensure_future(backend.wait(request, seconds))


class Ruling:
    """A call is decided by the policy, settled with the store, perhaps held, and at last logged."""

    decision: Decision
    charges: list[Charge]
    record: Record  # From when it is held or logged.
    is_decided = is_settled = is_logged = False
    is_stopped = False  # It will not be released in this response.
    is_asked = False  # `record` is in the log as an ask, with a request for approval.
    was_overtaken = False  # Its approval went to another try of the same call.
    wait = 0.0  # Seconds to hold it for.
    hold: Hold | None = None
    answer: ApprovalResult | None = None
    newer: Decision | None = None  # By a policy that came in during a wait.
    receipt: Receipt | None = None

    def __init__(self, decider: CallDecider) -> None:
        self.decider, self.pending = decider, decider.pending

    def start(self, decision: Decision) -> None:
        self.decision, self.charges = decision, list(decision.charges)
        self.is_decided, self.is_settled, self.is_stopped = True, False, False
        self.wait, self.newer, self.receipt = 0, None, None

    @property
    def approval(self) -> ApprovalResult | None:
        return self.answer if self.answer and self.answer.approved else None

    @property
    def is_waiting(self) -> bool:
        return bool(self.wait) and not (self.is_stopped or self.answer)


async def next_change(rulings: list[Ruling]) -> None:
    """Returns once a held call has its answer or has run out of time, or a new policy decides otherwise."""
    held = [ruling for ruling in rulings if ruling.hold]
    answers = [ruling.hold.answer for ruling in held if ruling.hold]
    while not (await asyncio.wait(answers, timeout=POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED))[0]:
        for ruling in held:
            if decision := await ruling.decider.recheck():
                ruling.newer = decision
                return
