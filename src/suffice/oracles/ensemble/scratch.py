"""Buffers that each serve one step of a search, since its kernels allocate nothing."""

from typing import NamedTuple

import numpy as np

from suffice.oracles.ensemble.layout import SplitLayout
from suffice.runtime.arrays import Bools, Floats, Int32s
from suffice.runtime.jit import by_reference


@by_reference
class Scratch(NamedTuple):
    spare: Floats
    """For each slot, as are the next three: what is left of the slack on the way to it."""
    forced: Bools
    """Whether every counterexample passes through it."""
    example: Int32s
    """A leaf that all live leaves under it equal."""
    expected: Floats
    """The margin under it, on average, when columns are free by chance."""
    stake: Floats
    """For each test, as is the next: the multipliers of its branches."""
    leftward: Floats
    """How often its column went left of late."""
    chance: Floats
    """For each column, the chance that it is free."""


def new_scratch(layout: SplitLayout) -> Scratch:
    n_nodes, n_tests = len(layout.test), len(layout.test_column)
    return Scratch(
        spare=np.empty(n_nodes),
        forced=np.empty(n_nodes, dtype=np.bool_),
        example=np.empty(n_nodes, dtype=np.int32),
        expected=np.empty(n_nodes),
        stake=np.empty(n_tests),
        leftward=np.empty(n_tests),
        chance=np.empty(len(layout.first_cell) - 1),
    )
