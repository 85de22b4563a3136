"""`pii`, `secrets` and `regex`: patterns that are looked for in both directions."""

import re
from functools import cached_property
from typing import Annotated, ClassVar, Literal

from msgspec import Meta

from policy.actions import is_local
from policy.types import Call, Part
from proxy.detection import credentials, pii
from proxy.detection.scanner import Pattern, Scanner, replace
from proxy.processors.base import Abort, Filter, Roles, Sides
from proxy.processors.placeholders import SECRET, text_in, with_strings
from proxy.processors.redaction import Detector, Redactor
from proxy.processors.talk import Talk

_ALPHANUMERIC = re.compile(r"\w")


class PatternDetector(Detector, kw_only=True):
    roles: Roles = ("system", "user", "tool")

    @property
    def scanner(self) -> Scanner:
        raise NotImplementedError

    def input(self, part: Part, talk: Talk) -> str | None:
        if part.role not in self.roles or not (spans := self.scanner.find_again(part.text)):
            return None
        return replace(part.text, self.edits(part.text, spans, talk), lambda edit: edit.kind)

    def filter(self, talk: Talk) -> Filter:
        return Redactor(self, self.scanner)


class Pii(PatternDetector, kw_only=True):
    """E-mail addresses, phone and card numbers, IBANs, national ids and IP addresses."""

    kinds: Annotated[tuple[pii.Kind, ...], Meta(min_length=1)] = tuple(pii.PATTERNS)
    method: Literal["placeholder", "hash", "mask"] = "placeholder"

    @property
    def needs_key(self) -> bool:
        return self.strategy == "redact" and self.method != "mask"

    @cached_property
    def scanner(self) -> Scanner:
        chosen = [patterns for kind, patterns in pii.PATTERNS.items() if kind in self.kinds]
        return Scanner([pattern for patterns in chosen for pattern in patterns])

    def rejection(self, kinds: str) -> str:
        return f"It holds personal data: {kinds}."

    def substitute(self, kind: str, value: str, talk: Talk) -> str:
        if self.method == "placeholder":
            return talk.placeholders.of(kind.upper(), value, by_context=kind in ("phone", "national_id"))
        if self.method == "hash":
            return f"[{kind.upper()}#{talk.placeholders.digest(value)}]"
        hidden = len(value) - 4 if kind in ("card", "iban") else len(value)  # As on a receipt.
        return _ALPHANUMERIC.sub("*", value[:hidden]) + value[hidden:]


class Secrets(PatternDetector, kw_only=True):
    """Keys, tokens and passwords."""

    scanner: ClassVar[Scanner] = credentials.SCANNER

    on: Sides = ("input",)

    def __post_init__(self) -> None:
        if "input" in self.on:  # What gets a placeholder can come back in a call.
            self.on = (*self.on, "calls")

    @property
    def needs_key(self) -> bool:
        return self.strategy == "redact"

    def rejection(self, kinds: str) -> str:
        return f"It holds a secret: {kinds}."

    def substitute(self, kind: str, value: str, talk: Talk) -> str:
        return talk.placeholders.of(SECRET, value, by_context=kind not in credentials.ISSUED_KINDS)

    def call(self, call: Call, talk: Talk) -> None:
        placeholders, text = talk.placeholders, text_in(call.arguments)
        carries = placeholders.has_secret_in(text) or any(
            span.kind in credentials.ISSUED_KINDS for span in credentials.find(text)
        )
        if not (carries or placeholders.has_secrets):
            return
        real = Call(call.tool, with_strings(call.arguments, placeholders.reveal))
        for step in talk.policy.steps(real, talk.context):
            # A step can come from a script into which an earlier call wrote the secret.
            if not is_local([step]) and (carries or placeholders.has_secret_in(" ".join(step.words))):
                raise Abort(
                    "It carries a secret, and may reach beyond local files. Have the program read the secret "
                    "from its own environment or configuration instead."
                )


class Regex(PatternDetector, kw_only=True):
    """The operator's own patterns, in RE2 syntax."""

    patterns: Annotated[tuple[str, ...], Meta(min_length=1, max_length=1000)]
    replacement: str = "[redacted]"
    ignore_case: bool = False

    def __post_init__(self) -> None:
        for pattern in self.patterns:
            try:
                compiled = self.scanner.compile(pattern)
            except ValueError as error:
                raise ValueError(f"the pattern {pattern!r} is not valid RE2: {error}") from None
            if compiled.fullmatch(b""):
                raise ValueError(f"the pattern {pattern!r} matches empty text")
        self.scanner.find("")  # Patterns that are too large together fail now, not on a request.
        self.scanner.unsettled("", 0)

    @cached_property
    def scanner(self) -> Scanner:
        flags = "(?i)" if self.ignore_case else ""
        patterns = [Pattern(f"pattern {at}", flags + regex) for at, regex in enumerate(self.patterns, 1)]
        return Scanner(patterns, groups=False)

    def rejection(self, kinds: str) -> str:
        return f"It matches {kinds}."

    def substitute(self, kind: str, value: str, talk: Talk) -> str:
        return self.replacement
