"""A Gemini reply: chunks in, one response out. Nothing marks the end of a stream but its last byte."""

from collections.abc import Generator, Iterable, Iterator
from functools import cached_property
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from policy.types import Call, Json
from proxy.common.errors import ProviderError, ProxyError, too_large, unreadable
from proxy.common.jsontext import dumps, loads_flagging_duplicates, member, string
from proxy.dialects.fast_path import DECODE_ERRORS
from proxy.dialects.gemini.candidate import Candidate, PartialCall, is_plain, signature_of, text_part
from proxy.dialects.gemini.errors import error_body
from proxy.dialects.gemini.request import GeminiRequest
from proxy.dialects.gemini.spelling import canonical
from proxy.dialects.json_framing import JsonArray
from proxy.dialects.reply import MAX_PARTS, Piece, Reply
from proxy.dialects.turn import Ending, PendingCall, Text, TextBlock, Turn, read_arguments, token_count
from proxy.dialects.whole_calls import refuse_stray_calls

_INTERRUPTIONS = {"blocked": "SAFETY", "length": "MAX_TOKENS"}
_QUOTING = ("logprobsResult", "groundingMetadata")  # These repeat what the model wrote.


class _Part(Struct, gc=False, forbid_unknown_fields=True):
    text: str
    thought: bool = False


class _Content(Struct, gc=False, forbid_unknown_fields=True):
    parts: tuple[_Part]
    role: Literal["model"] = "model"


class _Candidate(Struct, gc=False, forbid_unknown_fields=True):
    content: _Content
    index: Literal[0] = 0


class _Chunk(Struct, gc=False, forbid_unknown_fields=True):
    candidates: tuple[_Candidate]
    usageMetadata: Raw = Raw()
    modelVersion: str = ""
    createTime: str = ""
    responseId: str = ""


class _Wrapped(Struct, gc=False, forbid_unknown_fields=True):
    response: _Chunk
    traceId: str = ""


_plain_chunk, _wrapped_chunk = msgspec.json.Decoder(_Chunk).decode, msgspec.json.Decoder(_Wrapped).decode


