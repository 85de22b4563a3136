"""A provider on a bare socket, for what no HTTP library would send."""

import socketserver
import threading
import zlib
from contextlib import suppress
from http.client import parse_headers
from socket import SO_LINGER, SOL_SOCKET
from struct import pack

TIMEOUT_SECONDS = 120  # Seconds after which a connection is given up, so that a failing test still ends.


def head(*headers, status="200 OK"):
    return "".join(f"{line}\r\n" for line in (f"HTTP/1.1 {status}", *headers, "")).encode("latin-1")


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


CHUNKED = head("Transfer-Encoding: chunked")


def bomb(start, filler, megabytes):
    """gzip data for `start` and that much `filler`, without an end."""
    packer = zlib.compressobj(wbits=31)
    first = packer.compress(start) + packer.flush(zlib.Z_FULL_FLUSH)
    megabyte = packer.compress(filler * (2**20 // len(filler))) + packer.flush(zlib.Z_FULL_FLUSH)
    return first + megabyte * megabytes


class Peer(socketserver.StreamRequestHandler):
    timeout = TIMEOUT_SECONDS

    def handle(self):
        with suppress(OSError):
            self.rfile.readline()
            self.rfile.read(int(parse_headers(self.rfile).get("Content-Length", 0)))
            self.server.asked.set()
            self.server.behaviour(self)
        self.server.ended.set()

    def send(self, *pieces):
        self.wfile.write(b"".join(pieces))

    def stall(self, *pieces):
        """Sends `pieces`, then nothing, until the proxy hangs up."""
        self.send(*pieces)
        self.rfile.read()

    def reset(self, *pieces):
        self.send(*pieces)
        self.connection.setsockopt(SOL_SOCKET, SO_LINGER, pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()

    def flood(self, start, filler):
        """More than any limit allows."""
        self.send(start)
        piece = filler * (2**20 // len(filler))
        for _ in range(1100):
            self.send(piece)


class WireProvider(socketserver.ThreadingTCPServer):
    """Reads one request on each connection, and hands the `Peer` to `behaviour`."""

    daemon_threads = True

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Peer)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_address[1]}/v1"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def does(self, behaviour):
        self.behaviour, self.asked, self.ended = behaviour, threading.Event(), threading.Event()
