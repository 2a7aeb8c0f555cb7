"""Other values for a few features of many rows: which change a class, and how far a score moves."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol

import numpy as np

from suffice.engines.ascent import one_per_cell
from suffice.engines.constraints.relations import tied_columns
from suffice.engines.steps import Steps
from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError
from suffice.models.outcome import other_than
from suffice.runtime.arrays import Bools, Floats, Int32s, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.jit import kernel
from suffice.runtime.threads import blocks
from suffice.search import Subset
from suffice.search.oracle import UndecidedError

_MOST_LISTED, _MOST_SAMPLED = 300, 32
_WALKS_A_SWEEP = 4
"""To sweep a column of trees costs no more than to try this many of its values."""
_ROWS_AT_ONCE = 4096
SETTINGS_SEED = 105


class Options(NamedTuple):
    values: Floats
    """A line for each, with a value for each column."""
    complete: bool
    """Whether the model treats any other value as it does one of these."""


def options_of(context: Workspace, feature: int) -> Options:
    """Values of a feature, from the data where possible, and in rising order if it is a number."""
    domain = context.domain
    at, *others = domain.features.columns[feature]
    tops = None if others or at in tied_columns(domain) else context.form.breakpoints(at)
    if tops is not None:
        return Options(one_per_cell(context, domain, at, tops)[:, None], True)
    if others or domain.sizes[feature] <= _MOST_LISTED:
        return Options(domain.values(feature), True)
    values, seen = domain.box[at], context.observed[at]
    limits = np.ravel(context.bounded_domain.box[at].spans)
    candidates = np.unique(
        np.concatenate([seen[:: len(seen) // _MOST_SAMPLED + 1], limits, [np.nan]])
    )
    return Options(candidates[values.has_each(candidates), None], False)


def _allowed(context: Workspace, column: int, options: Options) -> Options:
    """Those that meet the constraints, for a column that none ties to another."""
    row = context.data[context.occurring[0]]
    trials = np.tile(row, (len(options.values), 1))
    trials[:, column] = options.values[:, 0]
    allowed = options.values[context.domain.can_occur(trials)]
    return options._replace(values=allowed if len(allowed) else options.values[:1])


class Scoring(Protocol):
    """A score, such as the probability of one class."""

    @property
    def label(self) -> int | None: ...
    @property
    def is_label(self) -> bool: ...
    def of_rows(self, rows: Floats) -> Floats: ...
    def of_sums(self, sums: Floats) -> Floats | None: ...


def step_scores(
    score: Scoring, steps: Steps, rows: Floats, column: int, values: Floats, deadline: Deadline
) -> Floats:
    """The score at each step: from its sums if that is possible, and else by the model itself."""
    if score.is_label:
        return np.asarray(steps.labels == score.label, dtype=np.float64)
    if steps.sums is not None and (scores := score.of_sums(steps.sums)) is not None:
        return scores
    scores = np.empty(len(steps.row))
    for block, trials in steps.trials(rows, column, values):
        deadline.overtime.check()
        scores[block] = score.of_rows(trials)
    return scores


class Best(NamedTuple):
    """For each row, the setting of the free columns that has the greatest merit so far."""

    merit: Floats
    settings: Floats

    @classmethod
    def starting(cls, own: Floats, merit: float) -> "Best":
        return cls(np.full(len(own), merit), own.copy())

    def take(self, at: Ints, merit: Floats, settings: Floats) -> None:
        better = merit > self.merit[at]
        self.merit[at[better]], self.settings[at[better]] = merit[better], settings[better]


class Changes(NamedTuple):
    """What became of each row. A row for which nothing was found keeps its own setting."""

    nearest: Best
    """Of the settings that change its class. Their merit is minus their distance."""
    furthest: Best
    """The setting that moves its score most."""
    exhausted: Bools
    """Whether every setting that the model tells apart was tried."""
    stands: Bools
    """Whether it is proved, by that or otherwise, that no setting changes its class."""

    @property
    def found(self) -> Bools:
        return np.isfinite(self.nearest.merit)


class _Sweep(NamedTuple):
    """The settings that differ only in the swept column."""

    setting: Floats
    values: Floats


class Alternatives:
    """The settings of some features: all that the model tells apart, or else a sample of them."""

    def __init__(self, context: Workspace, members: Subset) -> None:
        self._context, self._members = context, members
        units, columns = sorted(members), context.features.columns
        self.columns = [at for unit in units for at in columns[unit]]
        each = [options_of(context, unit) for unit in units]
        # The swept column is the longest of those that vary by themselves.
        tied = tied_columns(context.domain) if not context.domain.is_product else ()
        alone = [k for k, u in enumerate(units) if not columns[u][1:] and columns[u][0] not in tied]
        swept = max(alone, key=lambda k: len(each[k].values), default=None)
        if swept is not None and context.constraints:
            each[swept] = _allowed(context, columns[units[swept]][0], each[swept])
        sizes = [len(options.values) for options in each]
        costs = sizes.copy()
        if swept is not None and context.engine.has_splits:
            costs[swept] = min(sizes[swept], _WALKS_A_SWEEP)
        fits = math.prod(costs) <= _MOST_LISTED
        self._complete = fits and all(options.complete for options in each)
        if not fits:
            swept, rng = None, context.rng(SETTINGS_SEED)
            picks = rng.integers(sizes, size=(2 * _MOST_SAMPLED, len(sizes))).T
        else:
            picks = np.indices([1 if k == swept else n for k, n in enumerate(sizes)])
        settings = np.hstack([o.values[at.ravel()] for o, at in zip(each, picks, strict=True)])
        self._place = 0 if swept is None else self.columns.index(columns[units[swept]][0])
        self._sweeps = [
            _Sweep(setting, setting[:1] if swept is None else each[swept].values[:, 0])
            for setting in settings
        ]
        # Rows are finished a block at a time, so a slow model must get small blocks.
        width = 1 if context.engine.has_splits else len(self._sweeps[0].values)
        self._rows_at_once = max(_ROWS_AT_ONCE // width, 1)

    def applied(self, rows: Floats, settings: Floats) -> Floats:
        changed = rows.copy()
        changed[:, self.columns] = settings
        return changed

    def pair(self, rows: Floats, deadline: Deadline) -> Floats | None:
        """One of the rows, and the same with a setting that changes its class. None is no proof."""
        for block in blocks(len(rows), self._rows_at_once):
            part = rows[block] if self._complete else rows[block][self._may_change(rows[block])]
            labels, changes = self._context.predict_within(part, deadline), self._unchanged(part)
            for at, steps, trials, values in self._swept(part, np.arange(len(part)), deadline):
                self._take_nearest(changes.nearest, at, steps, trials, values, part, labels)
                if changes.found.any():
                    first = changes.found.argmax()
                    settings = part[first, self.columns], changes.nearest.settings[first]
                    return self.applied(part[[first, first]], np.array(settings))
        return None

    def tried(
        self,
        rows: Floats,
        labels: Ints | None,
        score: Scoring,
        own: Floats,
        deadline: Deadline,
    ) -> Changes:
        """`own` are the rows' scores. A regressor has no `labels`. It stops at the deadline."""
        changes, column = self._unchanged(rows), self.columns[self._place]
        with suppress(TimeLimitError):
            for block in blocks(len(rows), self._rows_at_once):
                chosen = np.arange(len(rows))[block]
                for at, steps, trials, values in self._swept(rows, chosen, deadline):
                    if labels is not None:
                        self._take_nearest(changes.nearest, at, steps, trials, values, rows, labels)
                    scores = step_scores(score, steps, trials, column, values, deadline)
                    gaps, places = _furthest(steps.row, steps.first, scores, own[at])
                    changes.furthest.take(at, gaps, self._settings(trials, values[places]))
                changes.exhausted[block] = self._complete
        changes.stands[:] = changes.exhausted & ~changes.found
        return changes

    def decide(self, changes: Changes, rows: Floats, labels: Ints, deadline: Deadline) -> None:
        """Asks the oracle about each row whose class is still open, until the deadline."""
        context, kept = self._context, self._context.features.all - self._members
        waiting = np.flatnonzero(~changes.found & ~changes.stands)
        if not context.engine.proves or not len(waiting) or deadline.expired:
            return
        changes.stands[waiting] = ~self._may_change(rows[waiting])
        for at in waiting[~changes.stands[waiting]].tolist():
            with suppress(TimeLimitError, UndecidedError):
                deadline.check()
                domain = context.domain.including(rows[at], context.stated_domain)
                oracle = context.engine.oracle(domain, deadline)
                box, outcome = domain.fixing(rows[at], kept), other_than(int(labels[at]))
                if (row := oracle.find(box, outcome, rows[at], deadline)) is None:
                    changes.stands[at] = True
                else:
                    changes.nearest.take(np.array([at]), np.zeros(1), row[None, self.columns])

    def _unchanged(self, rows: Floats) -> Changes:
        own, none = rows[:, self.columns], np.zeros(len(rows), np.bool_)
        return Changes(Best.starting(own, -np.inf), Best.starting(own, 0.0), none, none.copy())

    def _may_change(self, rows: Floats) -> Bools:
        free = np.isin(np.arange(rows.shape[1]), self.columns)
        return self._context.engine.may_change(rows, free)

    def _swept(
        self, rows: Floats, chosen: Ints, deadline: Deadline
    ) -> Iterator[tuple[Ints, Steps, Floats, Floats]]:
        """For each sweep: the chosen rows that can take it, its steps, those rows, its values."""
        domain, engine = self._context.domain, self._context.engine
        for setting, values in self._sweeps:
            deadline.check()
            at, trials = chosen, self.applied(rows[chosen], setting)
            if not domain.is_product:
                occurs = domain.can_occur(trials)
                at, trials = at[occurs], trials[occurs]
            if len(at):
                steps = engine.sweep(trials, self.columns[self._place], values, deadline)
                yield at, steps, trials, values

    def _take_nearest(
        self,
        nearest: Best,
        at: Ints,
        steps: Steps,
        trials: Floats,
        values: Floats,
        rows: Floats,
        labels: Ints,
    ) -> None:
        """Numbers move as little as they can."""
        own, widths = rows[at][:, self.columns], self._context.ranges[self.columns]
        mine = np.ascontiguousarray(own[:, self._place])
        homes = (np.searchsorted(values, mine, side="right") - 1).clip(0)
        places = _nearest(
            steps.row, steps.first, steps.labels, labels[at], np.array(values), mine, homes
        )
        settings = self._settings(trials, values[places])
        with np.errstate(invalid="ignore", divide="ignore"):  # The data may hold infinities.
            moved = np.abs(settings - own)
            distances = np.nan_to_num(np.where(widths > 0, moved / widths, moved != 0), nan=1.0)
        nearest.take(at, np.where(places < 0, -np.inf, -distances.sum(axis=1)), settings)

    def _settings(self, trials: Floats, values: Floats) -> Floats:
        settings = trials[:, self.columns]
        settings[:, self._place] = values
        return settings


