"""A Responses reply: events in, one response out."""

import secrets
import time
from collections.abc import Iterable, Iterator
from typing import Any

from policy.types import Json
from proxy.common.errors import ProviderError, ProxyError, unreadable
from proxy.common.jsontext import dumps, loads_flagging_duplicates, member, objects, string
from proxy.dialects.blocks import BlockReply, State
from proxy.dialects.fast_path import DECODE_ERRORS, responses_delta
from proxy.dialects.history import Thread
from proxy.dialects.openai_shared import error_body
from proxy.dialects.reply import Piece
from proxy.dialects.responses.blocks import STREAMED_CALLS, TEXT_KEYS, ItemBlock, item_events, text_part
from proxy.dialects.responses.items import (
    as_judged,
    has_object_arguments,
    input_item,
    is_held,
    item_ids,
    item_kind,
)
from proxy.dialects.responses.request import ResponsesRequest
from proxy.dialects.turn import Ending, PendingCall, Text, TextBlock, Turn, token_count

_OPENING = ("response.created", "response.queued", "response.in_progress")
_CLOSING = ("response.completed", "response.incomplete", "response.failed", "response.done")
_ITEM_EVENTS = ("response.output_item.added", "response.output_item.done")
_LIFECYCLE = frozenset(_OPENING + _ITEM_EVENTS + _CLOSING)
_INTERRUPTIONS = {"blocked": "content_filter", "length": "max_output_tokens"}
_TEXT_DELTAS = {f"response.{part}.delta": key for part, key in TEXT_KEYS.items()}
_TEXT_ENDS = {f"response.{part}.done": key for part, key in TEXT_KEYS.items()}
_CONTENT_EVENTS = tuple(f"response.{part}." for part in (*TEXT_KEYS, "content_part", "reasoning_text"))
_CALL_EVENTS = tuple(prefix for prefix, _ in STREAMED_CALLS.values())


