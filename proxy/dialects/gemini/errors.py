"""The error shape of Google's APIs."""

from policy.types import Json
from proxy.common.errors import ProviderError, ProxyError

_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}


def error_body(failure: ProxyError) -> Json:
    status = _STATUSES.get(failure.status, "INTERNAL" if failure.status >= 500 else "INVALID_ARGUMENT")
    error = {"code": failure.status, "message": str(failure), "status": status}
    if isinstance(failure, ProviderError):
        return {"error": error | failure.error}
    cause = {
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": failure.code,
        "domain": "callgate",
    }
    details = [cause]
    if failure.retry_after:  # Google's clients read the delay here, and not in the header.
        delay = f"{failure.retry_after}s"
        details.append({"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay})
    return {"error": {**error, "details": details}}
