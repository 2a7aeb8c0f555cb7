"""A limit on a sum of whole numbers of any size, in rows that a solver's tolerances cannot blur.

The sum is taken as in long addition: a row for each digit, with a whole variable for each carry.
"""

from collections.abc import Sequence

import numpy as np

from suffice.runtime.arrays import Floats

_BITS = 10
_BASE = 1 << _BITS


class Knapsack:
    def __init__(self, weights: Sequence[int]) -> None:
        self._total = sum(weights)
        self.n_carries = max(0, self._total.bit_length() - 1) // _BITS
        shape = self.n_carries + 1, self.n_carries
        carries = np.eye(*shape, k=-1) - _BASE * np.eye(*shape)
        self.matrix = np.column_stack([*map(self._digits, weights), carries])
        """A column for each 0/1 choice, then for each carry, from 0 to the number of choices."""

    def limits(self, most: int) -> Floats:
        """The upper bounds of the rows at which the chosen weights add up to at most `most`."""
        if most < 0:
            return np.full(self.n_carries + 1, -1.0)
        return self._digits(min(most, self._total))

    def _digits(self, number: int) -> Floats:
        places = range(self.n_carries + 1)
        return np.array([(number >> _BITS * place) % _BASE for place in places], dtype=np.float64)
