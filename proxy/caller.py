"""Who sent a request."""

from collections.abc import Mapping
from functools import lru_cache
from hashlib import blake2b

from msgspec import Struct

from policy.types import Subject

CREDENTIAL_HEADERS = ("Authorization", "X-Api-Key", "Api-Key", "X-Goog-Api-Key")
KEY_HEADER = "X-Callgate-Key"  # For an agent whose usual header holds a provider key of its own.
SUBJECT_HEADER = "X-Callgate-Subject"
GROUPS_HEADER = "X-Callgate-Groups"
CREDENTIAL_PARAMETERS = ("key", "api-key", "api_key")


class Caller(Struct, frozen=True):
    credential: str  # Keys the ledger. Never logged or stored.
    agent: str = ""
    team: str = ""
    subject: Subject = Subject()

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
    return " ".join(
        [value.removeprefix("Bearer ") for name in CREDENTIAL_HEADERS if (value := headers.get(name))]
    )
