"""The events that make up nearly all of a stream: a piece of text, or a piece of a call's arguments.

These types admit nothing else. Whatever does not fit them takes its dialect's general path.
"""

from typing import Literal

import msgspec
from msgspec import Struct

DECODE_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)  # What the decoders raise.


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
    delta: str
    sequence_number: int | None = None
    content_index: int = 0
    item: None = None
    response: None = None


chat_chunk = msgspec.json.Decoder(ChatChunk).decode
messages_delta = msgspec.json.Decoder(MessagesDelta).decode
responses_delta = msgspec.json.Decoder(ResponsesDelta).decode
