"""Works out from the cells whether 1,234 is about one or about a thousand."""

from collections import defaultdict
from collections.abc import Iterable

from suffice.errors import InputError, option, unknown
from suffice.files.sheets import Cell, Sheet
from suffice.files.spelling import MARKS, Mark, number


class DecimalMarks:
    """Gathers what each column of numbers shows of its decimal mark."""

    def __init__(self, sheet: Sheet, stated: str | None) -> None:
        if stated is not None and stated not in MARKS:
            raise unknown("decimal mark", stated, MARKS)
        self._sheet = sheet
        self._stated = stated
        self._proofs: dict[str, dict[Mark, tuple[int, str]]] = defaultdict(dict)
        self._doubts: dict[str, dict[Mark, tuple[int, str]]] = defaultdict(dict)

    def observe(self, column: str, cells: Iterable[tuple[int, Cell]]) -> None:
        """Take note of cells, each with its line."""
        proofs, doubts = self._proofs[column], self._doubts[column]
        for line, cell in cells:
            if isinstance(cell, float) or not ("," in cell or ("." in cell and "." not in proofs)):
                continue
            fitting = [mark for mark in MARKS if number(cell, mark) is not None]
            if len(fitting) == 1:
                proofs.setdefault(fitting[0], (line, cell))
            elif fitting:
                doubts.setdefault("," if "," in cell else ".", (line, cell))

    def of(self, column: str) -> Mark:
        """The mark that the column itself proves or, failing that, the other columns."""
        if self._stated is not None:
            return "," if self._stated == "," else "."
        proofs, doubts = self._proofs[column], self._doubts[column]
        if len(proofs) > 1:
            (_, first), (line, cell) = sorted(proofs.values())
            raise InputError(
                f"{self._sheet.place(line)}, column {column!r}: {cell!r} has another decimal mark "
                f"than {first!r} above it. Write the whole column in one way."
            )
        marks = set(proofs) or {mark for found in self._proofs.values() for mark in found}
        if len(marks) == 1:
            return marks.pop()
        # Files that use the decimal comma are nearly always separated by semicolons.
        if not doubts or ("," not in doubts and not marks and self._sheet.separator != ";"):
            return "."
        line, cell = min(doubts.values())
        raise InputError(
            f"{self._sheet.place(line)}, column {column!r}: {cell!r} could be "
            f"{number(cell, '.'):g} or {number(cell, ','):g}. Name the decimal mark with "
            + option("decimal", ".")
            + " or "
            + option("decimal", ",")
            + "."
        )
