"""A question, checked and tied to its context."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, TypeVar, get_args

import numpy as np

from suffice.context.conditions import as_conditions
from suffice.context.context import C, Context
from suffice.context.rows import locate
from suffice.errors import InputError, unknown
from suffice.models.outcome import Outcome, other_than
from suffice.results.condition import Condition
from suffice.results.question import Kind, Method, Question, Unit
from suffice.results.reason import Reason
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.scalars import plain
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
        prediction = self.prediction
        return Reason(
            features=self.units.named(members),
            prediction=None if prediction is None else self.context.classes.labels[prediction],
            question=self.question,
            setting=self.context.setting,
            notes=(*fields.pop("notes", ()), *self.context.notes),
            **fields,
        )


def ask(
    context: C,
    row: Any,
    kind: Kind,
    *,
    delta: float | None = None,
    relative: bool = False,
    method: Method = "shrink",
    cost: Mapping[Any, float] | None = None,
    exclude: Iterable[Any] = (),
    unit: Unit = "feature",
    epsilon: float | None = None,
    confidence: float = 0.99,
    target: Any = None,
    time_limit: float | None = 60,
) -> Query[C]:
    coded, schema = None, context.schema
    if row is not None:
        context, coded, schema = locate(context, row)
    question = Question(
        kind=_choice("kind", kind, _KINDS),
        row=None if coded is None else schema.plain(coded),
        delta=None if delta is None else _delta(delta),
        relative=bool(_choice("value of relative", relative, (False, True))),
        method=_choice("method", method, _METHODS),
        cost=None if cost is None else _costs(cost),
        exclude=names_of(exclude, "exclude"),
        unit=_choice("unit", unit, _UNITS),
        epsilon=None if epsilon is None else _at_least_zero("epsilon", epsilon),
        confidence=_confidence(confidence),
        target=_target(target),
    )
    _check_together(question)
    if question.target is not None:
        context = context.with_class(question.target)
    return Query(context, question, coded, schema, deadline_of(time_limit))


def deadline_of(time_limit: float | None) -> Deadline:
    unlimited = time_limit is None or time_limit == math.inf
    return Deadline(None if unlimited else _at_least_zero("time_limit", time_limit))


def ask_about_row(context: C, row: Any, kind: Kind = "sufficient", **options: Any) -> Query[C]:
    """As `ask`, for a question that has no global form."""
    if row is None:
        raise InputError("This question is about one decision. Pass a row, such as data.iloc[0].")
    return ask(context, row, kind, **options)


def names_of(names: Any, option: str) -> tuple[str, ...]:
    """One name or several, as a tuple."""
    if isinstance(names, str):
        return (names,)
    if not isinstance(names, Iterable):
        raise InputError(f"{option} is {names!r}. Give a list of feature names.")
    texts = tuple(map(str, names))
    return tuple(sorted(texts)) if isinstance(names, (set, frozenset)) else texts


_KINDS, _METHODS, _UNITS = get_args(Kind), get_args(Method), get_args(Unit)


def _choice(what: str, value: Any, choices: tuple[Any, ...]) -> Any:
    if value not in choices:
        raise unknown(what, value, choices)
    return value


def _delta(delta: Any) -> float:
    if not isinstance(delta, numbers.Real) or not 0 < float(delta) <= 1:
        raise InputError(f"delta is {delta!r}. Give a number above 0 and at most 1, such as 0.95.")
    return float(delta)


def _target(target: Any) -> Any:
    if isinstance(target, (list, set, dict, np.ndarray)):
        raise InputError(f"target is {target!r}. Name one class, or leave it out for any other.")
    return plain(target)


def _confidence(confidence: Any) -> float:
    if not isinstance(confidence, numbers.Real) or not 0 < float(confidence) < 1:
        raise InputError(
            f"confidence is {confidence!r}. Give a number between 0 and 1, such as 0.99."
        )
    return float(confidence)


def _at_least_zero(what: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{what} is {value!r}. Give a finite number that is not negative.")
    return float(value)


def _costs(cost: Any) -> dict[str, float]:
    if not hasattr(cost, "items"):
        raise InputError(f"cost is a {type(cost).__name__}. Give a dict of feature to cost.")
    return {str(name): _at_least_zero(f"The cost of {name!r}", c) for name, c in cost.items()}


def _check_together(question: Question) -> None:
    exact, local = question.delta is None, question.row is not None
    if question.relative and exact:
        raise InputError("relative=True says how to read delta. Pass a delta too.")
    if question.epsilon is not None and not (exact and local):
        raise InputError("epsilon confines an exact question about a row. Pass a row and no delta.")
    if question.unit == "split" and not (exact and local):
        raise InputError("unit='split' is for exact questions on a row. Pass a row and no delta.")
    if question.unit == "split" and question.epsilon is not None:
        raise InputError("epsilon ranges over columns, not tests. Use it with unit='feature'.")
    if question.target is not None and not (local and question.kind == "contrastive"):
        raise InputError("target is the class that a row should reach. Ask contrastive(row).")
