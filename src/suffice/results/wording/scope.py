"""What an answer ranges over, worded from the domain on which it was proved."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from suffice._moved import pickled_by_name
from suffice.results.condition import Condition, printed_ranges
from suffice.results.numbers import dtype_limits, number, shortest
from suffice.results.question import Question, Setting, Titles
from suffice.results.text import few, joined, named, printable, unit_names
from suffice.results.wording.amounts import at_least, at_most
from suffice.results.wording.statement import FEW
from suffice.schema.images import Images

UNSAVED = "a domain that was not saved with it; verify prints that"
_SPELLED_OUT = 3
_DIVIDES_BY_COLUMN = re.compile(r"/(?!\s*[\d.]*[1-9])")
_BY_ZERO = {"inf": "a positive number", "-inf": "a negative number", "nan": "zero"}
"""What is divided by zero, by the result."""
_OF_NO_STEP = {
    "known": "at the dates that the data or the model knows",
    "midnight": "at each midnight and the data's own times",
}


class Scoped(Protocol):
    """An answer about every row of a domain. One that was saved without it has None."""

    @property
    def domain(self) -> Sequence[Condition] | None: ...
    @property
    def question(self) -> Question: ...
    @property
    def setting(self) -> Setting: ...


@pickled_by_name
class Scope(NamedTuple):
    """For an answer that does not hold all three itself."""

    domain: Sequence[Condition] | None
    question: Question
    setting: Setting


def scope(answer: Scoped) -> list[str]:
    """Every limit on the rows that an exact answer covers, a sentence for each."""
    question, setting = answer.question, answer.setting
    opening = "Tested" if setting.tested else "Exact"
    if question.unit == "split":
        lines = [f"{opening}, with each of the tree's tests free to come out either way."]
        return [*lines, *provisos(setting, held=False)]
    if setting.images is not None:
        return [f"{opening}, {each_pixel(answer, setting.images)}.", *valid_rows(setting)]
    if answer.domain is None:
        return [f"{opening}, over {UNSAVED}.", *valid_rows(setting)]
    return [
        f"{opening}, over every known category and {_numbers(answer)}.",
        *_limits(answer),
        *stated_limits(answer, list(setting.domain), "domain applies"),
        *date_limits(answer),
        _gaps(answer),
        *valid_rows(setting),
    ]


def valid_rows(setting: Setting) -> list[str]:
    """Which combinations of the columns' values count as a row."""
    lines = []
    if setting.groups:
        groups = few([named(group, setting.titles) for group in setting.groups])
        lines.append(f"Only the combinations in the data count for {groups}.")
    if setting.dummies:
        categories = few([named(category, setting.titles) for category in setting.dummies])
        lines.append(f"Only valid combinations of the dummies count for {categories}.")
    return [*lines, *provisos(setting, held=True)]


def proved(setting: Setting) -> str:
    """The word for a finding that rests on how the model was read."""
    return "tested" if setting.tested else "proved"


def provisos(setting: Setting, *, held: bool) -> list[str]:
    """What bears on answers of every kind. `held`: whether only rows that can occur count."""
    lines, titles = [], setting.titles
    if setting.constraints:
        listed = "; ".join(map(printable, setting.constraints))
        lines.append(
            f"Only rows that obey these constraints count: {listed}."
            if held
            else f"The rows behind these figures are not held to the constraints ({listed})."
        )
    if setting.derived:
        formulas = (f"{named(c, titles)} = {printable(f)}" for c, f in setting.derived)
        lines.append(f"Recomputed for every row considered: {'; '.join(formulas)}.")
    if held:
        lines += _zero_divisors(setting)
    if held and setting.partial:
        lines.append("Rows for which the model gives no number are not covered.")
    if setting.tested:
        columns = few([named(column, titles) for column in setting.tested])
        lines.append(f"This is no proof: your own step was tried at only some values of {columns}.")
    return lines


