"""Widens the values of a sufficient reason as far as they keep the prediction together."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from suffice.errors import TimeLimitError
from suffice.models.trees import Trees
from suffice.oracles.base import Case
from suffice.oracles.joint import respecting_groups
from suffice.questions.exact.case import box_oracle
from suffice.questions.subject import Subject
from suffice.results.condition import ONE_HOT, Condition
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.column import Column
from suffice.schema.domain import Domain
from suffice.schema.dummies import is_one_hot
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.valueset import ValueSet
from suffice.search import Subset
from suffice.search.oracle import UndecidedError

_FAR = 1e9
_LEAST_STOPS = 1_000
_WHOLE_STOPS = 2_000_000


def widen(subject: Subject, case: Case, members: Subset, deadline: Deadline) -> Domain:
    """A part of the domain, around the row, on which the prediction is proved constant."""
    widening = _Widening(subject, case, members, deadline)
    for position, feature in enumerate(sorted(members)):
        if deadline.expired:
            break
        widening.deadline = deadline.share(min(1.0, 3 / (len(members) - position)))
        with suppress(TimeLimitError, UndecidedError):
            widening.widen(feature)
    return widening.proved


class _Widening:
    def __init__(self, subject: Subject, case: Case, members: Subset, deadline: Deadline) -> None:
        self.subject, self.case, self.deadline = subject, case, deadline
        self.proved = case.domain.within(case.domain.fixing(case.row, members))

    def widen(self, feature: int) -> None:
        column, *others = self.case.domain.features.columns[feature]
        if others or self.case.domain.schema.columns[column].kind in ("category", "boolean"):
            self._add_values(feature)
            return
        whole, own = self.case.domain.box[column], float(self.case.row[column])
        # A missing value has no neighbours, so its ranges grow inwards from the ends.
        below, above = (-math.inf, math.inf) if math.isnan(own) else (own, own)
        ups, downs = self._stops(column)
        self._extend(column, below, ups[ups > below], 1)
        self._extend(column, above, downs[downs < above][::-1], -1)
        if whole.missing and not math.isnan(own):
            self._add(column, ValueSet(missing=True))

    def _add_values(self, feature: int) -> None:
        """Start from every value, and strike out each that a counterexample uses."""
        columns = list(self.case.domain.features.columns[feature])
        values = self.case.domain.values(feature)
        while len(values) > 1:
            box = list(self.proved.box)
            for column, cells in zip(columns, values.T, strict=True):
                box[column] = self.proved.schema.columns[column].tightened(ValueSet.of(cells))
            groups = {**self.proved.combinations, **({feature: values} if columns[1:] else {})}
            trial = replace(self.proved, box=tuple(box), combinations=groups)
            found = self._counterexample(trial)
            if found is None:
                self.proved = trial
                return
            used = (values == found[columns]) | (np.isnan(values) & np.isnan(found[columns]))
            values = values[~used.all(axis=1)]

    def _extend(self, column: int, start: float, stops: Floats, direction: int) -> None:
        """Reach the furthest safe stop. Hopeful leaps alternate with halving."""
        reached, blocked, leap = -1, len(stops), True
        while blocked - reached > 1:
            tried = blocked - 1 if leap else (reached + blocked) // 2
            low, high = sorted([math.nextafter(start, direction * math.inf), float(stops[tried])])
            try:
                found = self._add(
                    column, self.case.domain.box[column] & ValueSet.between(low, high)
                )
            except UndecidedError:
                blocked = tried
            else:
                if found is None:
                    reached, start = tried, float(stops[tried])
                else:
                    blocked = int(np.searchsorted(stops * direction, found[column] * direction))
            leap = not leap

    def _add(self, column: int, values: ValueSet) -> Floats | None:
        """Add the values if they keep the prediction; otherwise give the row that shows why not."""
        source, box = self.proved.schema.columns[column], list(self.proved.box)
        box[column] = source.tightened(values)
        if box[column].empty:
            return None
        found = self._counterexample(replace(self.proved, box=tuple(box)))
        if found is None:
            box[column] = source.tightened(box[column] | self.proved.box[column])
            self.proved = replace(self.proved, box=tuple(box))
        return found

    def _counterexample(self, trial: Domain) -> Floats | None:
        self.deadline.check()
        oracle = box_oracle(self.subject, self.case.domain, self.deadline)
        return respecting_groups(oracle, trial).find(
            trial.box, self.case.rivals, self.case.row, self.deadline
        )

    def _stops(self, column: int) -> tuple[Floats, Floats]:
        """Where a range may end, above and below: at a tree's thresholds, or at round numbers."""
        source = self.proved.schema.columns[column]
        ends = np.array(self.case.domain.box[column].spans).ravel()
        if isinstance(self.subject.form, Trees):
            cuts = self.subject.form.grid.tops[column][:-1]
            ups, downs = source.floor(cuts), source.ceil(np.nextafter(cuts, np.inf))
        else:
            ups = downs = source.floor(_round_numbers(source, ends[np.isfinite(ends)]))
        inside = self.case.domain.box[column].has_each
        return np.union1d(ups[inside(ups)], ends), np.union1d(downs[inside(downs)], ends)


