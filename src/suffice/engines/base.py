"""The interface between the exact questions and the forms of model.

Each form has an `Engine`, which answers four queries. Three are about a box, and go through its
`BoxOracle`: find a row of an outcome, bound the score, and find the closest row. The fourth is for
a pair of rows that differ only in some features. A `RowOracle` restates the first for one decision,
in the terms of the searches over sets of features.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Protocol

import numpy as np

from suffice.context.context import Context
from suffice.context.split_view import SplitView
from suffice.engines.steps import Steps
from suffice.errors import UnsupportedError
from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.memo import Recent
from suffice.schema.column import Column
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.schema.floats import same
from suffice.schema.steps import Stepped, on_steps, step_below
from suffice.schema.table import Schema
from suffice.schema.valueset import Box
from suffice.search import Subset
from suffice.search.costs import cost_of, whole_costs
from suffice.search.oracle import ChangeOracle, FamilyOracle, Least, Shrunk, UndecidedError
from suffice.values.paths import Paths

DISTANCE_ROUNDING = 1e-6
"""Distances that differ by a smaller share count as equal."""
_FEW_ROWS = 500
"""Each plan has an oracle of its own, which looks for plain values in this many rows."""


class Engine(ABC):
    """The searches for one form of model. It is made once for a context, and keeps what they share.

    A new form implements the abstract methods. The rest are shortcuts, whose defaults are sound.
    """

    proves = True
    """Whether it reasons about the model itself, and so has proofs on a domain of any size."""
    outruns_enumeration = False
    """Whether `differing_pair` is the quicker even on a domain that could be enumerated."""
    stepwise = False
    """Whether the model is constant between the form's `breakpoints`."""
    has_splits = False
    """Whether the model is made of splits on the features, so that `split_gains` works."""
    has_one_path = False
    """Whether the model is a single tree, so that `path_oracle` and `path_units` work."""

    def __init__(self, context: Context) -> None:
        self.context = context

    @abstractmethod
    def box_oracle(self, domain: Domain, deadline: Deadline) -> BoxOracle:
        """An oracle for boxes in the domain. It need not heed groups or constraints."""

    @abstractmethod
    def restricted(self, oracle: BoxOracle, domain: Domain) -> BoxOracle:
        """A `box_oracle`, held to the groups, constraints and derived columns of a domain."""

    @abstractmethod
    def differing_pair(self, free: Subset, deadline: Deadline) -> Floats | None:
        """Two rows of the context's domain that differ only in `free` and get different classes.

        None proves that there are none. Raises `TimeLimitError` or `UndecidedError`.
        """

    def oracle(self, domain: Domain, deadline: Deadline) -> BoxOracle:
        """The oracle for the rows of a domain that can occur."""
        return self.restricted(self.box_oracle(domain, deadline), domain)

    def closest_oracle(self, domain: Domain, deadline: Deadline) -> BoxOracle:
        """As `oracle`, for a caller that wants mostly `closest`."""
        return self.oracle(domain, deadline)

    def covers(self, domain: Domain) -> bool:
        """Whether it can answer exact questions on the whole of a domain."""
        return self.proves or domain.enumerable

    def global_search(self, deadline: Deadline) -> GlobalSearch | None:
        """The form's own way to answer global questions, if it has one."""
        return None

    def falls(self, column: int, margins: Floats, deadline: Deadline) -> Iterator[Fall]:
        """Each step up in a column at which a margin, a line of weights on `Form.sums`, falls."""
        raise UndecidedError

    def widened(self, case: Case, kept: Subset, deadline: Deadline) -> Box | None:
        """A maximal box around the values of a sufficient set, if there is a direct way to it."""
        return None

    def sweep(self, rows: Floats, column: int, values: Floats, deadline: Deadline) -> Steps:
        """What the model gives each row as a column takes these values: rising, and NaN last.

        It heeds no constraint. Raises `TimeLimitError`.
        """
        first, row = np.indices((len(values), len(rows)), np.int32).reshape(2, -1)
        steps = Steps(row, first, np.empty(len(row), np.int64), None)
        for block, trials in steps.trials(rows, column, values):
            steps.labels[block] = self.context.predict_within(trials, deadline)
        return steps

    def may_change(self, rows: Floats, free: Bools) -> Bools:
        """False for each row whose class is proved to stand, whatever the `free` columns hold."""
        return np.ones(len(rows), dtype=np.bool_)

    def column_uses(self) -> Ints:
        """How often the model reads each column; 0 only if it never does."""
        return self.context.form.tested.astype(np.int64)

    def paths(self, view: SplitView | None) -> Paths | None:
        """The paths of a single tree whose units are independent: features, or a view's tests."""
        return None

    def path_oracle(self, case: Case, view: SplitView | None) -> FamilyOracle:
        """The minimal contrastive sets of a single tree's row: of features, or a view's tests."""
        raise NotImplementedError

    def path_units(self, case: Case, view: SplitView | None) -> Subset:
        """The features, or a view's tests, on the row's path through a single tree."""
        raise NotImplementedError

    def split_gains(self) -> tuple[Ints, Floats]:
        """For each node, the column that it tests and the impurity that this removes."""
        raise UnsupportedError(
            "The weights 'importance' are those of trees, but this model has form "
            f"{self.context.form.name!r}. Use 'shap', 'banzhaf' or 'lime'."
        )


