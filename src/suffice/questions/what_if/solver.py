"""The score and the decision of one row, over all the values of one feature."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from suffice.context.conditions import as_conditions
from suffice.context.query import Query
from suffice.engines.alternatives import step_scores
from suffice.engines.constraints.relations import Relations
from suffice.engines.workspace import Workspace
from suffice.questions.score import Score
from suffice.questions.what_if.answer import WhatIf
from suffice.results.condition import Condition
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.domain import Domain
from suffice.schema.floats import same
from suffice.schema.valueset import ValueSet

_MOST_LISTED, _POINTS = 300, 41
_ZOOMS, _DIGITS = 2, 5
"""How often the values around a change of class are divided, and to how many digits."""


class _Lines(NamedTuple):
    conditions: list[Condition]
    scores: Floats
    labels: Ints
    own: int
    exhaustive: bool = True


def what_if(query: Query[Workspace], feature: Any, of: Any) -> WhatIf:
    context = query.context
    (unit,) = context.features.indices([feature])
    is_default = of is None and len(context.classes) != 2 and not context.regressor
    score = Score.of_row(context, of, query.prediction if is_default else None)
    lines = _Varied(query, unit, score).lines()
    decided = lines.scores if context.regressor else context.classes.decode(lines.labels)
    conditions = np.fromiter(lines.conditions, object, len(lines.conditions))
    table = WhatIf({"condition": conditions, "score": lines.scores, "prediction": decided})
    table.question, table.setting = query.question, context.setting
    table.own, table.exhaustive = lines.own, lines.exhaustive
    table.of, table.measure = score.of, score.measure
    return table


class _Varied:
    """A row with one feature free."""

    def __init__(self, query: Query[Workspace], unit: int, score: Score) -> None:
        assert query.row is not None
        self._query, self._row, self._unit, self._score = query, query.row, unit, score
        self._context, self._columns = query.context, list(query.context.features.columns[unit])
        self._domain = _narrowed(replace(query.domain, schema=query.schema), query.row, unit)
        self._at = self._columns[0]
        self._column, self._values = query.schema.columns[self._at], self._domain.box[self._at]

    def lines(self) -> _Lines:
        is_number = len(self._columns) == 1 and self._column.numeric
        tops = self._context.form.breakpoints(self._at) if is_number else None
        if tops is not None and self._values.spans:
            return self._ranges(tops)
        if not is_number or self._domain.sizes[self._unit] <= _MOST_LISTED:
            return self._points(self._domain.values(self._unit))
        return self._points(self._sampled()[:, None])._replace(exhaustive=False)

    def _ranges(self, tops: Floats) -> _Lines:
        """For a model that is constant up to each of `tops`."""
        spans, own = np.array(self._values.spans), self._row[self._at]
        column, after = self._column, np.nextafter(tops, np.inf)
        starts, ends = column.ceil(np.append(-np.inf, after)), column.floor(np.append(tops, np.inf))
        lows, highs = np.maximum(starts, spans[:, :1]), np.minimum(ends, spans[:, 1:])
        span, held = np.nonzero(lows <= highs)
        lows, highs = lows[span, held], highs[span, held]
        # Each range is tried at its value nearest to the row's, which no pipeline overflows on.
        values = np.clip(np.nan_to_num(own), lows, highs)
        values = np.append(values, [np.nan] * self._values.missing)
        first, scores, labels = self._swept(values)
        # A line ends where the model changes, or where the domain has a gap.
        differs = (scores[1:] != scores[:-1]) | (labels[1:] != labels[:-1])
        gaps = np.append(np.flatnonzero(np.diff(span)) + 1, [0, len(lows)])
        firsts = np.union1d(first[1:][differs], gaps)
        conditions = self._of_ranges(lows[firsts[:-1]], highs[firsts[1:] - 1])
        if self._values.missing:
            conditions.append(self._condition(ValueSet((), missing=True)))
        step = np.searchsorted(first, firsts[: len(conditions)], side="right") - 1
        line = np.searchsorted(highs[firsts[1:] - 1], own)
        return _Lines(conditions, scores[step], labels[step], int(line))

    def _swept(self, values: Floats) -> tuple[Ints, Floats, Ints]:
        row, deadline = self._row[None], self._query.deadline
        steps = self._context.engine.sweep(row, self._at, values, deadline)
        scores = step_scores(self._score, steps, row, self._at, values, deadline)
        # A regressor's classes are only the bands in which it was read.
        return steps.first.astype(np.int64), scores, steps.labels * (not self._context.regressor)

    def _of_ranges(self, lows: Floats, highs: Floats) -> list[Condition]:
        ends = list(zip(lows.tolist(), highs.tolist(), strict=True))
        first = self._condition(ValueSet.between(*ends[0]))
        last = [self._condition(ValueSet.between(*span)) for span in ends[1:][-1:]]
        if self._column.dated:
            return [self._condition(ValueSet.between(*span)) for span in ends]
        # A forest has hundreds of lines, and only the two outer ones may be open.
        name, columns, own, dtype = first.feature, first.columns, first.value, first.dtype
        inner = [Condition(name, columns, own, (span,), dtype=dtype) for span in ends[1:-1]]
        return [first, *inner, *last]

    def _condition(self, values: ValueSet) -> Condition:
        box = (*self._domain.box[: self._at], values, *self._domain.box[self._at + 1 :])
        return self._of_part(replace(self._domain, box=box))

    def _of_part(self, part: Domain) -> Condition:
        whole = replace(self._query.domain, schema=self._query.schema)
        return as_conditions(part, whole, self._row, [self._unit])[0]

    def _points(self, settings: Floats) -> _Lines:
        """A line for each of these values that can occur."""
        rows = self._occurring(settings)
        conditions = [
            self._of_part(self._domain.within(self._domain.fixing(row, [self._unit])))
            for row in rows
        ]
        own = int(same(rows, self._row).all(axis=1).argmax())
        labels = self._context.predict_within(rows, self._query.deadline)
        scoring = self._score.quick if self._context.engine.stepwise else self._score.of_rows
        return _Lines(conditions, scoring(rows), labels, own)

    def _occurring(self, settings: Floats) -> Floats:
        rows = np.tile(self._row, (len(settings), 1))
        rows[:, self._columns] = settings
        return np.asarray(rows[self._domain.can_occur(rows)])

    def _sampled(self) -> Floats:
        """Values from all over the data, and closer together where the class changes."""
        context, seen = self._context, self._context.observed[self._at]
        spread = seen[np.linspace(0, len(seen) - 1, min(len(seen), _POINTS)).astype(np.int64)]
        ends = np.ravel(context.bounded_domain.box[self._at].spans)
        values = self._valid(np.concatenate([spread, ends, [self._row[self._at], np.nan]]))
        for _ in range(0 if context.regressor else _ZOOMS):
            closer = self._closer(values)
            kept = [near[at : at + 2] for near in closer for at in self._crossings(near).tolist()]
            values = np.unique(np.concatenate([values, *kept]))
        return values

    def _closer(self, values: Floats) -> list[Floats]:
        """For each change of class, short numbers from the value before it to the one after."""
        pairs = (values[at : at + 2] for at in self._crossings(values).tolist())
        return [
            self._valid(np.append(pair, [float(f"{x:.{_DIGITS}g}") for x in np.linspace(*pair)]))
            for pair in pairs
        ]

    def _crossings(self, values: Floats) -> Ints:
        rows = self._occurring(values[np.isfinite(values), None])
        changes = np.diff(self._context.predict_within(rows, self._query.deadline))
        return np.flatnonzero(changes) + int(values[0] == -np.inf)

    def _valid(self, values: Floats) -> Floats:
        values = np.unique(self._column.floor(values))
        return self._occurring(values[self._values.has_each(values), None])[:, self._at]


def _narrowed(domain: Domain, row: Floats, unit: int) -> Domain:
    """Without the values of a column that the constraints rule out for this row, by intervals."""
    at, *others = domain.features.columns[unit]
    if others or domain.is_product:
        return domain
    relations = Relations.of(domain)
    box = relations.narrowed(
        relations.extended(domain.fixing(row, domain.features.all - {unit}))
    ).box
    assert box is not None, "the row itself can occur"
    values = domain.schema.columns[at].tightened(box[at])
    return replace(domain, box=(*domain.box[:at], values, *domain.box[at + 1 :]))
