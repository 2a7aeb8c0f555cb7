"""The Shapley values of any game, from its definition."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from suffice.checker.failures import UncheckedError
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks

Worth: TypeAlias = Callable[[Bools], Floats]
"""The value of each set, which is a line of marks."""
Chains: TypeAlias = Callable[[Bools, np.random.Generator], Floats]
"""From sets as (orders, sizes, players), an unbiased estimate of each one's value."""

_SETS_PER_CALL = 4096
_FIRST_ORDERS, _MOST_SETS = 256, 8_000_000
_STANDARD_ERRORS = 5.5
_ROUGHNESS = 0.05
"""Of the greatest value: samples need tell no finer differences than this."""
_SEED = 0x5EED


class Values(NamedTuple):
    shapley: Floats
    origin: float
    """The value of the empty set."""
    error: float = 0.0
    origin_error: float = 0.0
    """How far any Shapley value can be off through sampling, and how far `origin` can."""


def over_all_sets(worth: Worth, count: int, deadline: Deadline, cost: int = 1) -> Values:
    """`cost` is how many rows the value of one set takes."""
    sets = (np.arange(2**count)[:, None] >> np.arange(count)) % 2 == 1
    values = np.empty(len(sets))
    for block in blocks(len(sets), _SETS_PER_CALL // cost + 1):
        deadline.check()
        values[block] = worth(sets[block])
    sizes = sets.sum(axis=1)[:, None]
    # In this share of all orders, a player comes just after a given set of each size.
    shares = np.array([*(1 / (count * math.comb(count - 1, size)) for size in range(count)), 0])
    return Values(values @ np.where(sets, shares[sizes - 1], -shares[sizes]), float(values[0]))


def along_orders(chains: Chains, count: int, claimed: float, deadline: Deadline) -> Values:
    """Doubles the random orders until the error is half that which is `claimed`, or is small."""
    rng, gains = np.random.default_rng(_SEED), np.empty((0, count + 1))
    while len(gains) * (count + 1) < _MOST_SETS:
        for block in blocks(len(gains) or _FIRST_ORDERS, 4 * _SETS_PER_CALL // (count + 1) + 1):
            deadline.check()
            places = rng.random((block.stop - block.start, count)).argsort(axis=1)
            values = chains(places[:, None] < np.arange(count + 1)[:, None], rng)
            more = np.take_along_axis(np.diff(values), places, axis=1)
            gains = np.vstack([gains, np.column_stack([more, values[:, 0]])])
        means, orders = gains.mean(axis=0), len(gains)
        # The second term allows for gains that are too rare to have been drawn.
        spreads = gains.std(axis=0) / math.sqrt(orders) + np.ptp(gains, axis=0) / orders
        *errors, origin_error = (_STANDARD_ERRORS * spreads).tolist()
        found = Values(means[:-1], float(means[-1]), max(errors), origin_error)
        if found.error <= max(claimed / 2, _ROUGHNESS * np.abs(found.shapley).max()):
            return found
    raise UncheckedError("The contributions are too small beside their noise to be sampled.")
