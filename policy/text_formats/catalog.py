"""The formats that a policy knows, and which of them apply to a request."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from pathlib import Path

from policy.schema.model import PolicyFile
from policy.schema.text_formats import TextFormat
from policy.schema.yamlfile import Document, Place, closest
from policy.text_formats.patterns import compiled
from policy.text_formats.reader import TextReader
from policy.types import Role

MAX_KNOWN_PROMPTS = 4096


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
        self._phrases = {
            phrase for _, each in self._formats for all_of in each.taught_by for phrase in all_of
        }
        self._known: dict[int, tuple[str, ...]] = {}  # The phrases in a text, by its hash.

    def reader(
        self,
        instructions: Sequence[str],
        preamble: Sequence[tuple[Role, str]],
        named: Collection[str],
        *,
        offers_tools: bool,
    ) -> TextReader | None:
        """None if no format applies. `named` are those of the caller's profiles."""
        phrases = [phrase for text in instructions for phrase in self._phrases_in(text)]
        if taught := self._taught(set(phrases), named) if phrases or named else ():
            offered = [each for each in self._with_tools if offers_tools and each not in taught]
            return TextReader(taught, offered, "\n".join(instructions), [text for _, text in preamble])
        return self._for_tools_alone if offers_tools else None

    def _taught(self, phrases: set[str], named: Collection[str]) -> list[TextFormat]:
        return [
            each
            for name, each in self._formats
            if name in named or any(map(phrases.issuperset, each.taught_by))
        ]

    def _phrases_in(self, text: str) -> tuple[str, ...]:
        """An agent sends the same long prompt on every turn."""
        if (found := self._known.get(key := hash(text))) is None:
            if len(self._known) >= MAX_KNOWN_PROMPTS:
                self._known = {}
            found = self._known[key] = tuple(phrase for phrase in self._phrases if phrase in text)
        return found
