"""A lenient parser for PowerShell and cmd. It builds the same tree as the POSIX one."""

import re

from policy.actions.budget import Budget
from policy.actions.shell.syntax import (
    Branch,
    Command,
    Conditional,
    Group,
    Loop,
    Part,
    Redirect,
    Script,
    Simple,
    Substitution,
    Variable,
    Word,
    linked,
    word_of,
)

_VARIABLE = r"\$\{(?:env:)?(?P<braced>[^}]{0,200})\}|\$(?:env:|global:|script:)?(?P<name>\w++)"
_TOKEN = re.compile(
    rf"""(?P<gap>(?:[ \t\r,]|`\r?\n)++|<\#.*?(?:\#>|\Z)|(?<![^\s;])\#[^\n]*+)
    |(?P<end>[;\n]|&&?|\|\|?)
    |(?P<redirect>[\d*]?>>?(?:&\d)?|<)
    |(?P<open>[$@]?\(|@?\{{)
    |(?P<close>[)}}])
    |@'(?P<here>.*?)(?:\n'@|\Z)
    |@"(?P<here_expanded>.*?)(?:\n"@|\Z)
    |'(?P<single>(?:[^']++|'')*+)'?
    |"(?P<double>(?:[^"`]++|`.|"")*+)"?
    |(?:{_VARIABLE})(?:\.(?:FullName|Path|Name)\b)?
    |`(?P<escaped>.?)
    |(?P<bare>[^\s,;&|<>(){{}}'"`$]++|.)""",
    re.X | re.S | re.I,
)
_IN_QUOTES = re.compile(rf"`(?P<escaped>.)|{_VARIABLE}|\$\((?P<script>(?:[^()]++|\([^()]*+\))*+)\)?", re.I)
_FOREACH = re.compile(r"\s*+\(\s*+\$(\w++)\s++in\b", re.I)
_assigned = re.compile(r"\$(?:env:|global:|script:)?(\w++)[ \t]*+\+?=(?!=)", re.I).match
_METHOD = re.compile(r"(?:::|\.)(\w++)$")
_BATCH_VARIABLE = re.compile(r"%(\w++)%|!(\w++)!|%%?~?([a-z])\b", re.I)
_BATCH_CONTROL = re.compile(
    r"""(?:^|(?<=[&|(]))[ \t@]*+(?:(?:rem\b|::)[^\n]*+|call\b|else\b
    |(?P<if>if)\s++(?:/i\s++)?(?:not\s++)?(?:(?:exist|defined|errorlevel)\s++)?(?:"[^"\n]*+"|[^\s"])++)?""",
    re.X | re.I | re.M,
)
_BATCH_FOR = re.compile(r"\bfor\s[^$\n]{0,80}+\$\{(\w)\}\s++in\s*+\(([^)\n]{0,999}+)\)\s*+do\b", re.I)
_BATCH_SET = re.compile(r"""\bset\s++"?(\w++)=([^"&\n]*+)"?""", re.I)
_KEYWORDS = frozenset({"if", "elseif", "else", "while", "for", "do", "try", "catch", "finally", "switch"})
_EACH = frozenset({"foreach-object", "foreach", "%"})
# Names that mean something else in a POSIX shell.
_ALIASES = {"rmdir": "remove-item", "type": "get-content", "start": "start-process", "dir": "get-childitem"}
_ALIASES |= {"ls": "get-childitem", "copy": "copy-item", "move": "move-item", "rm": "remove-item"}


def parse_powershell(text: str, budget: Budget) -> Script:
    budget.spend_on(text)
    return _Parser(text, budget).script()


def parse_batch(text: str, budget: Budget) -> Script:
    """Rewrites the few things that cmd spells differently, and reads the result as PowerShell."""
    budget.spend(len(text))
    text = _BATCH_CONTROL.sub(_without_condition, text.replace("^\n", "").replace("^", ""))
    text = re.sub(r"[`$'#]", r"`\g<0>", text)
    text = _BATCH_VARIABLE.sub(lambda found: "${" + found[found.lastindex or 0] + "}", text)
    text = _BATCH_FOR.sub(r"$\1 = echo \2;", _BATCH_SET.sub(r'$\1 = "\2"', text))
    return parse_powershell(text, budget)


def _without_condition(control: re.Match[str]) -> str:
    return " test && " if control["if"] else " "


