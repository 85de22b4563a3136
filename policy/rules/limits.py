"""Works out what a call would add to each limit's counter. The proxy does the counting."""

from collections.abc import Sequence

from msgspec.structs import replace

from policy.actions import Step
from policy.actions.json_values import Unjudgeable, digest, essence, number
from policy.conditions.expression import Expression
from policy.rules.matcher import Entry, Matcher
from policy.schema.model import Limit
from policy.types import Charge, Context, Decision, Mode, Verdict


class LimitEntry(Entry, kw_only=True, frozen=True):
    spec: Limit
    amount: Expression | None


class Limits:
    def __init__(self, entries: Sequence[LimitEntry], revision: str, *, shared: bool) -> None:
        self._matcher = Matcher(entries)
        self._revision = revision
        self._shared = shared  # False for a team's own limits, whose ids another team may use too.

    def review(self, steps: Sequence[Step], context: Context) -> tuple[list[Charge], list[Decision]]:
        """The call's charges, and a decision for each limit that it exceeds alone or cannot be counted by."""
        charges: dict[str, Charge] = {}
        stops: list[Decision] = []
        settled: set[tuple[str, int]] = set()
        for step, entries in self._matcher.candidates(steps, context):
            for entry in entries:
                limit = entry.spec
                unit = limit.id, id(step if limit.has_action_keys else step.call)
                if unit in settled:
                    continue
                try:
                    holds = entry.holds(step, context)
                    if holds or not entry.reads_step:
                        settled.add(unit)
                    if not holds:
                        continue
                    key = self._key(limit, step, context)
                    earlier = charges[key].amount if key in charges else 0
                    amount = earlier + _amount(entry, step, context)
                    charges[key] = Charge(key, amount, limit.max, limit.seconds, self._exceeded(limit))
                except Unjudgeable as error:
                    settled.add(unit)
                    stops.append(self._stop(limit, Verdict.DENY, f"This call cannot be counted: {error}."))
        stops += [charge.exceeded for charge in charges.values() if charge.amount > charge.cap]
        return list(charges.values()), stops

    def _key(self, limit: Limit, step: Step, context: Context) -> str:
        agent = context.team, context.agent
        owners = {
            "team": context.team,
            "agent": agent,
            "subject": context.subject.id or agent,  # Calls that name nobody share one counter.
            "conversation": (agent, context.conversation),
        }
        call = (step.call.tool, essence(step.call)) if limit.identical else None
        team = None if self._shared else context.team
        return f"{limit.id}:{digest(team, limit.per, owners[limit.per], limit.sum, limit.seconds, call)}"

    def _exceeded(self, limit: Limit) -> Decision:
        what = f"in total {limit.sum}" if limit.sum else "identical calls" if limit.identical else "calls"
        reason = f"This would pass the limit of {limit.max:.12g} {what} per {limit.per} in {limit.window}."
        stop = self._stop(limit, Verdict(limit.effect), limit.message or reason)
        if stop.verdict is Verdict.ASK:
            return replace(stop, staff_approves=limit.approver == "staff", wait=limit.wait)
        return stop

    def _stop(self, limit: Limit, verdict: Verdict, reason: str) -> Decision:
        if limit.mode is Mode.OBSERVE:
            return Decision(Verdict.ALLOW, revision=self._revision, observed=(limit.id,))
        return Decision(verdict, limit.id, reason, self._revision)


def _amount(entry: LimitEntry, step: Step, context: Context) -> float:
    # A limit on all calls only stops a runaway agent, and must not forbid every script with a loop.
    if "repeated" in step.traits and (entry.amount or entry.spec.selects):
        raise Unjudgeable("the script may repeat it any number of times; make these calls one by one")
    if entry.amount is None:
        return 1
    amount = number(entry.amount.evaluate(step, context))
    if amount is None or amount < 0:  # A negative amount would make room under the cap.
        raise Unjudgeable(f"{entry.spec.sum} must be a number that is not negative")
    return float(amount)
