"""Rows on which a misreading would show: where the form changes, and where it claims not to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from suffice.models.form import Form
from suffice.models.network import UNSURE, Network
from suffice.models.trees import Trees
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.column import Column, MisfitError
from suffice.schema.floats import FLOAT32_MAX

REACHES = (38, 6, 0)
"""How far rows go beyond the data, in powers of ten times its range. At 0 they stay within it."""
MOST_CELLS = 1_000_000
ROWS_PER_VALUE = 8

_ROWS = 512
_SMALL = 256
"""The most levels or whole numbers in a column that has every one of them tried."""
_MARGIN = 8
"""Whole numbers tried on each side of the data's, since the model may know more codes."""
_HALVINGS = 24
_SECTIONS, _REFINEMENTS = 8, 11
"""A path is cut in several parts at once, since a call to a pipeline's curve is costly."""
_PATH_PRODUCTS = 500_000
_PRODUCTS_PER_CELL = 50
"""What finding a value's piece costs, beside multiplying by the weights."""

F = TypeVar("F", bound=Form)
OddValue = tuple[int, float]
"""A column, and a value that the data does not have in it."""


class _Seen(NamedTuple):
    """What the data holds in a column."""

    values: Floats
    """Distinct and in order."""
    finite: Floats
    whole: bool

    @classmethod
    def of(cls, observed: Floats) -> _Seen:
        values = np.unique(observed)
        finite = values[np.isfinite(values)]
        return cls(values, finite, bool((finite == np.floor(finite)).all()))


