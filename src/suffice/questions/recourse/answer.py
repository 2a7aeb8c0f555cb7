"""The answers to questions of recourse: a plan, several plans, or the finding that none exists."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Context
from typing import Any, ClassVar, Literal, Self, TypeAlias, overload

from suffice._moved import pickled_by_name
from suffice.questions.recourse.spec import RecourseQuestion
from suffice.results.answer import Answer, Table
from suffice.results.condition import Condition, value_text
from suffice.results.formats.codec import malformed
from suffice.results.formats.parts import Added
from suffice.results.formats.values import require_number
from suffice.results.numbers import decimal, number, printed_bound, rounded_towards, shortest
from suffice.results.question import Setting
from suffice.results.text import counted, few, joined, labelled, level, named, percent, printable
from suffice.results.wording.predictions import Prediction, cut_offs, moved, prediction_of
from suffice.results.wording.scope import (
    UNSAVED,
    beyond_data,
    date_limits,
    precision,
    proved,
    stated_limits,
    valid_rows,
)
from suffice.results.wording.statement import Statement, Wording

Restricting: TypeAlias = Literal[
    "fixed", "increase", "decrease", "bounds", "size", "neighbours", "constraint", "domain", "range"
]

pickled_by_name(RecourseQuestion)

_VALUES_LISTED, _STEPS_LISTED = 5, 3
_LIFTED = {
    "fixed": "{} could change",
    "increase": "{} could fall",
    "decrease": "{} could rise",
    "bounds": "{} could leave its bounds",
    "size": "more features could change",
    "neighbours": "it need not stay near real rows",
    "constraint": "the constraint {} were dropped",
    "domain": "{} could leave its stated domain",
    "range": "{} could leave the data's range",
}
_UNNAMED = ("size", "neighbours")
"""The restrictions that belong to no one feature."""


@pickled_by_name
@dataclass(frozen=True)
class Restriction:
    """One of the limits on a plan."""

    kind: Restricting
    name: str | None = None
    """Of its feature or column, or the text of a constraint."""


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SearchTerms:
    """The row and the terms of a search for plans, whatever it finds. `Plan` documents them."""

    prediction: Any
    score: Added[float | None] = None
    notes: tuple[str, ...] = ()
    question: RecourseQuestion
    setting: Setting
    domain: Added[tuple[Condition, ...] | None] = None
    efforts: Added[Mapping[str, float] | None] = None
    steps: Added[Mapping[str, float] | None] = None
    outside: Added[tuple[str, ...]] = ()


@pickled_by_name
@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Plan(SearchTerms, Answer):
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
    shorter
        If this plan changes too many features to act on, the nearest that was found with a few.
        It answers the same question with a `size`.
    """

    kind: ClassVar[str] = "recourse"
    features: tuple[str, ...]
    distance: float
    lower_bound: float
    optimal: bool
    counterfactual: Table = None
    counterfactual_prediction: Any
    counterfactual_score: Added[float | None] = None
    conditions: tuple[Condition, ...]
    shorter: Added[Plan | None] = None

    @property
    def advice(self) -> tuple[str, ...]:
        """Each of `conditions` in words, such as "reduce bill from 9,000 to 4,200 or less"."""
        return tuple(_advice(condition, self) for condition in self.conditions)

    def wording(self) -> Wording:
        lead = goal(prediction_of(self), self.counterfactual_prediction)
        claims = [Statement(lead + "," * (len(self.advice) == 1), self.advice, disjunctive=True)]
        claims += [] if self.shorter is None else [_instead(self.shorter)]
        return Wording("Recourse", claims, [*_details(self), _guarantee(self)])

    def __repr__(self) -> str:
        proved = "closest" if self.optimal else "not proved closest"
        return f"<Plan: {self.features!r}, distance {number(self.distance, 3)}, {proved}>"

    @classmethod
    def _load(cls, saved: Mapping[str, Any]) -> Self:
        plan = super()._load(saved)
        _check_terms(plan)
        changed = {column for condition in plan.conditions for column in condition.columns}
        if not changed.issubset(plan.question.row or ()):
            raise malformed("conditions", "names a column that the row lacks")
        if plan.counterfactual is None or not 0 <= plan.lower_bound <= plan.distance < math.inf:
            raise malformed("", "lacks a counterfactual, or a distance at or above its lower bound")
        if plan.question.within is not None:
            require_number(plan.counterfactual_prediction, "counterfactual_prediction")
        if plan.shorter is not None and (plan.shorter.shorter or not plan.shorter.question.size):
            raise malformed("shorter", "has no size, or a shorter plan of its own")
        return plan


