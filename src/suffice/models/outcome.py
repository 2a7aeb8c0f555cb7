"""What counts as a change of a decision. Oracles, value functions and the checker all ask this."""

from typing import NamedTuple

import numpy as np

from suffice.runtime.arrays import Bools, Int32s, Ints


class Outcome(NamedTuple):
    """One class or, if `negated`, every other."""

    label: int
    negated: bool = False

    def met(self, labels: Ints | Int32s | int) -> Bools:
        return np.asarray((labels == self.label) != self.negated)

    def classes(self, n_classes: int) -> tuple[int, ...]:
        return tuple(each for each in range(n_classes) if (each == self.label) != self.negated)


def other_than(label: int) -> Outcome:
    return Outcome(label, negated=True)


ANY_CLASS = other_than(-1)
