"""The engine for any model: a table of its predictions at every point of a small finite domain."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

import numpy as np

from suffice.context.context import Context
from suffice.context.scores import refuse_random
from suffice.engines.base import Bound, BoxOracle, Closest, Engine
from suffice.engines.constraints.oracle import respecting_groups
from suffice.errors import TimeLimitError, UnsupportedError, advised, option
from suffice.models.outcome import Outcome
from suffice.models.prediction_table import PredictionTable
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline, Pace
from suffice.runtime.memo import Recent
from suffice.schema.distance import Distance
from suffice.schema.domain import MAX_ENUMERATED, Domain, distinct_rows
from suffice.schema.floats import same
from suffice.schema.valueset import Box, ValueSet
from suffice.search import Subset
from suffice.search.oracle import UndecidedError

_OPTIONAL_POINTS = 20_000
"""The most that are enumerated merely to drop a feature, or to widen a condition."""
_GUESSES, _REPEATED_POINTS = 256, 10_000
_CANNOT_OCCUR = -1


class EnumerationOracle(BoxOracle):
    """The table of a whole domain. It is a `GlobalSearch` too."""

    def __init__(
        self, predict: Callable[[Floats], Ints], pace: Pace, domain: Domain, deadline: Deadline
    ) -> None:
        self._columns = [list(columns) for columns in domain.features.columns]
        self._values = [domain.values(feature) for feature in range(len(self._columns))]
        self._table = PredictionTable(domain.features, self._values)
        # A feature with one value gets no axis, since arrays have few of them.
        self._axes = list(self._table.axes) or [0]
        classify = predict if domain.is_product else partial(_where_possible, predict, domain)
        labels = self._table.labels(classify, pace, deadline, "Enumerating the domain")
        self._labels = labels.astype(np.int32).reshape(list(self._table.axes.values()) or 1)

    def unsteady(self, predict: Callable[[Floats], Ints]) -> Floats:
        """Among some of its points, the rows that get another class when predicted again."""
        labels = self._labels.ravel()
        points = np.flatnonzero(labels != _CANNOT_OCCUR)
        points = np.random.default_rng(0).permutation(points)[:_REPEATED_POINTS]
        rows = self._table.rows(points)
        return np.asarray(rows[predict(rows) != labels[points]]) if len(rows) else rows

    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        inside, wanted = self._wanted(box, outcome)
        if not wanted.any():
            return None
        moves = [self._moved(f, near)[options].astype(np.int8) for f, options in enumerate(inside)]
        return self._row(inside, np.where(wanted, self._summed(moves), 127))

    def closest(
        self, box: Box, outcome: Outcome, distance: Distance, below: float, deadline: Deadline
    ) -> Closest:
        inside, wanted = self._wanted(box, outcome)
        costs, counts = [], []
        for columns, values, options in zip(self._columns, self._values, inside, strict=True):
            part = distance.on(columns)
            costs.append(part.terms(values[options]).sum(axis=1))
            counted = part.changed(values[options]) & (part.owner >= 0)
            counts.append(np.asarray(counted.any(axis=1), dtype=np.int64))
        if not wanted.any():
            return Closest(None, below)
        if distance.size is not None:
            fixed = sum(count[0] for f, count in enumerate(counts) if f not in self._axes)
            wanted &= self._summed(counts) + fixed <= distance.size
        row = self._row(inside, np.where(wanted, self._summed(costs), math.inf))
        least = distance.of(row) if wanted.any() else math.inf
        return Closest(row, least) if least < below else Closest(None, below)

    def bound(self, box: Box, weights: Floats, near: Floats, deadline: Deadline) -> Bound:
        """Exact: the best weight of a class that occurs in the box."""
        for label in np.argsort(-weights, kind="stable").tolist():
            if (row := self.find(box, Outcome(label), near, deadline)) is not None:
                return Bound(float(weights[label]), row)
        return Bound(-math.inf, None)

    def changing(self, free: Subset, deadline: Deadline) -> Subset | None:
        return free if self._varies(free).any() else None

    def always_changes(self, free: Subset, deadline: Deadline) -> bool:
        return bool(self._varies(free).all())

    def differing_pair(self, free: Subset) -> Floats | None:
        """Two rows of different classes that differ only in these features."""
        least, greatest = self._extreme_labels(free)
        varies = (greatest != _CANNOT_OCCUR) & (least != greatest)
        if not varies.any():
            return None
        line = np.arange(varies.size).reshape(varies.shape) == varies.argmax()
        points = [(line & (self._labels == label)).argmax() for label in (least, greatest)]
        return self._table.rows(np.array(points))

    def _varies(self, free: Subset) -> Bools:
        """For each setting of the other features that can occur."""
        least, greatest = self._extreme_labels(free)
        return np.asarray(np.extract(greatest != _CANNOT_OCCUR, least != greatest))

    def _extreme_labels(self, free: Subset) -> tuple[np.ndarray, np.ndarray]:
        axes = tuple(axis for axis, feature in enumerate(self._axes) if feature in free)
        # Read without a sign, the label of a row that cannot occur is the largest.
        least = self._labels.view(np.uint32).min(axis=axes, keepdims=True)
        return least, self._labels.max(axis=axes, keepdims=True)

    def _wanted(self, box: Box, outcome: Outcome) -> tuple[list[Ints], Bools]:
        """The values of each feature in the box, and which of their points meet the outcome."""
        inside = [self._inside(feature, box) for feature in range(len(self._values))]
        if not all(len(options) for options in inside):
            return inside, np.zeros(0, dtype=np.bool_)
        labels = self._labels
        for axis in sorted(range(labels.ndim), key=lambda axis: len(inside[self._axes[axis]])):
            if len(inside[self._axes[axis]]) < labels.shape[axis]:
                labels = labels.take(inside[self._axes[axis]], axis)
        return inside, outcome.met(labels) & (labels != _CANNOT_OCCUR)

    def _summed(self, terms: list[np.ndarray]) -> np.ndarray:
        """At each point, the total of a term for the value of each feature that has an axis."""
        grids = np.meshgrid(*(terms[f] for f in self._axes), indexing="ij", sparse=True)
        return np.asarray(sum(grids[1:], grids[0]))

    def _row(self, inside: list[Ints], costs: np.ndarray) -> Floats:
        cheapest = np.unravel_index(costs.argmin(), costs.shape)
        point = [inside[axis][[index]] for axis, index in zip(self._axes, cheapest, strict=True)]
        return np.asarray(self._table.rows(np.ravel_multi_index(point, self._labels.shape))[0])

    def _inside(self, feature: int, box: Box) -> Ints:
        columns = zip(self._columns[feature], self._values[feature].T, strict=True)
        return np.flatnonzero(np.all([box[c].has_each(values) for c, values in columns], axis=0))

    def _moved(self, feature: int, near: Floats) -> np.ndarray:
        values, own = self._values[feature], near[self._columns[feature]]
        return np.asarray(~same(values, own).all(axis=1))


class PartialEnumeration(BoxOracle):
    """For a domain that is too large as a whole: each box is enumerated, if that is small enough.

    In a larger box, a row of the wanted class may still turn up. Its absence is never claimed.
    """

    def __init__(
        self,
        predict: Callable[[Floats], Ints],
        pace: Pace,
        domain: Domain,
        data: Floats,
        needed: float = 0,
    ) -> None:
        """`needed` is the number of points that the question itself leaves free."""
        self._predict, self._pace, self._domain = predict, pace, domain
        self._data = data[:: len(data) // _GUESSES + 1]
        self._most = max(needed, _OPTIONAL_POINTS)

    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        part = self._domain.within(box)
        if 0 in part.sizes:
            return None
        if part.n_points <= self._most:
            table = EnumerationOracle(self._predict, self._pace, part, deadline)
            return table.find(box, outcome, near, deadline)
        if all(map(ValueSet.has, box, near.tolist())):
            rows = self._spliced(box, near)
            rows = rows[self._domain.can_occur(rows)]
            rows = rows[outcome.met(self._pace.predict(self._predict, rows, deadline))]
            if len(rows):
                return np.asarray(rows[(rows != near).sum(axis=1).argmin()])
        raise UndecidedError

    def closest(
        self, box: Box, outcome: Outcome, distance: Distance, below: float, deadline: Deadline
    ) -> Closest:
        part = self._domain.within(box)
        if 0 in part.sizes:
            return Closest(None, below)
        with suppress(TimeLimitError):
            if part.n_points <= self._most:
                table = EnumerationOracle(self._predict, self._pace, part, deadline)
                return table.closest(box, outcome, distance, below, deadline)
        return Closest(None, 0.0)

    def bound(self, box: Box, weights: Floats, near: Floats, deadline: Deadline) -> Bound:
        part = self._domain.within(box)
        if 0 in part.sizes:
            return Bound(-math.inf, None)
        with suppress(TimeLimitError):
            if part.n_points <= self._most:
                table = EnumerationOracle(self._predict, self._pace, part, deadline)
                return table.bound(box, weights, near, deadline)
        return Bound(float(weights.max()), None)

    def _spliced(self, box: Box, near: Floats) -> Floats:
        """The data, with the values of `near` for each feature that lies outside the box."""
        inside = np.column_stack(list(map(ValueSet.has_each, box, self._data.T)))
        for columns in self._domain.features.columns:
            inside[:, columns] = inside[:, columns].all(axis=1, keepdims=True)
        return distinct_rows(np.where(inside, self._data, near))


def _where_possible(predict: Callable[[Floats], Ints], domain: Domain, rows: Floats) -> Ints:
    """The model never sees a row that cannot occur, which it might refuse."""
    labels, occurs = np.full(len(rows), _CANNOT_OCCUR), domain.can_occur(rows)
    labels[occurs] = predict(rows[occurs])
    return labels


class EnumerationEngine(Engine):
    proves = False

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._tables: Recent[EnumerationOracle] = Recent(1)  # The next row will likely share it.

    def box_oracle(self, domain: Domain, deadline: Deadline) -> BoxOracle:
        return self.table(domain, deadline) if domain.enumerable else self._in_parts(domain, 0)

    def restricted(self, oracle: BoxOracle, domain: Domain) -> BoxOracle:
        """An enumeration heeds all but the groups by itself."""
        return respecting_groups(oracle, domain)

    def differing_pair(self, free: Subset, deadline: Deadline) -> Floats | None:
        if not self.context.domain.enumerable:
            raise UndecidedError
        return self.table(self.context.domain, deadline).differing_pair(free)

    def table(self, domain: Domain, deadline: Deadline) -> EnumerationOracle:
        """The predictions of a whole domain, or an error if it is too large."""
        self._require_enumerable(domain)
        key = (domain.box, *(rows.tobytes() for rows in domain.combinations.values()))
        return self._tables.get(key, lambda: self._enumerated(domain, deadline))

    def covering(self, domain: Domain, needed: Domain) -> BoxOracle:
        """For a domain that is too large: an oracle that decides boxes of the size of `needed`."""
        self._require_enumerable(needed)
        return self._in_parts(domain, needed.n_points)

    def _in_parts(self, domain: Domain, needed: float) -> BoxOracle:
        context = self.context
        return PartialEnumeration(context.predict, context.pace, domain, context.data, needed)

    def _enumerated(self, domain: Domain, deadline: Deadline) -> EnumerationOracle:
        """A black box may be random only at points that the data lacks, such as ties."""
        context = self.context
        oracle = EnumerationOracle(context.predict, context.pace, domain, deadline)
        again = partial(context.predict_within, deadline=deadline)
        if context.form.opaque and len(suspects := oracle.unsteady(again)):
            refuse_random(cast(Any, context.predict), suspects, numbers=False)
        return oracle

    def _require_enumerable(self, domain: Domain) -> None:
        if domain.enumerable:
            return
        form, cause = self.context.form, self.context.black_box.cause
        what = f"Exact global contrastive questions on a {form.name} model are"
        if form.opaque:
            cause = f" ({cause})" if cause else ""
            what = f"This model is a black box{cause}, so exact questions are"
        widest = domain.features.names[int(np.argmax(domain.sizes))]
        finding = (
            f"{what} answered by enumeration, but the features that are free have more than "
            f"{MAX_ENUMERATED:,} points (most values: {widest!r})."
        )
        advice = "Pass " + option("delta") + " for a probabilistic answer, list fewer values in "
        advice += "domain, or ask about a row with only a few features free to change."
        raise UnsupportedError(advised(finding, advice))
