"""A Chat Completions reply: chunks in, one response out."""

import secrets
import time
from collections.abc import Iterable, Iterator
from typing import Any

from policy.types import Json
from proxy.common.errors import ProviderError, ProxyError, unreadable
from proxy.common.jsontext import dumps, loads_flagging_duplicates, member, objects, string
from proxy.dialects.chat.calls import Draft
from proxy.dialects.chat.choice import ASIDES, CUT_REASONS, Choice, combined, other_blocks
from proxy.dialects.fast_path import DECODE_ERRORS, EventTemplate, chat_chunk
from proxy.dialects.openai_shared import error_body
from proxy.dialects.reply import Interruption, Piece, Reply
from proxy.dialects.turn import Text, TextBlock, Turn, token_count

_CHUNK = "chat.completion.chunk"
_NOT_ENVELOPE = ("choices", "usage", "obfuscation")
_INTERRUPTIONS = {"blocked": "content_filter", "length": "length"}


class ChatReply(Reply):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._envelope: Json = {}  # What every chunk that we write has around its choices.
        self._opened: set[int] = set()  # Choices whose role the agent has been sent.
        self._spoken: set[int] = set()  # Choices that showed text in a hidden round.

    def begin(self) -> None:
        super().begin()
        self._choices: dict[int, Choice] = {}
        self._closing: Json = {}  # The top-level keys of the chunk with the finish reason.
        self._usage: Json | None = None
        self._usage_chunk: Json | None = None
        self._template: tuple[EventTemplate, Draft] | None = None  # Of the call that is streaming now.

    def try_fast_path(self, data: bytes) -> Piece | None:
        try:
            chunk, choice = chat_chunk(data), self._choices[0]
        except (*DECODE_ERRORS, KeyError):
            return None
        delta = chunk.choices[0].delta
        text, reasoning, calls = delta.content, delta.reasoning_content, delta.tool_calls
        if calls:
            if text or reasoning or not (draft := choice.drafts.by_index.get(calls[0].index)):
                return None
            piece = calls[0].function.arguments
            self.held += draft.add_text(piece)
            self._template = self._template or (EventTemplate(data, b"arguments", piece), draft)
            return b""
        if self.filtered:
            if not text or reasoning or choice.unfinished:
                return None
            choice.text_block.pieces.append(text)
            return Text(choice.text_block, text)
        # With a key named twice, another parser could find a call where ours finds none.
        if not self.live or chunk.id != self.id or data.find(b"_call") >= 0:
            return None
        if text:
            choice.text_block.pieces.append(text)
        if reasoning:
            choice.fields.setdefault("reasoning_content", []).append(reasoning)
        return b"data: %b\n\n" % data

    def hold_all(self, payloads: list[bytes]) -> bool:
        if not self._template:
            return False
        template, draft = self._template
        if not (pieces := template.values_in(payloads)):
            return False
        self.held += draft.add_texts(pieces)
        return True

    def on_event(self, event: Json, data: bytes) -> Iterable[Piece]:
        self._template = None  # This event may start another call at the same index.
        if event.get("error"):
            raise ProviderError(event["error"])
        choices = event.get("choices")
        if not self.id and (choices or not self._envelope):
            self._envelope = {key: value for key, value in event.items() if key not in _NOT_ENVELOPE}
            self._envelope["object"] = _CHUNK
            self.id = string(event.get("id"))
        if usage := event.get("usage"):
            self._usage = usage
        if not choices:
            return self._take_choiceless(event)
        if _has_object_arguments(choices):
            event = loads_flagging_duplicates(data.decode())  # Only this parser tells of duplicate keys.
        return self._take_choices(event)

    def _take_choiceless(self, event: Json) -> Iterable[Piece]:
        if event.get("usage"):
            self._usage_chunk = event
        elif "choices" not in event and not event.keys() <= {*self._envelope, "usage", "type"}:
            if any(mark in dumps(event) for mark in (b"_call", b"tool_use", b"functionCall")):
                raise unreadable("an event that is no Chat Completions chunk may hold a call")
        elif self.streamed and self.rounds == 1:
            # Such as Azure's verdict on the prompt, whose id is empty.
            return (_frame(event | {"id": self.id} if event.get("id") else event),)
        return ()

    def _take_choices(self, event: Json) -> Iterator[Piece]:
        for sent in event["choices"]:
            choice, delta, text = self._read_choice(sent, event)
            if not self.streamed:
                continue
            if not self.live:
                delta = {}
            elif self.filtered and text:
                content = delta.pop("content")
                if isinstance(content, list) and (blocks := other_blocks(content)):
                    delta["content"] = blocks
            words = self._take_words(choice, delta, text) if self.filtered else []
            is_side_note = not ("delta" in sent or "message" in sent or sent.get("finish_reason"))  # Azure's.
            if choice.index not in self._opened:
                self._opened.add(choice.index)
                delta = {"role": "assistant", **delta}
            if any(delta.values()) or is_side_note:
                yield self._relayed(event, sent, delta)
            yield from words

    def _take_words(self, choice: Choice, delta: Json, text: str) -> list[Text]:
        """The words of a chunk, with its asides taken out of `delta`. They end where the answer begins."""
        keys = [key for key in choice.asides if string(delta.get(key))]
        words = [Text(choice.asides[key], delta.pop(key)) for key in keys]
        choice.unfinished += [
            piece.text_block for piece in words if piece.text_block not in choice.unfinished
        ]
        if text:
            words += [
                *(Text(aside, "", last=True) for aside in choice.unfinished),
                Text(choice.text_block, text),
            ]
            choice.unfinished = []
        return words

    def _read_choice(self, sent: Any, event: Json) -> tuple[Choice, Json, str]:
        """Keeps what one choice of a chunk brings. Returns its delta without role and calls, and its text."""
        index = sent.get("index") or 0
        choice = self._choices.get(index)
        if choice is None:
            choice = self._choices[index] = Choice(index, self.new_text_block(index))
        message = sent.get("message") or {}
        delta = dict(sent.get("delta") or ({} if choice.text_block.pieces else message))
        delta.pop("role", None)
        fragments, legacy = delta.pop("tool_calls", None), delta.pop("function_call", None)
        if sent.get("delta"):
            self.held += sum(map(choice.drafts.add, fragments or ()))
        if whole := message.get("tool_calls"):
            self.held += choice.drafts.add_whole(whole)
        if legacy := legacy or message.get("function_call"):
            self.held += choice.drafts.add_legacy(legacy)
        for key in filter(delta.get, ASIDES):
            if piece := string(delta[key]):
                if key not in choice.asides:
                    choice.asides[key] = self.new_text_block(index, aside=key)
                choice.asides[key].pieces.append(piece)
        if not self.live and sent.get("logprobs"):
            choice.logprobs.append(sent["logprobs"])
        if (reason := sent.get("finish_reason")) or "message" in sent:
            if reason == "error":
                raise ProviderError(sent.get("error") or "its finish reason is 'error'")
            choice.reason = reason or choice.reason
            choice.closing, self._closing = sent, event
        return choice, delta, choice.add(delta)

    def _relayed(self, event: Json, sent: Json, delta: Json) -> bytes:
        choice = {**sent, "index": sent.get("index") or 0, "delta": delta, "finish_reason": None}
        choice.pop("message", None)
        if "logprobs" in choice and (self.filtered or not self.live):
            choice["logprobs"] = None  # They spell out the text.
        chunk = {**event, "id": self.id, "object": _CHUNK, "choices": [choice]}
        if chunk.get("usage") and (self.rounds > 1 or sent.get("finish_reason")):
            chunk["usage"] = None
        return _frame(chunk)

    def on_document(self, document: Json) -> Iterable[Piece]:
        if not isinstance(document.get("choices"), list):
            raise unreadable("the body has no list of choices")
        self.ended = True
        self._closing = document
        self._usage = document.get("usage")
        if self.streamed:
            return self._take_choices(document)
        self.id = string(document.get("id"))
        for position, sent in enumerate(document["choices"]):
            self._read_choice({**sent, "index": position}, document)
        return ()

    def empty_response(self) -> Iterable[Piece]:
        head = {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "created": int(time.time()),
            "model": self.request.model,
        }
        usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
        return self.on_event(
            {**head, "choices": [{"delta": {}, "finish_reason": "stop"}], "usage": usage}, b""
        )

    def close_text_blocks(self) -> Iterable[Piece]:
        if not self.filtered:
            return ()
        unfinished = (p for choice in self._choices.values() for p in (*choice.unfinished, choice.text_block))
        return [Text(text_block, "", last=True) for text_block in unfinished]

    def end(self, *, aborted: bool = False) -> Turn:
        if not (self._choices or self.ended or aborted):
            raise unreadable("the stream ended before its first choice")
        turn = Turn(
            [], self.text_blocks, asides=self.asides, aborted=aborted, multi_choice=len(self._choices) > 1
        )
        for choice in self._choices.values():
            cut = choice.reason in CUT_REASONS
            choice.pending_calls = choice.drafts.pending_calls(cut)
            turn.pending_calls += choice.pending_calls
            turn.truncated |= cut
        turn.has_usage = bool(self._usage)
        turn.input_tokens = token_count(self._usage, "prompt_tokens")
        turn.output_tokens = token_count(self._usage, "completion_tokens")
        return turn

    def hide(self, turn: Turn) -> None:
        super().hide(turn)
        if self.live:
            self._spoken.update(index for index, choice in self._choices.items() if choice.text_block.shown)

    def model_turn(self, turn: Turn) -> list[Json]:
        return [choice.history_message() for choice in self._choices.values()][:1]

    def emit_text(self, text_block: TextBlock, text: str) -> bytes:
        text_block.shown.append(text)
        return self._chunk(text_block.place[0], {text_block.aside or "content": text})

    def finish(
        self, turn: Turn, notice: str = "", *, show: bool = True, interruption: Interruption = None
    ) -> bytes:
        if not self._choices and (notice or self.streamed):
            self._choices[0] = Choice(0, TextBlock(0))
        endings = [self._ending(choice, notice, show, interruption) for choice in self._choices.values()]
        usage = self.total_usage(self._usage, "completion_tokens")
        if not self.streamed:
            document = {**self._envelope, **self._closing, "choices": endings}
            if self._envelope:
                document["object"] = "chat.completion"
            return dumps({**document, "usage": usage} if usage else document)
        frames = [frame for ending in endings for frame in self._remaining_frames(ending)]
        identity = {"id": self.id, "object": _CHUNK}
        for ending in endings:
            chunk = {**self._envelope, **self._closing, **identity, "choices": [{**ending, "delta": {}}]}
            if usage and ending is endings[-1] and not self._usage_chunk:
                chunk["usage"] = usage
            elif "usage" in chunk:
                chunk["usage"] = None
            frames.append(_frame(chunk))
        if self._usage_chunk:
            frames.append(_frame({**self._usage_chunk, **identity, "choices": [], "usage": usage}))
        return b"".join(frames) + b"data: [DONE]\n\n"

    def _ending(self, choice: Choice, notice: str, show: bool, interruption: Interruption) -> Json:
        """The choice with a message of all that the agent has not been sent."""
        in_vain = (
            len(self._choices) > 1 and choice.pending_calls and all(p.error for p in choice.pending_calls)
        )
        unsent = show and not self.live and not (in_vain and not interruption)
        text = choice.text_block.shown_text if unsent else ""
        if notice and (interruption or len(self._choices) == 1 or any(p.error for p in choice.pending_calls)):
            follows_text = text or (self.live and (choice.text_block.shown or choice.index in self._spoken))
            text += f"\n\n{notice}" if follows_text else notice
        message = choice.message(text) if unsent else {"role": "assistant", "content": text or None}
        edited = {key: p.shown_text for key, p in choice.asides.items() if unsent and p.shown_text != p.text}
        calls = choice.released_calls()
        reason = _INTERRUPTIONS[interruption] if interruption else choice.finish_reason(calls)
        message |= edited | calls
        ending = {**choice.closing, "index": choice.index, "message": message, "finish_reason": reason}
        ending.pop("delta", None)
        if choice.logprobs or ending.get("logprobs"):
            true_to_text = unsent and choice.logprobs and text == choice.text_block.text and not edited
            ending["logprobs"] = combined(choice.logprobs) if true_to_text else None
        return ending

    def _remaining_frames(self, ending: Json) -> Iterator[bytes]:
        """Takes the message out of `ending`, and sends it as deltas."""
        index, message = ending["index"], ending.pop("message")
        calls, legacy = message.pop("tool_calls", ()), message.pop("function_call", None)
        delta = {key: value for key, value in message.items() if value}
        if index in self._opened:
            del delta["role"]
        if delta:
            yield self._chunk(index, delta)
        for position, call in enumerate(calls):
            yield self._chunk(index, {"tool_calls": [{"index": position, **call}]})
        if legacy:
            yield self._chunk(index, {"function_call": legacy})

    def _chunk(self, index: int, delta: Json) -> bytes:
        return _frame(
            {**self._envelope, "choices": [{"index": index, "delta": delta, "finish_reason": None}]}
        )

    def failed_body(self, failure: ProviderError) -> bytes:
        return dumps(error_body(failure))

    def keepalive(self) -> bytes:
        return self._chunk(0, {}) if self._opened else b""

    def failure(self, failure: ProxyError) -> bytes:
        return _frame(error_body(failure))


def _frame(chunk: Json) -> bytes:
    return b"data: %b\n\n" % dumps(chunk)


def _has_object_arguments(choices: Any) -> bool:
    for choice in objects(choices):
        for holder in objects([choice.get("delta"), choice.get("message")]):
            if holder.keys().isdisjoint(("tool_calls", "function_call")):
                continue
            functions = [call.get("function") for call in objects(holder.get("tool_calls"))]
            for function in (*functions, holder.get("function_call")):
                if isinstance(member(function, "arguments"), dict):
                    return True
    return False
