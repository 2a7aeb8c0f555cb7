"""Makes counterexamples believable: close to the row, in values that the data has."""

from __future__ import annotations

import numpy as np

from suffice.oracles.base import Case
from suffice.questions.subject import Subject
from suffice.runtime.arrays import Bools, Floats

_CANDIDATES = 512


def tidy(subject: Subject, case: Case, rows: Floats) -> Floats:
    """Rows of a rival class, each value swapped for the plainest that keeps them so."""
    rows = rows.copy()
    for column in _lone_columns(case):
        own = case.row[column]
        changed = np.flatnonzero(_differs(rows[:, column], own))
        if not len(changed):
            continue
        options = _plainer(subject, column, rows[changed, column], own)
        trials = np.repeat(rows[changed], options.shape[1], axis=0)
        works = _works(subject, case, trials, column, options.ravel()).reshape(options.shape)
        best = options[np.arange(len(changed)), works.argmax(axis=1)]
        rows[changed, column] = np.where(works.any(axis=1), best, rows[changed, column])
    return rows


def nearest(subject: Subject, case: Case, row: Floats) -> Floats:
    """A row of a rival class, each changed number moved to the data's value nearest the case's."""
    row = row.copy()
    for column in _lone_columns(case):
        own = case.row[column]
        if not _differs(row[column], own) or subject.schema.columns[column].kind == "category":
            continue
        options = subject.shared(_observed)[column]
        options = options[np.argsort(np.abs(options - np.nan_to_num(own)), kind="stable")]
        # A coarse look at all the values, then a fine one just short of the best so far.
        stride = len(options) // _CANDIDATES + 1
        for step in dict.fromkeys((stride, 1)):
            tried = options[::step]
            works = _works(subject, case, np.tile(row, (len(tried), 1)), column, tried)
            if not works.any():
                break
            best = int(works.argmax()) * step
            if not _is_nearer(subject, column, row[column], options[best], own):
                row[column] = options[best]
            options = options[max(0, best - step) : best + 1]
    return row


def _is_nearer(subject: Subject, column: int, value: float, rival: float, own: float) -> bool:
    return abs(value - own) < abs(rival - own) and value in subject.shared(_observed)[column]


def _plainer(subject: Subject, column: int, values: Floats, own: float) -> Floats:
    """For each value, what to try in its place, best first."""
    options = [np.full(len(values), own)]
    observed, source = subject.shared(_observed)[column], subject.schema.columns[column]
    if len(observed):
        below = observed[np.maximum(np.searchsorted(observed, values, side="right") - 1, 0)]
        above = observed[np.minimum(np.searchsorted(observed, values), len(observed) - 1)]
        options += [np.where(values > own, below, above), np.where(values > own, above, below)]
    if source.kind == "number":
        for digits in (3, 6):
            short = np.array([float(f"{value:.{digits}g}") for value in values.tolist()])
            further = short + np.sign(values - own) * np.abs(short) * 10.0 ** (1 - digits)
            further = np.array([float(f"{value:.{digits}g}") for value in further.tolist()])
            options += [source.floor(short), source.floor(further)]
    return np.column_stack(options)


def _works(subject: Subject, case: Case, rows: Floats, column: int, values: Floats) -> Bools:
    """Whether each row, given its value in this column, is in the domain and of a rival class."""
    works = case.domain.box[column].has_each(values)
    rows[:, column] = values
    if works.any():
        works[works] = np.isin(subject.predict(rows[works]), case.rivals)
    return works


def _differs(values: Floats, own: float) -> Bools:
    return np.asarray(~np.isnan(values) if np.isnan(own) else values != own)


def _lone_columns(case: Case) -> list[int]:
    """A group's values come from the data already."""
    return [columns[0] for columns in case.domain.features.columns if len(columns) == 1]


def _observed(subject: Subject) -> list[Floats]:
    return [np.unique(values[np.isfinite(values)]) for values in subject.data.T]
