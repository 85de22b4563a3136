"""Finds the line that a person got wrong in YAML, and says what is wrong with it in plain words.

The parser names the line where it gave up, which is often a later one.
"""

import re

import yaml

WRAP_COLUMN = 72  # A line that reaches this was probably wrapped on purpose.
_PROSE = frozenset({"message", "description", "stop_message", "user_said", "when", "sum"})
_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")  # As the parser counts lines.
_KEY = re.compile(r" *(?:- +)*[\w.-]+:(?: |$)")
_MARKER = re.compile(r"(<{7}|={7}|>{7})( |$)")
_CLOSERS = {"quoted scalar": "quote", "flow sequence": "[", "flow mapping": "{"}


def explain(text: str, error: yaml.MarkedYAMLError) -> tuple[int, str]:
    """The faulty line, from 1, and what to do about it."""
    lines = _BREAK.split(text)
    mark, context, problem = (
        error.problem_mark or error.context_mark,
        error.context or "",
        error.problem or "",
    )
    at = min(mark.line if mark else 0, len(lines) - 1)
    opened = min(error.context_mark.line, at) if error.context_mark else at
    for number, line in enumerate(lines):
        if _MARKER.match(line):
            return number + 1, "two versions of these lines follow; keep one, and delete the marker lines"
    if "simple key" in context:
        at = opened
    if hint := _character_hint(text, lines[at]):
        return at + 1, hint
    if "simple key" in context:
        return at + 1, _missing_colon(lines[at])
    for construct, opener in _CLOSERS.items():
        if construct in context and (at > opened or "end of stream" in problem) and "escape" not in problem:
            return opened + 1, f"the {opener} that opens on this line is never closed"
    before = next((n for n in reversed(range(at)) if lines[n].strip()[:1] not in ("", "#")), None)
    if "mapping values" in problem and before is not None and mark:
        key = _KEY.match(lines[at])
        if key and mark.column < key.end():
            if _KEY.match(lines[before]):
                return at + 1, f"this line is indented too far; line it up with the key on line {before + 1}"
            return before + 1, _missing_colon(lines[before])
    if "block" in context and mark and not lines[at][: mark.column].strip():
        return at + 1, "this line does not line up with those above it; check its indentation and its dash"
    words = ", ".join(filter(None, (context, problem)))
    needs_quotes = re.search(r":\s+([*!@%`\"']|\[\s*\*|.*: )|-\s+\*", lines[at])
    return at + 1, words + ("; put the whole value in single quotes" if needs_quotes else "")


def joined_line(text: str, node: yaml.Node, key: str) -> tuple[int, str] | None:
    """A line that became part of the unquoted value above it, only because it is indented too far."""
    start, end = node.start_mark, node.end_mark
    if start.line == end.line:
        return None
    first, *rest = _BREAK.split(text[start.index : end.index])
    width = start.column + len(first)
    for number, line in enumerate(rest, start.line + 2):
        if not (words := line.split()):
            continue
        is_wrapped = width + 1 + len(words[0]) > WRAP_COLUMN and words[0] != "-"
        if not (is_wrapped or key in _PROSE or first.startswith("&")):
            return number, (
                f'this line is indented too far, so it becomes part of "{key}" on line {start.line + 1}. '
                "Indent it less, or put a value of several lines in quotes"
            )
        width = len(line)
    return None


def _missing_colon(line: str) -> str:
    if found := re.fullmatch(r" *(- +)?([\w.-]+)(?: *[:=] *| +)(\S.{0,59}).*", line):
        return f'a key needs a colon and a space after it; write "{found[2]}: {found[3].strip()}"'
    if re.match(r" *-\S", line):
        return "a list's dash needs a space after it"
    return 'this line has no "key: value"; add the colon, or start a comment with #'


def _character_hint(text: str, line: str) -> str:
    if re.match(r" *\t", line):
        return "indent with spaces, not tabs"
    if line.startswith("```"):
        return "remove the Markdown fence"
    if "\xa0" in text:
        number = text.count("\n", 0, text.find("\xa0")) + 1
        return f"line {number} has a no-break space, which YAML does not take for a space"
    return ""
