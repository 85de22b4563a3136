"""The bounds on the work that one call may cause."""

from collections.abc import Iterator
from contextlib import contextmanager

from policy.pacing import checkpoint
from policy.types import DeadlineExceeded

MAX_DEPTH = 48  # Nested substitutions, groups, wrappers and scripts. Real calls stay under 10.
MAX_WORK = 400_000  # About one unit per word parsed or expanded; a second or two of CPU in all.
DETAILED_WORK = 20_000  # Past this, loops are no longer followed one iteration at a time.
COMBINED_WORK = 150_000  # Past this, values that differ by branch are no longer tried in every combination.
MAX_VALUES = 32  # Possible values of one variable, folder or file after branches.
MAX_COMBINATIONS = 256  # Combinations of those values with which one command is followed.
COMMAND_COST = 15
SAVED_PER_UNIT = 32  # Variables that are copied where a branch starts, and kept until it ends.
MERGED_PER_UNIT = 16  # Variables that are compared where branches meet.
CHARACTERS_PER_UNIT = 512  # Copying text is cheap: a 16 MiB heredoc can be copied a dozen times.
SCANNED_PER_UNIT = 64  # Characters of text that is searched or put together, which costs more than a copy.
ITEMS_PER_UNIT = 16  # Entries of a list or a scope in inline code.
UNITS_PER_CHECK = 500  # Work between checkpoints.
MAX_PATH = 4096  # Linux refuses longer paths.
MAX_NAME = 255  # No file system takes a longer name for one file.


class PastLimit(Exception):
    """The call is too big or too deep to judge."""


class Budget:
    """Counts work. Entering it as a context counts one level of nesting."""

    __slots__ = ("_deadline", "_depth", "_next_check", "_repeated", "_spent")

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline
        self._spent = self._repeated = self._depth = 0
        self._next_check = UNITS_PER_CHECK

    @property
    def is_tight(self) -> bool:
        return self._spent - self._repeated > DETAILED_WORK

    @property
    def has_plenty(self) -> bool:
        return self._spent <= DETAILED_WORK

    @property
    def can_combine(self) -> bool:
        return self._spent <= COMBINED_WORK

    @contextmanager
    def repeating(self) -> Iterator[None]:
        """Work done inside does not count towards `is_tight`, so later commands keep their detail."""
        first_time = self._spent - self._repeated
        yield
        self._repeated = self._spent - first_time

    def spend(self, units: int) -> None:
        self._spent += units
        if self._spent > self._next_check:
            if self._spent > MAX_WORK:
                raise PastLimit
            checkpoint(self._deadline)
            self._next_check = self._spent + UNITS_PER_CHECK

    def expect_a_wait(self) -> None:
        """Call before work that cannot check the deadline as it goes."""
        if self._deadline:
            raise DeadlineExceeded

    def spend_on(self, text: str) -> None:
        self.spend(1 + len(text) // CHARACTERS_PER_UNIT)

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise PastLimit

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
