"""Reads the calls in a reply, under the formats that apply to one request."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from policy.actions.json_values import Unjudgeable
from policy.schema.text_formats import EDITS, CallSyntax, TextFormat
from policy.text_formats import bodies, edits
from policy.text_formats.bodies import Reading
from policy.text_formats.marks import marks_of, squeezed_start
from policy.text_formats.patterns import Budget, compiled, decoded, encoded, groups_in, spans
from policy.types import Call

MAX_NAME = 200  # Characters of a tool's name that are compared with the declared ones.
SIMILAR = 0.8  # CrewAI runs a tool whose name is 0.85 alike, after a clean-up that differs from ours.

_EDIT_READERS = {
    "search-replace": edits.search_replace,
    "whole-file": edits.whole_file,
    "diff": edits.diff,
    "patch": edits.patch,
}
_parameter_names = re.compile(r"(?:^|, )(\w+): ").findall


class TextCall(Struct):
    call: Call
    format: TextFormat
    fault: str = ""  # Why it cannot be judged.
    is_closed: bool = True  # False if the text ended first, which a stop sequence or a limit can cause.

    def result(self, error: str) -> str:
        """An error as the agent itself would report it."""
        return self.format.result.replace("{tool}", self.call.tool[:MAX_NAME]).replace("{error}", error)


class TextReader:
    def __init__(
        self,
        taught: Sequence[TextFormat],
        offered: Sequence[TextFormat],
        instructions: str = "",
        prompt: Sequence[str] = (),
    ) -> None:
        """`offered` apply only because tools are. `prompt` has all of the request's system and user texts."""
        self.taught, self.formats, self._prompt = taught, [*taught, *offered], prompt
        self._instructions = instructions
        self._syntaxes = [
            (each, syntax)
            for each in self.formats
            for written in each.calls
            for syntax in self._filled(written)
        ]
        anywhere = {mark for each in self.formats for mark in each.wrappers}
        at_start: set[str] = set()
        for _, syntax in self._syntaxes:
            (at_start if syntax.at_start else anywhere).update(syntax.open)
        self.marks = marks_of(frozenset(anywhere), frozenset("".join(mark.split()) for mark in at_start))

    def _filled(self, syntax: CallSyntax) -> list[CallSyntax]:
        if syntax.marks_in_prompt:
            stated = groups_in(syntax.marks_in_prompt, self._instructions)
            if (marks := next(stated, None)) and marks.get("open"):
                return [replace(syntax, open=(marks["open"],), close=marks.get("close", syntax.close))]
        if "{tool}" not in syntax.open[0]:
            return [syntax]
        return [
            replace(
                syntax,
                tool=(tool,),
                open=tuple(mark.replace("{tool}", tool) for mark in syntax.open),
                close=syntax.close.replace("{tool}", tool),
            )
            for tool in syntax.tool
        ]

    @cached_property
    def _declared(self) -> dict[str, list[str]]:
        """The tools that the instructions list, with the names of their parameters."""
        patterns = [each.declares for each in self.taught if each.declares]
        found = (groups for source in patterns for groups in groups_in(source, self._instructions))
        return {each.get("tool", "").strip(): _parameter_names(each.get("parameters", "")) for each in found}

    def may_hold_calls(self, text: str) -> bool:
        return bool(self.marks.search(text)) or self.marks.opens_at_start(text) is not False

    def calls_in(self, text: str) -> list[TextCall]:
        """Every reading of the text, each once. A call that is written twice is there twice."""
        budget = Budget(len(text))
        calls: list[TextCall] = []
        seen: set[str] = set()
        for text_format, syntax in self._syntaxes:
            try:
                for variant in _variants(text, text_format):
                    found = [(_identity(each), each) for each in self._read(variant, syntax, budget)]
                    budget.spend(0, readings=len(found))
                    calls += [_text_call(each, text_format) for key, each in found if key not in seen]
                    seen.update(key for key, _ in found)
            except Unjudgeable as error:
                return [TextCall(Call("unnamed", {"input": text[:2000]}), text_format, str(error))]
        return calls

    def _read(self, text: str, syntax: CallSyntax, budget: Budget) -> Iterator[Reading]:
        if syntax.body in EDITS:
            if any(mark in text for mark in syntax.open):
                yield from _distinct(_EDIT_READERS[syntax.body](text, self._prompt), budget)
            return
        for groups, body, is_closed in self._blocks(text, syntax, budget):
            for tool in self._tools(groups.pop("tool")) if "tool" in groups else syntax.tool or [""]:
                for reading in _distinct(self._readings(tool, body, syntax, budget), budget):
                    arguments = {key: value for key, value in groups.items() if value} | reading.arguments
                    is_whole = is_closed or (syntax.body == "json" and not reading.fault)
                    yield replace(reading, arguments=arguments, is_closed=is_whole)

    def _blocks(
        self, text: str, syntax: CallSyntax, budget: Budget
    ) -> Iterator[tuple[dict[str, str], bytes, bool]]:
        """The header's groups, the body, and whether it was closed."""
        if syntax.at_start:
            starts = tuple("".join(mark.split()) for mark in syntax.open)
            is_call = squeezed_start(text).startswith(starts)
            if is_call and (syntax.body != "python" or bodies.is_python(text, self._declared)):
                yield {}, encoded(text), False
            return
        for mark in (mark for mark in syntax.open if mark in text):
            pattern = compiled(syntax.header, mark)
            found = spans(
                pattern,
                syntax.close,
                encoded(text),
                budget,
                overlap=syntax.blocks == "each",
                with_mark=syntax.keeps_open,
            )
            if syntax.blocks != "joined":
                yield from ((match.groups, body, end) for match, body, end in found)
            elif blocks := list(found):
                yield {}, b"\n\n".join(encoded(decoded(body).strip()) for _, body, _ in blocks), blocks[-1][2]

    def _readings(self, tool: str, data: bytes, syntax: CallSyntax, budget: Budget) -> Iterator[Reading]:
        body = decoded(data)
        if syntax.body == "elements":
            return bodies.elements(tool, data, syntax, budget)
        if syntax.body == "json" and tool:
            return bodies.json_arguments(tool, body, budget)
        if syntax.body == "json":
            return bodies.json_calls(body, budget, may_be_data=syntax.at_start)
        if syntax.body == "action-input":
            return bodies.action_input(tool, body, budget)
        declared = self._declared if syntax.body == "python" else {}
        return iter([Reading(tool, bodies.python_arguments(syntax.argument, body.strip(), declared))])

    def _tools(self, written: str) -> list[str]:
        """The declared tools that an agent could take a name for, or else the name."""
        name = written.strip().strip("*`").strip()
        if name in self._declared:
            return [name]
        first_word, plain = re.split(r"[\n() ]", name, maxsplit=1)[0], _plain(name)
        alike = [
            tool
            for tool in self._declared
            if tool == first_word or SequenceMatcher(None, _plain(tool), plain).ratio() > SIMILAR
        ]
        return alike or [name.partition("\n")[0].strip()[:MAX_NAME] or "unnamed"]


