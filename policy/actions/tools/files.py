"""What an undescribed tool does to the files that its arguments name."""

import re
from collections.abc import Iterator

from policy.actions.globs import searched
from policy.actions.hosts import file_of, is_url
from policy.actions.tools.arguments import Arguments, Role

_VERBS = {"delete": "deletes", "send": "sends", "edit": "edits", "write": "writes", "list": "uses"}
OPERATIONS = frozenset({*_VERBS, "read", "move"})
_NEW_LINES = re.compile(r"^={7}\r?\n((?:(?![>+]{7})[^\n]*+\n)*+)|^\+(?!\+\+)([^\n]*+\n?)", re.M)
_NAMES_ONLY = ("files_with_matches", "count")


def file_roles(kinds: frozenset[str], arguments: Arguments) -> Iterator[Role]:
    paths, contents = arguments.texts("path"), _contents(arguments)
    if kinds & {"move", "copy"}:
        sources = arguments.texts("source") or paths
        if "move" in kinds and sources:
            yield "trait", "moves"
        yield from (("deletes" if "move" in kinds else "copies", path) for path in sources)
        yield from (("writes", path) for path in arguments.texts("destination"))
        return
    role = next((role for verb, role in _VERBS.items() if verb in kinds), None)
    if role and (files := list(filter(file_of, arguments.texts("url")))):
        paths = [*paths, *files]
    elif "url" in arguments.by_kind and role not in ("writes", "sends"):
        return  # The path is then part of the URL.
    if role == "deletes" and ("folder" in kinds or arguments.by_name.get("recursive")):
        yield "trait", "recursive"
    if role == "edits" and "write" in kinds:
        role = "writes"
    if not role and "read" not in kinds:
        role = "edits" if "change" in arguments.by_kind else "writes" if contents else None
    if role in ("writes", "edits") and paths and contents:
        yield "content", contents[0] if role == "writes" else "\n".join(contents)
    paths = [path for path in paths if file_of(path) or not is_url(path)]
    if not role and "search" in kinds and _shows_lines(arguments):
        if paths:
            yield "trait", "searches"
        elif "files" in kinds and "remote" not in kinds:
            yield "searches-here", "."
    yield from ((role or "reads", path) for path in paths)
    if not role and "files" in kinds:
        yield from (("reads", path) for path in _also_read(paths, arguments))


def _contents(arguments: Arguments) -> list[str]:
    """The new text, whether it is given whole, in a list of edits, or as a diff."""
    edited = [text for entry in arguments.entries for text in Arguments(entry).texts("content")]
    added = ["".join(map("".join, _NEW_LINES.findall(diff))) for diff in arguments.texts("diff")]
    return [*arguments.texts("content"), *edited, *added]


def _also_read(paths: list[str], arguments: Arguments) -> Iterator[str]:
    """The files that a search is narrowed to, and those of a path such as `a.txt,b.txt`."""
    yield from (part.strip() for path in paths if "," in path for part in path.split(",") if part.strip())
    if _shows_lines(arguments):
        yield from searched(paths, arguments.texts("glob"))


def _shows_lines(arguments: Arguments) -> bool:
    return arguments.by_name.get("outputmode") not in _NAMES_ONLY and not arguments.has_switch("namesonly")