@pickled_by_name
@dataclass(frozen=True, repr=False, eq=False)
class PlanSet(Answer, Sequence[Plan]):
    """Plans for one row, the nearest first. No plan's features contain another's.

    Each plan after the first answers the question with more features excluded, and says which.

    Attributes
    ----------
    optimal
        Whether every search ended in a proof. If there are then fewer than `k`, any other plan
        contains one, no farther, that changes only features of one of these.
    """

    plans: tuple[Plan, ...]
    question: RecourseQuestion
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

    def wording(self) -> Wording:
        lead = f"The model predicts {prediction_of(self[0])}. Any one of these plans changes that"
        widest = min(self.plans, key=lambda plan: len(plan.question.exclude))
        asked = replace(widest, question=self.question)
        lines = [
            *_rounding(self.plans),
            *margin(self.question),
            *terms(asked),
            *map(printable, asked.notes),
            measure(asked),
            _set_guarantee(asked, self.optimal, len(self) < self.k),
        ]
        return Wording("Recourse", [Statement(lead, [*self._options()], disjunctive=True)], lines)

    def __str__(self) -> str:
        _, (claim,), lines, _ = self.wording()
        return "\n".join([claim.as_list, *lines])

    def __repr__(self) -> str:
        return f"<PlanSet: {counted(len(self), 'plan')}>"

    def _options(self) -> Iterator[str]:
        for place, plan in enumerate(self.plans, start=1):
            reached = prediction_of(plan).changed_to(plan.counterfactual_prediction)
            outcome = f"gets {reached}; distance {number(plan.distance, 3)}"
            yield f"{place}. {'; '.join(plan.advice)} ({outcome})"

    @classmethod
    def _load(cls, saved: Mapping[str, Any]) -> Self:
        found = super()._load(saved)
        if not found.plans:
            raise malformed("plans", "is empty")
        if found.k < 1:
            raise malformed("k", "is below 1")
        _check_question(found.question)
        return found


@pickled_by_name
@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class NoRecourse(SearchTerms, Answer):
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
    examples: Table = None
    kind: ClassVar[str] = "no recourse"
    sought: ClassVar[str] = "plan"
    """What a `Failure` that holds this says its row lacks."""

    @property
    def summary(self) -> str:
        return f"{_none_exists(self)} {_remedies(self.remedies, self.setting)}"

    def wording(self) -> Wording:
        lines = [*terms(self), *map(printable, self.notes)]
        return Wording("Recourse", [Statement(self.summary)], lines)

    def __repr__(self) -> str:
        return f"<NoRecourse: {counted(len(self.remedies), 'way')} to allow a plan>"

    @classmethod
    def _load(cls, saved: Mapping[str, Any]) -> Self:
        found = super()._load(saved)
        _check_terms(found)
        lifted = [restriction for remedy in found.remedies for restriction in remedy]
        if not all(found.remedies) or any((r.name is None) != (r.kind in _UNNAMED) for r in lifted):
            raise malformed("remedies", "has one that does not say what is lifted")
        return found


def _check_question(question: RecourseQuestion) -> None:
    if question.kind != "recourse" or not question.row:
        raise malformed("question", "does not ask for the recourse of a row")


def _check_terms(answer: SearchTerms) -> None:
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
        require_number(answer.prediction, "prediction")


