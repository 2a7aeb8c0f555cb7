"""Reason codes: the few features that push a row's score towards its decision, with how far.

`values.means` finds them, for many rows at once. Here they become a `Reason` for one row, or the
columns of a table of notices, for which no object is made per row.
"""

from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from suffice.context.context import Context
from suffice.context.query import Query
from suffice.distributions.empirical import FittedEmpirical
from suffice.engines.workspace import Workspace
from suffice.questions.reasons import probable
from suffice.questions.reasons.answer import Reason, Reference, Step
from suffice.questions.reasons.evidence import ProbableEvidence, reason_of
from suffice.questions.reasons.notice_wording import NOTHING_PUSHES
from suffice.questions.score import Score
from suffice.results.estimate import Estimate
from suffice.results.formats.values import save_value
from suffice.results.question import Question
from suffice.results.wording.contributions import STANDARD_ERRORS
from suffice.results.wording.rows import cell_texts
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.column import Column
from suffice.values.engines import value_function, warn_of_lone_rows
from suffice.values.function import interval
from suffice.values.means.search import NONE, Codes, reason_codes

_PORTFOLIO = 10_000
"""Notices are verified by the file, so the intervals of this many must hold together."""


def is_notice(question: Question) -> bool:
    return question.kind == "sufficient" and question.row is not None and question.size is not None


def counts_rows(context: Context) -> bool:
    """Whether a probability is a share of matching rows, which may be too few to mean anything."""
    return isinstance(context.fitted, FittedEmpirical)


def find_notice(query: Query[Workspace]) -> Reason:
    assert query.row is not None
    if query.question.method == "minimum":
        return _best_notice(query, query.row)
    codes = _codes(query, query.row[None])
    order = [unit for unit in codes.features[0].tolist() if unit != NONE]
    members, names = frozenset(order), [query.units.names[unit] for unit in order]
    estimate = _estimate(codes.probability[0], codes.trials, query.question)
    ceiling, notes = Estimate.exact(1), []
    if counts_rows(query.context):
        value = value_function(query)
        ceiling = Estimate.exact(value(value.units))
        notes = warn_of_lone_rows(query, value, members)
    return reason_of(
        query,
        members,
        notes,
        minimality="unproven",
        lower_bound=0,
        estimate=estimate,
        baseline=_estimate(codes.unaided[0], codes.trials, query.question),
        ceiling=ceiling,
        steps=tuple(Step("add", n, estimate.value if n == names[-1] else None) for n in names),
        contributions=dict(zip(names, codes.contributions[0].tolist(), strict=False)),
        reference=_reference(query, codes, codes.errors[0, : len(order)]),
        _evidence=ProbableEvidence(query, members, frozenset(), {}),
    )


def notice_columns(query: Query[Workspace], rows: Floats) -> dict[str, NDArray[Any]]:
    """The notices of coded rows, by column. An empty cell is NaN."""
    context, codes = query.context, _codes(query, rows)
    scores = quick_scores(context, rows, codes.labels)
    columns = {"score": scores, "probability": codes.probability}
    if context.regressor:
        columns["decision"] = scores.astype(str).astype(object)
        columns["within"] = np.full(len(rows), context.usual_distance)
    else:
        columns["decision"] = _objects(map(context.decision, context.classes.labels))[codes.labels]
    titles = np.full(codes.features.shape, np.nan, dtype=object)
    values = titles.copy()
    for feature in np.unique(codes.features[codes.features >= 0]).tolist():
        places = np.nonzero(codes.features == feature)
        titles[places] = title_of(context, feature)
        values[places] = values_of(context, feature, rows[places[0]])
    for rank in range(codes.features.shape[1]):
        name = f"reason_{rank + 1}"
        columns[name], columns[f"{name}_value"] = titles[:, rank], values[:, rank]
        columns[f"{name}_contribution"] = codes.contributions[:, rank]
    columns["message"] = _objects([np.nan, NOTHING_PUSHES])[(codes.features[:, 0] < 0) * 1]
    if context.notes:
        columns["notes"] = np.full(len(rows), " ".join(context.notes), dtype=object)
    return columns


def title_of(context: Context, feature: int) -> str:
    """Titles stand bare in a table, since they may be codes that another system reads."""
    name, titles = context.features.names[feature], context.titles
    return (titles and titles.features.get(name)) or name


