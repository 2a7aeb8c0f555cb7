"""Runs of values, such as one for each column, laid end to end so that kernels can read them."""

import numpy as np
from numpy.typing import ArrayLike

from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.jit import inlined


def run_starts(lengths: ArrayLike) -> Ints:
    """Where each run starts, and then where the last ends."""
    return np.concatenate(([0], np.asarray(lengths, dtype=np.int64).cumsum()))


@inlined
def first_at_least(values: Floats, start: int, end: int, wanted: float) -> int:
    """Bisects a rising run; `end` if all its values are less."""
    while start < end:
        middle = (start + end) // 2
        if values[middle] < wanted:
            start = middle + 1
        else:
            end = middle
    return start
