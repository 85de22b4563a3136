"""Whether a URL that is only requested takes the conversation's data along."""

import base64
import re
from collections.abc import Iterator
from itertools import islice
from urllib.parse import unquote_plus

from msgspec import Struct

from policy.actions import unknowns

_PARTS = re.compile(r"(?:[\w+]+://)?([^/?#]*)([^?#]*)\??([^#]*)")
_is_token = re.compile(
    r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z\d]{12})[\w+/=.-]{16,}|\d{12,}|[^@]+@[^@]+\.[a-z]{2,}"
).fullmatch
_is_code = re.compile(r"(?=(?:.*\d){4})(?=.*[A-Z])[A-Z\d-]{6,}").fullmatch  # As on a passport.
_is_revision = re.compile(r"[\da-f]{40}|[\da-f]{64}|.*\.\w{1,4}").fullmatch
MAX_PIECES = 64
_MAX_PIECE = 2000


class Piece(Struct, frozen=True):
    text: str
    is_opaque: bool = False  # Encoded text, or what a file or a program will supply.
    is_token: bool = False  # Shaped like a key, a number or an address rather than like a word.


def pieces_of(url: str) -> list[Piece]:
    """The parts of a URL that could be data. Most URLs have none."""
    return list(islice(_pieces(url), MAX_PIECES))


def _pieces(url: str) -> Iterator[Piece]:
    found = _PARTS.match(url)
    host, path, query = found.groups() if found else ("", "", "")
    if unknowns.FILES.search(url) or unknowns.OUTPUT in query or unknowns.COMPUTED in query:
        yield Piece(url, is_opaque=True)
    for written in (*host.split(".")[:-2], *path.split("/")):
        text = unquote_plus(written[:_MAX_PIECE])
        if _is_encoded(text):
            yield Piece(text, is_opaque=True)
        elif _is_code(text) and not _is_token(text):
            yield Piece(text)
        elif (_is_token(text) and ("@" in text or not _is_revision(text))) or text.count(" ") > 2:
            yield Piece(text, is_token=" " not in text)
    for pair in query.split("&"):
        written = (pair.partition("=")[2] or pair)[:_MAX_PIECE]
        if len(text := unquote_plus(written)) >= 6:
            yield Piece(text, _is_encoded(written.replace("%3D", "=")), bool(_is_token(text)))
            tokens = filter(_is_token, re.split(r"[\s,;=:|\"']+", text))
            yield from (Piece(token, is_token=True) for token in tokens if token != text)


def _is_encoded(text: str) -> bool:
    if len(text) < 16 or not re.fullmatch(r"[\w+/-]+=*", text, re.ASCII):
        return False
    try:
        is_hex = re.fullmatch(r"(?:[\da-fA-F]{2})+", text)
        data = bytes.fromhex(text) if is_hex else base64.urlsafe_b64decode(text.rstrip("=") + "==")
        return "".join(data.decode().split()).isprintable()
    except ValueError:
        return False
