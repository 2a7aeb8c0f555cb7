"""The mean score of coalitions for any model: a `RowWorth` for each kind of distribution."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from suffice.distributions.base import FittedDistribution
from suffice.distributions.conditional import FittedConditional
from suffice.distributions.empirical import FittedEmpirical
from suffice.models.network import Network
from suffice.runtime.arrays import Bools, Floats, Ints, Words
from suffice.runtime.bitsets import packed
from suffice.runtime.jit import kernel
from suffice.runtime.threads import blocks
from suffice.schema.floats import same
from suffice.values.means.coalitions import RowWorth
from suffice.values.means.linear import column_terms
from suffice.values.means.terms import lowest_bit

Scorer: TypeAlias = Callable[[Floats], Floats]
"""One number for each coded row."""

_UNITS_PER_CALL = 40_000  # They stay in the processor's cache.


def by_splicing(score: Scorer, owner: Ints, background: Floats) -> RowWorth:
    """A background row serves a whole round, so a feature that changes nothing gains exactly 0."""

    def worth(row: Floats, kept: Bools, rounds: slice) -> Floats:
        rows = np.where(kept[:, :, owner], row, background[rounds, None])
        return score(rows.reshape(-1, len(row))).reshape(kept.shape[:2])

    return worth


def through_first_layer(
    network: Network, weights: Floats, offset: float, owner: Ints, background: Floats
) -> RowWorth:
    """As `by_splicing`, for `scores @ weights + offset`. The first layer is a sum over columns, so
    the splices need not be made."""
    last = network.layers[-1]
    terms = column_terms(network.first, background)
    start = network.first.bias + terms.sum(axis=1)
    last_weights, bias = last.weights @ weights, last.bias @ weights + offset

    def worth(row: Floats, kept: Bools, rounds: slice) -> Floats:
        own, columns = column_terms(network.first, row[None])[0], kept.take(owner, axis=2)
        found = np.empty(kept.shape[:2])
        for part in blocks(len(kept), _UNITS_PER_CALL // (kept.shape[1] * own.shape[1]) + 1):
            units = _first_units(start[rounds][part], terms[rounds][part], own, columns[part])
            for layer, following in pairwise(network.layers):
                units = following.activated(units @ layer.weights + layer.bias)
            found[part] = (units @ last_weights + bias).reshape(-1, kept.shape[1])
        return found

    return worth


@kernel
def _first_units(start: Floats, terms: Floats, own: Floats, kept: Bools) -> Floats:
    """After the ReLU, a line for each coalition of each round. Each follows from the one before."""
    n_rounds, n_sets, n_columns = kept.shape
    units, sums = np.empty((n_rounds * n_sets, start.shape[1])), np.empty(start.shape[1])
    for at in range(n_rounds):
        for unit in range(len(sums)):
            sums[unit] = start[at, unit]
        for k in range(n_sets):
            for column in range(n_columns):
                sign = np.int8(kept[at, k, column]) - np.int8(k > 0 and kept[at, k - 1, column])
                if sign:
                    for unit in range(len(sums)):
                        sums[unit] += sign * (own[column, unit] - terms[at, column, unit])
            line = units[at * n_sets + k]
            for unit in range(len(sums)):
                line[unit] = 0.0 if sums[unit] < 0 else sums[unit]
    return units


def over_all_rounds(worth: RowWorth, chances: Floats) -> RowWorth:
    """The exact mean, where the rounds of `worth` are all that can be drawn."""

    def mean(row: Floats, kept: Bools, rounds: slice) -> Floats:
        each = np.broadcast_to(kept[0], (len(chances), *kept.shape[1:]))
        return np.asarray(
            (chances[:, None] * worth(row, each, slice(0, len(each)))).sum(axis=0)[None]
        )

    return mean


def by_conditioning(score: Scorer, fitted: FittedConditional, seed: int) -> RowWorth:
    def worth(row: Floats, kept: Bools, rounds: slice) -> Floats:
        trials = np.arange(rounds.start, rounds.stop).repeat(kept.shape[1])
        rows = fitted.redraw_each(row, kept.reshape(len(trials), -1), seed, trials)
        return score(rows).reshape(kept.shape[:2])

    return worth


def by_redrawing(score: Scorer, fitted: FittedDistribution, draws: int, seed: int) -> RowWorth:
    """For any distribution. It is called once for each distinct coalition, for many rows."""

    def worth(row: Floats, kept: Bools, rounds: slice) -> Floats:
        sets, which = np.unique(kept.reshape(-1, kept.shape[2]), axis=0, return_inverse=True)
        rows = np.empty((which.size, draws, len(row)))
        for number, members in enumerate(sets):
            places = np.flatnonzero(which.ravel() == number)
            rng = np.random.default_rng([seed, rounds.start + places[0] // kept.shape[1]])
            copies = np.tile(row, (len(places) * draws, 1))
            redrawn = fitted.redraw(copies, np.flatnonzero(members).tolist(), rng)
            rows[places] = redrawn.reshape(len(places), draws, -1)
        return np.asarray(score(rows.reshape(-1, len(row))).reshape(*kept.shape[:2], -1).mean(2))

    return worth


def by_matching(score: Scorer, fitted: FittedEmpirical) -> RowWorth:
    """Exact, in any round: the mean over the rows of the data that match the kept features."""
    of_data = score(fitted.data)

    def worth(row: Floats, kept: Bools, rounds: slice) -> Floats:
        alike = same(fitted.binned_data, fitted.binned(row[None]))
        # A row that the data lack is one more row, which matches itself on every feature.
        lacking = not same(fitted.data[alike.all(axis=1)], row).all(axis=1).any()
        marks = [np.append(alike[:, c].all(axis=1), lacking) for c in fitted.features.columns]
        everything = packed(np.append(np.ones(len(alike), np.bool_), lacking))
        sets, scores = kept.reshape(-1, len(marks)).copy(), np.append(of_data, score(row[None]))
        return _means(np.array(list(map(packed, marks))), sets, everything, scores).reshape(
            len(kept), -1
        )

    return worth


@kernel
def _means(matching: Words, kept: Bools, everything: Words, scores: Floats) -> Floats:
    means, rows = np.empty(len(kept)), np.empty(len(everything), np.uint64)
    for coalition in range(len(kept)):
        for word in range(len(rows)):
            rows[word] = everything[word]
        for feature in range(len(matching)):
            for word in range(len(rows) * kept[coalition, feature]):
                rows[word] &= matching[feature, word]
        total, count = 0.0, 0
        for word in range(len(rows)):
            bits: Any = np.int64(rows[word])
            while bits:
                total, count = total + scores[64 * word + np.int64(lowest_bit(bits))], count + 1
                bits &= bits - 1
        means[coalition] = total / count
    return means