class GeminiReply(Reply):
    request: GeminiRequest

    def start(self) -> None:
        self._head: Json = {}  # What every chunk that we write has beside its candidates.
        self._trace: Json = {}  # Code Assist's id for the response.
        self._showed_text: set[int] = set()  # Candidates that showed text in a hidden round.

    def begin(self) -> None:
        super().begin()
        self._candidates: dict[int, Candidate] = {}
        self._fields: Json = {}  # The latest of each field beside the candidates, such as the usage.
        self._envelope: Json = {}  # The same, for Code Assist's envelope.

    def try_fast_path(self, data: bytes) -> Piece | None:
        try:
            chunk = _wrapped_chunk(data).response if self.request.is_code_assist else _plain_chunk(data)
            candidate = self._candidates[0]
        except (*DECODE_ERRORS, KeyError):
            return None
        (part,) = chunk.candidates[0].content.parts
        if not part.text or self.is_checked or (self.is_live and self.rounds > 1):
            return None
        candidate.add_text(part.text, is_thought=part.thought)
        if part.thought:
            candidate.thoughts.pieces.append(part.text)
        elif (piece := self.take_text(candidate.answer, part.text)) is not None:
            return piece
        return self.framing.frame(data) if self.is_live else b""

    def _on_payload(self, data: bytes) -> Iterable[Piece]:
        return () if data.startswith(b":") else super()._on_payload(data)  # The SDKs fail on a comment.

    def on_event(self, event: Json, data: bytes) -> Iterable[Piece]:
        if event.get("error"):
            raise ProviderError(event["error"])
        may_have_arguments = b'"args"' in data or b"\\u00" in data
        return self._on_chunk(loads_flagging_duplicates(data.decode()) if may_have_arguments else event)

    def on_document(self, document: Json) -> Iterable[Piece]:
        self.ended = True
        yield from self._on_chunk(document)
        if not (self._candidates or self._fields.keys() & {"promptFeedback", "usageMetadata"}):
            raise unreadable("the body has no candidates")

    def empty_response(self) -> Iterable[Piece]:
        self.ended, self._head = True, {"modelVersion": self.request.model}
        return ()

    def _on_chunk(self, event: Json) -> Iterator[Piece]:
        envelope: Json = {}
        if self.request.is_code_assist:
            envelope, event = event, event.pop("response", None) or {}
        chunk = canonical(event)
        sent = chunk.pop("candidates", [])
        refuse_stray_calls([envelope, chunk])
        self._fields |= chunk
        self._envelope |= envelope
        if not self.id:
            self._head = {key: chunk[key] for key in ("modelVersion", "responseId") if key in chunk}
            self._trace = {key: envelope[key] for key in ("traceId",) if key in envelope}
            self.id = string(chunk.get("responseId") or envelope.get("traceId"))
        relayed: list[Json] = []
        for position, fields in enumerate(sent):
            if position:
                fields.setdefault("index", position)
            candidate = self._candidate(fields.get("index") or 0)
            parts = fields.pop("content", {}).get("parts", ())
            kept = [part for part in parts if not self._hold(candidate, part)]
            refuse_stray_calls([fields, kept])
            if fields.get("finishReason") == "FINISH_REASON_UNSPECIFIED":
                del fields["finishReason"]
            shown = yield from self._on_parts(candidate, kept)
            is_last = fields.get("finishReason") or "groundingMetadata" in fields
            index = {"index": candidate.index} if "index" in fields else {}
            is_passed = shown and not (is_last or self.is_checked or self.held)
            candidate.fields |= index if is_passed else fields
            if shown:
                relayed.append(
                    {"content": {"role": "model", "parts": shown}, **(fields if is_passed else index)}
                )
        if relayed:
            yield self._write({"candidates": relayed, **chunk}, envelope)

    def _candidate(self, index: int) -> Candidate:
        if type(index) is not int:
            raise unreadable("a candidate's index is not a number")
        if index not in self._candidates:
            texts = self.new_text_block(index), self.new_text_block(index, side_field="thought")
            self._candidates[index] = Candidate(index, *texts)
        return self._candidates[index]

    @cached_property
    def _runs_code(self) -> bool:
        """Whether the provider does. If not, ADK's code executors run such a part themselves."""
        return any(offer.tool == "code_execution" for offer in self.request.hosted_offers())

    def _hold(self, candidate: Candidate, part: Json) -> bool:
        """Adds the part to the candidate's, and returns whether it is a call."""
        if len(candidate.parts) >= MAX_PARTS:
            raise too_large(f"{MAX_PARTS:,} parts")
        if (call := part.get("functionCall")) is not None:
            partial = candidate.last_call
            if not (
                partial and partial.is_open and call.get("name") in (None, "", partial.fields.get("name"))
            ):
                partial = candidate.last_call = PartialCall()
                candidate.parts.append(partial)
            partial.add(call, part)
        elif (code := part.get("executableCode")) and not self._runs_code:
            arguments, fault = read_arguments(code)
            wire = {"executableCode": arguments, **signature_of(part)}
            candidate.parts.append(PendingCall("", Call("code_execution", arguments), wire, fault))
        elif unknown := [key for key in part if key.endswith("Call") and key != "toolCall" and part[key]]:
            raise unreadable(f"a part of unknown type {unknown[0]!r} may hold a call")
        elif not isinstance(part.get("text", ""), str):
            raise unreadable("a part's text is not text")
        else:
            if not is_plain(part):
                candidate.parts.append(part)
            elif text := part.get("text"):
                candidate.add_text(text, is_thought=bool(part.get("thought")))
            return False
        self.held += len(dumps(part))
        return True

    def _on_parts(self, candidate: Candidate, parts: list[Json]) -> Generator[Piece, None, list[Json]]:
        """Yields what stands in for a text that must wait, and returns the parts that may be relayed."""
        shown: list[Json] = []
        for part in parts:
            if text := part.get("text"):
                if self.is_checked and candidate.is_thinking and not part.get("thought"):
                    yield Text(candidate.thoughts, "", last=True)
                candidate.is_thinking = bool(part.get("thought"))
                if (piece := self.take_text(candidate.text_block(part), text)) is not None:
                    if shown:  # What came before it in this chunk must not fall behind.
                        yield self._parts_event(candidate.index, shown)
                    yield piece
                    part, text, shown = {**part, "text": ""}, "", []
            if not self.is_live or (not text and is_plain(part)):
                continue
            if text == "":  # A bare signature, which is void if the round is hidden.
                candidate.unsent.append(part)
            else:
                shown.append(part)
                self.turn_ids += self.request.block_ids(part)
        return shown

    def close_text_blocks(self) -> Iterator[Piece]:
        for candidate in self._candidates.values() if self.is_checked else ():
            for text_block in [candidate.thoughts] * candidate.is_thinking + [candidate.answer]:
                yield Text(text_block, "", last=True)

    def end(self, *, aborted: bool = False) -> Turn:
        candidates = self._candidates.values()
        is_blocked = bool(member(self._fields.get("promptFeedback"), "blockReason"))
        has_reasons = candidates and all(each.fields.get("finishReason") for each in candidates)
        if not (has_reasons or is_blocked or self.ended or aborted):
            raise unreadable("the stream ended before its finish reason")
        turn = Turn([], self.text_blocks, side_texts=self.side_texts, truncated=is_blocked, aborted=aborted)
        turn.multi_choice = len(candidates) > 1
        for candidate in candidates:
            candidate.end()
            turn.pending_calls += candidate.pending_calls
            turn.hosted += candidate.hosted_calls()
            turn.truncated |= candidate.is_cut
            turn.reordered |= candidate.is_reordered
        turn.has_usage = bool(member(self._fields.get("usageMetadata"), "totalTokenCount"))
        turn.input_tokens, turn.output_tokens = self.tokens_so_far()
        return turn

    def tokens_so_far(self) -> tuple[int, int]:
        usage = self._fields.get("usageMetadata")
        read = token_count(usage, "promptTokenCount") + token_count(usage, "toolUsePromptTokenCount")
        return read, token_count(usage, "candidatesTokenCount") + token_count(usage, "thoughtsTokenCount")

    def model_turn(self, turn: Turn) -> list[Json]:
        parts = [part for candidate in self._candidates.values() for part in candidate.model_parts()]
        return [{"role": "model", "parts": parts}] if parts else []

    def hide(self, turn: Turn) -> None:
        super().hide(turn)
        self._showed_text.update(at for at, each in self._candidates.items() if each.answer.shown_text)

    def text_event(self, text_block: TextBlock, text: str) -> bytes:
        part = text_part(text, is_thought=bool(text_block.side_field))
        return self._parts_event(text_block.place[0], [part])

    def _parts_event(self, index: int, parts: list[Json]) -> bytes:
        return self._write({"candidates": [{"content": {"role": "model", "parts": parts}, "index": index}]})

    def finish(self, turn: Turn, ending: Ending) -> bytes:
        if not self._candidates and (ending.notice or ending.interruption):
            self._candidate(0)
        chunk = dict(self._fields)
        if self._candidates:
            chunk = {
                "candidates": [self._last(each, turn, ending) for each in self._candidates.values()],
                **chunk,
            }
        if usage := chunk.get("usageMetadata"):
            chunk["usageMetadata"] = self.total_usage(usage, "candidatesTokenCount", "totalTokenCount")
        if not self.is_stream:
            return self._encode(chunk, self._envelope)
        return self._write(chunk, self._envelope) + self.framing.ending()

    def _last(self, candidate: Candidate, turn: Turn, ending: Ending) -> Json:
        """The candidate with its finish reason, and all the parts that the agent has not been sent."""
        denials = [pending.error is not None for pending in candidate.pending_calls]
        # With several candidates the model is not asked again, so the notice stands in for a denied one.
        is_replaced = turn.multi_choice and denials and all(denials) and not ending.interruption
        parts: list[Json] = []
        if ending.shows_text and not is_replaced:
            parts += candidate.unsent if self.is_live else candidate.shown_parts()
        if ending.notice and (ending.interruption or not turn.multi_choice or any(denials)):
            is_streamed = self.is_live and (
                candidate.answer.shown_text or candidate.index in self._showed_text
            )
            follows_text = is_streamed or any(part.get("text") for part in parts)
            parts.append({"text": f"\n\n{ending.notice}" if follows_text else ending.notice})
        parts += candidate.released_parts()
        self.turn_ids += [turn_id for part in parts for turn_id in self.request.block_ids(part)]
        is_changed = turn.is_altered or ending.notice
        fields = {
            key: value for key, value in candidate.fields.items() if not (is_changed and key in _QUOTING)
        }
        fields.setdefault("finishReason", "STOP")
        if ending.interruption:
            fields["finishReason"] = _INTERRUPTIONS[ending.interruption]
        if fields["finishReason"] in ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL"):
            fields["finishMessage"] = "callgate withheld the text of a call that it could not judge."
        # The Python SDK drops a turn from its history if a chunk has no part.
        return {"content": {"role": "model", "parts": parts or [{"text": ""}]}, **fields}

    def _encode(self, chunk: Json, envelope: Json) -> bytes:
        chunk = {**chunk, **self._head}
        return dumps({"response": chunk, **envelope, **self._trace} if self.request.is_code_assist else chunk)

    def _write(self, chunk: Json, envelope: Json | None = None) -> bytes:
        return self.framing.frame(self._encode(chunk, envelope or {}))

    def keepalive(self) -> bytes:
        return self.text_event(TextBlock(0), "")

    def error_event(self, error: ProxyError) -> bytes:
        """Google sends it with no `data:`, and its JavaScript SDK sees an error only then."""
        body = dumps(error_body(error))
        return self.framing.frame(body) + b"]" if isinstance(self.framing, JsonArray) else body + b"\n"
