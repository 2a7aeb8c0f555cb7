"""The data cut into bins for the search for rules, and the way from bins back to conditions.

Cuts and listed levels come from the searched rows alone, so a rule owes nothing to the others.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from suffice.context.context import Context
from suffice.context.holdout import repeat_notes, searched_rows
from suffice.errors import InputError
from suffice.results.condition import ONE_HOT, Condition
from suffice.runtime.arrays import Bools, Floats, Ints, Words
from suffice.runtime.bitsets import packed
from suffice.schema.column import Column
from suffice.schema.dummies import is_one_hot
from suffice.search.boxes import BinnedRows

_MOST_BINS = 48
_MOST_LEVELS = 128
_FEW_COMBINATIONS = 32
_SHORT_LIST = 4
_ENOUGH_ROWS = 4000
_MOST_SPLICED = 12
"""For each real row."""
_SWAPPED = 0.7
_STREAM = 0x73706C69
_DIGITS = 5
"""A longer fraction would be printed rounded, and so otherwise than it is tested."""


class BinnedAxis(ABC):
    """`kept` tells which bins a condition keeps, and `row` is the explained row, if any."""

    feature: int
    n_bins: int
    ordered: bool
    bins: NDArray[np.uint8]
    """Of each row of the data."""

    @abstractmethod
    def own_bin(self, row: Floats) -> int: ...

    @abstractmethod
    def condition(self, name: str, kept: Bools, row: Floats | None) -> Condition: ...

    def meets(self, kept: Bools, row: Floats | None) -> Words:
        """The data's rows that meet the condition."""
        return np.asarray(np.bitwise_or.reduce(self._members[kept[: self.n_bins]]))

    @cached_property
    def _members(self) -> Words:
        return np.array([packed(self.bins == place) for place in range(self.n_bins)])


class NumberBins(BinnedAxis):
    """Bin `i` holds `cuts[i - 1] < x <= cuts[i]`, and the last one missing values."""

    ordered = True

    def __init__(self, context: Context, position: int, searched: Bools) -> None:
        self.feature = int(context.features.of_column[position])
        self._position, self._column = position, context.schema.columns[position]
        values = np.ascontiguousarray(context.data[:, position])
        cuts = _short_cuts(values[searched])
        with np.errstate(over="ignore"):
            stored = cuts.astype(self._column.storage) if self._column.is_narrow else cuts
        self._cuts = np.unique(self._column.floor(stored))
        self.n_bins = len(self._cuts) + 2
        self.bins = self._cuts.searchsorted(values).astype(np.uint8)
        self.bins[np.isnan(values)] = self.n_bins - 1

    def own_bin(self, row: Floats) -> int:
        own = row[self._position]
        return int(self._cuts.searchsorted(own)) if own == own else self.n_bins - 1

    def condition(self, name: str, kept: Bools, row: Floats | None) -> Condition:
        column = self._column
        ranges = tuple(
            (float(column.ceil(np.nextafter(above, np.inf))) if above > -np.inf else above, high)
            for above, high in self._ends(kept)
        )
        own = None if row is None else column.value(row[self._position])
        missing, dtype = bool(kept[self.n_bins - 1]), column.storage.name
        return Condition(name, (column.name,), own, ranges, missing=missing, dtype=dtype)

    def _ends(self, kept: Bools) -> list[tuple[float, float]]:
        places, cuts = kept[: self.n_bins - 1].nonzero()[0], [-np.inf, *self._cuts.tolist(), np.inf]
        return [(cuts[places[0]], cuts[places[-1] + 1])] if len(places) else []


