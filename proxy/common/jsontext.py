"""JSON that loses nothing: big integers stay exact, and lone surrogates survive a round trip."""

import json
from collections.abc import Iterator
from random import randrange
from typing import Any

import msgspec
import orjson

from policy.pacing import checkpoint
from policy.types import Json

# A value of two bytes takes up to a hundred in memory, and no other stream moves while it is parsed.
MAX_VALUES = 4_000_000  # Log probabilities bring 170 for each token.
PIECE_BYTES = 256 << 10
_SAMPLED_FROM = 16 << 10
_BYTES_A_MARK = 32  # A value has two or three marks of punctuation.

# The fast libraries refuse lone surrogates, which agents make by cutting text; orjson also
# cannot write integers past 64 bits. The standard library takes over for those documents.
_decode, _encode = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[{,:'))


def loads(data: bytes | str | msgspec.Raw) -> Any:
    """Raises ValueError for what is not JSON."""
    if len(data) > MAX_VALUES:
        check_values(data)
    try:
        try:
            return _decode(data)
        except (msgspec.DecodeError, UnicodeError):
            return json.loads(data if isinstance(data, str) else bytes(data), parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def check_values(data: bytes | str | msgspec.Raw, limit: int = MAX_VALUES) -> None:
    """Raises ValueError if a text has over `limit` values, keys included, without parsing it."""
    raw = memoryview(data.encode(errors="replace") if isinstance(data, str) else data)
    marks, unread = 0, len(raw)
    for piece in _pieces(raw):
        if marks + unread // 2 < limit:  # A value takes at least two bytes.
            return
        marks, unread = marks + len(piece.translate(None, _NOT_STRUCTURE)), unread - len(piece)
    if marks <= limit:
        return
    # That count includes punctuation inside strings. Count again, outside them only.
    quotes, values, escape = 0, 0, b""
    for piece in _pieces(raw):
        plain = (escape + piece).replace(b"\\\\", b"")
        escape = b"\\" * plain.endswith(b"\\")
        runs = plain.replace(b'\\"', b"").translate(None, _NOT_STRUCTURE).split(b'"')
        values += sum(map(len, runs[quotes % 2 :: 2]))
        quotes += len(runs) - 1
        if quotes > 2 * limit or values > limit:
            raise ValueError(f"it is over the limit of {limit:,} values")


def _pieces(raw: memoryview) -> Iterator[bytes]:
    """Other threads can run between them."""
    for at in range(0, len(raw), PIECE_BYTES):
        checkpoint()
        yield bytes(raw[at : at + PIECE_BYTES])


def parsed_size(data: bytes | msgspec.Raw) -> int:
    """Roughly the memory that a text takes once parsed. Its values are counted in a sample."""
    size = len(data)
    if size < _SAMPLED_FROM:
        return 3 * size
    stride = size >> 10 | 1
    sample = bytes(memoryview(data)[randrange(stride) :: stride])
    # Python stores a string in 1, 2 or 4 bytes a character, by the widest one in it.
    has_emoji = size > PIECE_BYTES and type(data) is bytes and b"\xf0" in data
    width = 4 if has_emoji else 1 if sample.isascii() else 2
    return width * size + _BYTES_A_MARK * stride * len(sample.translate(None, _NOT_STRUCTURE))


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError:
        return json.dumps(value, separators=(",", ":")).encode()


def to_json(value: Any) -> bytes:
    """Like `dumps`, for a value that may hold structs, or `msgspec.Raw` parts to be copied as they are."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(value, separators=(",", ":"), default=_plain).encode()


def _plain(value: msgspec.Struct | msgspec.Raw) -> Any:
    return loads(value) if isinstance(value, msgspec.Raw) else msgspec.structs.asdict(value)


class DuplicateKeyObject(dict[str, Any]):
    """An object that named a key twice. Parsers disagree on which value counts."""


def loads_flagging_duplicates(text: str) -> Any:
    """Like `loads`, but an object with a duplicate key comes back as `DuplicateKeyObject`."""
    if len(text) > MAX_VALUES:
        check_values(text)
    try:
        value = _decode(text)
        checkpoint()
        if orjson.dumps(value) == text.encode():  # Nothing was dropped, so no key came twice.
            return value
    except (ValueError, TypeError, RecursionError):
        pass
    checkpoint()
    try:
        return _duplicate_decoder.decode(text)
    except RecursionError:
        raise ValueError("nested too deeply") from None


def _flag_duplicates(pairs: list[tuple[str, Any]]) -> Json:
    members = dict(pairs)
    return members if len(members) == len(pairs) else DuplicateKeyObject(members)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_duplicate_decoder = json.JSONDecoder(object_pairs_hook=_flag_duplicates, parse_constant=_refuse_constant)


def objects(value: Any) -> list[Json]:
    """The objects in `value`, or none if `value` is not a list."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def member(value: Any, key: str) -> Any:
    """`value[key]`, or None if `value` is not an object or lacks `key`."""
    return value.get(key) if isinstance(value, dict) else None


def string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def replaced(document: Any, path: tuple[str | int, ...], value: Any) -> Any:
    """A copy of `document` with `value` at `path`. Only the containers along `path` are copied."""
    if not path:
        return value
    copy = document.copy()
    copy[path[0]] = replaced(document[path[0]], path[1:], value)
    return copy
