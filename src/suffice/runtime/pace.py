"""Sizes the calls to a model, which nothing can interrupt, to the time that is left."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Clock, Deadline

_FIRST_ROWS = 4
_GROWTH = 4
_MEASURING_SHARE = 1 / 8
_INSTANT = 0.02
"""The seconds that a call may take even when none are left."""


class Pace:
    """The time that a row takes. It is measured on rows of its own, so it alters no answer."""

    def __init__(self, run: Callable[[int], object]) -> None:
        """`run` does the work for so many rows."""
        self._run, self._measured, self._each = run, 0, math.inf

    def fitting(self, wanted: int, deadline: Deadline, share: float = 1.0) -> int:
        """As many of `wanted` rows as fit in a share of the time left, but one in any case."""
        while wanted * self._each > (seconds := max(share * deadline.remaining, _INSTANT)):
            # The cost of a call makes few rows look slow, so more are tried while that is cheap.
            size = min(wanted, _GROWTH * self._measured or _FIRST_ROWS)
            costly = size * self._each > max(_MEASURING_SHARE * deadline.remaining, 2 * _INSTANT)
            if self._measured and (costly or size <= self._measured):
                return max(1, int(seconds / self._each))
            start = Clock.now()
            self._run(size)
            self._measured, self._each = size, min(self._each, (Clock.now() - start) / size)
        return wanted

    def blocks(self, count: int, most: int, deadline: Deadline) -> Iterator[slice]:
        """Slices of at most `most` rows that cover `range(count)`; raises if time ends first."""
        start = 0
        while start < count:
            if start:
                deadline.check()
            stop = start + self.fitting(min(most, count - start), deadline.overtime)
            yield slice(start, stop)
            start = stop

    def predict(self, model: Callable[[Floats], Ints], rows: Floats, deadline: Deadline) -> Ints:
        """The class of each row, or `TimeLimitError`."""
        labels = np.empty(len(rows), dtype=np.int64)
        for block in self.blocks(len(rows), len(rows), deadline):
            labels[block] = model(rows[block])
        return labels
