"""A joint distribution fitted to the data, from which features are redrawn given the kept ones."""

from __future__ import annotations

import hashlib
import math
import numbers
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from suffice.distributions.base import Distribution, FittedDistribution
from suffice.distributions.binning import Binning
from suffice.distributions.latent_tree import (
    BIN,
    ROOT,
    UNROLLED,
    VALUE,
    LatentTree,
    draw_states,
    inverse,
    learn,
    stream,
    uniform,
)
from suffice.errors import InputError, UnsupportedError
from suffice.models.grid import run_starts
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.jit import kernel
from suffice.runtime.memo import Recent
from suffice.runtime.threads import blocks
from suffice.schema.domain import Domain
from suffice.schema.features import Features

REVISION = 1
"""Saved with each reason. Any change to the fit needs a new one, or `verify` would be misled."""
MIN_ROWS, MAX_FEATURES = 50, 1000
_MAX_STATES, _MAX_BINS = 64, 1024
_USUAL_STATES, _USUAL_BINS = 24, 64
_WIDE, _STATES_IF_WIDE = 100, 12
_ROWS_PER_PAIR_OF_BINS = 8
_CELLS_PER_CALL = 200_000

_fits: Recent[LatentTree] = Recent(1)  # `verify` asks for the same one for each reason of a file.


