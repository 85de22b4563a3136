"""Stand-ins for the network around an intercepting proxy. Every name in these tests leads to loopback."""

import json
import re
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import httpx2
from yarl import URL

from proxy.intercept.authority import Authority
from proxy.intercept.certificates import Certificates
from tests.support.apis.base import Tee
from tests.support.program import DENIED, POLICY, clean_environment, write_yaml
from tests.support.provider import Provider
from tests.support.script import shell


@contextmanager
def tcp_server(handle, host="127.0.0.1"):
    """Calls `handle(socket)` for each connection, on a thread. Yields the port."""

    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        daemon_threads = True

        def finish_request(self, connection, _address):
            with suppress(OSError):
                handle(connection)

    with Server((host, 0), None) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    return head.decode()


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 16), b""))


def copy(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


@contextmanager
def internet(folder):
    """The user's own proxy, behind which one scripted provider answers to every name.

    A name with "forged" in it gets a certificate from a CA that nobody trusts.
    """
    trusted, untrusted = (Certificates(Authority.create(timedelta(days=2))) for _ in range(2))

    def on_hello(session, name, _context):
        session.context = (untrusted if "forged" in (name or "") else trusted).context_for(
            name or "192.0.2.7"
        )

    tls, heads = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    tls.sni_callback = on_hello

    def handle(client):
        heads.append(head := read_head(client))
        if "blocked" in head or not head.startswith("CONNECT"):
            return client.sendall(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        with socket.create_connection(("127.0.0.1", URL(provider.origin).port)) as server:
            client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=[client, server], daemon=True).start()
            return copy(server, client)

    (ca := folder / "internet.pem").write_text(trusted.authority.pem)
    with Provider(tls) as provider, tcp_server(handle) as port:
        url = f"http://me:p%40ss@127.0.0.1:{port}"
        env = {"ALL_PROXY": url, "NO_PROXY": "localhost,127.0.0.0/8,::1", "SSL_CERT_FILE": str(ca)}
        yield SimpleNamespace(provider=provider, heads=heads, env=env, ca=ca)


class OneRun:
    def __init__(self, folder, env, *limits, **config):
        policy = write_yaml(folder / "policy.yaml", POLICY)
        config = write_yaml(folder / "config.yaml", {"port": 0, "policy": policy, **config})
        self.process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("one_run.py"), config, *limits],
            env=clean_environment(folder) | env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.origin, self.url, pem = json.loads(self.process.stdout.readline() or self.process.stderr.read())
        self.ca = folder / "ca.pem"
        self.ca.write_text(pem)

    @property
    def seen(self):
        print(file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        assert self.process.communicate(timeout=30)[1] == ""


def trusting(ca):
    """As strict as Python is by default from 3.13."""
    context = ssl.create_default_context(cafile=ca)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context


def client(proxy, ca=None):
    tls = trusting(ca or proxy.ca)
    through = httpx2.Proxy(proxy.url, ssl_context=proxy.own_tls) if hasattr(proxy, "own_tls") else proxy.url
    return httpx2.Client(proxy=through, verify=tls, trust_env=False, timeout=30)


def send(proxy, first_line, rest=b"", login=True):
    """A socket to the proxy, on which a request has been sent."""
    url = URL(proxy.url)
    connection = socket.create_connection((url.host, url.port), timeout=20)
    login = f"Proxy-Authorization: Bearer {url.password}\r\n" if login and url.password else ""
    connection.sendall(f"{first_line} HTTP/1.1\r\nHost: x\r\n{login}\r\n".encode() + rest)
    return connection


def tunnel(proxy, target, early=b""):
    connection = send(proxy, f"CONNECT {target}", early)
    assert read_head(connection).startswith("HTTP/1.1 200 ")
    return connection


def status_of(connection):
    with connection:
        return int(re.match(r"HTTP/1\.\d (\d+)", read_head(connection))[1])


def finishes_after_a_denial(agent, provider, http, base_url):
    """`agent` has `base_url` hard-coded, and reaches it through the client `http`."""

    def record(response):
        agent.wire.received.append(bytearray())
        response.stream = Tee(response.stream, agent.wire.received[-1])

    http.event_hooks = {"response": [record]}
    agent.target, agent.base, agent.http = SimpleNamespace(origin=base_url), "", http
    provider.play(shell(DENIED), shell("ls"), "Done.")
    with http:
        assert (agent.run().text, agent.ran) == ("Done.", ["ls"])
    assert provider.last.story == ["user: Go.", f"call: {DENIED}", f"error: {DENIED}", "call: ls", "ran: ls"]
