"""An Ollama reply: lines in, one message out. Each call arrives whole."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct

from policy.types import Call, Json
from proxy.common.errors import ProviderError, ProxyError, unreadable
from proxy.common.jsontext import dumps, loads_flagging_duplicates, string
from proxy.dialects.fast_path import DECODE_ERRORS
from proxy.dialects.reply import Piece, Reply
from proxy.dialects.turn import Ending, PendingCall, Text, TextBlock, Turn, read_arguments, token_count
from proxy.dialects.whole_calls import other_fields, refuse_stray_calls


class _Message(Struct, gc=False, forbid_unknown_fields=True):
    role: Literal["assistant"]
    content: str
    thinking: str = ""


class _Line(Struct, gc=False, forbid_unknown_fields=True):
    model: str
    created_at: str
    message: _Message
    done: bool
    remote_model: str = ""
    remote_host: str = ""


_plain_line = msgspec.json.Decoder(_Line).decode


def error_body(failure: ProxyError) -> Json:
    """The shape has no place for a code."""
    if isinstance(failure, ProviderError):
        return {"error": string(failure.error.get("message")) or str(failure)}
    return {"error": f"{failure} ({failure.code})"}


class OllamaReply(Reply):
    _showed_text = False  # In a hidden round.

    def begin(self) -> None:
        super().begin()
        self._answer = self.new_text_block()
        self._thinking = self.new_text_block(side_field="thinking")
        self._is_thinking = False
        self._calls: list[PendingCall] = []
        self._unsent: Json = {}  # What else the message has, such as pictures.
        self._logprobs: list[Any] = []
        self._last: Json = {}  # The line with `done`, without its message.

    def try_fast_path(self, data: bytes) -> Piece | None:
        try:
            line = _plain_line(data)
        except DECODE_ERRORS:
            return None
        text, thinking = line.message.content, line.message.thinking
        if line.done or self.ended or self.is_checked or bool(text) == bool(thinking):
            return None
        if thinking:
            self._thinking.pieces.append(thinking)
        elif (piece := self.take_text(self._answer, text)) is not None:
            return piece
        return self.framing.frame(data) if self.is_live else b""

    def on_event(self, event: Json, data: bytes) -> Iterable[Piece]:
        if event.get("error"):
            raise ProviderError(event["error"])
        has_calls = (event.get("message") or {}).get("tool_calls")
        return self._on_line(loads_flagging_duplicates(data.decode()) if has_calls else event)

    def on_document(self, document: Json) -> Iterable[Piece]:
        if not isinstance(document.get("message"), dict):
            raise unreadable("the body has no message")
        return self._on_line({**document, "done": True})

    def empty_response(self) -> Iterable[Piece]:
        return self._on_line({**self._line(), "done": True, "done_reason": "stop"})

    def _on_line(self, line: Json) -> Iterator[Piece]:
        message = dict(line.pop("message", None) or {})
        calls = message.pop("tool_calls", None) or []
        refuse_stray_calls([line, message])
        for call in calls:
            self.count_part()
            self.held += len(dumps(call))
            self._calls.append(_pending_call(call))
        logprobs = line.pop("logprobs", None) or []  # They spell out the text, and the calls.
        text, thinking = message.pop("content", None) or "", message.pop("thinking", None) or ""
        if not (isinstance(text, str) and isinstance(thinking, str)):
            raise unreadable("a message's content is not text")
        message.pop("role", None)
        if line.get("done"):
            self._last, self.ended = line, True
            line = self._line()
        if thinking and (piece := self.take_text(self._thinking, thinking)) is not None:
            self._is_thinking, thinking = True, ""
            yield piece
        if text and self._is_thinking:
            self._is_thinking = False
            yield Text(self._thinking, "", last=True)
        instead = self.take_text(self._answer, text) if text else None
        if not self.is_live or self.is_checked:
            self._unsent |= message
            self._logprobs += logprobs
        elif (text := text if instead is None else "") or thinking or any(message.values()):
            extras = {"logprobs": logprobs} if logprobs and not calls and instead is None else {}
            yield self._write({**line, **extras, "message": message | _message(text, thinking=thinking)})
        if instead:
            yield instead

    def close_text_blocks(self) -> Iterable[Piece]:
        unfinished = [self._thinking] * self._is_thinking + [self._answer]
        return [Text(text_block, "", last=True) for text_block in unfinished if self.is_checked]

    def end(self, *, aborted: bool = False) -> Turn:
        if not (self.ended or aborted):
            raise unreadable("the stream ended before its last line")
        turn = Turn(self._calls, self.text_blocks, side_texts=self.side_texts, aborted=aborted)
        turn.truncated = self._last.get("done_reason") == "length"
        turn.has_usage = "eval_count" in self._last
        turn.input_tokens = token_count(self._last, "prompt_eval_count")
        turn.output_tokens = token_count(self._last, "eval_count")
        return turn

    def model_turn(self, turn: Turn) -> list[Json]:
        calls = [pending.wire for pending in self._calls]
        return [_message(self._answer.text, thinking=self._thinking.text, tool_calls=calls)]

    def text_event(self, text_block: TextBlock, text: str) -> bytes:
        return self._write(
            self._line(_message("", thinking=text) if text_block.side_field else _message(text))
        )

    def hide(self, turn: Turn) -> None:
        super().hide(turn)
        self._showed_text |= self.is_live and bool(self._answer.shown_text)

    def finish(self, turn: Turn, ending: Ending) -> bytes:
        is_unsent = ending.shows_text and not self.is_live
        text, thinking = (self._answer.shown_text, self._thinking.shown_text) if is_unsent else ("", "")
        if ending.notice:
            follows_text = text or self._showed_text or (self.is_live and self._answer.shown_text)
            text += f"\n\n{ending.notice}" if follows_text else ending.notice
        calls = [_released(pending, index) for index, pending in enumerate(turn.released)]
        message = _message(text, thinking=thinking, tool_calls=calls)
        if ending.shows_text:
            message = self._unsent | message
        last = {**self._line(), **self.total_usage(self._last, "eval_count"), "done": True}
        if ending.interruption:
            last["done_reason"] = "length" if ending.interruption == "length" else "content_filter"
        if self._logprobs and is_unsent and not (turn.is_altered or ending.notice):
            last["logprobs"] = self._logprobs
        if not self.is_stream:
            return dumps({**last, "message": message})
        # As the server does, since some clients take nothing from the last line but its counts.
        rest = self._write(self._line(message)) if message != _message("") else b""
        return rest + self._write(last)

    def _line(self, message: Json | None = None) -> Json:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        head = {"model": self.request.model, "created_at": now}
        return {**head, "message": message or _message(""), "done": False}

    def _write(self, line: Json) -> bytes:
        return self.framing.frame(dumps(line))

    def keepalive(self) -> bytes:
        return self._write(self._line())

    def error_event(self, error: ProxyError) -> bytes:
        return self._write(error_body(error))


def _message(text: str, **fields: Any) -> Json:
    return {"role": "assistant", "content": text} | {key: value for key, value in fields.items() if value}


def _pending_call(sent: Json) -> PendingCall:
    function = sent["function"]
    name = string(function.get("name"))
    arguments, fault = read_arguments(function.get("arguments"))
    call = Call(name or "unnamed", arguments)
    wire = {**other_fields(sent, "function"), "function": {"name": call.tool, "arguments": arguments}}
    return PendingCall("", call, wire, fault or ("" if name else "it names no tool"))


def _released(pending: PendingCall, index: int) -> Json:
    function = {"index": index, "name": pending.call.tool, "arguments": pending.call.arguments}
    return {**pending.wire, "function": function}
