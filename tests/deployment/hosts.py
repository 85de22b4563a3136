"""The programs that test_namespaces.py runs on its hosts: python -m tests.deployment.hosts ROLE ..."""

import asyncio
import json
import socket
import ssl
import sys
from types import SimpleNamespace

from aiohttp import web

from tests.support.program import DENIED
from tests.support.provider import Provider
from tests.support.script import by_history, shell


def provider(address, certificate=None):
    """Prints its URL, and the keys that it was sent once its input ends. A certificate adds port 443."""
    with Provider(host=address) as scripted:
        if certificate:
            (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate)
            site = web.TCPSite(scripted._runner, address, 443, ssl_context=tls)
            asyncio.run_coroutine_threadsafe(site.start(), scripted._loop).result()
        scripted.play(by_history(shell(DENIED), shell("ls"), "Done."))
        print(scripted.url, flush=True)
        sys.stdin.read()
        print(json.dumps(sorted({request.headers["Authorization"] for request in scripted.requests})))


def agent(origin, key):
    from tests.support.apis.chat import ChatAgent

    worker = ChatAgent(SimpleNamespace(origin=origin), stream=True, key=key)
    print(json.dumps([worker.run().text, worker.ran]))


def hard_coded_agent(origin, key):
    """Its HTTP client takes its proxy and its CA from the environment, as an unchanged image's does."""
    import httpx2

    from tests.support.apis.chat import ChatAgent

    worker = ChatAgent(SimpleNamespace(origin=origin), key=key)
    worker.http = httpx2.Client()
    print(json.dumps([worker.run().text, worker.ran]))


def reach(address, port):
    with socket.socket() as probe:
        probe.settimeout(3)
        print(json.dumps(probe.connect_ex((address, int(port))) == 0))


if __name__ == "__main__":
    roles = {role.__name__: role for role in (provider, agent, hard_coded_agent, reach)}
    roles[sys.argv[1]](*sys.argv[2:])
