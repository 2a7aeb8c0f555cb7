"""A question, checked and tied to its context."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import numpy as np

from suffice.context.conditions import as_conditions
from suffice.context.context import C, Context
from suffice.context.rows import locate
from suffice.context.scores import WITHIN, scorer
from suffice.errors import A_ROW, InputError, Message, option
from suffice.models.outcome import Outcome, other_than
from suffice.results.condition import Condition
from suffice.results.option_checks import at_least_zero, stated_values
from suffice.results.question import TIME_LIMIT, Bounds, Question, Setting
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.features import Units
from suffice.schema.formulas import Constraint
from suffice.schema.table import Schema

C_co = TypeVar("C_co", bound=Context, covariant=True)

Q = TypeVar("Q", bound=Question)

_WITHIN = Message("within=", "--within")
_TIME_LIMIT = option("time_limit")


@dataclass(frozen=True, eq=False)
class Query(Generic[C_co]):
    context: C_co
    question: Question
    row: Floats | None
    schema: Schema
    """The context's, with the row's own values in the columns that the model never reads."""
    deadline: Deadline
    centre: float | None = None
    """For a regressor, the row's prediction, around which the context has its bands."""
    free_dummies: bool = field(default=False, kw_only=True)
    """Whether a change may turn any of a category's dummies on or off, as it once could."""

    def asked(self, declaring: type[Q]) -> Q:
        """The question, as the subclass that declares its own options."""
        assert isinstance(self.question, declaring)
        return self.question

    @cached_property
    def prediction(self) -> int | None:
        """The class of the row."""
        return None if self.row is None else int(self.context.predict(self.row[None])[0])

    @property
    def label(self) -> Any:
        """The prediction as the user is told it."""
        if self.centre is not None:
            return self.centre
        return None if self.prediction is None else self.context.classes.labels[self.prediction]

    @cached_property
    def score(self) -> float | None:
        return self.context.score_for(self.row)

    @cached_property
    def scorer(self) -> Callable[[Floats], Floats]:
        """The scores that the question's loss measures, with a row for each coded row."""
        return scorer(self.context.model, self.context.schema, self.question.loss)

    def centred(self, centre: float) -> Self:
        """The question to a regressor that predicts `centre` for the row."""
        assert self.question.within is not None
        context = self.context.around(centre, self.question.within)
        return replace(self, context=context, centre=centre)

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
    def dummies(self) -> tuple[Constraint, ...]:
        """They keep a changed row to one level of each category that is given as dummies."""
        question, row = self.question, self.row
        changes = question.seeks_change and question.unit == "feature"
        if row is None or self.free_dummies or not (changes and question.is_exact):
            return ()
        return tuple(filter(None, (each.kept_from(row) for each in self.context.dummies)))

    @property
    def setting(self) -> Setting:
        names, setting = tuple(each.text for each in self.dummies), self.context.setting
        return replace(setting, dummies=names) if names else setting

    def around_row(self, domain: Domain) -> Domain:
        """One of the context's domains, as it stands for this row."""
        assert self.row is not None
        domain = domain.including(self.row, self.context.stated_domain)
        constraints = (*domain.constraints, *self.dummies)
        return replace(domain, constraints=constraints) if self.dummies else domain

    @cached_property
    def domain(self) -> Domain:
        """What an exact question ranges over."""
        context, row, epsilon = self.context, self.row, self.question.epsilon
        if row is None:
            return context.domain
        domain = self.around_row(context.domain)
        if epsilon is None:
            return domain
        ranges = context.ranges
        return domain.around(row, np.where(np.isnan(ranges), np.inf, epsilon * ranges))

    @property
    def domain_conditions(self) -> tuple[Condition, ...] | None:
        """None where the question and the setting say it all: for a tree's tests, and images."""
        if self.question.unit == "split" or self.schema.images:
            return None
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
        units, only, excluded = self.units, self.question.only, self.question.exclude
        allowed = units.all if only is None else units.indices(only)
        return allowed - units.indices(excluded) if excluded else allowed


