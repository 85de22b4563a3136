"""The bounds on the work that one call may cause."""

MAX_DEPTH = 48  # Nested substitutions, groups, wrappers and scripts. Real calls stay under 10.
# A unit of work is about one word parsed or expanded. What a call may spend grows with its size, so that a
# short one, which the proxy judges on its event loop, cannot keep it busy with loops and expansions.
BASE_WORK = 20_000
WORK_PER_CHARACTER = 4
MAX_WORK = 400_000  # A second or two of CPU.
COMMAND_COST = 15
CHARACTERS_PER_UNIT = 512  # Copying text is cheap: a 16 MiB heredoc can be copied a dozen times.
MAX_PATH = 4096  # Linux refuses longer paths.


class PastLimit(Exception):
    """The call is too big or too deep to judge."""


class Budget:
    """Counts work down. Entering it as a context counts one level of nesting."""

    __slots__ = ("_depth", "_left", "_reserve", "_unmeasured")

    def __init__(self, arguments: object) -> None:
        self._left = BASE_WORK
        self._reserve = MAX_WORK - BASE_WORK
        self._unmeasured = arguments  # Few calls need more than the base, so their size is taken late.
        self._depth = 0

    @property
    def is_tight(self) -> bool:
        """Whether so much is spent that loops should no longer be followed turn by turn."""
        return MAX_WORK - self._reserve - self._left > BASE_WORK // 2

    def allow_for(self, text: str) -> None:
        granted = min(self._reserve, len(text) * WORK_PER_CHARACTER)
        self._reserve -= granted
        self._left += granted

    def spend(self, units: int) -> None:
        self._left -= units
        if self._left < 0 and self._unmeasured is not None:
            self.allow_for(str(self._unmeasured))
            self._unmeasured = None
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
