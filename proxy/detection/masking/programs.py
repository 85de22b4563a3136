"""Where each program takes a password. The facts and their format are in `programs.yaml`."""

from pathlib import Path

import msgspec
from msgspec import Struct

from policy.actions import tables


class Program(Struct, frozen=True, forbid_unknown_fields=True):
    options: str = ""
    joined: str = ""
    logins: str = ""
    operands: dict[str, str] = {}
    stdin: str = ""
    connect_string: bool = False


NO_PASSWORDS = Program()
ENTRIES = msgspec.convert(tables.load(Path(__file__).with_suffix(".yaml")), dict[str, Program], strict=False)
PROGRAMS = {name: program for names, program in ENTRIES.items() for name in names.split()}