class ResponsesReply(BlockReply[ItemBlock]):
    request: ResponsesRequest

    def start(self) -> None:
        super().start()
        self._opening: Json = {}  # The response object as the agent first saw it.
        self._sequence = 0
        self._output: list[Json] | None = None  # The agent's view, once finished.
        self._round_ids: list[str] = []
        self._aborted = self._numbers_events = False

    def begin(self) -> None:
        super().begin()
        self._response: Json = {}  # The round's closing response object.
        self._closing: Json = {}  # The event that brought it.
        self._by_key: dict[Any, ItemBlock] = {}  # By item id, call id and the provider's output index.

    def try_fast_path(self, data: bytes) -> Piece | None:
        try:
            event = responses_delta(data)
            block = self._by_key[event.item_id]
        except (*DECODE_ERRORS, KeyError):
            return None
        if event.type.startswith(_CALL_EVENTS):
            if block.state is not State.HELD or not event.delta:
                return None
            block.pieces.append(event.delta)
            self.held += len(event.delta)
            return b""
        in_step = block.index == event.output_index and self._is_next(event.sequence_number)
        if not in_step or block.is_complete or block.ended_parts or self.is_checked:
            return None
        if event.type == "response.output_text.delta":
            text_block = self._text_block(block, event.content_index, "text")
            if (piece := self.take_text(text_block, event.delta)) is not None:
                block.is_rewritten = True
                return piece
        self._sequence += 1
        return self.framing.frame(data, event.type)

    def on_event(self, event: Json, data: bytes) -> Iterable[Piece]:
        kind = event.get("type")
        if kind == "error" or (kind is None and event.get("error")):
            flat = {key: value for key, value in event.items() if key not in ("type", "sequence_number")}
            raise ProviderError(event.get("error") or flat)
        if not isinstance(kind, str):
            raise unreadable("an event has no type")
        if "item" in event or "response" in event:
            items = [event.get("item"), *objects(member(event.get("response"), "output"))]
            if any(map(has_object_arguments, objects(items))):
                event = loads_flagging_duplicates(data.decode())
            return self._on_item_or_response(kind, event)
        if kind in _LIFECYCLE:
            raise unreadable(f"a {kind} event has neither an item nor a response")
        block = self._by_key.get(event.get("item_id")) or self._by_key.get(event.get("output_index"))
        if block is None:
            about_an_item = "item_id" in event or "output_index" in event or "call" in kind
            return () if about_an_item or not self.is_stream else (self._relayed(event, data),)
        if kind.startswith(_CALL_EVENTS):
            self._on_arguments(block, event)
            return ()
        if block.state is State.HELD:
            self.held += len(string(event.get("delta")))
            return ()
        if key := _TEXT_DELTAS.get(kind):
            at = _content_index(event)
            if block.is_complete or at in block.ended_parts:  # The agent has been sent the whole text.
                return ()
            if (
                piece := self.take_text(self._text_block(block, at, key), string(event["delta"]))
            ) is not None:
                block.is_rewritten = True
                return (piece,)
        elif self._rewrites(block, {_content_index(event): event.get("part") or event}):
            return () if block.is_complete else self._on_checked_message(block, kind, event)
        return () if block.index is None else (self._relayed(event, data, block.index),)

    def _on_arguments(self, block: ItemBlock, event: Json) -> None:
        if whole := string(event.get("arguments") or event.get("input")):
            self.held -= sum(map(len, block.pieces))
            block.pieces.clear()
        if piece := whole or string(event.get("delta")):
            block.pieces.append(piece)
            self.held += len(piece)

    def _rewrites(self, block: ItemBlock, parts: dict[int, Any]) -> bool:
        """Whether a message's events are written anew. `parts` may bring text that no delta has."""
        if self.hold and self.is_live and block.is_message and not block.is_rewritten:
            for at, part in parts.items():
                text, known = string(member(part, "text")), block.text_blocks.get(at)
                if text and not (known and known.text == text):
                    block.is_rewritten |= self.hold.may_hold(text)
        block.is_rewritten |= self.keeps_text_open and self.is_live and block.is_message
        return block.is_message and (self.is_checked or block.is_rewritten)

    def _on_checked_message(self, block: ItemBlock, kind: str, event: Json) -> Iterator[Piece]:
        """The events that repeat a message's text must repeat what the agent was shown."""
        at, part = _content_index(event), event.get("part")
        if key := _TEXT_ENDS.get(kind):
            yield from self._end_part(block, at, key, string(event.get(key)))
            event = block.shown_part(at, event)
        elif isinstance(part, dict) and (key := TEXT_KEYS.get(part.get("type", ""))):
            if kind.endswith(".done"):
                yield from self._end_part(block, at, key, string(part.get(key)))
            event = {
                **event,
                "part": block.shown_part(at, part) if at in block.ended_parts else {**part, key: ""},
            }
        text_block = block.text_blocks.get(at)
        may_grow = text_block and (self.keeps_text_open or (self.hold and text_block in self.hold.unsent))
        if may_grow and kind.endswith(".done"):
            block.owed_events.add((kind, at))
        elif block.index is not None:
            yield self._relayed(event, b"", block.index)

    def _text_block(self, block: ItemBlock, at: int, key: str) -> TextBlock:
        if at not in block.text_blocks:
            block.text_blocks[at] = self.new_text_block(
                block.index or 0, at, side_field="" if key == "text" else key
            )
            self.block_of[block.text_blocks[at]] = block
        return block.text_blocks[at]

    def _end_part(self, block: ItemBlock, at: int, key: str, text: str) -> Iterator[Piece]:
        if at in block.ended_parts:
            return
        block.ended_parts.add(at)
        text_block = self._text_block(block, at, key)
        if not (self.is_checked or block.is_rewritten):
            text_block.pieces[:] = [text or text_block.text]
            return
        if missing := text[len(text_block.text) :]:
            piece = self.take_text(text_block, missing)
            yield self.text_event(text_block, missing) if piece is None else piece
        if self.is_checked:
            yield Text(text_block, "", last=True)

    def _on_item_or_response(self, kind: str, event: Json) -> Iterable[Piece]:
        event.pop("response" if kind in _ITEM_EVENTS else "item", None)  # It would pass unread.
        if kind in _ITEM_EVENTS:
            return self._on_item(event, is_complete=kind.endswith("done"))
        if kind in _CLOSING:
            self._closing = event
            return self.on_document(
                {"status": kind.removeprefix("response."), "output": [], **event["response"]}
            )
        if kind in _OPENING and self.rounds == 1:
            self._numbers_events = "sequence_number" in event
            return self._on_opening(event)
        return ()

    def _on_opening(self, event: Json) -> Iterator[Piece]:
        response, kind = event["response"], event["type"] if self._opening else "response.created"
        is_late = kind == "response.created" and (self._opening or self.sent)  # Clients would start afresh.
        self.id = self.id or string(response.get("id"))
        self._opening = self._as_seen(response, status="in_progress", output=[], usage=None)
        if self.is_stream and not is_late:
            yield self.write({**event, "type": kind, "response": self._opening})

    def _as_seen(self, response: Json, **fields: Any) -> Json:
        seen = {**response, "id": self.id, **fields}
        seen.pop("output_text", None)  # Some servers add the SDKs' shortcut, which repeats the model's text.
        if self.request.resumed and not self.request.conversation:
            seen["previous_response_id"] = self.request.thread
        if self.request.instructions:
            seen["instructions"] = self.request.document.get("instructions")
        return seen

    def _on_item(self, event: Json, *, is_complete: bool) -> Iterator[Piece]:
        item, index = event["item"], event.get("output_index")
        block = self._block_of(item, index) if is_complete else None
        if block is None:
            block = self.add(ItemBlock(item))
            keys = (item.get("id"), index, None if self.ended else item.get("call_id"))
            self._by_key.update((key, block) for key in keys if key not in (None, ""))
        elif block.is_complete:
            return
        block.item, block.is_complete = item, is_complete
        if is_held(item):
            if block.index is not None:
                raise unreadable("an item became a call after it had been announced as something else")
            block.state = State.HELD
            self.held += max(len(dumps(item)) - sum(map(len, block.pieces)), 0)
            return
        if block.state is State.HELD:  # Only its end shows that the provider ran it.
            block.state = State.WAITING
        yield from self.make_way(block)
        is_announced = not self.open(block)
        if self.is_live:
            self.turn_ids += item_ids(item)
        awaits_checks = self._rewrites(block, dict(enumerate(objects(item.get("content")))))
        if not is_announced and (awaits_checks or not is_complete):
            opening = {**item, "content": []} if awaits_checks else item
            added = {"type": "response.output_item.added", "output_index": block.index, "item": opening}
            yield self.write(event | added)
            is_announced = True
            if is_complete:
                yield from self._announce_parts(block)
        if is_complete:
            yield from self._on_complete(block, event, announced=is_announced)

    def _announce_parts(self, block: ItemBlock) -> Iterator[Piece]:
        address = {"item_id": block.item.get("id"), "output_index": block.index}
        for at, part in enumerate(objects(block.item.get("content"))):
            empty = {"output_text": text_part(""), "refusal": {**part, "refusal": ""}}.get(
                part.get("type", ""), part
            )
            yield self.write(
                {"type": "response.content_part.added", **address, "content_index": at, "part": empty}
            )

    def _block_of(self, item: Json, index: Any) -> ItemBlock | None:
        """The block that a finished item belongs to. Servers change or drop ids between events."""
        call_id = item.get("call_id")
        for key in (item.get("id"), index, call_id):
            known = block.item if (block := self._by_key.get(key)) else {}
            if known.get("type") == item.get("type") and known.get("call_id") in (call_id, None, ""):
                return block
        return None

    def _on_complete(self, block: ItemBlock, event: Json, *, announced: bool = True) -> Iterator[Piece]:
        block.is_complete = True
        parts = objects(block.item.get("content")) if block.is_message else []
        for at, part in enumerate(parts):
            if key := TEXT_KEYS.get(part.get("type", "")):
                yield from self._end_part(block, at, key, string(part.get(key)))
        for at in block.text_blocks:
            yield from self._end_part(block, at, "text", "")
        if self.close(block):
            *leading, last = item_events(block.shown(), block.index or 0)
            yield from map(self.write, [*(() if announced else leading), event | last])

    def on_document(self, document: Json) -> Iterator[Piece]:
        if document.get("status") == "failed":
            self._response = document
            raise ProviderError(document.get("error") or "the response failed")
        if not isinstance(document.get("output") or [], list) or "output" not in document:
            raise unreadable("the response has no list of output items")
        self._response = document
        self.ended = True
        if not self._opening:
            yield from self._on_opening({"response": document})
        for index, item in enumerate(document["output"] or ()):
            yield from self._on_item({"item": item, "output_index": index}, is_complete=True)

    def empty_response(self) -> Iterator[Piece]:
        head = {"id": f"resp_{secrets.token_hex(24)}", "object": "response", "created_at": int(time.time())}
        asked = {"model": self.request.model, "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
        usage: Json = {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0}
        usage |= {
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        return self.on_document({**head, **asked, "status": "completed", "output": [], "usage": usage})

    def close_text_blocks(self) -> Iterator[Piece]:
        for block in self.blocks if self.ended else ():
            if block.state is not State.HELD and not block.is_complete:
                yield from self._on_complete(block, {})

    def end(self, *, aborted: bool = False) -> Turn:
        if not (self._response or aborted):
            raise unreadable("the stream ended before the response did")
        self._round_ids.append(string(self._response.get("id")) or self.id)
        if not self.is_stream:
            self.id = self._round_ids[-1]  # The agent has seen no id yet, and this one needs no mapping.
        self._aborted = aborted
        turn = self.turn(truncated=self._response.get("status") == "incomplete", aborted=aborted)
        turn.has_usage = bool(self._response.get("usage"))
        turn.input_tokens = token_count(self._response.get("usage"), "input_tokens")
        turn.output_tokens = token_count(self._response.get("usage"), "output_tokens")
        return turn

    def model_turn(self, turn: Turn) -> list[Json]:
        items = [block.pending.wire if block.pending else block.item for block in self.blocks]
        items = [input_item(item) for item in items if item_kind(item) != "unknown"]
        while items and items[-1].get("type") == "reasoning":
            items.pop()  # Reasoning is refused without the item that followed it.
        replayable = [
            i for i in items if i.get("type") != "reasoning" or i.get("encrypted_content") or i.get("content")
        ]
        if self.request.stored or len(replayable) == len(items):
            return items
        # The provider kept no copy of that reasoning, and would look for it by the other items' ids.
        return [{key: value for key, value in item.items() if key != "id"} for item in replayable]

    def text_event(self, text_block: TextBlock, text: str) -> bytes:
        index, at = text_block.place
        address = {"item_id": self.sent[index].item.get("id"), "output_index": index, "content_index": at}
        if text_block.side_field:
            return self.write({"type": "response.refusal.delta", **address, "delta": text})
        return self.write({"type": "response.output_text.delta", **address, "delta": text, "logprobs": []})

    def notice_block(self, text: str) -> Json:
        message = {"type": "message", "id": f"msg_{secrets.token_hex(24)}", "role": "assistant"}
        return {**message, "status": "completed", "content": [text_part(text)]}

    def released_block(self, pending: PendingCall) -> Json:
        return as_judged(pending)

    def block_events(self, value: Json, index: int) -> Iterable[Json]:
        return item_events(value, index)

    def end_events(self, block: ItemBlock) -> Iterable[Json]:
        if not block.is_complete and "status" in block.item:
            block.item = {**block.item, "status": "incomplete"}
        *leading, last = item_events(block.shown(), block.index or 0)
        owed = [
            event for event in leading if (event["type"], event.get("content_index")) in block.owed_events
        ]
        return [*owed, last]

    def last_events(self, turn: Turn, ending: Ending, rest: list[Json]) -> Iterable[Json]:
        response = self.document(turn, ending, [block.shown() for block in self.sent] + rest)
        kind = "response.incomplete" if response.get("status") == "incomplete" else "response.completed"
        return [{**self._closing, "type": kind, "response": response}]

    def document(self, turn: Turn, ending: Ending, blocks: list[Json]) -> Json:
        self._output = blocks
        closing_items = blocks[-max(len(turn.released), 1) :]
        self.closing_ids = [item["id"] for item in closing_items if isinstance(item.get("id"), str)]
        response = self._as_seen(self._response or self._opening, output=blocks)
        if ending.interruption:
            details = {"reason": _INTERRUPTIONS[ending.interruption]}
            response |= {"status": "incomplete", "incomplete_details": details}
        if "usage" in response:
            response["usage"] = self.total_usage(response["usage"], "output_tokens", "total_tokens")
        return response

    def threads(self, owed: list[Json]) -> dict[str, Thread]:
        request, thread = self.request, Thread(self._round_ids, owed, self._output)
        if not request.stored:
            return {}
        if self._aborted:
            asked = request.last_asked()
            thread.owed = request.items_of(asked) + owed
            thread.follows = string(asked.get("previous_response_id"))
        return dict.fromkeys(filter(None, (self.id, request.conversation)), thread)

    def failed_body(self, error_body: Json) -> bytes:
        return dumps({**self._response, "output": []} if self._response else error_body)

    def keepalive(self) -> bytes:
        if not self._opening or self._output is not None:  # The ending's events already have their numbers.
            return b""
        return self.write({"type": "response.in_progress", "response": self._opening})

    def error_event(self, failure: ProxyError) -> bytes:
        error = error_body(failure)["error"]
        events = []
        if member(self._response, "status") != "failed":
            # The Python SDK raises on `error`. Codex reads only `response.failed`, and retries most codes.
            events.append({**error, "type": "error", "error": error})
            if not isinstance(failure, ProviderError):
                error = {
                    "code": "server_error" if failure.retry else "invalid_prompt",
                    "message": str(failure),
                }
        output = [block.shown() for block in self.sent]
        failed = self._as_seen(self._response or self._opening, status="failed", error=error, output=output)
        if self._opening or not events:
            events.append({"type": "response.failed", "response": failed})
        return b"".join(map(self.write, events))

    def _relayed(self, event: Json, data: bytes, index: int | None = None) -> bytes:
        if data and self._is_next(event.get("sequence_number")) and event.get("output_index") == index:
            self._sequence += 1
            return self.framing.frame(data, event["type"])
        if index is None:
            return self.write(event)
        # llama.cpp sends no indexes, and OpenAI's stream helper needs both.
        defaults = {"content_index": 0} if event["type"].startswith(_CONTENT_EVENTS) else {}
        return self.write({**defaults, **event, "output_index": index})

    def _is_next(self, number: Any) -> bool:
        """Codex asks for deltas without numbers. A server that numbers nothing gets its events numbered."""
        return bool(number == self._sequence or (number is None and self._numbers_events))

    def write(self, event: Json) -> bytes:
        self._sequence += 1
        return self.framing.frame(dumps({**event, "sequence_number": self._sequence - 1}), event["type"])


def _content_index(event: Json) -> int:
    if type(at := event.get("content_index") or 0) is not int:
        raise unreadable("a content_index is not a number")
    return at
