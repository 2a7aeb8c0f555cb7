"""Looks for a near row of another class by predictions alone. It proves nothing."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from suffice.errors import TimeLimitError
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain, distinct_rows
from suffice.schema.steps import on_steps, snapped

_TRIALS, _CELLS_PER_ROUND, _LEAST_TRIALS = 2048, 400_000, 64
_STARTING_ROUNDS, _STARTS = 8, 3
_PATIENCE, _LEAST_GAIN = 4, 1e-3
_AT_AN_END = 0.3
"""How often a random number is put at an end of its range, where it often does the most."""


class SampledRecourse:
    """Starts from real rows and random changes, and moves the best of them towards the row."""

    def __init__(
        self,
        passes: Callable[[Floats], Bools],
        domain: Domain,
        distance: Distance,
        rng: np.random.Generator,
    ) -> None:
        """`passes` tells which rows have the outcome, and raises when time is up."""
        self._passes, self._domain, self._distance, self._rng = passes, domain, distance, rng
        self._row, self._owner = distance.row, domain.features.of_column
        self._free = np.array(domain.sizes) > 1
        self._count = max(_LEAST_TRIALS, min(_TRIALS, _CELLS_PER_ROUND // len(self._row)))
        self._found: list[Floats] = []

    def run(self, real: Floats) -> Floats | None:
        """`real` are rows of the data that have the outcome."""
        with suppress(TimeLimitError):
            for _ in range(_STARTING_ROUNDS):
                starts = self._passing(self._starts(real), math.inf)
                _, first = np.unique(self._changed(starts), axis=0, return_index=True)
                for start in starts[np.sort(first)[:_STARTS]]:
                    self._descend(start)
                if self._found:
                    break
        return min(self._found, key=self._distance.of, default=None)

    def _starts(self, real: Floats) -> Floats:
        """The row with a few features, or many, taken from real rows and from random ones."""
        sources = self._random_rows()
        if len(real):
            drawn = real[self._rng.integers(len(real), size=len(sources[::2]))]
            sources[::2] = on_steps(self._domain.schema, drawn)
        most = min(self._free.sum(), self._distance.size or math.inf)
        sizes = np.floor((most + 1) ** self._rng.random(self._count))
        return self._spliced(self._row, sources, self._some(self._free, sizes))

    def _descend(self, point: Floats) -> None:
        idle = 0
        while idle < _PATIENCE:
            length = self._distance.of(point)
            nearer = self._passing(self._neighbours(point), length)
            point = nearer[0] if len(nearer) else point
            idle = idle + 1 if self._distance.of(point) >= length * (1 - _LEAST_GAIN) else 0

    def _neighbours(self, point: Floats) -> Floats:
        """Some changes are undone, wholly or in part; half of the time another feature moves."""
        rng, shape = self._rng, (self._count, 1)
        undone = np.where(rng.random(shape) < 0.3, 1.0, rng.random(shape) ** 3)
        few = rng.geometric(0.6, self._count)
        back = self._some(self._changed(point[None])[0], few)
        rows = self._spliced(point, self._between(point, self._row, undone), back)
        onwards = self._between(point, self._random_rows(), rng.random(shape) ** 2)
        return self._spliced(
            rows, onwards, self._some(self._free, rng.integers(2, size=self._count))
        )

    def _passing(self, rows: Floats, below: float) -> Floats:
        """Those that are allowed, nearer than `below` and have the outcome, the nearest first."""
        distance = self._distance
        fits = (distance.terms(rows).sum(axis=1) < below) & self._domain.can_occur(rows)
        fits &= self._changed(rows).sum(axis=1) <= (distance.size or math.inf)
        rows = distinct_rows(rows[fits])
        rows = rows[self._passes(rows)] if len(rows) else rows
        rows = rows[np.argsort(distance.terms(rows).sum(axis=1), kind="stable")]
        self._found += list(rows[:1].copy())
        return rows

    def _changed(self, rows: Floats) -> Bools:
        """By row and feature."""
        changed = np.zeros((len(rows), len(self._free)), dtype=np.bool_)
        which, columns = np.nonzero(self._distance.changed(rows))
        changed[which, self._owner[columns]] = True
        return changed

    def _some(self, among: Bools, sizes: Floats | Ints) -> Bools:
        """For each trial, so many of these features."""
        ranks = (self._rng.random((self._count, len(among))) + ~among).argsort().argsort()
        return np.asarray((ranks < sizes[:, None]) & among)

    def _spliced(self, rows: Floats, sources: Floats, taken: Bools) -> Floats:
        """With the `taken` features from `sources`, where the domain has those values."""
        for feature in np.flatnonzero(taken.any(axis=0)).tolist():
            taken[:, feature] &= self._domain.has_each(feature, sources)
        return np.where(taken[:, self._owner], sources, rows)

    def _between(self, start: Floats, end: Floats, share: Floats) -> Floats:
        """Numbers go that share of the way. Other values go all of it."""
        rows = np.broadcast_to(end, (self._count, len(start))).copy()
        for feature, (at, *others) in enumerate(self._domain.features.columns):
            column = self._domain.schema.columns[at]
            if self._free[feature] and not others and column.numeric:
                moved = snapped(column, start[at] + share[:, 0] * (rows[:, at] - start[at]))
                rows[:, at] = np.where((share[:, 0] == 1) | np.isnan(moved), rows[:, at], moved)
        return rows

    def _random_rows(self) -> Floats:
        domain, rng, rows = self._domain, self._rng, np.tile(self._row, (self._count, 1))
        for feature in np.flatnonzero(self._free).tolist():
            at, *others = columns = list(domain.features.columns[feature])
            if others or not (column := domain.schema.columns[at]).numeric:
                rows[:, columns] = rng.choice(domain.values(feature), self._count)
            else:
                lows, highs = rng.choice(domain.box[at].spans, self._count).T
                place = rng.uniform(-_AT_AN_END / 2, 1 + _AT_AN_END / 2, self._count)
                rows[:, at] = np.clip(snapped(column, lows + place * (highs - lows)), lows, highs)
        return rows
