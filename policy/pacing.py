"""The points at which slow judging may be given up, or made to wait for other callers."""

import time
from collections.abc import Callable
from contextvars import ContextVar

from policy.types import DeadlineExceeded

# Set by a host that judges on threads. It may block, or raise DeadlineExceeded to end the work.
wait_for_turn: ContextVar[Callable[[], None] | None] = ContextVar("wait_for_turn", default=None)


def checkpoint(deadline: float = 0) -> None:
    """Call every few milliseconds of work, and never while holding a lock."""
    if deadline:
        if time.monotonic() > deadline:
            raise DeadlineExceeded
    elif wait := wait_for_turn.get():
        wait()
