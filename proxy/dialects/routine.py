"""The events that make up nearly all of a stream: a piece of text, or a piece of a call's arguments.

These types admit nothing else. Whatever does not fit them takes its dialect's general path.
"""

from typing import Literal

import msgspec
import orjson
from msgspec import Struct

NOT_ROUTINE = (msgspec.DecodeError, ValueError, RecursionError)  # What the decoders raise.


class _Function(Struct, gc=False, forbid_unknown_fields=True):
    arguments: str
    name: Literal[""] | None = None


class _Fragment(Struct, gc=False, forbid_unknown_fields=True):
    index: int
    function: _Function
    id: Literal[""] | None = None
    type: Literal["function"] | None = None


class _ChatDelta(Struct, gc=False, forbid_unknown_fields=True):
    content: str | None = None
    reasoning_content: str | None = None
    tool_calls: tuple[_Fragment] | None = None
    role: None = None
    refusal: None = None


class _Choice(Struct, gc=False):
    index: Literal[0]
    delta: _ChatDelta
    finish_reason: None = None
    message: None = None


class ChatChunk(Struct, gc=False):
    id: str
    object: Literal["chat.completion.chunk"]
    choices: tuple[_Choice]
    usage: None = None
    error: None = None


class _BlockDelta(Struct, gc=False, forbid_unknown_fields=True):
    type: Literal["text_delta", "thinking_delta", "input_json_delta"]
    text: str = ""
    thinking: str = ""
    partial_json: str = ""


class MessagesDelta(Struct, gc=False):
    type: Literal["content_block_delta"]
    index: int
    delta: _BlockDelta


class ResponsesDelta(Struct, gc=False):
    type: Literal[
        "response.output_text.delta",
        "response.reasoning_summary_text.delta",
        "response.function_call_arguments.delta",
        "response.custom_tool_call_input.delta",
    ]
    item_id: str
    output_index: int
    sequence_number: int
    delta: str
    content_index: int = 0
    item: None = None
    response: None = None


chat_chunk = msgspec.json.Decoder(ChatChunk).decode
messages_delta = msgspec.json.Decoder(MessagesDelta).decode
responses_delta = msgspec.json.Decoder(ResponsesDelta).decode
_strings = msgspec.json.Decoder(list[str]).decode


def repeated_pieces(payloads: list[bytes], key: bytes, first_piece: str) -> list[str] | None:
    """The string under `key` in each event, if the events differ in nothing else. Parses only those."""
    head, member, rest = payloads[0].partition(b'"%b":' % key)
    literal = orjson.dumps(first_piece)
    if not rest.startswith(literal) or member in rest:
        return None
    head, tail = head + member + b'"', rest[len(literal) - 1 :]
    if not (payloads[-1].startswith(head) and payloads[-1].endswith(tail)):
        return None
    # A newline stays wherever two events do not meet in just this way, and no JSON string can hold one.
    inner = b"\n".join(payloads)[len(head) : -len(tail)].replace(tail + b"\n" + head, b'","')
    try:
        pieces = _strings(b'["%b"]' % inner)
    except NOT_ROUTINE:
        return None
    return pieces if len(pieces) == len(payloads) and b"\n" not in inner else None
