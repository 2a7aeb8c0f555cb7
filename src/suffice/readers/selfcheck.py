"""Differential testing of a form against the model's own `predict`.

They are compared on the data, and on probes: rows on which a misreading would show, where the form
changes its class and where it claims not to.
"""

from __future__ import annotations

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar, cast

import joblib
import numpy as np

from suffice.errors import InputError, summary
from suffice.models.composite import Composite
from suffice.models.form import BlackBox, Form
from suffice.models.network import UNSURE, Network
from suffice.models.trees import Trees
from suffice.readers.cutoffs import Banded
from suffice.readers.interface import UnreadableError
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Clock
from suffice.schema.column import Column
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.table import Schema

_DATA_WALKS = 5_000_000
"""All the data is compared, unless its rows times the model's trees come to more."""
_LEAST_DATA_ROWS = 512
_STRICT_ROUNDS = 8
_CALLS_ON_ODD_VALUES = 32
_BESIDE_A_CUT = 16
_USUAL_SIZES = (1e-20, 1e20)

_REACHES = (38, 6, 0)
"""How far rows go beyond the data, in powers of ten times its range. At 0 they stay within it."""
_MOST_CELLS = 1_000_000
_ROWS_PER_VALUE = 8

_PROBE_ROWS, _IMAGES = 512, 64
_SMALL_COLUMN = 256
"""The most levels or whole numbers in a column that has every one of them tried."""
_MARGIN = 8
"""Whole numbers tried on each side of the data's, since the model may know more codes."""
_HALVINGS = 24
_SECTIONS = 8
"""A path is cut in several parts at once, since a call to a pipeline's curve is costly."""
_PATH_PRODUCTS = 500_000
_PRODUCTS_PER_CELL = 50
"""The cost of finding a value's piece, counted in multiplications."""

_F = TypeVar("_F", bound=Form)
OwnScore: TypeAlias = Callable[[Any], Floats]
"""From a table to the model's own number for each row."""
_OddValue = tuple[int, float]
"""A column, and a value that the data does not have in it."""