class Conditional(Distribution):
    """Fits a joint distribution to the data, so that redrawn features follow the kept ones.

    It is a latent tree model: each feature has a hidden state, which depends on a neighbour's.

    Parameters
    ----------
    states
        The hidden states of each feature: a multiple of 4, up to 64. More can follow closer
        dependence, and take more rows and time. By default up to 24, by the size of the data.
    bins
        Into how many bins, up to 1,024, the values of a feature are sorted. Values in one bin say
        the same of the other features. By default up to 64, by the size of the data.
    """

    def __init__(self, *, states: int | None = None, bins: int | None = None) -> None:
        self._states = _checked("states", states, range(UNROLLED, _MAX_STATES + 1, UNROLLED))
        self._bins = _checked("bins", bins, range(2, _MAX_BINS + 1))

    def describe(self) -> dict[str, Any]:
        options = {"states": self._states, "bins": self._bins}
        return {"name": "conditional", **options, "revision": REVISION}

    def fitted(self, data: Floats, domain: Domain) -> FittedConditional:
        n_rows, features = len(data), domain.features
        if n_rows < MIN_ROWS:
            raise InputError(
                f"The conditional distribution needs at least {MIN_ROWS} rows to be fitted to, but "
                f"the data has {n_rows}. Pass more rows, or choose another distribution."
            )
        if len(features) > MAX_FEATURES:
            raise UnsupportedError(
                f"The conditional distribution takes at most {MAX_FEATURES:,} features, but there "
                f"are {len(features):,}. Put columns in groups, or choose another distribution."
            )
        usual = _STATES_IF_WIDE if len(features) > _WIDE else _USUAL_STATES
        states = self._states or min(UNROLLED * max(2, math.isqrt(n_rows) // 8), usual)
        fine = self._bins or min(max(math.isqrt(n_rows), 2 * states), _USUAL_BINS)
        coarse = min(max(3, math.isqrt(n_rows // _ROWS_PER_PAIR_OF_BINS)), states, fine)
        binnings, bins = _binned(data, domain, fine)
        coarse_bins = _binned(data, domain, coarse)[1]
        key = hashlib.sha256(np.stack([bins, coarse_bins]).data).digest(), bins.shape, states
        tree = _fits.get(key, lambda: learn(bins, coarse_bins, states))
        return FittedConditional(features, binnings, tree, Pool.of(data, features, bins))

    def __repr__(self) -> str:
        return f"Conditional(states={self._states}, bins={self._bins})"


class Pool(NamedTuple):
    """The values of the data by bin. All those of a bin are equally likely."""

    values: NDArray[Any]
    """(columns, rows), each column in the order of its feature's bins."""
    starts: Ints
    """(features, bins). Where each bin starts, and then where the last ends."""
    owner: Ints
    """The feature of each column."""

    @classmethod
    def of(cls, data: Floats, features: Features, bins: Int32s) -> Pool:
        values, size = np.empty(data.shape[::-1]), bins.max() + 1
        for columns, own in zip(features.columns, bins, strict=True):
            values[list(columns)] = data[:, columns][np.argsort(own, kind="stable")].T
        starts = np.array([run_starts(np.bincount(own, minlength=size)) for own in bins])
        return cls(values, starts, features.of_column)


class FittedConditional(FittedDistribution):
    monotone = True

    def __init__(
        self, features: Features, binnings: list[Binning], tree: LatentTree, pool: Pool
    ) -> None:
        super().__init__(features)
        self._binnings, self.tree, self.pool = binnings, tree, pool

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self.redraw(np.empty((count, len(self.pool.owner))), (), rng)

    def redraw(self, rows: Floats, kept: Iterable[int], rng: np.random.Generator) -> Floats:
        redrawn, seed = np.array(rows, np.float64, order="C"), seed_from(rng)
        is_kept = np.isin(np.arange(len(self.features)), list(kept))
        bins = self.bins_of(rows, np.flatnonzero(is_kept).tolist())
        for part in blocks(len(rows), _CELLS_PER_CALL // len(is_kept)):
            trials, own = np.arange(part.start, part.stop), np.ascontiguousarray(bins[:, part])
            states = draw_states(self.tree, own, is_kept, seed, trials)
            draw_values(self.tree, self.pool, states, is_kept, seed, trials, redrawn[part])
        return redrawn

    def redraw_each(self, row: Floats, kept: Bools, seed: int, trials: Ints) -> Floats:
        """One row, redrawn for each line of `kept`. Lines with the same trial share their luck."""
        everything = np.ones(len(self.features), dtype=np.bool_)
        silent = self.tree.emission.shape[1] - 1  # A bin that is never drawn, so it tells nothing.
        own = self.bins_of(row[None], np.flatnonzero(kept.any(axis=0)).tolist())
        bins = np.where(kept.T, own, silent).astype(np.int32, order="C")
        states = draw_states(self.tree, bins, everything, seed, trials)
        redrawn = np.empty((len(kept), len(row)))
        draw_values(self.tree, self.pool, states, ~everything, seed, trials, redrawn)
        return np.where(kept[:, self.pool.owner], row, redrawn)

    def bins_of(self, rows: Floats, features: Iterable[int]) -> Int32s:
        """A line for each feature, left at 0 for those not listed."""
        bins = np.zeros((len(self.features), len(rows)), dtype=np.int32)
        for feature in features:
            bins[feature] = self._binnings[feature](rows[:, self.features.columns[feature]])
        return bins

    def informative(self, columns: Bools) -> frozenset[int]:
        """The features that share a tree with one of these columns."""
        root = np.arange(len(self.features))
        for feature in self.tree.order[self.tree.parent[self.tree.order] != ROOT]:
            root[feature] = root[self.tree.parent[feature]]
        return frozenset(np.flatnonzero(np.isin(root, root[self.pool.owner[columns]])).tolist())


def seed_from(rng: np.random.Generator) -> int:
    return int(rng.integers(2**62))


@kernel
def draw_values(
    tree: LatentTree,
    pool: Pool,
    states: Int32s,
    kept: Bools,
    seed: int,
    trials: Ints,
    rows: NDArray[Any],
) -> Int32s:
    """Overwrites the features of `rows` that are not kept, and gives the bins that they fell in."""
    bins = np.zeros_like(states)
    for column, feature in enumerate(pool.owner):
        if kept[feature]:
            continue
        # The columns of a group share their random numbers, and so a row of the data.
        bin_key, value_key = stream(seed, feature, BIN), stream(seed, feature, VALUE)
        running, starts, values = (
            tree.bins_up_to[feature],
            pool.starts[feature],
            pool.values[column],
        )
        for t in range(len(trials)):
            bins[feature, t] = inverse(running, states[feature, t], uniform(bin_key, trials[t]))
        for t in range(len(trials)):
            start, end = starts[bins[feature, t]], starts[bins[feature, t] + 1]
            rows[t, column] = values[start + int(uniform(value_key, trials[t]) * (end - start))]
    return bins


def _binned(data: Floats, domain: Domain, most: int) -> tuple[list[Binning], Int32s]:
    """The binning of each feature, and a line of bins for each."""
    binnings, bins = [], np.empty((len(domain.features), len(data)), dtype=np.int32)
    for feature, columns in enumerate(domain.features.columns):
        values = data[:, columns]
        ordered = [domain.schema.columns[column].kind != "category" for column in columns]
        binnings.append(Binning(values, ordered, most))
        bins[feature] = binnings[-1](values)
    return binnings, bins


def _checked(name: str, given: Any, allowed: range) -> int | None:
    if given is not None and not (isinstance(given, numbers.Integral) and int(given) in allowed):
        kind = "whole number" if allowed.step == 1 else f"multiple of {allowed.step}"
        raise InputError(
            f"{name} is {given!r}. Give a {kind} from {allowed[0]} to {allowed[-1]:,}, or None."
        )
    return None if given is None else int(given)
