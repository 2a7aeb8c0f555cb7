"""The values that a feature may take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from suffice._moved import pickled_by_name
from suffice.results.numbers import Bound, number, printed_bound, shortest
from suffice.results.question import Titles
from suffice.results.text import level, named, shown
from suffice.runtime.scalars import plain
from suffice.schema.dates import within

ONE_HOT = "one-hot"
_LONGEST_LIST, _ITEMS_SHOWN = 200, 5


@pickled_by_name
@dataclass(frozen=True)
class Condition:
    """A set of values of one feature. It prints in a person's terms, never wider than it is."""

    feature: str
    columns: tuple[str, ...]
    """The columns it speaks of: several for a group, whose values are tuples."""
    value: Any
    """The explained row's own value."""
    ranges: tuple[tuple[float, float], ...] = ()
    """For a number, closed ranges; an end without a bound is infinite."""
    values: tuple[Any, ...] = ()
    """For a category, boolean or group, the values themselves."""
    missing: bool = False
    """Whether a missing value meets the condition."""
    dtype: str | None = None
    """For numbers, the NumPy dtype whose values it speaks of. "one-hot" for a group of dummies."""
    others: tuple[Any, ...] = ()
    """The rest of the domain, where that is fewer than `values`; None stands for missing."""
    unread: bool = False
    """Whether the model never reads the column. Then any value meets it, and none is listed."""
    share: float | None = field(default=None, compare=False)
    """The share of the data's rows that meet it, where that was counted."""
    runs: tuple[tuple[Any, Any], ...] = ()
    """As `ranges`, for dates; and for ordered levels, the range of their `values`."""

    def holds(self, value: Any) -> bool:
        """Whether a value meets the condition. For a group, pass one value for each column."""
        if self.unread:
            return True
        if len(self.columns) > 1:
            return tuple(map(plain, value)) in self.values
        value = plain(value)
        if value is None:
            return self.missing
        if self.runs and not self.values:
            return any(within(value, low, high) for low, high in self.runs)
        return value in self.values or any(low <= value <= high for low, high in self.ranges)

    def __str__(self) -> str:
        return self.text()

    def text(self, titles: Titles | None = None) -> str:
        """In words, under the `titles` of an answer's `setting`."""
        titled = titles is not None and self.feature in titles.features
        name = named(self.feature if titled else self.columns[0], titles)
        if self.columns[1:]:
            plain_name = titled or self.dtype == ONE_HOT
            name = group_name(self.feature, () if plain_name else self.columns, titles)
        if self.unread:
            return f"{name} is anything"
        parts = [_range_text(name, *ends) for ends in printed_ranges(self)]
        parts += [_run_text(name, *ends) for ends in self.runs[:_ITEMS_SHOWN]]
        if self.runs[_ITEMS_SHOWN:]:
            parts.append(f"in {len(self.runs) - _ITEMS_SHOWN:,} more such ranges")
        if self.values and not self.runs:
            parts.append(self._values_text(name, titles))
        if self.missing and len(parts) == 1 and parts[0].startswith(f"{name} in all but {{"):
            # A closing "or missing" would read as one more exception.
            return f"{name} is missing or{parts[0].removeprefix(name)}"
        if self.missing:
            parts.append("missing" if parts else f"{name} is missing")
        return " or ".join(parts)

    def _values_text(self, name: str, titles: Titles | None) -> str:
        inside = [value_text(value, self.columns, self.dtype, titles) for value in self.values]
        if len(inside) == 1:
            return f"{name} = {inside[0]}"
        if self.others == (None,):
            return f"{name} is not missing"
        outside = [value_text(value, self.columns, self.dtype, titles) for value in self.others]
        listed, excepted = _set_text(inside), f"all but {_set_text(outside)}"
        if sum(map(len, inside)) > _LONGEST_LIST and len(inside) > _ITEMS_SHOWN:
            # Only the values inside can be cut short, since that makes the condition no wider.
            cut = _set_text([*inside[:_ITEMS_SHOWN], f"and {len(inside) - _ITEMS_SHOWN:,} more"])
            listed = listed if 0 < sum(map(len, outside)) <= _LONGEST_LIST else cut
        return f"{name} in {excepted if outside and len(excepted) < len(listed) else listed}"


def printed_ranges(condition: Condition) -> list[tuple[Bound, Bound]]:
    """The ends of each range, rounded so that the row's own value stays inside."""
    own, dtype, ends = condition.value, condition.dtype, []
    for low, high in condition.ranges:
        lower = upper = Bound(shortest(low, dtype))
        if low < high:
            holds_row = own is not None and low <= own <= high
            upper = printed_bound(high, own if holds_row else low, math.inf, dtype)
            inside = own if holds_row else low if upper.strict else min(upper.number, high)
            lower = printed_bound(low, inside, -math.inf, dtype)
        ends.append((lower, upper))
    return ends


def _range_text(name: str, lower: Bound, upper: Bound) -> str:
    if lower == upper:
        return f"{name} = {number(lower.number)}"
    below = f"{name} {'<' if upper.strict else '<='} {number(upper.number)}"
    if lower.number == -math.inf:
        return f"{name} is any number" if upper.number == math.inf else below
    if upper.number == math.inf:
        return f"{name} {'>' if lower.strict else '>='} {number(lower.number)}"
    return f"{number(lower.number)} {'<' if lower.strict else '<='} {below}"


def _run_text(name: str, low: Any, high: Any) -> str:
    if low == -math.inf:
        return f"{name} is not missing" if high == math.inf else f"{name} <= {level(high)}"
    if high == math.inf:
        return f"{name} >= {level(low)}"
    return f"{name} = {level(low)}" if low == high else f"{level(low)} <= {name} <= {level(high)}"


def is_disjunction(condition: Condition) -> bool:
    """Whether it reads as several alternatives."""
    return (
        len(condition.ranges) + (len(condition.runs) or bool(condition.values)) + condition.missing
        > 1
    )


def value_text(
    value: Any, columns: Sequence[str], dtype: object, titles: Titles | None = None
) -> str:
    """One value of a feature. A group of dummies shows its active column."""
    if len(columns) == 1:
        is_amount = str(dtype).lower().startswith(("int", "uint", "float", "double", "decimal"))
        return shown(shortest(value, dtype)) if is_amount else level(value)
    if dtype == ONE_HOT:
        active = (column for column, on in zip(columns, value, strict=False) if on)
        return next((named(column, titles) for column in active), "none")
    return tuple_text(list(map(shown, value)))


def group_name(group: str, columns: Sequence[str], titles: Titles | None) -> str:
    """Followed by the columns that its values are listed for."""
    members = f" {tuple_text([named(c, titles) for c in columns])}" if columns else ""
    return named(group, titles) + members


def tuple_text(texts: Sequence[str]) -> str:
    """A group may have hundreds of columns."""
    cut = len(texts) > _ITEMS_SHOWN + 1
    mark = "; " if any("," in text for text in texts) else ", "
    return f"({mark.join([*texts[:_ITEMS_SHOWN], '...'] if cut else texts)})"


def _set_text(texts: list[str]) -> str:
    return f"{{{', '.join(texts)}}}"
