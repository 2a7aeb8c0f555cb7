"""A question, checked and tied to its subject."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, get_args

import numpy as np

from suffice.errors import InputError, unknown
from suffice.questions.rows import locate
from suffice.questions.subject import Subject
from suffice.results.question import Kind, Method, Question, Unit
from suffice.results.reason import Reason
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.features import Units
from suffice.search import Subset


@dataclass(frozen=True, eq=False)
class Query:
    subject: Subject
    question: Question
    row: Floats | None
    deadline: Deadline

    @cached_property
    def prediction(self) -> int | None:
        """The class of the row."""
        return None if self.row is None else int(self.subject.predict(self.row[None])[0])

    @cached_property
    def target(self) -> int | None:
        """The class that a contrastive reason must reach."""
        if self.question.target is None:
            return None
        prediction = self.prediction
        target = self.subject.classes.index(self.question.target)
        if target == prediction:
            raise InputError(
                f"The row is already classified as {self.question.target!r}. Name another target."
            )
        return target

    def costs(self, units: Units) -> Floats:
        """What each unit costs: 1, unless the user says otherwise."""
        if self.question.cost is None:
            return np.ones(len(units))
        return units.weights(self.question.cost, 1.0, "cost")

    def allowed(self, units: Units) -> Subset:
        excluded = self.question.exclude
        return units.all - units.indices(excluded) if excluded else units.all

    def answer(self, units: Units, members: Iterable[int], **fields: Any) -> Reason:
        """The reason made of `members`, with the `Reason` fields that the search established."""
        prediction = self.prediction
        return Reason(
            features=units.named(members),
            prediction=None if prediction is None else self.subject.classes.labels[prediction],
            question=self.question,
            setting=self.subject.setting,
            notes=(*fields.pop("notes", ()), *self.subject.notes),
            **fields,
        )


class Listed(NamedTuple):
    """Subset-minimal reasons that a search has found."""

    sets: list[Subset]
    complete: bool
    reason: Callable[[Subset], Reason]
    """Builds the answer for one of the sets."""


def ask(
    subject: Subject,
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
) -> Query:
    coded = None
    if row is not None:
        subject, coded = locate(subject, row)
    question = Question(
        kind=_choice("kind", kind, _KINDS),
        row=None if coded is None else subject.schema.plain(coded),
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
    return Query(subject, question, coded, deadline_of(time_limit))


def deadline_of(time_limit: float | None) -> Deadline:
    unlimited = time_limit is None or time_limit == math.inf
    return Deadline(None if unlimited else _at_least_zero("time_limit", time_limit))


def ask_about_row(subject: Subject, row: Any, kind: Kind = "sufficient", **options: Any) -> Query:
    """As `ask`, for a question that has no global form."""
    if row is None:
        raise InputError("This question is about one decision. Pass a row, such as data.iloc[0].")
    return ask(subject, row, kind, **options)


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
    return target.item() if isinstance(target, np.generic) else target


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
