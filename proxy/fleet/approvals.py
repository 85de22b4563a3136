"""Where an enrolled proxy's `ask` is answered. The ask itself reaches the console as a report."""

import asyncio
import logging
import secrets
import time
from contextlib import suppress

import msgspec

from policy.types import Decision
from proxy.fleet.client import FetchError, FleetClient
from proxy.fleet.managed_policies import ManagedPolicies
from proxy.fleet.messages import ANSWERS_PATH, Question, Reply
from proxy.fleet.report_sender import Reporter
from proxy.fleet.signing import Refused, verify
from proxy.judging.decider import needs_staff
from proxy.judging.protocols import ApprovalBackend
from proxy.store import Record, Store, fleet
from proxy.store.approvals import ApprovalResult

ASK_PAUSE = 0.4  # Seconds.
ANSWER_SECONDS = 2  # An agent's response waits on this.
BUNDLE_PAUSE, BUNDLE_SECONDS = 0.05, 4

logger = logging.getLogger("callgate")


class ConsoleApprovals:
    """Accepts only the console's signed answers. Nothing written on this machine approves a call."""

    def __init__(
        self, store: Store, client: FleetClient, policies: ManagedPolicies, reporter: Reporter
    ) -> None:
        self._store, self._client, self._reporter = store, client, reporter
        self._policies, self._trust = policies, policies.trust

    async def standing_answer(self, call: str, team: str) -> ApprovalResult | None:
        return await self._answer(call, team, "")

    async def request(self, ask: Record) -> str:
        """Returns the ask's own id, because the console joins retries into one request."""
        await self._log(ask)
        self._reporter.send_soon()
        return ask.id

    async def wait(self, request: str, seconds: float) -> ApprovalResult | None:
        deadline = time.monotonic() + seconds
        ask = await self._store.search.get(request)
        while ask and (left := deadline - time.monotonic()) > 0:
            await asyncio.sleep(min(ASK_PAUSE, left))
            if answer := await self._answer(ask.fingerprint, ask.team, ask.id):
                return answer
        return None

    async def _log(self, ask: Record) -> None:
        await self._store.log.commit([ask])

    async def _answer(self, call: str, team: str, decision: str) -> ApprovalResult | None:
        question = Question(secrets.token_hex(16), call, decision)
        with suppress(FetchError):  # No answer is no approval.
            data = await self._client.post(ANSWERS_PATH, msgspec.json.encode(question), ANSWER_SECONDS)
            try:
                reply, _ = verify(data or b"", Reply, self._trust.keys or ())
                if (reply.audience, reply.question) != (self._trust.audience, question):
                    raise Refused("it answers another question")
            except Refused as refusal:
                logger.warning("an answer from the console was refused, because %s", refusal)
            else:
                return reply.answer if await self._has_bundle(reply.tag) else None
        return None

    async def _has_bundle(self, tag: str) -> bool:
        """Waits for the bundle `tag`, so that a block or rule set before an approval applies to the call."""
        deadline = time.monotonic() + BUNDLE_SECONDS
        while tag and not ((active := self._policies.active) and active.bundle.tag == tag):
            if time.monotonic() > deadline:
                logger.warning("an approval was not used, as the console's newest bundle has not arrived")
                return False
            await asyncio.sleep(BUNDLE_PAUSE)
        return True


class LocalApprovals(ConsoleApprovals):
    """Also takes an answer that is given here, with `callgate allow`."""

    async def _log(self, ask: Record) -> None:
        await self._store.approvals.request(ask)

    async def _answer(self, call: str, team: str, decision: str) -> ApprovalResult | None:
        store = self._store
        if answer := await store.approvals.spend(call, team):
            return answer
        if answer := await super()._answer(call, team, decision):
            state = "spent" if answer.approved else "refused"
            await fleet.close_request(store.db, call, state, answer.login, answer.words)
        return answer or await store.approvals.refusal(call, team)


class ApprovalRouter:
    """Chooses who may answer an ask: only the console's staff, or the local user too."""

    def __init__(
        self, store: Store, client: FleetClient, policies: ManagedPolicies, reporter: Reporter
    ) -> None:
        self._staff = ConsoleApprovals(store, client, policies, reporter)
        self._user = LocalApprovals(store, client, policies, reporter)

    def __call__(self, decision: Decision) -> ApprovalBackend:
        return self._staff if needs_staff(decision) else self._user
