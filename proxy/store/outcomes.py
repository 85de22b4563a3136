"""What became of each call.

A decision's verdict and mode imply its first outcome. The log is never edited, so whatever happens later is
an entry of its own, of kind `outcome`. Readers get the decision with those entries applied.
"""

import json
from enum import StrEnum

from proxy.store.records import Record


class Outcome(StrEnum):
    RELEASED = "released"  # The agent got the call.
    APPROVED = "approved"  # A person said yes.
    OBSERVED = "observed"  # Enforcing would have stopped it. The agent got it.
    WAITING = "waiting"  # Nobody has answered yet.
    WITHHELD = "withheld"  # The agent never got it.
    REFUSED = "refused"  # A person said no.
    EXPIRED = "expired"  # Nobody answered in time.
    NOTED = "noted"  # A processor rewrote or warned, and stopped nothing.
    SUPERSEDED = "superseded"  # A later decision stands for the same call. In no count or list.


STOPPED = (Outcome.WAITING, Outcome.WITHHELD, Outcome.REFUSED, Outcome.EXPIRED)
CALLS = tuple(outcome for outcome in Outcome if outcome is not Outcome.SUPERSEDED)  # Counted and listed.
JUDGED = ("call", "hosted", "unjudged", "processor")  # The kinds of entry that have an outcome.
NAMED: dict[str, tuple[Outcome, ...]] = {"stopped": STOPPED, **{each: (each,) for each in CALLS}}

_IF_ENFORCED = {"ask": Outcome.WAITING.value, "deny": Outcome.WITHHELD.value}


def first_outcome(kind: str, verdict: str, mode: str, body: str | None) -> str:
    """The outcome that a stored decision implies, or "" for any other entry."""
    if kind not in JUDGED:
        return ""
    if verdict != "allow":
        return "observed" if mode == "observe" and verdict in _IF_ENFORCED else _IF_ENFORCED.get(verdict, "")
    if kind == "processor":
        return "noted"
    if body and '"observed":' in body and (json.loads(body).get("detail") or {}).get("observed"):
        return "observed"  # By a rule that is itself only observed.
    return "released"


def outcome_entry(
    decision: Record, outcome: Outcome | None, *, told: str = "", login: str = "", words: str = ""
) -> Record:
    """The entry to log, after `decision` itself, when more is known of its call.

    An `outcome` of None keeps the outcome, and an empty `told` keeps the text that the model got.
    `login` and `words` say who answered, and why.
    """
    return Record(
        kind="outcome",
        response=decision.id,
        verdict=outcome or "",
        told=told,
        login=login,
        reason=words,
        agent=decision.agent,
        team=decision.team,
        subject=decision.subject,  # It is erased with the decision.
        run=decision.run,
        rule=decision.rule,
        tool=decision.tool,
        arguments=decision.arguments if told else None,  # Not stored: their secrets are masked in `told`.
    )
