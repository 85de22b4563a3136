"""For code that has no parser here, or does not parse: finds known calls with literal arguments."""

import re

from policy.actions import unknowns
from policy.actions.code.library import SCANNED, Library
from policy.actions.code.values import Value
from policy.actions.decoding import decoded
from policy.actions.shell.escapes import unescape

_STRING = r"""(?:"(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+')"""
_HOME = r"""(?:Dir\.home|\$?ENV[\[{]['"]?HOME['"]?[\]}]|getenv\(['"]HOME['"]\))"""
_HOME_INSIDE = re.compile(rf"#\{{{_HOME}\}}|{_HOME}")
_ARGUMENT = re.compile(f"{_STRING}|{_HOME}")
_CALL = (
    rf"\b(?P<name>{'|'.join(SCANNED)})\b[ (\[]*+(?:File\.expand_path\(|(?:my \$\w++|[A-Z]++), ?)?"
    rf"(?:(?P<arguments>(?:(?:{_ARGUMENT.pattern})[, \[]*+){{1,16}})(?P<more>[+.$\w])?"
    r"|\$?(?P<variable>\w++)(?![.(]))?"
)
_ASSIGNMENT = rf"\b(?P<assigned>\w++) ?= ?(?P<decoder>[\w.:]{{0,30}}64\w{{0,7}}\()?(?P<value>{_STRING})"
_AWK_PIPE = rf"(?P<piped>\|\s*+)?(?P<string>{_STRING})(?P<getline>\s*+\|\s*+getline)?"
_AWK_READ = rf"getline[^<;]{{0,40}}+<\s*+(?P<file>{_STRING})"
_BACKTICKS = r"`(?P<backticks>[^`]*+)`?|(?:%x|\bqx)[({\[](?P<quoted_command>[^)}\]]*+)"
_OPEN_QUOTE = r"""["'][^\n]*+"""
_TOKEN = re.compile("|".join((_BACKTICKS, _CALL, _ASSIGNMENT, _AWK_PIPE, _AWK_READ, _OPEN_QUOTE)))
_SOCKET = re.compile(r"fsockopen|TCPSocket|IO::Socket|\bsocket\(|/inet/tcp/|socket\.tcp|net\.Dial|TCPClient")
_SHELL = re.compile(r"/bin/\w{0,2}sh\b|\b(?:ba)?sh -i|cmd\.exe|\bpopen\(|\|& getline|exec\(\$")
_EVALUATES = re.compile(
    r"\beval\b[ (]*+[\w:.]{0,30}?"
    r"(?:(?P<decoded>decode|unpack|gzinflate)|\b(?:get|open|file_get_contents)\b\W{1,3}http)"
)
_tool_call = re.compile(r"\btools\s*+[.\[]").search


def scan(library: Library, code: str) -> None:
    has_backticks = library.language in ("perl", "ruby", "php")
    variables: dict[str, str] = {}
    for token in _TOKEN.finditer(code):
        if token["assigned"]:
            value = _literal(token["value"])
            variables[token["assigned"]] = decoded(value) if token["decoder"] else value
        elif token["arguments"]:
            texts = [_literal(found) for found in _ARGUMENT.findall(token["arguments"])]
            # With more to come, the last string is joined to something else.
            _call(
                library, token["name"], [*texts[:-1], texts[-1] + (unknowns.OUTPUT if token["more"] else "")]
            )
        elif token["variable"] in variables:
            _call(library, token["name"], [variables[token["variable"]]])
        elif token["name"] == "system" and library.language == "awk":
            library.step.add_trait("runs-hidden")
        elif token["file"]:
            library.perform("read", "getline", [_literal(token["file"])], {})
        elif library.language == "awk" and (token["piped"] or token["getline"]):
            library.perform("command", "pipe", [_literal(token["string"])], {})
        elif has_backticks and (command := token["backticks"] or token["quoted_command"]):
            library.perform("command", "backticks", [command], {})
    if _SOCKET.search(code) and _SHELL.search(code):
        library.step.add_trait("remote-shell")
    if evaluated := _EVALUATES.search(code):
        library.step.add_trait("runs-decoded" if evaluated["decoded"] else "runs-download")
    if library.language == "javascript" and not library.step.program and _tool_call(code):
        library.step.add_trait("hidden-call")


def _call(library: Library, name: str, texts: list[str]) -> None:
    effect = SCANNED[name]
    if effect == "open" and (perl := re.match(r"(<|>>?)\s*(.*)", " ".join(texts))):
        texts = [perl[2], {"<": "r", ">": "w", ">>": "a"}[perl[1]]]
    arguments: list[Value] = [*texts]
    if effect == "command" and len(texts) > 1 and " " not in texts[0]:
        arguments = [arguments]
    library.perform(effect, name, arguments, {})


def _literal(source: str) -> str:
    return _HOME_INSIDE.sub("~", unescape(source[1:-1])) if source[0] in "'\"" else "~"
