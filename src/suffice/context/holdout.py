"""The rows of the data that a search for rules may not see, and what they confirm.

The split is by position, so the held-out rows are independent of the search if the data's rows are
independent of one another. A search names a few rules before it sees them, and the chance of error
is divided among those (Bonferroni). So the intervals hold whichever rule is then preferred.
"""

import math

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from suffice.results.estimate import Estimate
from suffice.results.text import percent
from suffice.runtime.arrays import Bools, Floats

CANDIDATES = 6
"""The most rules that are tried on the held-out rows for each that is returned."""
CUT_SHORT = "The time limit cut the search short; a wider rule may exist."
_MOST_SEARCHED = 10_000
_STREAM = 0x72756C65
_LOWER_TAIL = 0.9
"""The share of the error that goes to the lower bound, which is the one that confirms."""
_MANY_REPEATS = 0.1


def searched_rows(n_rows: int, random_state: int) -> Bools:
    """Half of the rows, up to a limit. The rest are held out."""
    # NumPy promises the raw stream for ever, and not what `permutation` makes of it.
    keys = np.random.PCG64([random_state, _STREAM]).random_raw(n_rows)
    searched = np.zeros(n_rows, dtype=np.bool_)
    searched[np.argsort(keys, kind="stable")[: min(n_rows // 2, _MOST_SEARCHED)]] = True
    return searched


def held_out_rows(data: Floats, searched: Bools, row: Floats | None) -> Bools:
    """Without one copy of the explained row, which meets its rule and is right by construction."""
    held_out = ~searched
    if row is not None:
        copies = np.flatnonzero(held_out)
        for values, own in zip(data.T, row.tolist(), strict=True):
            copies = copies[np.isnan(values[copies]) if math.isnan(own) else values[copies] == own]
            if not len(copies):
                break
        held_out[copies[:1]] = False
    return held_out


def share_of(successes: int, trials: int, confidence: float, tried: int) -> Estimate:
    """A Clopper-Pearson interval that holds together with those of all the rules `tried`."""
    error, failures = (1 - confidence) / tried, trials - successes
    low = betaincinv(successes, failures + 1, error * _LOWER_TAIL) if successes else 0.0
    high = 1 - betaincinv(failures, successes + 1, error * (1 - _LOWER_TAIL)) if failures else 1.0
    return Estimate(successes / max(trials, 1), float(low), float(high), sampled=True)


def rows_needed(precision: float, confidence: float) -> int:
    """The fewest rows of data that could confirm a precision.

    No number confirms 1. The answer says so, and needs only a row to measure.
    """
    error = (1 - confidence) / CANDIDATES * _LOWER_TAIL
    right = 1 if precision == 1 else math.ceil(math.log(error) / math.log(precision))
    return right + 1 + min(right, _MOST_SEARCHED)


def repeat_notes(data: Floats) -> tuple[str, ...]:
    """Equal rows are natural where columns have few values, so only the user can tell copies."""
    share = float(pd.DataFrame(data).duplicated().mean())
    note = (
        f"{percent(share)} of the data's rows repeat an earlier one, and each counts as evidence "
        "of its own. If they are copies, as after oversampling, drop them and ask again."
    )
    return (note,) if share >= _MANY_REPEATS else ()
