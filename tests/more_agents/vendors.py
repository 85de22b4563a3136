"""The scripted provider, standing in for every vendor and local server of a namespace."""

import datetime
import ssl

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.more_agents.namespace import VENDORS
from tests.support.provider import Provider

PEM = serialization.Encoding.PEM


class Vendors(Provider):
    """`authority` is the file of the CA that signed the vendors' certificate."""

    def __init__(self, namespace, folder):
        self._namespace = namespace
        self.authority, chain = write_certificates(folder)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(chain)
        super().__init__(tls)

    async def _listen(self, host, tls):
        port = await super()._listen(host, tls)
        await web.SockSite(self._runner, self._namespace.vendors, ssl_context=tls).start()
        for listener in self._namespace.local:
            await web.SockSite(self._runner, listener).start()
        return port


def write_certificates(folder):
    """Made apart from callgate's own CA, so that a fault in that one cannot hide behind this one."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    ca_name, name = (x509.Name.from_rfc4514_string(f"CN={word}") for word in ("Test CA", "Vendors"))
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(1)

    def sign(subject, public, *extensions):
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(ca_name, subject, public, serial, now - day, now + day)
        own = x509.SubjectKeyIdentifier.from_public_key(public)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
        for extension in (own, issuer, *extensions):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(PEM)

    signs_certificates = x509.KeyUsage(*[False] * 5, True, True, False, False)
    names = x509.SubjectAlternativeName(map(x509.DNSName, VENDORS))
    private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    authority, chain = folder / "authority.pem", folder / "vendors.pem"
    authority.write_bytes(
        sign(ca_name, ca_key.public_key(), x509.BasicConstraints(True, 0), signs_certificates)
    )
    chain.write_bytes(sign(name, key.public_key(), names) + private)
    return authority, chain