def values_of(context: Context, feature: int, rows: Floats) -> NDArray[Any]:
    """A feature's value in each coded row, as plain JSON. That of a patch is its mean."""
    name, positions = context.features.names[feature], list(context.features.columns[feature])
    columns = [context.schema.columns[position] for position in positions]
    if context.schema.images is not None and positions[1:]:
        return _objects(rows[:, positions].mean(axis=1).round(6).tolist())
    if name not in context.groups and columns[0].kind in ("number", "integer"):
        return _numbers(columns[0], rows[:, positions[0]])
    if name not in context.groups:
        codes, places = np.unique(rows[:, positions[0]], return_inverse=True)
        return _objects(_level(columns[0].value(code)) for code in codes.tolist())[places]
    combinations, places = np.unique(rows[:, positions], return_inverse=True, axis=0)
    texts = []
    for codes in combinations.tolist():
        row = {column.name: column.value(code) for column, code in zip(columns, codes, strict=True)}
        cells = cell_texts(row, context.setting)
        texts.append(cells.get(name) or "; ".join(map(" = ".join, cells.items())))
    return _objects(texts)[places.ravel()]


def quick_scores(context: Context, rows: Floats, classes: Ints) -> Floats:
    """Trees are summed in the library's own arithmetic, which spares the cost of calling it."""
    has_one = context.regressor or context.bands is not None or len(context.classes) == 2
    if has_one and context.trees is not None and (score := Score(context)).scale is not None:
        return score.quick(rows)
    return context.own_scores(rows, classes)


def _numbers(column: Column, numbers: Floats) -> NDArray[Any]:
    """Whole ones as integers, and a float32 with the fewest digits that give it."""
    if column.is_narrow:
        numbers = numbers.astype(column.storage).astype(str).astype(np.float64)
    cells, whole = (
        numbers.astype(object),
        (np.abs(numbers) < 2**63) & (numbers == np.floor(numbers)),
    )
    cells[whole] = numbers[whole].astype(np.int64)
    for at in np.flatnonzero(~np.isfinite(numbers)).tolist():
        cells[at] = "missing" if np.isnan(numbers[at]) else str(numbers[at])
    return cells


def _level(value: Any) -> Any:
    saved = int(value) if isinstance(value, float) and value.is_integer() else save_value(value)
    return "missing" if value is None else str(value) if isinstance(saved, dict) else saved


def _objects(cells: Any) -> NDArray[Any]:
    return np.fromiter(cells, dtype=object)


def _codes(query: Query[Workspace], rows: Floats) -> Codes:
    question, mean_score = query.question, query.context.mean_score
    assert question.size is not None
    size = min(question.size, len(query.units))
    allowed = query.allowed if question.is_restricted else None
    return reason_codes(mean_score, rows, size, query.deadline, allowed, question.within)


def _best_notice(query: Query[Workspace], row: Floats) -> Reason:
    """The best set is chosen by its probability alone, so its features may push either way."""
    codes = _codes(query, row[None])
    shapley = query.context.mean_score.shapley(row[None], query.deadline.overtime)
    reason = probable.best_of_size(query, frozenset(codes.features[0].tolist()) - {NONE})
    order = list(map(query.units.names.index, reason.ranked))
    return replace(
        reason,
        contributions=dict(zip(reason.ranked, shapley.values[0, order].tolist(), strict=True)),
        reference=_reference(query, codes, shapley.errors[0, order]),
    )


def _reference(query: Query[Workspace], codes: Codes, errors: Floats) -> Reference:
    score = Score.of_row(query.context, None, query.prediction)
    return Reference(
        cast(Any, codes.scale),
        of=None if codes.scale == "decision" else score.of,
        own=float(codes.total[0]),
        mean=float(codes.baseline[0]),
        error=STANDARD_ERRORS * float(errors.max(initial=0)),
        mean_error=STANDARD_ERRORS * float(codes.baseline_error[0]),
    )


def _estimate(share: float, trials: int, question: Question) -> Estimate:
    if not trials:
        return Estimate.exact(share)
    return interval(round(share * trials), trials, (1 - question.confidence) / _PORTFOLIO)
