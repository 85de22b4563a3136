"""Conversations with denials, cut streams and hang-ups on all three APIs, for as long as you like.

python -m tests.faults.soak --seconds 1200
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count, cycle, product
from pathlib import Path

from tests.faults.vitals import PROBED, vitals
from tests.support.agent import AGENTS, API_ERRORS, APIS
from tests.support.program import DENIED, Proxy, eventually
from tests.support.provider import Provider
from tests.support.script import Cut, Pause, Reasoning, shell

AT_ONCE = 6
SAMPLES = 10
SPARE_SOCKETS = AT_ONCE  # Idle connections to the provider, kept for the next request.
SPARE_MEGABYTES = 8  # The store's page cache and the caches of keys and entries fill up slowly.
CALLS = Counter(deny=3, allow=2)  # Of one whole conversation.


def model(request):
    """A denied round, a mixed one, an allowed one, another denied one, and an answer."""
    kind, name = next(part.text for part in request.history if part.kind == "user").split()[:2]
    if kind != "work":
        return ["Half a sentence", shell("ls", midway=Cut() if kind == "cut" else Pause())]
    denied, step = shell(f"{DENIED} {name}"), sum(part.kind == "call" for part in request.history)
    large = shell(f"cat > {name}.txt <<'END'\n{'A line of the file. ' * 200}\nEND")
    turns = {0: ["Trying.", denied], 1: [denied, shell(f"ls {name}")], 3: [large], 4: [denied], 5: ["Done."]}
    return [Reasoning(f"Step {step}."), *turns[step]]


def converse(proxy, number, api, stream):
    """Returns how many calls the model finished."""
    agent = AGENTS[api](proxy, stream=stream)
    kind = random.Random(number).choices(["work", "cut", "leave" if stream else "work"], [8, 1, 1])[0]
    with agent.http:
        agent.say(f"{kind} n{number} {'Some context. ' * 500}")
        if kind == "leave":
            reply = agent.open()
            next(reply.iter_raw())
            reply.close()
        elif kind == "cut":
            with suppress(*API_ERRORS):
                raise AssertionError(f"a cut reply looked whole: {agent.ask()}")
        else:
            while (answer := agent.ask()).calls:
                agent.act(answer)
            assert answer.text == "Done." and len(agent.ran) == 2 and b"forbidden" not in agent.received
    return CALLS if kind == "work" else Counter()


def soak(proxy, provider, seconds, rate, say=print):
    """`rate` is in conversations a second. Raises AssertionError for a leak or a miscount."""
    numbers, kinds, made, samples = count(), cycle(product(APIS, (True, False))), Counter(), []
    idle = vitals(proxy)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        for _ in range(SAMPLES):
            deadline = time.monotonic() + seconds / SAMPLES
            while (started := time.monotonic()) < deadline:
                provider.reset()  # Or it would keep every request.
                provider.play(model)
                batch = [pool.submit(converse, proxy, next(numbers), *next(kinds)) for _ in range(AT_ONCE)]
                made = sum((conversation.result() for conversation in batch), made)
                assert not provider.refusals
                time.sleep(max(min(started + AT_ONCE / rate, deadline) - time.monotonic(), 0))
            samples.append(vitals(proxy))
            say(f"{made.total()} calls: {samples[-1]}")
    eventually(lambda: (now := vitals(proxy))["tasks"] <= idle["tasks"] and now["sockets"] <= SPARE_SOCKETS)
    middle, last = samples[SAMPLES // 2 - 1], samples[-1]
    assert last["megabytes"] <= middle["megabytes"] + SPARE_MEGABYTES, samples
    assert last["files"] <= middle["files"] + 4, (
        samples
    )  # A thread of the store may open its connection late.
    proxy.stop()
    logged = Counter(entry["verdict"] for entry in proxy.log() if entry["kind"] == "call")
    assert logged == made and "Traceback" not in proxy.stderr, (logged, made, proxy.stderr)
    say(f"{next(numbers)} conversations; made and logged: {dict(made)}; idle at the start: {idle}")
    say(proxy.cli("audit", "verify").stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1200)
    parser.add_argument("--rate", type=float, default=4, help="conversations a second")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Provider() as provider:
        proxy = Proxy(Path(folder), provider.url, env=PROBED).start()
        try:
            soak(proxy, provider, options.seconds, options.rate)
        finally:
            proxy.stop()


if __name__ == "__main__":
    main()
