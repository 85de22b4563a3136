"""The programs that test_namespaces.py runs on its hosts: python -m tests.deployment.hosts ROLE ..."""

import json
import socket
import sys
from types import SimpleNamespace

from tests.support.program import DENIED
from tests.support.provider import Provider
from tests.support.script import by_history, shell


def provider(address):
    """Prints its URL, and the keys that it was sent once its input ends."""
    with Provider(host=address) as scripted:
        scripted.play(by_history(shell(DENIED), shell("ls"), "Done."))
        print(scripted.url, flush=True)
        sys.stdin.read()
        print(json.dumps(sorted({request.headers["Authorization"] for request in scripted.requests})))


def agent(origin, key):
    from tests.support.apis.chat import ChatAgent

    worker = ChatAgent(SimpleNamespace(origin=origin), stream=True, key=key)
    print(json.dumps([worker.run().text, worker.ran]))


def reach(address, port):
    with socket.socket() as probe:
        probe.settimeout(3)
        print(json.dumps(probe.connect_ex((address, int(port))) == 0))


if __name__ == "__main__":
    {"provider": provider, "agent": agent, "reach": reach}[sys.argv[1]](*sys.argv[2:])
