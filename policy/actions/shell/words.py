"""The half of the POSIX parser that reads words: quotes, escapes, variables and substitutions."""

import re
from abc import ABC, abstractmethod
from typing import Self

from policy.actions.budget import Budget
from policy.actions.shell.escapes import unescape
from policy.actions.shell.syntax import (
    Arithmetic,
    Array,
    Braces,
    Part,
    ProcessSubstitution,
    Script,
    Substitution,
    Variable,
    Word,
    word_of,
)

_literal = re.compile(r"""[^ \t\n'"\\$`|&;<>()]++""").match
_literal_in_braces = re.compile(r"""[^'"\\$`}]++""").match
_QUOTED_LITERAL = {
    '"': re.compile(r"""(?:[^"\\$`]++|\\[^"\\$`\n])++""").match,
    "}": re.compile(r"""[^"\\$`}]++""").match,
    "": re.compile(r"(?:[^\\$`]++|\\[^\\$`\n])++").match,
}
_name = re.compile(r"[A-Za-z_][A-Za-z0-9_]*+|[0-9@*#?$!-]").match
_braced_name = re.compile(r"([#!](?=[\w@*]))?(\w++|[@*#?$!-])?(\[)?").match
_operator = re.compile(r":?[-=+?]|##?|%%?|//?|\^\^?|,,?|:|@|").match
_ansi_string = re.compile(r"((?:[^'\\]++|\\.)*+)'?", re.S).match
_backticked = re.compile(r"((?:[^`\\]++|\\.)*+)`?", re.S).match
_extended_glob = re.compile(r"""\([^()'"`$\n;&<>]*+\)""").match
_array_gap = re.compile(r"(?:[ \t\n]++|\\\n|#[^\n]*+)*+").match
_BACKTICK_ESCAPE = re.compile(r"\\([\\`$])")
_BRACKETS = {"(": re.compile(r"[()]"), "[": re.compile(r"[\[\]]")}


