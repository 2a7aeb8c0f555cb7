"""Weighs each unit by the precision that it adds to a greedily grown anchor."""

from collections.abc import Callable

import numpy as np

from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline

PRECISION = 0.95
_DECIMALS = 12
"""Gains that differ only by rounding are ties, and go to the first unit."""


def anchor_gains(
    gains: Callable[[Bools], tuple[float, Floats]], enough: Bools, deadline: Deadline
) -> Floats:
    """The gain of each unit as it joins the anchor; 0 outside it.

    `gains` gives the precision of the marked units, and what each other unit would add. Where
    none adds anything alone, the next comes from `enough`, which together settle the decision.
    """
    kept, weights = np.zeros(len(enough), dtype=np.bool_), np.zeros(len(enough))
    while (enough & ~kept).any():
        deadline.check()
        precision, added = gains(kept)
        if round(precision, _DECIMALS) >= PRECISION:
            break
        ranked = np.round(added, _DECIMALS)
        choices = np.flatnonzero(~kept & (enough | (ranked > 0)))
        best = choices[ranked[choices].argmax()]
        kept[best], weights[best] = True, added[best]
    return weights
