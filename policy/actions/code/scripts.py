"""Hands code that is not shell to the reader for its language."""

import re
from typing import TYPE_CHECKING

from policy.actions import programs, sql, unknowns
from policy.actions.budget import SCANNED_PER_UNIT
from policy.actions.code import fallback, python
from policy.actions.code.library import Library
from policy.actions.json_values import Unjudgeable
from policy.actions.step import Step

if TYPE_CHECKING:
    from policy.actions.shell.interpreter import Shell

_MAX_PARSED = 256 * 1024  # The parsers hold the interpreter's lock for as long as they run.
_COMMAND_SAMPLE = 1000  # Characters that tell whether the code is a command line.
_STRING = re.compile(r'''"""(?:[^"]++|"(?!""))*+(?:""")?|"[^"\n]*+"?|\'[^\'\n]*+\'?''')
_is_command_line = re.compile(r"\s*+([\w./-]++) [-/~\w][^\n(=]*+\s*+").fullmatch


def run(shell: "Shell", step: Step, language: str, code: str, stdin: str) -> str:
    shell.trace.budget.spend(len(code) // SCANNED_PER_UNIT)
    step.code += code
    library = Library(shell, step, language, stdin)
    if (line := _is_command_line(code[:_COMMAND_SAMPLE])) and programs.is_known(line[1]):
        library.printed.append(shell.run_text(code))  # Some code tools take shell lines as well.
    if len(code) > _MAX_PARSED or not _parse_and_follow(library, code):
        if library.functions:  # Patterns would not find the calls of these.
            raise Unjudgeable(f"its code is not valid Python, or is over {_MAX_PARSED >> 10} KiB")
        fallback.scan(library, code)
    if library.connection and library.has_shell:
        library.connection.add_trait("remote-shell")
    if ":memory:" in code:
        step.add_trait("scratch-database")
    if shell.trace.running:
        return unknowns.COMPUTED + unknowns.origins("".join(library.printed))
    if "drop" in code or "delete" in code or "flush" in code:
        step.sql += sql.code_operations(_STRING.sub("''", code))
    # Code written for one call reads a file in order to say something about it.
    return "".join(library.printed) + unknowns.COMPUTED + unknowns.origins("".join(library.read.values()))


def _parse_and_follow(library: Library, code: str) -> bool:
    if library.language == "python":
        return python.follow(library, code)
    if library.language == "javascript":
        from policy.actions.code import javascript  # tree-sitter takes 30 ms to import.

        return javascript.follow(library, code)
    return False
