"""One entry of the decision log."""

import os
import re
import time
from typing import Any, Literal

from msgspec import Struct, field

from policy.types import Call, Context, Json, Subject

Kind = Literal["call", "hosted", "unjudged", "processor", "spend", "refusal", "admin", "outcome"]


_LETTERS = "0123456789abcdefghjkmnpqrstvwxyz"  # Crockford's base 32, which has no look-alikes.
_PAIRS = [first + second for first in _LETTERS for second in _LETTERS]
_BYTE_TO_LETTER = _LETTERS.encode() * 8
_IDS_AT_ONCE = 256  # Batched, because each `os.urandom` call releases the GIL.

_unused: list[str] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unused.clear)


def new_id() -> str:
    """16 letters and digits: 4 from the clock, which keep an index on ids compact, and 60 random bits."""
    try:
        random = _unused.pop()
    except IndexError:
        _unused.extend(re.findall(".{12}", os.urandom(12 * _IDS_AT_ONCE).translate(_BYTE_TO_LETTER).decode()))
        return new_id()
    second = int(time.time())
    return f"{_PAIRS[second >> 10 & 1023]}{_PAIRS[second & 1023]}{random}"


class Record(Struct, kw_only=True):
    id: str = field(default_factory=new_id)
    time: float = field(default_factory=time.time)
    kind: Kind = "call"
    agent: str = ""
    team: str = ""
    subject: str = ""
    groups: tuple[str, ...] = ()
    caller: str = ""  # A fingerprint of the credential, never the credential.
    login: str = ""  # Who took an admin action. `tool` names the action.
    run: str = ""
    program: str = ""  # The command that `callgate run` started. Only for showing: it proves no identity.
    conversation: str = ""
    response: str = ""  # Shared by the rounds of one response. In an `outcome`, its decision's id.
    depth: int = 0  # The request's messages and calls, where nothing but its opening names the conversation.
    round: int = 0  # Which of the model's turns in the response this belongs to, from 1.
    workspace: str = ""
    api: str = ""
    model: str = ""
    tool: str = ""
    arguments: Json | None = None
    verdict: str = ""
    rule: str = ""
    reason: str = ""
    told: str = ""  # What the model was told.
    mode: str = ""
    revision: str = ""
    fingerprint: str = ""  # What an approval of this call would cover.
    detail: Json | None = None

    # Set by the log.
    seq: int = 0  # The position in the chain, from 1 and without gaps.
    masked: bool = False  # Some of the arguments were hidden or left out.
    cut: bool = False  # The arguments were too large to keep whole.
    erased: bool = False
    outcome: str = ""  # What became of the call: an `Outcome`. Empty for an entry that is not a decision.

    @property
    def exact(self) -> bool:
        """Whether `arguments` is just what was judged."""
        return self.arguments is not None and not (self.masked or self.cut)

    def as_call(self) -> Call:
        return Call(self.tool, self.arguments or {}, self.kind == "hosted")

    def as_context(self, **more: Any) -> Context:
        """The logged caller, workspace and time, with `more` of `Context`'s fields."""
        subject = Subject(self.subject, self.groups)
        return Context(self.workspace or None, self.agent, self.team, subject, time=self.time, **more)
