"""The answers to questions of recourse."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, get_args, overload

from suffice.results import markup
from suffice.results.formats.codec import (
    FLAG,
    TEXT,
    WHOLE,
    Codec,
    by_name,
    malformed,
    one_of,
    optional,
    record,
    sequence,
    unless,
)
from suffice.results.formats.parts import CONDITION, NAMES, QUESTION, SETTING
from suffice.results.formats.tagged import load_tagged, save_tagged, well_formed
from suffice.results.formats.values import CELL, NUMBER
from suffice.results.numbers import number
from suffice.results.plan_fields import AboutRow, PlanFields
from suffice.results.question import (
    Question,
    Restricting,
    Restriction,
    Setting,
)
from suffice.results.text import counted, printable
from suffice.results.wording import plans
from suffice.results.wording.predictions import prediction_of
from suffice.results.wording.statement import Statement


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Plan(PlanFields):
    """Changes that would get a row another decision, confirmed by the model's own `predict`.

    Attributes
    ----------
    features
        Those that change, in column order.
    counterfactual
        A table of one row: the nearest found that gets `counterfactual_prediction`.
    conditions
        For each feature, the values that work together; the one of most effort first.
    distance, lower_bound
        How far the counterfactual is from the row, and how near any plan can be.
    optimal
        Whether it is proved that no plan is nearer, beyond rounding.
    score, counterfactual_score
        On `Bands`, the scores of the row and of the counterfactual.
    domain
        For each feature, the values among which plans were sought.
    efforts, steps
        By column: what a unit of change, or a change of category, adds to the distance; and the
        number of which a changed value is a multiple, or 0. These and `domain` are None in a plan
        that was saved without them. Its efforts went by ranges, and only integers had steps.
    outside
        The columns in which the row itself breaks `bounds`. A plan may leave those as they are.
    """

    kind: ClassVar[str] = "recourse"

    @property
    def advice(self) -> tuple[str, ...]:
        """Each of `conditions` in words, such as "reduce bill from 9,000 to 4,200 or less"."""
        return tuple(plans.step(condition, self) for condition in self.conditions)

    def to_dict(self) -> dict[str, Any]:
        """The plan as strict JSON."""
        return save_tagged(_PLAN, self, "counterfactual")

    @staticmethod
    def from_dict(saved: Mapping[str, Any]) -> Plan:
        """The plan that `to_dict` saved."""
        plan: Plan = load_tagged(Plan.kind, _PLAN, saved, "counterfactual")
        _check_plan(plan)
        return well_formed(plan)

    def __str__(self) -> str:
        return "\n".join([str(self._claim), *self._details])

    def __repr__(self) -> str:
        proved = "closest" if self.optimal else "not proved closest"
        return f"<Plan: {self.features!r}, distance {number(self.distance, 3)}, {proved}>"

    def _repr_html_(self) -> str:
        return markup.statements_html("Recourse", [self._claim], self._details)

    @property
    def _claim(self) -> Statement:
        lead = plans.goal(prediction_of(self), self.counterfactual_prediction)
        return Statement(lead + "," * (len(self.advice) == 1), self.advice, disjunctive=True)

    @property
    def _details(self) -> list[str]:
        return [*plans.details(self), plans.guarantee(self)]


@dataclass(frozen=True, repr=False, eq=False)
class PlanSet(Sequence[Plan]):
    """Plans for one row, the nearest first. No plan's features contain another's.

    Each plan after the first answers the question with more features excluded, and says which.

    Attributes
    ----------
    optimal
        Whether every search ended in a proof. If there are then fewer than `k`, any other plan
        contains one, no farther, that changes only features of one of these.
    """

    plans: tuple[Plan, ...]
    question: Question
    k: int
    optimal: bool
    kind: ClassVar[str] = "plans"

    def __len__(self) -> int:
        return len(self.plans)

    @overload
    def __getitem__(self, index: int) -> Plan: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Plan]: ...
    def __getitem__(self, index: int | slice) -> Plan | Sequence[Plan]:
        return self.plans[index]

    @property
    def setting(self) -> Setting:
        return self.plans[0].setting

    @property
    def prediction(self) -> Any:
        return self.plans[0].prediction

    def to_dict(self) -> dict[str, Any]:
        """The plans as strict JSON."""
        return save_tagged(_PLAN_SET, self)

    @staticmethod
    def from_dict(saved: Mapping[str, Any]) -> PlanSet:
        """The plans that `to_dict` saved."""
        found: PlanSet = load_tagged(PlanSet.kind, _PLAN_SET, saved)
        if not found.plans:
            raise malformed("plans", "is empty")
        if found.k < 1:
            raise malformed("k", "is below 1")
        _check_question(found.question)
        return well_formed(found)

    def __str__(self) -> str:
        lines = (f"  {line}" for line in self._options())
        return "\n".join([f"{self._lead}:", *lines, *self._details])

    def __repr__(self) -> str:
        return f"<PlanSet: {counted(len(self), 'plan')}>"

    def _repr_html_(self) -> str:
        claim = Statement(self._lead, list(self._options()), disjunctive=True)
        return markup.statements_html("Recourse", [claim], self._details)

    @property
    def _lead(self) -> str:
        return f"The model predicts {prediction_of(self[0])}. Any one of these plans changes that"

    def _options(self) -> Iterator[str]:
        for place, plan in enumerate(self.plans, start=1):
            reached = prediction_of(plan).changed_to(plan.counterfactual_prediction)
            outcome = f"gets {reached}; distance {number(plan.distance, 3)}"
            yield f"{place}. {'; '.join(plan.advice)} ({outcome})"

    @property
    def _details(self) -> list[str]:
        widest = min(self.plans, key=lambda plan: len(plan.question.exclude))
        asked = replace(widest, question=self.question)
        return [
            *plans.rounding(self.plans),
            *plans.margin(self.question),
            *plans.terms(asked),
            *map(printable, asked.notes),
            plans.measure(asked),
            plans.set_guarantee(asked, self.optimal, len(self) < self.k),
        ]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NoRecourse(AboutRow):
    """The finding that no plan exists. `NoReasonError.answer` holds it.

    Attributes
    ----------
    remedies
        Each is a tuple of restrictions which, if lifted together, would allow a plan.
    examples
        A table with such a plan's row for each remedy.
    domain, efforts, steps, outside
        As in `Plan`.
    """

    remedies: tuple[tuple[Restriction, ...], ...]
    examples: Any = None
    kind: ClassVar[str] = "no recourse"

    @property
    def summary(self) -> str:
        remedies = plans.remedies(self.remedies, self.setting)
        return f"{plans.none_exists(self)} {remedies}"

    def to_dict(self) -> dict[str, Any]:
        """The finding as strict JSON."""
        return save_tagged(_NO_RECOURSE, self, "examples")

    @staticmethod
    def from_dict(saved: Mapping[str, Any]) -> NoRecourse:
        """The finding that `to_dict` saved."""
        found: NoRecourse = load_tagged(NoRecourse.kind, _NO_RECOURSE, saved, "examples")
        _check_terms(found)
        named = [(r.kind, r.name is not None) for remedy in found.remedies for r in remedy]
        if not all(found.remedies) or any(has == (kind in _UNNAMED) for kind, has in named):
            raise malformed("remedies", "has one that does not say what is lifted")
        return well_formed(found)

    def __str__(self) -> str:
        return "\n".join([self.summary, *self._details])

    def __repr__(self) -> str:
        return f"<NoRecourse: {counted(len(self.remedies), 'way')} to allow a plan>"

    def _repr_html_(self) -> str:
        return markup.statements_html("Recourse", [Statement(self.summary)], self._details)

    @property
    def _details(self) -> list[str]:
        return [*plans.terms(self), *map(printable, self.notes)]


def _check_question(question: Question) -> None:
    if question.kind != "recourse" or not question.row:
        raise malformed("question", "does not ask for the recourse of a row")


def _check_terms(answer: AboutRow) -> None:
    _check_question(answer.question)
    if len({part is None for part in (answer.domain, answer.efforts, answer.steps)}) > 1:
        raise malformed("", "has only some of domain, efforts and steps")
    for place, amounts in (("efforts", answer.efforts), ("steps", answer.steps)):
        if not all(0 <= amount < math.inf for amount in (amounts or {}).values()):
            raise malformed(place, "has a number that is negative or not finite")
    columns = [column for condition in answer.domain or () for column in condition.columns]
    named = {*columns, *(answer.efforts or ()), *(answer.steps or ()), *answer.outside}
    if not named.issubset(answer.question.row or ()):
        raise malformed("", "names a column that its row lacks")
    if answer.question.within is not None:
        NUMBER.load(answer.prediction, "prediction")


def _check_plan(plan: Plan) -> None:
    """Its wording computes with these."""
    _check_terms(plan)
    if not {c for each in plan.conditions for c in each.columns} <= set(plan.question.row or ()):
        raise malformed("conditions", "names a column that the row lacks")
    if plan.counterfactual is None or not 0 <= plan.lower_bound <= plan.distance < math.inf:
        raise malformed("", "lacks a counterfactual, or a distance at or above its lower bound")
    if plan.question.within is not None:
        NUMBER.load(plan.counterfactual_prediction, "counterfactual_prediction")


_UNNAMED = ("size", "neighbours")
_AMOUNTS = unless(None, optional(by_name(NUMBER)))
_SCORE = unless(None, optional(NUMBER))
_ABOUT_ROW = {
    "prediction": CELL,
    "score": _SCORE,
    "notes": NAMES,
    "question": QUESTION,
    "setting": SETTING,
    "domain": unless(None, optional(sequence(CONDITION))),
    "efforts": _AMOUNTS,
    "steps": _AMOUNTS,
    "outside": unless((), NAMES),
}
_PLAN = record(
    Plan,
    features=NAMES,
    distance=NUMBER,
    lower_bound=NUMBER,
    optimal=FLAG,
    counterfactual_prediction=CELL,
    counterfactual_score=_SCORE,
    conditions=sequence(CONDITION),
    **_ABOUT_ROW,
)
_PLAN_SET = record(
    PlanSet,
    plans=sequence(Codec(Plan.to_dict, lambda saved, _: Plan.from_dict(saved))),
    question=QUESTION,
    k=WHOLE,
    optimal=FLAG,
)
_RESTRICTION = record(Restriction, kind=one_of(*get_args(Restricting)), name=optional(TEXT))
_NO_RECOURSE = record(NoRecourse, remedies=sequence(sequence(_RESTRICTION)), **_ABOUT_ROW)
