"""The expected loss of keeping a set of features, from which every value function follows."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.search import Subset


class LocalDecision(NamedTuple):
    """The decision that a local question is about."""

    row: Floats
    label: int
    outcome: Outcome


class ExpectedLoss(ABC):
    """The probability that the decision changes when all but the `kept` features are redrawn.

    For a score, it is the share of its variance (or KL divergence) that they leave unexplained.
    Where no redraw can change the outcome the result is exactly 0, not a rounding error away from
    it.
    """

    sampled = False
    bounded = False
    """Whether `extremes` says anything."""
    binned = False
    """Whether features are kept only up to a bin, so that keeping all of them can leave a loss."""
    affordable = 256
    """About how many sets can be evaluated in a moment."""

    @abstractmethod
    def __call__(self, kept: Subset) -> float: ...

    def toggled(self, kept: Subset, candidates: Sequence[int], deadline: Deadline) -> Floats:
        """For each candidate, the loss with it taken out of `kept`, or put in."""
        losses = np.empty(len(candidates))
        for position, feature in enumerate(candidates):
            deadline.check()
            losses[position] = self(kept ^ {feature})
        return losses

    def contenders(
        self, kept: Subset, candidates: Sequence[int], costs: Floats, sign: int, deadline: Deadline
    ) -> Sequence[int]:
        """The candidates whose toggling may do most to raise `sign` times the loss."""
        return candidates

    def extremes(self, kept: Subset, optional: Subset) -> tuple[float, float]:
        """Bounds on the loss when any of `optional` are kept as well."""
        return 0.0, 1.0

    def lone_share(self, kept: Subset) -> float:
        """The share of the rows that can only be redrawn as themselves, for lack of a match."""
        return 0.0


def flags(features: Subset, size: int) -> Bools:
    marked = np.zeros(size, dtype=np.bool_)
    marked[list(features)] = True
    return marked


def bits_of(marked: Bools | np.bool_) -> int:
    return int.from_bytes(np.packbits(marked, bitorder="little").tobytes(), "little")