class WordReader(ABC):
    """Never backtracks: whatever is left open closes at the end of the text."""

    def __init__(self, text: str, budget: Budget) -> None:
        self.text = text
        self.at = 0
        self.budget = budget

    @abstractmethod
    def script(self, end: str = "") -> Script: ...

    def skip(self, match: re.Match[str] | None) -> re.Match[str]:
        """Moves past the match of a pattern that can be empty, and so always matches."""
        assert match is not None
        self.at = match.end()
        return match

    def word(self, *, in_braces: bool = False) -> Word:
        text, parts = self.text, list[Part]()
        literal = _literal_in_braces if in_braces else _literal
        while self.at < len(text):
            self.budget.spend(1)
            char = text[self.at]
            if found := literal(text, self.at):
                self.at = found.end()
                parts.append(Braces(found[0]) if "{" in found[0] and "{}" not in found[0] else found[0])
            elif char == "'":
                end = text.find("'", self.at + 1)
                end = len(text) if end < 0 else end
                parts.append(text[self.at + 1 : end])
                self.at = end + 1
            elif char == '"':
                self.at += 1
                parts += self.quoted('"') or [""]
            elif char == "\\":
                parts.append(text[self.at + 1 : self.at + 2].strip("\n"))
                self.at += 2
            elif char in "$`":
                parts.append(self._expansion(quoted=False))
            elif text.startswith(("<(", ">("), self.at):
                self.at += 2
                parts.append(ProcessSubstitution(self.nested(")"), is_output=char == ">"))
            elif not (char == "(" and parts and self._parenthesis(parts)):
                break
        return word_of(parts)

    def quoted(self, end: str) -> list[Part]:
        """Text in double quotes, or with no `end` the body of a heredoc."""
        text, parts = self.text, list[Part]()
        literal = _QUOTED_LITERAL[end]
        while self.at < len(text):
            self.budget.spend(1)
            char = text[self.at]
            if found := literal(text, self.at):
                self.at = found.end()
                parts.append(found[0])
            elif char == end:
                self.at += 1
                break
            elif char == "\\":
                parts.append(text[self.at + 1 : self.at + 2].strip("\n"))
                self.at += 2
            elif char == '"':
                self.at += 1
                parts += self.quoted('"')
            else:
                parts.append(self._expansion(quoted=True))
        return parts

    def nested(self, end: str) -> Script:
        with self.budget:
            return self.script(end)

    def reader_of(self, text: str) -> Self:
        self.budget.spend_on(text)
        return type(self)(text, self.budget)

    def arithmetic(self) -> Arithmetic | None:
        """Reads `((...))`, unless the text is two subshells that open together."""
        if not self.text.startswith("((", self.at):
            return None
        end = self._closing(self.at + 1)
        if not self.text.startswith("))", end):
            return None
        body, self.at = self.text[self.at + 2 : end], end + 2
        with self.budget:
            return Arithmetic(self.reader_of(body).quoted(""))

    def _closing(self, opening: int) -> int:
        depth, bracket = 0, self.text[opening]
        for found in _BRACKETS[bracket].finditer(self.text, opening):
            self.budget.spend(1)
            depth += 1 if found[0] == bracket else -1
            if not depth:
                return found.start()
        return len(self.text)

    def _bracketed(self) -> Word:
        start, end = self.at + 1, self._closing(self.at)
        self.at = end + 1
        with self.budget:
            return word_of(self.reader_of(self.text[start:end]).quoted(""))

    def _parenthesis(self, parts: list[Part]) -> bool:
        """Reads the `(...)` of `name=(...)` or of a glob such as `!(keep)`, if this is one."""
        last = parts[-1]
        if not isinstance(last, str):
            return False
        if last.endswith("="):
            self.at += 1
            with self.budget:
                parts.append(Array(self._array_words()))
            return True
        if last.endswith(("!", "@", "+", "*", "?")) and (glob := _extended_glob(self.text, self.at)):
            self.at = glob.end()
            choices = "{" + glob[0][1:-1].replace("|", ",") + ",}"
            parts[-1:] = [last[:-1], "*" if last.endswith("!") else Braces(choices)]
            return True
        return False

    def _array_words(self) -> list[Word]:
        words: list[Word] = []
        while True:
            start = self.skip(_array_gap(self.text, self.at)).end()
            word = self.word()
            if self.at == start:
                self.at += self.text.startswith(")", start)
                return words
            words.append(word)

    def _expansion(self, *, quoted: bool) -> Part:
        text = self.text
        self.at += 1
        if text[self.at - 1] == "`":
            body = _BACKTICK_ESCAPE.sub(r"\1", self.skip(_backticked(text, self.at))[1])
            body = body.replace('\\"', '"') if quoted else body
            return Substitution(self.reader_of(body).nested(""), quoted)
        if name := _name(text, self.at):
            self.at = name.end()
            return Variable(name[0], quoted)
        char = text[self.at : self.at + 1]
        if char == "(":
            if arithmetic := self.arithmetic():
                return arithmetic
            self.at += 1
            return Substitution(self.nested(")"), quoted)
        if char == "[":
            return Arithmetic(self._bracketed())
        if char == "{":
            self.at += 1
            if text.startswith((" ", "\t", "\n", "|"), self.at):
                return Substitution(self.nested("}"), quoted)
            with self.budget:
                return self._braced_variable(quoted)
        if char == "'" and not quoted:
            return unescape(self.skip(_ansi_string(text, self.at + 1))[1]).partition("\0")[0]
        return "" if char == '"' and not quoted else "$"

    def _braced_variable(self, quoted: bool) -> Variable:
        prefix, name, bracket = self.skip(_braced_name(self.text, self.at)).groups("")
        self.at -= len(bracket)
        index = self._bracketed() if bracket else ""
        operator = self.skip(_operator(self.text, self.at))[0]
        if quoted:
            operand = word_of(self.quoted("}"))
        else:
            operand = self.word(in_braces=True)
            self.at += 1
        return Variable(prefix + name, quoted, operator, operand, index)
