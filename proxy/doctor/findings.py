"""What a check found."""

from typing import Literal

from msgspec import Struct

Status = Literal["ok", "warning", "failed", "skipped"]


class Finding(Struct, frozen=True):
    status: Status
    topic: str
    text: str
    fix: str = ""


class Topic(Struct, frozen=True):
    """Makes the findings of one check. Nothing can fail without a fix."""

    name: str

    def ok(self, text: str) -> Finding:
        return Finding("ok", self.name, text)

    def skipped(self, text: str) -> Finding:
        return Finding("skipped", self.name, text)

    def warning(self, text: object, fix: str) -> Finding:
        return Finding("warning", self.name, str(text), fix)

    def failed(self, text: object, fix: str) -> Finding:
        return Finding("failed", self.name, str(text), fix)
