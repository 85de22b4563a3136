"""The one error that reaches an agent. Each dialect renders it in its API's shape."""

from policy.types import Json

_RETRYABLE = frozenset({408, 429, 500, 502, 503, 504, 529})


class ProxyError(Exception):
    """A request that callgate refuses or cannot finish. `message` names the cause, and never a credential."""

    retry_after = 0  # Seconds until another try can succeed, where that is known.

    def __init__(self, status: int, code: str, message: str, *, retry: bool | None = None) -> None:
        super().__init__(f"callgate: {message}")
        self.status = status
        self.code = code
        self.retry = status in _RETRYABLE if retry is None else retry


class ProviderError(ProxyError):
    """The provider's own error in the middle of a response. Its error object reaches the agent unchanged."""

    def __init__(self, error: object, provider_status: int = 0) -> None:
        self.provider_status = provider_status  # Of the later round that the provider refused.
        self.error: Json = error if isinstance(error, dict) else {"message": str(error)}
        super().__init__(502, "provider_error", f"the provider failed: {self.error.get('message')}")


def unreadable(what: str) -> ProxyError:
    message = f"the provider's reply cannot be judged, so it is withheld: {what}"
    return ProxyError(502, "unreadable_reply", message)


def too_large(limit: str) -> ProxyError:
    return ProxyError(502, "reply_too_large", f"the model's reply is over the limit of {limit}", retry=False)


class StartupError(Exception):
    """The proxy cannot start as it is set up. The message says why."""
