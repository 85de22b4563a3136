"""What an API declares about itself. Routing, settings and tenancy read these, and name no API."""

import base64
import re
from collections.abc import Callable
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from policy.types import Json
from proxy.common.errors import ProxyError
from proxy.dialects.created_ids import IdScan
from proxy.dialects.referenced_ids import ReferencedIds
from proxy.dialects.reply import Reply
from proxy.dialects.request import Request


class RouteKind(Enum):
    JUDGED = auto()  # Runs the denial loop.
    HISTORY = auto()  # Takes a history, and so gets the model's view of it.
    COMPACTION = auto()  # Like HISTORY, and gives a history back.
    STORED = auto()  # Reads what the provider has stored, which may include denied calls.
    PASSED = auto()  # Cannot deliver a call.
    LOGIN = auto()  # Like PASSED, and has its credential in the body.
    CONVERSATION = auto()  # OpenAI stores items there, but Mistral starts a turn. The body tells which.
    UNKNOWN = auto()  # Passes with the caller's own credential, unless its body could start a turn.
    UNJUDGED = auto()  # Known to deliver calls, which are not judged there.
    MALFORMED = auto()


class Endpoint(NamedTuple):
    """Both patterns must match in full. `path` sees a path without its first slash and `/v1`."""

    methods: str
    path: str
    kind: RouteKind
    # Where one path serves several APIs: whether a request, given that path and its body, is this one's.
    # The first endpoint without such a test gets the requests that none accepts.
    accepts: Callable[[str, bytes], bool] | None = None


class Vendor(Struct, frozen=True, eq=False, kw_only=True):
    name: str  # In `upstreams`, `provider_keys` and CALLGATE_<NAME>_KEY.
    base_url: str = ""  # Where a request goes when no upstream is named. A cloud has the next two instead.
    regional_hosts: str = ""  # Matches each of its hosts in full.
    # From a request's path and Authorization header, its region's base URL, or "" if they name no region.
    regional_url: Callable[[str, str], str] | None = None
    key_header: str  # Takes a key that the proxy holds. `Authorization` gets it as a bearer token.
    key_pattern: str  # Matches the start of the vendor's own keys, and no other provider's.
    claim_pattern: bytes  # Is found in the claims of the vendor's own tokens.
    version_path: str = ""  # What its SDKs put between the base URL and a route.
    client_header: str = ""  # Tells its SDKs' requests from others', on a route that vendors share.
    login_urls: tuple[tuple[str, str], ...] = ()  # A request with the header goes to that base URL instead.

    def has_issued(self, credential: str) -> bool:
        """A token's signature is not checked: this only keeps a credential from going astray."""
        return bool(
            re.match(self.key_pattern, credential) or re.search(self.claim_pattern, _claims(credential))
        )


class Dialect(Struct, frozen=True, eq=False, kw_only=True):
    name: str  # In `upstreams` and in metrics.
    vendor: Vendor
    endpoints: tuple[Endpoint, ...]
    request: type[Request]
    reply: type[Reply]
    error_body: Callable[[ProxyError], Json]
    model_pattern: str = ""  # If the path names the model, it is the first group that this finds there.
    # For teams that share a provider key: what a body of some content type names, and how to find
    # what the reply to that body has stored.
    referenced_ids: Callable[[bytes, str], ReferencedIds]
    created_ids: Callable[[ReferencedIds], IdScan | None]


@lru_cache(maxsize=1024)
def _claims(token: str) -> bytes:
    try:
        _, claims, _ = token.split(".")
        return base64.urlsafe_b64decode(claims + "==")
    except ValueError:
        return b""
