"""Shapley and Banzhaf values of any model: over all coalitions if they are few, else sampled."""

import math
from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from suffice.distributions.base import Interventional
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.progress import Progress
from suffice.runtime.threads import blocks

Index: TypeAlias = Literal["shap", "banzhaf"]
Worth: TypeAlias = Callable[[Bools], Floats]
"""The value of coalitions, given as (rounds, coalitions, units); it may err alike in a round."""

MOST_ENUMERATED = 10
_CELLS_PER_CALL = 2_000_000


def enumerated(index: Index, worth: Worth, size: int) -> Floats:
    numbers = np.arange(2**size)
    kept = (numbers[:, None] >> np.arange(size)) % 2 == 1
    values, sizes = worth(kept[None])[0], kept.sum(axis=1)
    shares = [
        1 / (size * math.comb(size - 1, k)) if index == "shap" else 2.0 ** (1 - size)
        for k in range(size)
    ]
    gains = np.empty(size)
    for unit in range(size):
        rest = numbers[~kept[:, unit]]
        gains[unit] = np.take(shares, sizes[rest]) @ (values[rest + 2**unit] - values[rest])
    return gains


def sampled(
    index: Index, worth: Worth, size: int, rounds: int, rng: np.random.Generator, deadline: Deadline
) -> Floats:
    """The mean gain of each unit: along random orders, or on joining random halves."""
    gains = _along_orders if index == "shap" else _on_halves
    total = np.zeros(size)
    with Progress("Sampling coalitions", rounds) as progress:
        for block in blocks(rounds, _CELLS_PER_CALL // (size + 1) ** 2 + 1):
            deadline.check()
            total += gains(worth, (block.stop - block.start, size), rng).sum(axis=0)
            progress.advance(block.stop - block.start)
    return total / rounds


def by_splicing(
    same_class: Callable[[Floats], Bools],
    fitted: Interventional,
    row: Floats,
    rng: np.random.Generator,
) -> Worth:
    """A background row serves a whole round, so a unit that changes nothing gains exactly 0."""

    def worth(kept: Bools) -> Floats:
        background = fitted.background_rows(len(kept), rng)[:, None]
        rows = np.where(kept[:, :, fitted.features.of_column], row, background)
        return same_class(rows.reshape(-1, len(row))).reshape(kept.shape[:2]).astype(np.float64)

    return worth


def _along_orders(worth: Worth, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
    places = rng.permuted(np.tile(np.arange(shape[1]), (shape[0], 1)), axis=1)
    values = worth(places[:, None, :] < np.arange(shape[1] + 1)[:, None])
    return np.take_along_axis(np.diff(values), places, axis=1)


def _on_halves(worth: Worth, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
    kept = rng.random(shape) < 0.5
    values = worth(kept[:, None, :] ^ np.eye(shape[1] + 1, shape[1], dtype=np.bool_))
    return np.asarray((values[:, :-1] - values[:, -1:]) * np.where(kept, -1, 1))
