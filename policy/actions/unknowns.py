"""Placeholders for text that is only known once a call runs.

A placeholder is a short text in angle quotes. It travels through variables, pipes and files like any other
text, so `x=$(curl ...); eval "$x"` is seen to run DOWNLOADED. Placeholders hold no character that a shell
treats specially, so they survive being parsed again.
"""

import re

START = "‹"
OUTPUT = "‹output›"  # What some program printed.
FOUND = "‹found›"  # The name of a file that a search picked.
COMPUTED = "‹computed›"  # Text that a filter or a script rewrote.
DOWNLOADED = "‹downloaded›"
DECODED = "‹decoded›"  # Followed by the decoded text, when that is known.
SHELL = "‹shell›"  # The output of a shell that waits for commands.
UNJUDGED_ORIGIN = "‹unjudged›"
UNJUDGED = OUTPUT + UNJUDGED_ORIGIN  # Stands for the values that a limit on branches left out.
UNTOLD = "‹unknown›"  # A table or a recipient that cannot be told from the call.
VARIABLE = "‹var:"
FILE = "‹file:"
PROCESS = "‹process:"

ANY = re.compile("‹[^‹›]*+›")
FILES = re.compile(r"‹file:(\d{1,9})›")
VARIABLES = re.compile(r"‹var:(\w++)›")
_ORIGINS = re.compile(r"‹(?:downloaded|decoded|shell|unjudged|file:\d++|process:[^‹›]*+)›")
_ONLY_OUTPUT = re.compile(r"(?:‹var:\w++›(?=‹output›)|‹(?:output|computed|unjudged)›|[\s\x1f])++")
_MAX_SEARCH = 200  # Characters of a search that its placeholder keeps.


def variable(name: str) -> str:
    return f"{VARIABLE}{name}›"


def file(number: int) -> str:
    return f"{FILE}{number}›"


def processes(search: str) -> str:
    """Process ids, named for the search that found them: `kill $(pgrep x)` is seen to be aimed at x."""
    plain = search[:_MAX_SEARCH].replace("[", "").replace("]", "")  # `[n]ginx` finds `nginx`.
    return f"{PROCESS}{re.sub('[^A-Za-z0-9:]+', '-', plain)}›"


def picked(path: str) -> str:
    """A loop that tests each name that `a/*` gives acts on only some of them."""
    return path[:-1] + FOUND if path.endswith("*") else path


def origins(text: str) -> str:
    """The placeholders that say where a text came from. Derived text keeps them."""
    return "".join(dict.fromkeys(_ORIGINS.findall(text))) if START in text else ""


def are_all(text: str) -> bool:
    """Whether nothing of a text is known."""
    return START in text and not ANY.sub("", text).strip()


def is_vague(text: str) -> bool:
    """Whether a text is only the output of programs. Each other placeholder has a meaning of its own."""
    return text.startswith(START) and _ONLY_OUTPUT.fullmatch(text) is not None


def not_empty(text: str) -> str:
    """The value after a test has shown it to be non-empty. A lone variable placeholder may be empty."""
    return text + OUTPUT if not text or VARIABLES.fullmatch(text) else text
