"""Whose request is being served, for the parts that share CPU and memory between callers."""

from contextvars import ContextVar
from typing import NamedTuple

from proxy.common.caller import Caller


class Share(NamedTuple):
    """Resources are divided between teams first, so that a team gains nothing by having more agents."""

    team: str
    agent: str

    @classmethod
    def of(cls, caller: Caller) -> "Share":
        """A caller with no team is a team of its own. Its credential stands for a verified name."""
        return cls(caller.team or f"\0{caller.credential}", caller.credential)


UNKNOWN = Share("", "")
CURRENT: ContextVar[Share] = ContextVar("share", default=UNKNOWN)
