"""The models and the stored resources that a request to OpenAI or Anthropic names.

A request is read by a typed decoder that skips all else and calls back for each mention. So a long history
costs little, and an escaped key hides nothing.
"""

import json
import re
from email.parser import BytesHeaderParser
from email.utils import collapse_rfc2231_value
from itertools import product
from typing import Any

import msgspec
from msgspec import Struct, field

from proxy.common.errors import ProxyError
from proxy.common.jsontext import loads, string

ITEM = "item "  # Starts the name of a response's item, as callers may choose those ids themselves.
MAX_FORM_PARTS = 1000
_ID_KEY = re.compile(r"id|(file|container|skill|video|continuation)_ids?")
_AGENTS_TOOLS = {None, "function", "custom"}  # The provider does not run these, so they store nothing there.


class _Ids:
    """An id, a list of them, or an object with ids in it."""


class _Holder:
    """Text that names nothing, or objects with ids in them."""


class _Models:
    """A model's name, a list of them, or objects that have one."""


_PLACEHOLDERS: dict[type, object] = {kind: kind() for kind in (_Ids, _Holder, _Models)}


class _Part(Struct, gc=False):
    """Any level of a history. What a model or a tool wrote (`input`, `arguments`) is not looked into."""

    content: "_Parts" = None
    output: "_Parts" = None
    source: "_Parts" = None
    file: "_Parts" = None
    file_id: _Ids | None = None
    video_id: _Ids | None = None
    container_id: _Ids | None = None
    audio: _Holder | None = None
    environment: _Holder | None = None
    tools: "_Tools" = None
    tool: "_Tools" = None
    tool_changes: "_Tools" = None


class _Tool(_Part, gc=False):
    type: str | None = None
    model: _Models | None = None
    container: _Ids | None = None
    vector_store_ids: _Ids | None = None
    tunnel_id: _Ids | None = None
    input_image_mask: _Holder | None = None
    add: "_Tools" = None
    replace: "_Tools" = None
    definition: "_Tools" = None


class _Item(_Part, gc=False):
    type: str | None = None
    role: str | None = None
    id: str | None = None
    approval_request_id: str | None = None


_Plain = str | float | bool | None
_Parts = _Part | list[_Part | list[Any] | _Plain] | _Plain
_Tools = _Tool | list[_Tool | _Plain] | _Plain
_Items = _Item | list[_Item | list[Any] | _Plain] | _Plain


class _Top(_Part, gc=False):
    messages: _Parts = None
    system: _Parts = None
    input: _Items = None
    items: _Items = None
    store: Any = None
    thread: Any = None


_TOP_FIELDS = {
    _Ids: "previous_response_id conversation container file_ids training_file validation_file input_file_id "
    "video previous_request_id user_profile_id",
    _Holder: "prompt voice images mask input_reference characters files skills background_options",
    # Servers written in Go read keys in any letter case.
    _Models: " ".join(["models", "fallbacks", *map("".join, product(*zip("model", "MODEL", strict=True)))]),
}
_Body: Any = msgspec.defstruct(
    "_Body",
    [(name, kind | None, None) for kind, names in _TOP_FIELDS.items() for name in names.split()],
    bases=(_Top,),
    module=__name__,
)


class ReferencedIds(Struct):
    models: list[str] = field(default_factory=list)
    ids: set[str] = field(default_factory=set)  # Each must be the caller's.
    item_ids: set[str] = field(default_factory=set)  # Of whole items. None may be another team's.
    is_stored: bool = True  # False if the request tells the provider not to keep its response.
    has_thread: bool = False
    may_make_files: bool = False

    def add(self, kind: type, value: Any) -> object:
        if kind is _Models:
            for entry in value if isinstance(value, list) else [value]:
                self.models.append(str(entry.get("model") if isinstance(entry, dict) else entry))
        else:
            self._collect(value, is_id=kind is _Ids)
        return _PLACEHOLDERS[kind]

    def _collect(self, value: Any, *, is_id: bool) -> None:
        if isinstance(value, dict):
            for key, member in value.items():
                is_built_in = key == "skill_id" and not string(member).startswith("skill")
                self._collect(member, is_id=bool(_ID_KEY.fullmatch(key)) and not is_built_in)
        elif isinstance(value, list):
            for member in value:
                self._collect(member, is_id=is_id)
        elif is_id and value not in (None, "", "auto"):
            self.ids.add(str(value))


NOTHING = ReferencedIds()


def referenced_in(body: bytes, content_type: str) -> ReferencedIds:
    if not body:
        return NOTHING
    try:
        if "multipart/" in content_type.lower():
            return _in_form(body, content_type)
        if "urlencoded" in content_type.lower() and re.search(rb"&[\w%\[\]]+=", body):  # curl's default.
            raise ValueError("it could be read as a form. Send Content-Type: application/json")
        try:
            return _in_json(body)
        except (msgspec.DecodeError, UnicodeError):  # Lone surrogates stop the fast decoder.
            return _in_json(json.dumps(loads(body), ensure_ascii=False).encode(errors="replace"))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        message = f"the request cannot be checked for the models and files that it names: {error}"
        raise ProxyError(400, "invalid_request", message) from None


def _in_json(body: bytes) -> ReferencedIds:
    found = ReferencedIds()
    top = msgspec.json.decode(body, type=_Body, dec_hook=found.add)
    for items in top.input, top.items:
        for item in items if type(items) is list else [items]:
            if type(item) is _Item and (name := item.id or item.approval_request_id):
                only_points = item.type == "item_reference" or not (item.type or item.role)
                (found.ids if only_points else found.item_ids).add(ITEM + name)
    if isinstance(top.thread, dict):
        found.has_thread = True
        found.add(_Ids, top.thread.get("previous_message_id"))
    tools = [tool.type for tool in top.tools if type(tool) is _Tool] if type(top.tools) is list else []
    found.may_make_files = bool(found.ids or top.audio or top.container or set(tools) - _AGENTS_TOOLS)
    found.is_stored = top.store is not False
    return found


def _in_form(body: bytes, content_type: str) -> ReferencedIds:
    found, parser = ReferencedIds(), BytesHeaderParser()
    boundary = parser.parsebytes(f"Content-Type: {content_type}".encode(errors="replace")).get_boundary()
    preamble, *parts = body.split(f"--{boundary}".encode(errors="replace"), MAX_FORM_PARTS)
    if not boundary or preamble.strip() or content_type.lower().count("boundary=") > 1:
        raise ValueError("it is not the form that its Content-Type says")
    if len(parts) >= MAX_FORM_PARTS:
        raise ValueError(f"it has {MAX_FORM_PARTS} parts or more")
    for part in parts:
        head, *content = re.split(rb"\r?\n\r?\n", part.lstrip(), maxsplit=1)
        headers = parser.parsebytes(head[:8192])
        parameters = headers.get_params([], "Content-Disposition")
        for name in (collapse_rfc2231_value(value) for key, value in parameters if key == "name" and content):
            *_, last = "", *re.findall(r"\w+", name.lower())  # Of a name such as input_reference[file_id].
            may_be_id = last in _TOP_FIELDS[_Ids].split() and not headers.get_filename()
            if may_be_id or _ID_KEY.fullmatch(last) or last == "model":
                value = content[0][:1024].decode(errors="replace").strip()
                found.add(_Models if last == "model" else _Ids, value)
    return found
