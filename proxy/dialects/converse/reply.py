"""A Converse reply: events in, one message out."""

import re
from base64 import b64decode
from collections.abc import Iterable, Iterator
from typing import Any, cast

from policy.types import Json
from proxy.common.errors import ProviderError, ProxyError, unreadable
from proxy.common.jsontext import dumps, loads_flagging_duplicates, member, string
from proxy.dialects import aws
from proxy.dialects.blocks import BlockReply, State
from proxy.dialects.converse.blocks import BLOBS, OBJECTS, ContentBlock, block_events, kind_of
from proxy.dialects.converse.request import ConverseRequest
from proxy.dialects.converse.stream import PAYLOAD, plain_delta
from proxy.dialects.fast_path import DECODE_ERRORS
from proxy.dialects.reply import Piece, reread
from proxy.dialects.turn import Ending, PendingCall, Text, TextBlock, Turn, token_count

_CUT = ("max_tokens", "model_context_window_exceeded")
_VOIDING = ("guardrail_intervened", "content_filtered", "malformed_model_output", "malformed_tool_use")
_INTERRUPTIONS = {"blocked": "content_filtered", "length": "max_tokens"}
_INPUT_TOKENS = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
_NATIVE = "additionalModelResponseFields"  # Parts of the model's own reply, which may repeat its calls.
_DELTA, _INDEX = "contentBlockDelta", "contentBlockIndex"


