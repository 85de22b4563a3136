"""Parses long Python code in pieces, because no other thread runs while `ast.parse` does."""

import ast
import re

from policy.pacing import checkpoint

PIECE_CHARACTERS = 8192  # About 3 ms.

# A line that starts a statement, unless it stands in a string or in brackets, or follows a decorator.
_next_statement = re.compile(r"\n(?<!\\\n)(?<!\\\r\n)(?!(?:else|elif|except|finally)\b)(?=[A-Za-z_@])").search


def parse(code: str) -> ast.Module:
    """The tree of `ast.parse`, but for its line numbers. Raises what that does."""
    module, start, size = ast.Module([], []), 0, PIECE_CHARACTERS
    while cut := _next_statement(code, start + size):
        try:
            module.body += ast.parse(code[start : cut.end()], "<inline>").body
            start, size = cut.end(), PIECE_CHARACTERS
        except SyntaxError:  # A cut in the wrong place leaves something open.
            size = (cut.end() - start) * 3 // 2
        checkpoint()
    module.body += ast.parse(code[start:], "<inline>").body
    return module
