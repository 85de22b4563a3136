"""A Messages reply: events in, one message out."""

import secrets
from collections.abc import Iterable, Iterator
from typing import Any

from policy.types import Call, Json
from proxy.common.errors import ProviderError, ProxyError, unreadable
from proxy.common.jsontext import dumps, loads_flagging_duplicates, member, objects, string
from proxy.dialects.fast_path import DECODE_ERRORS, messages_delta
from proxy.dialects.messages.blocks import DELTAS, HOSTED, Block, block_events, input_block
from proxy.dialects.messages.errors import error_body
from proxy.dialects.messages.request import block_anchor
from proxy.dialects.reply import Interruption, Piece, Reply, reread
from proxy.dialects.sse import named_event
from proxy.dialects.turn import PendingCall, Text, TextBlock, Turn, token_count

_CUT = ("max_tokens", "model_context_window_exceeded", "server_timeout")
_VOIDING = ("refusal", "schema_enforcement_failed")  # The provider itself says not to run the calls.
_INTERRUPTIONS = {"blocked": "refusal", "length": "max_tokens"}
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_NOT_IN_DELTA = ("id", "type", "role", "model", "content", "incomplete_content", "usage")


class MessagesReply(Reply):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._started = False
        self._next_index = self._reread = 0

    def begin(self) -> None:
        super().begin()
        self._message: Json = {}
        self._closing: Json = {}  # The `message_delta` event.
        self._stop: Json = {"type": "message_stop"}
        self._usage: Json = {}
        self._blocks: list[Block] = []
        self._by_index: dict[Any, Block] = {}
        self._newest: dict[str, Block] = {}  # By the key of each kind of delta that it can take.
        self._pending_calls: dict[Block, PendingCall] = {}

    def try_fast_path(self, data: bytes) -> Piece | None:
        try:
            event = messages_delta(data)
            block, delta = self._by_index[event.index], event.delta
        except (*DECODE_ERRORS, KeyError):
            return None
        if block.is_held and delta.type == "input_json_delta" and delta.partial_json:
            block.pieces.setdefault("partial_json", []).append(delta.partial_json)
            self.held += len(delta.partial_json)
            return b""
        if block.closed or block.index != event.index or self.filtered:
            return None
        if block.text_block and delta.type == "text_delta" and delta.text:
            block.text_block.pieces.append(delta.text)
        elif block.kind == "thinking" and delta.type == "thinking_delta" and delta.thinking:
            block.pieces.setdefault("thinking", []).append(delta.thinking)
        else:
            return None
        return b"event: content_block_delta\ndata: %b\n\n" % data

    def on_event(self, event: Json, data: bytes) -> Iterable[Piece]:
        kind = event.get("type")
        if kind == "content_block_delta":
            return self._take_delta(event, data)
        if kind == "error":
            raise ProviderError(event.get("error") or event)
        if kind in ("message_start", "content_block_start") and b'"input"' in data:
            event = loads_flagging_duplicates(data.decode())  # Only this parser tells of duplicate keys.
        if kind == "message_start":
            return self._take_message(event)
        if kind == "content_block_start":
            return self._open(event)
        if kind == "content_block_stop":
            block = self._by_index.get(event.get("index"))
            return self._close(block, event) if block else ()
        if kind == "message_delta":
            delta = self._closing.get("delta", {})
            delta |= event["delta"].items()
            self._closing = {**event, "delta": delta}
            self._usage |= {
                key: value for key, value in (event.get("usage") or {}).items() if value is not None
            }
        elif kind == "message_stop":
            self._stop = event
            self.ended = True
        elif not isinstance(kind, str) or any(mark in data for mark in (b"tool_use", b"_call", b'"input"')):
            raise unreadable(f"an event of unknown type {kind!r} may hold a call")
        elif self.streamed:
            return (named_event(kind, data),)
        return ()

    def on_document(self, document: Json) -> Iterable[Piece]:
        if not isinstance(document.get("content"), list):
            raise unreadable("the body has no list of content blocks")
        self.ended = True
        self._closing = {"delta": {key: value for key, value in document.items() if key not in _NOT_IN_DELTA}}
        return self._take_message({"message": document})

    def empty_response(self) -> Iterable[Piece]:
        head = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant"}
        usage = {"input_tokens": 0, "output_tokens": 0}
        return self.on_document(
            {**head, "model": self.request.model, "content": [], "stop_sequence": None, "usage": usage}
        )

    def _take_message(self, event: Json) -> Iterator[Piece]:
        self._message = message = event["message"]
        if message.get("incomplete_content"):
            message["incomplete_content"] = self._without_unread(message["incomplete_content"])
        self._usage = dict(message.get("usage") or {})
        if not self._started:
            self.id = string(message.get("id"))
            if self.streamed:
                self._started = True
                opening: Json = {**message, "content": [], "stop_reason": None}
                yield _event({**event, "type": "message_start", "message": opening})
        for index, content in enumerate(message.get("content") or ()):
            yield from self._open({"content_block": content, "index": index})
            yield from self._close(self._blocks[-1], {})

    def _without_unread(self, unfinished: Any) -> list[Json]:
        """Of the blocks that the provider left unfinished, those with no call and no text to be checked."""
        shown = ("incomplete_thinking",) if self.checks_text else ("incomplete_thinking", "incomplete_text")
        return [block for block in objects(unfinished) if block.get("type") in shown]

    def _open(self, event: Json) -> Iterator[Piece]:
        start, index = event["content_block"], event.get("index")
        if not self._message:
            raise unreadable("content came before message_start")
        if overlapped := self._by_index.get(index):
            yield from self._close(overlapped, {})
        block = self._by_index[index] = Block(start)
        self._blocks.append(block)
        self.count_part()
        self._newest |= {key: block for key, kinds in DELTAS.values() if block.kind in kinds}
        if block.is_held:
            self.held += len(dumps(start))
            return
        if block.kind == "text":
            block.text_block = self.new_text_block(self._next_index)
        if self.live:
            block.index = self._next_index
            self._next_index += 1
            opening = {**start, "text": ""} if block.text_block else start
            self._note_anchor(block)
            yield _event(
                {**event, "type": "content_block_start", "index": block.index, "content_block": opening}
            )
        if block.text_block and (text := start.get("text")):
            delta = {"type": "text_delta", "text": text}
            yield from self._take_delta({"type": "content_block_delta", "index": index, "delta": delta}, b"")

    def _take_delta(self, event: Json, data: bytes) -> Iterable[Piece]:
        delta, block = event["delta"], self._by_index.get(event.get("index"))
        key, block_kinds = DELTAS.get(delta.get("type"), ("", ()))
        if block is None or (
            key and block.kind not in block_kinds and not (block.is_held and key == "partial_json")
        ):
            # A wrong index: the delta is meant for the newest block that can take it.
            block = self._newest.get(key)
            if block is None:
                raise unreadable(f"a {delta.get('type')} belongs to no block")
        if not key:
            if not block.is_held:
                block.add_other(delta)
        elif not isinstance(piece := delta[key], str):
            raise unreadable(f"a {delta['type']} is not text")
        elif block.text_block:
            block.text_block.pieces.append(piece)
            if self.filtered:
                return (Text(block.text_block, piece),)
        elif piece:
            block.pieces.setdefault(key, []).append(piece)
            if block.is_held:
                self.held += len(piece)
            elif key == "signature" and self.live:
                self._note_anchor(block)
        if block.index is None:
            return ()
        if data and event.get("index") == block.index:
            return (b"event: content_block_delta\ndata: %b\n\n" % data,)
        return (_event({**event, "index": block.index}),)

    def _note_anchor(self, block: Block) -> None:
        if anchor := "".join(block.pieces.get("signature", ())) or block_anchor(block.start):
            self._reread = reread(self._reread, anchor)
            self.anchors.append(anchor)

    def _close(self, block: Block, event: Json) -> Iterator[Piece]:
        if block.closed:
            return
        block.closed = True
        if block.text_block and self.filtered:
            yield Text(block.text_block, "", last=True)
        if block.index is not None:
            yield _event({**event, "type": "content_block_stop", "index": block.index})
        if event.get("incomplete"):
            self._discard(block)

    def _discard(self, block: Block) -> None:
        """Clients drop a block that closes as incomplete, and the next one takes its index."""
        self._blocks.remove(block)
        if block.text_block:
            self.text_blocks.remove(block.text_block)
        if block.index == self._next_index - 1:
            self._next_index -= 1

    def close_text_blocks(self) -> Iterator[Piece]:
        for block in self._blocks:
            yield from self._close(block, {})

    @property
    def _stop_reason(self) -> str:
        return string(member(self._closing.get("delta"), "stop_reason") or self._message.get("stop_reason"))

    def end(self, *, aborted: bool = False) -> Turn:
        reason = self._stop_reason
        if not aborted and not (self._message and (reason or self.ended)):
            raise unreadable("the stream ended before the message did")
        turn = Turn([], self.text_blocks, truncated=reason in _CUT + _VOIDING, aborted=aborted)
        # Where another model took over, the calls of the one before it are void.
        last_fallback = max((at for at, b in enumerate(self._blocks) if b.kind == "fallback"), default=0)
        self._blocks[:last_fallback] = [block for block in self._blocks[:last_fallback] if not block.is_held]
        taken_ids: set[str] = set()
        for block in self._blocks:
            if block.is_held:
                pending = block.pending_call(taken_ids, cut=reason in _CUT and block is self._blocks[-1])
                if reason in _VOIDING:
                    pending.fault = f"the provider ended the turn with {reason}"
                self._pending_calls[block] = pending
                turn.pending_calls.append(pending)
                continue
            turn.reordered |= bool(turn.pending_calls)
            if block.kind in HOSTED:
                turn.hosted.append(Call(string(block.start.get("name")), block.arguments()[0], hosted=True))
        container = member(self._closing.get("delta"), "container") or self._message.get("container")
        if container_id := member(container, "id"):
            self.carried = {"container": container_id}  # Code that made a call is waiting in there.
        turn.has_usage = bool(self._usage)
        turn.input_tokens = sum(token_count(self._usage, key) for key in _INPUT_TOKENS)
        turn.output_tokens = token_count(self._usage, "output_tokens")
        return turn

    def model_turn(self, turn: Turn) -> list[Json]:
        content = []
        for block in self._blocks:
            if block.kind == "tool_use":
                content.append(self._pending_calls[block].wire)
            elif not block.is_held and not (block.text_block and not block.text_block.text.strip()):
                content.append(block.whole())  # Blank text is left out, since history may not have any.
        return [{"role": "assistant", "content": list(map(input_block, content))}] if content else []

    def emit_text(self, text_block: TextBlock, text: str) -> bytes:
        text_block.shown.append(text)
        delta = {"type": "text_delta", "text": text}
        return _event({"type": "content_block_delta", "index": text_block.place[0], "delta": delta})

    def finish(
        self, turn: Turn, notice: str = "", *, show: bool = True, interruption: Interruption = None
    ) -> bytes:
        content = [b.whole(shown=True) for b in self._blocks if show and not self.live and not b.is_held]
        self.anchors += filter(None, map(block_anchor, content))
        if notice:
            content.append({"type": "text", "text": notice})
        released = turn.released
        content += [{**pending.wire, "input": pending.call.arguments} for pending in released]
        reason = self._stop_reason
        if interruption:
            reason = _INTERRUPTIONS[interruption]
        elif not turn.truncated and (released or notice or reason in ("", "tool_use")):
            reason = "tool_use" if released else "end_turn"
        stop = {**self._closing.get("delta", {}), "stop_reason": reason}
        usage = self._usage | {"output_tokens": self.earlier_output_tokens + turn.output_tokens}
        if not self.streamed:
            return dumps({**self._message, **stop, "content": content, "usage": usage})
        if self.rounds > 1:  # These overwrite the first round's, which `message_start` gave.
            usage = dict.fromkeys(_INPUT_TOKENS, 0) | usage
        elif sent := self._closing.get("usage"):
            usage = sent
        unclosed = [block.index for block in self._blocks if block.index is not None and not block.closed]
        events: list[Json] = [{"type": "content_block_stop", "index": index} for index in unclosed]
        for index, block in enumerate(content, self._next_index):
            events += block_events(block, index)
        events += [{**self._closing, "type": "message_delta", "delta": stop, "usage": usage}]
        return b"".join(map(_event, [*events, self._stop]))

    def failed_body(self, failure: ProviderError) -> bytes:
        return dumps(error_body(failure))

    def keepalive(self) -> bytes:
        return _event({"type": "ping"})

    def failure(self, failure: ProxyError) -> bytes:
        return _event(error_body(failure))


def _event(event: Json) -> bytes:
    return named_event(event["type"], dumps(event))
