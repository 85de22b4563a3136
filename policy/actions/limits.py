"""The bounds on the work that one call may cause."""

MAX_DEPTH = 48  # Nested substitutions, groups, wrappers and scripts. Real calls stay under 10.
MAX_WORK = 400_000  # About one unit per word parsed or expanded; a second or two of CPU in all.
COMMAND_COST = 15
CHARACTERS_PER_UNIT = 512  # Copying text is cheap: a 16 MiB heredoc can be copied a dozen times.
MAX_PATH = 4096  # Linux refuses longer paths.


class PastLimit(Exception):
    """The call is too big or too deep to judge."""


class Budget:
    """Counts work down. Entering it as a context counts one level of nesting."""

    __slots__ = ("_depth", "_left")

    def __init__(self) -> None:
        self._left = MAX_WORK
        self._depth = 0

    def spend(self, units: int) -> None:
        self._left -= units
        if self._left < 0:
            raise PastLimit

    def spend_on(self, text: str) -> None:
        self.spend(1 + len(text) // CHARACTERS_PER_UNIT)

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise PastLimit

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
