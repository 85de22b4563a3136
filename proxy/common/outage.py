"""Prints one line when something that the proxy depends on stops working, and one when it works again."""

import logging
import time
from collections import deque

# Something that fails every other time must not fill the output.
MAX_PRINTED, WINDOW_SECONDS = 5, 600

logger = logging.getLogger("callgate")


class Outage:
    def __init__(self, what: str) -> None:
        """`what` is printed, so it must hold no credential."""
        self._what = what
        self.is_on = False
        self._since = 0.0
        self._is_printed = False
        self._printed_at: deque[float] = deque(maxlen=MAX_PRINTED)

    def failed(self, cause: object) -> None:
        now, printed_at = time.monotonic(), self._printed_at
        if not self.is_on:
            self.is_on, self._since = True, now
        may_print = len(printed_at) < MAX_PRINTED or now - printed_at[0] > WINDOW_SECONDS
        if may_print and not self._is_printed:
            self._is_printed = True
            printed_at.append(now)
            logger.error("%s is down: %s", self._what, cause)

    def worked(self) -> None:
        self.is_on = False
        if self._is_printed:
            self._is_printed = False
            logger.warning("%s is back after %.0f s", self._what, time.monotonic() - self._since)
