"""The models and the stored things that a request names, and the caches that a reply says were made."""

import re
from collections.abc import Iterator
from typing import Any

from policy.types import Json
from proxy.common.errors import ProxyError
from proxy.common.jsontext import DuplicateKeyObject, loads_flagging_duplicates, string
from proxy.dialects.created_ids import CreatedIds, IdScan
from proxy.dialects.gemini.spelling import camel
from proxy.dialects.referenced_ids import ReferencedIds

_ID_KEYS = frozenset(
    {"cachedContent", "fileUri", "fileSearchStoreNames", "datastore", "engine", "ragCorpus", "ragCorpora"}
)
_NOT_READ = frozenset({"functionCall", "functionDeclarations", "response", "generationConfig", "labels"})
# Only a body in which one of these is found is parsed. Apart, they are found far quicker than as one pattern.
_WORDS = (
    b"cachedContent",
    b"cached_content",
    b"fileUri",
    b"file_uri",
    b"fileSearch",
    b"file_search",
    b"retrieval",
)
_PATTERNS = (re.compile(rb'"model"\s*:'), re.compile(rb"\\u00[4-7]"))
_PUBLIC_URL = re.compile(
    r"https://(www\.youtube\.com|youtu\.be)/"
)  # Others may be read with the proxy's key.
_CACHE = re.compile(r"(?:.*/)?cachedContents/([\w-]+)")


def referenced_in(body: bytes, _content_type: str) -> ReferencedIds:
    found = ReferencedIds()
    if not (any(word in body for word in _WORDS) or any(pattern.search(body) for pattern in _PATTERNS)):
        return found
    try:
        for key, value in _mentions(loads_flagging_duplicates(body.decode())):
            if key == "model":
                found.models.append(value.rpartition("models/")[2])
            elif value and not _PUBLIC_URL.match(value):
                found.ids.add(cache[1] if (cache := _CACHE.fullmatch(value)) else value)
    except ValueError as error:
        message = f"the request cannot be checked for the models and files that it names: {error}"
        raise ProxyError(400, "invalid_request", message) from None
    found.may_make_files = bool(found.models)  # A new cache names its model in the body.
    return found


def _mentions(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        members = camel(value)
        if type(value) is DuplicateKeyObject or len(members) < len(value):
            raise ValueError("it names a key twice")
        for name in members.keys() - _NOT_READ:
            yield from _mentions(members[name], name)
    elif isinstance(value, list):
        for each in value:
            yield from _mentions(each, key)
    elif isinstance(value, str) and (key == "model" or key in _ID_KEYS):
        yield key, value


def _add_cache(created: CreatedIds, document: Json) -> None:
    if cache := _CACHE.fullmatch(string(document.get("name"))):
        created.lasting.add(cache[1])


def scan_reply(referenced: ReferencedIds) -> IdScan | None:
    return IdScan([_add_cache], re.compile(rb"cachedContents")) if referenced.may_make_files else None
