"""Path globs, kept so that a path is only compared with the few that could match it."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from posixpath import join
from typing import Generic, TypeVar

from msgspec import Struct

from policy.actions.budget import MAX_NAME, MAX_PATH

Label = TypeVar("Label", bound=Hashable)
Segments = tuple[str, ...]

has_wildcard = re.compile(r"[*?\[]").search
_CHOICES = re.compile(r"([^{,]*+)(?:\{([^{}]*+)\}([^,]*+))?")
_STEM = 3  # Characters of a name such as `id_*` that serve as its key.


def sequence_matches(
    pattern: Sequence[str],
    items: Sequence[str],
    same: Callable[[str, str], bool],
    skippable: Sequence[int] = (),
) -> bool:
    """Matches item by item, where `**` stands for any number of items. Linear in the items."""
    end = len(pattern)
    states = _past_stars(pattern, {0})
    for position, item in enumerate(items):
        following = set(states) if position in skippable else set()
        for state in states:
            if state == end:
                continue
            if pattern[state] == "**":
                if state == end - 1:
                    return True
                following.add(state)
            elif same(item, pattern[state]):
                following.add(state + 1)
        if not following:
            return False
        states = _past_stars(pattern, following)
    return end in states


def _past_stars(pattern: Sequence[str], states: set[int]) -> set[int]:
    for state, word in enumerate(pattern):
        if word == "**" and state in states:
            states.add(state + 1)
    return states


def word_matches(word: str, pattern: str) -> bool:
    is_glob = (
        len(pattern) <= MAX_NAME and has_wildcard(pattern) is not None
    )  # A longer pattern names no file.
    return word == pattern or (is_glob and fnmatchcase(word, pattern))


def searched(folders: Sequence[str], globs: Iterable[str]) -> Iterator[str]:
    """The files that a search of `folders` is narrowed to by globs such as `.env,*.{pem,key}`."""
    for glob in globs:
        for start, choices, end in _CHOICES.findall(glob[:MAX_PATH]):
            names = (f"{start}{choice}{end}".strip() for choice in choices.split(","))
            for name in (name for name in names if name and name[0] != "!"):
                yield from (join(folder, name) for folder in folders or [""])


def _may_name(word: str, pattern: str) -> bool:
    """Also true when `word` is itself a wildcard that a shell could expand to `pattern`."""
    if word_matches(word, pattern):
        return True
    hidden = pattern.startswith(".") and not word.startswith(".")
    return not hidden and word_matches(pattern, word)


class _Glob(Struct, Generic[Label], frozen=True):
    segments: Segments  # The first is "" for the root, "~", "." for the workspace, or "**" for anywhere.
    label: Label


class GlobSet(Generic[Label]):
    """Globs with a label each. Letter case is ignored, as it is on macOS and Windows."""

    def __init__(self) -> None:
        self._by_key: dict[str, list[_Glob[Label]]] = {}
        self._keyless: list[_Glob[Label]] = []
        self._below: dict[Segments, list[_Glob[Label]]] = defaultdict(list)
        self._by_initial: dict[str, list[_Glob[Label]]] = defaultdict(list)

    def add(self, pattern: str, label: Label) -> None:
        glob = _Glob(_segments(pattern), label)
        if keys := _keys_of_glob(glob.segments):
            rarest = min(keys, key=lambda key: len(self._by_key.get(key, ())))
            self._by_key.setdefault(rarest, []).append(glob)
        else:
            self._keyless.append(glob)
        if glob.segments[0] == "**":
            self._by_initial[glob.segments[-1][0]].append(glob)
        for depth in range(1, len(_literal_start(glob.segments)) + 1):
            self._below[glob.segments[:depth]].append(glob)

    def naming(self, spellings: Iterable[str]) -> set[Label]:
        """The labels of the globs that match any spelling of one path."""
        labels = set()
        for spelling in spellings:
            segments = spelling.split("/")
            name = segments[-1]
            keys = (*segments, "*." + name.rpartition(".")[2], name[:_STEM] + "*")
            if not self._keyless and self._by_key.keys().isdisjoint(keys):
                continue
            for globs in (self._keyless, *filter(None, map(self._by_key.get, set(keys)))):
                labels |= {g.label for g in globs if sequence_matches(g.segments, segments, word_matches)}
        return labels

    def reached_by_wildcard(self, spellings: Iterable[str]) -> set[Label]:
        """The labels of the globs that a path such as `~/.ssh/*` or `.en?` could expand to."""
        labels = set()
        for spelling in spellings:
            segments = spelling.split("/")
            globs = self._below.get(_literal_start(segments), [])
            if not has_wildcard(initial := segments[-1][:1]):
                globs = globs + self._by_initial.get(initial, [])
            labels |= {g.label for g in globs if sequence_matches(g.segments, segments, _may_name)}
        return labels

    def below(self, spellings: Iterable[str]) -> set[Label]:
        """The labels of the globs that lie inside a folder."""
        return {g.label for spelling in spellings for g in self._below.get(tuple(spelling.split("/")), ())}


def _segments(pattern: str) -> Segments:
    pattern = pattern.lower().replace("\\", "/")
    if re.match("[a-z]:/", pattern):
        pattern = "/" + pattern
    if pattern.endswith("/") and pattern != "/":
        pattern += "**"
    head, *rest = pattern.split("/")
    tail = tuple(segment for segment in rest if segment not in ("", "."))
    if head in ("", "~", ".", "**"):
        return (head, *tail)
    return (".", head, *tail) if tail else ("**", head)


def _keys_of_glob(segments: Segments) -> list[str]:
    """Words of which each matching path has all, the most telling first."""
    keys = [segment for segment in reversed(segments[1:]) if not has_wildcard(segment)]
    name = segments[-1]
    if has_wildcard(name):
        _, dot, extension = name.rpartition(".")
        if dot and not has_wildcard(extension) and "]" not in extension:
            keys.append("*." + extension)
        elif len(name) > _STEM and not has_wildcard(name[:_STEM]):
            keys.append(name[:_STEM] + "*")
    return keys or ([] if segments[0] == "**" else [segments[0]])


def _literal_start(segments: Sequence[str]) -> Segments:
    length = next((i for i, segment in enumerate(segments) if has_wildcard(segment)), len(segments))
    return tuple(segments[:length])
