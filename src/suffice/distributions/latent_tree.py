"""A latent tree model: fitted by stochastic EM, and sampled exactly given any of its features.

Each feature has a hidden state, which depends on its parent's, and a bin, which depends on its own
state alone. To sample, likelihoods are passed up the tree (belief propagation), and states are then
drawn on the way down.

Every random number is a hash of the seed, the trial and the feature, so two sets of kept features
are compared on common random numbers. `verify` fits the model again, so every machine must get the
same bits: counts are integers, floats are summed in a fixed order, and the one NumPy generator in
use is the one whose stream is frozen.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import inlined, kernel

Float32s: TypeAlias = NDArray[np.float32]

ROOT = -1
UNROLLED = 4
"""The number of states is a multiple of this."""
STATE, BIN, VALUE = range(3)
"""What a random number is for."""
_TRIALS_AT_ONCE = 128

_STEPS, _ANNEALED_STEPS, _WHOLE_STEPS = 120, 90, 2
_BATCH_CELLS, _LEAST_BATCH, _MOST_BATCH, _MOST_REPEATS = 100_000, 512, 4096, 4
_MOMENTUM = 0.3
_PRIOR_ROWS, _ANNEALING = 0.3, 0.02
_PAIR_CELLS = 500_000_000  # Rows times pairs of features, in choosing the tree.
_FIXED_POINT = 1024


class LatentTree(NamedTuple):
    order: Ints
    """The features, each after its parent."""
    parent: Ints
    """`ROOT` for the first of each tree: unrelated features are in separate trees."""
    transition: Float32s
    """(feature, parent's state, state). A root's parent is always in state 0."""
    emission: Float32s
    """(feature, bin, state). A bin that is never drawn tells nothing, so it has ones."""
    bins_up_to: Floats
    """(feature, state, bin). The cumulative probabilities of the bins."""


@kernel
def draw_states(tree: LatentTree, bins: Int32s, kept: Bools, seed: int, trials: Ints) -> Int32s:
    """(features, trials). `bins` has a column for each trial, or one that all of them share."""
    n_features, n_states, _ = tree.transition.shape
    states = np.zeros((n_features + 1, len(trials)), np.int32)  # The last line is `ROOT`'s.
    shared = bins.shape[1] == 1
    step = len(trials) if shared else min(len(trials), _TRIALS_AT_ONCE)
    below = np.empty((n_features, n_states, 1 if shared else step), np.float32)
    scratch = np.empty((n_states + 1, below.shape[2]), np.float32)
    for start in range(0, len(trials), step):
        part = slice(start, start + step)
        informed = _pass_up(tree, bins[:, part], kept, below, scratch)
        for feature in tree.order:
            own, parents = states[feature, part], states[tree.parent[feature], part]
            transition, key = tree.transition[feature], stream(seed, feature, STATE)
            if informed[feature] and not shared:
                _draw_each(transition, below[feature], parents, key, trials[part], scratch, own)
            else:
                _draw_alike(transition, below[feature, :, 0], parents, key, trials[part], own)
    return states[:-1]


@kernel
def _pass_up(
    tree: LatentTree, bins: Int32s, kept: Bools, below: Float32s, scratch: Float32s
) -> Bools:
    """Puts in `below` how likely each state makes what is kept at or under it, up to a factor.

    Tells for each feature whether anything is kept there.
    """
    informed, n_states, count = kept.copy(), below.shape[1], bins.shape[1]
    for feature in range(len(kept)):
        likelihood, emission = below[feature], tree.emission[feature]
        if kept[feature]:
            for trial in range(count):
                emitted = emission[bins[feature, trial]]
                for state in range(n_states):
                    likelihood[state, trial] = emitted[state]
        else:
            likelihood.fill(1)
    message, total = scratch[0], scratch[1]
    for feature in tree.order[::-1]:
        parent = tree.parent[feature]
        if informed[feature] and parent != ROOT:
            informed[parent] = True
            total.fill(0)
            for state in range(n_states):
                _weighted_sum(tree.transition[feature, state], below[feature], message)
                line = below[parent, state]
                for trial in range(count):
                    line[trial] *= message[trial]
                    total[trial] += line[trial]
            for state in range(n_states):
                line = below[parent, state]
                for trial in range(count):
                    line[trial] /= total[trial]
    return informed


@inlined
def _weighted_sum(weights: Float32s, lines: Float32s, total: Float32s) -> None:
    total.fill(0)
    for k in range(0, len(weights), UNROLLED):
        a, b, c, d = weights[k], weights[k + 1], weights[k + 2], weights[k + 3]
        for t in range(len(total)):
            total[t] += (
                a * lines[k, t] + b * lines[k + 1, t] + c * lines[k + 2, t] + d * lines[k + 3, t]
            )


@kernel
def _draw_each(
    transition: Float32s,
    below: Float32s,
    parents: Int32s,
    key: np.uint64,
    trials: Ints,
    running: Float32s,
    states: Int32s,
) -> None:
    """Each trial has a likelihood of its own."""
    n_states, count = len(transition), len(trials)
    running[0].fill(0)
    for state in range(n_states):
        for t in range(count):
            weight = transition[np.uint32(parents[t]), state] * below[state, t]
            running[state + 1, t] = running[state, t] + weight
    for t in range(count):
        running[0, t] = uniform(key, trials[t]) * running[n_states, t]
    for state in range(1, n_states):
        for t in range(count):
            states[t] += np.int32(running[state, t] < running[0, t])


@kernel
def _draw_alike(
    transition: Float32s,
    below: Float32s,
    parents: Int32s,
    key: np.uint64,
    trials: Ints,
    states: Int32s,
) -> None:
    """All the trials have the same likelihood."""
    running = np.empty(transition.shape)
    for parent in range(len(running)):
        total = 0.0
        for state in range(len(running)):
            total += transition[parent, state] * below[state]
            running[parent, state] = total
    for t in range(len(trials)):
        states[t] = inverse(running, parents[t], uniform(key, trials[t]))


@inlined
def inverse(running: Floats, line: int, chance: float) -> int:
    """Inverse transform sampling: the first running sum of a row to exceed a share of the total."""
    at, low, size = np.uint64(line), np.uint64(0), np.uint64(running.shape[1])
    wanted, one = chance * running[at, size - np.uint64(1)], np.uint64(1)
    while size > one:  # No branch depends on the chance, so none is mispredicted.
        half = size >> one
        low += half * np.uint64(running[at, low + half - one] <= wanted)
        size -= half
    return np.int64(low)  # type: ignore[return-value]


@inlined
def stream(seed: int, feature: int, purpose: int) -> np.uint64:
    """The key of the random numbers for one feature and purpose."""
    return _splitmix(np.uint64(seed), 3 * feature + purpose)


@inlined
def uniform(key: np.uint64, trial: int) -> float:
    return float(np.int64(_splitmix(key, trial) >> np.uint64(11))) * 2.0**-53


@inlined
def _splitmix(seed: np.uint64, position: int) -> np.uint64:
    """An output of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = seed + np.uint64(position + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def learn(bins: Int32s, coarse: Int32s, n_states: int) -> LatentTree:
    """Fit a hidden Chow-Liu tree (Liu and Van den Broeck, NeurIPS 2021).

    `bins` and `coarse` have a row for each feature. `coarse` has no more bins than there are
    states.
    """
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
