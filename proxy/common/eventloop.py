"""Runs the program on uvloop, wherever that is installed."""

try:
    from uvloop import run
except ImportError:
    from asyncio import run  # type: ignore[assignment]

__all__ = ["run"]
