"""The wording of recourse: advice, the terms on which it holds, and what was proved."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from suffice.results.condition import Condition, value_text
from suffice.results.numbers import printed_bound, shortest
from suffice.results.plan_fields import PlanFields
from suffice.results.question import Question, Restriction, Setting
from suffice.results.text import (
    counted,
    few,
    joined,
    labelled,
    named,
    percent,
    printable,
    rounded_towards,
    shown,
)
from suffice.results.wording.predictions import Prediction, cut_offs, moved, number, prediction_of
from suffice.results.wording.scope import provisos

_VALUES_LISTED = 5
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


def step(condition: Condition, question: Question, setting: Setting) -> str:
    """One feature's change, with the values that work: never more than the condition holds."""
    titles, columns = setting.titles, condition.columns
    name, own, new = named(condition.feature, titles), before(condition, question), condition.value
    if len(condition.ranges) == 1 and isinstance(own, int | float) and new is not None:
        verb = "raise" if new > own else "reduce"
        return f"{verb} {name} from {_number(own, condition)} to {_range(condition, new > own)}"
    change = f"change {name} from {value_text(own, columns, condition.dtype, titles)}"
    if condition.ranges or len(condition.values) > _VALUES_LISTED:
        return f"{change}, so that {condition.text(titles)}"
    values = dict.fromkeys([new, *condition.values])
    texts = (value_text(value, columns, condition.dtype, titles) for value in values)
    return f"{change} to {joined(texts, 'or')}"


def _range(condition: Condition, rises: bool) -> str:
    (low, high), new, dtype = condition.ranges[0], condition.value, condition.dtype
    near, far, outwards = (low, high, math.inf) if rises else (high, low, -math.inf)
    if near != new:
        least, most = (number(rounded_towards(end, new)) for end in (low, high))
        return f"{_number(new, condition)} (anything from {least} to {most} works)"
    first, last = printed_bound(near, far, -outwards, dtype), rounded_towards(far, near)
    if not (first.number < last if rises else first.number > last):
        return _number(new, condition)
    past, more, onwards = ("above", "more", "up") if rises else ("below", "less", "down")
    start = (
        f"{past} {number(first.number)}" if first.strict else f"{number(first.number)} or {more}"
    )
    is_open = math.isinf(printed_bound(far, near, outwards, dtype).number)
    return start if is_open else f"{start} ({onwards} to {number(last)})"


def _number(value: float, condition: Condition) -> str:
    return number(shortest(value, condition.dtype))


def details(plan: PlanFields) -> list[str]:
    question, numeric = plan.question, plan.question.within or plan.setting.bands
    own = prediction_of(plan)
    reached = own.changed_to(plan.counterfactual_prediction, plan.counterfactual_score)
    return [
        *[f"At the nearest such values, it predicts {reached}."] * bool(numeric),
        *margin(question),
        *terms(question, plan.setting),
        *map(printable, plan.notes),
        measure(question),
    ]


def guarantee(plan: PlanFields) -> str:
    distance, lower_bound = plan.distance, plan.lower_bound
    if plan.optimal:
        return f"Proved closest: no plan has a distance below this one's {distance:.3g}."
    if plan.setting.form == "black box":
        return (
            f"Its distance is {distance:.3g}. The model is a black box, so a closer plan may exist."
        )
    least = f"; no plan is closer than {_rounded_down(lower_bound)}" if lower_bound > 0 else ""
    return f"Not proved closest: its distance is {distance:.3g}{least}."


def set_guarantee(optimal: bool, fewer: bool) -> str:
    if not optimal:
        return "Not proved closest: other plans, or closer ones, may exist."
    closest = "Proved closest, among plans whose features do not contain one another."
    return closest + " There are no more, but for variations on these." * fewer


def _rounded_down(bound: float) -> str:
    places = 2 - math.floor(math.log10(bound))
    return f"{math.floor(bound * 10.0**places) / 10.0**places:.3g}"


def terms(question: Question, setting: Setting) -> list[str]:
    """What plans may do, and what counts as a row."""
    lines = [] if setting.bands is None else [cut_offs(setting.bands, setting.titles)]
    *limits, ranges = _limits(question, setting)
    if limits:
        lines.append(f"Plans {'; '.join(limits)}.")
    return [*lines, ranges, *provisos(setting, held=True)]


def measure(question: Question) -> str:
    default = "each number's change as a share of its range, and 1 for any other change"
    if not question.effort:
        return f"Distance adds up {default}."
    efforts = (f"{named(name)} {shown(effort)}" for name, effort in question.effort.items())
    return f"Distance adds up the stated efforts ({', '.join(efforts)}) and, elsewhere, {default}."


def margin(question: Question) -> list[str]:
    share = percent(question.margin)
    return [f"Each changed number may be off by {share} of its range."] * bool(question.margin)


def _limits(question: Question, setting: Setting) -> Iterator[str]:
    """The last is a sentence on the ranges of numbers."""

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
    stated = [*(question.bounds or {}).items(), *setting.domain.items()]
    spelled = "; ".join(f"{names([name])[0]} {stated_values(values)}" for name, values in stated)
    yield f"The search kept to the data's ranges{f', but for: {spelled}' if stated else ''}."


def stated_values(values: Any) -> str:
    if not isinstance(values, tuple):
        return f"among {', '.join(map(shown, values))}"
    low, high = (
        f"{word} {number(end)}" * math.isfinite(end)
        for word, end in zip(("from", "up to"), values, strict=True)
    )
    return f"{low} {high}".strip() or "at any number"


def none_exists(own: Prediction, question: Question) -> str:
    if own.within is not None:
        wanted = f"moves that {moved(own.within, question.target)}"
    elif question.target is None:
        wanted = "changes that"
    else:
        wanted = f"gets {labelled(question.target, own.titles)}"
    return f"No recourse: the model predicts {own}, and it is proved that no plan {wanted}."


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
