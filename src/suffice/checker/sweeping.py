"""Values that stand for all that a model tells apart in one feature, and checks of its scores."""

import numpy as np

from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.methods import methods_for
from suffice.context.context import Context
from suffice.questions.score import Score
from suffice.runtime.arrays import Bools, Floats
from suffice.schema.domain import Domain

_MOST_VALUES = 100_000
_ROUNDINGS, _LEAST_TOLERANCE = 32, 1e-9


def telling_values(context: Context, domain: Domain, feature: int) -> Floats:
    """A row for each, with a column for each of the feature's. Raises `UncheckedError`."""
    at, *others = domain.features.columns[feature]
    breakpoints = methods_for(context.form).breakpoints
    steps = not others and breakpoints and context.form.breakpoints(at) is not None
    if not steps or not domain.schema.columns[at].numeric or domain.sizes[feature] < 3:
        if domain.sizes[feature] > _MOST_VALUES:
            raise UncheckedError("The feature has too many values to try them all.")
        return domain.values(feature)
    assert breakpoints is not None
    column, values, tops = domain.schema.columns[at], domain.box[at], breakpoints(context.form, at)
    ends = [column.floor(tops), column.ceil(np.nextafter(tops, np.inf)), np.ravel(values.spans)]
    seen = context.observed[at]
    found = np.concatenate([*ends, seen[:1], seen[-1:], [np.nan]])
    found = found[values.has_each(found)]
    # Of each cell, the value nearest to the data: a pipeline may overflow on the others.
    found = found[np.argsort(np.abs(found - np.median(seen if len(seen) else 0)))]
    cells = np.where(np.isnan(found), -1, np.searchsorted(tops, found))
    return np.asarray(found[np.unique(cells, return_index=True)[1], None])


def tolerance(score: Score, scores: Floats) -> float:
    """How far two computations of a score may lie apart, among scores of this size."""
    share = max(_ROUNDINGS * score.rounding, _LEAST_TOLERANCE)
    return share * float(np.abs(scores[np.isfinite(scores)]).max(initial=0.0))


def refute_any(wrong: Bools, rows: Floats, fault: str) -> None:
    if wrong.any():
        raise RefutedError(fault, rows[wrong][:1])
