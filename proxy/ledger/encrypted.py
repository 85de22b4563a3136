"""Ledger entries, each named and encrypted by material that only its own conversation holds."""

import asyncio
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from proxy.common.caller import Caller
from proxy.common.errors import ProxyError
from proxy.common.jsontext import dumps, loads
from proxy.dialects.history import is_random
from proxy.store import Store

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

# A row's first byte. A nonce follows, and then under AES-256-GCM:
PLAIN = b"\x01"  # JSON,
COMPRESSED = b"\x02"  # JSON in a Zstandard frame,
LINK = b"\x03"  # or the key of a base, and then a frame with the difference from it, if there is any.

SMALL_BYTES = 1024  # Up to here a copy under each key costs less than a second query on every later request.
LARGE_BYTES = 8192  # From here, even an entry with one key is a base for the next.
THREAD_BYTES = 1 << 20  # A larger entry is compressed off the event loop.
CACHED_ENTRIES = 1024
CACHED_BYTES = 8192  # A larger entry is not cached.
_NONCE_BYTES = 12
_NAME_BYTES = 20  # A key's first bytes name the entry. Its last 32 encrypt it, and are never stored.
_BASE_KEY_BYTES = _NAME_BYTES + 32

Key = bytes
T = TypeVar("T")


class Sealed(NamedTuple):
    row: bytes
    base: bytes = b""  # The row that it links to.


class Base(NamedTuple):
    """A long text in a row of its own, which never changes.

    A turn is stored under several keys, again as it grows, and in other shapes for other uses. All of
    these link to one base.
    """

    key: Key
    text: bytes


class EncryptedStore:
    """One caller's entries, for one request."""

    def __init__(self, store: Store, caller: Caller) -> None:
        self._store = store
        self._credential = caller.credential
        self.scope = caller.agent, caller.team, caller.subject.id
        self._base: Base | None = None

    def id_keys(self, purpose: str, ids: Iterable[str]) -> dict[str, Key]:
        """Keys from random ids. They leave out the credential, so that they outlive a refreshed login."""
        scope = dumps((purpose, *self.scope))
        random_ids = filter(is_random, ids)
        return {each: blake2b(scope + each.encode(errors="replace")).digest() for each in random_ids}

    def key(self, purpose: str, *material: Any) -> Key:
        return blake2b(dumps((purpose, *self.scope, self._credential, material))).digest()

    async def get(self, keys: Iterable[Key]) -> dict[Key, Sealed]:
        """The entries that exist, still encrypted."""
        rows = await self._rows(keys)
        links = {key: _opened(key, row)[:_BASE_KEY_BYTES] for key, row in rows.items() if row[:1] == LINK}
        bases = await self._rows(links.values()) if links else {}
        found = {key: Sealed(row) for key, row in rows.items() if key not in links}
        # A link may outlast its base by a day, after both have gone unused for a month.
        return found | {key: Sealed(rows[key], bases[base]) for key, base in links.items() if base in bases}

    async def _rows(self, keys: Iterable[Key]) -> dict[Key, bytes]:
        by_name = {key[:_NAME_BYTES]: key for key in keys}
        found = await self._store.ledger.get(list(by_name)) if by_name else {}
        return {by_name[name]: ciphertext for name, ciphertext in found.items()}

    async def put(self, entries: Mapping[Key, Any]) -> None:
        keys_by_value: defaultdict[int, list[Key]] = defaultdict(list)
        for key, value in entries.items():
            keys_by_value[id(value)].append(key)
        texts = [(dumps(_as_builtins(entries[keys[0]])), keys) for keys in keys_by_value.values()]
        if sum(len(text) for text, _ in texts) + len(self._base.text if self._base else b"") > THREAD_BYTES:
            rows, base = await asyncio.to_thread(_rows_for, texts, self._base)
        else:
            rows, base = _rows_for(texts, self._base)
        await self._store.ledger.put({key[:_NAME_BYTES]: row for key, row in rows.items()})
        self._base = base


def _as_builtins(value: Any) -> Any:
    return msgspec.to_builtins(value) if isinstance(value, msgspec.Struct) else value


