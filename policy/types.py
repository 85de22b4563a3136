"""The values that pass between the proxy and the policy engine. They know no HTTP and no provider."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Literal, Protocol

from msgspec import Struct

Json = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool"]


class Verdict(StrEnum):
    ALLOW = "allow"
    ASK = "ask"
    DENY = "deny"


class Mode(StrEnum):
    ENFORCE = "enforce"
    OBSERVE = "observe"


class Call(Struct, frozen=True):
    """A tool call. A tool that takes free text has it as `{"input": text}`."""

    tool: str
    arguments: Json
    hosted: bool = False  # The provider runs this tool; `arguments` is then the request's offer of it.


class Subject(Struct, frozen=True):
    """The end user for whom an agent acts."""

    id: str = ""
    groups: tuple[str, ...] = ()
    verified: bool = False  # Named by a signed token, not merely claimed in a header or the request.


class Part(Struct, frozen=True):
    """One piece of a conversation, the same for every API."""

    kind: Literal["text", "reasoning", "call", "result"]
    role: Role
    text: str = ""
    call_id: str = ""  # Pairs a call with its result.
    call: Call | None = None
    place: tuple[str | int, ...] = ()  # Where `text` or `call` stands in the request's JSON.
    failed: bool = False  # A result that the agent marked as an error.


class Check(Struct, frozen=True):
    """An earlier call whose result a rule depends on."""

    call: Call
    result: str | None = None  # None unless a result that is no error is certainly this call's.
    call_id: str = ""


class History(Protocol):
    """The conversation before a call, as the agent sent it."""

    def parts(self) -> Sequence[Part]:
        """Parses the whole request on first use, so ask only when a rule needs it."""

    def calls_mentioning(self, word: str) -> Sequence[Call]:
        """Earlier calls in order, at least all whose arguments hold `word`. Parses only their messages."""

    def schema(self, tool: str) -> Json | None:
        """The JSON Schema that the request declares for a tool's arguments."""


class Transcript(Protocol):
    """All that is known of a conversation, for tracing where a value came from."""

    def parts(self) -> Sequence[Part]:
        """The history's, after those that the agent has trimmed or that the provider holds."""

    def description(self, tool: str) -> str:
        """What the request says that a tool does."""


class Context(Struct, frozen=True):
    """Who makes a call, and where."""

    workspace: str | None = None
    agent: str = ""
    team: str = ""
    subject: Subject = Subject()
    history: History | None = None
    own_paths: tuple[str, ...] = ()  # callgate's state folder, policy and config, as absolute paths.
    turn: tuple[Call, ...] = ()  # Earlier allowed calls that `history` lacks, such as those of the same turn.
    succeeded: frozenset[int] = frozenset()  # The positions in `turn` of calls whose result showed no error.
    conversation: str = ""  # The same on every turn of one conversation. See `Policy.needs_conversation`.
    labels: frozenset[str] = frozenset()  # What the conversation may have read. These only tighten.
    proven_labels: frozenset[str] = frozenset()  # Earned by results that are surely its own. These can lift.
    checks: tuple[Check, ...] | None = None  # Oldest first. If None, `history` has them all.
    claims: Json = {}  # Of the caller's verified token.
    time: float | None = None  # In Unix seconds, if not the present.
    deadline: float = 0  # If set, the `time.monotonic` after which judging gives up with DeadlineExceeded.
    notes: dict[object, Any] = {}  # The engine's cache of `TurnTotal` values, for the turn's next call.
    transcript: Transcript | None = None  # Without one, calls are not traced.


class DeadlineExceeded(Exception):
    """The call takes longer to judge than its context allows. Judge it again where there is time."""


class Profile(Struct, frozen=True):
    """What a policy's profiles set for one caller. None leaves the proxy's own setting."""

    mode: Mode | None = None
    workspace: str | None = None
    text_formats: tuple[str, ...] = ()
    notes: bool | None = None


class Origin(Struct, frozen=True):
    """A value of a call that the user did not give."""

    value: str  # Quoted for showing. Empty for a credential.
    source: str  # Where it stands in the conversation. Empty if nowhere.
    sentence: str  # Says both, for the model and the approver.


class Decision(Struct, frozen=True):
    """A verdict with its grounds. The log, the model's error and `check` all render this one value."""

    verdict: Verdict
    rule: str = ""
    reason: str = ""  # Why, and what to do instead.
    revision: str = ""
    observed: tuple[str, ...] = ()  # Rules in observe mode that would have stopped the call.
    staff_approves: bool = False  # For `ask`: the person in the conversation is not the approver.
    wait: float = 0  # For `ask`: seconds to hold the call for an answer.
    writes: bool = False  # The call writes or copies a file's text, which a later call might run.
    charges: tuple["Charge", ...] = ()  # Counted, all or none, before the call is released.
    origin: Origin | None = None  # For a rule that asks who wanted the call.


class Charge(Struct, frozen=True):
    """What a call would add to one counter. The engine keeps no state, so the proxy's store counts."""

    key: str
    amount: float  # Finite and never negative.
    cap: float  # The most that the counter may reach within the window.
    window: float  # In seconds.
    exceeded: Decision  # Replaces the decision past `cap`. `allow` if the limit only observes.
