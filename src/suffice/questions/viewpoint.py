"""A question's model and data with its units for features, so that both units look alike."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from suffice.checker.finder import GUESSES
from suffice.models.form import Form
from suffice.questions.exact.single_tree import split_view
from suffice.questions.query import Query
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.column import Column
from suffice.schema.containers import PandasContainer
from suffice.schema.domain import Domain
from suffice.schema.features import Features
from suffice.schema.table import Schema


@dataclass(frozen=True, eq=False)
class Viewpoint:
    form: Form
    judge: Callable[[Floats], Ints]
    """The model's own `predict`, where it has one for such rows."""
    domain: Domain
    data: Floats
    row: Floats | None


def of_features(query: Query, domain: Domain) -> Viewpoint:
    subject = query.subject
    return Viewpoint(subject.form, subject.black_box.predict, domain, subject.data, query.row)


def of_tests(query: Query) -> Viewpoint:
    """The tree as a function of a Boolean column for each test."""
    view = split_view(query.subject, query.row)
    names = view.units.names or ("no test",)
    columns = tuple(Column(name, "boolean", np.dtype(bool)) for name in names)
    schema = Schema(columns, PandasContainer({name: name for name in names}), names)
    data = view.code(query.subject.data[:GUESSES])
    domain = Domain.of(schema, Features.of(schema, {}), data[:1], {}, accepted={}, unbounded=False)
    row = None if query.row is None else view.code(query.row[None])[0]
    return Viewpoint(view.trees, view.trees.predict, domain, data, row)