class LevelBins(BinnedAxis):
    """A bin for each common level, or combination of a group, and the last one for the rest."""

    ordered = False

    def __init__(self, context: Context, positions: list[int], searched: Bools) -> None:
        self.feature = int(context.features.of_column[positions[0]])
        self._positions = positions
        self._columns = [context.schema.columns[position] for position in positions]
        self._codes, levels = _factorized(context.data[:, positions])
        self._levels = [self._plain(level) for level in levels]
        self._code_of = {level: code for code, level in enumerate(self._levels)}
        self.one_hot = is_one_hot(self._columns, levels)
        counts = np.bincount(self._codes[searched], minlength=len(levels))
        self.n_seen = np.count_nonzero(counts)
        common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
        common = common[counts[common] > 1]
        self.n_bins = len(common) + 1
        self._bin_of = np.full(len(levels), len(common))
        self._bin_of[common] = np.arange(len(common))
        self.bins = self._bin_of.astype(np.uint8)[self._codes]

    def own_bin(self, row: Floats) -> int:
        code = self._code_of.get(self._plain(row[self._positions]))
        return self.n_bins - 1 if code is None else int(self._bin_of[code])

    def meets(self, kept: Bools, row: Floats | None) -> Words:
        if row is not None and self.own_bin(row) == self.n_bins - 1:
            return packed(self._inside(kept, row)[self._codes])
        return super().meets(kept, row)

    def condition(self, name: str, kept: Bools, row: Floats | None) -> Condition:
        names, marks = tuple(column.name for column in self._columns), self._inside(kept, row)
        inside = [self._levels[code] for code in np.flatnonzero(marks)]
        own = None if row is None else self._plain(row[self._positions])
        if row is not None and own not in inside:
            inside.append(own)
        values, missing = tuple(level for level in inside if level is not None), None in inside
        others = tuple(self._levels[code] for code in np.flatnonzero(~marks))
        if len(values) <= max(_SHORT_LIST, len(others)):
            others = ()
        dtype = ONE_HOT if self.one_hot else None
        return Condition(name, names, own, (), values, missing, dtype, others)

    def _inside(self, kept: Bools, row: Floats | None) -> Bools:
        """By level. The row's own is inside even if it is too rare for a bin."""
        inside: Bools = kept[self._bin_of]
        code = None if row is None else self._code_of.get(self._plain(row[self._positions]))
        if code is not None:
            inside[code] = True
        return inside

    def _plain(self, codes: Floats) -> Any:
        cells = tuple(map(Column.value, self._columns, codes.tolist()))
        return cells if len(cells) > 1 else cells[0]


class BinnedData:
    """What the rules of all rows share: the searched rows and, after them, the spliced ones."""

    def __init__(self, context: Context) -> None:
        self.searched = searched_rows(len(context.data), context.random_state)
        self.n_real = int(np.count_nonzero(self.searched))
        self.notes = repeat_notes(context.data)
        self.axes = list(_axes(context, self.searched))
        donors, self._answers = _spliced(context, np.flatnonzero(self.searched))
        bins = np.empty((len(self.axes), self.n_real + len(donors)), dtype=np.uint8)
        for place, axis in enumerate(self.axes):
            real = axis.bins[self.searched]
            bins[place] = np.concatenate([real, real[donors[:, axis.feature]]])
        self.rows = BinnedRows.of(
            bins,
            np.array([axis.n_bins for axis in self.axes], dtype=np.int64),
            np.array([axis.ordered for axis in self.axes], dtype=np.bool_),
            np.unique([axis.feature for axis in self.axes], return_inverse=True)[1],
        )

    def classes(self, context: Context) -> Ints:
        """Of each binned row. A regressor's depend on the row that is asked about."""
        answers = self._answers
        spliced = np.searchsorted(context.model.cuts, answers) if context.regressor else answers
        return np.concatenate([context.predictions[self.searched], spliced])


_KNOWN: WeakKeyDictionary[Context, BinnedData] = WeakKeyDictionary()


def binned(context: Context) -> BinnedData:
    origin = context.origin or context
    if origin not in _KNOWN:
        _KNOWN[origin] = BinnedData(origin)
    return _KNOWN[origin]


