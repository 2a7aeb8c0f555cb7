"""The wording of recourse: advice, the terms on which it holds, and what was proved."""

import math
from collections.abc import Iterator, Sequence
from decimal import ROUND_FLOOR, Context
from typing import Any

from suffice.results.condition import Condition, value_text
from suffice.results.numbers import decimal, number, printed_bound, rounded_towards, shortest
from suffice.results.plan_fields import AboutRow, PlanFields
from suffice.results.question import Question, Restriction, Setting
from suffice.results.text import counted, few, joined, labelled, level, named, percent, printable
from suffice.results.wording.predictions import Prediction, cut_offs, moved, prediction_of
from suffice.results.wording.scope import precision, proved, scope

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


def goal(own: Prediction, reached: Any) -> str:
    """The words that advice follows."""
    if own.within is not None:
        way = moved(own.within, "above" if reached > own.value else "below")
        return f"The model predicts {own}. To move that {way}"
    return f"The model predicts {own}. To get {labelled(reached, own.titles)}"


def before(condition: Condition, question: Question) -> Any:
    """The row's own value of a feature that a plan changes."""
    cells = tuple((question.row or {}).get(column) for column in condition.columns)
    return cells if cells[1:] else cells[0]


def step(condition: Condition, plan: AboutRow) -> str:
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


def _is_last(condition: Condition, plan: AboutRow, rises: bool) -> bool:
    """Whether a plan can go no further. Then "0 or less" would be odd advice for a count."""
    spans = [s for c in plan.domain or () if c.feature == condition.feature for s in c.ranges]
    last = spans and (spans[-1][1] if rises else spans[0][0])
    return condition.value == last and not plan.question.margin


def _is_stepped(condition: Condition, plan: AboutRow) -> bool:
    """Then its nearest value is printed as it is. Any other may lie just beside a threshold."""
    return bool((plan.steps or {}).get(condition.columns[0]))


def rounding(found: Sequence[PlanFields]) -> list[str]:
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


def details(plan: PlanFields) -> list[str]:
    question, numeric = plan.question, plan.question.within or plan.setting.bands
    own = prediction_of(plan)
    reached = own.changed_to(plan.counterfactual_prediction, plan.counterfactual_score)
    return [
        *[f"At the nearest such values, it predicts {reached}."] * bool(numeric),
        *rounding([plan]),
        *margin(question),
        *terms(plan),
        *map(printable, plan.notes),
        measure(plan),
    ]


def guarantee(plan: PlanFields) -> str:
    distance, rival = number(plan.distance, 3), _no_plan(plan)
    if plan.optimal:
        word = proved(plan.setting).capitalize()
        return f"{word} closest: {rival} has a distance below this one's {distance}."
    if plan.setting.form == "black box":
        return f"Its distance is {distance}. The model is a black box, so a closer plan may exist."
    bound = Context(3, ROUND_FLOOR).plus(decimal(plan.lower_bound))
    least = f"; {rival} is closer than {number(bound)}" if bound else ""
    return f"Not proved closest: its distance is {distance}{least}."


def set_guarantee(asked: AboutRow, optimal: bool, fewer: bool) -> str:
    if not optimal:
        return "Not proved closest: other plans, or closer ones, may exist."
    word, steps = proved(asked.setting).capitalize(), " in these steps" * bool(_steps(asked))
    closest = f"{word} closest, among plans{steps} whose features do not contain one another"
    return (
        f"{closest} and are all needed."
        + " There are no more, but for variations on these." * fewer
    )


def _no_plan(answer: AboutRow) -> str:
    return "no plan in these steps" if _steps(answer) else "no plan"


def terms(answer: AboutRow) -> list[str]:
    """What plans may do, and what counts as a row."""
    question, setting = answer.question, answer.setting
    lines = [] if setting.bands is None else [cut_offs(setting.bands, setting.titles)]
    if limits := "; ".join(_limits(question, setting)):
        lines.append(f"Plans {limits}.")
    return [*lines, *scope(answer), *_outside(answer), *_steps(answer)]


def _outside(answer: AboutRow) -> Iterator[str]:
    for column in answer.outside:
        dtype, name = answer.setting.dtypes.get(column), named(column, answer.setting.titles)
        own = value_text((answer.question.row or {})[column], [column], dtype)
        yield f"The row's own {name}, {own}, is outside its bounds, and a plan may leave it there."


def _steps(answer: AboutRow) -> list[str]:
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


def measure(answer: AboutRow) -> str:
    scale = "range" if answer.efforts is None else "spread (4 median absolute deviations)"
    default = f"each number's change as a share of its {scale}, and 1 for any other change"
    if not (stated := answer.question.effort):
        return f"Distance adds up {default}."
    efforts = (f"{named(name)} {number(effort)}" for name, effort in stated.items())
    return f"Distance adds up the stated efforts ({', '.join(efforts)}) and, elsewhere, {default}."


def margin(question: Question) -> list[str]:
    share = percent(question.margin)
    return [f"Each changed number may be off by {share} of its range."] * bool(question.margin)


def _limits(question: Question, setting: Setting) -> Iterator[str]:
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


def none_exists(answer: AboutRow) -> str:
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


def remedies(lifted: Sequence[Sequence[Restriction]], setting: Setting) -> str:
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
