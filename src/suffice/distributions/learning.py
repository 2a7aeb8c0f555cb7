"""Fits a hidden Chow-Liu tree (Liu and Van den Broeck, NeurIPS 2021) by stochastic EM.

`verify` fits it again, so it must come out the same everywhere. Hence counts are integers, floats
are summed in order, and the one NumPy generator in use is the one whose stream is frozen.
"""

import math

import numpy as np

from suffice.distributions.latent_tree import ROOT, LatentTree, draw_states
from suffice.runtime.arrays import Floats, Int32s, Ints

_STEPS, _ANNEALED_STEPS, _WHOLE_STEPS = 120, 90, 2
_BATCH_CELLS, _LEAST_BATCH, _MOST_BATCH, _MOST_REPEATS = 100_000, 512, 4096, 4
_MOMENTUM = 0.3
_PRIOR_ROWS, _ANNEALING = 0.3, 0.02
_PAIR_CELLS = 500_000_000  # Rows times pairs of features, in choosing the tree.
_FIXED_POINT = 1024


def learn(bins: Int32s, coarse: Int32s, n_states: int) -> LatentTree:
    """Both have a line for each feature. `coarse` has no more bins than there are states."""
    n_features, n_rows = bins.shape
    shuffled = np.random.RandomState(0).permutation(n_rows)
    order, parent = _spanning_forest(
        _dependence(coarse.take(shuffled[: 2 * _PAIR_CELLS // n_features**2], axis=1))
    )
    shape = n_states, int(bins.max()) + 1
    shares = _tables(np.zeros_like(bins), bins, (1, shape[1] + 1)) / n_rows

    def counted(states: Int32s, rows: Int32s) -> Floats:
        """Each feature's transitions beside its emissions, scaled to all the rows."""
        parents = np.where(parent[:, None] == ROOT, 0, states[parent])
        pairs = _tables(parents, states, (n_states, n_states)), _tables(states, rows, shape)
        return np.asarray(np.concatenate(pairs, axis=2) * (n_rows / rows.shape[1]))

    def estimated(counts: Floats, prior: float) -> LatentTree:
        transition, emission = counts[:, :, :n_states], counts[:, :, n_states:]
        usual = _normalised(transition.cumsum(axis=1)[:, -1:] + 1)
        emission = _normalised(np.pad(emission, ((0, 0), (0, 0), (0, 1))) + prior * shares)
        return LatentTree(
            order,
            parent,
            _normalised(transition + prior * usual).astype(np.float32),
            np.where(shares > 0, emission, 1).transpose(0, 2, 1).astype(np.float32, order="C"),
            emission[:, :, :-1].cumsum(axis=2),
        )

    # A strong prior that fades lets the states leave the bins from which they start.
    rows_per_state, everything = n_rows / n_states, np.ones(n_features, dtype=np.bool_)
    counts = counted(_first_states(coarse, parent, n_states), bins)
    tree = estimated(counts, rows_per_state)
    batch = min(max(_BATCH_CELLS // n_features, _LEAST_BATCH), _MOST_BATCH, _MOST_REPEATS * n_rows)
    for step in range(_STEPS):
        trials = np.arange(batch if step < _STEPS - _WHOLE_STEPS else max(batch, n_rows))
        rows = bins.take(shuffled.take(trials + step * batch, mode="wrap"), axis=1)
        fresh = counted(draw_states(tree, rows, everything, step, trials), rows)
        counts = _MOMENTUM * counts + (1 - _MOMENTUM) * fresh
        heat = _ANNEALING * max(0.0, 1 - step / _ANNEALED_STEPS)
        tree = estimated(counts, _PRIOR_ROWS + heat * rows_per_state)
    return tree


def _dependence(bins: Int32s) -> Floats:
    """For each pair of features, by how much its G statistic exceeds what chance gives on average.

    It is 0 unless that is significant over all pairs, by Laurent and Massart's chi-square bound.
    """
    n_features, n_rows = bins.shape
    counts = np.arange(n_rows + 1)
    # In fixed point, so that the last bit of a logarithm breaks no tie.
    x_log_x = np.rint(counts * np.log(np.maximum(counts, 1)) * _FIXED_POINT).astype(np.int64)
    size = int(bins.max()) + 1
    margins = _tables(np.zeros_like(bins), bins, (1, size))[:, 0]
    alone, free = x_log_x[margins].sum(axis=1), (margins > 0).sum(axis=1) - 1
    surprise = 3 + math.ceil(2 * math.log(n_features))
    excess = np.zeros((n_features, n_features))
    for j in range(1, n_features):
        together = x_log_x[_tables(bins[j], bins[:j], (size, size))].sum(axis=(1, 2))
        statistic = 2 * (together - alone[:j] - alone[j] + x_log_x[n_rows]) / _FIXED_POINT
        freedom = free[:j] * free[j]
        by_chance = freedom + 2 * np.sqrt(freedom * surprise) + 2 * surprise
        excess[j, :j] = np.where(statistic > by_chance, statistic - freedom, 0)
    return excess + excess.T


def _spanning_forest(weights: Floats) -> tuple[Ints, Ints]:
    """The order and the parents of the heaviest one, by Prim's algorithm. Ties go to the first."""
    size = len(weights)
    order, parent = np.empty(size, dtype=np.int64), np.full(size, ROOT, dtype=np.int64)
    best, waiting = np.zeros(size), np.ones(size, dtype=np.bool_)
    for position in range(size):
        joined = order[position] = np.where(waiting, best, -1).argmax()
        waiting[joined] = False
        closer = waiting & (weights[joined] > best)
        best[closer], parent[closer] = weights[joined, closer], joined
    return order, parent


def _first_states(bins: Int32s, parent: Ints, n_states: int) -> Int32s:
    """A state for each bin. Spare ones divide the large bins by the bins of the neighbours."""
    states, n_rows = np.empty_like(bins), bins.shape[1]
    for feature, own in enumerate(bins):
        near = (parent == feature) | (np.arange(len(bins)) == parent[feature])
        rank = np.empty(n_rows, dtype=np.int64)
        rank[np.lexsort([*bins[near][::-1], own])] = np.arange(n_rows)
        rows = np.bincount(own)
        parts = 1 + (n_states - len(rows)) * rows // n_rows
        within = (rank - (rows.cumsum() - rows)[own]) * parts[own] // rows[own]
        states[feature] = (parts.cumsum() - parts)[own] + within
    return states


def _tables(first: Int32s, second: Int32s, shape: tuple[int, int]) -> Ints:
    """For each line of `second`, its contingency table with `first`."""
    size = shape[0] * shape[1]
    cells = np.arange(len(second))[:, None] * size + (first * shape[1] + second)
    return np.bincount(cells.ravel(), minlength=len(second) * size).reshape(-1, *shape)


def _normalised(weights: Floats) -> Floats:
    return np.asarray(weights / weights.cumsum(axis=-1)[..., -1:])