def goal(own: Prediction, reached: Any) -> str:
    """The words that advice follows."""
    if own.within is not None:
        way = moved(own.within, "above" if reached > own.value else "below")
        return f"The model predicts {own}. To move that {way}"
    return f"The model predicts {own}. To get {labelled(reached, own.titles)}"


def before(condition: Condition, question: RecourseQuestion) -> Any:
    """The row's own value of a feature that a plan changes."""
    cells = tuple((question.row or {}).get(column) for column in condition.columns)
    return cells if cells[1:] else cells[0]


def _advice(condition: Condition, plan: SearchTerms) -> str:
    """One feature's change, with the values that work: never more than the condition holds."""
    question, titles, columns = plan.question, plan.setting.titles, condition.columns
    name, own, new = named(condition.feature, titles), before(condition, question), condition.value
    if len(condition.ranges) == 1 and isinstance(own, int | float) and new is not None:
        verb = "raise" if new > own else "reduce"
        reached = _range(condition, new > own, _is_stepped(condition, plan))
        if _is_last(condition, plan, new > own):
            reached = _number(new, condition)
        return f"{verb} {name} from {_number(own, condition)} to {reached}"
    if len(condition.runs) == 1 and not condition.values and None not in (own, new):
        low, high = condition.runs[0]
        works = "" if low == high else f" (anything from {level(low)} to {level(high)} works)"
        return f"move {name} from {level(own)} to {level(new)}{works}"
    change = f"change {name} from {value_text(own, columns, condition.dtype, titles)}"
    if (
        condition.ranges
        or (condition.runs and not condition.values)
        or len(condition.values) > _VALUES_LISTED
    ):
        return f"{change}, so that {condition.text(titles)}"
    values = dict.fromkeys([new, *condition.values])
    texts = (value_text(value, columns, condition.dtype, titles) for value in values)
    return f"{change} to {joined(texts, 'or')}"


def _is_last(condition: Condition, plan: SearchTerms, rises: bool) -> bool:
    """Whether a plan can go no further. Then "0 or less" would be odd advice for a count."""
    spans = [s for c in plan.domain or () if c.feature == condition.feature for s in c.ranges]
    last = spans and (spans[-1][1] if rises else spans[0][0])
    return condition.value == last and not plan.question.margin


def _is_stepped(condition: Condition, plan: SearchTerms) -> bool:
    """Then its nearest value is printed as it is. Any other may lie just beside a threshold."""
    return bool((plan.steps or {}).get(condition.columns[0]))


def _rounding(found: Sequence[Plan]) -> list[str]:
    """The proviso of advice that is printed with rounded bounds."""
    return precision(c for plan in found for c in plan.conditions if not _is_stepped(c, plan))


def _range(condition: Condition, rises: bool, is_stepped: bool) -> str:
    (low, high), new, dtype = condition.ranges[0], condition.value, condition.dtype
    near, far, outwards = (low, high, math.inf) if rises else (high, low, -math.inf)
    if near != new:
        least, most = (_end(end, new, dtype) for end in (low, high))
        return f"{_number(new, condition)} (anything from {least} to {most} works)"
    first, last = shortest(near, dtype), _short(shortest(far, dtype), near)
    if not (first < last if rises else first > last):
        return _number(new, condition)
    more, onwards = ("more", "up") if rises else ("less", "down")
    start = f"{number(first)} or {more}"
    if not is_stepped:
        bound = printed_bound(near, far, -outwards, dtype)
        start = f"{number(bound.number)} or {more}"
        start = f"{'above' if rises else 'below'} {number(bound.number)}" if bound.strict else start
    is_open = math.isinf(printed_bound(far, near, outwards, dtype).number)
    return start if is_open else f"{start} ({onwards} to {number(last)})"


def _end(end: float, inside: float, dtype: str | None) -> str:
    return number(_short(shortest(end, dtype), inside))


