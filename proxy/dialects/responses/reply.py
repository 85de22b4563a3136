"""A Responses reply: events in, one response out."""

import secrets
import time
from collections.abc import Iterable, Iterator
from typing import Any

from policy.types import Json
from proxy.common.errors import ProviderError, ProxyError, unreadable
from proxy.common.jsontext import dumps, loads_flagging_duplicates, member, objects, string
from proxy.dialects.fast_path import DECODE_ERRORS, responses_delta
from proxy.dialects.history import Thread
from proxy.dialects.openai_shared import error_body
from proxy.dialects.reply import Interruption, Piece, Reply
from proxy.dialects.responses.items import (
    as_judged,
    has_object_arguments,
    input_item,
    nature,
    pending_call_of,
    read_call,
)
from proxy.dialects.responses.request import ResponsesRequest, item_anchors
from proxy.dialects.responses.slots import STREAMED_CALLS, WORDS, Slot, item_events, text_part
from proxy.dialects.sse import named_event
from proxy.dialects.turn import PendingCall, Text, TextBlock, Turn, cut_off, token_count

_OPENING = ("response.created", "response.queued", "response.in_progress")
_CLOSING = ("response.completed", "response.incomplete", "response.failed", "response.done")
_ITEM_EVENTS = ("response.output_item.added", "response.output_item.done")
_LIFECYCLE = frozenset(_OPENING + _ITEM_EVENTS + _CLOSING)
_INTERRUPTIONS = {"blocked": "content_filter", "length": "max_output_tokens"}
_WORD_DELTAS = {f"response.{part}.delta": key for part, key in WORDS.items()}
_WORD_ENDS = {f"response.{part}.done": key for part, key in WORDS.items()}
_CALL_EVENTS = tuple(prefix for prefix, _ in STREAMED_CALLS.values())


