"""The formats that a policy knows, and which of them apply to a request."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from pathlib import Path

from policy.schema.model import PolicyFile
from policy.schema.text_formats import TextFormat
from policy.schema.yamlfile import Document, Place, closest
from policy.text_formats.patterns import compiled, encoded
from policy.text_formats.reader import TextReader
from policy.types import Role

MAX_KNOWN_PROMPTS = 4096
SHORT_TEXT = 200  # Past this, RE2 is quicker than `re`, and the answer is worth keeping.


@cache
def built_in() -> dict[str, TextFormat]:
    return Document.read(Path(__file__).with_name("formats.yaml")).convert(dict[str, TextFormat])


def check(document: Document, file: PolicyFile, inherited: Iterable[str]) -> None:
    """Raises ConfigError for a bad pattern, or a name that is unknown or taken."""
    for name, text_format in file.text_formats.items():
        place: Place = ("text_formats", name)
        if name in built_in():
            raise document.error(place, f'there is a built-in text format "{name}"; choose another name')
        patterns = {(*place, "declares"): text_format.declares}
        for at, syntax in enumerate(text_format.calls):
            keys = ("header", "element", "marks_in_prompt")
            patterns |= {(*place, "calls", at, key): getattr(syntax, key) for key in keys}
        for where, source in patterns.items():
            try:
                compiled(source)
            except ValueError as error:
                raise document.error(where, str(error)) from None
    for at, profile in enumerate(file.profiles):
        for position, name in enumerate(profile.text_formats):
            if name not in (known := [*built_in(), *inherited, *file.text_formats]):
                message = f'there is no text format "{name}"{closest(name, known)}'
                raise document.error(("profiles", at, "text_formats", position), message)


class Catalog:
    def __init__(self, files: Iterable[PolicyFile]) -> None:
        """If two files use one name, both formats apply, so a team cannot replace the organisation's."""
        self._formats = [*built_in().items(), *(pair for file in files for pair in file.text_formats.items())]
        self._with_tools = [each for _, each in self._formats if each.with_tools]
        self._for_tools_alone = TextReader((), self._with_tools)
        # A text is searched first for the longest phrase of each entry, and most texts have none.
        longest = {max(all_of, key=len) for _, each in self._formats for all_of in each.taught_by}
        self._any_longest = re.compile("|".join(map(re.escape, sorted(longest))))
        # An agent sends the same long prompt on every turn. The keys are hashes, so no prompt is kept.
        self._may_teach: dict[int, bool] = {}
        self._teaches: dict[int, list[TextFormat]] = {}

    def reader(
        self,
        instructions: Sequence[str],
        preamble: Sequence[tuple[Role, str]],
        named: Collection[str],
        *,
        offers_tools: bool,
    ) -> TextReader | None:
        """None if no format applies. `named` are those of the caller's profiles."""
        taught = self._taught_by(instructions) if any(map(self._has_longest, instructions)) else []
        if named:
            taught = taught + [each for name, each in self._formats if name in named and each not in taught]
        if taught:
            offered = [each for each in self._with_tools if offers_tools and each not in taught]
            return TextReader(taught, offered, "\n".join(instructions), [text for _, text in preamble])
        return self._for_tools_alone if offers_tools else None

    def _has_longest(self, text: str) -> bool:
        if len(text) <= SHORT_TEXT:
            return self._any_longest.search(text) is not None
        if (found := self._may_teach.get(key := hash(text))) is None:
            if len(self._may_teach) >= MAX_KNOWN_PROMPTS:
                self._may_teach = {}
            found = self._may_teach[key] = (
                compiled(self._any_longest.pattern).search(encoded(text)) is not None
            )
        return found

    def _taught_by(self, instructions: Sequence[str]) -> list[TextFormat]:
        if (found := self._teaches.get(key := hash(tuple(instructions)))) is None:
            if len(self._teaches) >= MAX_KNOWN_PROMPTS:
                self._teaches = {}
            text = "\n".join(instructions)
            found = self._teaches[key] = [
                each
                for _, each in self._formats
                if any(all(phrase in text for phrase in all_of) for all_of in each.taught_by)
            ]
        return found
