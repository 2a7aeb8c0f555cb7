"""Rewrites tests on an estimator's inputs as tests on the user's columns."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.runtime.arrays import Floats
from suffice.schema.floats import FLOAT32_MAX, last_true
from suffice.schema.valueset import ValueSet

if TYPE_CHECKING:
    from suffice.readers.feeds import Feed


def lower(splits: Splits, feeds: Sequence[Feed]) -> Splits:
    """The same trees, with `column` naming the user's column in place of the input."""
    inner = splits.column != LEAF
    sets, set_index = list(splits.sets), splits.set_index.copy()
    missing_left = splits.missing_left.copy()
    for position in np.unique(splits.column[inner]):
        feed = feeds[position]
        if feed.is_direct:
            continue
        tests: dict[ValueSet, list[int]] = {}
        for node in np.flatnonzero(splits.column == position).tolist():
            tests.setdefault(splits.left_values(node), []).append(node)
        for nodes, values in zip(tests.values(), _preimages(feed, list(tests)), strict=True):
            set_index[nodes], missing_left[nodes] = len(sets), values.missing
            sets.append(values)
    column = np.array([feed.column for feed in feeds])[splits.column]
    return replace(
        splits,
        column=np.where(inner, column, LEAF),
        missing_left=missing_left,
        set_index=np.where(inner, set_index, NO_SET),
        sets=sets,
    )


def boundaries(feed: Feed, thresholds: Sequence[float]) -> list[float]:
    """The last coded values before the input crosses any of the thresholds."""
    if feed.source.kind == "category" or not thresholds:
        return []
    found: list[float] = []
    wanted = np.array(thresholds)
    for low, high in _pieces(feed):
        at_low, at_high = feed.apply(np.array([low, high]))
        crossed = wanted[(at_low <= wanted) != (at_high <= wanted)]
        found += _crossings(feed, low, high, crossed, bool(at_low <= at_high)).tolist()
    return found


def _crossings(feed: Feed, low: float, high: float, thresholds: Floats, rising: bool) -> Floats:
    def before(values: Floats) -> np.ndarray:
        return (feed.apply(feed.source.floor(values)) <= thresholds) == rising

    return last_true(before, np.full(len(thresholds), low), high)


def _preimages(feed: Feed, tests: list[ValueSet]) -> list[ValueSet]:
    """For each set of input values, the coded values that lead into it."""
    if feed.source.kind == "category":
        tops = np.arange(max(1, len(feed.source.levels)), dtype=np.float64)
    else:
        ends = {
            end
            for test in tests
            for low, high in test.spans
            for end in (math.nextafter(low, -math.inf), high)
        }
        edges = {*feed.breaks, *boundaries(feed, sorted(ends)), _reach(feed)[1]}
        tops = np.array(sorted(edges))
    inputs = feed.apply(np.append(feed.source.floor(tops), np.nan))
    lows = np.append(-np.inf, np.nextafter(tops[:-1], np.inf))
    highs = np.append(tops[:-1], np.inf)
    sides = [test.has_each(inputs) for test in tests]
    return [
        ValueSet.joining(
            zip(lows[left[:-1]].tolist(), highs[left[:-1]].tolist(), strict=True), bool(left[-1])
        )
        for left in sides
    ]


def _pieces(feed: Feed) -> Iterator[tuple[float, float]]:
    start, end = _reach(feed)
    for top in (*(top for top in feed.breaks if start <= top < end), end):
        low = float(feed.source.ceil(start))
        if low <= top:
            yield low, top
        start = math.nextafter(top, math.inf)


def _reach(feed: Feed) -> tuple[float, float]:
    low, high = feed.source.extent
    return max(low, -FLOAT32_MAX), min(high, FLOAT32_MAX)
