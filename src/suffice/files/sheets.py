"""The raw rows of a delimited text file or of a workbook's sheet."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from suffice.files.paths import quoted

Cell: TypeAlias = str | float
"""Text, or a fraction that a workbook stores as a number."""

SAMPLED_ROWS = 100
SAVE_AS_TABLE = "Save it as CSV (UTF-8), TSV, Parquet or xlsx."


class UnevaluatedFormula(str):
    """A formula that was saved without its value."""

    __slots__ = ()


class Record(NamedTuple):
    line: int
    """Counted from 1, as an editor or a spreadsheet shows it."""
    cells: list[Cell]

    @property
    def filled(self) -> set[int]:
        return {position for position, cell in enumerate(self.cells) if str(cell).strip()}


@dataclass(frozen=True)
class Sheet:
    path: Path
    records: Callable[[], Generator[Record, None, None]]
    """Reads the rows that are not blank, afresh at each call."""
    n_lines: int
    """About as many as its rows, and known without parsing them."""
    separator: str | None = None
    title: str | None = None

    def place(self, line: int) -> str:
        """Where a row is, for a message."""
        if self.title is None:
            return f"{quoted(self.path)}, line {line}"
        return f"{quoted(self.path)}, sheet {self.title!r}, row {line}"
