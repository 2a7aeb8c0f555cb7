"""The values that a feature may take."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from suffice.results.text import printable, rounded_towards, shown

_LONGEST_LIST = 600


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

    def holds(self, value: Any) -> bool:
        """Whether a value meets the condition. For a group, pass one value for each column."""
        if len(self.columns) > 1:
            return tuple(map(_plain, value)) in self.values
        value = _plain(value)
        if value is None:
            return self.missing
        return value in self.values or any(low <= value <= high for low, high in self.ranges)

    def __str__(self) -> str:
        name = printable(self.columns[0] if len(self.columns) == 1 else self.feature)
        parts = [self._range_text(name, low, high) for low, high in self.ranges]
        if self.values:
            texts = [self._value_text(value) for value in self.values]
            parts.append(f"{name} = {texts[0]}" if len(texts) == 1 else _member_text(name, texts))
        if self.missing:
            parts.append("missing" if parts else f"{name} is missing")
        return " or ".join(parts)

    def _value_text(self, value: Any) -> str:
        return f"({', '.join(map(shown, value))})" if len(self.columns) > 1 else shown(value)

    def _range_text(self, name: str, low: float, high: float) -> str:
        if low == high:
            return f"{name} = {shown(low)}"
        holds_row = self.value is not None and low <= self.value <= high
        upper = rounded_towards(high, self.value if holds_row else low)
        lower, strictly = _lower_end(low, self.value if holds_row else upper)
        if lower == -math.inf:
            return f"{name} is any number" if upper == math.inf else f"{name} <= {shown(upper)}"
        if upper == math.inf:
            return f"{name} {'>' if strictly else '>='} {shown(lower)}"
        return f"{shown(lower)} {'<' if strictly else '<='} {name} <= {shown(upper)}"


def _lower_end(low: float, inside: float) -> tuple[float, bool]:
    """The bound to print, and whether it is strict: `> 2.5` reads better than `>= 2.50001`."""
    if low == -math.inf:
        return low, False
    below = math.nextafter(low, -math.inf)
    if len(repr(below)) < len(repr(low)) - 3:
        return below, True
    return rounded_towards(low, inside), False


def _member_text(name: str, texts: list[str]) -> str:
    if sum(map(len, texts)) > _LONGEST_LIST and len(texts) > 5:
        texts = [*texts[:5], f"and {len(texts) - 5:,} more"]
    return f"{name} in {{{', '.join(texts)}}}"


def _plain(value: Any) -> Any:
    if pd.isna(value):
        return None
    return value.item() if isinstance(value, (np.number, np.bool_)) else value
