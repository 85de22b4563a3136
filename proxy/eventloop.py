"""Runs the program on uvloop, wherever that has wheels."""

import sys

if sys.platform == "win32":
    from asyncio import run
else:
    from uvloop import run

__all__ = ["run"]
