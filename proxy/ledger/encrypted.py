"""Ledger entries, each named and encrypted by material that only its own conversation holds."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Any, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from proxy.common.caller import Caller
from proxy.common.errors import ProxyError
from proxy.common.jsontext import dumps, loads
from proxy.dialects.history import is_random
from proxy.store import Store

FORMAT = b"\x01"  # Then a nonce, then JSON under AES-256-GCM.
CACHED_ENTRIES = 1024
CACHED_BYTES = 8192  # A larger entry is not cached.
_NONCE_BYTES = 12
_NAME_BYTES = 20  # A key's first bytes name the entry. Its last 32 encrypt it, and are never stored.

Key = bytes
T = TypeVar("T")


class EncryptedStore:
    """One caller's entries."""

    def __init__(self, store: Store, caller: Caller) -> None:
        self._store = store
        self._credential = caller.credential
        self.scope = caller.agent, caller.team, caller.subject.id

    def id_keys(self, purpose: str, ids: Iterable[str]) -> dict[str, Key]:
        """Keys from random ids. They leave out the credential, so that they outlive a refreshed login."""
        scope = dumps((purpose, *self.scope))
        random_ids = filter(is_random, ids)
        return {each: blake2b(scope + each.encode(errors="replace")).digest() for each in random_ids}

    def key(self, purpose: str, *material: Any) -> Key:
        return blake2b(dumps((purpose, *self.scope, self._credential, material))).digest()

    async def get(self, keys: Iterable[Key]) -> dict[Key, bytes]:
        """The entries that exist, still encrypted."""
        by_name = {key[:_NAME_BYTES]: key for key in keys}
        found = await self._store.ledger.get(list(by_name)) if by_name else {}
        return {by_name[name]: ciphertext for name, ciphertext in found.items()}

    async def put(self, entries: Mapping[Key, Any]) -> None:
        values = {id(value): value for value in entries.values()}  # Encodes each shared value once.
        plain = {identity: dumps(_as_builtins(value)) for identity, value in values.items()}
        rows = {key[:_NAME_BYTES]: encrypt(key, plain[id(value)]) for key, value in entries.items()}
        await self._store.ledger.put(rows)


def _as_builtins(value: Any) -> Any:
    return msgspec.to_builtins(value) if isinstance(value, msgspec.Struct) else value


def encrypt(key: Key, plain: bytes) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return FORMAT + nonce + AESGCM(key[-32:]).encrypt(nonce, plain, FORMAT)


def decrypt(key: Key, ciphertext: bytes, kind: type[T]) -> T:
    """Every later request of a conversation reads the same entries, so callers share what this returns."""
    read = _decrypt_cached if len(ciphertext) < CACHED_BYTES else _decrypt
    value: T = read(key, ciphertext, kind)
    return value


def _decrypt(key: Key, ciphertext: bytes, kind: Any) -> Any:
    version, nonce, payload = ciphertext[:1], ciphertext[1 : 1 + _NONCE_BYTES], ciphertext[1 + _NONCE_BYTES :]
    if version != FORMAT:
        raise _unreadable("was written by a newer callgate")
    try:
        stored = loads(AESGCM(key[-32:]).decrypt(nonce, payload, version))
        value = msgspec.convert(stored, kind)
    except (InvalidTag, ValueError):
        raise _unreadable("is damaged") from None
    # Skipping an unknown field would silently restore less than was stored.
    if isinstance(value, msgspec.Struct) and not stored.keys() <= set(value.__struct_encode_fields__):
        raise _unreadable("has a field that this callgate does not know")
    return value


def _unreadable(cause: str) -> ProxyError:
    message = f"this conversation's ledger entry {cause}. Start a new conversation"
    return ProxyError(500, "ledger_damaged", message, retry=False)


_decrypt_cached: Callable[[Key, bytes, Any], Any] = lru_cache(maxsize=CACHED_ENTRIES)(_decrypt)
