"""One candidate of one round: the parts that its chunks add up to."""

from itertools import dropwhile
from typing import Any

from msgspec import Struct

from policy.types import Call, Json
from proxy.common.jsontext import member, string
from proxy.dialects.gemini.spelling import snake
from proxy.dialects.turn import PendingCall, TextBlock, cut_off, read_arguments
from proxy.dialects.whole_calls import ArgumentsByPath, other_fields

SIGNATURE = "thoughtSignature"
_VALUE_KEYS = ("stringValue", "numberValue", "boolValue")


class PartialCall:
    """A call, which on Vertex may span several parts."""

    def __init__(self) -> None:
        self.fields: Json = {}
        self.beside: Json = {}  # What else its parts have, such as the signature.
        self.streamed = ArgumentsByPath()
        self.is_open = False

    def add(self, call: Json, part: Json) -> None:
        self.is_open = bool(call.get("willContinue"))
        self.fields |= {
            key: call[key] for key in ("id", "name", "args") if call.get(key) not in (None, "", {})
        }
        self.beside = other_fields(part, "functioncall", "executablecode", "text") | self.beside
        for piece in call.get("partialArgs", ()):
            values = [piece[key] for key in _VALUE_KEYS if piece.get(key) is not None]
            for value in values or [None] * ("nullValue" in piece):
                self.streamed.add(piece["jsonPath"], value)

    def pending_call(self, *, is_cut: bool) -> PendingCall:
        name, sent = string(self.fields.get("name")), self.fields.get("args")
        try:
            if self.streamed and sent:
                raise ValueError("they came both whole and in pieces")
            arguments, fault = read_arguments(self.streamed.build() if self.streamed else sent)
        except ValueError as error:
            arguments, fault = {}, f"its arguments do not add up to one JSON object: {error}"
        if self.is_open or (is_cut and self.streamed):
            fault = cut_off(fault)
        call = {"id": self.fields["id"]} if string(self.fields.get("id")) else {}
        wire = {"functionCall": {**call, "name": name or "unnamed", "args": arguments}, **self.beside}
        return PendingCall(
            "", Call(name or "unnamed", arguments), wire, fault or ("" if name else "it names no tool")
        )


class TextRun(Struct, eq=False):
    """Plain pieces of text in a row, which make one part. A signed piece must stay a part of its own."""

    is_thought: bool
    pieces: list[str] = []


class Candidate(Struct, eq=False):
    index: int
    answer: TextBlock
    thoughts: TextBlock
    parts: list[Json | TextRun | PartialCall | PendingCall] = []  # In the model's order.
    last_call: PartialCall | None = None
    unsent: list[Json] = []  # Of a live stream: parts that wait for the end, such as a bare signature.
    fields: Json = {}  # All else that the agent has not been sent, such as the finish reason.
    is_thinking: bool = False

    @property
    def is_cut(self) -> bool:
        return self.fields.get("finishReason") not in (None, "STOP", 1)  # Some clients ask for numbers.

    @property
    def pending_calls(self) -> list[PendingCall]:
        return [part for part in self.parts if isinstance(part, PendingCall)]

    @property
    def is_reordered(self) -> bool:
        """Whether text followed a call."""
        later = dropwhile(lambda part: isinstance(part, dict), self.parts)
        return any(member(part, "text") for part in later)

    def text_block(self, part: Json) -> TextBlock:
        return self.thoughts if part.get("thought") else self.answer

    def add_text(self, text: str, *, is_thought: bool) -> None:
        run = self.parts[-1] if self.parts else None
        if not (isinstance(run, TextRun) and run.is_thought == is_thought):
            self.parts.append(run := TextRun(is_thought))
        run.pieces.append(text)

    def end(self) -> None:
        for at, part in enumerate(self.parts):
            if isinstance(part, TextRun):
                self.parts[at] = text_part("".join(part.pieces), is_thought=part.is_thought)
            elif isinstance(part, PartialCall):
                self.parts[at] = part.pending_call(is_cut=self.is_cut and part is self.last_call)

    def model_parts(self) -> list[Json]:
        wires = [part.wire if isinstance(part, PendingCall) else part for part in self.parts]
        return [part for part in wires if isinstance(part, dict)]

    def shown_parts(self) -> list[Json]:
        """All but the calls. A text that a processor changed stands whole where it began."""
        edited = {
            id(each): each.shown_text for each in (self.answer, self.thoughts) if each.shown_text != each.text
        }
        shown = []
        for part in self.parts:
            if isinstance(part, dict):
                if "text" in part and (key := id(self.text_block(part))) in edited:
                    part, edited[key] = {**part, "text": edited[key]}, ""
                shown.append(part)
        return [part for part in shown if part.get("text") or not is_plain(part)]

    def released_parts(self) -> list[Json]:
        """Only the first of parallel calls is signed. The signature leads the ledger back to this turn."""
        calls = self.pending_calls
        released = [_as_judged(pending) for pending in calls if pending.error is None]
        if released:
            released[0] = signature_of(calls[0].wire) | released[0]
        return released

    def hosted_calls(self) -> list[Call]:
        found: list[tuple[str, Any]] = []
        for part in self.parts:
            if isinstance(part, dict) and (call := part.get("toolCall")):
                found.append((snake(string(call.get("toolName") or call.get("toolType"))), call.get("args")))
            elif isinstance(part, dict) and (code := part.get("executableCode")):
                found.append(("code_execution", code))
        if queries := member(self.fields.get("groundingMetadata"), "webSearchQueries"):
            found.append(("google_search", {"queries": queries}))
        return [Call(name, read_arguments(arguments)[0], hosted=True) for name, arguments in found]


def signature_of(part: Json) -> Json:
    return {SIGNATURE: part[SIGNATURE]} if string(part.get(SIGNATURE)) else {}


def _as_judged(pending: PendingCall) -> Json:
    wire, arguments = pending.wire, pending.call.arguments
    if "functionCall" not in wire:
        return {**wire, "executableCode": arguments}
    return {**wire, "functionCall": {**wire["functionCall"], "args": arguments}}


def text_part(text: str, *, is_thought: bool) -> Json:
    return {"text": text, "thought": True} if is_thought else {"text": text}


def is_plain(part: Json) -> bool:
    return part.keys() <= {"text", "thought"}
