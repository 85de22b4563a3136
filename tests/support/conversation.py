"""Steps and story lines that many tests share."""

from .program import DENIED

CALL, ERROR = f"call: {DENIED}", f"error: {DENIED}"


def exchange(agent, prompt="Go."):
    """One request, and the results of its calls."""
    answer = agent.say(prompt).ask()
    if answer.calls:
        agent.act(answer)


def next_request(agent, provider):
    """What the provider gets when the agent goes on."""
    provider.play("Fine.")
    exchange(agent, "Next.")
    return provider.last
