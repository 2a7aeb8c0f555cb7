"""What an exact answer ranges over, worded from the domain on which it was proved."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from suffice.results.condition import Condition
from suffice.results.fields import ReasonFields
from suffice.results.numbers import DECIMALS, dtype_limits, is_negligible
from suffice.results.question import Question, Setting, Titles
from suffice.results.text import few, joined, named, printable, shown, unit_names

_SPELLED_OUT = 3


class Extent(NamedTuple):
    """The numbers that an exact answer ranges over, before any proviso."""

    whole: bool
    in_data_range: bool
    epsilon: float | None
    in_narrow_dtypes: bool

    def __str__(self) -> str:
        numbers = "numbers (whole ones in integer columns)" if self.whole else "numbers"
        limits = ["in the data's range"] if self.in_data_range else []
        if self.epsilon is not None:
            limits.append(f"within {self.epsilon * 100:.15g}% of their column's range of this row")
        if self.in_narrow_dtypes:
            limits.append("that the data's columns can hold")
        return f"{numbers} {' and '.join(limits)}" if limits else f"all {numbers}"


def extent(reason: ReasonFields) -> Extent | None:
    """None where the answer ranges over a tree's tests."""
    if reason.question.unit == "split":
        return None
    dtypes, epsilon = _number_dtypes(reason), reason.question.epsilon
    whole, trees = any("int" in dtype for dtype in dtypes.values()), reason.setting.form == "trees"
    narrow = trees and epsilon is None and bool(_narrow_dtypes(dtypes))
    return Extent(whole, not trees, epsilon, narrow)


def spelled_out_features(reason: ReasonFields) -> set[str]:
    """The features whose stated domain `scope` gives in full."""
    return {condition.feature for condition in _stated(reason)[:_SPELLED_OUT]}


def _stated(reason: ReasonFields) -> list[Condition]:
    return [c for c in reason.domain or () if c.feature in reason.setting.domain]


def scope(reason: ReasonFields) -> list[str]:
    question, setting, domain = reason.question, reason.setting, reason.domain or ()
    dtypes, titles = _number_dtypes(reason), setting.titles
    lines = [f"Exact, over every known category and {extent(reason)}."]
    if setting.form == "trees":
        lines += _narrow_dtypes(dtypes)
    if setting.form == "trees" and question.epsilon is None:
        limited = [c for c in domain if c.feature not in setting.domain and _is_limited(c, dtypes)]
        lines += [f"The model takes only {_spelled_out(limited, titles)}."] if limited else []
    if setting.domain:
        stated = _stated(reason)
        values = f" It holds {_spelled_out(stated, titles)}." if stated else ""
        columns = joined(named(column, titles) for column in setting.domain)
        lines.append(f"The stated domain applies to {columns}.{values}")
    if setting.groups:
        groups = joined(named(group, titles) for group in setting.groups)
        lines.append(f"Only the combinations in the data count for {groups}.")
    return lines


def provisos(setting: Setting, *, held: bool) -> list[str]:
    """The constraints and derived columns. `held`: whether only rows that obey them count."""
    lines = []
    if setting.constraints:
        listed = "; ".join(map(printable, setting.constraints))
        lines.append(
            f"Only rows that obey these constraints count: {listed}."
            if held
            else f"The rows behind these figures are not held to the constraints ({listed})."
        )
    if setting.derived:
        formulas = (f"{named(c, setting.titles)} = {printable(f)}" for c, f in setting.derived)
        lines.append(f"Recomputed for every row considered: {'; '.join(formulas)}.")
    return lines


def decimal_places(reason: ReasonFields) -> list[str]:
    """The proviso that a bound printed as zero needs."""
    conditions = (*(reason.conditions or ()), *(reason.domain or ()))
    ranges = [ends for condition in conditions for ends in condition.ranges]
    if any(
        (low > 0 and is_negligible(low)) or (high < 0 and is_negligible(high))
        for low, high in ranges
    ):
        return [f"Numbers are taken to {DECIMALS} decimal places."]
    return []


def _number_dtypes(reason: ReasonFields) -> dict[str, str]:
    """By column. A condition that was saved without its dtype has that of the data."""
    dtypes = {name: d.lower() for name, d in reason.setting.dtypes.items() if isinstance(d, str)}
    for condition in reason.domain or ():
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
    def described() -> Iterator[str]:
        for dtype in sorted(set(dtypes.values()) - {"int64", "float64"}):
            low, high = dtype_limits(dtype)
            upto = f" to {shown(high)}" if math.isfinite(high) else ""
            yield f"{dtype} (from {shown(low)}{upto})" if math.isfinite(low) else dtype

    narrow = list(described())
    return [f"The data has columns of {joined(narrow)}."] if narrow else []


def _is_limited(condition: Condition, dtypes: dict[str, str]) -> bool:
    """Whether a column of numbers lacks some that its dtype holds."""
    if len(condition.columns) > 1 or condition.feature not in dtypes:
        return False
    least, greatest = dtype_limits(dtypes[condition.feature])
    return not any(low <= least and greatest <= high for low, high in condition.ranges)


def _spelled_out(conditions: Sequence[Condition], titles: Titles | None) -> str:
    texts = [condition.text(titles) for condition in conditions[: _SPELLED_OUT + 1]]
    if len(texts) <= _SPELLED_OUT:
        return "; ".join(texts)
    rest = few([named(c.feature, titles) for c in conditions[_SPELLED_OUT:]], 2)
    return f"{'; '.join(texts[:_SPELLED_OUT])}; and some values of {rest}"


def restriction(question: Question, titles: Titles | None = None) -> str:
    """A phrase, with a space before it, for the features that the answer may use."""
    unit, only, excluded = question.unit, question.only, question.exclude
    allowed = unit_names(only or (), unit, titles) or ["nothing"]
    among = "" if only is None else f" using only {joined(allowed)}"
    return among + (
        f" without {joined(unit_names(excluded, unit, titles), 'or')}" if excluded else ""
    )
