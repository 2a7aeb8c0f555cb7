"""Widens the values of a sufficient reason as far as they keep the prediction together."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from suffice.engines.base import Case
from suffice.engines.constraints.relations import inputs_of, tied_columns
from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.column import Column
from suffice.schema.domain import Domain
from suffice.schema.floats import same
from suffice.schema.steps import Stepped, snapped
from suffice.schema.valueset import ValueSet
from suffice.search import Subset
from suffice.search.oracle import UndecidedError

_FAIR_SHARES = 3
"""One feature may take this many times its even share of the time that is left."""
_SHARE_OF_TRIAL = 1 / 3
"""Of the work that is left for its feature."""
_WORK_PER_SECOND, _LEAST_SECONDS = 5_000_000, 60
"""For each second of the time limit. A lower limit than the default leaves the cap as it is."""
_SHARE_OF_STEPS = 0.1
"""Of that work, where each step is a search of its own and so costs much that is not counted."""
_LEAST_STOPS = 1_000
_WHOLE_STOPS = 2_000_000


class Widened(NamedTuple):
    proved: Domain
    """A part of the domain, around the row, on which the prediction is proved constant."""
    cut_short: bool


def widen(context: Workspace, case: Case, members: Subset, deadline: Deadline) -> Widened:
    """The answer is true without it, so it may not keep the user waiting: its work is capped."""
    deadline = deadline.capped(_WORK_PER_SECOND * max(deadline.seconds, _LEAST_SECONDS))
    if (box := context.engine.widened(case, members, deadline)) is not None:
        return Widened(case.domain.within(box), deadline.expired)
    deadline = deadline.capped(_SHARE_OF_STEPS * deadline.work_left)
    widening = _Widening(context, case, members, deadline)
    for position, feature in enumerate(sorted(members)):
        if deadline.expired:
            return Widened(widening.proved, True)
        widening.deadline = deadline.share(min(1.0, _FAIR_SHARES / (len(members) - position)))
        try:
            with suppress(UndecidedError):
                widening.widen(feature)
        except TimeLimitError:
            widening.cut_short = True
    return Widened(widening.proved, widening.cut_short)


class _Widening:
    def __init__(self, context: Workspace, case: Case, members: Subset, deadline: Deadline) -> None:
        self.context, self.case, self.deadline = context, case, deadline
        self.proved = case.domain.within(case.domain.fixing(case.row, members))
        self.cut_short = False

    def widen(self, feature: int) -> None:
        column, *others = self.case.domain.features.columns[feature]
        if others or not self.case.domain.schema.columns[column].numeric:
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
            used = same(values, found[columns])
            values = values[~used.all(axis=1)]

    def _extend(self, column: int, start: float, stops: Floats, direction: int) -> None:
        """Reach the furthest safe stop. Hopeful leaps alternate with halving."""
        reached, blocked, leap = -1, len(stops), True
        while blocked - reached > 1:
            tried = blocked - 1 if leap else (reached + blocked) // 2
            low, high = sorted([math.nextafter(start, direction * math.inf), float(stops[tried])])
            values = self.case.domain.box[column] & ValueSet.between(low, high)
            try:
                found = self._add(column, values)
            except UndecidedError:
                blocked = tried
            except TimeLimitError:  # A shorter step may be far easier to prove.
                if self.deadline.expired:
                    raise
                blocked, self.cut_short = tried, True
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
        engine = self.context.engine
        oracle = engine.box_oracle(self.case.domain, self.deadline)
        effort = self.deadline.capped(_SHARE_OF_TRIAL * self.deadline.work_left)
        return engine.restricted(oracle, trial).find(
            trial.box, self.case.outcome, self.case.row, effort
        )

    def _stops(self, column: int) -> tuple[Floats, Floats]:
        """Where a range may end, above and below: at a tree's thresholds, or on steps."""
        source = self.proved.schema.columns[column]
        ends = np.array(self.case.domain.box[column].spans).ravel()
        if (cuts := self._cuts(column)) is not None:
            ups, downs = source.floor(cuts), source.ceil(np.nextafter(cuts, np.inf))
        else:
            per_unit = self.context.steps_per_unit[column]
            stepped = Stepped.over(source, per_unit, math.nan) if per_unit else source
            ups = downs = snapped(stepped, _round_numbers(stepped, ends[np.isfinite(ends)]))
        inside = self.case.domain.box[column].has_each
        return np.union1d(ups[inside(ups)], ends), np.union1d(downs[inside(downs)], ends)

    def _cuts(self, column: int) -> Floats | None:
        """A column that is tied to others also matters between the trees' thresholds for it."""
        context, domain = self.context, self.case.domain
        tied = not domain.is_product and column in tied_columns(domain)
        if not tied or not context.engine.stepwise:
            return context.form.breakpoints(column)
        seen, inputs = context.observed[column], inputs_of(domain.schema).tolist()
        numbers = _round_numbers(
            domain.schema.columns[column], seen[[0, -1]] if len(seen) else seen, _LEAST_STOPS
        )
        value = self.case.row[column]
        if len(seen) and np.isfinite(value) and not seen[0] <= value <= seen[-1]:
            around = value + np.ptp(seen) * np.array([-1, 1])
            beyond = _round_numbers(domain.schema.columns[column], around, _LEAST_STOPS)
            numbers = np.union1d(numbers, beyond)
        form = context.form.on_inputs
        own = form.breakpoints(inputs.index(column)) if column in inputs else None
        return numbers if own is None else np.union1d(numbers, own)


def _round_numbers(column: Column, ends: Floats, whole_stops: int = _WHOLE_STOPS) -> Floats:
    if len(ends) == 0 or ends[0] == ends[-1]:
        return ends
    width = ends[-1] - ends[0]
    exponent = math.floor(math.log10(width / _LEAST_STOPS))
    if column.whole:
        exponent = 0 if width < whole_stops else exponent
    multiples = np.arange(math.ceil(ends[0] / 10.0**exponent), ends[-1] / 10.0**exponent)
    return multiples * 10.0**exponent if exponent >= 0 else multiples / 10.0**-exponent
