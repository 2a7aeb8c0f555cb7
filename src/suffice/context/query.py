"""A question, checked and tied to its context."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from suffice.context.conditions import as_conditions
from suffice.context.context import C, Context
from suffice.context.rows import locate
from suffice.errors import InputError, option
from suffice.models.outcome import Outcome, other_than
from suffice.results.condition import Condition
from suffice.results.question import (
    TIME_LIMIT,
    Kind,
    Question,
    at_least_zero,
    checked_question,
)
from suffice.results.reason import Reason
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.features import Units
from suffice.schema.table import Schema

C_co = TypeVar("C_co", bound=Context, covariant=True)


@dataclass(frozen=True, eq=False)
class Query(Generic[C_co]):
    context: C_co
    question: Question
    row: Floats | None
    schema: Schema
    """The context's, with the row's own values in the columns that the model never reads."""
    deadline: Deadline

    @cached_property
    def prediction(self) -> int | None:
        """The class of the row."""
        return None if self.row is None else int(self.context.predict(self.row[None])[0])

    @property
    def label(self) -> Any:
        return None if self.prediction is None else self.context.classes.labels[self.prediction]

    @cached_property
    def outcome(self) -> Outcome:
        """What counts as a change of the row's class."""
        prediction, label = self.prediction, self.question.target
        assert prediction is not None, "only a question about a row has an outcome"
        target = None if label is None else self.context.classes.find(label)
        if target == prediction:
            raise InputError(f"The row is already classified as {label!r}. Name another target.")
        return other_than(prediction) if target is None else Outcome(target)

    @cached_property
    def domain(self) -> Domain:
        """What an exact question ranges over."""
        context, row, epsilon = self.context, self.row, self.question.epsilon
        if row is None:
            return context.domain
        domain = context.domain.including(row, context.stated_domain)
        if epsilon is None:
            return domain
        ranges = context.ranges
        return domain.around(row, np.where(np.isnan(ranges), np.inf, epsilon * ranges))

    @property
    def domain_conditions(self) -> tuple[Condition, ...]:
        domain = replace(self.domain, schema=self.schema)
        return as_conditions(domain, domain, self.row, range(len(domain.features)))

    @cached_property
    def units(self) -> Units:
        """What the reasons are made of: features, or the tests of a tree."""
        by_feature = self.question.unit == "feature"
        return self.context.features if by_feature else self.context.split_view(self.row).units

    @cached_property
    def costs(self) -> Floats:
        """What each unit costs: 1, unless the user says otherwise."""
        if self.question.cost is None:
            return np.ones(len(self.units))
        return self.units.weights(self.question.cost, 1.0, "cost")

    @cached_property
    def allowed(self) -> frozenset[int]:
        units, excluded = self.units, self.question.exclude
        return units.all - units.indices(excluded) if excluded else units.all

    def answer(self, members: Iterable[int], **fields: Any) -> Reason:
        """The reason made of `members`, with the `Reason` fields that the search established."""
        return Reason(
            features=self.units.named(members),
            prediction=self.label,
            question=self.question,
            setting=self.context.setting,
            notes=(*fields.pop("notes", ()), *self.context.notes),
            **fields,
        )


def ask(
    context: C, row: Any, kind: Kind, *, time_limit: float | None = TIME_LIMIT, **options: Any
) -> Query[C]:
    """`options` are those that `Question` declares."""
    coded, schema = None, context.schema
    if row is not None:
        context, coded, schema = locate(context, row)
    question = checked_question(kind, None if coded is None else schema.plain(coded), options)
    if question.target is not None:
        context = context.with_class(question.target)
    return Query(context, question, coded, schema, deadline_of(time_limit))


def deadline_of(time_limit: float | None) -> Deadline:
    unlimited = time_limit is None or time_limit == math.inf
    return Deadline(None if unlimited else at_least_zero(time_limit, option("time_limit")))
