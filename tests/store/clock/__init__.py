"""Runs the real program with another time on its clock."""

from pathlib import Path


def clock_ahead(seconds):
    """Variables for the program's environment."""
    return {"PYTHONPATH": str(Path(__file__).parent), "TEST_CLOCK_OFFSET": str(seconds)}
