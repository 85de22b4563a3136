"""Tables of figures, as text, Markdown or JSON."""

import os
import platform
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version

import orjson

Cell = str | int | float | None


@dataclass
class Table:
    title: str
    columns: Sequence[str]
    rows: list[Sequence[Cell]] = field(default_factory=list)
    note: str = ""

    def as_text(self) -> str:
        return self._framed(self.title, ["  ".join(line).rstrip() for line in self._aligned()])

    def as_markdown(self) -> str:
        head, *body = self._aligned()
        rule = [
            "-" * (len(name) - 1) + ("-" if is_text else ":")
            for name, is_text in zip(head, self._text_columns(), strict=True)
        ]
        return self._framed(f"### {self.title}", [f"| {' | '.join(line)} |" for line in (head, rule, *body)])

    def as_json(self) -> str:
        rows = [dict(zip(self.columns, row, strict=True)) for row in self.rows]
        return orjson.dumps({"title": self.title, "rows": rows, "note": self.note}).decode()

    def _framed(self, title: str, lines: list[str]) -> str:
        return "\n\n".join(filter(None, (title, "\n".join(lines) if self.rows else "", self.note))) + "\n"

    def _text_columns(self) -> list[bool]:
        return [any(isinstance(row[at], str) for row in self.rows) for at in range(len(self.columns))]

    def _aligned(self) -> list[list[str]]:
        lines = [list(self.columns), *([_shown(cell) for cell in row] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        pads = [str.ljust if is_text else str.rjust for is_text in self._text_columns()]
        return [
            [pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True)] for line in lines
        ]


def _shown(cell: Cell) -> str:
    if isinstance(cell, float):
        return f"{cell:,.{2 if abs(cell) < 10 else 1 if abs(cell) < 100 else 0}f}"
    return f"{cell:,}" if isinstance(cell, int) else cell or "–"


def machine(effort: float) -> Table:
    columns = ("System", "Cores", "Load at start", "Python", "aiohttp", "callgate", "Effort")
    system, versions = f"{platform.system()} {platform.machine()}", map(version, ("aiohttp", "callgate"))
    row = [system, os.cpu_count(), os.getloadavg()[0], platform.python_version(), *versions, effort]
    return Table("Machine", columns, [row])
