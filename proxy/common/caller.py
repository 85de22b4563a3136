"""Who sent a request."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b

from msgspec import Struct
from multidict import istr

from policy.types import Json, Subject
from proxy.common.sigv4 import SCHEME, signature_in

# An `istr` is looked up without folding its case again.
CREDENTIAL_HEADERS = tuple(map(istr, ("Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key")))
KEY_HEADER = istr("X-Callgate-Key")  # For an agent whose usual header holds a provider key of its own.
SUBJECT_HEADER = istr("X-Callgate-Subject")
GROUPS_HEADER = istr("X-Callgate-Groups")
CREDENTIAL_PARAMETERS = ("key", "api-key", "api_key")


class Caller(Struct, frozen=True):
    credential: str  # Keys the ledger. Never logged or stored.
    agent: str = ""
    team: str = ""
    subject: Subject = Subject()
    claims: Json = {}  # Of a verified token. Never logged or stored.

    @property
    def fingerprint(self) -> str:
        return _fingerprint(self.credential)

    def __repr__(self) -> str:
        return f"Caller({self.fingerprint}, agent={self.agent!r})"


@lru_cache(maxsize=1024)
def _fingerprint(credential: str) -> str:
    return blake2b(credential.encode(errors="replace"), digest_size=8, person=b"callgate caller").hexdigest()


def credential_in(headers: Mapping[str, str]) -> str:
    """All that are sent, as some agents put a constant in one header and their key in another."""
    values = filter(None, map(headers.get, CREDENTIAL_HEADERS))
    return " ".join(map(_lasting_part, values))


def _lasting_part(value: str) -> str:
    """An AWS signature differs from request to request, but names its key."""
    if value.startswith(SCHEME) and (signature := signature_in(value)):
        return signature.key_id
    return value.removeprefix("Bearer ")
