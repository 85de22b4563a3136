"""Ed25519 signatures on bundles and approval answers, so that their transport need not be trusted."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from codecs import BOM_UTF8
from collections.abc import Collection
from typing import TypeVar

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from msgspec import Raw, Struct

from proxy.settings.fleet import KEY_PREFIX, check_public_key

M = TypeVar("M", bound=Struct)


class Refused(Exception):
    """A message failed verification. The text completes "it was refused, because ..."."""


class _Envelope(Struct):
    signer: str
    signature: bytes
    message: Raw  # Signed exactly as it stands, so that no canonical form is needed.


def public_text(key: Ed25519PrivateKey) -> str:
    return KEY_PREFIX + urlsafe_b64encode(key.public_key().public_bytes_raw()).decode().rstrip("=")


def sign(message: Struct, key: Ed25519PrivateKey) -> bytes:
    body = msgspec.json.encode(message)
    return msgspec.json.encode(_Envelope(public_text(key), key.sign(_signed(type(message), body)), Raw(body)))


def verify(data: bytes, kind: type[M], trusted: Collection[str] | None) -> tuple[M, str]:
    """The message and its signer. `trusted` is None only at first contact. Raises Refused."""
    try:
        envelope = msgspec.json.decode(data.removeprefix(BOM_UTF8), type=_Envelope)
        raw_key = urlsafe_b64decode(check_public_key(envelope.signer).removeprefix(KEY_PREFIX) + "=")
    except (ValueError, RecursionError):
        raise Refused("it is not signed") from None
    if trusted is not None and envelope.signer not in trusted:
        raise Refused(f"it is signed by {envelope.signer}, which is not trusted")
    body = bytes(envelope.message)
    try:
        Ed25519PublicKey.from_public_bytes(raw_key).verify(envelope.signature, _signed(kind, body))
        return msgspec.json.decode(body, type=kind), envelope.signer
    except InvalidSignature:
        raise Refused("it was altered after it was signed") from None
    except (ValueError, RecursionError) as error:
        raise Refused(f"this callgate cannot read it, and may need an upgrade ({error})") from None


def _signed(kind: type[Struct], body: bytes) -> bytes:
    """Prefixes the message's type, so that a signature for one type is invalid for another."""
    return f"callgate {kind.__struct_config__.tag}\n".encode() + body