def _plain(name: str) -> str:
    """Letters and digits alone, without accents."""
    return re.sub(r"[^a-z0-9]", "", unicodedata.normalize("NFKD", name[: 20 * MAX_NAME]).lower())[:MAX_NAME]


def _variants(text: str, text_format: TextFormat) -> list[str]:
    """The texts that an agent may make of a reply before it parses it."""
    variants = [text, *(text.partition(stop)[0] for stop in text_format.stops)]
    if "</think>" in text:
        outside = (piece.partition("<think>")[0] for piece in text.split("</think>"))
        variants += [text.partition("</think>")[2], "".join(outside)]
    if text_format.json_field and text.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            if isinstance(inner := json.loads(text).get(text_format.json_field), str):
                variants.append(inner)
    return list(dict.fromkeys(variants))


def _identity(reading: Reading) -> str:
    return repr((reading.tool, reading.arguments, reading.fault))


def _distinct(readings: Iterator[Reading], budget: Budget) -> Iterator[Reading]:
    seen: set[str] = set()
    for reading in readings:
        budget.spend(len(key := _identity(reading)))
        if key not in seen:
            seen.add(key)
            yield reading


def _text_call(reading: Reading, text_format: TextFormat) -> TextCall:
    return TextCall(Call(reading.tool, reading.arguments), text_format, reading.fault, reading.is_closed)
