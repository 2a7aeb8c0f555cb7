"""What the reader of one transformer is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Floats
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.valueset import ValueSet

IF_COLUMNWISE = "If it treats each column alone, wrap it in suffice.columnwise"
PRESENT = ValueSet.between(-np.inf, np.inf)
MISSING = ~PRESENT
IN_RANGE = ValueSet.between(-FLOAT32_MAX, FLOAT32_MAX)


@dataclass(frozen=True)
class Trials:
    """The values at which a user's own steps are run, by column."""

    stated: Mapping[int, ValueSet] = field(default_factory=dict)
    """The user's domain. Where it is small, all of it is tried."""
    tried: dict[int, Floats] = field(default_factory=dict)

    def record(self, column: int, values: Floats) -> None:
        """Behind several steps, only the values that each was run on count."""
        self.tried[column] = np.intersect1d(self.tried.get(column, values), values)


@dataclass(frozen=True)
class FittedStep:
    step: Any
    transforms: Sequence[ColumnTransform]
    """Its inputs."""
    dtypes: Sequence[Any]
    """The dtype of each output, as the step really gave it: that is the dtype it computes in."""
    accepted: dict[int, ValueSet]
    """By column, what the steps so far take. The whole pipeline shares it."""
    sample: Any = None
    """A few rows as it takes them."""
    output: Any = None
    """What it makes of those."""
    data: Floats = field(default_factory=lambda: np.empty((0, 0)))
    """The user's coded rows, before any pipeline."""
    trials: Trials = field(default_factory=Trials)

    def require(self, transform: ColumnTransform, allowed: ValueSet) -> None:
        """Notes that the step refuses the values that put `transform` outside `allowed`."""
        self._narrow(transform.column, transform.preimage(allowed))

    def require_finite(self, before: ColumnTransform, after: ColumnTransform) -> None:
        """Notes that what follows refuses a number that overflowed or became undefined."""
        self._narrow(before.column, after.preimage(IN_RANGE) | before.preimage(MISSING))

    def _narrow(self, column: int, values: ValueSet) -> None:
        if not (~values).empty:
            self.accepted[column] = values & self.accepted.get(column, values)


def number_type(dtype: Any) -> np.dtype[Any]:
    """The NumPy dtype of the numbers in a column; Python's own count as float64."""
    plain = getattr(dtype, "numpy_dtype", dtype)
    return plain if isinstance(plain, np.dtype) and plain.kind in "fiub" else np.dtype(np.float64)