def _round_numbers(column: Column, ends: Floats) -> Floats:
    if len(ends) == 0 or ends[0] == ends[-1]:
        return ends
    width = ends[-1] - ends[0]
    exponent = math.floor(math.log10(width / _LEAST_STOPS))
    if column.whole:
        exponent = 0 if width < _WHOLE_STOPS else exponent
    multiples = np.arange(math.ceil(ends[0] / 10.0**exponent), ends[-1] / 10.0**exponent)
    return multiples * 10.0**exponent if exponent >= 0 else multiples / 10.0**-exponent


def as_conditions(
    part: Domain, domain: Domain, row: Floats | None, features: Iterable[int]
) -> tuple[Condition, ...]:
    """The values that these features have in a part of the domain, in the user's terms."""
    return tuple(_condition(part, domain, row, feature) for feature in features)


def _condition(part: Domain, domain: Domain, row: Floats | None, feature: int) -> Condition:
    positions = part.features.columns[feature]
    columns = [part.schema.columns[position] for position in positions]
    own = [None if row is None else part.schema.columns[p].value(row[p]) for p in positions]
    name, names = part.features.names[feature], tuple(column.name for column in columns)
    if len(columns) > 1:
        inside, every = (_combinations(columns, each.values(feature)) for each in (part, domain))
        dtype = ONE_HOT if is_one_hot(columns, domain.values(feature)) else None
        return Condition(name, names, tuple(own), (), inside, False, dtype, _others(inside, every))
    column, values = columns[0], part.box[positions[0]]
    if column.unread:
        return Condition(name, names, own[0], missing=True, unread=True)
    dtype = column.storage.name if column.kind in ("number", "integer") else None
    scattered = len(values.spans) > 1 and all(low == high for low, high in values.spans)
    if dtype is None or scattered:
        inside = tuple(map(column.value, part.values(feature)[:, 0].tolist()))
        every = () if dtype else tuple(map(column.value, domain.values(feature)[:, 0].tolist()))
        listed = tuple(value for value in inside if value is not None)
        others = _others(inside, every)
        return Condition(name, names, own[0], (), listed, values.missing, dtype, others)
    ranges = _opened(column, values, domain.box[positions[0]]).spans
    return Condition(name, names, own[0], ranges, missing=values.missing, dtype=dtype)


def _combinations(columns: list[Column], rows: Floats) -> tuple[tuple[Any, ...], ...]:
    return tuple(tuple(map(Column.value, columns, codes)) for codes in rows.tolist())


def _others(inside: tuple[Any, ...], every: tuple[Any, ...]) -> tuple[Any, ...]:
    held = set(inside)
    return tuple(v for v in every if v not in held) if len(every) < 2 * len(held) else ()


def _opened(column: Column, values: ValueSet, domain: ValueSet) -> ValueSet:
    """An end at the far limit of the column's type, or of what models accept, is no bound."""
    least, greatest = max(column.extent[0], -FLOAT32_MAX), min(column.extent[1], FLOAT32_MAX)
    for edge, infinity in ((least, -math.inf), (greatest, math.inf)):
        if abs(edge) > _FAR and values.has(edge) and values.has(infinity) == domain.has(infinity):
            values |= ValueSet.between(min(edge, infinity), max(edge, infinity))
    return values
