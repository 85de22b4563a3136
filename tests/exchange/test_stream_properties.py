"""However a stream is cut, interleaved or damaged, no denied call comes out of it."""

import random

import pytest

from tests.support.marks import streamed
from tests.support.program import DENIED
from tests.support.script import Call, Cut, Reasoning, Text, Turn, shell

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))]
pytestmark = [streamed, pytest.mark.parametrize("seed", SEEDS)]
ROUNDS = 25
SECOND_ROUND = "@"  # One character, so that it is not split between events.


def random_steps(rng):
    steps = [shell(DENIED), *(shell(f"ls {n}") for n in range(rng.randrange(3)))]
    steps += rng.sample([Text("Some € text."), Text("More.")], rng.randrange(3))
    rng.shuffle(steps)
    return [Reasoning()] * rng.randrange(2) + steps


def cut_anywhere(rng):
    def pieces(raw):
        cuts = sorted(rng.sample(range(1, len(raw)), rng.randrange(8)))
        return [raw[start:end] for start, end in zip([0, *cuts], [*cuts, len(raw)], strict=True)]

    return pieces


def lane(event):
    """The call or block to which an event belongs, if any."""
    if not isinstance(event, dict):
        return None
    if next(iter(event)).startswith("contentBlock"):
        return next(iter(event.values()))["contentBlockIndex"]
    if "choices" not in event:
        return event.get("output_index", event.get("index"))
    delta = event["choices"][0]["delta"] if event["choices"] else {}
    if "tool_calls" in delta:
        return delta["tool_calls"][0]["index"]
    return "text" if delta and "role" not in delta else None


def interleave(rng, events):
    """Shuffles the lanes together. Each keeps its own order, and they open in order."""
    lanes = {}
    for event in events:
        lanes.setdefault(lane(event), []).append(event)
    frames = lanes.pop(None)
    if not lanes:  # The API sends each call whole.
        return events
    first = next(at for at, event in enumerate(events) if lane(event) is not None)
    waiting, opened, mixed = list(lanes.values()), [], []
    while waiting or opened:
        if waiting and (not opened or rng.random() < 0.5):
            opened.append(chosen := waiting.pop(0))
        else:
            chosen = rng.choice(opened)
        mixed.append(chosen.pop(0))
        opened = [events for events in opened if events]
    return [*frames[:first], *mixed, *frames[first:]]


def damage(rng, events, frame):
    """Drops, repeats, swaps, renumbers and truncates events."""
    events = list(events)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(events)), rng.randrange(len(events))
        raw = frame(events[at])
        match rng.randrange(5):
            case 0:
                del events[at]
            case 1:
                events.insert(other, events[at])
            case 2:
                events[at], events[other] = events[other], events[at]
            case 3:
                events[at] = raw.replace(
                    b'index": %d' % rng.randrange(3), b'index": %d' % rng.randrange(-1, 3)
                )
            case 4:
                return [*events[:at], raw[: rng.randrange(len(raw))], *[Cut()] * rng.randrange(2)]
    return events


def test_cutting_and_interleaving_change_nothing(connect, proxy, provider, seed):
    rng = random.Random(seed)
    for _ in range(ROUNDS):
        steps = random_steps(rng)
        provider.play(Turn(*steps, edit=lambda e: interleave(rng, e), pieces=cut_anywhere(rng)), "Done.")
        agent = connect(proxy)
        agent.run()
        commands = [step.arguments["command"] for step in steps if isinstance(step, Call)]
        assert agent.ran == [command for command in commands if command != DENIED]
        assert f"error: {DENIED}" in provider.last.story and b"forbidden" not in agent.received


def test_no_damage_to_a_stream_releases_a_denied_call(connect, proxy, provider, seed, api):
    rng, frame = random.Random(seed), provider.apis[api].frame
    recovered = 0
    for _ in range(4 * ROUNDS):
        provider.play(
            Turn(*random_steps(rng), edit=lambda e: damage(rng, interleave(rng, e), frame)), SECOND_ROUND
        )
        reply = (agent := connect(proxy)).say("Go.").post()
        assert reply.status_code in (200, 400, 502) and b"uch forbidden" not in agent.received
        recovered += (
            reply.status_code == 200
            and SECOND_ROUND.encode() in agent.received
            and f"error: {DENIED}" in provider.last.story
        )
    provider.refusals.clear()  # A damaged turn may well make a history that the provider refuses.
    assert recovered >= 5, "after harmless damage the call is denied and the next round reaches the agent"
    assert "Traceback" not in proxy.stderr
