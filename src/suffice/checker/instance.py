"""A question's model and data with its units for features, so that both units look alike."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from suffice.checker.proofs.certificates import Proofs
from suffice.checker.regions import SplitSide
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.models.dnf import OrthogonalDNF
from suffice.models.form import Form
from suffice.models.outcome import ANY_CLASS, Outcome
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.pace import Pace
from suffice.schema.column import Column
from suffice.schema.containers import PandasContainer
from suffice.schema.domain import Domain
from suffice.schema.features import Features
from suffice.schema.table import Schema

Members: TypeAlias = frozenset[int]

GUESSES = 500
"""How many rows of the data are tried before a program is written."""
_FEW_ROWS = 16


@dataclass(frozen=True, eq=False)
class Instance:
    form: Form
    predict: Callable[[Floats], Ints]
    """The model's own, where it has one for such rows. It has the last word on every row."""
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
    """The columns on which the form is only known to agree with the model at some values."""

    def extended(self, schema: Schema) -> "Instance":
        """For a program, in which derived columns are unknowns like any other."""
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
        """The row whose values are preferred."""
        return self.data[0] if self.row is None else self.row


@dataclass(frozen=True, eq=False)
class Examined(Query[Context]):
    """A question that is put again, with a source of certificates."""

    proofs: Proofs | None = None


def of_features(query: Query[Context]) -> Instance:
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
    """The tree as a function of a Boolean column for each test."""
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
