"""Waits for the answer to a held call, for as long as the policy still asks for one."""

import asyncio
from collections.abc import Awaitable, Callable

from policy.types import Decision
from proxy.judging.protocols import ApprovalBackend
from proxy.store.approvals import ApprovalResult

LOOK_PAUSE = 0.2  # Seconds between looks at the policy.


async def hold(
    backend: ApprovalBackend,
    request: str,
    seconds: float,
    new_decision: Callable[[], Awaitable[Decision | None]],
) -> ApprovalResult | Decision | None:
    """The answer, or else what a changed policy decides. None if neither came in time."""
    waiting = asyncio.create_task(backend.wait(request, seconds))
    try:
        while True:
            await asyncio.wait([waiting], timeout=LOOK_PAUSE)
            if waiting.done():
                return waiting.result()
            if decision := await new_decision():
                return decision
    finally:
        waiting.cancel()