class SelfCheck:
    """Run once, when a model is read."""

    def __init__(
        self,
        form: Form,
        black_box: BlackBox,
        data: Floats,
        n_threads: int,
        score: OwnScore | None = None,
    ) -> None:
        """`score` is for a composite form, whose one score is then compared too."""
        self._form, self._score = form, score
        self._black_box, self._data, self._n_threads = black_box, data, n_threads
        self._columns = black_box.schema.columns
        self._probes = _probes(form, black_box.schema, data)

    def run(self, *, strict: bool = False) -> None:
        """Raise `UnreadableError` if the two differ, `InputError` if the model refuses the data.

        A `strict` check compares several times as many rows.
        """
        rounds = _STRICT_ROUNDS if strict else 1
        count = rounds * max(_LEAST_DATA_ROWS, _DATA_WALKS // self._probes.walks_per_row)
        if isinstance(self._probes, _ImageProbes):  # Nearly every image has some extreme pixel.
            rows = self._data[: rounds * _IMAGES]
        else:
            rows = _representatives(self._data, count)
        self._compare(rows, self._classes(rows), "of the data")
        # The rows from here on are ours, so what the library thinks of them is not for the user.
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            for _ in range(rounds):
                self._compare_probes(self._probes)

    def _compare_probes(self, probes: _Probes[Any]) -> None:
        critical = probes.critical().items()
        bases = np.vstack([self._compare_furthest(draw, which) for which, draw in critical])
        self._compare_furthest(partial(probes.at_every_value, bases), "with each small value")
        self._compare_furthest(probes.anywhere, "drawn from the whole domain")
        self._compare_odd_values(probes, bases)

    def _compare_furthest(self, draw: Callable[[int], Floats], which: str) -> Floats:
        """Compares rows drawn as far beyond the data as the model accepts, and returns them."""
        for reach in _REACHES:
            rows = draw(reach)
            try:
                self._compare_ours(rows, which)
            except InputError as error:
                refusal = error.__cause__ or error
            else:
                return rows
        raise UnreadableError(
            f"its predict refuses rows within the data's range ({summary(refusal)})"
        )

    def _compare_ours(self, rows: Floats, which: str) -> None:
        """Rows on which a network claims nothing are left out: the model may overflow on them."""
        ours = self._classes(rows)
        self._compare(rows[ours != UNSURE], ours[ours != UNSURE], which)

    def _classes(self, rows: Floats) -> Ints:
        if not len(rows):
            return np.empty(0, dtype=np.int64)
        return self._probes.classes(rows, self._n_threads)

    def _compare(self, rows: Floats, ours: Ints, which: str) -> None:
        Clock.now()  # A new category has the model read again, which a server may have to stop.
        differing = np.flatnonzero((ours != self._black_box.predict(rows)) & (ours != UNSURE))
        self._compare_scores(rows, which)
        if not len(differing):
            return
        # A forest on several threads sums its trees in any order, so its ties fall either way.
        with joblib.parallel_config(backend="sequential"):
            wrong = ours[differing] != self._black_box.predict(rows[differing])
        if wrong.any():
            raise UnreadableError(
                f"what was read differs from its own predict on {wrong.sum():,} of "
                f"{len(rows):,} rows {which}"
            )

    def _compare_scores(self, rows: Floats, which: str) -> None:
        """A member that was misread may move few rows across a cut, but moves every score."""
        if self._score is None or not isinstance(self._form, Composite) or not len(rows):
            return
        low, high = (end[:, 0] for end in self._form.ends(rows))
        own = self._score(self._black_box.schema.decode_for_model(rows))
        # Far out, a member that works in float32 overflows or gives 0.
        is_usual = (np.abs(own) > _USUAL_SIZES[0]) & (np.abs(own) < _USUAL_SIZES[1])
        if (wrong := is_usual & ((own < low) | (own > high))).any():
            raise UnreadableError(
                f"what was read differs from its own score on {wrong.sum():,} of {len(rows):,} "
                f"rows {which}"
            )

    def _compare_odd_values(self, probes: _Probes[Any], bases: Floats) -> None:
        """Values that the model refuses are isolated by halving, and left out."""
        odd = probes.odd_values()
        kinds = [
            [(j, value) for j, value in odd if is_kind(value)]
            for is_kind in (math.isfinite, math.isnan, math.isinf)
        ]
        most = max(1, _MOST_CELLS // (_ROWS_PER_VALUE * len(self._columns)))
        for values in kinds:
            batches = [values[:most]] if values else []
            for _ in range(_CALLS_ON_ODD_VALUES):
                if batches:
                    batches += self._halves_if_refused(partial(probes.some, bases), batches.pop())

    def _halves_if_refused(
        self, some_rows: Callable[[int], Floats], batch: list[_OddValue]
    ) -> list[list[_OddValue]]:
        positions, values = (np.repeat(part, _ROWS_PER_VALUE) for part in zip(*batch, strict=True))
        rows = some_rows(len(values))
        rows[np.arange(len(rows)), positions] = values
        try:
            self._compare(rows, self._classes(rows), "with unseen, missing or infinite values")
        except InputError as error:
            if len(batch) > 1:
                return [batch[len(batch) // 2 :], batch[: len(batch) // 2]]
            column = self._columns[positions[0]]
            if np.isfinite(values[0]):  # Every level is in the domain of exact questions.
                raise UnreadableError(
                    f"its predict refuses the category {column.value(values[0])!r} of column "
                    f"{column.name!r}"
                ) from error
        return []


class CutCheck:
    """The self-check of other cuts on the same model, cheap enough for every question.

    The model scores many rows once. Classes follow scores in order, so a cut that is lost or
    misplaced shows on the rows whose scores are nearest to it, or on the extremes.
    """

    def __init__(self, form: Form, model: Banded, schema: Schema, data: Floats) -> None:
        probes = _probes(form, schema, data)
        drawn = [_representatives(data, _LEAST_DATA_ROWS), *map(probes.anywhere, _REACHES)]
        rows, scores = [data[:0]], [np.empty(0)]
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            for some in drawn:
                # It may refuse rows beyond the data. On one thread, its sums have one order.
                with suppress(Exception), joblib.parallel_config(backend="sequential"):
                    scores.append(model._numbers(schema.decode_for_model(some)))
                    rows.append(some)
        found, first = np.unique(np.concatenate(scores), return_index=True)
        self._scores, self._rows = found[~np.isnan(found)], np.vstack(rows)[first[~np.isnan(found)]]

    def run(self, form: Form, cuts: Floats) -> None:
        """Raise `UnreadableError` if the form with these cuts differs from the model."""
        places = np.append(np.searchsorted(self._scores, cuts), [0, len(self._scores)])
        near = np.unique(places[:, None] + np.arange(-_BESIDE_A_CUT, _BESIDE_A_CUT))
        near = near[(near >= 0) & (near < len(self._scores))]
        hedges = isinstance(form, (Network, Composite))
        ours = (cast(Network, form).sure_classes if hedges else form.predict)(self._rows[near])
        if ((ours != np.searchsorted(cuts, self._scores[near])) & (ours != UNSURE)).any():
            raise UnreadableError("what was read differs from its own predict beside a cut")


def _representatives(data: Floats, count: int) -> Floats:
    """Evenly spread rows, with those that hold a column's extremes or first missing value."""
    if len(data) <= count:
        return data
    missing = np.isnan(data)
    present = np.where(missing, 0.0, data)
    spread = np.linspace(0, len(data) - 1, count).astype(np.int64)
    chosen = [spread, missing.argmax(axis=0), present.argmin(axis=0), present.argmax(axis=0)]
    return np.take(data, np.unique(np.concatenate(chosen)), axis=0)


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


class _Probes(ABC, Generic[_F]):
    """Draws the rows for the self-check of one form."""

    def __init__(self, form: _F, columns: Sequence[Column], data: Floats) -> None:
        self._form, self._columns, self._data = form, columns, data
        self._count = max(8, min(_PROBE_ROWS, _MOST_CELLS // len(columns)))
        self._rng = np.random.default_rng(0)

    @cached_property
    def _seen(self) -> list[_Seen]:
        return [_Seen.of(observed) for observed in self._data.T]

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
        most = max(
            self._count, min(_ROWS_PER_VALUE * _SMALL_COLUMN, _MOST_CELLS // len(self._columns))
        )
        lists = [self._every_value(j, reach) for j in range(len(self._columns))]
        rows = self.some(bases, min(most, _ROWS_PER_VALUE * sum(map(len, lists))))
        for j, values in enumerate(lists):
            chosen = self._rng.permutation(len(rows))[: _ROWS_PER_VALUE * len(values)]
            rows[chosen, j] = np.resize(self._rng.permutation(values), len(chosen))
        return rows

    def odd_values(self) -> list[_OddValue]:
        """Unseen levels, and the missing and infinite values that the form classifies."""
        parts, odd = self._n_parts(), []
        # If not all can be tried, those of the columns that the form cuts most finely come first.
        for j in np.argsort(-parts, kind="stable").tolist():
            column, values = self._columns[j], np.empty(0)
            if column.kind == "category":
                unseen = np.setdiff1d(np.arange(len(column.levels)), self._seen[j].finite)
                values = self._rng.permutation(unseen[self._takes(j, unseen)])[
                    : _SMALL_COLUMN + parts[j]
                ]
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
            return finite if len(finite) <= _SMALL_COLUMN else np.empty(0)
        if not (len(finite) and whole and finite[-1] - finite[0] < _SMALL_COLUMN):
            return np.empty(0)
        values = finite[0] + np.arange(-_MARGIN, finite[-1] - finite[0] + _MARGIN + 1)
        values = self._columns[position].floor(values)
        low, high = self._limits(position, reach)
        return values[(low <= values) & (values <= high) & self._takes(position, values)]

    def _limits(self, position: int, reach: int) -> tuple[float, float]:
        if not reach:
            return self._seen[position].finite[0], self._seen[position].finite[-1]
        return self._columns[position].float32_extent

    def _takes(self, position: int, values: Floats) -> Bools:
        accepted = self._form.accepted.get(position)
        return np.ones(len(values), np.bool_) if accepted is None else accepted.has_each(values)


class _ThresholdProbes(_Probes[_F]):
    @abstractmethod
    def _thresholds(self, position: int) -> Floats: ...

    def critical(self) -> dict[str, Callable[[int], Floats]]:
        return {"placed at its thresholds": self._at_thresholds}

    def _n_parts(self) -> Ints:
        return np.array([len(self._thresholds(j)) + 2 for j in range(len(self._columns))])

    def _not_finite(self, position: int) -> list[float]:
        column = self._columns[position]
        ends = [-np.inf, np.inf] if column.kind == "number" and column.digits is None else []
        return ends + [np.nan] * (column.holds(None) and position not in self._form.gapless)

    def _at_thresholds(self, reach: int) -> Floats:
        marks = _Marks([self._marks(j, reach) for j in range(len(self._columns))])
        places = self._mixed(marks)
        return marks.rows(np.vstack([places, self._across_boundary(marks, places)]))

    def _marks(self, position: int, reach: int) -> Floats:
        """The values either side of each threshold, and some of the data's, in order."""
        column, (values, finite, _) = self._columns[position], self._seen[position]
        if column.kind == "category" or not len(finite):
            return values
        tops = self._thresholds(position)
        sides = np.append(column.floor(tops), column.ceil(np.nextafter(tops, np.inf)))
        low, high = self._limits(position, reach)
        sides = sides[(low <= sides) & (sides <= high) & self._takes(position, sides)]
        return np.unique(np.concatenate([sides, finite[[0, -1]], values[np.isnan(values)]]))

    def _across_boundary(self, marks: _Marks, places: Ints) -> Ints:
        """Pairs of rows of different classes, bisected until only one threshold separates them."""
        labels = self.classes(marks.rows(places), 1)
        partners = self._rng.permutation(len(places))
        pairs = np.flatnonzero(labels != labels[partners])[: _PROBE_ROWS // 4]
        near, far = places[pairs], places[partners[pairs]]
        for _ in range(_HALVINGS):
            middle = (near + far + self._rng.integers(2, size=near.shape)) // 2
            same = (self.classes(marks.rows(middle), 1) == labels[pairs])[:, None]
            near, far = np.where(same, middle, near), np.where(same, far, middle)
        return np.vstack([near, far])


class _TreeProbes(_ThresholdProbes[Trees]):
    @property
    def walks_per_row(self) -> int:
        return self._form.n_trees

    def classes(self, rows: Floats, n_threads: int) -> Ints:
        return self._form.predict(rows, n_threads)

    def _thresholds(self, position: int) -> Floats:
        return self._form.breakpoints(position)


class _CompositeProbes(_ThresholdProbes[Composite]):
    @property
    def walks_per_row(self) -> int:
        """The model is asked for its score too."""
        return 2 * sum(trees.n_trees for trees in self._form.ensembles) + 1

    def classes(self, rows: Floats, n_threads: int) -> Ints:
        return self._form.sure_classes(rows)

    def _thresholds(self, position: int) -> Floats:
        tops = self._form.tops(position)
        return np.asarray(tops[np.abs(tops) < FLOAT32_MAX])


class _NetworkProbes(_Probes[Network]):
    _refinements = 11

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
        pairs = np.flatnonzero(apart)[: np.clip(_PATH_PRODUCTS // cost, 8, _PROBE_ROWS // 4)]
        starts, stops = np.append(pairs, partners[pairs]), np.append(partners[pairs], pairs)
        paths = _Interpolation(ends[starts], ends[stops], self._ranges(), self._rng)
        share = np.zeros(len(starts))
        for step in float(_SECTIONS) ** -np.arange(1, self._refinements + 1):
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


class _ImageProbes(_NetworkProbes):
    """All pixels have one range, and none is missing, so they are drawn together."""

    _refinements = 3

    def critical(self) -> dict[str, Callable[[int], Floats]]:
        return {"at its decision boundary": self._at_boundary}

    def anywhere(self, reach: int) -> Floats:
        rows = self.some(self._data, _IMAGES)
        noise = self._columns[0].floor(self._rng.uniform(rows.min(), rows.max(), rows.shape))
        return np.where(self._rng.random(rows.shape) < self._rng.random((_IMAGES, 1)), noise, rows)

    def at_every_value(self, bases: Floats, reach: int) -> Floats:
        return bases[:0]

    def odd_values(self) -> list[_OddValue]:
        return []


def _probes(form: Form, schema: Schema, data: Floats) -> _Probes[Any]:
    kind = _ImageProbes if schema.images and isinstance(form, Network) else _PROBES[type(form)]
    return kind(cast(Any, form), schema.columns, data)


_PROBES: dict[type[Form], type[_Probes[Any]]] = {
    Trees: _TreeProbes,
    Network: _NetworkProbes,
    Composite: _CompositeProbes,
}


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