class ResponsesReply(Reply):
    request: ResponsesRequest

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._opening: Json = {}  # The response object as the agent first saw it.
        self._sequence = 0
        self._sent: list[Slot] = []  # The items in the agent's stream, over all rounds.
        self._output: list[Json] | None = None  # The agent's view, once finished.
        self._round_ids: list[str] = []
        self._aborted = self._numbers_events = False

    def begin(self) -> None:
        super().begin()
        self._response: Json = {}  # The round's closing response object.
        self._closing: Json = {}  # The event that brought it.
        self._slots: list[Slot] = []
        self._by_mark: dict[Any, Slot] = {}  # By item id, call id and the provider's output index.
        self._pending_calls: dict[Slot, PendingCall] = {}

    def try_fast_path(self, data: bytes) -> Piece | None:
        try:
            event = responses_delta(data)
            slot = self._by_mark[event.item_id]
        except (*DECODE_ERRORS, KeyError):
            return None
        if event.type.startswith(_CALL_EVENTS):
            if slot.relayed or not event.delta:
                return None
            slot.pieces.append(event.delta)
            self.held += len(event.delta)
            return b""
        in_step = slot.index == event.output_index and self._is_next(event.sequence_number)
        if not in_step or slot.done or slot.sealed or self.filtered:
            return None
        if event.type == "response.output_text.delta":
            self._text_block(slot, event.content_index, "text").pieces.append(event.delta)
        self._sequence += 1
        return b"event: %b\ndata: %b\n\n" % (event.type.encode(), data)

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
                event = loads_flagging_duplicates(data.decode())  # Only this parser tells of duplicate keys.
            return self._take_items(kind, event)
        if kind in _LIFECYCLE:
            raise unreadable(f"a {kind} event has neither an item nor a response")
        slot = self._by_mark.get(event.get("item_id")) or self._by_mark.get(event.get("output_index"))
        if slot is None:
            about_an_item = "item_id" in event or "output_index" in event or "call" in kind
            return () if about_an_item or not self.streamed else (self._relayed(event, data),)
        if kind.startswith(_CALL_EVENTS):
            self._take_arguments(slot, event)
            return ()
        if not slot.relayed:
            self.held += len(string(event.get("delta")))
            return ()
        if key := _WORD_DELTAS.get(kind):
            at = _content_index(event)
            if slot.done or at in slot.sealed:  # The agent has been sent the whole text.
                return ()
            text_block = self._text_block(slot, at, key)
            text_block.pieces.append(string(event["delta"]))
            if self.filtered:
                return (Text(text_block, text_block.pieces[-1]),)
        elif self.filtered and slot.item.get("type") == "message":
            return () if slot.done else self._take_filtered(slot, kind, event)
        return () if slot.index is None else (self._relayed(event, data, slot.index),)

    def _take_arguments(self, slot: Slot, event: Json) -> None:
        if whole := string(event.get("arguments") or event.get("input")):
            self.held -= sum(map(len, slot.pieces))
            slot.pieces.clear()
        if piece := whole or string(event.get("delta")):
            slot.pieces.append(piece)
            self.held += len(piece)

    def _take_filtered(self, slot: Slot, kind: str, event: Json) -> Iterator[Piece]:
        """The events that repeat a message's text must repeat what the agent was shown."""
        at, part = _content_index(event), event.get("part")
        if key := _WORD_ENDS.get(kind):
            yield from self._seal(slot, at, key, string(event.get(key)))
            event = slot.shown_part(at, event)
        elif isinstance(part, dict) and (key := WORDS.get(part.get("type", ""))):
            if kind.endswith(".done"):
                yield from self._seal(slot, at, key, string(part.get(key)))
            event = {
                **event,
                "part": slot.shown_part(at, part) if at in slot.sealed else {**part, key: ""},
            }
        yield self._relayed(event, b"", slot.index)

    def _text_block(self, slot: Slot, at: int, key: str) -> TextBlock:
        if at not in slot.text_blocks:
            slot.text_blocks[at] = self.new_text_block(
                slot.index or 0, at, aside="" if key == "text" else key
            )
        return slot.text_blocks[at]

    def _seal(self, slot: Slot, at: int, key: str, text: str) -> Iterator[Piece]:
        if at in slot.sealed:
            return
        slot.sealed.add(at)
        text_block = self._text_block(slot, at, key)
        if not self.filtered:
            text_block.pieces[:] = [text or text_block.text]
            return
        if missing := text[len(text_block.text) :]:
            text_block.pieces.append(missing)
            yield Text(text_block, missing)
        yield Text(text_block, "", last=True)

    def _take_items(self, kind: str, event: Json) -> Iterable[Piece]:
        event.pop("response" if kind in _ITEM_EVENTS else "item", None)  # It would pass unread.
        if kind in _ITEM_EVENTS:
            return self._take_item(event, done=kind.endswith("done"))
        if kind in _CLOSING:
            self._closing = event
            return self.on_document(
                {"status": kind.removeprefix("response."), "output": [], **event["response"]}
            )
        if kind in _OPENING and self.rounds == 1:
            self._numbers_events = "sequence_number" in event
            return self._open(event)
        return ()

    def _open(self, event: Json) -> Iterator[Piece]:
        response, kind = event["response"], event["type"] if self._opening else "response.created"
        is_late = kind == "response.created" and (self._opening or self._sent)  # Clients would start afresh.
        self.id = self.id or string(response.get("id"))
        self._opening = self._as_seen(response, status="in_progress", output=[], usage=None)
        if self.streamed and not is_late:
            yield self._event({**event, "type": kind, "response": self._opening})

    def _as_seen(self, response: Json, **fields: Any) -> Json:
        seen = {**response, "id": self.id, **fields}
        seen.pop("output_text", None)  # Some servers add the SDKs' shortcut, which repeats the model's text.
        if self.request.resumed and not self.request.conversation:
            seen["previous_response_id"] = self.request.thread
        if self.request.instructions:
            seen["instructions"] = self.request.document.get("instructions")
        return seen

    def _take_item(self, event: Json, *, done: bool) -> Iterator[Piece]:
        item, index = event["item"], event.get("output_index")
        slot = self._slot_of(item, index) if done else None
        if slot is None:
            slot = Slot(item)
            self._slots.append(slot)
            self.count_part()
            marks = (item.get("id"), index, None if self.ended else item.get("call_id"))
            self._by_mark.update((mark, slot) for mark in marks if mark not in (None, ""))
        elif slot.done:
            return
        slot.item, slot.done = item, done
        if nature(item) not in ("plain", "hosted"):
            self.held += max(len(dumps(item)) - sum(map(len, slot.pieces)), 0)
            if slot.index is not None:
                raise unreadable("an item became a call after it had been announced as something else")
            return
        slot.relayed = True
        is_new = self.live and slot.index is None
        if is_new:
            slot.index = len(self._sent)
            self._sent.append(slot)
        if self.live:
            self.anchors += item_anchors(item)
        if is_new and (not done or (self.filtered and item.get("type") == "message")):
            opening = {**item, "content": []} if self.filtered and item.get("type") == "message" else item
            added = {"type": "response.output_item.added", "output_index": slot.index, "item": opening}
            yield self._event(event | added)
            is_new = False
            if done:
                yield from self._announce_parts(slot)
        if done:
            yield from self._close(slot, event, announced=not is_new)

    def _announce_parts(self, slot: Slot) -> Iterator[Piece]:
        address = {"item_id": slot.item.get("id"), "output_index": slot.index}
        for at, part in enumerate(objects(slot.item.get("content"))):
            empty = {"output_text": text_part(""), "refusal": {**part, "refusal": ""}}.get(
                part.get("type", ""), part
            )
            yield self._event(
                {"type": "response.content_part.added", **address, "content_index": at, "part": empty}
            )

    def _slot_of(self, item: Json, index: Any) -> Slot | None:
        """The slot that a finished item belongs to. Servers change or drop ids between events."""
        call_id = item.get("call_id")
        for mark in (item.get("id"), index, call_id):
            known = slot.item if (slot := self._by_mark.get(mark)) else {}
            if known.get("type") == item.get("type") and known.get("call_id") in (call_id, None, ""):
                return slot
        return None

    def _close(self, slot: Slot, event: Json, *, announced: bool = True) -> Iterator[Piece]:
        slot.done = True
        parts = objects(slot.item.get("content")) if slot.item.get("type") == "message" else []
        for at, part in enumerate(parts):
            if key := WORDS.get(part.get("type", "")):
                yield from self._seal(slot, at, key, string(part.get(key)))
        for at in slot.text_blocks:
            yield from self._seal(slot, at, "text", "")
        if slot.index is not None:
            *leading, last = item_events(slot.shown_item(), slot.index)
            yield from map(self._event, [*(() if announced else leading), event | last])

    def on_document(self, document: Json) -> Iterator[Piece]:
        if document.get("status") == "failed":
            self._response = document
            raise ProviderError(document.get("error") or "the response failed")
        if not isinstance(document.get("output") or [], list) or "output" not in document:
            raise unreadable("the response has no list of output items")
        self._response = document
        self.ended = True
        if not self._opening:
            yield from self._open({"response": document})
        for index, item in enumerate(document["output"] or ()):
            yield from self._take_item({"item": item, "output_index": index}, done=True)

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
        for slot in self._slots if self.ended else ():
            if slot.relayed and not slot.done:
                yield from self._close(slot, {})

    def end(self, *, aborted: bool = False) -> Turn:
        if not (self._response or aborted):
            raise unreadable("the stream ended before the response did")
        self._round_ids.append(string(self._response.get("id")) or self.id)
        if not self.streamed:
            self.id = self._round_ids[-1]  # The agent has seen no id yet, and this one needs no mapping.
        self._aborted = aborted
        turn = Turn(
            [], self.text_blocks, truncated=self._response.get("status") == "incomplete", aborted=aborted
        )
        turn.asides = self.asides
        taken_ids: set[str] = set()
        for slot in self._slots:
            item = slot.model_item()
            if slot.relayed:
                turn.reordered |= bool(turn.pending_calls)
                if nature(item) == "hosted":
                    turn.hosted.append(read_call(item)[0])
                continue
            pending = self._pending_calls[slot] = pending_call_of(item, taken_ids)
            looks_whole = item.get("status") == "completed" and pending.call.arguments
            is_at_the_cut = turn.truncated and slot is self._slots[-1]
            if not slot.done or item.get("status") == "incomplete" or (is_at_the_cut and not looks_whole):
                pending.fault = cut_off(pending.fault)
            turn.pending_calls.append(pending)
        turn.has_usage = bool(self._response.get("usage"))
        turn.input_tokens = token_count(self._response.get("usage"), "input_tokens")
        turn.output_tokens = token_count(self._response.get("usage"), "output_tokens")
        return turn

    def model_turn(self, turn: Turn) -> list[Json]:
        items = [
            self._pending_calls[slot].wire if slot in self._pending_calls else slot.item
            for slot in self._slots
        ]
        items = [input_item(item) for item in items if nature(item) != "unknown"]
        while items and items[-1].get("type") == "reasoning":
            items.pop()  # Reasoning is refused without the item that followed it.
        replayable = [
            i for i in items if i.get("type") != "reasoning" or i.get("encrypted_content") or i.get("content")
        ]
        if self.request.stored or len(replayable) == len(items):
            return items
        # The provider kept no copy of that reasoning, and would look for it by the other items' ids.
        return [{key: value for key, value in item.items() if key != "id"} for item in replayable]

    def emit_text(self, text_block: TextBlock, text: str) -> bytes:
        text_block.shown.append(text)
        index, at = text_block.place
        address = {"item_id": self._sent[index].item.get("id"), "output_index": index, "content_index": at}
        if text_block.aside:
            return self._event({"type": "response.refusal.delta", **address, "delta": text})
        return self._event({"type": "response.output_text.delta", **address, "delta": text, "logprobs": []})

    def finish(
        self, turn: Turn, notice: str = "", *, show: bool = True, interruption: Interruption = None
    ) -> bytes:
        for slot in self._sent:
            if not slot.done and "status" in slot.item:
                slot.item = {**slot.item, "status": "incomplete"}
        rest = [slot.shown_item() for slot in self._slots if show and not self.live and slot.relayed]
        if notice:
            message = {"type": "message", "id": f"msg_{secrets.token_hex(24)}", "role": "assistant"}
            rest.append({**message, "status": "completed", "content": [text_part(notice)]})
        self.anchors += [anchor for item in rest for anchor in item_anchors(item)]
        rest += map(as_judged, turn.released)
        self._output = [slot.shown_item() for slot in self._sent] + rest
        closing_items = self._output[-max(len(turn.released), 1) :]
        self.closing_anchors = [item["id"] for item in closing_items if isinstance(item.get("id"), str)]
        response = self._as_seen(self._response or self._opening, output=self._output)
        if interruption:
            response |= {
                "status": "incomplete",
                "incomplete_details": {"reason": _INTERRUPTIONS[interruption]},
            }
        if "usage" in response:
            response["usage"] = self.total_usage(response["usage"], "output_tokens")
        if not self.streamed:
            return dumps(response)
        unclosed = [(index, slot) for index, slot in enumerate(self._sent) if not slot.done]
        events = [list(item_events(slot.shown_item(), index))[-1] for index, slot in unclosed]
        for index, item in enumerate(rest, len(self._sent)):
            events += item_events(item, index)
        kind = "response.incomplete" if response.get("status") == "incomplete" else "response.completed"
        return b"".join(map(self._event, [*events, {**self._closing, "type": kind, "response": response}]))

    def threads(self, owed: list[Json]) -> dict[str, Thread]:
        request, thread = self.request, Thread(self._round_ids, owed, self._output)
        if not request.stored:
            return {}
        if self._aborted:
            asked = request.last_asked()
            thread.owed = request.items_of(asked) + owed
            thread.follows = string(asked.get("previous_response_id"))
        return dict.fromkeys(filter(None, (self.id, request.conversation)), thread)

    def failed_body(self, failure: ProviderError) -> bytes:
        return dumps({**self._response, "output": []} if self._response else error_body(failure))

    def keepalive(self) -> bytes:
        if not self._opening or self._output is not None:  # The ending's events already have their numbers.
            return b""
        return self._event({"type": "response.in_progress", "response": self._opening})

    def failure(self, failure: ProxyError) -> bytes:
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
        output = [slot.shown_item() for slot in self._sent]
        failed = self._as_seen(self._response or self._opening, status="failed", error=error, output=output)
        if self._opening or not events:
            events.append({"type": "response.failed", "response": failed})
        return b"".join(map(self._event, events))

    def _relayed(self, event: Json, data: bytes, index: int | None = None) -> bytes:
        if data and self._is_next(event.get("sequence_number")) and event.get("output_index") == index:
            self._sequence += 1
            return named_event(event["type"], data)
        return self._event(event if index is None else {**event, "output_index": index})

    def _is_next(self, number: Any) -> bool:
        """Codex asks for deltas without numbers. A server that numbers nothing gets its events numbered."""
        return bool(number == self._sequence or (number is None and self._numbers_events))

    def _event(self, event: Json) -> bytes:
        self._sequence += 1
        return named_event(event["type"], dumps({**event, "sequence_number": self._sequence - 1}))


def _content_index(event: Json) -> int:
    if type(at := event.get("content_index") or 0) is not int:
        raise unreadable("a content_index is not a number")
    return at