def _short(end: float, inside: float) -> float:
    """An amount keeps its cents."""
    return end if round(end, 2) == end else rounded_towards(end, inside, least=4)


def _number(value: float, condition: Condition) -> str:
    return number(shortest(value, condition.dtype))


def _details(plan: Plan) -> list[str]:
    question, numeric = plan.question, plan.question.within or plan.setting.bands
    own = prediction_of(plan)
    reached = own.changed_to(plan.counterfactual_prediction, plan.counterfactual_score)
    which = "such values" if plan.shorter is None else "values of the first plan"
    return [
        *[f"At the nearest {which}, it predicts {reached}."] * bool(numeric),
        *_rounding([plan, *filter(None, [plan.shorter])]),
        *margin(question),
        *terms(plan),
        *map(printable, plan.notes),
        measure(plan),
    ]


def _guarantee(plan: Plan) -> str:
    distance, rival = number(plan.distance, 3), _no_plan(plan)
    if plan.optimal:
        word = proved(plan.setting).capitalize()
        return f"{word} closest: {rival} has a distance below this one's {distance}."
    if plan.setting.form == "black box":
        return f"Its distance is {distance}. The model is a black box, so a closer plan may exist."
    bound = Context(3, ROUND_FLOOR).plus(decimal(plan.lower_bound))
    least = f"; {rival} is closer than {number(bound)}" if bound else ""
    return f"Not proved closest: its distance is {distance}{least}."


def _instead(shorter: Plan) -> Statement:
    reached = prediction_of(shorter).changed_to(shorter.counterfactual_prediction)
    status = proved(shorter.setting) if shorter.optimal else "not proved"
    lead = (
        f"Or, to get {reached} by at most {counted(shorter.question.size or 0, 'change')} "
        f"(distance {number(shorter.distance, 3)}, {status} closest of those)"
    )
    return Statement(lead + "," * (len(shorter.advice) == 1), shorter.advice, disjunctive=True)


def _set_guarantee(asked: SearchTerms, optimal: bool, fewer: bool) -> str:
    if not optimal:
        return "Not proved closest: other plans, or closer ones, may exist."
    word, steps = proved(asked.setting).capitalize(), " in these steps" * bool(_steps(asked))
    closest = f"{word} closest, among plans{steps} whose features do not contain one another"
    return (
        f"{closest} and are all needed."
        + " There are no more, but for variations on these." * fewer
    )


def _no_plan(answer: SearchTerms) -> str:
    return "no plan in these steps" if _steps(answer) else "no plan"


def terms(answer: SearchTerms) -> list[str]:
    """What plans may do, and what counts as a row."""
    question, setting = answer.question, answer.setting
    lines = [] if setting.bands is None else [cut_offs(setting.bands, setting.titles)]
    if limits := "; ".join(_limits(question, setting)):
        lines.append(f"Plans {limits}.")
    return [*lines, *searched(answer), *_outside(answer), *_steps(answer)]


def searched(answer: SearchTerms) -> list[str]:
    """The rows among which plans were sought."""
    setting, bounds = answer.setting, answer.question.bounds or {}
    if answer.domain is None:
        return [f"The search was over {UNSAVED}.", *valid_rows(setting)]
    numbers = f"numbers in the data's range{beyond_data(answer)}"
    applies = "bounds apply" if bounds else "domain applies"
    emptied = [c for c in answer.domain if c.missing and c.value is not None and not c.unread]
    names = [named(condition.feature, setting.titles) for condition in emptied]
    return [
        f"The search was over every known category and {numbers}.",
        *stated_limits(answer, list({**setting.domain, **bounds}), applies),
        *date_limits(answer),
        f"A plan may make only {few(names)} missing." if names else "No value is made missing.",
        *valid_rows(setting),
    ]


def _outside(answer: SearchTerms) -> Iterator[str]:
    for column in answer.outside:
        dtype, name = answer.setting.dtypes.get(column), named(column, answer.setting.titles)
        own = value_text((answer.question.row or {})[column], [column], dtype)
        yield f"The row's own {name}, {own}, is outside its bounds, and a plan may leave it there."


