"""How each input of an estimator follows from one of the user's columns."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from suffice.readers.interface import UnreadableError
from suffice.runtime.arrays import Floats
from suffice.schema.column import Column
from suffice.schema.table import Schema


def _unchanged(values: Floats) -> Floats:
    return values


@dataclass(frozen=True, eq=False)
class Feed:
    """One input of an estimator, as a function of one coded column."""

    column: int
    source: Column
    name: str
    dtype: Any
    """The dtype in which the estimator receives it."""
    apply: Callable[[Floats], Floats] = _unchanged
    """From coded values to the input's values, with NaN for missing on both sides."""
    breaks: tuple[float, ...] = ()
    """For a numeric source, the tops of the pieces on which `apply` is monotone or all NaN."""
    affine: bool = True
    """Whether `apply` is a straight line on each piece, but for rounding."""
    levels: tuple[Any, ...] | None = None
    """While the input is still a category, `apply` gives indices into these."""
    sparse: bool = False
    """Whether it arrives in a sparse matrix, where zeros are absent."""

    @property
    def is_direct(self) -> bool:
        """Whether the input is the user's number, untouched."""
        return self.apply is _unchanged and self.source.kind != "category"

    def then(self, function: Callable[[Floats], Floats], breaks: tuple[float, ...] = ()) -> Feed:
        """Followed by a function that is monotone on each piece that `breaks` top."""
        from suffice.readers.lowering import boundaries

        before = self.apply
        return replace(
            self,
            apply=lambda values: function(before(values)),
            breaks=tuple(sorted({*self.breaks, *boundaries(self, breaks)})),
            levels=None,
        )

    def recoded(self, codes: Mapping[Any, float], other: float, missing: float = np.nan) -> Feed:
        """A category turned into numbers; levels that `codes` lacks become `other`."""
        table = np.array([*(codes.get(level, other) for level in self.levels or ()), missing])
        return self.then(lambda found: table[np.where(np.isnan(found), -1, found).astype(int)])

    def numeric(self) -> Feed:
        """As an estimator that wants numbers sees it: levels that are numbers count as such."""
        if self.levels is None:
            return self
        if not all(isinstance(level, numbers.Real) for level in self.levels):
            raise UnreadableError(f"column {self.source.name!r} reaches it as text")
        return self.recoded({level: float(level) for level in self.levels}, np.nan)


def direct_feeds(schema: Schema) -> list[Feed]:
    """The inputs of a model that takes the user's columns as they are."""
    return [
        Feed(j, c, c.name, c.dtype, levels=c.levels if c.kind == "category" else None)
        for j, c in enumerate(schema.columns)
    ]