class ConverseReply(BlockReply[ContentBlock]):
    def start(self) -> None:
        super().start()
        self._has_started = False  # The agent has its `messageStart`.
        self._reread = 0

    def begin(self) -> None:
        super().begin()
        self._stop: Json = {}
        self._metadata: Json = {}
        self._by_index: dict[Any, ContentBlock] = {}  # By the provider's index.

    def try_fast_path(self, data: bytes) -> Piece | None:
        try:
            event = plain_delta(data).event
            block, delta = self._by_index[event.index], event.delta
        except (*DECODE_ERRORS, KeyError):
            return None
        if block.is_complete:
            return None
        if delta.call and block.kind == "toolUse" and block.state is State.HELD:
            block.add("input", delta.call.input)
            self.held += len(delta.call.input)
            return b""
        if delta.call or block.index != event.index or self.is_checked:
            return None
        if block.text_block and delta.text and not delta.reasoning:
            if (piece := self.take_text(block.text_block, delta.text)) is not None:
                return piece
        elif delta.reasoning and delta.text is None and list(block.pieces) == ["text"]:
            block.add("text", delta.reasoning.text)
        else:
            return None
        return self.framing.frame(data[PAYLOAD], _DELTA)

    def on_event(self, event: Json, data: bytes) -> Iterator[Piece]:
        if event.get("type") == "error":
            raise ProviderError(event["error"])
        if "contentBlockStart" in event and b'"input"' in data:
            event = loads_flagging_duplicates(data.decode())
        ((name, fields),) = event.items()
        yield from self._start_message(fields if name == "messageStart" else {"role": "assistant"})
        if name == _DELTA:
            yield from self._on_delta(fields)
        elif name == "contentBlockStart":
            kind = kind_of(fields["start"])
            yield from self._on_start(fields, kind, fields["start"][kind])
        elif name == "contentBlockStop":
            yield from self._on_stop(self._by_index.get(fields.get(_INDEX)), fields)
        elif name in ("messageStop", "metadata"):
            (self._stop if name == "messageStop" else self._metadata).update(fields)
            self.ended = bool(self._stop and self._metadata)
        elif name.endswith("Exception"):
            raise ProviderError({**fields, "type": name})
        elif name != "messageStart":
            if re.search(rb'toolUse|"input"', dumps(event)):
                raise unreadable(f"an event of unknown type {name!r} may hold a call")
            yield from (self.write(event),) if self.is_stream else ()

    def on_document(self, document: Json) -> Iterator[Piece]:
        content = member(member(document.get("output"), "message"), "content")
        if not isinstance(content, list):
            raise unreadable("the body has no list of content blocks")
        self.ended = True
        self._stop = {key: document[key] for key in ("stopReason", _NATIVE) if key in document}
        self._metadata = {key: value for key, value in document.items() if key not in ("output", *self._stop)}
        yield from self._start_message({"role": "assistant"})
        for index, block in enumerate(content):
            kind = kind_of(block)
            if kind == "text" or (self.is_live and kind != "toolUse"):
                key = "citationsContent" if kind not in block else kind
                for event in block_events({key: block[key]}, index):
                    yield from self.on_event(event, b"")
            else:
                yield from self._on_start({_INDEX: index}, kind, block[kind])
                yield from self._on_stop(self.blocks[-1], {})

    def empty_response(self) -> Iterable[Piece]:
        usage = {"inputTokens": 0, "outputTokens": 0, "totalTokens": 0}
        return self.on_document(
            {"output": {"message": {"content": []}}, "usage": usage, "metrics": {"latencyMs": 0}}
        )

    def _start_message(self, fields: Json) -> Iterator[Piece]:
        if self.is_stream and not self._has_started:
            self._has_started = True
            yield self.write({"messageStart": {**fields, "role": "assistant"}})

    def _on_start(self, fields: Json, kind: str, start: Any) -> Iterator[Piece]:
        yield from self._on_stop(self._by_index.get(fields.get(_INDEX)), {})
        if kind in OBJECTS and not isinstance(start, dict):
            raise unreadable(f"a {kind} block is not a JSON object")
        # Some agents run any call that names a tool of theirs, whatever its type.
        is_hosted = (kind, member(start, "type")) == ("toolUse", "server_tool_use")
        is_hosted = is_hosted and start.get("name") not in cast(ConverseRequest, self.request).own_tools
        block = self._by_index[fields.get(_INDEX)] = self.add(ContentBlock(kind, start, is_hosted=is_hosted))
        if block.state is State.HELD:
            self.held += len(dumps(start))
            return
        if kind == "text":
            block.text_block = self.new_text_block(len(self.sent))
        yield from self.make_way(block)
        if self.open(block) and kind not in ("text", "reasoningContent") and "delta" not in fields:
            self.turn_ids += self.request.block_ids({kind: start})
            yield self.write({"contentBlockStart": {**fields, "start": {kind: start}, _INDEX: block.index}})

    def _on_delta(self, fields: Json) -> Iterator[Piece]:
        delta, block = fields["delta"], self._by_index.get(fields.get(_INDEX))
        kind = kind_of(delta)
        piece = delta.get(kind)
        follows_signature = block and "signature" in block.pieces and not member(piece, "signature")
        if not block or block.kind != kind or block.is_complete or follows_signature:
            # A call whose start is missing has no name, and so is not released.
            yield from self._on_start(fields, kind, {} if kind in OBJECTS else piece)
            block = self.blocks[-1]
        if block.text_block and piece is not None:
            if not isinstance(piece, str):
                raise unreadable("a piece of text is not text")
            if (instead := self.take_text(block.text_block, piece)) is not None:
                yield instead
                return
        elif block.text_block:
            kind, piece = "citation", delta["citation"]
            block.add(kind, piece)
        else:
            self._add_piece(block, piece)
        if block.index is not None:
            yield self.write({_DELTA: {**fields, "delta": {kind: piece}, _INDEX: block.index}})

    def _add_piece(self, block: ContentBlock, piece: Any) -> None:
        if block.kind == "toolResult":
            block.pieces.setdefault("content", []).extend(piece)
            return
        source = member(piece, "source") if block.kind == "image" else piece
        for key in "input", "text", "signature", "redactedContent", "bytes":
            if (text := member(source, key)) is None:
                continue
            if not isinstance(text, str):
                raise unreadable(f"a delta's {key} is not text")
            if key in BLOBS:
                b64decode(text)  # Pieces are joined as bytes, so one that is not base 64 must fail now.
            block.add(key, text)
            if block.state is State.HELD:
                self.held += len(text)
            elif key in ("signature", "redactedContent") and self.is_live:
                self.turn_ids.append(block.joined(key))
                self._reread = reread(self._reread, self.turn_ids[-1])

    def _on_stop(self, block: ContentBlock | None, fields: Json) -> Iterator[Piece]:
        if not block or block.is_complete:
            return
        block.is_complete = True
        if block.text_block and self.is_checked:
            yield Text(block.text_block, "", last=True)
        if self.close(block):
            yield self.write({"contentBlockStop": {**fields, _INDEX: block.index}})

    def close_text_blocks(self) -> Iterator[Piece]:
        for block in self.blocks:
            yield from self._on_stop(block, {})

    def end(self, *, aborted: bool = False) -> Turn:
        reason = string(self._stop.get("stopReason"))
        if not (aborted or reason):
            raise unreadable("it ended without a stop reason")
        turn = self.turn(truncated=reason in _CUT + _VOIDING, aborted=aborted)
        for pending in turn.pending_calls if reason in _VOIDING else ():
            pending.fault = f"the provider ended the turn with {reason}"
        usage = self._metadata.get("usage")
        turn.has_usage = bool(usage)
        turn.input_tokens = sum(token_count(usage, key) for key in _INPUT_TOKENS)
        turn.output_tokens = token_count(usage, "outputTokens")
        return turn

    def model_turn(self, turn: Turn) -> list[Json]:
        content = []
        for block in self.blocks:
            is_blank = block.text_block and not block.text_block.text.strip()  # A history may have none.
            is_refused = block.kind == "reasoningContent" and "deepseek" in self.request.model
            if block.pending and (use := block.pending.wire.get("toolUse")):
                # Bedrock passes on any name that a model makes up, but refuses it in a history.
                content.append({"toolUse": {**use, "name": re.sub(r"(?a)[^\w-]", "_", use["name"])[:64]}})
            elif not (block.pending or is_blank or is_refused):
                content.append(block.whole())
        return [{"role": "assistant", "content": content}] if content else []

    def write(self, event: Json) -> bytes:
        ((name, fields),) = event.items()
        return self.framing.frame(dumps(fields), name)

    def text_event(self, text_block: TextBlock, text: str) -> bytes:
        return self.write({_DELTA: {_INDEX: text_block.place[0], "delta": {"text": text}}})

    def notice_block(self, text: str) -> Json:
        return {"text": text}

    def released_block(self, pending: PendingCall) -> Json:
        return {"toolUse": {**pending.wire["toolUse"], "input": pending.call.arguments}}

    def block_events(self, value: Json, index: int) -> Iterable[Json]:
        return block_events(value, index)

    def end_events(self, block: ContentBlock) -> Iterable[Json]:
        return [{"contentBlockStop": {_INDEX: block.index}}]

    def last_events(self, turn: Turn, ending: Ending, rest: list[Json]) -> Iterable[Json]:
        return [{"messageStop": self._stop_fields(turn, ending)}, {"metadata": self._metadata_fields()}]

    def document(self, turn: Turn, ending: Ending, blocks: list[Json]) -> Json:
        output = {"message": {"role": "assistant", "content": blocks}}
        return {**self._metadata_fields(), "output": output, **self._stop_fields(turn, ending)}

    def _metadata_fields(self) -> Json:
        """A round that was cut short has none, and clients need both keys."""
        usage = self._metadata.get("usage") or dict.fromkeys(
            ("inputTokens", "outputTokens", "totalTokens"), 0
        )
        usage = self.total_usage(usage, "outputTokens", "totalTokens")
        return {"metrics": {"latencyMs": 0}, **self._metadata, "usage": usage}

    def _stop_fields(self, turn: Turn, ending: Ending) -> Json:
        reason = string(self._stop.get("stopReason"))
        if ending.interruption:
            reason = _INTERRUPTIONS[ending.interruption]
        elif not turn.truncated and (turn.released or ending.notice or reason == "tool_use"):
            reason = "tool_use" if turn.released else "end_turn"
        kept = {key: value for key, value in self._stop.items() if key != _NATIVE or not turn.is_altered}
        return {**kept, "stopReason": reason}

    def keepalive(self) -> bytes:
        """Converse has no such event, but AWS's clients skip one that they do not know."""
        return self.write({"ping": {}})

    def error_event(self, error: ProxyError) -> bytes:
        return aws.error_frame(error)
