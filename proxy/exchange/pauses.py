"""How long reading may pause while a call is held. One read of five pieces costs far less than five reads."""

from itertools import count

LENGTHS = ((1.0, 0.05), (0.5, 0.025), (0.25, 0.0125))  # From this age on, these seconds: at most 5% of it.
GROUP = 64  # Streams whose pauses end together. One wake-up serves them all, and text waits little for it.
GROUP_OFFSET_SECONDS = 0.031
TIMER_ERROR_SECONDS = 0.002

_numbers = count()


class Pauses:
    """Follows the calls of one round, for as long as no text comes between them."""

    def __init__(self, now: float, events: int, held: int) -> None:
        self._started, self._events_before, self._held = now, events, held
        self._offset = next(_numbers) // GROUP * GROUP_OFFSET_SECONDS

    def after_read(self, now: float, events: int, held: int) -> float:
        """The seconds to wait after a read. `events` and `held` are the totals so far."""
        age, has_grown, self._held = now - self._started, held > self._held, held
        for least_age, period in LENGTHS:
            if age >= least_age:
                if not has_grown or period * (events - self._events_before) < age:
                    return 0  # So slow a model would leave the pause empty.
                rest = period - (now + self._offset) % period
                return rest if rest > TIMER_ERROR_SECONDS else period
        return 0
