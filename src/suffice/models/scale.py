"""How a score follows from a form's raw sums. It lets a bound on the sums bound the score."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from suffice.runtime.arrays import Floats


class Scale(NamedTuple):
    """The score is `link(sums(rows) @ weights.T)`, and never falls as one of those margins rises.

    There is one margin, except under a softmax: there, the class's lead over each other class.
    """

    sums: Callable[[Floats], Floats]
    """The form's raw scores, for rows of the model's own columns."""
    weights: Floats
    """A line for each margin."""
    link: Callable[[Floats], Floats]
    """It takes a column for each margin."""

    def of_sums(self, sums: Floats) -> Floats:
        return self.of_margins(sums @ self.weights.T)

    def of_margins(self, margins: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.asarray(self.link(margins), dtype=np.float64)

    def negated(self) -> "Scale":
        """That of minus the score, whose greatest value is the least of this one."""
        return Scale(self.sums, -self.weights, lambda margins: -self.of_margins(-margins))
