"""Other values for a few features of many rows, and which of those change a prediction."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from suffice.engines.constraints.relations import tied_columns
from suffice.engines.trees.spreads import may_change
from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError
from suffice.models.outcome import other_than
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks
from suffice.schema.domain import Domain
from suffice.schema.floats import same
from suffice.search import Subset
from suffice.search.oracle import UndecidedError

_MOST_LISTED, _MOST_SAMPLED = 300, 32
_WORTH_BOUNDING = 5
"""From this many settings on, bounding the trees costs less than trying them all."""
_ROWS_AT_ONCE = 4096
_SEED = 105


class Options(NamedTuple):
    values: Floats
    """A line for each, with a value for each column."""
    complete: bool
    """Whether the model treats any other value as it does one of these."""


def options_of(context: Workspace, feature: int, most: int = _MOST_LISTED) -> Options:
    """Values of a feature, from the data where possible, and in rising order if it is a number."""
    domain = context.domain
    (at, *others), trees = domain.features.columns[feature], context.trees
    by_cell = trees is not None and not others and at not in tied_columns(domain)
    if others or (domain.sizes[feature] <= most and not by_cell):
        return Options(domain.values(feature), True)
    values, column, seen = domain.box[at], domain.schema.columns[at], context.observed[at]
    extra = [np.ravel(values.spans), [np.nan]]
    if trees is not None and by_cell:
        tops = trees.breakpoints(at)
        ends = column.floor(tops), column.ceil(np.nextafter(tops, np.inf))
        # Of a cell that no row is in, the end that is nearest to the data.
        unseen = np.concatenate([*ends, *extra])
        unseen = unseen[np.argsort(np.abs(unseen - np.median(seen if len(seen) else 0)))]
        candidates = np.concatenate([seen, unseen])
        candidates = candidates[values.has_each(candidates)]
        first = np.unique(trees.grid.column_cells(at, candidates), return_index=True)[1]
        return Options(np.sort(candidates[first])[:, None], True)
    limits = np.ravel(context.bounded_domain.box[at].spans)
    candidates = np.unique(
        np.concatenate([seen[:: len(seen) // _MOST_SAMPLED + 1], limits, [np.nan]])
    )
    return Options(candidates[values.has_each(candidates), None], False)


class Changes(NamedTuple):
    """For each row."""

    found: Bools
    settled: Bools
    """Whether a change was found, or it is proved that there is none."""
    rows: Floats
    """The changed row, where there is one."""


class Alternatives:
    def __init__(self, context: Workspace, members: Subset) -> None:
        self._context, self._members = context, sorted(members)
        self.columns = [at for unit in self._members for at in context.features.columns[unit]]
        each = [options_of(context, unit) for unit in self._members]
        sizes = [len(options.values) for options in each]
        fits = math.prod(sizes) <= _MOST_LISTED
        drawn = context.rng(_SEED).integers(sizes, size=(2 * _MOST_SAMPLED, len(sizes))).T
        picks = np.indices(sizes).reshape(len(sizes), -1) if fits else drawn
        self._settings = np.hstack([o.values[at] for o, at in zip(each, picks, strict=True)])
        self._complete = fits and all(options.complete for options in each)

    def tried(self, rows: Floats, labels: Ints, deadline: Deadline) -> Changes:
        """By trying the listed settings. It stops quietly at the deadline."""
        changes = Changes(np.zeros(len(rows), np.bool_), np.zeros(len(rows), np.bool_), rows.copy())
        with suppress(TimeLimitError):
            for block in blocks(len(rows), _ROWS_AT_ONCE):
                part = Changes(changes.found[block], changes.settled[block], changes.rows[block])
                self._try(labels[block], part, deadline)
        return changes

    def decided(self, rows: Floats, labels: Ints, deadline: Deadline) -> Changes:
        """As `tried`, and then by the oracle for each row that is still open."""
        changes, context = self.tried(rows, labels, deadline), self._context
        kept = context.features.all - frozenset(self._members)
        for at in () if context.form.opaque else np.flatnonzero(~changes.settled).tolist():
            with suppress(TimeLimitError, UndecidedError):
                deadline.check()
                domain = context.domain.including(rows[at], context.stated_domain)
                oracle = context.restricted(context.box_oracle(domain, deadline), domain)
                box, outcome = domain.fixing(rows[at], kept), other_than(int(labels[at]))
                if (row := oracle.find(box, outcome, rows[at], deadline)) is not None:
                    changes.found[at], changes.rows[at] = True, row
                changes.settled[at] = True
        return changes

    def _try(self, labels: Ints, changes: Changes, deadline: Deadline) -> None:
        context, rows, trees = self._context, changes.rows, self._context.trees
        if trees is not None and (len(self._settings) >= _WORTH_BOUNDING or not self._complete):
            free = np.isin(np.arange(rows.shape[1]), self.columns)
            changes.settled[:] = ~may_change(trees, rows, free)
        waiting = np.flatnonzero(~changes.settled)
        for settings in self._nearest_first(rows[waiting][:, self.columns]):
            deadline.check()
            live = ~changes.found[waiting]
            live &= ~same(settings, rows[waiting][:, self.columns]).all(axis=1)
            at, trials = waiting[live], rows[waiting[live]]
            trials[:, self.columns] = settings[live]
            occurs = _occurring(context.domain, trials)
            at, trials = at[occurs], trials[occurs]
            if len(at):
                hits = context.predict_within(trials, deadline) != labels[at]
                rows[at[hits]] = trials[hits]
                changes.found[at[hits]] = changes.settled[at[hits]] = True
        changes.settled[:] |= self._complete

    def _nearest_first(self, own: Floats) -> Iterator[Floats]:
        """Round after round, a setting for each row, so that numbers move as little as they can."""
        widths = self._context.ranges[self.columns]
        gaps = np.zeros((len(own), len(self._settings)))
        for mine, theirs, width in zip(own.T, self._settings.T, widths, strict=True):
            moved = np.abs(mine[:, None] - theirs)
            gaps += np.nan_to_num(moved / width if width > 0 else moved > 0, nan=1.0)
        return (self._settings[order] for order in np.argsort(gaps, axis=1, kind="stable").T)


def _occurring(domain: Domain, rows: Floats) -> Bools | slice:
    return slice(None) if domain.is_product else domain.can_occur(rows)


def rows_inside(context: Workspace, most: int) -> Floats:
    """Some rows of the data that lie in the domain or, if none does, are moved into it."""
    domain, rng = context.domain, context.rng(_SEED)
    rows = context.data[rng.permutation(len(context.data))[: 4 * most]]
    features = range(len(domain.features))
    outside = {f: ~domain.has_each(f, rows) for f in (features if context.stated_domain else ())}
    for feature, moved in outside.items():
        if moved.any():
            values = options_of(context, feature).values
            rows[np.flatnonzero(moved)[:, None], np.array(domain.features.columns[feature])] = (
                rng.choice(values, moved.sum())
            )
    order = np.argsort(sum(outside.values(), np.zeros(len(rows))), kind="stable")
    return rows[order[domain.can_occur(rows[order])][:most]]
