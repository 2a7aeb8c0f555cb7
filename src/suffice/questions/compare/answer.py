"""The outcome of comparing weightings."""

from dataclasses import dataclass
from typing import Annotated

import pandas as pd

from suffice._moved import pickled_by_name
from suffice.results.formats.codec import Codec, by_name, optional
from suffice.results.formats.parts import Savable
from suffice.results.formats.values import NUMBER, save_value
from suffice.results.numbers import number
from suffice.results.question import Unit
from suffice.results.text import counted, printable

ALL = "all"

_BY_ROW = Codec(
    lambda table: save_value(table.to_dict("index")), schema=by_name(by_name(optional(NUMBER)))
)


@pickled_by_name
@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Savable):
    """How many reasons each weighting prefers, and how far apart its choices are from the others'.

    Attributes
    ----------
    counts
        The mean, standard deviation, median and maximum, over the rows, of the number of minimal
        sufficient reasons ("all") and of those that each weighting prefers.
    distances
        For each two weightings, the mean of the least distance between their preferred reasons.
    rows, timed_out
        How many rows were given, and how many of them are left out because time ran out.
    """

    counts: Annotated[pd.DataFrame, _BY_ROW]
    distances: Annotated[pd.DataFrame, _BY_ROW]
    unit: Unit
    rows: int
    timed_out: int

    @property
    def headline(self) -> str:
        done = f"Compared on {counted(self.rows - self.timed_out, 'row')}, by {self.unit}."
        if not self.timed_out:
            return done
        return (
            f"{done} Time ran out on {self.timed_out:,} of the {self.rows:,}, which are left out."
        )

    def __str__(self) -> str:
        if self.timed_out == self.rows:
            return f"Time ran out on every row ({self.rows:,}). Raise time_limit."
        return "\n\n".join(
            [
                self.headline,
                f"Number of reasons\n{_text(self.counts)}",
                f"Mean distance between preferred reasons\n{_text(self.distances)}",
            ]
        )

    def __repr__(self) -> str:
        return f"<Comparison: {tuple(self.distances.index)!r} on {counted(self.rows, 'row')}>"


def _text(table: pd.DataFrame) -> str:
    safe = table.rename(index=printable, columns=printable).rename_axis(None)
    return safe.to_string(float_format=lambda x: number(x, 3))
