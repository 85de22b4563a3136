"""What the model is told about a call that did not run."""

import re

from policy.types import Decision, Verdict
from proxy.common.jsontext import dumps
from proxy.dialects.turn import PendingCall
from proxy.store import Record

# The rules that are the proxy's own.
UNJUDGEABLE = "callgate.unjudgeable"
SEQUENCE = "callgate.sequence"
TEXT_CALL = "callgate.text-call"
PLACEHOLDER = "callgate.placeholder"

MAX_QUOTED = 200

NOT_PERMITTED = "the next step was not permitted"
ANOTHER_STOPPED = "another call in the same message was stopped"
WITH_ANOTHER = f"This call was not run: {ANOTHER_STOPPED}."
TURN_REFUSED = "This call was not run: the message that held it was withheld."
REPLY_CUT = "callgate cut your last message at its length limit. No call in it was run."
NOT_RUN = "This call was not run: the response was interrupted. Make it again if you still need it."
_NO_DETOUR = (
    "Do not try to get the same effect another way, such as with other commands, tools or encodings. "
    "Carry on with the task in a way that the policy permits, or tell the user what you could not do."
)


def told(decision: Decision, decision_id: str, *, shows_notes: bool = False) -> str:
    reason = decision.reason.strip()
    if decision.rule == UNJUDGEABLE:
        return f"callgate could not judge this call: {reason}\nNothing ran. Send it again, whole and valid."
    if decision.rule == SEQUENCE:
        return f"This call was not run: {reason}."
    if decision.verdict is Verdict.DENY:
        opening = f'callgate denied this call under the policy rule "{decision.rule}". Nothing ran.'
        return f"{opening} {reason}\n{_NO_DETOUR} (Decision {decision_id})"
    opening = f'callgate stopped this call: the policy rule "{decision.rule}" requires approval. Nothing ran.'
    if decision.staff_approves:
        approval = (
            f"It is now waiting for a member of staff, under the reference {decision_id}. The person in this "
            "conversation cannot approve it, so do not ask them to; tell them that it needs review."
        )
    elif shows_notes:
        approval = (
            "If it is needed, tell the user so and end your turn. callgate shows them how to approve it, or "
            f"they can run `callgate allow {decision_id}` in their own terminal, which you cannot. "
            "Once it is approved, make exactly the same call again."
        )
    else:
        approval = (
            f"If it is needed, ask the user to run `callgate allow {decision_id}` in their own terminal, "
            "and then make exactly the same call again. You cannot run that command yourself."
        )
    return f"{opening} {reason}\n{approval} {_NO_DETOUR}"


def why_stopped(record: Record, *, is_refused: bool) -> str:
    """For `stop_message`, in which an agent may look for calls. So it quotes no arguments."""
    call = f"my {record.tool} call" if re.fullmatch(r"[\w.:-]{1,64}", record.tool) else "my call"
    rule, shown = f'the rule "{record.rule}"', f"To see it, run: callgate log {record.id}"
    if record.rule == UNJUDGEABLE:
        return f"{call} was cut off or malformed. {shown}"
    if is_refused:
        return f"an approver refused {call}, under {rule}. {shown}"
    if record.verdict == Verdict.DENY:
        return f"{call} is not permitted by {rule}. {shown}"
    if (record.detail or {}).get("approver") == "staff":
        return f"{call} needs a member of staff to approve it, under {rule}"
    return f"{call} needs approval under {rule}. To approve it, run: callgate allow {record.id}"


def one_of_several(pending: PendingCall) -> str:
    """A call in text has no id by which its error could name it."""
    call = pending.original or pending.call
    quoted = dumps(call.arguments).decode()[:MAX_QUOTED]
    return f"{pending.error}\nThe call was: {call.tool} {quoted}\nNo other call in that message ran either."


def blocked(what: str, reason: str, processor: str, decision_id: str) -> str:
    """For the agent, when a processor aborts."""
    return f"callgate blocked this {what}. {reason} [callgate:blocked {processor} {decision_id}]"


def reply_withheld(reason: str) -> str:
    opening = "callgate withheld your last message, and no call in it was run."
    return f"{opening} {reason} Do not repeat the fault."


def placeholder_lost(placeholder: str) -> str:
    return (
        f"It holds the placeholder {placeholder}, whose value is no longer in the conversation. "
        "Read its source again, or ask the user for it, and then make the call."
    )


def refused(rule: str, words: str) -> str:
    said = f" They said: {words}" if words else ""
    opening = f'callgate stopped this call: an approver refused it (policy rule "{rule}"). Nothing ran.'
    return f"{opening}{said}\n{_NO_DETOUR}"
