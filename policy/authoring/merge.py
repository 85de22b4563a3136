"""Joins two people's edits of one text, line by line."""

from difflib import SequenceMatcher
from itertools import takewhile

from msgspec import Struct

MAX_COMPARED_LINES = 20_000  # Comparing takes quadratic time at worst. A longer change counts as one piece.


class Merged(Struct, frozen=True):
    text: str
    overlaps: int  # Places that both changed. Each has both versions, between marker lines.


class _Edit(Struct, frozen=True, order=True):
    """Replaces the base's lines from `start` to before `end`."""

    start: int
    end: int
    is_mine: bool
    lines: list[str]


def merge(base: str | None, mine: str, theirs: str) -> Merged:
    """Without the `base` that both started from, every difference is an overlap."""
    if base is None:
        my, their = _lines(mine), _lines(theirs)
        differences = _edits(their, my, True)
        for edit in reversed(differences):
            their[edit.start : edit.end] = _both(edit.lines, their[edit.start : edit.end])
        return Merged("".join(their), len(differences))
    lines = _lines(base)
    edits = sorted([*_edits(lines, _lines(mine), True), *_edits(lines, _lines(theirs), False)])
    result: list[str] = []
    done = overlaps = 0
    for group in _overlapping(edits):
        start, end = group[0].start, max(edit.end for edit in group)
        result += lines[done:start]
        done = end
        my, their = (_applied(lines, start, end, group, is_mine) for is_mine in (True, False))
        if len(group) == 1 or my == their:
            result += my if group[0].is_mine else their
        elif start == end:  # Both added here, most often a rule. They share a new heading such as `rules:`.
            heading = takewhile(
                lambda two: two[0] == two[1] and two[0][0] not in " -", zip(my, their, strict=False)
            )
            result += their + my[len(list(heading)) :]
        else:
            result += _both(my, their)
            overlaps += 1
    return Merged("".join(result + lines[done:]), overlaps)


def _both(my: list[str], their: list[str]) -> list[str]:
    return ["<<<<<<< yours\n", *my, "=======\n", *their, ">>>>>>> theirs\n"]


def _lines(text: str) -> list[str]:
    return [f"{line}\n" for line in text.replace("\r\n", "\n").removesuffix("\n").split("\n")] if text else []


def _edits(old: list[str], new: list[str], is_mine: bool) -> list[_Edit]:
    head = _shared(old, new)
    tail = _shared(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(old), len(new)) > MAX_COMPARED_LINES:
        return [_Edit(head, head + len(old), is_mine, new)]
    return [
        _Edit(head + start, head + end, is_mine, new[low:high])
        for tag, start, end, low, high in SequenceMatcher(None, old, new).get_opcodes()
        if tag != "equal"
    ]


def _shared(one: list[str], other: list[str]) -> int:
    return sum(1 for _ in takewhile(lambda two: two[0] == two[1], zip(one, other, strict=False)))


def _overlapping(edits: list[_Edit]) -> list[list[_Edit]]:
    groups: list[list[_Edit]] = []
    end = -1
    for edit in edits:
        last = groups[-1][-1] if groups else None
        if last and (edit.start < end or (edit.start == end and _clash(last, edit))):
            groups[-1].append(edit)
        else:
            groups.append([edit])
        end = max(end, edit.end)
    return groups


def _clash(first: _Edit, second: _Edit) -> bool:
    """Whether edits that only touch must be settled together."""
    if first.start == first.end and second.start == second.end:
        return True
    # Keys added to the end of a rule that the other person removed would join the rule above it.
    continues = bool(second.lines) and second.lines[0].startswith(" ") and second.lines[0].strip()[:1] != "-"
    return second.start == second.end and not first.lines and continues


def _applied(lines: list[str], start: int, end: int, group: list[_Edit], is_mine: bool) -> list[str]:
    result: list[str] = []
    for edit in group:
        if edit.is_mine is is_mine:
            result += lines[start : edit.start] + edit.lines
            start = edit.end
    return result + lines[start:end]