def _spliced(context: Context, real: Ints) -> tuple[Ints, NDArray[Any]]:
    """Rows that mix the features of searched ones, where those are too few to steer a search.

    Gives the donor of each feature of each row, and the model's classes or numbers for them.
    They are no part of any figure, so a model that refuses them is searched without.
    """
    count = min(_ENOUGH_ROWS - len(real), _MOST_SPLICED * len(real))
    if count > 0 and not context.setting.constraints:
        rng, shape = context.rng(_STREAM), (count, len(context.features))
        bases, others = (
            rng.integers(len(real), size=(count, 1)),
            rng.integers(len(real), size=shape),
        )
        donors = np.where(rng.random(shape) < _SWAPPED, others, bases)
        rows = np.take_along_axis(context.data, real[donors[:, context.features.of_column]], 0)
        with suppress(InputError):
            return donors, context.scores(rows) if context.regressor else context.predict(rows)
    return np.empty((0, len(context.features)), dtype=np.int64), np.empty(0, dtype=np.int64)


def _axes(context: Context, searched: Bools) -> Iterator[BinnedAxis]:
    """A group is one axis if it has few combinations, and otherwise each of its columns is."""
    columns = context.schema.columns
    for members in context.features.columns:
        # An unread column holds one code. Alone, it is an axis on which no condition gains.
        positions = [position for position in members if not columns[position].unread] or [
            members[0]
        ]
        group = LevelBins(context, positions, searched) if len(positions) > 1 else None
        if group is not None and (group.one_hot or group.n_seen <= _FEW_COMBINATIONS):
            yield group
            continue
        for position in positions:
            if columns[position].kind in ("number", "integer"):
                yield NumberBins(context, position, searched)
            else:
                yield LevelBins(context, [position], searched)


def _factorized(values: Floats) -> tuple[Ints, Floats]:
    """The place of each row among the distinct rows, and those, in rising order."""
    places = np.zeros(len(values), dtype=np.int64)
    for column in values.T:
        codes, levels = pd.factorize(column, sort=True, use_na_sentinel=False)
        places = pd.factorize(places * len(levels) + codes, sort=True)[0]
    examples = np.empty(places.max() + 1, dtype=np.int64)
    examples[places] = np.arange(len(places))
    return places, values[examples]


def _short_cuts(values: Floats) -> Floats:
    """The roundest number near each quantile. A value that many rows share counts as fewer."""
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) <= _MOST_BINS:
        return _roundest(distinct[:-1], distinct[1:])
    weights = np.minimum(counts, max(1, counts[counts < counts.max()].sum() // _MOST_BINS)).cumsum()
    marks = np.arange(_MOST_BINS + 1) * weights[-1] / _MOST_BINS
    reach = 0.4 * weights[-1] / _MOST_BINS
    low = weights.searchsorted(marks - reach).clip(max=len(distinct) - 2)
    high = np.maximum(weights.searchsorted(marks + reach), low + 1).clip(max=len(distinct) - 1)
    # A common value gets a bin of its own, since models often single it out.
    common = np.flatnonzero(counts * _MOST_BINS >= 2 * counts.sum())
    beside = np.intersect1d(np.r_[common - 1, common], np.arange(len(distinct) - 1))
    return _roundest(distinct[np.r_[low, beside]], distinct[np.r_[high, beside + 1]])


def _roundest(lows: Floats, highs: Floats) -> Floats:
    """For each range `low <= x < high`, its number of fewest digits, if there is a short one."""
    lows, highs = lows[:, None], highs[:, None]
    with np.errstate(all="ignore"):
        powers = np.floor(np.log10(np.maximum(abs(lows), abs(highs)))) + 1 - np.arange(16)
        # Powers of ten below 1 are inexact, so divide by their inverses.
        up, down = 10.0 ** np.maximum(powers, 0), 10.0 ** np.maximum(-powers, 0)
        nearest = np.round(lows / up * down)
        cuts = (nearest + (nearest * up / down < lows)) * up / down
    short = (np.arange(16) <= _DIGITS) & (abs(powers) <= 22) | (powers >= 0)
    fits = short & (lows <= cuts) & (cuts < highs)
    return np.asarray(cuts[np.arange(len(cuts)), fits.argmax(axis=1)][fits.any(axis=1)] + 0.0)
