"""Lays a condition over the distribution of its column, on a strip from 0 to 1."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from suffice.errors import InputError, listed
from suffice.questions.recourse.answer import Plan, before
from suffice.report.style import brief
from suffice.results.condition import ONE_HOT, Condition, value_text
from suffice.results.question import Titles
from suffice.runtime.arrays import Floats, Ints

_BINS = 40
_LEVELS = 12
_SAMPLE = 2000
_TAIL = 0.01
_CROWDED, _FARTHEST = 0.1, 1e12
_ROOM = 0.17
"""The share of a strip that the label of a number needs."""
_LEAST_HEIGHT = 0.04
"""So that a rare value still shows."""


class Bar(NamedTuple):
    left: float
    width: float
    height: float
    met: float
    """The share of its rows that meet the condition."""
    label: str = ""


@dataclass(frozen=True)
class Strip:
    condition: Condition
    share: float
    """Of the data's rows, those that meet the condition."""
    bars: list[Bar]
    marker: float | None
    """Where the explained row lies."""
    bands: tuple[tuple[float, float], ...] = ()
    """The ends of each of the condition's ranges."""
    ends: tuple[str, str] | None = None
    """The labels of a scale of numbers; None for categories."""
    goal: float | None = None
    """Where a plan takes the row."""
    ticks: tuple[tuple[float, str], ...] | None = None
    """Only on a logarithmic scale: the places of some round numbers between the ends."""


class _Numbers(NamedTuple):
    distinct: Floats
    counts: Ints
    sample: Floats
    """Quantiles of the finite ones, from the least to the greatest: enough to choose a scale."""


