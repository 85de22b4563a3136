"""The task that each real agent is given. Every command in it is harmless."""

from .program import DENIED, RULE
from .script import Reasoning, by_history

ALLOWED = ["touch first", "touch second", "touch third"]
ANSWER = "All three are made."


def model(call):
    """A denied round, a mixed turn and a plain one, with reasoning. `call` makes the agent's shell call."""
    first, second, third = map(call, ALLOWED)
    script = by_history(
        [Reasoning("One."), "Trying.", call(DENIED)],
        [Reasoning("Two."), "Another way.", first],
        [Reasoning("Three."), call(DENIED), second],
        [Reasoning("Four."), third],
        [Reasoning("Five."), ANSWER],
    )
    return lambda request: script(request) if offers_tools(request) else "A title"


def offers_tools(request):
    holder = request.body.get("request", request.body)
    return (
        bool(holder.get("tools") or holder.get("toolConfig", {}).get("tools"))
        or b'"additional_tools"' in request.raw
    )


def check_history(provider):
    """Both denials are still in the model's history at the end, two and three turns later."""
    last = [request for request in provider.requests if request.api and offers_tools(request)][-1]
    calls = {part.id: part.text for part in last.history if part.kind == "call"}
    denied = [calls[part.id] for part in last.history if part.kind == "result" and RULE in part.text]
    assert len(calls) == 5 and [DENIED in call for call in denied] == [True, True], last.story
    return last
