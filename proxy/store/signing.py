"""Ed25519 checkpoints: signed statements of the chain's hash at a given `seq`."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from proxy.store.database import StoreUnavailable


class Checkpoint(NamedTuple):
    seq: int
    hash: bytes
    time: int  # Unix seconds.
    public_key: bytes
    signature: bytes

    @classmethod
    def sign(cls, key: Ed25519PrivateKey, seq: int, hash_: bytes, time: int) -> "Checkpoint":
        unsigned = cls(seq, hash_, time, key.public_key().public_bytes_raw(), b"")
        return unsigned._replace(signature=key.sign(unsigned.message()))

    def message(self) -> bytes:
        return f"callgate log checkpoint 1\n{self.seq}\n{self.hash.hex()}\n{self.time}\n".encode()

    def is_authentic(self) -> bool:
        try:
            Ed25519PublicKey.from_public_bytes(self.public_key).verify(self.signature, self.message())
        except (InvalidSignature, ValueError, TypeError, AttributeError):  # SQLite stores any type anywhere.
            return False
        return True


def create_key(path: Path) -> None:
    """Writes a new private key, unless another process got there first."""
    pem = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    try:
        with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft, suppress(FileExistsError):
            draft.write(pem)
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    except OSError as error:
        raise StoreUnavailable(f"the signing key {path} cannot be written: {error.strerror}") from None


def _read_key(path: Path) -> Ed25519PrivateKey | Ed25519PublicKey:
    key: object = None
    try:
        pem = path.expanduser().read_bytes()
        if b"PRIVATE KEY" in pem:
            key = serialization.load_pem_private_key(pem, password=None)
        else:
            key = serialization.load_pem_public_key(pem)
    except OSError as error:
        raise StoreUnavailable(f"the signing key {path} cannot be read: {error.strerror}") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        pass
    if isinstance(key, Ed25519PrivateKey | Ed25519PublicKey):
        return key
    raise StoreUnavailable(
        f"{path} is not an unencrypted Ed25519 key in PEM form; make one with `callgate audit keygen FILE`"
    )


def read_private_key(path: Path) -> Ed25519PrivateKey:
    key = _read_key(path)
    if isinstance(key, Ed25519PublicKey):
        raise StoreUnavailable(f"the signing key {path} is a public key; signing needs the private one")
    return key


def read_public_key(path: Path) -> Ed25519PublicKey:
    """From a file with either half of the pair."""
    key = _read_key(path)
    return key.public_key() if isinstance(key, Ed25519PrivateKey) else key


def public_pem(key: Ed25519PublicKey) -> bytes:
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
