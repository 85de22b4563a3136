"""Prints one line when something that the proxy depends on stops working, and one when it works again."""

import logging
import time
from collections import deque

# Something that fails every other time must not fill the output.
MAX_PRINTED, WINDOW_SECONDS = 5, 600

logger = logging.getLogger("callgate")


class Outage:
    def __init__(self, what: str, *, after_failures: int = 1) -> None:
        """`what` is printed, so it must hold no credential. `after_failures` in a row begin an outage."""
        self._what, self._after_failures = what, after_failures
        self.failures = 0  # In a row.
        self._since = 0.0
        self._is_printed = False
        self._printed_at: deque[float] = deque(maxlen=MAX_PRINTED)

    @property
    def is_on(self) -> bool:
        return self.failures >= self._after_failures

    def failed(self, cause: object) -> None:
        now, printed_at = time.monotonic(), self._printed_at
        if not self.failures:
            self._since = now
        self.failures += 1
        may_print = len(printed_at) < MAX_PRINTED or now - printed_at[0] > WINDOW_SECONDS
        if self.is_on and may_print and not self._is_printed:
            self._is_printed = True
            printed_at.append(now)
            logger.error("%s is down: %s", self._what, cause)

    def worked(self) -> None:
        self.failures = 0
        if self._is_printed:
            self._is_printed = False
            logger.warning("%s is back after %.0f s", self._what, time.monotonic() - self._since)
