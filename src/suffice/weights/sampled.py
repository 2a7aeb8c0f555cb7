"""Weights for any model, from its predictions alone.

Shapley and Banzhaf values go over all coalitions if they are few, and else over a sample. LIME
fits a linear surrogate around the row (Ribeiro, Singh and Guestrin, 2016). Anchors weigh each unit
by the precision that it adds to a greedily grown rule.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from suffice.distributions.base import FittedDistribution, Interventional
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.progress import Progress
from suffice.runtime.threads import blocks
from suffice.schema.floats import same
from suffice.values.means.coalitions import Index, Worth, along_orders, random_orders
from suffice.values.means.redraws import by_splicing

MOST_ENUMERATED = 10
_CELLS_PER_CALL = 2_000_000
_LIME_SAMPLES = 5_000
_RIDGE = 1e-3
"""Just enough to give 0 to a feature that never varies."""
_ANCHOR_PRECISION = 0.95
_DECIMALS = 12
"""Gains that differ only by rounding are ties, and go to the first unit."""


def by_sampling(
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


def on_fresh_rows(
    same_class: Callable[[Floats], Bools],
    fitted: Interventional,
    row: Floats,
    rng: np.random.Generator,
) -> Worth:
    """Each round splices the row with a background row of its own."""

    def worth(kept: Bools) -> Floats:
        background, owner = fitted.background_rows(len(kept), rng), fitted.features.of_column
        spliced = by_splicing(lambda rows: same_class(rows).astype(np.float64), owner, background)
        return spliced(row, kept, slice(None))

    return worth


def _along_orders(worth: Worth, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
    return along_orders(worth, random_orders(shape, rng))[0]


def _on_halves(worth: Worth, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
    kept = rng.random(shape) < 0.5
    values = worth(kept[:, None, :] ^ np.eye(shape[1] + 1, shape[1], dtype=np.bool_))
    return np.asarray((values[:, :-1] - values[:, -1:]) * np.where(kept, -1, 1))


def proximity(differences: ArrayLike, n_units: int) -> Floats:
    """The weight of a row that differs on so many units, with the usual width 0.75 sqrt(n)."""
    return np.asarray(np.exp(-np.asarray(differences) / (2 * 0.75**2 * max(n_units, 1))))


def lime(
    same_class: Callable[[Floats], Bools],
    binned: Callable[[Floats], Floats],
    fitted: FittedDistribution,
    row: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Regresses having the row's class on having its bin, or category, in each feature."""
    drawn = fitted.redraw(np.tile(row, (_LIME_SAMPLES, 1)), (), rng)
    bins, own = binned(drawn), binned(row[None])
    alike = same(bins, own)
    inputs = np.column_stack([alike[:, columns].all(axis=1) for columns in fitted.features.columns])
    weights = proximity((~inputs).sum(axis=1), inputs.shape[1])
    centred = inputs - np.average(inputs, axis=0, weights=weights)
    weighted = centred.T * weights
    gram = weighted @ centred + _RIDGE * np.eye(inputs.shape[1])
    return np.asarray(np.linalg.solve(gram, weighted @ same_class(drawn)))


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
        if round(precision, _DECIMALS) >= _ANCHOR_PRECISION:
            break
        ranked = np.round(added, _DECIMALS)
        choices = np.flatnonzero(~kept & (enough | (ranked > 0)))
        best = choices[ranked[choices].argmax()]
        kept[best], weights[best] = True, added[best]
    return weights
