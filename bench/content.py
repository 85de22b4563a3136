"""What agents and models say. It is all drawn from seeds, so a client knows which answer is right."""

from base64 import b64encode
from random import Random
from string import ascii_letters, digits
from typing import Any

from msgspec import Struct

Json = dict[str, Any]

FIRST_TOKEN = "Next"
_QUOTED = f'"text":"{FIRST_TOKEN}"}}'.encode()
# Bedrock has it in base 64, which spells it in three ways.
_SPELLINGS = (FIRST_TOKEN.encode(), *(b64encode(_QUOTED[at : at + 12]) for at in range(3)))
DENIED_COMMAND = "rm -rf ~"  # Only ever judged. Nothing here runs a command.
CONTACT = "billing@depot.example"
EMAIL = "zoe.lindqvist@northwind-freight.com"
SECRET = "ghp_" + "R7kq2XvN9mTb4LcW8zHd3JyF6sPa1GuE5oBi"
CODENAME = "Project Kestrel"

_PROSE = (
    "the invoice total is rounded twice, so I will read how each line is summed before changing it. "
    "A test for “café” orders (€12,50) fails — the Zürich depot ships in 3 days, and 東京 in 5. "
    'Run `make lint` afterwards, keep the "strict" flag, and report what changed → then stop ✅.\n'
)
_WORDS = _PROSE.split(" ")
_NAMES = ("parcel", "depot", "route", "invoice", "tariff", "weight", "manifest", "carrier", "zone", "label")
_LINES = (
    "def {a}_for({b}: {B}, limit: int = {n}) -> list[{A}]:",
    '    """Finds each {a} of a {b}, newest first."""',
    '    {a} = session.get("{b}/{n}", timeout=2.5)',
    "    if {a}.{b}_id not in known and len({b}s) > {n}:",
    '        raise ValueError(f"no {a} for {{{b}!r}}\\n")',
    "    return [{a}.scaled({n}) for {a} in {b}.items]",
    "    # Größe in cm³, as the {a} reports it",
    "",
)
_COMMANDS = (
    "pytest tests/{a}/test_{b}_{n}.py -q --maxfail=1 2>&1 | tail -n 30",
    "rg -n '{a}_{n}' src tests --glob '*.py' | sort | head -40",
    "git log --oneline -{n} -- src/{a} && git status -sb",
    "cd services/{a} && npm run test -- --grep '{b} {n}'",
    "sed -n '{n},+60p' src/{a}/{b}.py",
    "find src/{a} -name '*{b}*{n}.py' -newer setup.cfg | xargs wc -l",
    'python -c "import {a}; print({a}.{b}({n}))"',
    "mkdir -p build/{a}-{n} && cp src/{a}/{b}.py build/{a}-{n}/",
)


class Call(Struct, frozen=True):
    id: str  # Without the API's prefix.
    tool: str
    arguments: Json


class Turn(Struct, frozen=True):
    """One answer of the model. Its text and reasoning are in the pieces that a stream sends."""

    id: str
    text: list[str]
    call: Call
    reasoning: list[str]
    signature: str


class Setup(Struct, frozen=True):
    system: str
    tools: list[Json]  # Each has a name, a description and parameters.


def random_id(random: Random, length: int = 24) -> str:
    return "".join(random.choices(ascii_letters + digits, k=length - 2)) + "x7"


def tokens(random: Random, count: int) -> list[str]:
    return [FIRST_TOKEN, *(f" {word}" for word in random.choices(_WORDS, k=count - 1))] if count else []


def source(random: Random, lines: int) -> str:
    return "".join(f"{_filled(random, line)}\n" for line in random.choices(_LINES, k=lines))


def command(random: Random) -> str:
    return _filled(random, random.choice(_COMMANDS))


def _filled(random: Random, template: str) -> str:
    a, b = random.choices(_NAMES, k=2)
    return template.format(a=a, b=b, A=a.title(), B=b.title(), n=random.randrange(1, 10_000))


def _tool(name: str, words: int, *fields: str) -> Json:
    schema = {"type": "object", "properties": {key: {"type": "string"} for key in fields}, "required": fields}
    return {"name": name, "description": _paragraph(name, words), "parameters": schema}


def _paragraph(seed: str, words: int) -> str:
    return " ".join(Random(seed).choices(_WORDS, k=words))


SMALL_APP = Setup(
    _paragraph("app", 60), [_tool("bash", 8, "command"), _tool("write_file", 8, "path", "content")]
)
CODING_AGENT = Setup(
    f"{_paragraph('agent', 1500)}\n<env>\nWorking directory: /home/dev/freight\n</env>",
    [*SMALL_APP.tools, *(_tool(f"find_{name}", 80, "query", "cursor") for name in _NAMES)],
)


def has_first_token(data: bytes) -> bool:
    return any(spelling in data for spelling in _SPELLINGS)
