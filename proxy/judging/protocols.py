"""What judging needs from the layers above it."""

from typing import Protocol

from policy import Policy
from policy.types import Context, Decision, Mode
from proxy.common.caller import Caller
from proxy.store import Record
from proxy.store.approvals import ApprovalResult


class ApprovalBackend(Protocol):
    """Where an `ask` is answered. See `proxy.store.approvals.Approvals`."""

    async def standing_answer(self, call: str, team: str) -> ApprovalResult | None: ...
    async def request(self, ask: Record) -> str: ...
    async def wait(self, request: str, seconds: float) -> ApprovalResult | None: ...


class PolicySource(Protocol):
    """The policies in force. See `proxy.active_policy.manager`."""

    def of_caller(self, context: Context) -> tuple[Policy, Mode]: ...
    def admit(self, caller: Caller) -> Caller: ...
    def approvals_for(self, decision: Decision) -> ApprovalBackend: ...
    async def catch_up(self) -> None: ...
