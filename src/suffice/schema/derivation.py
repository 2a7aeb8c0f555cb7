"""Inputs of the model that follow from other columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from suffice.runtime.arrays import Bools, Floats
from suffice.schema.column import Column
from suffice.schema.expressions import Expression
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.formulas import Formula


@dataclass(frozen=True)
class Derived:
    """One derived column."""

    column: Column
    """Of floats. A float32 one rounds the formula's result."""
    text: str
    formula: Formula
    """It uses only the columns before this one in an extended row."""
    stand_ins: tuple[float | None, ...] = (None, None, None)
    """What the data has where a division by zero gives inf, -inf and NaN. None if that never
    happens in the data: then such rows do not occur."""

    def __call__(self, rows: Floats) -> tuple[Floats, Bools]:
        """Its values, and which of the rows can occur."""
        with np.errstate(over="ignore"):
            values = self.formula(rows).astype(self.column.storage).astype(np.float64)
        occurs = ~(np.abs(values) > FLOAT32_MAX)
        for where, stand_in in zip(self.undefined(rows), self.stand_ins, strict=True):
            occurs[where] = stand_in is not None
            if stand_in is not None:
                values[where] = stand_in
        return values, occurs

    def undefined(self, rows: Floats) -> list[Bools]:
        """The rows that give inf, that give -inf, and that give NaN with no source missing."""
        values = self.formula(rows)
        present = ~np.isnan(rows[:, sorted(self.formula.columns)]).any(axis=1)
        return [values == np.inf, values == -np.inf, np.isnan(values) & present]


@dataclass(frozen=True)
class Derivation:
    """How the model's inputs follow from a row. An *extended* row ends in its derived values."""

    derived: tuple[Derived, ...]
    inputs: tuple[int, ...]
    """Where the model's columns are in an extended row. It need not read every source."""

    def extended(self, rows: Floats) -> tuple[Floats, Bools]:
        """Coded rows followed by their derived values, and which of them can occur."""
        width, occurs = rows.shape[1], np.ones(len(rows), dtype=np.bool_)
        extended = np.empty((len(rows), width + len(self.derived)))
        extended[:, :width] = rows
        for position, derived in enumerate(self.derived, start=width):
            extended[:, position], defined = derived(extended)
            occurs &= defined
        return extended, occurs

    def on(self, columns: Sequence[Column], typed: bool) -> "Derivation":
        """The same formulas, in the dtypes of these columns of an extended row."""
        derived = (
            replace(each, formula=Expression(each.text, "The formula", typed).formula(columns))
            for each in self.derived
        )
        return replace(self, derived=tuple(derived))

    def sources(self, position: int, width: int) -> frozenset[int]:
        """The schema's own columns, `width` in all, that a column of an extended row rests on."""
        found = {position}
        for later in range(position, width - 1, -1):
            if later in found:
                found |= self.derived[later - width].formula.columns
        return frozenset(column for column in found if column < width)
