"""What the APIs on Amazon Bedrock share: the vendor, the errors, and what a request names."""

import re
from collections.abc import Iterator
from typing import Any

from policy.types import Json
from proxy.common.errors import ProviderError, ProxyError
from proxy.common.jsontext import dumps, loads, member, string
from proxy.common.sigv4 import REGION, signature_in
from proxy.dialects.dialect import Vendor
from proxy.dialects.event_stream import exception_frame
from proxy.dialects.referenced_ids import ReferencedIds

MODEL_ROUTE = r"(.*/)?model/.+/"  # A model's id may be an ARN, with slashes.
MODEL = r"(?:^|/)model/(.+)/[^/]+$"

_HTTP_ERRORS = {
    401: "AccessDeniedException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}
# Clients show the message only of an exception that the API lists for its streams.
_STREAM_ERRORS = {
    429: "throttlingException",
    500: "internalServerException",
    502: "modelStreamErrorException",
    503: "serviceUnavailableException",
}
_NAMES_STORED = re.compile(rb"s3Location|\\u00[3-7]")


def _regional_url(_path: str, authorization: str) -> str:
    """A signature names its region. A bearer token does not."""
    signature = signature_in(authorization)
    if signature and re.fullmatch(REGION, signature.region):
        return f"https://bedrock-runtime.{signature.region}.amazonaws.com"
    return ""


BEDROCK = Vendor(
    name="bedrock",
    regional_hosts=rf"bedrock-runtime(-fips)?\.{REGION}\.(amazonaws\.com|api\.aws)",
    regional_url=_regional_url,
    key_header="Authorization",
    key_pattern=r"A[KS]IA[A-Z\d]{12}|ABSK|bedrock-api-key-",
    claim_pattern=rb"(?!)",
)


def model_in(path: str) -> str:
    return found[1] if (found := re.search(MODEL, path)) else ""


def error_body(failure: ProxyError) -> Json:
    """AWS's clients read an error's type from `__type` where the response has no header for it."""
    if isinstance(failure, ProviderError):
        return {"message": _message(failure)}
    other = "InternalServerException" if failure.status >= 500 else "ValidationException"
    return {"__type": _HTTP_ERRORS.get(failure.status, other), "message": str(failure)}


def error_frame(failure: ProxyError) -> bytes:
    status, name = failure.status, ""
    if isinstance(failure, ProviderError):
        status, name = failure.provider_status or status, string(failure.error.get("type"))
    if not re.fullmatch(r"[a-z][A-Za-z]{,50}Exception", name):
        name = _STREAM_ERRORS.get(status, _STREAM_ERRORS[502] if status >= 500 else "validationException")
    return exception_frame(name, dumps({"message": _message(failure)}))


def _message(failure: ProxyError) -> str:
    own = failure.error if isinstance(failure, ProviderError) else {}
    return string(own.get("message") or own.get("Message")) or str(failure)


def objects_in_s3(body: bytes, _content_type: str) -> ReferencedIds:
    """Bedrock reads these with the proxy's credentials, so each must be among a team's `resources`."""
    if not _NAMES_STORED.search(body):
        return ReferencedIds()
    try:
        return ReferencedIds(ids=set(_s3_uris(loads(body))))
    except ValueError as error:
        raise ProxyError(400, "invalid_json", f"the request body is not valid JSON: {error}") from None


def _s3_uris(value: Any) -> Iterator[str]:
    """What a model or a tool wrote, under `toolUse` and `json`, is not looked into."""
    if isinstance(value, dict):
        if location := value.get("s3Location"):
            yield str(member(location, "uri"))
        value = [inner for key, inner in value.items() if key not in ("toolUse", "toolConfig", "json")]
    for inner in value if isinstance(value, list) else ():
        yield from _s3_uris(inner)
