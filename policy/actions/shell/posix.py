"""A parser for bash and its relatives that never refuses its input and never drops a command.

Stray operators and keywords are passed over, so broken text still yields every command that is in it.
"""

import re

from policy.actions.budget import Budget
from policy.actions.shell.syntax import (
    Branch,
    Command,
    Conditional,
    Function,
    Group,
    Linked,
    Loop,
    Redirect,
    Script,
    Simple,
    While,
    Word,
    linked,
    sections,
)
from policy.actions.shell.words import WordReader

_GAP = r"(?:[ \t]++|\\\n)*+(?:#[^\n]*+)?"
_KEYWORDS = r"if|then|elif|else|fi|while|until|for|select|do|done|case|esac|function|coproc|\{|\}|!|\[\["
_WORD_END = r"(?=[ \t\n|&;)]|\Z)"
_gap = re.compile(_GAP).match
_lead = re.compile(
    rf"{_GAP}(?P<link>&&|\|[|&]?)?+{_GAP}(?:(?P<operator>\n|;;?&?|&&|&(?!>)|\|[|&]?|\)|\Z)"
    rf"|(?P<keyword>(?:{_KEYWORDS}|time(?= [{{(]))(?=[\s;&|()<>]|\Z)|\())?"
).match
# Most commands are bare words, plainly quoted words and `2>&1`. One match takes a run of them.
_plain_run = re.compile(
    rf"""((?:[ \t]*+[^\s'"\\$`|&;<>(){{#]++{_WORD_END}){{0,1000}}+)[ \t]*+
    (?:(?:'([^']*+)'|"([^"\\$`]*+)"|2>&1|2>/dev/null){_WORD_END}[ \t]*+)?(?=([\n;|)]|&&|\Z)?)""",
    re.X,
).match
_next_in_command = re.compile(
    rf"{_GAP}(?:(\d*+|\{{\w++\}})(<<<|<<-?|<>|[<>]&|>>|>\||&>>?|[<>](?!\())[ \t]*+|(?P<end>[\n;&|()]|\Z))?"
).match
_function_parentheses = re.compile(r"\([ \t]*+\)").match
_loop_head = re.compile(r"[ \t]*+(\w*+)(\s++in(?=[\s;]))?").match
_case_gap = re.compile(r"(?:[ \t\n(|]++|\\\n|#[^\n]*+|in(?=\s))*+").match
_case_end = re.compile(r"esac(?![^\s;&|)<>])|[;&<>]|\Z").match
_test_gap = re.compile(r"(?:[ \t()<>]++|\\\n|[&|]++\s*+)*+").match
_CARRIAGE_RETURN = re.compile(r"(?<!\\)\r\n")
_PIPES = ("|", "|&")
_CHAINS = ("&&", "||")
_SECTIONS = ("then", "elif", "else", "do")
_CASE_ENDS = (";;", ";&", ";;&")


def parse(text: str, budget: Budget) -> Script:
    budget.spend_on(text)
    return Parser(_CARRIAGE_RETURN.sub("\n", text) if "\r" in text else text, budget).script()


