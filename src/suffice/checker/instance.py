"""The terms that all methods share: the model and data under test, and the rows that are sought.

A *unit* is what a reason is made of: a feature, or a test of a tree. An `Instance` presents either
as a feature, so that no method has to tell them apart.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from suffice.checker.proofs.certificates import Proofs
from suffice.checker.regions import SplitSide
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.models.dnf import OrthogonalDNF
from suffice.models.form import Form
from suffice.models.outcome import ANY_CLASS, Outcome
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline, Pace
from suffice.schema.column import Column
from suffice.schema.containers import PandasContainer
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.schema.features import Features
from suffice.schema.table import Schema
from suffice.schema.valueset import ValueSet

Members: TypeAlias = frozenset[int]
"""A set of units, by their indices."""
WholeCosts: TypeAlias = NDArray[Any]
"""An integer cost for each unit; Python's own integers if their sum needs more than 64 bits."""

GUESSES = 500
"""How many rows of the data are tried before a program is written."""
ABSENT = -1
"""In place of the class of a row that cannot occur."""
_FEW_ROWS = 16


@dataclass(frozen=True, eq=False)
class Instance:
    form: Form
    predict: Callable[[Floats], Ints]
    """The model's own `predict`, which confirms every counterexample."""
    data: Floats
    row: Floats | None
    outcome: Outcome
    """What counts as a change of `row`. A global question compares pairs of rows instead."""
    deadline: Deadline
    orthogonal: bool
    """Whether the form's trees are the terms of an orthogonal DNF."""
    inputs: tuple[int, ...] | None = None
    """Where the form's columns are in a row, if they are not the row itself."""
    proofs: Proofs | None = None
    probed: tuple[int, ...] = ()
    """The columns in a step of the user's own, which was only tested at some values."""

    def extended(self, schema: Schema) -> "Instance":
        """With the derived columns appended to each row, as in a program."""
        if schema.derivation is None:
            return self
        row = None if self.row is None else schema.extended(self.row[None])[0]
        form, inputs = self.form.on_inputs, schema.derivation.inputs
        return replace(self, form=form, data=schema.extended(self.data), row=row, inputs=inputs)

    def model_rows(self, rows: Floats) -> Floats:
        return rows if self.inputs is None else np.ascontiguousarray(rows[:, self.inputs])

    def input_of(self, column: int) -> int | None:
        """The column's position among the form's, if it is one of them."""
        if self.inputs is None:
            return column
        return self.inputs.index(column) if column in self.inputs else None

    @property
    def reference(self) -> Floats:
        """The explained row, or for a global question the first row of the data."""
        return self.data[0] if self.row is None else self.row


@dataclass(frozen=True, eq=False)
class Examined(Query[Context]):
    """An answer's question as the checker puts it again, with a source of certificates."""

    proofs: Proofs | None = None
    challenger: Any = None
    """The second model, for an answer of `versus`."""


def of_features(query: Query[Context]) -> Instance:
    """The instance whose units are the model's features."""
    context, deadline = query.context, query.deadline
    own, data = context.black_box.predict, context.data
    pace = Pace(lambda count: own(data.take(np.arange(count), 0, mode="wrap")))

    def predict(rows: Floats) -> Ints:
        """In calls that are short enough to keep to the deadline."""
        return own(rows) if len(rows) <= _FEW_ROWS else pace.predict(own, rows, deadline)

    outcome = ANY_CLASS if query.row is None else query.outcome
    proofs = query.proofs if isinstance(query, Examined) else None
    orthogonal = isinstance(context.model, OrthogonalDNF)
    case = Instance(context.form, predict, data, query.row, outcome, deadline, orthogonal)
    return replace(case, proofs=proofs, probed=tuple(map(context.schema.position, context.tested)))


def of_tests(query: Query[Context]) -> tuple[Instance, Domain, list[SplitSide]]:
    """The instance whose units are a tree's tests, each as a Boolean column."""
    view = query.context.split_view(query.row)
    names = view.units.names or ("no test",)
    columns = tuple(Column(name, "boolean", np.dtype(bool)) for name in names)
    schema = Schema(columns, PandasContainer({name: name for name in names}), names)
    data = view.code(query.context.data[:GUESSES])
    domain = Domain.of(schema, Features.of(schema, {}), data[:1], {}, accepted={}, unbounded=False)
    assert query.row is not None, "only a question about a row has tests for units"
    row, sides = view.code(query.row[None])[0], []
    for (column, _, passing), passed in zip(view.tests, row, strict=False):
        side = passing if passed else ~passing
        # Where no value can be missing, the view does not tell which way one would go.
        gaps = bool(view.can_be_missing[column])
        sides.append(SplitSide(column, side._replace(missing=side.missing and gaps), gaps))
    tree = replace(of_features(query), form=view.trees, predict=view.trees.predict, probed=())
    return replace(tree, data=data, row=row), domain, sides


class WantedRow(NamedTuple):
    """A row in `region` that can occur, and meets `outcome`."""

    region: Domain
    outcome: Outcome
    or_absent: bool = False
    """Whether a row that cannot occur will do as well."""

    def met(self, labels: Ints) -> Bools:
        return np.where(labels == ABSENT, self.or_absent, self.outcome.met(labels))


class Budget(NamedTuple):
    """The features on which a row differs from the reference must cost less than `limit`."""

    costs: WholeCosts
    limit: int


class Radius(NamedTuple):
    """The row must be no farther from the reference than `limit`."""

    distance: Distance
    limit: float

    def narrowing(self, region: Domain) -> Domain:
        """The region without the values that exceed the limit by themselves."""
        distance = self.distance
        with np.errstate(divide="ignore", invalid="ignore"):
            radii = np.where(distance.slope > 0, self.limit / distance.slope, np.inf)
        near = region.around(distance.row, np.where(np.isnan(distance.row), np.inf, radii))
        gaps = (ValueSet((), values.missing) for values in region.box)
        box = tuple(values | gap for values, gap in zip(near.box, gaps, strict=True))
        return replace(near, combinations=region.combinations).within(box)


def labels_of(instance: Instance, domain: Domain, rows: Floats) -> Ints:
    """The class of each row, or `ABSENT` if it breaks a constraint: the model is not asked then."""
    if domain.is_product:
        return instance.predict(rows)
    labels, occurs = np.full(len(rows), ABSENT), domain.can_occur(rows)
    if occurs.any():
        labels[occurs] = instance.predict(rows[occurs])
    return labels


def differs(rows: Floats, other: Floats) -> Bools:
    """Cell by cell. Two missing values are equal."""
    return np.asarray((rows != other) & ~(np.isnan(rows) & np.isnan(other)))
