"""Compares a form with the model's own `predict`, on the data and where a misreading would show."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import joblib
import numpy as np

from suffice.errors import InputError, summary
from suffice.models.form import BlackBox
from suffice.models.network import UNSURE, Network
from suffice.models.trees import Trees
from suffice.readers.interface import UnreadableError
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.column import Column, MisfitError
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.valueset import ValueSet

_DATA_WALKS = 5_000_000
"""All the data is compared, unless its rows times the model's trees come to more."""
_PROBES = 512
_PROBED_CELLS = 1_000_000
_HALVINGS = 24
_ROWS_PER_ODD_VALUE = 8
_CALLS_ON_ODD_VALUES = 32

OddValue = tuple[int, float]
"""A column, and a value that the data does not have in it."""


class SelfCheck:
    def __init__(self, form: Trees | Network, black_box: BlackBox, n_threads: int) -> None:
        self._form, self._black_box, self._n_threads = form, black_box, n_threads
        self._columns = black_box.schema.columns
        self._rng = np.random.default_rng(0)

    def run(self, data: Floats) -> None:
        """Raise `UnreadableError` if the two differ, `InputError` if the model refuses the data."""
        walks = self._form.n_trees if isinstance(self._form, Trees) else 1
        self._compare(_representatives(data, max(_PROBES, _DATA_WALKS // walks)), "of the data")
        # The rows from here on are ours, so what the library thinks of them is not for the user.
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            probes = self._compare_probes(data)
            self._compare_odd_values(probes, self._odd_values(data))

    def _compare(self, rows: Floats, which: str) -> None:
        theirs = self._black_box.predict(rows)
        if isinstance(self._form, Network):
            ours = self._form.sure_classes(rows)
        else:
            ours = self._form.predict(rows, self._n_threads)
        differing = np.flatnonzero((ours != theirs) & (ours != UNSURE))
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

    def _compare_probes(self, data: Floats) -> Floats:
        """Tries thresholds beyond the data's range too, unless the model refuses such values."""
        refusal: BaseException | None = None
        for within_data in (False, True):
            probes = self._probes(data, within_data)
            try:
                self._compare(probes, "placed at its thresholds")
            except InputError as error:
                refusal = error.__cause__ or error
            else:
                return probes
        assert refusal is not None
        raise UnreadableError(
            f"its predict refuses rows within the data's range ({summary(refusal)})"
        )

    def _probes(self, data: Floats, within_data: bool) -> Floats:
        """Rows with every value at a mark: rows of the data, random rows, and close calls."""
        count = max(8, min(_PROBES, _PROBED_CELLS // len(self._columns)))
        marks = _Marks([self._marks(j, values, within_data) for j, values in enumerate(data.T)])
        near_data = marks.next_to(data[self._rng.integers(len(data), size=count)])
        anywhere = self._rng.integers(marks.counts, size=near_data.shape)
        places = np.vstack([near_data, anywhere])
        if isinstance(self._form, Trees):
            places = np.vstack([places, self._close_calls(marks, places)])
        return marks.rows(places)

    def _marks(self, position: int, observed: Floats, within_data: bool) -> Floats:
        """The values either side of each threshold, and some of the data's, in order."""
        column, finite = self._columns[position], observed[np.isfinite(observed)]
        gap = [np.nan] if np.isnan(observed).any() else []
        if column.kind == "category" or not len(finite):
            return np.unique(observed)
        if not isinstance(self._form, Trees):
            return np.unique(np.append(self._rng.choice(finite, _PROBES), gap))
        tops = self._form.grid.tops[position][:-1]
        sides = np.append(column.floor(tops), column.ceil(np.nextafter(tops, np.inf)))
        low, high = max(column.extent[0], -FLOAT32_MAX), min(column.extent[1], FLOAT32_MAX)
        if within_data:
            low, high = finite.min(), finite.max()
        sides = sides[(low <= sides) & (sides <= high) & self._takes(position, sides)]
        return np.unique(np.concatenate([sides, [finite.min(), finite.max()], gap]))

    def _close_calls(self, marks: _Marks, places: Ints) -> Ints:
        """Pairs of rows of different classes, drawn together until one threshold parts them."""
        labels = self._form.predict(marks.rows(places))
        partners = self._rng.permutation(len(places))
        pairs = np.flatnonzero(labels != labels[partners])[: _PROBES // 4]
        near, far = places[pairs], places[partners[pairs]]
        for _ in range(_HALVINGS):
            middle = (near + far + self._rng.integers(2, size=near.shape)) // 2
            same = (self._form.predict(marks.rows(middle)) == labels[pairs])[:, None]
            near, far = np.where(same, middle, near), np.where(same, far, middle)
        return np.vstack([near, far])

    def _odd_values(self, data: Floats) -> list[OddValue]:
        """Unseen levels and, for trees, which take any row, missing and infinite values."""
        odd: list[OddValue] = []
        for position, (column, observed) in enumerate(zip(self._columns, data.T, strict=True)):
            if column.kind == "category":
                unseen = np.setdiff1d(np.arange(len(column.levels), dtype=np.float64), observed)
                odd += [(position, code) for code in unseen.tolist()]
        if isinstance(self._form, Trees):
            tested = np.flatnonzero(self._form.grid.sizes > 2).tolist()
            odd += [(j, np.nan) for j in tested if _holds_missing(self._columns[j])]
            numbers = [j for j in tested if self._columns[j].kind == "number"]
            odd += [(j, end) for j in numbers for end in (-np.inf, np.inf)]
        return [(j, value) for j, value in odd if self._takes(j, np.array([value]))[0]]

    def _takes(self, position: int, values: Floats) -> Bools:
        return self._form.accepted.get(position, ~ValueSet()).has_each(values)

    def _compare_odd_values(self, probes: Floats, odd: list[OddValue]) -> None:
        """Values that the model refuses are isolated by halving, and left out."""
        kinds = [
            [(j, value) for j, value in odd if is_kind(value)]
            for is_kind in (np.isfinite, np.isnan, np.isinf)
        ]
        most = max(1, _PROBED_CELLS // (_ROWS_PER_ODD_VALUE * len(self._columns)))
        for values in kinds:
            batches = [values[:most]] if values else []
            for _ in range(_CALLS_ON_ODD_VALUES):
                if batches:
                    batches += self._halves_if_refused(probes, batches.pop())

    def _halves_if_refused(self, probes: Floats, batch: list[OddValue]) -> list[list[OddValue]]:
        positions, values = (
            np.repeat(part, _ROWS_PER_ODD_VALUE) for part in zip(*batch, strict=True)
        )
        rows = probes[self._rng.integers(len(probes), size=len(values))]
        rows[np.arange(len(rows)), positions] = values
        try:
            self._compare(rows, "with unseen, missing or infinite values")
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


def _representatives(data: Floats, count: int) -> Floats:
    """Evenly spread rows, with those that hold a column's extremes or first missing value."""
    if len(data) <= count:
        return data
    missing = np.isnan(data)
    present = np.where(missing, 0.0, data)
    spread = np.linspace(0, len(data) - 1, count).astype(np.int64)
    chosen = [spread, missing.argmax(axis=0), present.argmin(axis=0), present.argmax(axis=0)]
    return np.take(data, np.unique(np.concatenate(chosen)), axis=0)


def _holds_missing(column: Column) -> bool:
    try:
        column.code(None)
    except MisfitError:
        return False
    return True
