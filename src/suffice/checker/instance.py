"""A question's model and data with its units for features, so that both units look alike."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from suffice.checker.finder import GUESSES
from suffice.checker.regions import Side
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.models.form import Form
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.pace import Pace
from suffice.schema.column import Column
from suffice.schema.containers import PandasContainer
from suffice.schema.domain import Domain
from suffice.schema.features import Features
from suffice.schema.table import Schema

_FEW_ROWS = 16


@dataclass(frozen=True, eq=False)
class Instance:
    form: Form
    judge: Callable[[Floats], Ints]
    """The model's own `predict`, where it has one for such rows."""
    domain: Domain
    data: Floats
    row: Floats | None
    sides: tuple[Side, ...] = ()


def judge_of(query: Query[Context]) -> Callable[[Floats], Ints]:
    """The model's own `predict`, in calls that are short enough to keep to the deadline."""
    predict, data = query.context.black_box.predict, query.context.data
    pace = Pace(lambda count: predict(data.take(np.arange(count), 0, mode="wrap")))

    def judge(rows: Floats) -> Ints:
        few = len(rows) <= _FEW_ROWS
        return predict(rows) if few else pace.predict(predict, rows, query.deadline)

    return judge


def of_features(query: Query[Context], domain: Domain) -> Instance:
    context = query.context
    domain = replace(domain, schema=query.schema)  # With the row's own values in unread columns.
    return Instance(context.form, judge_of(query), domain, context.data, query.row)


def of_tests(query: Query[Context]) -> Instance:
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
        sides.append(Side(column, side._replace(missing=side.missing and gaps), gaps))
    return Instance(view.trees, view.trees.predict, domain, data, row, tuple(sides))