def ask(
    context: C,
    row: Any,
    kind: str,
    declaring: type[Question] = Question,
    /,
    *,
    time_limit: float | None = TIME_LIMIT,
    **options: Any,
) -> Query[C]:
    """`options` are those of the `declaring` class."""
    if context.regressor and row is not None and options.get("within") is None:
        options["within"] = context.usual_distance
    context = fit_for(context, row, options)
    if context.regressor and row is None and options["loss"] == "flip":
        options["loss"] = "variance"
    for name in declaring.options_typed(Bounds):
        if options.get(name) is not None:
            context, options[name] = _reaching(context, options[name], name)
    coded, schema = None, context.schema
    if row is not None:
        context, coded, schema = locate(context, row)
    question = declaring.checked(kind, None if coded is None else schema.plain(coded), options)
    if question.target is not None and not context.regressor:
        context = context.with_class(question.target)
    if row is None and question.is_exact and "delta" in options:
        context.require_table("An exact question about all rows, with no delta or size,")
    query = Query(context, question, coded, schema, deadline_of(time_limit))
    if question.loss != "flip":
        _ = query.scorer
        if question.is_exact and "delta" in options:  # `value` and `curve` have no aim.
            raise InputError(
                option("loss", question.loss)
                + " measures a share of the score, so the question needs an aim. Pass "
                + option("delta", 0.9)
                + " or "
                + option("size", 4)
                + "."
            )
    if coded is None or not context.regressor:
        return query
    query = query.centred(context.prediction_for(coded))
    if query.prediction != query.context.classes.find(WITHIN):
        raise InputError(
            "The model's prediction for this row varies from call to call by more than "
            + option("within")
            + " allows. Widen it, or make the model predict on one thread and without chance."
        )
    return query


def ask_of_score(
    context: C,
    row: Any,
    kind: str,
    declaring: type[Question] = Question,
    /,
    *,
    time_limit: float | None = TIME_LIMIT,
    **options: Any,
) -> Query[C]:
    """As `ask`, for a question about a row's score. It suits a regressor as it is."""
    context, coded, schema = locate(context, row)
    question = declaring.checked(kind, schema.plain(coded), options)
    return Query(context, question, coded, schema, deadline_of(time_limit))


def about_scores(context: C, kind: str, time_limit: float | None) -> Query[C]:
    """An exact global question that needs no classes, and so suits a regressor too."""
    return Query(context, Question(kind), None, context.schema, deadline_of(time_limit))


def _reaching(context: C, bounds: Any, name: str) -> tuple[C, dict[str, Any]]:
    """The context whose dates go as far as the bounds, and those as the columns spell them."""
    schema = context.schema
    stated = schema.stated(stated_values(bounds, name))
    dates = {n: x for n, x in stated.items() if schema.columns[schema.position(n)].dated}
    lacking = schema.lacking(dates)
    return context.widened(lacking) if any(lacking.values()) else context, stated


def fit_for(context: C, row: Any, options: Mapping[str, Any]) -> C:
    """The context of a model's numbers if there is a distance, and of its classes if not."""
    within = options.get("within")
    if context.regressor and row is None and not (within is None and _takes_variance(options)):
        raise InputError(
            "The model is a regressor, and this global question needs classes. Cut its "
            "prediction with "
            + Message("Bands(model, cuts)", "--cuts")
            + ", pass "
            + A_ROW
            + ", or ask which features account for its variance with "
            + option("delta")
            + " or "
            + option("size")
            + "."
        )
    if within is None or context.regressor:
        return context
    if (regressor := context.as_regressor) is None:
        raise InputError(
            _WITHIN + " is for a model that predicts a number, and this one is a classifier. "
            "Leave it out, or pass a function that returns the score."
        )
    return regressor


def _takes_variance(options: Mapping[str, Any]) -> bool:
    """Whether the question has a loss among its options and, if it seeks a reason, an aim."""
    aims = [options[name] for name in ("delta", "size") if name in options]
    return "loss" in options and (not aims or any(aim is not None for aim in aims))


def deadline_of(time_limit: float | None) -> Deadline:
    unlimited = time_limit is None or time_limit == math.inf
    return Deadline(None if unlimited else at_least_zero(time_limit, _TIME_LIMIT))
