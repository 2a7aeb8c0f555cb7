"""The probability that a decision changes when some features are kept and the rest are redrawn.

It is summed over the changes themselves: as one minus the agreement, a rare change would be lost in
rounding. There is a subclass for each distribution of which more is known than how to sample it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from suffice.checker.grid import ProductGrid, Support
from suffice.checker.instance import Instance, Members, differs
from suffice.checker.methods import methods_for
from suffice.checker.programs.trees import cells_of
from suffice.distributions.base import FittedDistribution
from suffice.distributions.binning import row_numbers
from suffice.distributions.conditional import FittedConditional
from suffice.distributions.empirical import FittedEmpirical
from suffice.distributions.latent_tree import ROOT
from suffice.distributions.marginal import FittedMarginal
from suffice.distributions.product import FittedProduct, Points, Range
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.threads import blocks
from suffice.schema.domain import MAX_ENUMERATED

D = TypeVar("D", bound=FittedDistribution)
_Probability: TypeAlias = Callable[[Members], float]

_CELLS_PER_CALL = 1_000_000


class Experiment(Generic[D]):
    """Redraw a row, the explained one or else any, and see whether the decision changes.

    This only samples, which suits any distribution. Subclasses know more of theirs.
    """

    monotone = False
    """Whether keeping more features never makes a change more likely."""
    independent = False
    """Whether features are independent, which makes a global value supermodular or submodular."""

    def __init__(self, instance: Instance, fitted: D) -> None:
        self.instance, self.fitted = instance, fitted
        self._row, self._predict = instance.row, instance.predict

    def active(self) -> Members:
        """The features on which a probability can depend."""
        return self.fitted.features.all

    def exact_probability(self) -> _Probability | None:
        """The probability of a change as a function of the kept features, if it can be exact."""
        return None

    def supports(self) -> list[Support] | None:
        """Where features are independent, the values of each that the model tells apart."""
        return None

    def lone_share(self, kept: Members) -> float | None:
        """Where real rows are drawn, the share that match no other on these features."""
        return None

    def pool(self) -> tuple[Floats, Bools] | None:
        """Where real rows are drawn: those, and in which columns each is unlike the explained."""
        return None

    def count_changes(self, kept: Members, trials: int, rng: np.random.Generator) -> int:
        row, changes = self._row, 0
        for block in self._blocks(trials):
            size = block.stop - block.start
            rows = self.fitted.draw(size, rng) if row is None else np.tile(row, (size, 1))
            before = self._predict(rows if row is None else rows[:1])
            after = self._predict(self.fitted.redraw(rows, kept, rng))
            changes += int(self._changed(before, after).sum())
        return changes

    def _changed(self, before: Ints, after: Ints) -> Bools:
        if self._row is None:
            return np.asarray(after != before)
        return self.instance.outcome.met(after)

    def _blocks(self, count: int) -> Iterator[slice]:
        for block in blocks(count, _CELLS_PER_CALL // len(self.fitted.features.of_column) + 1):
            self.instance.deadline.check()
            yield block


class _Empirical(Experiment[FittedEmpirical]):
    def __init__(self, instance: Instance, fitted: FittedEmpirical) -> None:
        super().__init__(instance, fitted)
        row, self._rows = self._row, fitted.data
        self.monotone = row is None
        if row is not None and differs(fitted.data, row).any(axis=1).all():
            self._rows = np.vstack([fitted.data, row])  # It counts as one more.
        self._binned = fitted.binned(self._rows)
        self._apart = differs(self._binned, fitted.binned(instance.reference[None]))

    def exact_probability(self) -> _Probability:
        labels = self._predict(self._rows)
        if self._row is None:
            return lambda kept: _disagreement(self._keys(kept), labels)
        changed = self.instance.outcome.met(labels)
        return lambda kept: changed[self._matching(kept)].mean()

    def lone_share(self, kept: Members) -> float:
        if self._row is None:
            return float((np.bincount(row_numbers(self._keys(kept))) == 1).sum() / len(self._rows))
        return float(self._matching(kept).sum() == 1)

    def pool(self) -> tuple[Floats, Bools]:
        return self._rows, self._apart

    def _keys(self, kept: Members) -> Floats:
        return self._binned[:, self.fitted.features.columns_of(kept)]

    def _matching(self, kept: Members) -> Bools:
        """The rows that agree with the explained one on these features."""
        return np.asarray(~self._apart[:, self.fitted.features.columns_of(kept)].any(axis=1))


class _Conditional(Experiment[FittedConditional]):
    def __init__(self, instance: Instance, fitted: FittedConditional) -> None:
        super().__init__(instance, fitted)
        self.monotone = self._row is None

    def active(self) -> Members:
        """The features that the dependency tree connects to one that the model reads."""
        parent = self.fitted.tree.parent
        children = np.flatnonzero(parent != ROOT)
        edges = coo_array((np.ones(len(children)), (children, parent[children])), parent.shape * 2)
        tree = connected_components(edges, directed=False)[1]
        read = tree[self.fitted.features.of_column[self.instance.form.tested]]
        return frozenset(np.flatnonzero(np.isin(tree, read)).tolist())


class _Interventional(Experiment[D], ABC):
    """Interventional: values are redrawn without regard to those that are kept."""

    @abstractmethod
    def _drawn(self, feature: int) -> Floats | None:
        """The values that a feature can take; None if they are infinitely many."""

    def active(self) -> Members:
        tested = self.fitted.features.of_column[self.instance.form.tested].tolist()
        return frozenset(feature for feature in tested if self._sizes[feature] > 1)

    @cached_property
    def _sizes(self) -> list[float]:
        """For each feature, how many values can occur that the model tells apart."""
        sizes = []
        for feature, columns in enumerate(self.fitted.features.columns):
            self.instance.deadline.check()
            values = self._drawn(feature)
            sizes.append(
                math.inf if values is None else self._kinds(values, columns)[1].max() + 1.0
            )
        return sizes

    def _kinds(self, values: Floats, columns: Sequence[int]) -> tuple[Floats, Ints]:
        """The values, with the explained row's put first, and the index of each one's cell."""
        if self._row is not None:
            values = np.vstack([self._row[list(columns)], values])
        return values, row_numbers(self._cells(values, columns))

    def _cells(self, values: Floats, columns: Sequence[int]) -> Floats:
        """Numbers that are equal where the model cannot tell values of these columns apart."""
        tops = self._breakpoints(columns)
        if tops is None:
            return values
        return np.column_stack(list(map(cells_of, values.T, tops))).astype(np.float64)

    def _breakpoints(self, columns: Sequence[int]) -> list[Floats] | None:
        form = self.instance.form
        breakpoints = methods_for(form).breakpoints
        return None if breakpoints is None else [breakpoints(form, column) for column in columns]


class _Marginal(_Interventional[FittedMarginal]):
    def _drawn(self, feature: int) -> Floats:
        columns = self.fitted.features.columns[feature]
        return np.vstack([self.fitted.data[:, columns], self.fitted.background[:, columns]])

    def exact_probability(self) -> _Probability | None:
        data, background = self.fitted.data, self.fitted.background
        size = min(len(data) * len(background), math.prod(self._sizes))
        if self._row is None and size > MAX_ENUMERATED:
            return None
        rows = data if self._row is None else self._row[None]
        before, columns = self._predict(rows), range(rows.shape[1])
        row_cells, background_cells = self._cells(rows, columns), self._cells(background, columns)

        def probability(kept: Members) -> float:
            is_kept = np.isin(self.fitted.features.of_column, list(kept))
            owners, own_shares = _tallied(np.column_stack([row_cells[:, is_kept], before]))
            others, other_shares = _tallied(background_cells[:, ~is_kept])
            total = 0.0
            for block in self._blocks(len(owners) * len(others)):
                own, other = np.divmod(np.arange(block.start, block.stop), len(others))
                spliced = np.where(is_kept, rows[owners[own]], background[others[other]])
                changed = self._changed(before[owners[own]], self._predict(spliced))
                total += float((own_shares[own] * other_shares[other])[changed].sum())
            return total

        return probability


class _Independent(_Interventional[FittedProduct]):
    independent = True

    def __init__(self, instance: Instance, fitted: FittedProduct) -> None:
        super().__init__(instance, fitted)
        self.monotone = self._row is None

    def _drawn(self, feature: int) -> Floats | None:
        points = self._points(feature)
        return None if points is None else points.values

    def supports(self) -> list[Support] | None:
        return self._supports

    @cached_property
    def _supports(self) -> list[Support] | None:
        supports = []
        for feature, columns in enumerate(self.fitted.features.columns):
            if (points := self._points(feature)) is None:
                return None
            supports.append(self._support(points, columns))
        return supports

    def exact_probability(self) -> _Probability | None:
        instance, features = self.instance, self.fitted.features
        if (supports := self.supports()) is None:
            return None
        leaves_of = methods_for(instance.form).leaves
        if leaves_of and (leaves := leaves_of(instance, features, supports)):
            local = partial(leaves.probability, instance.outcome)
            return leaves.disagreement if self._row is None else local
        few = math.prod(len(support.values) for support in supports) <= 2 * MAX_ENUMERATED
        return self._over_all_points(supports) if few else None

    def _points(self, feature: int) -> Points | None:
        """A feature's distribution as weighted points: for a range, one in each of its cells."""
        factor = self.fitted.factors[feature]
        if not isinstance(factor, Range):
            return factor
        if (tops := self._breakpoints(self.fitted.features.columns[feature])) is None:
            return None
        ends = np.append(tops[0][(factor.low <= tops[0]) & (tops[0] < factor.high)], factor.high)
        weights = np.append(np.diff(factor.up_to(ends), prepend=0.0), factor.missing)
        values = np.append(factor.column.floor(ends), np.nan)
        return Points(values[weights > 0, None], weights[weights > 0])

    def _support(self, points: Points, columns: Sequence[int]) -> Support:
        size = len(points.values)
        weights = np.full(size, 1 / size) if points.weights is None else points.weights
        if self._row is not None:
            weights = np.append(0.0, weights)
        values, kinds = self._kinds(points.values, columns)
        first = np.unique(kinds, return_index=True)[1]
        return Support(values[first], np.bincount(kinds, weights).astype(np.float64))

    def _over_all_points(self, supports: Sequence[Support]) -> _Probability:
        grid = ProductGrid(self.fitted.features, [support.values for support in supports])
        labels = grid.labels(self._predict, self.instance.deadline).reshape(grid.shape)
        mean = partial(grid.mean, supports=supports)

        def probability(kept: Members) -> float:
            free = frozenset(grid.axes) - kept
            if self._row is not None:  # The explained row is the first point.
                return float(mean(self.instance.outcome.met(labels) * 1.0, free).flat[0])
            earlier = apart = np.zeros(())
            for label in np.unique(labels):
                share = mean((labels == label) * 1.0, free)
                apart, earlier = apart + 2 * earlier * share, earlier + share
            return float(mean(apart, kept).flat[0])

        return probability


_BY_DISTRIBUTION: dict[type[FittedDistribution], type[Experiment[Any]]] = {
    FittedConditional: _Conditional,
    FittedEmpirical: _Empirical,
    FittedMarginal: _Marginal,
    FittedProduct: _Independent,
}


def experiment_on(instance: Instance, fitted: FittedDistribution) -> Experiment[Any]:
    """By the exact class of the distribution, since a subclass may draw otherwise."""
    return _BY_DISTRIBUTION.get(type(fitted), Experiment)(instance, fitted)


def _tallied(rows: Floats) -> tuple[Ints, Floats]:
    """Where each distinct row first stands, and its share of the rows."""
    _, first, counts = np.unique(row_numbers(rows), return_index=True, return_counts=True)
    return first, counts / len(rows)


def _disagreement(keys: Floats, labels: Ints) -> float:
    """The probability that a row, and another drawn among those with its keys, differ in class."""
    by = [np.zeros(len(labels)), *keys.T]
    rows = pd.Series(labels)
    alike = rows.groupby([*by, labels], dropna=False).transform("size")
    return float((1 - alike / rows.groupby(by, dropna=False).transform("size")).mean())
