"""The error shape of the Messages API."""

from policy.types import Json
from proxy.common.errors import ProviderError, ProxyError

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


def error_body(failure: ProxyError) -> Json:
    if isinstance(failure, ProviderError):
        return {"type": "error", "error": failure.error}
    kind = _TYPES.get(failure.status, "api_error" if failure.status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": str(failure), "code": failure.code}}
