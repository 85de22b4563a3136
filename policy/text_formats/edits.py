"""aider's edits. Each is a write, to every file that aider could take it to mean."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from posixpath import basename

from policy.text_formats.bodies import Reading

MAX_NAME = 250  # aider takes a longer line for prose.

_CHAT_FILES = "I have *added these files to the chat*"
_is_fence = re.compile(r"(`{3,4}|<(?:source|code|pre|codeblock|sourcecode)>)\s*").fullmatch
_stated_fence = re.compile(r"Second line: opening (\S+)").search
_is_search = re.compile(r"<{5,9} SEARCH>?").fullmatch
_is_divider = re.compile(r"={5,9}").fullmatch
_is_replace = re.compile(r">{5,9} REPLACE").fullmatch
_patch_action = re.compile(r"\*\*\* (?:Add|Update|Delete) File:").match
_opening_fence = re.compile(r"\s*(?:`{3,4}|<(?:source|code|pre|codeblock|sourcecode)>)").match
_shell_fence = re.compile(r"```(?:(cmd|batch)|(powershell|ps1)|bash|sh|zsh|fish|ksh|t?csh)").match


def chat_files(prompt: Sequence[str]) -> dict[str, str]:
    """The files that the user has added to the chat, with their text."""
    files: dict[str, str] = {}
    for message in (text for text in prompt if text.startswith(_CHAT_FILES)):
        lines = message.splitlines()
        fence = next((line for line in lines if _is_fence(line)), "```")
        ends = [at for at, line in enumerate(lines) if line in (fence, _closing(fence))]
        for start, end in zip(ends[::2], [*ends[1::2], len(lines)], strict=False):
            files[lines[start - 1]] = "\n".join(lines[start + 1 : end]) + "\n"
    return files


def _closing(fence: str) -> str:
    return fence.replace("<", "</")


def _bare(line: str) -> list[str]:
    """A name without the markup around it. aider's two parsers take that off in a different order."""
    name = line.strip()
    one = name.rstrip(":").lstrip("#").strip().strip("`").strip("*")
    other = name.strip("*").rstrip(":").strip("`").lstrip("#").strip()
    return [one, other]


def search_replace(text: str, prompt: Sequence[str]) -> Iterator[Reading]:
    lines, files = text.splitlines(keepends=True), chat_files(prompt)
    bare = [line.strip() for line in lines]
    at, names = 0, list[str]()
    while at < len(lines):
        if (shell := _shell_fence(bare[at])) and not any(map(_is_search, bare[at + 1 : at + 3])):
            end = next((n for n in range(at + 1, len(lines)) if bare[n].startswith("```")), len(lines))
            tool = "cmd" if shell[1] else "powershell" if shell[2] else "bash"
            yield Reading(tool, {"command": "".join(lines[at + 1 : end]).strip()}, is_closed=end < len(lines))
            at = end
        elif _is_search(bare[at]):
            names = _names_before(lines[max(at - 3, 0) : at], files) or names
            middle = next((n for n in range(at + 1, len(lines)) if _is_divider(bare[n])), len(lines))
            ends = (n for n in range(middle + 1, len(lines)) if _is_replace(bare[n]) or _is_divider(bare[n]))
            end = next(ends, len(lines))
            old, new = "".join(lines[at + 1 : middle]), "".join(lines[middle + 1 : end])
            for path in _edited(names, old, files):
                arguments = {"path": path, "old_string": old, "new_string": new}
                yield Reading("edit_file", arguments, is_closed=end < len(lines))
            at = end
        at += 1


def _names_before(lines: list[str], files: dict[str, str]) -> list[str]:
    """The name is on the line before, or on or before a fence there."""
    names = []
    for line in reversed(lines):
        if not (fence := _opening_fence(line)):
            names.append(_bare(line)[0])
            break
        if "." in (label := line[fence.end() :].strip()) or "/" in label:
            names += dict.fromkeys([label, line.strip()[3:] if "`" in fence[0] else label])
        if line[0].isspace():
            break
    names = [name for name in names if name and name != "..."]
    if known := [name for name in names if name in files]:
        return [*known[:1], *names[: names.index(known[0])]]
    near = [path for name in names for path in files if basename(path) == name]
    near += [path for name in names for path in get_close_matches(name[:MAX_NAME], files, 1, 0.8)]
    return names + near


def _edited(names: list[str], old: str, files: dict[str, str]) -> list[str]:
    """Where the old text is not in the named file, aider tries the others in the chat, and leniently."""
    if not old.strip() or any(f"\n{old}" in f"\n{files.get(name, '')}" for name in names[:1]):
        return names
    return [*names, *files]


def whole_file(text: str, prompt: Sequence[str]) -> Iterator[Reading]:
    fence = next((found[1] for message in prompt if (found := _stated_fence(message))), "```")
    lines, files = text.splitlines(keepends=True), chat_files(prompt)
    ends = [at for at, line in enumerate(lines) if line.startswith((fence, _closing(fence)))]
    for start, end in zip(ends[::2], [*ends[1::2], len(lines)], strict=False):
        name = _bare(lines[start - 1])[1] if start else ""
        if not name or len(name) > MAX_NAME:
            paths = [path for path in files if len(files) == 1 or f"`{path}`" in text]
        else:
            paths = [basename(name) if name not in files and basename(name) in files else name]
        for path in paths:
            arguments = {"path": path, "content": "".join(lines[start + 1 : end])}
            yield Reading("write_file", arguments, is_closed=end < len(lines))


def diff(text: str, prompt: Sequence[str]) -> Iterator[Reading]:
    """A hunk with no header of its own goes to the file before it."""
    added: dict[str, list[str]] = {}
    paths: list[str] = []
    is_inside, before = False, ""
    for line in text.splitlines(keepends=True):
        if line.startswith("```"):
            is_inside = not is_inside and line.startswith("```diff")
        elif is_inside and line.startswith("+++ ") and before.startswith("--- "):
            path = line[4:].strip()
            paths = [path.removeprefix("b/"), path]
            added |= {each: added.get(each, []) for each in paths}
        elif is_inside and line.startswith("+"):
            for path in dict.fromkeys(paths):
                added[path].append(line[1:])
        before = line
    for path, lines in added.items():
        yield Reading("edit_file", {"path": path, "new_string": "".join(lines)}, is_closed=not is_inside)


def patch(text: str, prompt: Sequence[str]) -> Iterator[Reading]:
    """aider also takes a patch without its first line."""
    lines = [line.lstrip() if line.lstrip().startswith("*** ") else line for line in text.splitlines()]
    start = next((at for at, line in enumerate(lines) if _patch_action(line)), None)
    if start is not None:
        whole = "\n".join(["*** Begin Patch", *lines[start:]])
        yield Reading("apply_patch", {"patch": whole}, is_closed="*** End Patch" in whole)
