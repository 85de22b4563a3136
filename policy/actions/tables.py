"""Reads the YAML tables in `data/`."""

from pathlib import Path
from typing import Any

import yaml

DATA = Path(__file__).parent / "data"


def load(name: str | Path) -> Any:
    """Every scalar stays a string: the tables hold words such as `true`, `yes` and `-0`."""
    return yaml.load((DATA / name).read_bytes(), yaml.CBaseLoader)
