"""Two hundred conversations at once, while parts of the cluster fail."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.agent import AGENTS, API_ERRORS, APIS
from tests.support.marks import also_on_replicas
from tests.support.program import DENIED
from tests.support.script import Reasoning, shell

CONVERSATIONS = 200
PROMPTS = ["Go", "Again"]


def model(request):
    """For each prompt: a denied round, a mixed one, another denied one, and an answer."""
    story = request.story
    prompt = max(at for at, line in enumerate(story) if line.startswith("user"))
    name = story[prompt].removeprefix("user: ")
    denied = shell(f"{DENIED} {name} {(errors := sum(line.startswith('error') for line in story[prompt:]))}")
    return [Reasoning(), *[[denied], [denied, shell(f"ls {name}")], [denied], ["Done."]][errors]]


def converse(proxy, number, progress):
    agent = AGENTS[APIS[number // 2 % len(APIS)]](proxy, stream=number % 2 == 0, key="sk-one-key-for-all")
    with agent.http:
        for prompt in PROMPTS:
            agent.say(f"{prompt}-{number}")
            while (answer := ask_with_retries(agent)).calls:
                agent.act(answer)
                progress.append(number)
        ask_with_retries(agent.say(f"Bye-{number}"))
    return agent


def ask_with_retries(agent, seconds=120):
    """As real agents do, when a request fails."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return agent.ask()
        except (*API_ERRORS, httpx2.TransportError, ConnectionError) as error:
            if getattr(error, "status_code", 500) in range(400, 500) or time.monotonic() > deadline:
                raise
            time.sleep(0.2)


def run_all(proxy, provider, upset=None):
    """Runs every conversation. Once a third of the work is done, calls `upset` in the midst of a round."""
    progress, due = [], threading.Event()

    def script(request):
        if len(progress) >= CONVERSATIONS * len(PROMPTS) // 3:
            due.set()
        return model(request)

    provider.play(script)
    with ThreadPoolExecutor(CONVERSATIONS) as pool:
        running = [pool.submit(converse, proxy, number, progress) for number in range(CONVERSATIONS)]
        if upset:
            assert due.wait(200)
            upset()
        return [future.result() for future in running]


def check(agents, proxy, provider):
    last = {line: r.story for r in provider.requests for line in r.story if line.startswith("user: Bye")}
    logged = {entry["arguments"]["command"] for entry in proxy.log() if entry["verdict"] == "deny"}
    for number, agent in enumerate(agents):
        names = [f"{prompt}-{number}" for prompt in PROMPTS]
        denials = [f"{DENIED} {name} {n}" for name in names for n in range(3)]
        story = last[f"user: Bye-{number}"]
        assert agent.ran == [f"ls {name}" for name in names] and b"forbidden" not in agent.received
        assert [line for line in story if line.startswith("error") and "Bye" not in line] == [
            f"error: {d}" for d in denials
        ]
        assert logged >= set(denials)


@also_on_replicas
def test_conversations_do_not_cross(own, provider):
    proxy = own()
    check(run_all(proxy, provider), proxy, provider)


def test_killing_a_replica_loses_no_denial_and_releases_no_denied_call(cluster, provider, postgres):
    proxy = cluster(postgres)
    check(run_all(proxy, provider, lambda: proxy.members.pop().kill()), proxy, provider)


@pytest.mark.parametrize("mode", ["fast", "immediate"])
def test_nor_does_restarting_postgresql(cluster, provider, private_postgres, mode):
    proxy = cluster(private_postgres)
    check(run_all(proxy, provider, lambda: private_postgres.restart(mode)), proxy, provider)
