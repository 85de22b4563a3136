"""The two chunks that make up nearly all of a stream: a piece of text, and a piece of arguments.

These types admit nothing else. Whatever does not fit them takes the general path in `reply.py`.
"""

from typing import Literal

import msgspec
from msgspec import Struct


class _Function(Struct, gc=False, forbid_unknown_fields=True):
    arguments: str
    name: Literal[""] | None = None


class _Fragment(Struct, gc=False, forbid_unknown_fields=True):
    index: int
    function: _Function
    id: Literal[""] | None = None
    type: Literal["function"] | None = None


class _Delta(Struct, gc=False, forbid_unknown_fields=True):
    content: str | None = None
    reasoning_content: str | None = None
    tool_calls: tuple[_Fragment] | None = None
    role: None = None
    refusal: None = None


class _Choice(Struct, gc=False):
    index: Literal[0]
    delta: _Delta
    finish_reason: None = None
    message: None = None


class RoutineChunk(Struct, gc=False):
    id: str
    object: Literal["chat.completion.chunk"]
    choices: tuple[_Choice]
    usage: None = None
    error: None = None


decode_routine = msgspec.json.Decoder(RoutineChunk).decode
