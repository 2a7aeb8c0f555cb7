"""The chance that a decision changes when some features are kept and the rest are redrawn.

It is summed over the changes themselves. Taken from 1, a rare change would be lost in rounding.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from suffice.checker.encoding import differs
from suffice.checker.enumeration import Lattice
from suffice.checker.finder import Members
from suffice.checker.leaves import Leaves
from suffice.checker.support import Support, points_of, supports_of
from suffice.checker.trees import cell_tops, cells_of
from suffice.distributions.base import FittedDistribution, Interventional
from suffice.distributions.empirical import FittedEmpirical, row_numbers
from suffice.distributions.marginal import FittedMarginal
from suffice.distributions.product import FittedProduct
from suffice.models.form import Form
from suffice.models.splits import LEAF
from suffice.models.trees import Trees
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks
from suffice.schema.domain import MAX_ENUMERATED

_CELLS_PER_CALL = 1_000_000


@dataclass(frozen=True, eq=False)
class Experiment:
    """Redraw a row, the explained one or else any, and see whether the decision changes."""

    form: Form
    judge: Callable[[Floats], Ints]
    fitted: FittedDistribution
    row: Floats | None
    target: int | None
    deadline: Deadline
    orthogonal: bool = False
    """Whether the trees are the terms of an orthogonal DNF."""

    @cached_property
    def active(self) -> Members:
        """The features on which a chance can depend."""
        features = self.fitted.features
        if not isinstance(self.fitted, Interventional):
            return features.all
        tested = features.all
        if isinstance(self.form, Trees):
            columns = self.form.splits.column
            tested = frozenset(features.of_column[columns[columns != LEAF]].tolist())
        return frozenset(feature for feature in tested if self._sizes[feature] > 1)

    def changed(self, before: Ints, after: Ints) -> Bools:
        return np.asarray(after != before if self.target is None else after == self.target)

    def count_changes(self, kept: Members, trials: int, rng: np.random.Generator) -> int:
        changes = 0
        for block in self._blocks(trials):
            size = block.stop - block.start
            rows = self.fitted.draw(size, rng) if self.row is None else np.tile(self.row, (size, 1))
            before = self.judge(rows if self.row is None else rows[:1])
            changes += int(
                self.changed(before, self.judge(self.fitted.redraw(rows, kept, rng))).sum()
            )
        return changes

    def exact_chance(self) -> Callable[[Members], float] | None:
        """The chance of a change for any kept features, where it can be had without sampling."""
        fitted = self.fitted
        if isinstance(fitted, FittedEmpirical):
            return self._among_real_rows(fitted)
        if isinstance(fitted, FittedMarginal):
            size = min(len(fitted.data) * len(fitted.background), math.prod(self._sizes))
            few = self.row is not None or size <= MAX_ENUMERATED
            return self._over_splices(fitted) if few else None
        supports = (
            supports_of(fitted, self.form, self.row) if isinstance(fitted, FittedProduct) else None
        )
        if supports is None:
            return None
        if isinstance(self.form, Trees) and (self.form.n_trees == 1 or self.orthogonal):
            return self._over_leaves(Leaves(self.form, fitted.features, supports, self.deadline))
        few = math.prod(len(support.values) for support in supports) <= 2 * MAX_ENUMERATED
        return self._over_all_points(supports) if few else None

    def _among_real_rows(self, fitted: FittedEmpirical) -> Callable[[Members], float]:
        rows = _with_row(fitted.data, self.row)
        binned, labels = fitted.binned(rows), self.judge(rows)
        if self.row is None:
            return lambda kept: _disagreement(binned[:, fitted.features.columns_of(kept)], labels)
        apart = differs(binned, fitted.binned(self.row[None]))
        changed = self.changed(self.judge(self.row[None]), labels)
        return lambda kept: changed[~apart[:, fitted.features.columns_of(kept)].any(axis=1)].mean()

    def _over_splices(self, fitted: FittedMarginal) -> Callable[[Members], float]:
        rows, donors = fitted.data if self.row is None else self.row[None], fitted.background
        before, columns = self.judge(rows), range(rows.shape[1])
        row_cells, donor_cells = self._cells(rows, columns), self._cells(donors, columns)

        def chance(kept: Members) -> float:
            is_kept = np.isin(fitted.features.of_column, list(kept))
            owners, own_shares = _tallied(np.column_stack([row_cells[:, is_kept], before]))
            givers, given_shares = _tallied(donor_cells[:, ~is_kept])
            total = 0.0
            for block in self._blocks(len(owners) * len(givers)):
                own, given = np.divmod(np.arange(block.start, block.stop), len(givers))
                after = self.judge(np.where(is_kept, rows[owners[own]], donors[givers[given]]))
                changed = self.changed(before[owners[own]], after)
                total += float((own_shares[own] * given_shares[given])[changed].sum())
            return total

        return chance

    def _over_leaves(self, leaves: Leaves) -> Callable[[Members], float]:
        if self.row is None:
            return leaves.disagreement
        return partial(leaves.chance, partial(self.changed, self.judge(self.row[None])))

    def _over_all_points(self, supports: Sequence[Support]) -> Callable[[Members], float]:
        lattice = Lattice(self.fitted.features, [support.values for support in supports])
        labels = lattice.labels(self.judge, self.deadline).reshape(lattice.shape)

        def mean(table: NDArray[Any], over: Members) -> Floats:
            for axis, feature in enumerate(lattice.axes):
                if feature in over:
                    table = np.average(table, axis, supports[feature].probabilities, keepdims=True)
            return table

        def chance(kept: Members) -> float:
            free = frozenset(lattice.axes) - kept
            if self.row is not None:  # The explained row is the first point.
                return float(mean(self.changed(labels.ravel()[0], labels) * 1.0, free).flat[0])
            earlier = apart = np.zeros(())
            for label in np.unique(labels):
                share = mean((labels == label) * 1.0, free)
                apart, earlier = apart + 2 * earlier * share, earlier + share
            return float(mean(apart, kept).flat[0])

        return chance

    @cached_property
    def _sizes(self) -> list[float]:
        """For each feature, how many values that the model tells apart can occur in a splice."""
        fitted, sizes = self.fitted, []
        for feature, columns in enumerate(fitted.features.columns):
            self.deadline.check()
            if isinstance(fitted, FittedMarginal):
                values = np.vstack([fitted.data[:, columns], fitted.background[:, columns]])
            elif isinstance(fitted, FittedProduct) and (
                drawn := points_of(fitted.factors[feature], self._tops(columns))
            ):
                values = drawn.values
            else:
                sizes.append(math.inf)
                continue
            if self.row is not None:
                values = np.vstack([values, self.row[list(columns)]])
            sizes.append(row_numbers(self._cells(values, columns)).max() + 1.0)
        return sizes

    def _cells(self, values: Floats, columns: Sequence[int]) -> Floats:
        """Numbers that are equal where the model cannot tell values of these columns apart."""
        tops = self._tops(columns)
        if tops is None:
            return values
        return np.column_stack(list(map(cells_of, values.T, tops))).astype(np.float64)

    def _tops(self, columns: Sequence[int]) -> list[Floats] | None:
        form = self.form
        return [cell_tops(form.splits, c) for c in columns] if isinstance(form, Trees) else None

    def _blocks(self, count: int) -> Iterator[slice]:
        for block in blocks(count, _CELLS_PER_CALL // len(self.fitted.features.of_column) + 1):
            self.deadline.check()
            yield block


def lone_share(fitted: FittedEmpirical, row: Floats | None, kept: Members) -> float:
    """The share of the rows that match no other on these features; of one row, 0 or 1."""
    columns = fitted.features.columns_of(kept)
    keys = fitted.binned(_with_row(fitted.data, row))[:, columns]
    if row is None:
        return float((np.bincount(row_numbers(keys)) == 1).sum() / len(keys))
    return float((~differs(keys, fitted.binned(row[None])[:, columns]).any(axis=1)).sum() == 1)


def _with_row(data: Floats, row: Floats | None) -> Floats:
    """A row that the data lacks counts as one more."""
    if row is None or not differs(data, row).any(axis=1).all():
        return data
    return np.vstack([data, row])


def _tallied(rows: Floats) -> tuple[Ints, Floats]:
    """Where each distinct row first stands, and its share of the rows."""
    _, first, counts = np.unique(row_numbers(rows), return_index=True, return_counts=True)
    return first, counts / len(rows)


def _disagreement(keys: Floats, labels: Ints) -> float:
    """The chance that a row, and another drawn among those with its keys, differ in class."""
    by = [np.zeros(len(labels)), *keys.T]
    rows = pd.Series(labels)
    alike = rows.groupby([*by, labels], dropna=False).transform("size")
    return float((1 - alike / rows.groupby(by, dropna=False).transform("size")).mean())
