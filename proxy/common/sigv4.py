"""Reads the Authorization header of AWS's Signature Version 4."""

import re
from typing import NamedTuple

SCHEME = "AWS4-"
REGION = r"[a-z]+(?:-[a-z]+)+-\d+"  # Not `s3-us-west-1`, under which anyone's bucket has a host.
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
