"""A Chat Completions reply: chunks in, one response out."""

import secrets
import time
from collections.abc import Iterable, Iterator
from typing import Any

from policy.types import Json
from proxy.common.errors import ProviderError, ProxyError, unreadable
from proxy.common.jsontext import dumps, loads_flagging_duplicates, member, objects, string
from proxy.dialects.chat.choice import CUT_REASONS, SIDE_FIELDS, Choice, combined, other_blocks
from proxy.dialects.fast_path import DECODE_ERRORS, chat_chunk
from proxy.dialects.openai_shared import error_body
from proxy.dialects.reply import Piece, Reply
from proxy.dialects.turn import Ending, Text, TextBlock, Turn, token_count

_CHUNK = "chat.completion.chunk"
_NOT_ENVELOPE = ("choices", "usage", "obfuscation")
_INTERRUPTIONS = {"blocked": "content_filter", "length": "length"}


class ChatReply(Reply):
    def start(self) -> None:
        self._envelope: Json = {}  # What every chunk that we write has around its choices.
        self._opened: set[int] = set()  # Choices whose role the agent has been sent.
        self._showed_text: set[int] = set()  # Choices that showed text in a hidden round.

    def begin(self) -> None:
        super().begin()
        self._choices: dict[int, Choice] = {}
        self._closing: Json = {}  # The top-level keys of the chunk with the finish reason.
        self._usage: Json | None = None
        self._usage_chunk: Json | None = None

    def try_fast_path(self, data: bytes) -> Piece | None:
        try:
            chunk, choice = chat_chunk(data), self._choices[0]
        except (*DECODE_ERRORS, KeyError):
            return None
        delta = chunk.choices[0].delta
        text, reasoning, calls = delta.content, delta.reasoning_content, delta.tool_calls
        if calls:
            if text or reasoning or not (partial := choice.partial_calls.by_index.get(calls[0].index)):
                return None
            self.held += partial.add_text(calls[0].function.arguments)
            return b""
        if self.is_checked:
            if not text or reasoning or choice.unfinished:
                return None
            return self.take_text(choice.text_block, text)
        # With a key named twice, another parser could find a call where ours finds none.
        if not self.is_live or chunk.id != self.id or data.find(b"_call") >= 0:
            return None
        if text:
            if reasoning and self.hold:
                return None
            if (piece := self.take_text(choice.text_block, text)) is not None:
                return piece
        if reasoning:
            choice.fields.setdefault("reasoning_content", []).append(reasoning)
        return self.framing.frame(data)

    def on_event(self, event: Json, data: bytes) -> Iterable[Piece]:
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
            return self._on_choiceless(event)
        if _has_object_arguments(choices):
            event = loads_flagging_duplicates(data.decode())
        return self._on_choices(event)

    def _on_choiceless(self, event: Json) -> Iterable[Piece]:
        if event.get("usage"):
            self._usage_chunk = event
        elif "choices" not in event and not event.keys() <= {*self._envelope, "usage", "type"}:
            if any(sign in dumps(event) for sign in (b"_call", b"tool_use", b"functionCall")):
                raise unreadable("an event that is no Chat Completions chunk may hold a call")
        elif self.is_stream and self.rounds == 1:
            # Such as Azure's verdict on the prompt, whose id is empty.
            return (self._write(event | {"id": self.id} if event.get("id") else event),)
        return ()

    def _on_choices(self, event: Json) -> Iterator[Piece]:
        for sent in event["choices"]:
            choice, delta, instead = self._read_choice(sent, event)
            if not self.is_stream:
                continue
            if not self.is_live:
                delta = {}
            elif instead is not None:
                content = delta.pop("content")
                if isinstance(content, list) and (blocks := other_blocks(content)):
                    delta["content"] = blocks
                sent = (
                    {**sent, "logprobs": None} if sent.get("logprobs") else sent
                )  # They spell out the text.
            texts = self._side_texts(choice, delta, ends=instead is not None) if self.is_checked else []
            is_side_note = not ("delta" in sent or "message" in sent or sent.get("finish_reason"))  # Azure's.
            if choice.index not in self._opened:
                self._opened.add(choice.index)
                delta = {"role": "assistant", **delta}
            if any(delta.values()) or is_side_note:
                yield self._relayed(event, sent, delta)
            yield from texts
            if instead:
                yield instead

    def _side_texts(self, choice: Choice, delta: Json, *, ends: bool) -> list[Text]:
        """Takes a chunk's side texts out of `delta`. They end where the answer begins."""
        keys = [key for key in choice.side_texts if string(delta.get(key))]
        texts = [Text(choice.side_texts[key], delta.pop(key)) for key in keys]
        choice.unfinished += [
            piece.text_block for piece in texts if piece.text_block not in choice.unfinished
        ]
        if ends:
            texts += [Text(side_field, "", last=True) for side_field in choice.unfinished]
            choice.unfinished = []
        return texts

    def _read_choice(self, sent: Any, event: Json) -> tuple[Choice, Json, Piece | None]:
        """Keeps one choice of a chunk. Returns its delta without role and calls, and `take_text`'s piece."""
        index = sent.get("index") or 0
        choice = self._choices.get(index)
        if choice is None:
            choice = self._choices[index] = Choice(index, self.new_text_block(index))
        message = sent.get("message") or {}
        delta = dict(sent.get("delta") or ({} if choice.text_block.pieces else message))
        delta.pop("role", None)
        fragments, legacy = delta.pop("tool_calls", None), delta.pop("function_call", None)
        if sent.get("delta"):
            self.held += sum(map(choice.partial_calls.add, fragments or ()))
        if whole := message.get("tool_calls"):
            self.held += choice.partial_calls.add_whole(whole)
        if legacy := legacy or message.get("function_call"):
            self.held += choice.partial_calls.add_legacy(legacy)
        for key in filter(delta.get, SIDE_FIELDS):
            if piece := string(delta[key]):
                if key not in choice.side_texts:
                    choice.side_texts[key] = self.new_text_block(index, side_field=key)
                choice.side_texts[key].pieces.append(piece)
        if not self.is_live and sent.get("logprobs"):
            choice.logprobs.append(sent["logprobs"])
        if (reason := sent.get("finish_reason")) or "message" in sent:
            if reason == "error":
                raise ProviderError(sent.get("error") or "its finish reason is 'error'")
            choice.reason = reason or choice.reason
            choice.closing, self._closing = sent, event
        text = choice.add(delta)
        return choice, delta, self.take_text(choice.text_block, text) if text else None

    def _relayed(self, event: Json, sent: Json, delta: Json) -> bytes:
        choice = {**sent, "index": sent.get("index") or 0, "delta": delta, "finish_reason": None}
        choice.pop("message", None)
        if "logprobs" in choice and (self.is_checked or not self.is_live):
            choice["logprobs"] = None  # They spell out the text.
        chunk = {**event, "id": self.id, "object": _CHUNK, "choices": [choice]}
        if chunk.get("usage") and (self.rounds > 1 or sent.get("finish_reason")):
            chunk["usage"] = None
        return self._write(chunk)

    def on_document(self, document: Json) -> Iterable[Piece]:
        if not isinstance(document.get("choices"), list):
            raise unreadable("the body has no list of choices")
        self.ended = True
        self._closing = document
        self._usage = document.get("usage")
        if self.is_stream:
            return self._on_choices(document)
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
        if not self.is_checked:
            return ()
        unfinished = (p for choice in self._choices.values() for p in (*choice.unfinished, choice.text_block))
        return [Text(text_block, "", last=True) for text_block in unfinished]

    def end(self, *, aborted: bool = False) -> Turn:
        if not (self._choices or self.ended or aborted):
            raise unreadable("the stream ended before its first choice")
        turn = Turn(
            [],
            self.text_blocks,
            side_texts=self.side_texts,
            aborted=aborted,
            multi_choice=len(self._choices) > 1,
        )
        for choice in self._choices.values():
            cut = choice.reason in CUT_REASONS
            choice.pending_calls = choice.partial_calls.pending_calls(cut)
            turn.pending_calls += choice.pending_calls
            turn.truncated |= cut
        turn.has_usage = bool(self._usage)
        turn.input_tokens = token_count(self._usage, "prompt_tokens")
        # Some servers count reasoning only in the total.
        beyond_input = token_count(self._usage, "total_tokens") - turn.input_tokens
        turn.output_tokens = max(token_count(self._usage, "completion_tokens"), beyond_input)
        return turn

    def hide(self, turn: Turn) -> None:
        super().hide(turn)
        if self.is_live:
            self._showed_text.update(
                index for index, choice in self._choices.items() if choice.text_block.shown_text
            )

    def model_turn(self, turn: Turn) -> list[Json]:
        return [choice.history_message() for choice in self._choices.values()][:1]

    def text_event(self, text_block: TextBlock, text: str) -> bytes:
        return self._chunk(text_block.place[0], {text_block.side_field or "content": text})

    def finish(self, turn: Turn, ending: Ending) -> bytes:
        if not self._choices and (ending.notice or self.is_stream):
            self._choices[0] = Choice(0, TextBlock(0))
        last_choices = [self._last_choice(choice, ending) for choice in self._choices.values()]
        usage = self.total_usage(self._usage, "completion_tokens", "total_tokens")
        if not self.is_stream:
            document = {**self._envelope, **self._closing, "choices": last_choices}
            if self._envelope:
                document["object"] = "chat.completion"
            return dumps({**document, "usage": usage} if usage else document)
        frames = [frame for last in last_choices for frame in self._remaining_frames(last)]
        identity = {"id": self.id, "object": _CHUNK}
        for last in last_choices:
            chunk = {**self._envelope, **self._closing, **identity, "choices": [{**last, "delta": {}}]}
            if usage and last is last_choices[-1] and not self._usage_chunk:
                chunk["usage"] = usage
            elif "usage" in chunk:
                chunk["usage"] = None
            frames.append(self._write(chunk))
        if self._usage_chunk and not self.request.hides_usage:
            frames.append(self._write({**self._usage_chunk, **identity, "choices": [], "usage": usage}))
        return b"".join(frames) + b"data: [DONE]\n\n"

    def _last_choice(self, choice: Choice, ending: Ending) -> Json:
        """The choice with its finish reason, and a message of all that the agent has not been sent."""
        is_one_of_many, text_block = len(self._choices) > 1, choice.text_block
        denials = [pending.error is not None for pending in choice.pending_calls]
        # With several choices the model is not asked again, so the notice stands in for a denied one.
        is_replaced = is_one_of_many and denials and all(denials) and not ending.interruption
        is_unsent = ending.shows_text and not self.is_live and not is_replaced
        text = text_block.shown_text if is_unsent else ""
        if ending.notice and (ending.interruption or not is_one_of_many or any(denials)):
            follows_text = text or (
                self.is_live and (text_block.shown_text or choice.index in self._showed_text)
            )
            text += f"\n\n{ending.notice}" if follows_text else ending.notice
        message = choice.message(text) if is_unsent else {"role": "assistant", "content": text or None}
        side_texts = choice.side_texts.items() if is_unsent else ()
        edited = {key: side.shown_text for key, side in side_texts if side.shown_text != side.text}
        calls = choice.released_calls()
        reason = _INTERRUPTIONS[ending.interruption] if ending.interruption else choice.finish_reason(calls)
        message |= edited | calls
        last = {**choice.closing, "index": choice.index, "message": message, "finish_reason": reason}
        last.pop("delta", None)
        if choice.logprobs or last.get("logprobs"):
            match_text = is_unsent and choice.logprobs and text == text_block.text and not edited
            last["logprobs"] = combined(choice.logprobs) if match_text else None
        return last

    def _remaining_frames(self, last: Json) -> Iterator[bytes]:
        """Takes the message out of the `last` choice, and sends it as deltas."""
        index, message = last["index"], last.pop("message")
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
        return self._write(
            {**self._envelope, "choices": [{"index": index, "delta": delta, "finish_reason": None}]}
        )

    def _write(self, chunk: Json) -> bytes:
        return self.framing.frame(dumps(chunk))

    def keepalive(self) -> bytes:
        return self._chunk(0, {}) if self._opened else b""

    def error_event(self, error: ProxyError) -> bytes:
        return self._write(error_body(error))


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
