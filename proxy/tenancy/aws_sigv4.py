"""Makes and checks signatures with botocore. It is an extra and slow to load, so import this late."""

import hmac
from collections.abc import Iterable
from typing import Any

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.compat import HTTPHeaders
from botocore.credentials import ReadOnlyCredentials
from yarl import URL


class Signing(SigV4Auth):
    """For one request, all of whose `headers` are signed. A body is hashed once, by the caller."""

    def __init__(
        self,
        credentials: ReadOnlyCredentials,
        scope: tuple[str, str],
        line: tuple[str, URL],
        headers: Iterable[tuple[str, str]],
        body_hash: str,
    ) -> None:
        """`scope` is the service and region, and `line` the method and URL."""
        super().__init__(credentials, *scope)
        method, url = line
        self._request = AWSRequest(method, f"https://host{url.raw_path}", params=url.query)
        for name, value in headers:
            self._request.headers.add_header(name, value)
        self._body_hash = body_hash

    def headers_to_sign(self, request: AWSRequest) -> Any:
        return HTTPHeaders.from_pairs((name.lower(), value) for name, value in request.headers.items())

    def payload(self, request: AWSRequest) -> str:
        return self._body_hash

    def signed(self) -> list[tuple[str, str]]:
        """The headers, with those of a signature made now."""
        self.add_auth(self._request)
        return list(self._request.headers.items())

    def gives(self, digest: str, date: str) -> bool:
        request = self._request
        request.context["timestamp"] = date
        if request.headers.get("X-Amz-Content-SHA256", self._body_hash) != self._body_hash:
            return False  # botocore would take the header's word for the body.
        text = self.string_to_sign(request, self.canonical_request(request))
        return hmac.compare_digest(self.signature(text, request), digest)
