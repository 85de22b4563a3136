"""The two views of a turn: what the agent echoes, and what the ledger keeps of the model's."""

import re
from collections.abc import Iterable

from msgspec import Raw, Struct, field

from policy.types import Json

# At the start of a run: letters then a digit, or digits then a letter, and 20 characters in all.
_RANDOM_RUN = re.compile(r"(?<![A-Za-z0-9])(?=[A-Za-z]++[0-9]|[0-9]++[A-Za-z])[A-Za-z0-9]{20}").search


class CallResult(Struct):
    """How one call of a stored turn is answered in the model's view."""

    call_id: str
    released: bool
    items: list[Json]  # The denial; for a released call, the stand-in if the agent brings no result.


class Entry(Struct):
    """The model's view of one response, in the API's own history items.

    The ledger stores these. To rename a field, keep its stored name with `field(name=...)`.
    """

    hidden: list[Json]  # The denied rounds, each with its errors.
    hidden_length: int  # How much of `text` came from those rounds.
    final: list[Json] | None  # The last turn. None until it has ended.
    answers: list[CallResult]
    text: str  # What the agent was sent, `without_whitespace`.
    calls: list[tuple[str, str, Json]]  # The id, tool and arguments of each call that it was sent.
    streamed: bool  # So the agent may hold only the start of it.
    closing_ids: list[str] = field(name="closing_anchors")  # See `Reply.closing_ids`.
    text_calls: list[tuple[str, Json]] = []  # The tool and arguments of each call in `text`.


class Thread(Struct):
    """Where a history that the provider holds really stands."""

    round_ids: list[str]  # The provider's id for each round. The last one has the whole history.
    owed: list[Json]  # Errors that the provider has not been sent yet.
    output: list[Json] | None = None  # The agent's view, for when it retrieves the response.
    # If the provider has no record of the response, the id that it followed, or "". Its input is owed too.
    follows: str | None = None


class Echo(Struct):
    """A turn that the agent sends back: `items[start:end]`, with the results that follow it."""

    start: int
    results_start: int
    end: int


class Spliced(Struct, frozen=True):
    """The model's view of an echo, as the bytes of each item."""

    echo: Echo
    items: list[Raw]


def is_random(turn_id: str) -> bool:
    """Whether an id or signature is one that no other turn will have. `call_0` and its kin come back."""
    return _RANDOM_RUN(turn_id) is not None


def without_whitespace(texts: Iterable[str]) -> str:
    """Text without its white space, which clients add and drop when they join blocks."""
    return "".join("".join(texts).split())
