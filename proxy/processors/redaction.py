"""What the processors that find and replace text have in common."""

from collections.abc import Sequence
from typing import ClassVar, Literal, Protocol

from proxy.detection.scanner import CONTEXT, Match, Span, spans_of
from proxy.processors.base import Abort, Filter, Processor, Seconds
from proxy.processors.jsonsafe import JsonFollower
from proxy.processors.talk import Talk

EAGER_CHARACTERS = 256  # Past this, held text is scanned less and less often, which keeps the cost linear.


class Finder(Protocol):
    def matches(self, text: str, start: int = 0) -> list[Match]: ...

    def unsettled(self, text: str, start: int) -> int:
        """Where the first match begins that more text could complete or change. Else the text's length."""


class Detector(Processor, kw_only=True):
    inline: ClassVar[bool] = True
    reads_side_texts: ClassVar[bool] = True

    strategy: Literal["redact", "block", "warn"] = "redact"  # type: ignore[assignment]
    timeout: Seconds = 60  # A long list of phone numbers takes seconds.

    def rejection(self, kinds: str) -> str:
        raise NotImplementedError

    def substitute(self, kind: str, value: str, talk: Talk) -> str:
        raise NotImplementedError

    def edits(self, text: str, spans: Sequence[Span], talk: Talk) -> list[Span]:
        """The spans, each with its new text in place of its kind. Raises Abort unless set to redact."""
        if spans and self.strategy != "redact":
            raise Abort(self.rejection(", ".join(dict.fromkeys(span.kind for span in spans))))
        talk.found.update(span.kind for span in spans)
        return [Span(start, end, self.substitute(kind, text[start:end], talk)) for start, end, kind in spans]


class Redactor(Filter):
    """Passes text on up to the last place that no match can span, so chunking changes nothing."""

    def __init__(self, detector: Detector, finder: Finder) -> None:
        self._detector, self._finder = detector, finder
        self._json = JsonFollower()
        self._context = ""  # The end of what has been passed on, as it came.
        self._held: list[str] = []
        self._until_next_scan = 0  # Characters that may still arrive before the next scan.

    def feed(self, text: str, last: bool, talk: Talk) -> str:
        self._held.append(text)
        self._until_next_scan -= len(text)
        if self._until_next_scan > 0 and not last:
            return ""
        text, start = self._context + "".join(self._held), len(self._context)
        cut = len(text) if last else self._finder.unsettled(text, start)
        matches = self._finder.matches(text, start) if cut > start else []
        if not last:
            cut = self._clean_cut(text, start, cut, matches)
        self._context, self._held = text[max(cut - CONTEXT, 0) : cut], [text[cut:]]
        self._until_next_scan = (len(text) - cut - EAGER_CHARACTERS) // 8
        edits = []
        if matches:
            spans = spans_of(match for match in matches if match.start < cut)
            edits = self._detector.edits(text, spans, talk)
        return self._json.edited(text, start, cut, edits)

    def _clean_cut(self, text: str, start: int, cut: int, matches: list[Match]) -> int:
        cut = self._json.token_start(text, start, cut)
        for match in sorted(matches, key=lambda match: match.start, reverse=True):
            if match.start < cut < match.end:
                cut = self._json.token_start(text, start, match.start)
        return cut
