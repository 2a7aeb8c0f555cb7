"""The data cut into bins for the search for rules, and the way from bins back to conditions.

Cuts and listed levels come from the searched rows alone, so a rule owes nothing to the others.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from suffice.context.context import Context
from suffice.distributions.binning import bin_of, distinct_rows, round_cuts
from suffice.errors import InputError
from suffice.questions.rules.boxes import BinnedRows
from suffice.questions.rules.holdout import Holdout, made_up_rows
from suffice.results.condition import ONE_HOT, Condition
from suffice.runtime.arrays import Bools, Floats, Ints, Words
from suffice.runtime.bitsets import packed
from suffice.schema.column import Column
from suffice.schema.dummies import is_one_hot

_MOST_BINS = 48
_MOST_LEVELS = 128
_FEW_COMBINATIONS = 32
_SHORT_LIST = 4
_ENOUGH_ROWS = 12_000
_MOST_ROUNDS = 12
_NEIGHBOURS = 100
"""More than for the made-up rows that test a rule, so that a box overfits less."""


class BinnedAxis(ABC):
    """One dimension of a box: a column, or a small group of columns, cut into bins.

    `kept` tells which bins a condition keeps, and `row` is the explained row, if any.
    """

    feature: int
    n_bins: int
    ordered: bool
    bins: NDArray[np.uint8]
    """Of each row of the table that was binned."""

    @abstractmethod
    def own_bin(self, row: Floats) -> int: ...

    @abstractmethod
    def condition(self, name: str, kept: Bools, row: Floats | None) -> Condition: ...

    def meets(self, kept: Bools, row: Floats | None) -> Words:
        """The rows that meet the condition."""
        return np.asarray(np.bitwise_or.reduce(self._members[kept[: self.n_bins]]))

    @cached_property
    def _members(self) -> Words:
        return np.array([packed(self.bins == place) for place in range(self.n_bins)])


class NumberBins(BinnedAxis):
    """Bin `i` holds `cuts[i - 1] < x <= cuts[i]`, and the last one missing values."""

    ordered = True

    def __init__(self, context: Context, rows: Floats, position: int, searched: Ints) -> None:
        self.feature = int(context.features.of_column[position])
        self._position, self._column = position, context.schema.columns[position]
        values = np.ascontiguousarray(rows[:, position])
        cuts = round_cuts(values[searched], _MOST_BINS)
        with np.errstate(over="ignore"):
            stored = cuts.astype(self._column.storage) if self._column.is_narrow else cuts
        self._cuts = np.unique(self._column.floor(stored))
        self.n_bins = len(self._cuts) + 2
        self.bins = bin_of(values, self._cuts, missing=self.n_bins - 1).astype(np.uint8)

    def own_bin(self, row: Floats) -> int:
        return int(bin_of(row[self._position], self._cuts, missing=self.n_bins - 1))

    def condition(self, name: str, kept: Bools, row: Floats | None) -> Condition:
        column = self._column
        ranges = tuple(
            (float(column.ceil(np.nextafter(above, np.inf))) if above > -np.inf else above, high)
            for above, high in self._ends(kept)
        )
        own = None if row is None else column.value(row[self._position])
        missing, dtype = bool(kept[self.n_bins - 1]), column.storage.name
        if column.dated:
            runs = tuple(map(column.ends, ranges))
            return Condition(name, (column.name,), own, missing=missing, runs=runs)
        return Condition(name, (column.name,), own, ranges, missing=missing, dtype=dtype)

    def _ends(self, kept: Bools) -> list[tuple[float, float]]:
        places, cuts = kept[: self.n_bins - 1].nonzero()[0], [-np.inf, *self._cuts.tolist(), np.inf]
        return [(cuts[places[0]], cuts[places[-1] + 1])] if len(places) else []


class LevelBins(BinnedAxis):
    """A bin for each common level, or combination of a group, and the last one for the rest."""

    ordered = False

    def __init__(
        self, context: Context, rows: Floats, positions: list[int], searched: Ints
    ) -> None:
        self.feature = int(context.features.of_column[positions[0]])
        self._positions = positions
        self._columns = [context.schema.columns[position] for position in positions]
        self._codes, levels = distinct_rows(rows[:, positions])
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
    """What the rules of all rows share: one table of the data's rows and then of synthetic ones.

    Those made from the held-out rows test a rule. Those made from the searched rows steer the
    search.
    """

    def __init__(self, context: Context) -> None:
        self.holdout = holdout = Holdout.of(context)
        searched, n_rows = np.flatnonzero(holdout.searched), len(context.data)
        self.n_real = len(searched)
        rounds = min(max(round(_ENOUGH_ROWS / self.n_real) - 1, 1), _MOST_ROUNDS)
        steering = made_up_rows(context, holdout.searched, _ENOUGH_ROWS // 2, _NEIGHBOURS, rounds)
        table = np.vstack([context.data, holdout.made_up, steering])
        try:
            self._answers = (context.scores if context.regressor else context.predict)(
                table[n_rows:]
            )
        except InputError:  # The answer then says what it could not test.
            table, self._answers = context.data, np.empty(0, dtype=np.int64)
        self.refused, places = len(table) == n_rows, np.arange(len(table))
        steers = places >= n_rows + len(holdout.made_up)
        self.real, self.made_up = packed(places < n_rows), packed((places >= n_rows) & ~steers)
        self.seen = np.concatenate([searched, places[steers]])
        """The rows that the search has, the real ones first."""
        self.axes = list(_axes(context, table, searched))
        self.rows = BinnedRows.of(
            np.array([axis.bins[self.seen] for axis in self.axes]),
            np.array([axis.n_bins for axis in self.axes], dtype=np.int64),
            np.array([axis.ordered for axis in self.axes], dtype=np.bool_),
            np.unique([axis.feature for axis in self.axes], return_inverse=True)[1],
        )

    def classes(self, context: Context) -> Ints:
        """Of each row of the table. A regressor's depend on the row that is asked about."""
        answers = self._answers
        made_up = np.searchsorted(context.model.cuts, answers) if context.regressor else answers
        return np.concatenate([context.predictions, made_up])


_KNOWN: WeakKeyDictionary[Context, BinnedData] = WeakKeyDictionary()


def binned(context: Context) -> BinnedData:
    origin = context.origin or context
    if origin not in _KNOWN:
        _KNOWN[origin] = BinnedData(origin)
    return _KNOWN[origin]


def _axes(context: Context, rows: Floats, searched: Ints) -> Iterator[BinnedAxis]:
    """A group is one axis if it has few combinations, and otherwise each of its columns is."""
    columns = context.schema.columns
    for members in context.features.columns:
        # An unread column holds one code. Alone, it is an axis on which no condition gains.
        positions = [position for position in members if not columns[position].unread] or [
            members[0]
        ]
        group = LevelBins(context, rows, positions, searched) if len(positions) > 1 else None
        if group is not None and (group.one_hot or group.n_seen <= _FEW_COMBINATIONS):
            yield group
            continue
        for position in positions:
            if columns[position].numeric:
                yield NumberBins(context, rows, position, searched)
            else:
                yield LevelBins(context, rows, [position], searched)