def _steps(answer: SearchTerms) -> list[str]:
    """The commonest step goes last, for the rest. Fixed columns are not mentioned."""
    fixed = {c.columns[0] for c in answer.domain or () if _is_fixed(c)}
    by_step: dict[float, list[str]] = {}
    for column, size in (answer.steps or {}).items():
        if column not in fixed:
            by_step.setdefault(size, []).append(named(column, answer.setting.titles))
    if not any(by_step):
        return []
    words = {0.0: "any allowed value", 1.0: "whole numbers"}
    if len(by_step) > _STEPS_LISTED:
        ends = (number(end(filter(None, by_step)), 12) for end in (min, max))
        return ["Numbers move in their columns' own steps, from {} to {}.".format(*ends)]
    *others, usual = sorted(by_step, key=lambda size: (len(by_step[size]), size))
    texts = {size: words.get(size, f"multiples of {number(size, 12)}") for size in by_step}
    parts = [f"{texts[size]} for {few(by_step[size], 4)}" for size in others]
    parts.append(texts[usual] + " for the rest" * bool(others))
    return [f"Numbers move in steps, to {'; '.join(parts)}."]


def _is_fixed(condition: Condition) -> bool:
    own = ((condition.value, condition.value),) * (condition.value is not None)
    return condition.ranges == own and not condition.values


def measure(answer: SearchTerms) -> str:
    scale = "range" if answer.efforts is None else "spread (4 median absolute deviations)"
    default = f"each number's change as a share of its {scale}, and 1 for any other change"
    if not (stated := answer.question.effort):
        return f"Distance adds up {default}."
    efforts = (f"{named(name)} {number(effort)}" for name, effort in stated.items())
    return f"Distance adds up the stated efforts ({', '.join(efforts)}) and, elsewhere, {default}."


def margin(question: RecourseQuestion) -> list[str]:
    share = percent(question.margin)
    return [f"Each changed number may be off by {share} of its range."] * bool(question.margin)


def _limits(question: RecourseQuestion, setting: Setting) -> Iterator[str]:
    def names(given: Sequence[str]) -> list[str]:
        return [named(name, setting.titles) for name in given]

    if question.only is not None:
        yield f"may change only {joined(names(question.only) or ['nothing'])}"
    if question.exclude:
        yield f"may not change {joined(names(question.exclude), 'or')}"
    for verb, columns in (("raise", question.increase), ("reduce", question.decrease)):
        if columns:
            yield f"may only {verb} {joined(names(columns))}"
    if question.size is not None:
        yield f"change at most {counted(question.size, 'feature')}"
    if question.neighbours is not None:
        nearest = counted(question.neighbours, "nearest real row")
        yield f"keep to the values of the {nearest} with that outcome"


def _none_exists(answer: SearchTerms) -> str:
    own, question = prediction_of(answer), answer.question
    if own.within is not None:
        wanted = f"moves that {moved(own.within, question.target)}"
    elif question.target is None:
        wanted = "changes that"
    else:
        wanted = f"gets {labelled(question.target, own.titles)}"
    plan = "no plan in the data's steps" if _steps(answer) else "no plan"
    finding = f"it is {proved(answer.setting)} that {plan} {wanted}"
    return f"No recourse: the model predicts {own}, and {finding}."


def _remedies(lifted: Sequence[Sequence[Restriction]], setting: Setting) -> str:
    def clause(restriction: Restriction) -> str:
        name = restriction.name or ""
        is_text = restriction.kind == "constraint"
        return _LIFTED[restriction.kind].format(
            printable(name) if is_text else named(name, setting.titles)
        )

    if not lifted:
        return "Nor was one found with the restrictions lifted."
    options = (few(list(map(clause, together)), most=12) for together in lifted)
    return f"There would be one if {', or if '.join(options)}."
