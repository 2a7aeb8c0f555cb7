"""Checks that a score never moves the wrong way as a column rises.

The proof comes from the form, or from enumeration. A refutation is always a pair of rows whose
scores come from the model itself.
"""

import numpy as np

from suffice.checker.exact.finder import give_up_on_probes, probe_values
from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.grid import ProductGrid
from suffice.checker.methods import methods_for
from suffice.context.context import Context
from suffice.questions.checks.terms import Trend
from suffice.runtime.arrays import Floats
from suffice.runtime.threads import blocks

_POINTS_AT_ONCE, _REAL_ROWS, _REAL_VALUES = 20_000, 64, 32


def check_monotonicity(terms: Trend[Context]) -> None:
    """Raises unless it is proved."""
    context, domain = terms.query.context, terms.query.domain
    seen = context.observed[terms.column]
    _try(terms, context.data[:_REAL_ROWS], seen[:: len(seen) // _REAL_VALUES + 1])
    if _form_is_monotone(terms) and not context.tested:
        return None
    if domain.enumerable:
        return _enumerate(terms)
    if context.tested:
        _try(terms, context.data[:4], probe_values(domain, terms.column, context.data))
        give_up_on_probes()
    raise UncheckedError("No two rows were found that refute it, and no proof either.")


def _form_is_monotone(terms: Trend[Context]) -> bool:
    """Whether that is proved. A pair that violates it in the form is tried on the model."""
    context = terms.query.context
    violating_pair = methods_for(context.form.on_inputs).violating_pair
    if violating_pair is None or terms.margins is None:
        return False
    for weights in terms.margins:
        if (pair := violating_pair(terms.query, terms.column, weights)) is not None:
            _try(terms, np.vstack([pair[:1], context.data[:1000]]), pair[:, terms.column])
            return False
    return True


def _enumerate(terms: Trend[Context]) -> None:
    domain, unit = terms.query.domain, int(terms.query.domain.features.of_column[terms.column])
    values = [domain.values(feature) for feature in range(len(domain.features))]
    values[unit] = values[unit][~np.isnan(values[unit][:, 0])]
    grid = ProductGrid(domain.features, values)
    lines = grid.lines(domain.features.all - {unit})
    for block in blocks(len(lines), _POINTS_AT_ONCE // max(len(values[unit]), 1) + 1):
        _refute(terms, grid.rows(lines[block].ravel()).reshape(*lines[block].shape, -1))


def _try(terms: Trend[Context], rows: Floats, values: Floats) -> None:
    """Look for a violation in each row along some rising values, within the domain."""
    domain = terms.query.domain
    values = values[domain.box[terms.column].has_each(values)]
    others = domain.features.all - {domain.features.of_column[terms.column]}
    for feature in others:
        rows = rows[domain.has_each(feature, rows)]
    for block in blocks(len(rows) * (len(values) > 1), _POINTS_AT_ONCE // (len(values) + 1) + 1):
        lines = np.repeat(rows[block, None], len(values), axis=1)
        lines[..., terms.column] = values
        _refute(terms, lines)


def _refute(terms: Trend[Context], lines: Floats) -> None:
    """Raises on a violation. Each line holds rows that differ only in the column, rising."""
    terms.query.deadline.check()
    rows = lines.reshape(-1, lines.shape[2])
    scores: Floats = np.full(len(rows), np.nan)
    occurs = terms.query.domain.can_occur(rows)
    if occurs.any():
        scores[occurs] = terms.score.of_rows(rows[occurs]) * (1 if terms.increasing else -1)
    scores = scores.reshape(lines.shape[:2])
    violations = terms.score.beyond_rounding(np.fmax.accumulate(scores, axis=1), scores)
    for line, second in np.argwhere(violations)[:1]:
        pair = lines[line, [np.nanargmax(scores[line, :second]), second]]
        raise RefutedError("The score moves the wrong way between these rows.", pair)
