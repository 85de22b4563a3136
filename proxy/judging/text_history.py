"""The history of an agent that writes calls as text, with calls and results in the usual terms."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from policy.lazy import cached_property
from policy.text_formats.reader import TextReader
from policy.types import Call, Json, Part
from proxy.dialects.request import Request


class TextHistory:
    """A `History` in which the model's text has its calls, and tool output is not the user's words."""

    def __init__(self, request: Request, reader: TextReader) -> None:
        self._request, self.reader = request, reader
        self._calls: dict[str, list[Call]] = {}

    @cached_property
    def applies(self) -> bool:
        """An agent that turns a model's markup into calls echoes them as calls."""
        return bool(self.reader.taught) or not any(self._request.raw_calls)

    def schema(self, tool: str) -> Json | None:
        return self._request.schema(tool)

    def parts(self) -> Sequence[Part]:
        return self._parts if self.applies else self._request.parts()

    def calls_mentioning(self, word: str) -> Sequence[Call]:
        if not self.applies:
            return self._request.calls_mentioning(word)
        calls: list[Call] = []
        for part in self._request.models_parts_mentioning(word):
            if part.call:
                calls.append(part.call)
            elif _is_models_text(part) and (word in part.text or "\\u00" in part.text):
                calls += self.calls_in(part.text)
        return calls

    def calls_in(self, echo: str) -> list[Call]:
        """Those in one of the model's messages, to which the agent may have added."""
        if echo not in self._calls:
            said = self._said(echo)
            found = self.reader.calls_in(said) if self.reader.may_hold_calls(said) else []
            self._calls[echo] = [each.call for each in found]
        return self._calls[echo]

    def is_tool_output(self, part: Part) -> bool:
        """Whether a part of `Request.parts` stands in a user message, though a tool or a file gave it."""
        return part.role == "user" and part.place in self._output_places

    def prefill(self) -> str:
        """The start of the model's turn, if the agent has written it, or asks for the rest of a cut one."""
        request = self._request
        if not (
            self.reader.taught and request.length and request.side_at(last := request.length - 1) == "model"
        ):
            return ""
        text = "".join(
            part.text for part in request.parts_of(request.item(last), last) if part.kind == "text"
        )
        return text if self._said(text) == text else ""

    def without_reminder(self, text: str) -> str:
        """A user message as it will be echoed, once it is no longer the latest."""
        for text_format in self.reader.taught:
            if text_format.reminder:
                text = text.partition(text_format.reminder)[0]
        return text

    def _said(self, echo: str) -> str:
        for text_format in self.reader.taught:
            for mark in filter(None, (text_format.result_mark, *text_format.stops)):
                echo = echo.partition(mark)[0]
        return echo

    @cached_property
    def _output_places(self) -> set[tuple[str | int, ...]]:
        return {part.place for part in self._parts if part.kind == "result"} if self.applies else set()

    @cached_property
    def _parts(self) -> list[Part]:
        starts = tuple(start for each in self.reader.formats for start in each.output_starts)
        parts: list[Part] = []
        awaited: list[str] = []  # The ids of calls that the next user message answers.
        answer: tuple[str | int, ...] = ()  # The place of that message.
        for part in self._request.parts():
            if answer and part.place[:2] != answer:
                awaited, answer = [], ()
            if _is_models_text(part):
                own = list(self._models_parts(part, f"text-{len(parts)}"))
                is_answered = own[-1].kind == "result"
                awaited = [] if is_answered else awaited + [each.call_id for each in own if each.call]
                parts += own
            elif part.role == "user" and (awaited or answer or part.text.lstrip().startswith(starts)):
                answer = part.place[:2]
                parts += [replace(part, kind="result", role="tool", call_id=each) for each in awaited or [""]]
            else:
                awaited = [] if part.kind == "result" else awaited
                parts.append(part)
        return parts

    def _models_parts(self, part: Part, prefix: str) -> Iterator[Part]:
        calls = {f"{prefix}-{at}": call for at, call in enumerate(self.calls_in(part.text))}
        marks = [each.result_mark for each in self.reader.taught if calls and each.result_mark]
        said, mark, result = part.text.partition(marks[0]) if marks else (part.text, "", "")
        yield replace(part, text=said)
        yield from (Part("call", "assistant", call_id=call_id, call=call) for call_id, call in calls.items())
        yield from (Part("result", "tool", result, call_id) for call_id in calls if mark)


def _is_models_text(part: Part) -> bool:
    return part.kind == "text" and part.role == "assistant"