class Probes(ABC, Generic[F]):
    def __init__(self, form: F, columns: Sequence[Column], data: Floats) -> None:
        self._form, self._columns, self._data = form, columns, data
        self._seen = [_Seen.of(observed) for observed in data.T]
        self._count = max(8, min(_ROWS, MOST_CELLS // len(columns)))
        self._rng = np.random.default_rng(0)

    @property
    def walks_per_row(self) -> int:
        return 1

    @abstractmethod
    def classes(self, rows: Floats, n_threads: int) -> Ints:
        """What the form claims of each row by itself, or `UNSURE`."""

    @abstractmethod
    def critical(self) -> dict[str, Callable[[int], Floats]]:
        """Ways to draw rows where the form changes, by their description."""

    @abstractmethod
    def _n_parts(self) -> Ints:
        """Into how many parts the form cuts each column."""

    def some(self, rows: Floats, count: int) -> Floats:
        return rows[self._rng.integers(len(rows), size=count)]

    def anywhere(self, reach: int) -> Floats:
        """Rows of the data with a few or all of their numbers redrawn, whatever the form says."""
        rows = self.some(self._data, self._count)
        redrawn = self._rng.random(rows.shape) < self._rng.random((len(rows), 1))
        for j, (column, seen) in enumerate(zip(self._columns, self._seen, strict=True)):
            if column.kind != "category" and len(seen.finite):
                values = column.floor(self._numbers(j, reach))
                chosen = redrawn[:, j] & self._takes(j, values)
                rows[chosen, j] = values[chosen]
        return rows

    def at_every_value(self, bases: Floats, reach: int) -> Floats:
        """Some of `bases`, with each level and whole number of the small columns put in a few."""
        most = max(self._count, min(ROWS_PER_VALUE * _SMALL, MOST_CELLS // len(self._columns)))
        lists = [self._every_value(j, reach) for j in range(len(self._columns))]
        rows = self.some(bases, min(most, ROWS_PER_VALUE * sum(map(len, lists))))
        for j, values in enumerate(lists):
            chosen = self._rng.permutation(len(rows))[: ROWS_PER_VALUE * len(values)]
            rows[chosen, j] = np.resize(self._rng.permutation(values), len(chosen))
        return rows

    def odd_values(self) -> list[OddValue]:
        """Unseen levels, and the missing and infinite values on which the form has a say."""
        parts, odd = self._n_parts(), []
        # If not all can be tried, those of the columns that the form cuts most finely come first.
        for j in np.argsort(-parts, kind="stable").tolist():
            column, values = self._columns[j], np.empty(0)
            if column.kind == "category":
                unseen = np.setdiff1d(np.arange(len(column.levels)), self._seen[j].finite)
                values = self._rng.permutation(unseen[self._takes(j, unseen)])[: _SMALL + parts[j]]
            values = np.append(values, self._not_finite(j))
            odd += [(j, value) for value in values[self._takes(j, values)].tolist()]
        return odd

    def _not_finite(self, position: int) -> list[float]:
        return []

    def _mixed(self, marks: _Marks) -> Ints:
        """The places of rows of the data, and of random rows."""
        near_data = marks.next_to(self.some(self._data, self._count))
        return np.vstack([near_data, self._rng.integers(marks.counts, size=near_data.shape)])

    def _numbers(self, position: int, reach: int) -> Floats:
        """Half lie in the data's range; the rest are of every magnitude, with some zeros."""
        low, high = np.clip(self._seen[position].finite[[0, -1]], -FLOAT32_MAX, FLOAT32_MAX)
        kind, along, power, sign = self._rng.random((4, self._count))
        within = low + along * (high - low)
        away = np.sign(sign - 0.5) * (high - low or 1.0) * 10.0 ** ((reach + 1) * power**2 - 1)
        values = np.select([kind < 0.5, kind < 0.95], [within, within + away], 0.0)
        return np.asarray(np.clip(values, *self._limits(position, reach)))

    def _every_value(self, position: int, reach: int) -> Floats:
        """Nothing, unless the column is small. Floats count too, as they may be codes."""
        _, finite, whole = self._seen[position]
        if self._columns[position].kind == "category":
            return finite if len(finite) <= _SMALL else np.empty(0)
        if not (len(finite) and whole and finite[-1] - finite[0] < _SMALL):
            return np.empty(0)
        values = finite[0] + np.arange(-_MARGIN, finite[-1] - finite[0] + _MARGIN + 1)
        values = self._columns[position].floor(values)
        low, high = self._limits(position, reach)
        return values[(low <= values) & (values <= high) & self._takes(position, values)]

    def _limits(self, position: int, reach: int) -> tuple[float, float]:
        if not reach:
            return self._seen[position].finite[0], self._seen[position].finite[-1]
        low, high = self._columns[position].extent
        return max(low, -FLOAT32_MAX), min(high, FLOAT32_MAX)

    def _takes(self, position: int, values: Floats) -> Bools:
        accepted = self._form.accepted.get(position)
        return np.ones(len(values), np.bool_) if accepted is None else accepted.has_each(values)


class _TreeProbes(Probes[Trees]):
    @property
    def walks_per_row(self) -> int:
        return self._form.n_trees

    def classes(self, rows: Floats, n_threads: int) -> Ints:
        return self._form.predict(rows, n_threads)

    def critical(self) -> dict[str, Callable[[int], Floats]]:
        return {"placed at its thresholds": self._at_thresholds}

    def _n_parts(self) -> Ints:
        return self._form.grid.sizes.astype(np.int64)

    def _not_finite(self, position: int) -> list[float]:
        column = self._columns[position]
        ends = [-np.inf, np.inf] if column.kind == "number" and column.digits is None else []
        return ends + [np.nan] * (_holds_missing(column) and position not in self._form.gapless)

    def _at_thresholds(self, reach: int) -> Floats:
        marks = _Marks([self._marks(j, reach) for j in range(len(self._columns))])
        places = self._mixed(marks)
        return marks.rows(np.vstack([places, self._close_calls(marks, places)]))

    def _marks(self, position: int, reach: int) -> Floats:
        """The values either side of each threshold, and some of the data's, in order."""
        column, (values, finite, _) = self._columns[position], self._seen[position]
        if column.kind == "category" or not len(finite):
            return values
        tops = self._form.breakpoints(position)
        sides = np.append(column.floor(tops), column.ceil(np.nextafter(tops, np.inf)))
        low, high = self._limits(position, reach)
        sides = sides[(low <= sides) & (sides <= high) & self._takes(position, sides)]
        return np.unique(np.concatenate([sides, finite[[0, -1]], values[np.isnan(values)]]))

    def _close_calls(self, marks: _Marks, places: Ints) -> Ints:
        """Pairs of rows of different classes, drawn together until one threshold parts them."""
        labels = self._form.predict(marks.rows(places))
        partners = self._rng.permutation(len(places))
        pairs = np.flatnonzero(labels != labels[partners])[: _ROWS // 4]
        near, far = places[pairs], places[partners[pairs]]
        for _ in range(_HALVINGS):
            middle = (near + far + self._rng.integers(2, size=near.shape)) // 2
            same = (self._form.predict(marks.rows(middle)) == labels[pairs])[:, None]
            near, far = np.where(same, middle, near), np.where(same, far, middle)
        return np.vstack([near, far])


class _NetworkProbes(Probes[Network]):
    def classes(self, rows: Floats, n_threads: int) -> Ints:
        return self._form.sure_classes(rows)

    def critical(self) -> dict[str, Callable[[int], Floats]]:
        return {
            "mixed from the data": self._from_data,
            "at its decision boundary": self._at_boundary,
        }

    def _n_parts(self) -> Ints:
        return np.diff(self._form.first.first_piece)

    def _from_data(self, reach: int) -> Floats:
        marks = _Marks([v[~np.isinf(v)] if len(finite) else v for v, finite, _ in self._seen])
        return marks.rows(self._mixed(marks))

    def _at_boundary(self, reach: int) -> Floats:
        """Rows on each side of the decision boundary, as near as the network is sure of them."""
        network, ends = self._form, self.anywhere(min(reach, 1))
        labels, partners = network.sure_classes(ends), self._rng.permutation(len(ends))
        apart = (labels != labels[partners]) & (labels != UNSURE) & (labels[partners] != UNSURE)
        cost = network.first.offset.size + sum(layer.weights.size for layer in network.layers)
        cost += _PRODUCTS_PER_CELL * len(self._columns)
        pairs = np.flatnonzero(apart)[: np.clip(_PATH_PRODUCTS // cost, 8, _ROWS // 4)]
        starts, stops = np.append(pairs, partners[pairs]), np.append(partners[pairs], pairs)
        paths = _Interpolation(ends[starts], ends[stops], self._ranges(), self._rng)
        share = np.zeros(len(starts))
        for step in float(_SECTIONS) ** -np.arange(1, _REFINEMENTS + 1):
            rows = paths.at(share + step * np.arange(1, _SECTIONS)[:, None])
            classes = network.sure_classes(rows.reshape(-1, len(self._columns)))
            same = classes.reshape(rows.shape[:2]) == labels[starts]
            share += step * same.cumprod(axis=0).sum(axis=0)
        return paths.at(share)

    def _ranges(self) -> dict[int, Column]:
        """The columns that take every number between two that they take."""
        gapped = {j for j, values in self._form.accepted.items() if len(values.spans) > 1}
        return {
            j: column
            for j, column in enumerate(self._columns)
            if column.kind in ("number", "integer") and j not in gapped
        }


PROBES: dict[type[Form], type[Probes[Any]]] = {Trees: _TreeProbes, Network: _NetworkProbes}


class _Marks:
    """A sorted list of values for each column. A *place* is a position in such a list."""

    def __init__(self, lists: Sequence[Floats]) -> None:
        self._lists, self._values = lists, np.concatenate(lists)
        self.counts = np.array([len(values) for values in lists])
        self._starts = np.cumsum(self.counts) - self.counts

    def next_to(self, rows: Floats) -> Ints:
        places = [np.searchsorted(*pair) for pair in zip(self._lists, rows.T, strict=True)]
        return np.asarray(np.minimum(np.column_stack(places), self.counts - 1))

    def rows(self, places: Ints) -> Floats:
        return np.asarray(self._values[self._starts + places])


class _Interpolation:
    """From rows to others. Numbers in `ranges` move evenly; the rest switch at a random point."""

    def __init__(
        self, starts: Floats, stops: Floats, ranges: dict[int, Column], rng: np.random.Generator
    ) -> None:
        self._starts, self._stops, self._switch = starts, stops, rng.random(starts.shape)
        self._ranges = ranges
        self._alike: dict[np.dtype[np.generic], list[int]] = {}
        for position, column in ranges.items():
            self._alike.setdefault(column.storage, []).append(position)

    def at(self, share: Floats) -> Floats:
        """The last axis of `share` runs over the paths."""
        rows = np.where(share[..., None] <= self._switch, self._starts, self._stops)
        between = self._starts + share[..., None] * (self._stops - self._starts)
        for positions in self._alike.values():
            moved = self._ranges[positions[0]].floor(between[..., positions])
            rows[..., positions] = np.where(np.isfinite(moved), moved, rows[..., positions])
        return rows


def _holds_missing(column: Column) -> bool:
    try:
        column.code(None)
    except MisfitError:
        return False
    return True
