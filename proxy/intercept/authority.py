"""A certificate authority: the one that is made for a run, or the operator's."""

import re
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from proxy.common.errors import StartupError
from proxy.settings.identity import TlsSettings

CLOCK_SKEW = timedelta(days=1)  # A certificate starts this early, for clients whose clock is behind.
HOST_LIFETIME = timedelta(days=7)

_PEM = serialization.Encoding.PEM
_SigningKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: _SigningKey, password: bytes | None = None) -> bytes:
    encryption = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, encryption)


class Authority:
    def __init__(self, chain: list[x509.Certificate], key: _SigningKey) -> None:
        """The first certificate is that of `key`. Any others are its issuers'."""
        self.certificate, self.key = chain[0], key
        self.pem = b"".join(certificate.public_bytes(_PEM) for certificate in chain).decode()

    @property
    def is_constrained(self) -> bool:
        return any(isinstance(each.value, x509.NameConstraints) for each in self.certificate.extensions)

    @property
    def states_key_usage(self) -> bool:
        return any(isinstance(each.value, x509.KeyUsage) for each in self.certificate.extensions)

    @classmethod
    def create(cls, lifetime: timedelta, only_for: Collection[str] = ()) -> Self:
        """`only_for` has globs of hosts. Clients that read name constraints trust it for no other domain."""
        key = new_key()
        key_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        # Verifiers find an issuer by its name, and one bundle may hold the CAs of nested runs.
        name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"callgate CA {key_id.digest[:6].hex()}")])
        builder = (
            _builder(name, name, key, lifetime)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_key_usage(is_ca=True), critical=True)
        )
        if constraints := _name_constraints(only_for):
            builder = builder.add_extension(constraints, critical=True)
        return cls([builder.sign(key, hashes.SHA256())], key)

    @classmethod
    def load(cls, files: TlsSettings) -> Self:
        try:
            chain = x509.load_pem_x509_certificates(Path(files.certificate).read_bytes())
            key = serialization.load_pem_private_key(Path(files.key).read_bytes(), None)
        except OSError as error:
            raise StartupError(f"the CA's file {error.filename} cannot be read: {error.strerror}") from None
        except (ValueError, TypeError, UnsupportedAlgorithm):
            names = f"{files.certificate} and {files.key}"
            raise StartupError(f"{names} are not a CA's PEM certificate and its unencrypted key") from None
        if not isinstance(key, _SigningKey):
            raise StartupError(f"{files.key} is not an RSA, ECDSA or Ed25519 key")
        chain.sort(key=lambda certificate: certificate.public_key() != key.public_key())
        if chain[0].public_key() != key.public_key():
            raise StartupError(f"{files.key} is not the key of {files.certificate}")
        if fault := _fault(chain[0]):
            raise StartupError(f"{files.certificate} {fault}. `callgate ca DIR` creates a CA")
        return cls(chain, key)

    def issue(self, host: str, key: ec.EllipticCurvePrivateKey) -> bytes:
        """The PEM chain for one host, with all that strict verifiers ask for."""
        try:
            host_name: x509.GeneralName = x509.IPAddress(ip_address(host))
        except ValueError:
            host_name = x509.DNSName(host)
        # A common name holds only 64 characters, and no current client needs one.
        subject = x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, "callgate")])
        certificate = (
            _builder(subject, self.certificate.subject, key, HOST_LIFETIME)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_key_usage(is_ca=False), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(x509.SubjectAlternativeName([host_name]), critical=False)
            .add_extension(self._key_id(), critical=False)
            .sign(self.key, None if isinstance(self.key, ed25519.Ed25519PrivateKey) else hashes.SHA256())
        )
        return certificate.public_bytes(_PEM) + self.pem.encode()

    def _key_id(self) -> x509.AuthorityKeyIdentifier:
        """Tools derive a CA's key id in different ways, so the one that it states is copied."""
        try:
            stated = self.certificate.extensions.get_extension_for_class(x509.SubjectKeyIdentifier)
        except x509.ExtensionNotFound:
            return x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        return x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(stated.value)


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, lifetime: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - CLOCK_SKEW)
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _key_usage(*, is_ca: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def _name_constraints(globs: Collection[str]) -> x509.NameConstraints | None:
    """None if a glob has no fixed domain, since a constraint could not say what it matches."""
    # A kind of name that is not listed is not limited, so both kinds are always there.
    domains, networks = {"localhost"}, {ip_network("127.0.0.1")}
    for glob in globs:
        try:
            networks.add(ip_network(glob))
        except ValueError:
            domains.add(re.sub(r".*[*?}][^.]*\.?", "", glob))
    if not globs or not all(domain.strip("0123456789.") for domain in domains):  # As for `*` and `10.*.1`.
        return None
    permitted = [*map(x509.DNSName, sorted(domains)), *map(x509.IPAddress, sorted(networks, key=str))]
    return x509.NameConstraints(permitted, None)


def _fault(certificate: x509.Certificate) -> str:
    stated = [extension.value for extension in certificate.extensions]
    if not any(isinstance(value, x509.BasicConstraints) and value.ca for value in stated):
        return "is not a CA's certificate"
    if any(isinstance(value, x509.KeyUsage) and not value.key_cert_sign for value in stated):
        return "may not sign certificates"
    if certificate.not_valid_after_utc < datetime.now(UTC):
        return f"expired on {certificate.not_valid_after_utc:%Y-%m-%d}"
    return ""
