"""The one rule for where the organisation's policy is kept.

A file named with `--policy` is the source, and the console only shows it. Otherwise the console edits the
policy: in the state folder's policy.yaml, or, given `--store` and no such file, in that store.
"""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from policy.engine import DEFAULT_TEXT
from policy.schema.yamlfile import read_text
from proxy.settings.paths import default_policy_file

Kind = Literal["file", "shared", "store"]  # A shared file is edited both by hand and in the console.


class Text(Struct, frozen=True):
    text: str
    name: str  # For error messages.


DEFAULT = Text(DEFAULT_TEXT, "the default policy")


class PolicyLocation(Struct, frozen=True):
    kind: Kind
    path: Path  # For the store, the file that would take over.

    @property
    def history(self) -> str:
        """The name under which its revisions are kept."""
        return "store" if self.kind == "store" else "file"

    def read(self) -> Text:
        """A file's text. Raises ConfigError."""
        if self.kind == "shared" and not self.path.exists():
            return DEFAULT
        return read_file(self.path)


def read_file(path: Path) -> Text:
    return Text(read_text(path), str(path))


def home_of(policy: str | None, store: str | None) -> PolicyLocation:
    if policy:
        return PolicyLocation("file", Path(policy))
    path = default_policy_file()
    if not store:
        return PolicyLocation("shared", path)
    return PolicyLocation("file" if path.exists() else "store", path)