class Parser(WordReader):
    takes_runs = True  # Plain words are read many at once, without a call of `word` for each.
    # Heredocs whose bodies start on the next line, and whether each body is literal.
    _heredocs: tuple[tuple[Redirect, bool], ...] = ()

    def script(self, end: str = "", *, one_command: bool = False) -> Script:
        script: Script = []
        piped = is_negated = False
        after = ""
        while self.at < len(self.text) and not (one_command and script):
            self.budget.spend(1)
            link, operator, keyword = self.skip(_lead(self.text, self.at)).groups()
            if operator == "" or end == (operator or keyword):
                break
            if link:
                piped = link in _PIPES
                after = link if link in _CHAINS else after
            if operator == "\n":
                self._read_heredocs()
            elif operator:
                piped = operator in _PIPES
                if end == "esac" and operator in _CASE_ENDS:
                    script.append(linked([self._case_patterns()], operator))
                elif operator == "&" and script:
                    _send_to_background(script)
            elif keyword in _SECTIONS:
                after = keyword
            elif keyword == "!":
                is_negated = True
            elif command := (self._compound(keyword) if keyword else self._simple()):
                if piped and script:
                    script[-1].append(command)
                elif after or is_negated:
                    script.append(pipeline := linked([command], after))
                    pipeline.is_negated = is_negated
                else:
                    script.append([command])
                piped, is_negated, after = False, False, ""
        return script

    def _simple(self) -> Command:
        command = Simple([], [])
        self._read_rest(command.words, command.redirects)
        if len(command.words) == 1 and (parentheses := _function_parentheses(self.text, self.at)):
            self.at = parentheses.end()
            return self._function(command.words[0])
        return command

    def _read_rest(self, words: list[Word] | None, redirects: list[Redirect]) -> None:
        """Reads up to the end of a command: its redirections, and its words if it can have any."""
        text, takes_runs = self.text, self.takes_runs
        while True:
            if (
                words is not None
                and takes_runs
                and (run := _plain_run(text, self.at))
                and run.end() > self.at
            ):
                self.at = run.end()
                bare, single, double, end = run.groups()
                words += bare.split()
                if single is not None or double is not None:
                    words.append(single or double or "")
                self.budget.spend(1 + len(bare) // 4)
                if end is not None:
                    return
                continue
            following = self.skip(_next_in_command(text, self.at))
            if following[2]:
                redirects.append(self._redirect(following[1], following[2]))
            elif following["end"] is not None:
                self.at = following.start("end")
                return
            elif words is None:
                return
            else:
                words.append(self.word())

    def _redirect(self, descriptor: str, operator: str) -> Redirect:
        self.budget.spend(1 + len(self._heredocs))
        start = self.at
        redirect = Redirect(descriptor, operator, self.word())
        if operator in ("<<", "<<-"):
            written = self.text[start : self.at].replace("\\\n", "")
            if not isinstance(redirect.target, str):
                redirect.target = written.replace('"', "")
            self._heredocs += ((redirect, any(quote in written for quote in "'\"\\")),)
        return redirect

    def _read_heredocs(self) -> None:
        pending, self._heredocs = self._heredocs, ()
        for redirect, is_literal in pending:
            body = self._heredoc_body(str(redirect.target), "\t*+" if redirect.operator == "<<-" else "")
            with self.budget:
                redirect.target = body if is_literal else self.reader_of(body).quoted("")

    def _heredoc_body(self, delimiter: str, indent: str) -> str:
        text, start = self.text, self.at
        self.budget.spend(len(delimiter) * 10)
        if end := re.compile(rf"\n{indent}{re.escape(delimiter)}(?:\n|\Z|(?=\)))").search(text, start - 1):
            self.at = end.end()
            return text[start : end.start() + 1]
        # With no end in sight this may be no heredoc at all, so the lines are read as commands too.
        self.budget.spend_on(text)
        return text[start:]

    def _compound(self, keyword: str) -> Command | None:
        command: Command
        if keyword == "(":
            self.at -= 1
            if arithmetic := self.arithmetic():
                return Simple([":", [arithmetic]])
            self.at += 1
            command = Group(self.nested(")"), is_subshell=True)
        elif keyword == "{":
            command = Group(self.nested("}"))
        elif keyword == "if":
            command = _if(self.nested("fi"))
        elif keyword in ("while", "until"):
            (_, test), *rest = sections(self.nested("done"), ("do",))
            command = While(test, [line for _, body in rest for line in body], keyword == "until")
        elif keyword in ("for", "select"):
            command = self._loop()
        elif keyword == "case":
            command = _case(self._case_patterns(), self.nested("esac"))
        elif keyword == "[[":
            command = self._test()
        elif keyword == "function":
            self.skip(_gap(self.text, self.at))
            name = self.word()
            if parentheses := _function_parentheses(self.text, self.skip(_gap(self.text, self.at)).end()):
                self.at = parentheses.end()
            return self._function(name)
        else:
            return None
        self._read_rest(None, command.redirects)
        return command

    def _function(self, name: Word) -> Function:
        with self.budget:
            return Function(str(name), self.script(one_command=True))

    def _loop(self) -> Loop:
        variable, has_values = self.skip(_loop_head(self.text, self.at)).groups()
        values: list[Word] = []
        if has_values:
            self._read_rest(values, [])
        return Loop(variable, values, self.nested("done"))

    def _case_patterns(self) -> Simple:
        """Patterns are no commands, but may hold substitutions."""
        words: list[Word] = [":"]
        while not _case_end(self.text, self.skip(_case_gap(self.text, self.at)).end()):
            if self.text[self.at] == ")":
                self.at += 1
                break
            words.append(self.word())
        return Simple(words)

    def _test(self) -> Simple:
        words: list[Word] = ["test"]
        while words[-1] != "]]":
            start = self.skip(_test_gap(self.text, self.at)).end()
            words.append(self.word())
            if self.at == start:
                break
        return Simple(words)


def _send_to_background(script: Script) -> None:
    last = script[-1]
    script[-1] = last = last if isinstance(last, Linked) else Linked(last)
    last.is_background = True


def _if(script: Script) -> Conditional:
    branches: list[Branch] = []
    for keyword, lines in sections(script, ("then", "elif", "else")):
        if keyword == "then":
            branches[-1].body += lines
        else:
            branches.append(Branch([], lines) if keyword == "else" else Branch(lines, []))
    return Conditional(branches)


def _case(first: Simple, script: Script) -> Conditional:
    branches: list[Branch] = []
    for operator, (patterns, *body) in sections([linked([first], ";;"), *script], _CASE_ENDS)[1:]:
        if branches:
            branches[-1].falls_through = operator != ";;"
        if not body and patterns == [Simple([":"])]:  # Only `esac` follows the last `;;`.
            continue
        is_default = bool(branches) and patterns == [Simple([":", "*"])]
        branches.append(Branch([] if is_default else [patterns], body))
    return Conditional(branches)
