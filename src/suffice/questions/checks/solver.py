"""Whether a model ignores some features, or is monotone in one."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from suffice.context.query import Query
from suffice.engines.alternatives import options_of
from suffice.engines.pairs import pair_to_show, rows_inside
from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError, advised
from suffice.models.prediction_table import PredictionTable
from suffice.questions.checks.answer import Check, Gap
from suffice.questions.checks.gaps import gap_between_rows, greatest_fall, no_gap
from suffice.questions.checks.terms import Trend, scores_of
from suffice.questions.dependence.terms import Protected
from suffice.results.option_checks import flag
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks
from suffice.search.oracle import UndecidedError

_PROVING_SHARE = 0.9
_VALUES_TRIED, _ROWS_SEEN, _POINTS_AT_ONCE = 48, 512, 20_000
_ROWS_SEARCHED = (64, 1024)
_NO_TIME = advised("No counterexample was found in the time allowed.", "Raise time_limit.")
NO_PROOF = "No counterexample was found, but this model allows no proof that there is none."
_TOO_CLOSE = (
    "No counterexample was found, and rounding or the constraints stand in the way of a proof."
)
_UNCONFIRMED = (
    "The model's inner sums move the wrong way somewhere, but no two rows that can occur were "
    "found whose scores show it."
)


def ignores(query: Query[Workspace], features: Any) -> Check:
    context, protected = query.context, Protected.of(query.context, features)
    members = protected.members  # The model is never handed the data's other columns.
    check = partial(
        Check,
        kind="ignores",
        features=protected.names,
        domain=query.domain_conditions,
        notes=context.notes,
        setting=context.setting,
    )
    gap = partial(gap_between_rows, context, scores_of(context), members)
    if context.regressor:
        found = gap(None, query.deadline)
        return check(**_by_gap(found, _NO_TIME if query.deadline.expired else NO_PROOF))
    try:
        pair = pair_to_show(context, members, query.deadline)
    except (TimeLimitError, UndecidedError) as error:
        return check(holds=None, cause=cause_of(error, context), gap=later(query, gap, None))
    if pair is None:
        return check(holds=True, gap=later(query, gap, None))
    labels = [context.classes.labels[label] for label in context.black_box.predict(pair)]
    return check(
        holds=False,
        counterexample=context.schema.decode(pair),
        predictions=tuple(labels),
        gap=later(query, gap, pair),
    )


def later(query: Query[Workspace], search: Callable[..., Gap | None], *given: Any) -> Any:
    """For `Check.gap`, where the verdict does not wait for it. `search` takes a deadline last."""
    return lambda: search(*given, query.deadline.renewed())


def cause_of(error: Exception, context: Workspace) -> str:
    """Why a search for a counterexample ended with neither one nor a proof."""
    if isinstance(error, TimeLimitError):
        return _NO_TIME
    return _TOO_CLOSE if context.engine.proves else NO_PROOF


def _by_gap(gap: Gap | None, cause: str | None) -> dict[str, Any]:
    """The fields of a check that holds just if its gap is 0. `cause` is for one that stays open."""
    if gap is not None and gap.low > 0:
        return {"holds": False, "counterexample": gap.rows, "predictions": gap.scores, "gap": gap}
    is_open = gap is None or gap.high > 0
    return {"holds": None, "cause": cause, "gap": gap} if is_open else {"holds": True, "gap": gap}


def monotone(query: Query[Workspace], feature: Any, of: Any, increasing: Any) -> Check:
    context, terms = query.context, Trend(query, feature, of, flag(increasing, "increasing"))
    check = partial(
        Check,
        kind="monotone",
        features=context.features.named([int(context.features.of_column[terms.column])]),
        increasing=terms.increasing,
        of=terms.of,
        domain=query.domain_conditions,
        notes=context.notes,
        setting=context.setting,
    )
    pair, cause = _violation(terms, query.deadline)
    if pair is None and cause is None:
        return check(holds=True, gap=no_gap([terms.score]))
    if pair is None:
        gap = greatest_fall(terms, None, query.deadline)
        return check(**_by_gap(gap, cause))
    gap = later(query, greatest_fall, terms, pair)
    scores = terms.score.of_rows(pair)
    if not terms.is_violation(scores[:1], scores[1:])[0]:
        return check(holds=None, cause=_TOO_CLOSE, gap=gap)
    return check(
        holds=False,
        counterexample=context.schema.decode(pair),
        predictions=tuple(scores.tolist()),
        gap=gap,
    )


def _violation(terms: Trend[Workspace], deadline: Deadline) -> tuple[Floats | None, str | None]:
    """A pair, or else why there is no proof either; neither if there is one."""
    cause = NO_PROOF
    try:
        if terms.margins is not None:
            return _by_engine(terms, deadline.share(_PROVING_SHARE)), None
    except UndecidedError:
        cause = _UNCONFIRMED
    except TimeLimitError:
        cause = _NO_TIME
    with suppress(TimeLimitError):
        for count in _ROWS_SEARCHED:
            rows = rows_inside(terms.query.context, count)
            if (pair := _violation_among(terms, rows)) is not None:
                return pair, None
            deadline.check()
        if not terms.query.domain.enumerable:
            return None, cause
        return _by_enumeration(terms, deadline), None
    return None, _NO_TIME


def _by_engine(terms: Trend[Workspace], deadline: Deadline) -> Floats | None:
    """For a trend with `margins`. Raises `UndecidedError` if one falls but the score does not."""
    context, real, doubtful = terms.query.context, None, False
    assert terms.margins is not None
    for low, high, starts in context.engine.falls(terms.column, terms.margins, deadline):
        if real is None:  # A real row makes the better counterexample, if there is one.
            real = rows_inside(context, _ROWS_SEEN)
            if (pair := _violation_among(terms, real[: _ROWS_SEEN // 8])) is not None:
                return pair
        for rows in starts:
            for tried in (real, rows):
                if (pair := _violation_among(terms, tried, np.array([low, high]))) is not None:
                    return pair
            doubtful = True
    if doubtful:
        raise UndecidedError
    return None


def _by_enumeration(terms: Trend[Workspace], deadline: Deadline) -> Floats | None:
    """On a domain that is small enough."""
    domain, unit = terms.query.domain, int(terms.query.domain.features.of_column[terms.column])
    values = domain.values(unit)[:, 0]
    rest = domain.within(domain.fixing(np.full(len(domain.box), values[0]), [unit]))
    table = PredictionTable(rest.features, [rest.values(f) for f in range(len(rest.features))])
    for block in blocks(table.size, _POINTS_AT_ONCE // len(values) + 1):
        deadline.check()
        rows = table.rows(np.arange(block.start, block.stop))
        if (pair := _violation_among(terms, rows, values[~np.isnan(values)])) is not None:
            return pair
    return None


def _violation_among(
    terms: Trend[Workspace], rows: Floats, values: Floats | None = None
) -> Floats | None:
    """The pair with the greatest fall, when the column of these rows takes some rising values."""
    values = _spread_values(terms) if values is None else values
    if not len(rows) or len(values) < 2:
        return None
    trials = np.repeat(rows[:, None], len(values), axis=1)
    trials[..., terms.column] = values
    occurs = terms.query.domain.can_occur(trials.reshape(-1, rows.shape[1])).reshape(len(rows), -1)
    if not occurs.any():
        return None
    scores = np.full(occurs.shape, np.nan)
    scores[occurs] = terms.score.of_rows(trials[occurs]) * (1 if terms.increasing else -1)
    peaks = np.fmax.accumulate(scores, axis=1)
    falls = np.where(terms.score.beyond_rounding(peaks, scores), peaks - scores, 0.0)
    line, second = np.unravel_index(falls.argmax(), falls.shape)
    if not falls[line, second]:
        return None
    first = second - np.nanargmax(scores[line, second::-1])
    return np.asarray(trials[line, [first, second]])


def _spread_values(terms: Trend[Workspace]) -> Floats:
    """A few rising values from all over the column."""
    context = terms.query.context
    values = options_of(context, int(context.features.of_column[terms.column])).values[:, 0]
    values = values[~np.isnan(values)]
    if not len(values):
        return np.empty(0)
    return np.asarray(values[np.unique(np.linspace(0, len(values) - 1, _VALUES_TRIED).astype(int))])