@kernel
def _nearest(
    row: Int32s, first: Int32s, labels: Ints, own: Ints, values: Floats, mine: Floats, homes: Ints
) -> Ints:
    """For each row, the place of the nearest value with another class, or -1.

    `own` is its class, `mine` its value, and `homes` the place of that among `values`.
    """
    places, least = np.full(len(own), -1), np.full(len(own), np.inf)
    ends = np.full(len(own), len(values))
    for step in range(len(row) - 1, -1, -1):
        at = row[step]
        if labels[step] != own[at]:
            place = min(max(homes[at], first[step]), ends[at] - 1)
            distance = abs(values[place] - mine[at])
            if places[at] < 0 or distance <= least[at]:
                places[at], least[at] = place, np.inf if np.isnan(distance) else distance
        ends[at] = first[step]
    return places


@kernel
def _furthest(row: Int32s, first: Int32s, scores: Floats, own: Floats) -> tuple[Floats, Ints]:
    """For each row, how far its score moves at most, and the place of a value that does that."""
    gaps, places = np.zeros(len(own)), np.zeros(len(own), np.int64)
    for step in range(len(row)):
        gap = abs(scores[step] - own[row[step]])
        if gap > gaps[row[step]]:
            gaps[row[step]], places[row[step]] = gap, first[step]
    return gaps, places
