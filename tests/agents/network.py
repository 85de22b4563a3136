"""A company's network in small: an outbound proxy, a private CA, and names that lead to local servers."""

import contextlib
import datetime
import socket
import socketserver
import ssl
import threading

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

NAMES = ["api.openai.com", "api.anthropic.com", "chatgpt.com", "*.corp.test", "localhost"]


def write_authority(folder, names=NAMES):
    """Returns the CA's file, and a server context whose certificate it signed for all the names."""
    now, day, pem = datetime.datetime.now(datetime.UTC), datetime.timedelta(1), serialization.Encoding.PEM
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer = x509.Name.from_rfc4514_string("CN=Company CA")

    def signed(subject, public_key, *extensions):
        builder = x509.CertificateBuilder(
            issuer, subject, public_key, x509.random_serial_number(), now - day, now + day
        )
        for extension in x509.SubjectKeyIdentifier.from_public_key(public_key), *extensions:
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(pem)

    signs = x509.KeyUsage(*[False] * 5, True, True, False, False)
    (folder / "ca.pem").write_bytes(
        signed(issuer, ca_key.public_key(), x509.BasicConstraints(True, None), signs)
    )
    leaf = signed(
        x509.Name.from_rfc4514_string("CN=server"),
        key.public_key(),
        x509.SubjectAlternativeName(map(x509.DNSName, names)),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
    )
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "server.pem").write_bytes(leaf + private)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(folder / "server.pem")
    return str(folder / "ca.pem"), context


class OutboundProxy(socketserver.ThreadingTCPServer):
    """Tunnels to the loopback port that `ports` gives for a host's name, and refuses all else."""

    daemon_threads = True

    def __init__(self, ports):
        super().__init__(("127.0.0.1", 0), Tunnel)
        self.ports, self.url = ports, f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Tunnel(socketserver.StreamRequestHandler):
    def handle(self):
        method, target, *_ = [*self.rfile.readline().decode().split(), "", ""]
        while self.rfile.readline().strip():
            pass
        if method != "CONNECT" or not (port := self.server.ports.get(target.removesuffix(":443"))):
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
            return
        with socket.create_connection(("127.0.0.1", port)) as server:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=copy, args=(server, self.connection), daemon=True).start()
            copy(self.connection, server)


def copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
