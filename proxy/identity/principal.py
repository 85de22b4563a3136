"""What a request's credential proves and permits."""

import math

from msgspec import Struct

from policy.types import Subject
from proxy.common.caller import Caller
from proxy.common.errors import ProxyError

MAX_NAME = 512  # Characters of an agent's, team's, subject's or group's name.
MAX_GROUPS = 1000


class Principal(Struct, frozen=True):
    caller: Caller
    secrets: tuple[str, ...] = ()  # The agent's keys or tokens. The first is the one that was checked.
    expires: float = math.inf
    names_subjects: bool = False
    may_observe: bool = False
    is_anonymous: bool = False  # Admitted without a key, and so never served with one that the proxy holds.

    def __repr__(self) -> str:
        return f"Principal({self.caller!r})"


class CallerRefused(ProxyError):
    """Authentication has failed, but the log can still say whose key or token it was."""

    def __init__(self, status: int, code: str, message: str, caller: Caller) -> None:
        super().__init__(status, code, message)
        self.caller = caller


def identified(agent: str, team: str, subject: Subject = Subject()) -> Caller:  # noqa: B008 - it is frozen
    """The name stands in for the credential, so that the ledger follows an agent to its next key or token."""
    return Caller(f"\0agent {agent}", agent, team, subject)


def are_names(name: str, groups: tuple[str, ...] = ()) -> bool:
    return len(groups) <= MAX_GROUPS and all(len(n) <= MAX_NAME and n.isprintable() for n in (name, *groups))


def unauthorized(why: str) -> ProxyError:
    return ProxyError(401, "invalid_api_key", why)
