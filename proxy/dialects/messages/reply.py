"""A Messages reply: events in, one message out."""

import secrets
from collections.abc import Iterable, Iterator
from typing import Any

from policy.types import Json
from proxy.common.errors import ProviderError, ProxyError, unreadable
from proxy.common.jsontext import dumps, loads_flagging_duplicates, member, objects, string
from proxy.dialects.blocks import BlockReply, State
from proxy.dialects.fast_path import DECODE_ERRORS, messages_delta
from proxy.dialects.messages.blocks import DELTAS, ContentBlock, block_events, input_block
from proxy.dialects.messages.errors import error_body
from proxy.dialects.reply import Piece, reread
from proxy.dialects.turn import Ending, PendingCall, Text, TextBlock, Turn, token_count

_CUT = ("max_tokens", "model_context_window_exceeded", "server_timeout")
_VOIDING = ("refusal", "schema_enforcement_failed")  # The provider itself says not to run the calls.
_INTERRUPTIONS = {"blocked": "refusal", "length": "max_tokens"}
_INPUT_TOKENS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_NOT_IN_DELTA = ("id", "type", "role", "model", "content", "incomplete_content", "usage")


class MessagesReply(BlockReply[ContentBlock]):
    def start(self) -> None:
        super().start()
        self._has_started = False  # The agent has its `message_start`.
        self._reread = 0

    def begin(self) -> None:
        super().begin()
        self._message: Json = {}
        self._closing: Json = {}  # The `message_delta` event.
        self._stop: Json = {"type": "message_stop"}
        self._usage: Json = {}
        self._by_index: dict[Any, ContentBlock] = {}  # By the provider's index.
        self._newest: dict[str, ContentBlock] = {}  # By the key of each kind of delta that it can take.

    def try_fast_path(self, data: bytes) -> Piece | None:
        try:
            event = messages_delta(data)
            block, delta = self._by_index[event.index], event.delta
        except (*DECODE_ERRORS, KeyError):
            return None
        if block.state is State.HELD and delta.type == "input_json_delta" and delta.partial_json:
            block.pieces.setdefault("partial_json", []).append(delta.partial_json)
            self.held += len(delta.partial_json)
            return b""
        if block.is_complete or block.index != event.index or self.is_checked:
            return None
        if block.text_block and delta.type == "text_delta" and delta.text:
            if (piece := self.take_text(block.text_block, delta.text)) is not None:
                return piece
        elif block.kind == "thinking" and delta.type == "thinking_delta" and delta.thinking:
            block.pieces.setdefault("thinking", []).append(delta.thinking)
        else:
            return None
        return self.framing.frame(data, "content_block_delta")

    def on_event(self, event: Json, data: bytes) -> Iterable[Piece]:
        kind = event.get("type")
        if kind in ("message_start", "content_block_start") and b'"input"' in data:
            event = loads_flagging_duplicates(data.decode())
        match kind:
            case "content_block_delta":
                return self._on_delta(event, data)
            case "error":
                raise ProviderError(event.get("error") or event)
            case "message_start":
                return self._on_message(event)
            case "content_block_start":
                return self._on_start(event)
            case "content_block_stop":
                block = self._by_index.get(event.get("index"))
                return self._on_stop(block, event) if block else ()
            case "message_delta":
                self._closing = {**event, "delta": {**self._closing.get("delta", {}), **event["delta"]}}
                counts = (event.get("usage") or {}).items()
                self._usage |= {key: value for key, value in counts if value is not None}
            case "message_stop":
                self._stop, self.ended = event, True
            case str() if not any(sign in data for sign in (b"tool_use", b"_call", b'"input"')):
                return (self.framing.frame(data, kind),) if self.is_stream else ()
            case _:
                raise unreadable(f"an event of unknown type {kind!r} may hold a call")
        return ()

    def on_document(self, document: Json) -> Iterable[Piece]:
        if not isinstance(document.get("content"), list):
            raise unreadable("the body has no list of content blocks")
        self.ended = True
        self._closing = {"delta": {key: value for key, value in document.items() if key not in _NOT_IN_DELTA}}
        return self._on_message({"message": document})

    def empty_response(self) -> Iterable[Piece]:
        head = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant"}
        usage = {"input_tokens": 0, "output_tokens": 0}
        return self.on_document(
            {**head, "model": self.request.model, "content": [], "stop_sequence": None, "usage": usage}
        )

    def _on_message(self, event: Json) -> Iterator[Piece]:
        self._message = message = event["message"]
        if unfinished := objects(message.get("incomplete_content")):
            # These blocks stand beside the content, where neither the policy nor a processor reads them.
            shown = ["incomplete_thinking", *([] if self.has_text_checks else ["incomplete_text"])]
            message["incomplete_content"] = [block for block in unfinished if block.get("type") in shown]
        self._usage = dict(message.get("usage") or {})
        if not self._has_started:
            self.id = string(message.get("id"))
            if self.is_stream:
                self._has_started = True
                opening: Json = {**message, "content": [], "stop_reason": None}
                yield self.write({**event, "type": "message_start", "message": opening})
        for index, content in enumerate(message.get("content") or ()):
            yield from self._on_start({"content_block": content, "index": index})
            yield from self._on_stop(self.blocks[-1], {})

    def _on_start(self, event: Json) -> Iterator[Piece]:
        start, index = event["content_block"], event.get("index")
        if not self._message:
            raise unreadable("content came before message_start")
        if overlapped := self._by_index.get(index):
            yield from self._on_stop(overlapped, {})
        block = self._by_index[index] = self.add(ContentBlock(start))
        self._newest |= {key: block for key, kinds in DELTAS.values() if block.kind in kinds}
        if block.state is State.HELD:
            self.held += len(dumps(start))
            return
        if block.kind == "text":
            block.text_block = self.new_text_block(len(self.sent))
        yield from self.make_way(block)
        if self.open(block):
            self._note_id(block)
            opening = {**start, "text": ""} if block.text_block else start
            yield self.write(
                {**event, "type": "content_block_start", "index": block.index, "content_block": opening}
            )
        if block.text_block and (text := start.get("text")):
            delta = {"type": "text_delta", "text": text}
            yield from self._on_delta({"type": "content_block_delta", "index": index, "delta": delta}, b"")

    def _on_delta(self, event: Json, data: bytes) -> Iterable[Piece]:
        delta = event["delta"]
        key, block = self._block_for(delta.get("type"), event.get("index"))
        if not key:
            if block.state is not State.HELD:
                block.add_other(delta)
        elif not isinstance(piece := delta[key], str):
            raise unreadable(f"a {delta['type']} is not text")
        elif block.text_block:
            if (instead := self.take_text(block.text_block, piece)) is not None:
                return (instead,)
        elif piece:
            block.pieces.setdefault(key, []).append(piece)
            if block.state is State.HELD:
                self.held += len(piece)
            elif key == "signature" and self.is_live:
                self._note_id(block)
        if block.index is None:
            return ()
        if data and event.get("index") == block.index:
            return (self.framing.frame(data, "content_block_delta"),)
        return (self.write({**event, "index": block.index}),)

    def _block_for(self, delta_type: Any, index: Any) -> tuple[str, ContentBlock]:
        """The key under which a delta has its text, and the block that it adds to."""
        key, block_kinds = DELTAS.get(delta_type, ("", ()))
        if block := self._by_index.get(index):
            is_arguments = block.state is State.HELD and key == "partial_json"
            if not key or block.kind in block_kinds or is_arguments:
                return key, block
        if key not in self._newest:
            raise unreadable(f"a {delta_type} belongs to no block")
        return key, self._newest[key]  # Some servers send a wrong index.

    def _note_id(self, block: ContentBlock) -> None:
        signature = "".join(block.pieces.get("signature", ()))
        for turn_id in [signature] if signature else self.request.block_ids(block.start):
            self._reread = reread(self._reread, turn_id)
            self.turn_ids.append(turn_id)

    def _on_stop(self, block: ContentBlock, event: Json) -> Iterator[Piece]:
        if block.is_complete:
            return
        block.is_complete = True
        if block.text_block and self.is_checked:
            yield Text(block.text_block, "", last=True)
        if event.get("incomplete") and self.hold and block.text_block:
            self.hold.unsent.pop(block.text_block, None)
        if self.close(block, may_stay_open=not event.get("incomplete")):
            yield self.write({**event, "type": "content_block_stop", "index": block.index})
        if event.get("incomplete"):
            self._discard(block)

    def _discard(self, block: ContentBlock) -> None:
        """Clients drop a block that closes as incomplete, and the next one takes its index."""
        self.blocks.remove(block)
        if block.text_block:
            self.text_blocks.remove(block.text_block)
        if self.sent[-1:] == [block]:
            self.sent.pop()

    def close_text_blocks(self) -> Iterator[Piece]:
        for block in self.blocks:
            yield from self._on_stop(block, {})

    def _reported(self, key: str) -> Any:
        return member(self._closing.get("delta"), key) or self._message.get(key)

    def end(self, *, aborted: bool = False) -> Turn:
        reason = string(self._reported("stop_reason"))
        if not aborted and not (self._message and (reason or self.ended)):
            raise unreadable("the stream ended before the message did")
        # Where another model took over, the calls of the one before it are void.
        fallback = max((at for at, block in enumerate(self.blocks) if block.kind == "fallback"), default=0)
        self.blocks[:fallback] = [block for block in self.blocks[:fallback] if block.state is not State.HELD]
        turn = self.turn(truncated=reason in _CUT + _VOIDING, aborted=aborted)
        for pending in turn.pending_calls if reason in _VOIDING else ():
            pending.fault = f"the provider ended the turn with {reason}"
        if container_id := member(self._reported("container"), "id"):
            self.carried = {"container": container_id}  # Code that made a call is waiting in there.
        turn.has_usage = bool(self._usage)
        turn.input_tokens, turn.output_tokens = self.tokens_so_far()
        return turn

    def tokens_so_far(self) -> tuple[int, int]:
        usage = self._usage
        return sum(token_count(usage, key) for key in _INPUT_TOKENS), token_count(usage, "output_tokens")

    def model_turn(self, turn: Turn) -> list[Json]:
        content = []
        for block in self.blocks:
            is_blank = block.text_block and not block.text_block.text.strip()  # A history may have none.
            if block.pending and block.kind == "tool_use":
                content.append(block.pending.wire)
            elif not (block.pending or is_blank):
                content.append(input_block(block.whole()))
        return [{"role": "assistant", "content": content}] if content else []

    def write(self, event: Json) -> bytes:
        return self.framing.frame(dumps(event), event["type"])

    def text_event(self, text_block: TextBlock, text: str) -> bytes:
        delta = {"type": "text_delta", "text": text}
        return self.write({"type": "content_block_delta", "index": text_block.place[0], "delta": delta})

    def notice_block(self, text: str) -> Json:
        return {"type": "text", "text": text}

    def released_block(self, pending: PendingCall) -> Json:
        return {**pending.wire, "input": pending.call.arguments}

    def block_events(self, value: Json, index: int) -> Iterable[Json]:
        return block_events(value, index)

    def end_events(self, block: ContentBlock) -> Iterable[Json]:
        return [{"type": "content_block_stop", "index": block.index}]

    def last_events(self, turn: Turn, ending: Ending, rest: list[Json]) -> Iterable[Json]:
        usage = self._total_usage(turn)
        if self.rounds > 1:  # These overwrite the first round's, which `message_start` gave.
            usage = dict.fromkeys(_INPUT_TOKENS, 0) | usage
        elif sent := self._closing.get("usage"):
            usage = sent
        delta = self._stop_fields(turn, ending)
        return [{**self._closing, "type": "message_delta", "delta": delta, "usage": usage}, self.stop_event()]

    def stop_event(self) -> Json:
        return self._stop

    def document(self, turn: Turn, ending: Ending, blocks: list[Json]) -> Json:
        stop = self._stop_fields(turn, ending)
        return {**self._message, **stop, "content": blocks, "usage": self._total_usage(turn)}

    def _total_usage(self, turn: Turn) -> Json:
        return self._usage | {"output_tokens": self.earlier_output_tokens + turn.output_tokens}

    def _stop_fields(self, turn: Turn, ending: Ending) -> Json:
        reason = string(self._reported("stop_reason"))
        if ending.interruption:
            reason = _INTERRUPTIONS[ending.interruption]
        elif not turn.truncated and (turn.released or ending.notice or reason in ("", "tool_use")):
            reason = "tool_use" if turn.released else "end_turn"
        return {**self._closing.get("delta", {}), "stop_reason": reason}

    def keepalive(self) -> bytes:
        return self.write({"type": "ping"})

    def error_event(self, error: ProxyError) -> bytes:
        return self.write(error_body(error))
