"""What a sweep of one column gives: the model as a step function of it, for each of many rows."""

from collections.abc import Iterator
from typing import NamedTuple

from suffice.runtime.arrays import Floats, Int32s, Ints
from suffice.runtime.threads import blocks

_CELLS_AT_ONCE = 1_000_000


class Steps(NamedTuple):
    """The stretches of a column's values over which the model is constant, by rising `first`."""

    row: Int32s
    first: Int32s
    """The position of the value at which a step starts. It lasts until its row's next step."""
    labels: Ints
    sums: Floats | None
    """As `Form.sums` has them, if they came free: to the bit for one row, and else to rounding."""

    def trials(self, rows: Floats, column: int, values: Floats) -> Iterator[tuple[slice, Floats]]:
        """A few steps at a time, with the row at which each starts."""
        for block in blocks(len(self.row), _CELLS_AT_ONCE // rows.shape[1] + 1):
            trials = rows[self.row[block]]
            trials[:, column] = values[self.first[block]]
            yield block, trials