def precision(conditions: Iterable[Condition]) -> list[str]:
    """The proviso of bounds that are printed as the round numbers beside them."""
    bounds = [bound for c in conditions for ends in printed_ranges(c) for bound in ends]
    limits = {
        "significant digits": [b.digits for b in bounds if b.digits is not None],
        "decimal places": [b.places for b in bounds if b.places is not None],
    }
    least = [f"{min(counts)} {what}" for what, counts in limits.items() if counts]
    return [f"Numbers are taken to {joined(least)}."] if least else []


def spelled_out_features(answer: Scoped) -> set[str]:
    """The features whose stated domain `scope` gives in full."""
    return {
        condition.feature for condition in _stated(answer, answer.setting.domain)[:_SPELLED_OUT]
    }


def restriction(question: Question, titles: Titles | None = None) -> str:
    """A phrase, with a space before it, for the features that the answer may use."""
    unit, only, excluded = question.unit, question.only, question.exclude
    allowed = unit_names(only or (), unit, titles) or ["nothing"]
    among = "" if only is None else f" using only {joined(allowed)}"
    return among + (
        f" without {joined(unit_names(excluded, unit, titles), 'or')}" if excluded else ""
    )


def _is_unbounded(answer: Scoped) -> bool:
    """Whether numbers range beyond the data by default."""
    return answer.setting.form == "trees"


def _numbers(answer: Scoped) -> str:
    dtypes, epsilon = _number_dtypes(answer), answer.question.epsilon
    whole = any("int" in dtype for dtype in dtypes.values())
    numbers = "numbers (whole ones in integer columns)" if whole else "numbers"
    limits = [] if _is_unbounded(answer) else ["in the data's range" + beyond_data(answer)]
    if epsilon is not None:
        limits.append(f"within {number(epsilon * 100, 15)}% of their column's range of this row")
    if not limits and _narrow_dtypes(dtypes):
        limits.append("that the data's columns can hold")
    return f"{numbers} {' and '.join(limits)}" if limits else f"all {numbers}"


def each_pixel(answer: Scoped, images: Images, which: str = "free") -> str:
    """The values that such a pixel may have. Numbers are rounded inwards."""
    question, dtype = answer.question, answer.setting.dtypes[images.columns[0]]
    beyond = not all(images.low <= value <= images.high for value in (question.row or {}).values())
    low, high = at_most(shortest(images.low, dtype), 6), at_least(shortest(images.high, dtype), 6)
    whole = "a whole number " * ("float" not in dtype)
    span = f"from {low} to {high}" + " (widened to this image)" * beyond
    if question.epsilon is None:
        return f"with each {which} pixel {whole or 'anywhere '}{span}"
    far = at_least(round(question.epsilon * (images.high - images.low), 12), 6)
    return f"with each {which} pixel within {far} of its value in this image, and {whole}{span}"


def beyond_data(answer: Scoped) -> str:
    """A range that ends at the row's own value may have been widened to it."""
    wide = [c for c in answer.domain or () if c.ranges and c.ranges[0][0] < c.ranges[-1][1]]
    at_end = any(c.value in (c.ranges[0][0], c.ranges[-1][1]) for c in wide)
    return " (widened to this row)" if at_end else ""


def date_limits(answer: Scoped) -> list[str]:
    """Dates have a first, a last and a step, whatever the model."""
    lines, titles = [], answer.setting.titles
    for condition in answer.domain or ():
        step = (answer.setting.calendars or {}).get(condition.columns[0])
        if step and condition.runs:
            each = _OF_NO_STEP.get(step, f"in steps of one {step}")
            lines.append(f"Dates keep to {replace(condition, missing=False).text(titles)}, {each}.")
    return lines


def _gaps(answer: Scoped) -> str:
    """Where a value may be missing. A model may have learnt from gaps that this data lacks."""
    read = [condition for condition in answer.domain or () if not condition.unread]
    gaps = [c for c in read if c.missing or (c.columns[1:] and any(None in v for v in c.values))]
    if not gaps:
        return "Rows with missing values are not covered."
    names = few([named(c.feature, answer.setting.titles) for c in gaps])
    return f"Missing values are covered {'too' if gaps == read else f'only in {names}'}."


