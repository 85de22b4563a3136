"""Tells a vendor's own credentials from other providers', many of which also start with `sk-`."""

import base64
import re
from functools import lru_cache

_KEYS = {
    # Older OpenAI keys have no word after `sk-`, but hold "OpenAI" in base 64.
    "openai": re.compile(r"sk-(proj|svcacct|service|admin|None)-|sk-[\w-]*T3BlbkFJ|ek_"),
    "anthropic": re.compile(r"sk-ant-"),
}
_TOKEN_CLAIMS = {
    "openai": re.compile(rb'"iss" *: *"https://auth\.openai\.com/?"|"https://api\.openai\.com/auth" *:'),
    "anthropic": re.compile(rb'"iss" *: *"https://([\w-]+\.)*(anthropic|claude)\.com/?"'),
}


@lru_cache(maxsize=1024)
def is_issued_by(vendor: str, credential: str) -> bool:
    """A token's signature is not checked: this only keeps a credential from going astray."""
    return bool(_KEYS[vendor].match(credential) or _TOKEN_CLAIMS[vendor].search(_claims(credential)))


def _claims(token: str) -> bytes:
    try:
        _, claims, _ = token.split(".")
        return base64.urlsafe_b64decode(claims + "==")
    except ValueError:
        return b""
