"""Finds the secrets in a call's arguments, so that no record holds them. Start at `Finder`.

`credentials` knows secrets by their format. This package adds those known only by position, such as the word
after `--password`. One scan finds both the formats and the few lines worth parsing, so an ordinary call is
never parsed.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

from policy.actions.shell.located import Located
from proxy.detection.credentials import ISSUED_KINDS
from proxy.detection.masking.commands import Allowance, as_spans, secrets_in_lines
from proxy.detection.masking.patterns import HINT, PATTERNS
from proxy.detection.masking.words import secrets_in
from proxy.detection.scanner import Match, Scanner, Span, spans_of

_SCANNER = Scanner(PATTERNS, latin_only=True)
_NO_SECRET_AFTER = ("[masked:", "=`")  # A marker from another log, and a command that a shell runs.


class Finder:
    """Lives for one record. Past its `Allowance`, a line that may hold a secret is one `unread` span."""

    @cached_property
    def _allowance(self) -> Allowance:
        return Allowance()

    def find(self, text: str) -> list[Span]:
        if not (matches := _SCANNER.matches(text)):
            return []
        spans = [match.span for match in matches if match.span]
        hints = [at for start, end, kind in spans if kind == HINT for at in (start + 1, end - 2)]
        found = [span for span in spans if _is_secret(span, text)]
        return _joined(found + secrets_in_lines(text, hints, self._allowance) if hints else found)


def find_in_words(words: Sequence[str]) -> dict[int, list[Span]]:
    """For an argument vector: by position, the secrets that a word is only seen to hold beside the others."""
    if not _SCANNER.matches(" ".join(words)):
        return {}
    stride = 1 + max(map(len, words))  # So that a place tells both the word and the offset in it.
    located = [Located(word, range(at * stride, at * stride + len(word))) for at, word in enumerate(words)]
    for word in located:
        word.starts_quoted = True
    found: dict[int, list[Span]] = {}
    for span in _joined(as_spans(secrets_in(located))):
        at, start = divmod(span.start, stride)
        found.setdefault(at, []).append(Span(start, start + span.end - span.start, span.kind))
    return found


def _is_secret(span: Span, text: str) -> bool:
    if span.kind in ISSUED_KINDS:
        return True
    return span.kind != HINT and not text.endswith(_NO_SECRET_AFTER, 0, span.start)


def _joined(spans: Iterable[Span]) -> list[Span]:
    return spans_of(Match(span.start, span.end, span) for span in spans)