class _Parser:
    def __init__(self, text: str, budget: Budget) -> None:
        self.text = text
        self.at = 0
        self.budget = budget

    def script(self) -> Script:
        script: Script = []
        with self.budget:
            end = ""
            while self.at < len(self.text) and end not in (")", "}"):
                after = end
                pipeline, end = self._statement()
                script.append(linked(pipeline, after) if after in ("&&", "||") else pipeline)
        return script

    def _statement(self) -> tuple[list[Command], str]:
        """One pipeline, and the token that ended it."""
        while self.text.startswith((" ", "\t"), self.at):
            self.at += 1
        if assigned := _assigned(self.text, self.at):
            self.at = assigned.end()
            with self.budget:
                value, end = self._statement()
            return [Simple([[f"{assigned[1].upper()}=", Substitution([value], quoted=True)]])], end
        pipeline: list[Command] = []
        end = "|"
        while end == "|":
            command, end = self._command()
            pipeline.append(command)
        return pipeline, end

    def _command(self) -> tuple[Command, str]:
        is_called = self.text[max(self.at - 9, 0) : self.at].rstrip().endswith("&")
        words: list[list[Part]] = [[]]
        blocks: list[Script] = []
        redirected: dict[int, str] = {}  # Positions in `words` that are the targets of redirections.
        starts_bare, end = False, ""
        while token := _TOKEN.match(self.text, self.at):
            self.budget.spend(2)
            self.at, kind = token.end(), token.lastgroup
            if kind in ("end", "close"):
                end = token[0]
                break
            if kind in ("gap", "redirect"):
                if words[-1]:
                    words.append([])
                if kind == "redirect" and "&" not in token[0]:
                    redirected[len(words) - 1] = token[0]
            elif token[0].lower() == "foreach" and (head := _FOREACH.match(self.text, self.at)):
                self.at = head.end()
                values = Substitution(self.script(), quoted=False)
                body, end = self._command()
                return Loop(head[1].upper(), [[values]], [[body]]), end
            elif token[0].endswith("{") and kind == "open":
                blocks.append(self.script())
            else:
                starts_bare |= kind == "bare" and words == [[]] and token[0][0] != "["
                self._add_part(token, words[-1])
        redirects = [
            Redirect(operator[:-1].strip("*>"), operator.lstrip("0123456789*"), words[position])
            for position, operator in redirected.items()
            if words[position] != [Variable("NULL", quoted=True)]
        ]
        kept = [
            word_of(parts) for position, parts in enumerate(words) if parts and position not in redirected
        ]
        return _command_of(kept, blocks, redirects, is_program=starts_bare or is_called), end

    def _add_part(self, token: re.Match[str], parts: list[Part]) -> None:
        kind = token.lastgroup or ""
        if kind == "open":
            inner = self.script()
            # `[IO.File]::Delete(x)` and `client.DownloadString(x)` become commands named for the method.
            if parts and isinstance(parts[-1], str) and (method := _METHOD.search(parts[-1][-99:])):
                arguments: list[Word] = [f"dotnet-{method[1]}", [Substitution(inner, quoted=False)]]
                receiver: list[Part] = [part for part in parts if not isinstance(part, str)]
                inner = [[Simple(["echo", receiver or ""]), Simple(arguments)]]
                parts.clear()
            parts.append(Substitution(inner, quoted=True))
        elif kind in ("name", "braced"):
            parts.append(Variable(token[kind].upper(), quoted=True))
        elif kind in ("double", "here_expanded"):
            parts += self._interpolated(token[kind])
        else:
            parts.append(token[kind])

    def _interpolated(self, text: str) -> list[Part]:
        parts: list[Part] = []
        position = 0
        for found in _IN_QUOTES.finditer(text):
            self.budget.spend(1)
            parts.append(text[position : found.start()])
            position, kind = found.end(), found.lastgroup or ""
            if kind == "script":
                parts.append(Substitution(parse_powershell(found[kind], self.budget), quoted=True))
            else:
                parts.append(found[kind] if kind == "escaped" else Variable(found[kind].upper(), quoted=True))
        return [*parts, text[position:]]


def _command_of(
    words: list[Word], blocks: list[Script], redirects: list[Redirect], *, is_program: bool
) -> Command:
    name = words[0].lower() if words and isinstance(words[0], str) else ""
    lines = [line for block in blocks for line in block]
    if name in _EACH:
        return Group([[Simple(["read", "_"])], *lines], redirects)
    if blocks and name in _KEYWORDS - {"do", "finally"}:
        branches = [Branch([[Simple([])]], block, falls_through=name != "if") for block in blocks]
        if name == "if" and "else" in words:
            branches[-1].test = []
        lines = [[Conditional(branches)]]
    if words and (not is_program or name in _KEYWORDS):
        words = ["echo", *words]  # An expression is its own output.
    elif name in _ALIASES:
        words = [_ALIASES[name], *words[1:]]
    command = Simple(words, redirects)
    return Group([*lines, [command]]) if blocks else command