def _limits(answer: Scoped) -> list[str]:
    """What dtypes and the model's own steps rule out."""
    if not _is_unbounded(answer):
        return []
    dtypes, stated = _number_dtypes(answer), _stated(answer, answer.setting.domain)
    limited = [c for c in answer.domain or () if _is_limited(c, dtypes) and c not in stated]
    lines = _narrow_dtypes(dtypes)
    if limited and answer.question.epsilon is None:
        lines.append(f"The model takes only {_spelled_out(limited, answer.setting.titles)}.")
    return lines


def stated_limits(answer: Scoped, columns: Sequence[str], applies: str) -> list[str]:
    """What the user ruled out in these columns. `applies` says by what, as "domain applies"."""
    stated, titles = _stated(answer, columns), answer.setting.titles
    if not stated:
        return []
    names = few([named(column, titles) for column in columns], 2 * FEW)
    return [f"The stated {applies} to {names}. It holds {_spelled_out(stated, titles)}."]


def _stated(answer: Scoped, columns: Iterable[str]) -> list[Condition]:
    wanted = set(columns)
    return [condition for condition in answer.domain or () if wanted & set(condition.columns)]


def _zero_divisors(setting: Setting) -> list[str]:
    """A formula may divide by zero only in the ways that it does in the data."""
    lines, seen, barred = [], setting.by_zero or {}, []
    for column, formula in setting.derived:
        name, covered = named(column, setting.titles), seen.get(column, ())
        if not covered and _DIVIDES_BY_COLUMN.search(formula):
            barred.append(name)
        elif 0 < len(set(covered)) < len(_BY_ZERO):
            ways = joined((_BY_ZERO[result] for result in covered), "or")
            lines.append(f"Rows where {name} divides by zero count only if it divides {ways}.")
    if barred:
        lines.append(f"Rows where {few(barred, word='or')} divides by zero are not covered.")
    return lines


def _number_dtypes(answer: Scoped) -> dict[str, str]:
    """By column. A condition that was saved without its dtype has that of the data."""
    dtypes = {name: d.lower() for name, d in answer.setting.dtypes.items() if isinstance(d, str)}
    for condition in answer.domain or ():
        if len(condition.columns) == 1 and condition.dtype is not None:
            dtypes[condition.columns[0]] = condition.dtype
        elif dtypes.get(condition.feature) == "object" and condition.ranges:
            dtypes[condition.feature] = "int64" if isinstance(condition.value, int) else "float64"
    return {
        name: dtype.removesuffix("[pyarrow]")
        for name, dtype in dtypes.items()
        if dtype.startswith(("int", "uint", "float")) and not dtype.startswith("interval")
    }


def _narrow_dtypes(dtypes: dict[str, str]) -> list[str]:
    def described(dtype: str) -> str:
        low, high = dtype_limits(dtype)
        upto = f" to {number(high)}" if math.isfinite(high) else ""
        return f"{dtype} (from {number(low)}{upto})" if math.isfinite(low) else dtype

    narrow = sorted(set(dtypes.values()) - {"int64", "float64"})
    return [f"The data has columns of {joined(map(described, narrow))}."] if narrow else []


def _is_limited(condition: Condition, dtypes: dict[str, str]) -> bool:
    """Whether a column of numbers lacks some that its dtype holds."""
    if len(condition.columns) > 1 or condition.feature not in dtypes:
        return False
    least, greatest = dtype_limits(dtypes[condition.feature])
    return not any(low <= least and greatest <= high for low, high in condition.ranges)


def _spelled_out(conditions: Sequence[Condition], titles: Titles | None) -> str:
    texts = "; ".join(condition.text(titles) for condition in conditions[:_SPELLED_OUT])
    rest = [named(c.feature, titles) for c in conditions[_SPELLED_OUT:]]
    return f"{texts}; and some values of {few(rest, 2)}" if rest else texts
