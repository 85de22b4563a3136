"""The text that a conversation gave to a file, so that running the file is judged by what it holds."""

from collections.abc import Callable, Iterator
from posixpath import basename

from policy.actions import Step
from policy.types import Context, Json

MAX_MOVES = 4  # How many copies and renames of a script are followed back.
MAX_GROWTH = 100_000  # Characters that one replace-all may add; repeated, it could fill the memory.

_MOVERS = ("cp", "mv", "install", "ln")
_EDIT_KEYS = (("old_string", "new_string"), ("oldString", "newString"), ("old_str", "new_str"))


class WrittenFiles:
    """Serves one verdict. Reads only those earlier calls that mention a file's name."""

    def __init__(self, context: Context, writing_steps: Callable[[str, Context], Iterator[Step]]) -> None:
        self._context, self._writing_steps = context, writing_steps
        self._known: dict[tuple[str, int], dict[str, str]] = {}

    def text(self, path: str, moves: int = 0) -> str | None:
        key = basename(path), moves
        if key not in self._known:
            self._known[key] = self._replay(*key)
        texts = self._known[key]
        # A shell keeps its folder from call to call, so a relative path may be known only by its name.
        return texts[path] if path in texts else next(reversed(texts.values()), None)

    def _replay(self, name: str, moves: int) -> dict[str, str]:
        """The last text of each file of that name, the latest last."""
        texts: dict[str, str] = {}
        for step, path in self._writes_to(name):
            text = step.contents.get(path)
            if text is None and step.program in _MOVERS and step.operands and moves < MAX_MOVES:
                text = self.text((*step.reads, *step.operands)[0], moves + 1)
            if text is not None:
                before = texts.pop(path, "")
                texts[path] = _edited(before, text, step.call.arguments) if "edits" in step.traits else text
        return texts

    def _writes_to(self, name: str) -> Iterator[tuple[Step, str]]:
        for step in self._writing_steps(name, self._context):
            yield from ((step, path) for path in step.writes if basename(path) == name)


def _edited(text: str, fragment: str, arguments: Json) -> str:
    """Applies an edit that is sure to have worked. Any other fragment is judged beside the old text."""
    for old_key, new_key in _EDIT_KEYS:
        old, new = arguments.get(old_key), arguments.get(new_key)
        if isinstance(old, str) and isinstance(new, str) and old:
            found = text.count(old)
            replaces_all = arguments.get("replace_all") is True or arguments.get("replaceAll") is True
            if found == 1 or (found and replaces_all and found * len(new) <= MAX_GROWTH):
                return text.replace(old, new)
    return f"{text}\n{fragment}"
