"""Reads the Authorization header of AWS's Signature Version 4."""

import re
from typing import NamedTuple

SCHEME = "AWS4-"
_HEADER = re.compile(
    r"AWS4-HMAC-SHA256 +Credential=([^/, ]+)/\d{8}/([a-z\d-]+)/([a-z\d-]+)/aws4_request, *"
    r"SignedHeaders=([^, ]+), *Signature=([\da-f]{64})"
)


class Signature(NamedTuple):
    key_id: str
    region: str
    service: str
    header_names: str  # Joined by semicolons.
    digest: str


def signature_in(authorization: str) -> Signature | None:
    found = _HEADER.fullmatch(authorization)
    return Signature(*found.groups()) if found else None