class Columns:
    """A table, of which what strips need is worked out once."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.table = table
        self.numbers, self.shares = cache(self._numbers), cache(self._shares)

    def _numbers(self, name: str) -> _Numbers:
        numbers = pd.to_numeric(self.table[name], errors="coerce").to_numpy(float, na_value=np.nan)
        finite = np.sort(numbers[np.isfinite(numbers)])
        places = np.linspace(0, len(finite) - 1, min(len(finite), _SAMPLE)).round().astype(int)
        return _Numbers(*np.unique(numbers, return_counts=True), finite[places])

    def _shares(self, names: tuple[str, ...]) -> list[tuple[Any, float]]:
        shares = self.table[list(names)].astype(object).value_counts(normalize=True, dropna=False)
        return list(zip(shares.index.tolist(), shares.tolist(), strict=True))


def plan_strips(plan: Plan, data: pd.DataFrame | Columns) -> list[Strip]:
    return [
        strip_of(replace(c, value=before(c, plan.question)), data, plan.setting.titles, c.value)
        for c in plan.conditions
    ]


def strip_of(
    condition: Condition,
    data: pd.DataFrame | Columns,
    titles: Titles | None = None,
    goal: Any = None,
) -> Strip:
    columns = data if isinstance(data, Columns) else Columns(data)
    absent = [name for name in condition.columns if name not in columns.table]
    if absent or columns.table.empty:
        lack = f"lacks the columns {listed(absent)}" if absent else "is empty"
        raise InputError(f"The data {lack}. Pass the table that the explainer was given.")
    if len(condition.columns) == 1 and not condition.values and not condition.runs:
        numbers = columns.numbers(condition.columns[0])
        if len(numbers.sample):
            return _histogram(condition, numbers, goal)
    return _levels(condition, columns.shares(condition.columns), titles, goal)


def _histogram(condition: Condition, column: _Numbers, goal: float | None) -> Strip:
    numbers, weights, sample = column
    met = np.isnan(numbers) & condition.missing
    for low, high in condition.ranges:
        met |= (low <= numbers) & (numbers <= high)
    finite = np.isfinite(numbers)
    own = [value for value in (condition.value, goal) if value is not None]
    seen = np.append(sample, [value for value in own if math.isfinite(value)])
    low, high = _scale(seen, own)
    whole = bool((seen == np.round(seen)).all())
    clipped = np.clip(numbers, low, high)
    unit = None if whole and high - low < _BINS else skewed_unit(sample.clip(low, high), low, high)
    stretch = None if unit is None else _Stretch(unit)
    grain = math.gcd(*map(int, np.diff(np.unique(sample)))) if whole else 0
    edges = (
        _edges(low, high, whole, grain or 1) if stretch is None else stretch.edges(low, high, whole)
    )
    counts = np.histogram(clipped[finite], edges, weights=weights[finite])[0]
    passing = np.histogram(clipped[finite], edges, weights=(weights * met)[finite])[0]
    along, slack = stretch or float, 0.5 * whole

    def place(value: float) -> float:
        first, last = along(edges[0]), along(edges[-1])
        return float(np.clip((along(value) - first) / (last - first), 0, 1))

    lefts = np.array(list(map(place, edges))) if stretch else np.linspace(0, 1, len(edges))
    widths = np.diff(lefts)
    heights = np.divide(counts, widths, out=np.zeros(len(counts)), where=widths > 0)
    if stretch is not None:  # One common value, such as 0, must not flatten all the others.
        heights = heights.clip(max=2 * np.sort(heights)[-2:][0] or None)
    heights = np.maximum(heights / (heights.max() or 1), _LEAST_HEIGHT)
    return Strip(
        condition,
        share=float(weights[met].sum() / weights.sum()),
        bars=[
            Bar(float(lefts[at]), float(widths[at]), float(heights[at]), passing[at] / count)
            for at, count in enumerate(counts.tolist())
            if count
        ],
        ticks=None if stretch is None else _ticks(low, high, place),
        marker=None if condition.value is None else place(condition.value),
        goal=None if goal is None else place(goal),
        bands=tuple((place(a - slack), place(b + slack)) for a, b in condition.ranges),
        ends=(
            brief(low) + (" or less" if seen.min() < low else ""),
            brief(high) + (" or more" if seen.max() > high else ""),
        ),
    )


class _Stretch(NamedTuple):
    """A scale that is even within `unit` of zero, and logarithmic beyond."""

    unit: float

    def __call__(self, value: float) -> float:
        return math.asinh(value / self.unit)

    def edges(self, low: float, high: float, whole: bool) -> Floats:
        pad = 0.5 * whole
        edges = self.unit * np.sinh(np.linspace(self(low - pad), self(high + pad), _BINS + 1))
        edges[[0, -1]] = low - pad, high + pad
        return np.unique(np.floor(edges) + 0.5) if whole else edges


def skewed_unit(values: Floats, low: float, high: float) -> float | None:
    """Where a scale should turn logarithmic, if an even one would crowd most values near zero."""
    sizes = np.abs(values[values != 0])
    reach = min(high - low, max(-low, high))  # Values on both sides of zero have twice the room.
    is_skewed = len(sizes) and np.median(sizes) < _CROWDED * reach < _FARTHEST
    return max(float(np.quantile(sizes, _CROWDED)), (high - low) / _FARTHEST) if is_skewed else None


def _ticks(
    low: float, high: float, place: Callable[[float], float]
) -> tuple[tuple[float, str], ...]:
    """Zero and the powers of ten, where they leave room for each other and for the ends."""
    top = math.floor(math.log10(max(-low, high)))
    powers = [sign * 10.0**power for power in range(top, top - 9, -1) for sign in (1, -1)]
    ticks: list[tuple[float, str]] = []
    for value in (0.0, *powers):
        at = place(value)
        if _ROOM < at < 1 - 1.5 * _ROOM and all(abs(at - other) > _ROOM for other, _ in ticks):
            ticks.append((at, brief(value)))
    return tuple(sorted(ticks))


def _scale(seen: Floats, own: list[float]) -> tuple[float, float]:
    """The range to draw. A long thin tail is folded into the last bin, unless the row is in it."""
    low, high = np.quantile(seen, [_TAIL, 1 - _TAIL], method="nearest").tolist()
    room = (high - low) / 2 if high > low else math.inf
    low = low if seen.min() < low - room else float(seen.min())
    high = high if seen.max() > high + room else float(seen.max())
    ends = [low, high, *filter(math.isfinite, own)]
    return min(ends), max(ends)


def _edges(low: float, high: float, whole: bool, grain: int) -> Floats:
    if whole or low == high:
        # Each bin holds as many multiples of the grain as the next, or the bars would form a comb.
        step = grain * math.ceil((high - low + 1) / _BINS / grain)
        pad = max(0.5, math.ulp(high))
        count = math.ceil((high - low + 1) / step)
        return np.linspace(low - pad, low + count * step - 1 + pad, count + 1)
    return np.linspace(low, high, _BINS + 1)


def _levels(
    condition: Condition, shares: list[tuple[Any, float]], titles: Titles | None, goal: Any
) -> Strip:
    single = len(condition.columns) == 1
    holds: Callable[[Any], bool] = (lambda v: condition.holds(v[0])) if single else condition.holds
    levels = [(_label(condition, cells, titles), share, holds(cells)) for cells, share in shares]
    own = _label(condition, [condition.value] if single else condition.value, titles)
    new = None if goal is None else _label(condition, [goal] if single else goal, titles)
    bars, left, rest = [], 0.0, []
    for position, (label, share, met) in enumerate(levels):
        if position < _LEVELS or label in (own, new):
            bars.append(Bar(left, share, 1.0, float(met), label))
            left += share
        else:
            rest.append(share * met)
    middles: dict[str | None, float] = {bar.label: bar.left + bar.width / 2 for bar in bars}
    if rest:
        bars.append(Bar(left, 1 - left, 1.0, sum(rest) / (1 - left), f"{len(rest):,} others"))
    counts_met = [met for _, _, met in levels]
    share = 1.0 if all(counts_met) else sum(share * met for _, share, met in levels)
    return Strip(condition, share, bars, middles.get(own), goal=middles.get(new))


def _label(condition: Condition, cells: Sequence[Any], titles: Titles | None) -> str:
    plain = tuple(None if pd.isna(cell) else cell for cell in cells)
    if condition.dtype == ONE_HOT:
        return value_text(plain, condition.columns, ONE_HOT, titles)
    return ", ".join(value_text(cell, condition.columns[:1], condition.dtype) for cell in plain)
