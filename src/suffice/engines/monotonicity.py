"""Looks for two rows between which a score moves the wrong way, or proves that there are none."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias, cast

import numpy as np

from suffice.engines.alternatives import options_of, rows_inside
from suffice.engines.base import BoxOracle
from suffice.engines.constraints.relations import tied_columns
from suffice.engines.trees.constrained import ConstrainedTrees, input_positions
from suffice.engines.trees.every_row import pinned
from suffice.engines.trees.monotonicity import Differences
from suffice.engines.trees.oracle import EnsembleOracle
from suffice.engines.workspace import Workspace
from suffice.models.layers import NO_PIECE
from suffice.models.network import Network
from suffice.models.outcome import Outcome
from suffice.models.prediction_table import PredictionTable
from suffice.models.trees import Trees
from suffice.questions.checks.terms import Trend
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks
from suffice.search.oracle import UndecidedError

Terms: TypeAlias = Trend[Workspace]

_VALUES_TRIED = 48
_POINTS_AT_ONCE = 20_000
_ROWS_SEEN = 512
_LAST_BITS = 2.0**-50


def breach_among(terms: Terms, rows: Floats, values: Floats | None = None) -> Floats | None:
    """The pair with the greatest fall, when the column of these rows takes some rising values."""
    if values is None:
        values = _values(terms)
        values = (
            values[np.unique(np.linspace(0, len(values) - 1, _VALUES_TRIED).astype(int))]
            if len(values)
            else values
        )
    if not len(rows) or len(values) < 2:
        return None
    trials = np.repeat(rows[:, None], len(values), axis=1)
    trials[..., terms.column] = values
    occurs = terms.query.domain.can_occur(trials.reshape(-1, rows.shape[1])).reshape(len(rows), -1)
    if not occurs.any():
        return None
    scores = np.full(occurs.shape, np.nan)
    scores[occurs] = terms.scores(trials[occurs]) * (1 if terms.increasing else -1)
    peaks = np.fmax.accumulate(scores, axis=1)
    falls = np.where(terms.beyond_rounding(peaks, scores), peaks - scores, 0.0)
    line, second = np.unravel_index(falls.argmax(), falls.shape)
    if not falls[line, second]:
        return None
    first = second - np.nanargmax(scores[line, second::-1])
    return np.asarray(trials[line, [first, second]])


def by_enumeration(terms: Terms, deadline: Deadline) -> Floats | None:
    """On a domain that is small enough."""
    domain, unit = terms.query.domain, int(terms.query.domain.features.of_column[terms.column])
    values = domain.values(unit)[:, 0]
    rest = domain.within(pinned(domain.box, np.full(len(domain.box), values[0]), [terms.column]))
    table = PredictionTable(rest.features, [rest.values(f) for f in range(len(rest.features))])
    for block in blocks(table.size, _POINTS_AT_ONCE // len(values) + 1):
        deadline.check()
        rows = table.rows(np.arange(block.start, block.stop))
        if (pair := breach_among(terms, rows, values[~np.isnan(values)])) is not None:
            return pair
    return None


def by_form(terms: Terms, deadline: Deadline) -> Floats | None:
    """For a trend with `margins`. Raises `UndecidedError` if one falls but the score does not."""
    context, real, doubtful = terms.query.context, None, False
    steps = _tree_steps if context.input_trees is not None else _linear_steps
    for low, high, starts in steps(terms, deadline):
        if real is None:  # A real row makes the better counterexample, if there is one.
            real = rows_inside(context, _ROWS_SEEN)
            if (pair := breach_among(terms, real[: _ROWS_SEEN // 8])) is not None:
                return pair
        for rows in starts:
            for tried in (real, rows):
                if (pair := breach_among(terms, tried, np.array([low, high]))) is not None:
                    return pair
            doubtful = True
    if doubtful:
        raise UndecidedError
    return None


Steps: TypeAlias = Iterator[tuple[float, float, Iterable[Floats]]]
"""Two values between which a margin may fall, and tables of rows at which it does, if any."""


def _tree_steps(terms: Terms, deadline: Deadline) -> Steps:
    context, domain = terms.query.context, terms.query.domain
    trees, positions = context.input_trees, list(input_positions(domain))
    assert trees is not None
    assert terms.margins is not None
    if terms.column not in positions:
        return
    read, column = positions.index(terms.column), domain.schema.columns[terms.column]
    tops, values = trees.breakpoints(read), domain.box[terms.column]
    ends = np.concatenate(
        [column.floor(tops), column.ceil(np.nextafter(tops, np.inf)), np.ravel(values.spans)]
    )
    ends, sample = np.unique(ends[values.has_each(ends)]), context.data[:_ROWS_SEEN]
    free = replace(domain, constraints=())  # The value at hand stands for all of its cell.
    held = domain if terms.column not in tied_columns(domain) else free

    def falling(ensembles: Iterable[Trees], low: float) -> Iterator[Floats]:
        box = pinned(domain.box, np.full(len(domain.box), low), [terms.column])
        for difference in ensembles:
            deadline.check()
            oracle: BoxOracle = EnsembleOracle(
                difference, domain.schema.of_model, domain.schema.model_rows(sample)
            )
            if not held.is_product or held.combinations:
                oracle = ConstrainedTrees(oracle, difference, held)
            if (row := oracle.find(box, Outcome(1), sample[0], deadline)) is None:
                return
            yield row[None]

    for weights in terms.margins:
        for low, high, ensembles in Differences(trees, read, weights).doubtful(ends):
            yield low, high, falling(ensembles, low)


def _linear_steps(terms: Terms, deadline: Deadline) -> Steps:
    """A column adds the same whatever the others, and is monotone within each of its pieces."""
    context, domain = terms.query.context, terms.query.domain
    network, positions = cast(Network, context.form.on_inputs), list(input_positions(domain))
    assert terms.margins is not None
    if terms.column not in positions:
        return
    read, column = positions.index(terms.column), domain.schema.columns[terms.column]
    pieces, values = slice(*network.first.first_piece[read : read + 2]), domain.box[terms.column]
    inner = [column.ceil(network.first.low[pieces]), column.floor(network.first.high[pieces])]
    ends = np.unique(np.concatenate([*inner, np.ravel(values.spans)]))
    ends = ends[values.has_each(ends) & ~np.isnan(ends)]
    rows = np.tile(domain.schema.model_rows(context.data[:1]), (len(ends), 1))
    rows[:, read] = ends
    first = network.first
    located = first.locate(rows)
    piece, position = located[0][:, read], located[1][:, read]
    if (piece == NO_PIECE).any():
        raise UndecidedError
    added = first.offset[piece] + first.slope[piece] * position[:, None]
    errors = first.offset_error[piece] + first.slope_error[piece] * np.abs(position[:, None])
    errors += _LAST_BITS * np.abs(first.bias)
    for weights in terms.margins:
        least, most = (added @ weights + sign * errors @ np.abs(weights) for sign in (-1, 1))
        if np.isnan(most).any():
            raise UndecidedError
        for second in np.flatnonzero(np.maximum.accumulate(least) > most).tolist():
            yield ends[least[:second].argmax()], ends[second], [context.data[:0]]


def _values(terms: Terms) -> Floats:
    context = terms.query.context
    values = options_of(context, int(context.features.of_column[terms.column])).values[:, 0]
    return np.asarray(values[~np.isnan(values)])
