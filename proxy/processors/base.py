"""What a processor is: a class whose fields are its options, and whose methods are its hooks."""

from collections.abc import Awaitable
from functools import cached_property
from typing import Annotated, ClassVar, Literal, Protocol

from msgspec import Meta, Struct

from policy.types import Call, Mode, Part
from proxy.processors.talk import Talk

Side = Literal["input", "output", "calls"]
Sides = Annotated[tuple[Side, ...], Meta(min_length=1)]
Roles = Annotated[tuple[Literal["system", "user", "tool"], ...], Meta(min_length=1)]
Seconds = Annotated[float, Meta(gt=0, le=120)]
Per = Literal["chunk", "sentence", "reply"]
Rewritten = str | None | Awaitable[str | None]  # None leaves the text as it is.
Checked = None | Awaitable[None]


class Abort(Exception):
    """Raised by a hook to stop a text or a call.

    The agent sees `reason`, which must not quote what is stopped. `detail` is for the log and the model.
    """

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


class Filter(Protocol):
    """Rewrites one text block as it streams, and holds back what it cannot yet decide on."""

    def feed(self, text: str, last: bool, talk: Talk) -> str: ...


class Processor(Struct, kw_only=True, forbid_unknown_fields=True, dict=True):
    """Define the hooks that you need, each with `def` or `async def`. One instance serves all requests."""

    inline: ClassVar[bool] = False  # Its hooks never wait, so they need no thread.
    reads_side_texts: ClassVar[bool] = False  # It also gets refusals and unsigned reasoning.
    runs_last: ClassVar[bool] = False  # Wherever it is listed.
    concurrent: ClassVar[bool] = False  # Its hooks may work on several texts of one request at once.

    id: Annotated[str, Meta(pattern=r"^[\w.-]{0,64}$")] = ""
    on: Sides = ("input", "output", "calls")
    strategy: Literal["block", "warn"] = "block"
    message: str = ""
    retry: bool = False
    background: bool = False
    fail_open: bool = False
    timeout: Seconds = 10
    mode: Mode = Mode.ENFORCE

    @property
    def per(self) -> Per:
        """How much text `output` gets at a time."""
        return "reply"

    @property
    def needs_key(self) -> bool:
        """Whether it uses `talk.placeholders`."""
        return False

    def request(self, talk: Talk) -> Checked:
        """Once for each request, before `input`."""
        return None

    def input(self, part: Part, talk: Talk) -> Rewritten:
        """Each system, user and tool-result text, on every turn. Equal texts must get equal rewrites."""
        return None

    def output(self, text: str, talk: Talk) -> Rewritten:
        """The model's text."""
        return None

    def filter(self, talk: Talk) -> Filter | None:
        """In place of `output`, for a processor that decides for itself how much to hold back."""
        return None

    def call(self, call: Call, talk: Talk) -> Checked:
        """Each call that the rules do not deny, with its placeholders."""
        return None

    @cached_property
    def hooks(self) -> frozenset[str]:
        """The hooks that the class defines and `on` selects."""
        names = [name for side in self.on for name in _HOOKS[side]]
        return frozenset(name for name in names if getattr(type(self), name) is not getattr(Processor, name))


_HOOKS: dict[Side, tuple[str, ...]] = {
    "input": ("request", "input"),
    "output": ("output", "filter"),
    "calls": ("call",),
}
