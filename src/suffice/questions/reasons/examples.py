"""Makes counterexamples believable: close to the row, in values that the data has."""

import math
from contextlib import suppress

import numpy as np

from suffice.engines.base import Case
from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks
from suffice.schema.steps import Stepped

_CANDIDATES = 512
_OPTIONS = 9
_TURNS, _SHARED_TURNS = 32, 8
"""Up to this many changed values are tidied one by one; more are tidied in a few runs."""
_CELLS_AT_ONCE = 250_000


def tidy(context: Workspace, case: Case, rows: Floats, deadline: Deadline) -> Floats:
    """Rows of a rival class, each value swapped for the plainest that keeps them so, in time."""
    rows = rows.copy()
    with suppress(TimeLimitError):
        for block in blocks(len(rows), max(1, _CELLS_AT_ONCE // rows.shape[1])):
            _tidy_in_place(context, case, rows[block], deadline)
    return rows


def _tidy_in_place(context: Workspace, case: Case, rows: Floats, deadline: Deadline) -> None:
    """A row takes a bounded number of turns, so its cost grows only as its length does."""
    options = np.tile(rows, (_OPTIONS, 1, 1))
    usable, changed = np.zeros(options.shape, np.bool_), np.zeros(rows.shape, np.bool_)
    for column in _lone_columns(case):
        at = changed[:, column] = _differs(rows[:, column], case.row[column])
        if at.any():
            deadline.check()
            values, positions = np.unique(rows[at, column], return_inverse=True)
            plainer = _plainer(context, column, values, case.row[column])
            inside = case.domain.box[column].has_each(plainer.ravel()).reshape(plainer.shape)
            usable[: len(plainer), at, column] = inside[:, positions]
            options[: len(plainer), at, column] = plainer[:, positions]
    place, count = changed.cumsum(axis=1) - 1, changed.sum(axis=1, keepdims=True)
    turns = np.where(count > _TURNS, place * _SHARED_TURNS // np.maximum(count, 1), place)
    for turn in range(turns.max() + 1):
        swapped = usable & (turns == turn)
        trials, works = np.where(swapped, options, rows), swapped.any(axis=2)
        works[works] = _is_rival(context, case, trials[works], deadline)
        better = np.flatnonzero(works.any(axis=0))
        rows[better] = trials[works.argmax(axis=0)[better], better]


def nearest(context: Workspace, case: Case, row: Floats, deadline: Deadline) -> Floats:
    """A row of a rival class, each changed number moved to the data's value nearest the case's."""
    row = row.copy()
    with suppress(TimeLimitError):
        for column in _lone_columns(case):
            source = context.schema.columns[column]
            if _differs(row[column], case.row[column]) and (
                source.numeric or source.kind == "boolean"
            ):
                _move_nearer(context, case, row, column, deadline)
    return row


def _move_nearer(
    context: Workspace, case: Case, row: Floats, column: int, deadline: Deadline
) -> None:
    own, options = case.row[column], context.observed[column]
    options = options[np.argsort(np.abs(options - np.nan_to_num(own)), kind="stable")]
    # A coarse look at all the values, then a fine one just short of the best so far.
    stride = len(options) // _CANDIDATES + 1
    for step in dict.fromkeys((stride, 1)):
        trials = np.tile(row, (len(options[::step]), 1))
        trials[:, column] = options[::step]
        works = case.domain.box[column].has_each(options[::step])
        works[works] = _is_rival(context, case, trials[works], deadline)
        if not works.any():
            break
        best = int(works.argmax()) * step
        nearer_already = abs(row[column] - own) < abs(options[best] - own)
        if not (nearer_already and row[column] in context.observed[column]):
            row[column] = options[best]
        options = options[max(0, best - step) : best + 1]


def _plainer(context: Workspace, column: int, values: Floats, own: float) -> Floats:
    """What to try in place of the values: a row for each option, the best first."""
    options = [np.full(len(values), own)]
    observed, source = context.observed[column], context.schema.columns[column]
    if len(observed):
        below = observed[np.maximum(np.searchsorted(observed, values, side="right") - 1, 0)]
        above = observed[np.minimum(np.searchsorted(observed, values), len(observed) - 1)]
        options += [np.where(values > own, below, above), np.where(values > own, above, below)]
    if source.kind == "number":
        stepped = Stepped.over(source, context.steps_per_unit[column], math.nan)
        below, above = stepped.floor(values), stepped.ceil(values)
        options += [np.where(values > own, below, above), np.where(values > own, above, below)]
        for digits in (3, 6):
            short = np.array([float(f"{value:.{digits}g}") for value in values.tolist()])
            further = short + np.sign(values - own) * np.abs(short) * 10.0 ** (1 - digits)
            further = np.array([float(f"{value:.{digits}g}") for value in further.tolist()])
            options += [source.floor(short), source.floor(further)]
    return np.array(options)


def _is_rival(context: Workspace, case: Case, rows: Floats, deadline: Deadline) -> Bools:
    rival = case.domain.can_occur(rows)
    rival[rival] = case.outcome.met(context.predict_within(rows[rival], deadline))
    return rival


def _differs(values: Floats, own: float) -> Bools:
    return np.asarray(~np.isnan(values) if np.isnan(own) else values != own)


def _lone_columns(case: Case) -> list[int]:
    """A group's values come from the data already, and nobody reads those of an image."""
    if case.domain.schema.images:
        return []
    return [columns[0] for columns in case.domain.features.columns if len(columns) == 1]
