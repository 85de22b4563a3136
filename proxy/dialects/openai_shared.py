"""What Chat Completions and Responses share."""

from typing import Any

from policy.types import Json
from proxy.common.errors import ProviderError, ProxyError
from proxy.common.jsontext import member
from proxy.dialects.dialect import Vendor

OPENAI = Vendor(
    name="openai",
    base_url="https://api.openai.com/v1",
    key_header="Authorization",
    # Older keys have no word after `sk-`, but hold "OpenAI" in base 64.
    key_pattern=r"sk-(proj|svcacct|service|admin|None)-|sk-[\w-]*T3BlbkFJ|ek_",
    claim_pattern=rb'"iss" *: *"https://auth\.openai\.com/?"|"https://api\.openai\.com/auth" *:',
    login_urls=(("ChatGPT-Account-Id", "https://chatgpt.com/backend-api/codex"),),
)
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(failure: ProxyError) -> Json:
    if isinstance(failure, ProviderError):
        return {"error": without_failed_call(failure.error)}
    kind = _TYPES.get(failure.status, "server_error" if failure.status >= 500 else "invalid_request_error")
    return {"error": {"message": str(failure), "type": kind, "param": None, "code": failure.code}}


def without_failed_call(error: Json) -> Json:
    """Groq quotes a call that it rejected, and some routers turn the quote back into a call."""
    if error.get("code") == "tool_use_failed" and "failed_generation" in error:
        return {**error, "failed_generation": "[callgate withheld a call that it could not judge]"}
    return error


def forces_call(choice: Any) -> bool:
    """Reads `tool_choice`, which the two spell nearly the same."""
    if member(choice, "type") == "allowed_tools":
        return bool(member(choice.get("allowed_tools", choice), "mode") == "required")
    return isinstance(choice, dict) or choice in ("required", "any")
