"""Turns whatever stopped a request into the error that its agent gets."""

import logging
import traceback

from proxy.common.errors import ProxyError
from proxy.store import StoreUnavailable

logger = logging.getLogger("callgate")


def free_frames(error: BaseException) -> None:
    """Frees what the ended work held. A traceback's reference cycles would keep whole bodies in memory."""
    cause: BaseException | None = error
    while cause:
        traceback.clear_frames(cause.__traceback__)
        cause = cause.__context__


def failure_from(error: Exception) -> ProxyError:
    free_frames(error)
    if isinstance(error, ProxyError):
        return error
    if isinstance(error, StoreUnavailable):
        message = f"the ledger and log cannot be used, so nothing is released: {error}"
        return ProxyError(503, "store_unavailable", message)
    if isinstance(error, RecursionError):  # JSON that parsed can still be too deep to walk or write.
        return ProxyError(
            400, "nested_too_deeply", "the JSON of the request or its reply is nested too deeply"
        )
    logger.error("a request failed unexpectedly", exc_info=error)
    return ProxyError(
        500,
        "internal_error",
        f"an unexpected {type(error).__name__} ended this request. See the proxy's output",
    )
