"""Reads the shape of a CEL expression, since the library shows no syntax tree.

An outline is the source without comments, and with "0", "1"... in place of its strings, so that patterns
cannot be misled by what a string holds.
"""

import re
from collections.abc import Iterator

_STRING_OR_COMMENT = re.compile(
    r"""//[^\n]*|\b[rR](?:'''.*?'''|\"\"\".*?\"\"\"|'[^']*'|"[^"]*")"""
    r"""|(?P<quote>'''|\"\"\"|'|")(?:\\.|[^\\])*?(?P=quote)""",
    re.DOTALL,
)
_START = r"(?<![\w.])"
_FIELD_NAME = re.compile(r"(?!(in|true|false|null)$)[A-Za-z_][A-Za-z0-9_]*")
_LITERAL = r'(?P<literal>-?\d[\d.]*|true\b|false\b|"\d+")'
_COMPARISON = r"\s*(?:[=!<>]=|[<>])\s*"
_TYPES = {"t": "as_bool_", "f": "as_bool_", '"': "as_text_"}


class Outline:
    def __init__(self, source: str) -> None:
        self.strings: list[str] = []
        text = re.sub(r"\s*\.\s*(?=[A-Za-z_])", ".", _STRING_OR_COMMENT.sub(self._set_aside, source))
        self.text = re.sub(_START + r'(args|subject|step)\["(\d+)"\]', self._dotted, text)
        self.bound = set(re.findall(r"\.(?:all|exists|exists_one|map|filter)\(\s*(\w+)\s*,", self.text))

    def _set_aside(self, found: re.Match[str]) -> str:
        if found[0].startswith("//"):
            return ""
        self.strings.append(found[0])
        return f'"{len(self.strings) - 1}"'

    def _dotted(self, found: re.Match[str]) -> str:
        name = self.strings[int(found[2])][1:-1]
        return f"{found[1]}.{name}" if _FIELD_NAME.fullmatch(name) else found[0]

    def operators(self) -> int:
        return len(re.findall(r"&&|\|\||[-+*/%?.(\[{<>=!]=?", self.text))

    def selections(self) -> list[tuple[str, list[str]]]:
        """Each name with the fields taken from it: `args.a.b.size()` gives args, [a, b]."""
        found = re.findall(_START + r"([A-Za-z_]\w*)((?:\.\w+\b(?!\s*\())*)", self.text)
        return [(name, path.split(".")[1:]) for name, path in found]

    def optional_arguments(self) -> set[str]:
        """Those tested with `has` and never compared with null."""
        tested = re.findall(r"\bhas\(\s*args\.(\w+)\s*\)", self.text)
        return {name for name in tested if not re.search(rf"args\.{name}\s*[=!]=\s*null\b", self.text)}

    def patterns(self) -> list[str]:
        """The literals given to `matches`."""
        found = re.findall(r'(?:\.matches\(|\bmatches\([^(),]*,)\s*"(\d+)"\s*\)', self.text)
        return [self.strings[int(position)] for position in found]

    def conjuncts(self) -> Iterator[str]:
        """The parts that must all be true for the whole to be: those joined by an outermost `&&`."""
        depth, cuts = 0, [-2]
        for token in re.finditer(r"&&|\|\||[?()\[\]{}]", self.text):
            depth += (token[0] in "([{") - (token[0] in ")]}")
            if depth == 0 and token[0] in ("||", "?"):
                return
            if depth == 0 and token[0] == "&&":
                cuts.append(token.start())
        for start, end in zip(cuts, [*cuts[1:], len(self.text)], strict=True):
            yield self.text[start + 2 : end].strip()

    def executable(self) -> str:
        """The source to run. An argument that meets a literal is first read as that literal's type,
        because CEL finds `"42" == 42` plainly false. `matches` and `size` become our own."""
        roots = "|".join(["args", *sorted(self.bound)])
        value = _START + rf'(?P<value>(?:{roots})(?:\.\w+|\["?\d+"?\])*+)(?!\s*[.(\[])'
        text = re.sub(value + rf"(?=(?:{_COMPARISON}|\s*in\s*\[\s*){_LITERAL})", _typed, self.text)
        text = re.sub(_START + rf"(?P<before>{_LITERAL}{_COMPARISON})" + value, _typed, text)
        text = re.sub(r"\b(matches|size)\s*\(", r"\1_(", text)
        return re.sub(r'"(\d+)"', lambda found: self.strings[int(found[1])], text)


def _typed(found: re.Match[str]) -> str:
    name = re.sub(r"^args\.|\[.*?\]", "", found["value"])
    function = _TYPES.get(found["literal"][0], "as_number_")
    return f"{found.groupdict().get('before', '')}{function}({found['value']}, '{name}')"
