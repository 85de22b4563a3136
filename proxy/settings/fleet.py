"""The `fleet:` section of the config file."""

import os
import re

from msgspec import Struct

from proxy.common.addresses import is_web_address

AGENT_KEY = "CALLGATE_AGENT_KEY"
KEY_PREFIX = "ed25519:"


class FleetSettings(Struct, kw_only=True, frozen=True, forbid_unknown_fields=True):
    console: str | None = None  # The address to enrol at.
    bundle: str | None = None  # Instead of a console: a file or URL with the output of `policy sign`.
    public_keys: tuple[str, ...] = ()  # Trusted signers. If empty, the console's key on first use.
    plain_http: bool = False  # For a network that encrypts by itself, such as a service mesh.
    signing_key: str | None = None  # The console's key file. If None, a key is kept in the store.

    def __post_init__(self) -> None:
        if self.console:
            check_console(self.console)
        if self.bundle and "://" in self.bundle and not is_web_address(self.bundle):
            raise ValueError("a bundle is a file, or a URL such as https://files.example.com/policy.bundle")
        for key in self.public_keys:
            check_public_key(key)

    @property
    def agent_key(self) -> str:
        """Only ever in the environment, so that a config file can be shared."""
        return os.environ.get(AGENT_KEY, "").strip()

    @property
    def origin(self) -> str:
        """Where bundles come from."""
        return (self.console or "").rstrip("/") or self.bundle or ""

    @property
    def enrolled(self) -> bool:
        return bool(self.bundle or (self.console and self.agent_key))


def check_console(url: str) -> str:
    """Raises ValueError without quoting the URL, which may be a login link."""
    if not is_web_address(url):
        raise ValueError("a console's address is a URL such as https://callgate.example.com:8788")
    if set(url) & set("?#@"):
        raise ValueError("give the console's address alone, not a login link")
    return url


def check_public_key(text: str) -> str:
    if not re.fullmatch(rf"{KEY_PREFIX}[A-Za-z0-9_-]{{43}}", text):
        message = f'a public key is "{KEY_PREFIX}" and 43 characters, as `callgate policy key` prints it'
        raise ValueError(message)
    return text
