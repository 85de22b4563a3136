"""The ids of what a provider's reply says that it has stored."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct, field

from policy.types import Json
from proxy.common.jsontext import objects, string
from proxy.dialects.referenced_ids import ITEM, ReferencedIds

_BRANCHES = ("response", "message", "output", "item", "content", "content_block", "delta", "choices")
LAST_EVENT = re.compile(rb'"(?:response\.(?:completed|incomplete|failed)|message_stop)"')
_FILE_KEYS = re.compile(rb'"(?:file_id"|video_id"|audio"|container)|' + LAST_EVENT.pattern)
_ID_KEYS = re.compile(rb'"(?:id"|file_id"|message_stop")')


class CreatedIds(Struct):
    lasting: set[str] = field(default_factory=set)
    transient: set[str] = field(default_factory=set)  # Responses and their items.

    def add_files(self, value: Any) -> None:
        """What the provider's own tools made. Echoes of the request and a model's arguments do not count."""
        for node in objects(value if isinstance(value, list) else [value]):
            holders = objects([node.get("container"), node.get("audio")])
            own = [node.get("file_id"), node.get("video_id"), node.get("container_id")]
            self._add(*own, *(holder.get("id") for holder in holders))
            for branch in (*_BRANCHES, "environment"):
                if branch in node:
                    self.add_files(node[branch])

    def add_response(self, document: Json) -> None:
        """A whole reply, or one event of a stream."""
        response = next(iter(objects([document.get("response"), document.get("message"), document])))
        items = objects(response.get("output")) + objects([document.get("item")])
        self.transient.update(filter(None, [string(response.get("id"))]))
        self.transient.update(ITEM + name for item in items if (name := string(item.get("id"))))

    def add_resource(self, document: Json) -> None:
        """The answer to an upload or the like."""
        files = [file.get("id") for file in objects([document.get("file")])]
        results = document.get("result_files")
        self._add(document.get("id"), document.get("fine_tuned_model"), *files)
        self._add(*(results if isinstance(results, list) else ()))

    def _add(self, *ids: Any) -> None:
        self.lasting.update(filter(None, map(string, ids)))


class IdScan(NamedTuple):
    """How to find the ids in a reply's document or events."""

    readers: list[Callable[[CreatedIds, Json], None]]
    prefilter: re.Pattern[bytes]  # Only a document or event that this is found in is parsed.


RESOURCE_SCAN = IdScan([CreatedIds.add_resource], re.compile(b""))


def scan_reply(referenced: ReferencedIds, *, is_stored: bool = False) -> IdScan | None:
    """For a model's reply. None if the request cannot make the provider store anything."""
    files: list[Callable[[CreatedIds, Json], None]] = (
        [CreatedIds.add_files] if referenced.may_make_files else []
    )
    if is_stored or referenced.has_thread:
        return IdScan([CreatedIds.add_response, *files], _ID_KEYS)
    return IdScan(files, _FILE_KEYS) if files else None


def scan_stored_reply(referenced: ReferencedIds) -> IdScan | None:
    """For an API that keeps each reply unless the request says not to."""
    return scan_reply(referenced, is_stored=referenced.is_stored)
