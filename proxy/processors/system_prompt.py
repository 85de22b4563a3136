"""`system_prompt`: scrubs stretches of the system prompt from the reply."""

import re
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Annotated

from msgspec import Meta

from proxy.detection.scanner import Match, Span
from proxy.processors.base import Filter
from proxy.processors.redaction import Detector, Redactor
from proxy.processors.talk import Talk

FEWEST_WORDS = 4

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, where each character counts as a word.
# An escaped line break, as in a JSON reply, is no part of the word after it.
_WORD = re.compile(rf"\\[nrt]|([{_UNSPACED}]|[^\W_{_UNSPACED}]+)")


class Prompt:
    """Finds runs of the prompt's words, whatever their case and whatever stands between them."""

    def __init__(self, text: str, length: int) -> None:
        self._words = [word.lower() for word in _WORD.findall(text) if word]
        self._length = max(min(length, len(self._words)), FEWEST_WORDS)
        self._vocabulary = set(self._words)

    @cached_property
    def _pairs(self) -> set[tuple[str, str]]:
        return set(pairwise(self._words))

    @cached_property
    def _runs(self) -> set[tuple[str, ...]]:
        return set(zip(*(self._words[at:] for at in range(self._length)), strict=False))

    def matches(self, text: str, start: int = 0) -> list[Match]:
        if len(text) - start < self._length or len(_WORD.findall(text, start)) < self._length:
            return []
        found = [word for word in _WORD.finditer(text, start) if word[1]]
        words = [word[1].lower() for word in found]
        matches: list[Match] = []
        # Words up to here of which each pair is in the prompt. Few get far enough to be looked up.
        linked = 1
        for at, pair in enumerate(pairwise(words), 1):
            linked = linked + 1 if pair in self._pairs else 1
            first = at + 1 - self._length
            if linked >= self._length and tuple(words[first : at + 1]) in self._runs:
                begins, ends = found[first].start(), found[at].end()
                if matches and begins < matches[-1].end:
                    begins = matches.pop().start
                matches.append(Match(begins, ends, Span(begins, ends, "stretch")))
        return matches

    def unsettled(self, text: str, start: int) -> int:
        found = [word for word in _WORD.finditer(text, start) if word[1]]
        cut = len(text) - text.endswith("\\")
        if found and found[-1].end() == len(text):
            cut = found.pop().start()
        following = None
        for word in reversed(found[1 - self._length :]):
            plain = word[1].lower()
            if plain not in self._vocabulary or (following and (plain, following) not in self._pairs):
                break
            cut, following = word.start(), plain
        return max(cut, start)


_prompt = lru_cache(maxsize=64)(Prompt)


class SystemPrompt(Detector, kw_only=True):
    """Stretches of the system prompt in the reply."""

    words: Annotated[int, Meta(ge=FEWEST_WORDS, le=50)] = 8
    replacement: str = "[redacted]"

    def filter(self, talk: Talk) -> Filter:
        own = [part.text for part in talk.parts if part.role == "system"]
        added = talk.added_instructions
        return Redactor(self, _prompt("\n".join(own + added), self.words))

    def rejection(self, kinds: str) -> str:
        return "It repeats the system prompt."

    def substitute(self, kind: str, value: str, talk: Talk) -> str:
        return self.replacement