class FormEngine(Engine):
    """The engine of a model that was read. One oracle serves every domain of the same columns."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._stepped: Recent[tuple[BoxOracle, Schema]] = Recent(1)

    @abstractmethod
    def build(self, schema: Schema, rows: Floats) -> BoxOracle:
        """An oracle over the model's own columns. It prefers the values that `rows` have."""

    def box_oracle(self, domain: Domain, deadline: Deadline) -> BoxOracle:
        schema, rows = domain.schema, self.context.model_data
        if not any(isinstance(column, Stepped) for column in schema.columns):
            return self._unstepped
        rows = rows[:: len(rows) // _FEW_ROWS + 1]
        # The schema is kept so that no other can take its identity.
        return self._stepped.get(id(schema), lambda: (self._on(schema, rows), schema))[0]

    @cached_property
    def _unstepped(self) -> BoxOracle:
        return self._on(self.context.schema, self.context.model_data)

    def _on(self, schema: Schema, rows: Floats) -> BoxOracle:
        inputs = schema.of_model
        return self.build(inputs, on_steps(inputs, rows))


class GlobalSearch(Protocol):
    """Answers for all the rows of the context's domain at once."""

    def changing(self, free: Subset, deadline: Deadline) -> Subset | None:
        """Some of these features that can change some prediction; None if they cannot."""

    def always_changes(self, free: Subset, deadline: Deadline) -> bool:
        """Whether these features can change the prediction of every row."""


class Fall(NamedTuple):
    """Two values of a column between which a margin may fall."""

    low: float
    high: float
    starts: Iterable[Floats]
    """Tables of rows at which it does. An empty table means any row, and no table none."""


@dataclass(frozen=True, eq=False)
class Case:
    """One decision to explain."""

    row: Floats
    prediction: int
    outcome: Outcome
    """What counts as a change: any other class, or the target alone."""
    domain: Domain
    """It includes the row."""

    def changed(self, other: Floats) -> Subset:
        """The features on which another row differs."""
        differs = ~same(other, self.row)
        return frozenset(self.domain.features.of_column[differs].tolist())


class Closest(NamedTuple):
    """The best row that a search found, and what it proved of all the others."""

    row: Floats | None
    lower_bound: float
    """No row is nearer. It is the row's own distance once that is proved least, up to
    `DISTANCE_ROUNDING`; with no row, it is the limit of the search once none is proved to exist."""
    proved: bool = False
    """The search is complete, though rounding in the scores leaves `lower_bound` a little short."""


class Bound(NamedTuple):
    """What a relaxation shows of the greatest score in a box."""

    upper: float
    """No row scores more, rounding included. It is -inf for an empty box."""
    row: Floats | None
    """A row of the box whose score comes near that, if one was found."""


class BoxSearch(ABC):
    """Finds rows in boxes. No answer depends on what was asked before."""

    @abstractmethod
    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        """A coded row in `box` whose class meets `outcome`; None if there is none.

        Its values are ones that the columns can hold, and those of `near` where that is cheap.
        `near` need not lie in the box. Raises `TimeLimitError` or `UndecidedError`.
        """


class BoxOracle(BoxSearch):
    """The three queries about a box. It is built once for a model."""

    @abstractmethod
    def closest(
        self, box: Box, outcome: Outcome, distance: Distance, below: float, deadline: Deadline
    ) -> Closest:
        """The nearest row in `box` whose class meets `outcome`, if it is nearer than `below`.

        `distance.row` need not lie in the box. It never raises for time or rounding: it returns
        what it has, with a lower bound that holds.
        """

    @abstractmethod
    def bound(self, box: Box, weights: Floats, near: Floats, deadline: Deadline) -> Bound:
        """Bounds `weights @ scores` in `box`, for the form's raw scores. It never raises for time.

        A model that gives only classes scores 1 for a row's class, and 0 for each other.
        """

    def bounds(self, box: Box, lines: Floats, near: Floats, deadline: Deadline) -> list[Bound]:
        """`bound` for each of several lines of weights, which may share some of the work."""
        return [self.bound(box, weights, near, deadline) for weights in lines]

    def at(self, case: Case) -> RowOracle:
        """The view of one decision. An oracle overrides this to keep state between calls."""
        return RowOracle(self, case)


class RowOracle(ChangeOracle):
    """A box oracle seen from one row, with features for units."""

    recalled: int | None = None
    """How many of the latest counterexamples are worth looking through before a search."""

    def __init__(self, oracle: BoxOracle, case: Case) -> None:
        super().__init__(len(case.domain.features))
        self.oracle = oracle
        self.case = case
        self.known: dict[Subset, Floats] = {}
        """The counterexamples found so far, by the features that they change."""

    def change(self, free: Subset, deadline: Deadline) -> Subset | None:
        found = self.counterexample(free, deadline)
        return None if found is None else self.case.changed(found)

    def known_conflicts(self) -> Iterable[Subset]:
        return sorted(self.known, key=len)

    def counterexample(self, free: Subset, deadline: Deadline) -> Floats | None:
        """A row that meets the outcome and differs only inside `free`."""
        for changed, row in islice(reversed(self.known.items()), self.recalled):
            if changed <= free:
                return row
        found = self.search(free, deadline)
        if found is not None:
            self.known[self.case.changed(found)] = found
        return found

    def cheaper(
        self,
        kind: str,
        costs: Floats,
        allowed: Subset,
        best: Shrunk,
        shrunk: Callable[[Subset], Shrunk],
        deadline: Deadline,
    ) -> Least | None:
        """Under constraints, this is far quicker than hitting sets, where it ends in a proof."""
        domain = self.case.domain
        if kind == "sufficient" or domain.is_product or domain.combinations:
            return None
        least = self._cheaper_change(costs, allowed, best, shrunk, deadline.share(0.5))
        proved = least is not None and least.lower_bound >= cost_of(least.best.members, costs)
        return least if proved else None

    def _cheaper_change(
        self,
        costs: Floats,
        allowed: Subset,
        best: Shrunk,
        shrunk: Callable[[Subset], Shrunk],
        deadline: Deadline,
    ) -> Least | None:
        """The nearest row, if a change of any size costs what its column does."""
        case, (whole, grain) = self.case, whole_costs(costs)
        least = sum(whole[unit] for unit in best.members)
        if least > 1 / DISTANCE_ROUNDING:  # The search could not tell such totals apart.
            return None
        box = case.domain.fixing(case.row, self.units - allowed)
        fees = np.array([min(cost, least) for cost in whole], dtype=np.float64)
        distance = Distance(case.row, np.zeros(len(fees)), fees, fees, np.arange(len(fees)))
        found = self.oracle.closest(box, case.outcome, distance, least - 0.5, deadline)
        if found.row is not None:
            self.known[case.changed(found.row)] = found.row
            best = shrunk(case.changed(found.row))
        bound = math.ceil(found.lower_bound * (1 - DISTANCE_ROUNDING / 4)) * grain
        return Least(best, min(bound, cost_of(best.members, costs)))

    def proved_example(self, free: Subset) -> Floats | None:
        """As `counterexample`, for an oracle that proves changes without naming rows. No search."""
        return None

    def widened(self, kept: Subset, deadline: Deadline) -> Box | None:
        """A maximal box around the values of a sufficient set, if the oracle has a way to it."""
        return None

    def search(self, free: Subset, deadline: Deadline) -> Floats | None:
        case = self.case
        box = case.domain.fixing(case.row, self.units - free)
        return self.oracle.find(box, case.outcome, case.row, deadline)


class ColumnTypes:
    """Rounds the values of many columns at once to those that each can hold."""

    def __init__(self, schema: Schema) -> None:
        columns = schema.columns
        types = np.array(["whole" if c.whole else c.storage.name for c in columns])
        examples = dict(zip(types.tolist(), columns, strict=True))
        self._coarse = [
            (c if c.whole else Column(c.name, c.kind, c.dtype), types == name)
            for name, c in examples.items()
            if name != "float64"
        ]
        """For each type that holds fewer values than float64: a column of it, and all of them."""
        steps = [(c.per_unit, c.own) if isinstance(c, Stepped) else (0, 0) for c in columns]
        self._per_unit, self._own = np.array(steps, dtype=np.float64).reshape(-1, 2).T
        self._whole = types == "whole"
        stepped = (self._per_unit > 0) & ~self._whole
        self._stepped = [(np.dtype(t), stepped & (types == t)) for t in np.unique(types[stepped])]

    def floor(self, values: Floats, columns: Ints | slice = slice(None)) -> Floats:
        """`Column.floor` of each value, by its own column. By default, the values are a row."""
        return self._floor(values, columns, self._own)

    def ceil(self, values: Floats, columns: Ints | slice = slice(None)) -> Floats:
        return 0.0 - self._floor(-values, columns, -self._own)

    def nearest(self, rows: Floats) -> Floats:
        rows = np.where(self._whole, np.round(rows), rows)
        below, above = self.floor(rows), self.ceil(rows)
        with np.errstate(invalid="ignore"):
            return np.where((self._per_unit > 0) & (above - rows < rows - below), above, below)

    def _floor(self, values: Floats, columns: Ints | slice, own: Floats) -> Floats:
        for example, alike in self._coarse:
            values = np.where(alike[columns], example.floor(values), values)
        for storage, alike in self._stepped:
            below = step_below(values, storage, self._per_unit[columns], own[columns])
            values = np.where(alike[columns], below, values)
        return values
