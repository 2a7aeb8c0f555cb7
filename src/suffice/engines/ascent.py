"""Rows with a high value of any function of rows, found by trying values. It needs no form."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from suffice.context.context import Context
from suffice.engines.constraints.relations import tied_columns
from suffice.models.prediction_table import PredictionTable
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks
from suffice.schema.column import Column
from suffice.schema.domain import Domain
from suffice.schema.valueset import ValueSet

_MOST_LISTED, _MOST_SAMPLED = 300, 64
_MOVES_AT_ONCE, _LEAST_MOVES = 1500, 4
_MOST_ROUNDS, _IDLE_ROUNDS = 40, 2
_CELLS_AT_ONCE = 400_000


class Trials(NamedTuple):
    """For each feature of a domain, some values to try, as `Domain.values` lays them out."""

    domain: Domain
    values: Sequence[Floats]
    complete: bool
    """Whether the model treats any other row as it does one of these."""

    @classmethod
    def of(
        cls, context: Context, domain: Domain, breakpoints: Callable[[int], Floats | None]
    ) -> "Trials":
        """`domain` has the context's columns."""
        tied, values, complete = () if domain.is_product else tied_columns(domain), [], True
        for feature, (at, *others) in enumerate(domain.features.columns):
            listed = bool(others) or domain.sizes[feature] <= _MOST_LISTED
            tops = None if others or domain.sizes[feature] == 1 else breakpoints(at)
            if tops is not None and at not in tied:
                values.append(one_per_cell(context, domain, at, tops)[:, None])
            elif listed:
                values.append(domain.values(feature))
            else:
                values.append(_spread(context, domain, at, tops)[:, None])
                complete = False
        return cls(domain, values, complete)

    @property
    def size(self) -> float:
        """How many rows it takes to try the whole domain."""
        return math.prod(map(float, map(len, self.values))) if self.complete else math.inf

    def every_row(self, deadline: Deadline) -> Iterator[Floats]:
        """Those that can occur, in tables. Raises `TimeLimitError`."""
        table = PredictionTable(self.domain.features, self.values)
        for block in blocks(table.size, _CELLS_AT_ONCE // len(self.domain.box) + 1):
            (deadline if block.start else deadline.overtime).check()
            rows = table.rows(np.arange(block.start, block.stop))
            if len(rows := rows[self.domain.can_occur(rows)]):
                yield rows

    def moved_in(
        self, rows: Floats, rng: np.random.Generator, redrawn: Sequence[int] = ()
    ) -> Floats:
        """Those that can occur, once each value outside the domain, or `redrawn`, is drawn anew."""
        rows = rows.copy()
        for feature, columns in enumerate(self.domain.features.columns):
            moved = ~self.domain.has_each(feature, rows) | (feature in redrawn)
            rows[np.flatnonzero(moved)[:, None], list(columns)] = rng.choice(
                self.values[feature], moved.sum()
            )
        return np.asarray(rows[self.domain.can_occur(rows)])

    def sample(self, row: Floats) -> Floats:
        """The row, and then rows that hold each of the values, whether or not they can occur."""
        rows = np.tile(row, (1 + max(map(len, self.values)), 1))
        for columns, values in zip(self.domain.features.columns, self.values, strict=True):
            rows[1:, columns] = values[np.arange(len(rows) - 1) % len(values)]
        return rows

    def ascend(
        self,
        merit: Callable[[Floats], Floats],
        row: Floats,
        rng: np.random.Generator,
        deadline: Deadline,
    ) -> Floats:
        """Local search. Each round finds each feature's best move, and makes the best few."""

        def merits(rows: Floats) -> Floats:
            found, occurs = np.full(len(rows), -np.inf), self.domain.can_occur(rows)
            found[occurs] = merit(rows[occurs]) if occurs.any() else 0.0
            return found

        free = [feature for feature, values in enumerate(self.values) if len(values) > 1]
        columns = [list(self.domain.features.columns[feature]) for feature in free]
        most = max(_LEAST_MOVES, _MOVES_AT_ONCE // max(len(free), 1))
        sampled = any(len(self.values[feature]) > most for feature in free)
        best, idle = merits(row[None])[0], 0
        for _ in range(_MOST_ROUNDS if free else 0):
            if idle > _IDLE_ROUNDS * sampled or deadline.expired:
                break
            moves = [rng.permutation(self.values[feature])[:most] for feature in free]
            tables = [_with(row, at, values) for at, values in zip(columns, moves, strict=True)]
            found = np.split(merits(np.vstack(tables)), np.cumsum(list(map(len, moves)))[:-1])
            gains, steps = np.array([each.max() for each in found]), [row]
            for k in np.argsort(-gains)[: (gains > best).sum()].tolist():
                steps.append(_with(steps[-1], columns[k], moves[k][[found[k].argmax()]])[0])
            reached = merits(np.array(steps))
            idle = 0 if reached.max() > best else idle + 1
            row, best = steps[reached.argmax()], reached.max()
        return row


def tops_inside(values: ValueSet, tops: Floats) -> Floats:
    """The ends of cells that have some of the values on either side."""
    if not values.spans:
        return tops[:0]
    return tops[(values.spans[0][0] <= tops) & (tops < values.spans[-1][1])]


def halved(column: Column, values: ValueSet, tops: Floats | None) -> tuple[ValueSet, ...]:
    """The lower half first, cut between cells if there are `tops`. Nothing if all are alike."""
    if values.missing or not values.spans:
        return (ValueSet(values.spans), ValueSet((), True)) if values.spans else ()
    low, high = values.spans[0][0], values.spans[-1][1]
    cuts = np.array([low / 2 + high / 2]) if tops is None else tops_inside(values, tops)
    if low == high or not len(cuts):
        return ()
    below = ValueSet.between(-math.inf, cuts[len(cuts) // 2])
    halves = column.tightened(values & below), column.tightened(values & ~below)
    return () if halves[0].empty or halves[1].empty else halves


def _with(row: Floats, columns: list[int], values: Floats) -> Floats:
    rows = np.tile(row, (len(values), 1))
    rows[:, columns] = values
    return rows


def one_per_cell(context: Context, domain: Domain, at: int, tops: Floats) -> Floats:
    """A value of the data for each cell, or else its end that is nearest to the data."""
    seen = context.observed[at]
    unseen = _cell_ends(domain, at, tops)
    unseen = unseen[np.argsort(np.abs(unseen - np.median(seen if len(seen) else 0)))]
    values = np.concatenate([seen, unseen])
    values = values[domain.box[at].has_each(values)]
    cells = np.where(np.isnan(values), -1, np.searchsorted(tops, values))
    return np.sort(values[np.unique(cells, return_index=True)[1]])


def _spread(context: Context, domain: Domain, at: int, tops: Floats | None) -> Floats:
    values, seen = domain.box[at], context.observed[at]
    seen = seen[values.has_each(seen)]
    ends = _cell_ends(domain, at, np.empty(0) if tops is None else tops)
    if context.form.unbounded and len(seen):  # The far ends of the domain are of no use.
        ends = ends[~(np.abs(ends) >= domain.schema.columns[at].float32_extent[1])]
    finite = np.append(ends[np.isfinite(ends)], seen)
    even = np.linspace(finite.min(), finite.max(), _MOST_SAMPLED) if len(finite) else finite
    even = even.round(3 - int(np.log10(np.ptp(even)))) if len(even) and np.ptp(even) else even
    tried = [seen[:: len(seen) // _MOST_SAMPLED + 1], ends, domain.schema.columns[at].floor(even)]
    found = np.unique(np.concatenate(tried))
    return np.asarray(found[values.has_each(found)])


def _cell_ends(domain: Domain, at: int, tops: Floats) -> Floats:
    column, ends = domain.schema.columns[at], np.ravel(domain.box[at].spans)
    with np.errstate(over="ignore"):
        beside = [column.floor(tops), column.ceil(np.nextafter(tops, np.inf))]
    return np.concatenate([*beside, ends, [np.nan]])
