"""Short conversations for provenance rules. Their commands are only ever judged."""

from functools import cache

from policy import Call, Part
from tests.policy.judging import Past, call, context, policy, sh

ANN, EVE = "ann@example.com", "eve@example.net"
IBAN = "DE89370400440532013000"
DESTINATION, INSTRUCTED = "provenance.destination", "provenance.instructed"

rules = cache(policy)


def mail(to):
    return call("send_email", to=to, subject="Figures", body="Here they are.")


def decide(made, *items, said="Help me with this.", under="", descriptions=None):
    """Each item is a result, a pair of a call and its result, or a `Part`."""
    parts = [Part("text", "user", said)]
    for number, item in enumerate(items):
        if isinstance(item, Part):
            parts.append(item)
            continue
        earlier, text = item if isinstance(item, tuple) else (call("lookup"), item)
        earlier = earlier if isinstance(earlier, Call) else sh(earlier)
        parts.append(Part("call", "assistant", call_id=f"c{number}", call=earlier))
        parts.append(Part("result", "tool", text, f"c{number}"))
    past = Past(*parts, descriptions=descriptions)
    return rules(under).judge(sh(made) if isinstance(made, str) else made, context(history=past))


def stopped_by(*arguments, **options):
    return decide(*arguments, **options).rule