def _rows_for(
    texts: list[tuple[bytes, list[Key]]], base: Base | None
) -> tuple[dict[Key, bytes], Base | None]:
    """The rows that hold each text under its keys, and the base for later texts."""
    rows: dict[Key, bytes] = {}
    for text, keys in sorted(texts, key=lambda each: -len(each[0])):  # The longest makes the best base.
        form, payload = (COMPRESSED, _compressed(text)) if len(text) > SMALL_BYTES else (PLAIN, text)
        if len(payload) > (SMALL_BYTES if len(keys) > 1 else LARGE_BYTES):
            if base and 2 * len(keys) * len(difference := _compressed(text, base.text)) < len(payload):
                form, payload = LINK, base.key + difference
            else:
                base = Base(os.urandom(_BASE_KEY_BYTES), text)
                rows[base.key] = encrypt(base.key, payload, form)
                form, payload = LINK, base.key
        rows |= {key: encrypt(key, payload, form) for key in keys}
    return rows, base


def _compressed(text: bytes, after: bytes = b"") -> bytes:
    # A text holds a call's arguments twice, and they may be megabytes apart.
    options: dict[int, int] = {zstd.CompressionParameter.enable_long_distance_matching: 1}
    return zstd.compress(text, options=options, zstd_dict=_prefix(after) if after else None)


def _prefix(text: bytes) -> tuple[zstd.ZstdDict, int]:
    return zstd.ZstdDict(text, is_raw=True).as_prefix


def encrypt(key: Key, payload: bytes, form: bytes = PLAIN) -> bytes:
    nonce = os.urandom(_NONCE_BYTES)
    return form + nonce + AESGCM(key[-32:]).encrypt(nonce, payload, form)


def decrypt(key: Key, sealed: Sealed, kind: type[T]) -> T:
    """Every later request of a conversation reads the same entries, so callers share what this returns."""
    if len(sealed.row) + len(sealed.base) < CACHED_BYTES:
        with suppress(_TooLargeToCache):
            cached: T = _decrypt_cached(key, sealed, kind)
            return cached
    value: T = _parsed(_text(key, *sealed), kind)
    return value


class _TooLargeToCache(Exception):
    """A short row can hold a long text."""


def _decrypt_short(key: Key, sealed: Sealed, kind: Any) -> Any:
    if len(text := _text(key, *sealed)) >= CACHED_BYTES:
        raise _TooLargeToCache
    return _parsed(text, kind)


_decrypt_cached: Callable[[Key, Sealed, Any], Any] = lru_cache(CACHED_ENTRIES)(_decrypt_short)


def _text(key: Key, row: bytes, base_row: bytes = b"") -> bytes:
    payload = _opened(key, row)
    if row[:1] == LINK:
        base, difference = _text(payload[:_BASE_KEY_BYTES], base_row), payload[_BASE_KEY_BYTES:]
        return zstd.decompress(difference, _prefix(base)) if difference else base
    return zstd.decompress(payload) if row[:1] == COMPRESSED else payload


def _opened(key: Key, row: bytes) -> bytes:
    form, nonce, ciphertext = row[:1], row[1 : 1 + _NONCE_BYTES], row[1 + _NONCE_BYTES :]
    if form not in (PLAIN, COMPRESSED, LINK):
        raise _unreadable("was written by a newer callgate")
    try:
        return AESGCM(key[-32:]).decrypt(nonce, ciphertext, form)
    except (InvalidTag, ValueError):
        raise _unreadable("is damaged") from None


def _parsed(text: bytes, kind: Any) -> Any:
    try:
        stored = loads(text)
        value = msgspec.convert(stored, kind)
    except ValueError:
        raise _unreadable("is damaged") from None
    # Skipping an unknown field would silently restore less than was stored.
    if isinstance(value, msgspec.Struct) and not stored.keys() <= set(value.__struct_encode_fields__):
        raise _unreadable("has a field that this callgate does not know")
    return value


def _unreadable(cause: str) -> ProxyError:
    message = f"this conversation's ledger entry {cause}. Start a new conversation"
    return ProxyError(500, "ledger_damaged", message, retry=False)
