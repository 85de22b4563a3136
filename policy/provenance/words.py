"""Finds the words of `words.yaml` in names and sentences."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any
from unicodedata import normalize

from policy.actions import tables

_WORD = re.compile(r"[^\W_]{1,64}(?:-do\b)?")
_CAMEL_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_ACCENTS = re.compile("[\u0300-\u036f]")
_UNSPACED = "\u0600"  # Scripts from here on join their words, or their particles.
_ENDINGS = ("es", "ed", "ing")


@cache
def table() -> Any:
    return tables.load(Path(__file__).with_name("words.yaml"))


def _plain(text: str) -> str:
    return (
        text.lower() if text.isascii() else normalize("NFC", _ACCENTS.sub("", normalize("NFD", text.lower())))
    )


def words_of(text: str) -> list[str]:
    return _WORD.findall(_plain(_CAMEL_HUMP.sub(" ", text)))


def _forms(word: str) -> set[str]:
    endings = _ENDINGS if len(word) > 2 else ()
    return {
        word,
        word + "s" * bool(endings),
        *(stem + ending for stem in (word, word.removesuffix("e")) for ending in endings),
    }


class Lexicon:
    """Words by kind."""

    def __init__(self, section: dict[str, str]) -> None:
        self._whole: dict[str, list[str]] = {}
        self._stems: dict[str, list[str]] = {}
        self._unspaced: list[tuple[str, str]] = []
        for kind, listed in section.items():
            for word in _plain(listed).split():
                if word >= _UNSPACED:
                    self._unspaced.append((word.rstrip("*"), kind))
                elif word.endswith("*"):
                    self._stems.setdefault(word[:-1], []).append(kind)
                else:
                    for form in _forms(word):
                        self._whole.setdefault(form, []).append(kind)
        self.of_word = lru_cache(maxsize=8192)(self._find)

    def _find(self, word: str) -> list[str]:
        if word in self._whole:
            return self._whole[word]
        stems = (self._stems.get(word[:end], ()) for end in range(3, min(len(word), 14) + 1))
        kinds = [kind for found in stems for kind in found]
        if not word.isascii():
            kinds += [kind for _, kind in sorted((word.find(w), k) for w, k in self._unspaced if w in word)]
        return kinds

    def in_order(self, words: list[str]) -> Iterator[str]:
        return (kind for word in words for kind in self.of_word(word))

    def of_text(self, text: str) -> set[str]:
        return {kind for word in set(words_of(text)) for kind in self.of_word(word)}


@cache
def lexicon(section: str) -> Lexicon:
    listed = table()[section]
    return Lexicon(listed if isinstance(listed, dict) else {section: listed})


def actions_in(text: str) -> set[str]:
    """The kinds of action that a sentence speaks of."""
    return lexicon("verbs").of_text(text) | lexicon("nouns").of_text(text)


def delegates(text: str) -> bool:
    sentences = (lexicon("delegating").of_text(each) for each in re.split(r"[.!?:](?:\s|$)|[\n。]", text))
    return any(kinds == {"doing", "orders"} for kinds in sentences)


def key_kinds(key: str) -> frozenset[str]:
    return _key_kinds(key[:64])


@lru_cache(maxsize=4096)
def _key_kinds(key: str) -> frozenset[str]:
    words = words_of(key)
    return frozenset(lexicon("keys").in_order([*words, "".join(words)]))
