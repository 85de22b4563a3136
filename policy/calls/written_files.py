"""The text that a conversation gave to a file, so that running the file is judged by what it holds."""

from collections.abc import Callable, Iterator
from posixpath import basename

from msgspec import Struct

from policy.actions import Step, unknowns
from policy.actions.branches import OneOf
from policy.actions.trace import Text
from policy.types import Json

MAX_MOVES = 4  # How many copies and renames of a script are followed back.
MAX_DOUBTFUL = 15  # Rewrites that may have failed, each judged as well as the last certain text.
_MAX_READ = 64  # Such rewrites that are read. Many of them give the same text.
MAX_GROWTH = 100_000  # Characters that one replace-all may add; repeated, it could fill the memory.

_MOVERS = ("cp", "mv", "install", "ln")
_EDIT_KEYS = (("old_string", "new_string"), ("oldString", "newString"), ("old_str", "new_str"))


class Writer(Struct, frozen=True):
    """An earlier call. Its steps and its result are costly to find, so both are computed lazily."""

    steps: Callable[[], list[Step]]
    has_succeeded: Callable[[], bool]


class _Write(Struct, frozen=True):
    steps: list[Step]  # Those of one call that write the file.
    is_sure: bool
    is_skipped: bool = False  # It is past a limit, and was not read.


class WrittenFiles:
    """Lives for one verdict. Reads earlier calls backwards, up to the last that replaced the whole file."""

    def __init__(self, writers: Callable[[str], Iterator[Writer]]) -> None:
        """`writers` gives the calls that may have written a path, or any file of a name, the latest first."""
        self._writers = writers
        self._known: dict[tuple[str, int], list[str]] = {}

    def text(self, path: str) -> Text:
        texts: list[str | None] = [*self._texts(path, 0)]
        return OneOf(texts) if len(texts) > 1 else next(iter(texts), None)

    def _texts(self, path: str, moves: int) -> list[str]:
        if (path, moves) not in self._known:
            # A shell keeps its folder from call to call, so a relative path may be known only by its name.
            found = (self._replay(each, moves) for each in self._paths_with_same_name(path))
            self._known[path, moves] = next(filter(None, found), [])
        return self._known[path, moves]

    def _paths_with_same_name(self, path: str) -> Iterator[str]:
        yield path
        seen = {path}
        for writer in self._writers(basename(path)):
            for other in reversed([each for step in writer.steps() for each in step.writes]):
                if basename(other) == basename(path) and other not in seen:
                    seen.add(other)
                    yield other

    def _replay(self, path: str, moves: int) -> list[str]:
        """Each text that the file may have. The first is what the calls that surely worked have left."""
        texts = [""]
        for write in reversed(self._latest_writes(path, moves)):
            before = texts
            if not write.is_sure:  # Trying it on every text would double their number each time.
                texts = list(dict.fromkeys((texts[0], texts[-1])))
            if write.is_skipped:
                texts = [unknowns.UNJUDGED]
            for step in write.steps:
                after = self._written(step, path, texts, moves)
                texts = _bounded(texts + after if step.may_not_write else after)
            if not write.is_sure:
                texts = _bounded(before + texts)
        return [text for text in texts if text]

    def _latest_writes(self, path: str, moves: int) -> list[_Write]:
        writes: list[_Write] = []
        doubtful = 0
        versions: set[str | None] = set()  # With more than are judged, reading older ones adds nothing.
        writers = self._writers(path)
        older = next(writers, None)
        while writer := older:
            older = next(writers, None)
            is_sure = not older or writer.has_succeeded()  # If the first failed, it left no text to judge.
            if not is_sure and (doubtful == _MAX_READ or len(versions) > MAX_DOUBTFUL + 1):
                writes.append(_Write([], is_sure=False, is_skipped=True))
                continue
            steps = [step for step in writer.steps() if self._gives_text(step, path, moves)]
            writes.append(_Write(steps, is_sure))
            if any("edits" not in step.traits and not step.may_not_write for step in steps):
                if is_sure:
                    break
                doubtful += 1
                versions.add(steps[-1].contents.get(path))
        return writes

    def _gives_text(self, step: Step, path: str, moves: int) -> bool:
        return path in step.writes and bool(self._written(step, path, [""], moves))

    def _written(self, step: Step, path: str, texts: list[str], moves: int) -> list[str]:
        """The file's possible texts after `step`, given `texts` before. Empty if unknown."""
        if path in step.contents:
            given = [step.contents[path]]
        elif step.program in _MOVERS and step.operands and moves < MAX_MOVES:
            given = self._texts((*step.reads, *step.operands)[0], moves + 1)
        else:
            return []
        if "edits" in step.traits:
            return [_edited(text, fragment, step.call.arguments) for text in texts for fragment in given]
        return given


def _bounded(texts: list[str]) -> list[str]:
    """Past the limit, a text that asks when it is run stands for the oldest doubtful ones."""
    first, *rest = dict.fromkeys(texts)
    return [first, *rest] if len(rest) <= MAX_DOUBTFUL else [first, unknowns.UNJUDGED, *rest[-MAX_DOUBTFUL:]]


def _edited(text: str, fragment: str, arguments: Json) -> str:
    """Applies an edit that fits the text. Any other fragment is judged beside the old text."""
    for old_key, new_key in _EDIT_KEYS:
        old, new = arguments.get(old_key), arguments.get(new_key)
        if isinstance(old, str) and isinstance(new, str) and old:
            found = text.count(old)
            replaces_all = arguments.get("replace_all") is True or arguments.get("replaceAll") is True
            if found == 1 or (found and replaces_all and found * len(new) <= MAX_GROWTH):
                return text.replace(old, new)
    return f"{text}\n{fragment}"
