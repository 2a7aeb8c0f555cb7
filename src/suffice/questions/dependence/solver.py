"""Which rows' predictions depend on some features, and how far their scores can move."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from suffice.context.query import Query
from suffice.context.rows import locate_all
from suffice.engines.alternatives import Alternatives
from suffice.engines.workspace import Workspace
from suffice.questions.dependence.answer import Dependence, column_name, furthest_apart
from suffice.questions.dependence.decomposition import carried
from suffice.questions.dependence.summaries import summaries
from suffice.questions.dependence.terms import Cells, Groups, Protected, measure_of, scores_by_row
from suffice.questions.score import Score
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline


class _Moves(NamedTuple):
    """What other values of the features do to each row."""

    scores: Floats
    found: Bools
    """Whether some change its prediction. If so, `changed` has them, and `after` the new one."""
    changed: Floats
    after: Floats
    stands: Bools
    """Whether it is proved that none do."""
    furthest: Floats
    furthest_scores: Floats
    exhausted: Bools


def dependence(query: Query[Workspace], features: Any, rows: Any, of: Any) -> Dependence:
    asked, context = Protected.of(query.context, features), query.context
    if rows is None:
        coded, labels = context.data, context.predictions
    else:
        context, coded = locate_all(context, rows)
        labels = context.predict(coded)
    protected = Protected.of(context, features)
    cells = protected.cells(coded, rows)
    groups = protected.groups(cells)
    if of is None and protected.unread:
        of = _most_uneven(context, labels, groups)
    scores = scores_by_row(context, of, labels)
    moves = _all_moves(context, protected, coded, labels, scores, query.deadline)
    table = Dependence(_columns(context, cells, labels, moves))
    if isinstance(rows, pd.DataFrame):
        table.index = rows.index
    table.features, table.setting = protected.names, query.context.setting
    table.domain, table.proxies = query.domain_conditions, asked.proxies()
    table.summary, table.by_group, table.decisions = summaries(table, groups, context.regressor)
    table.given = None if rows is None else context.schema.decode(coded)
    table.measure, table.of = measure_of(scores)
    table.unread, table.exhaustive = protected.unread, bool(moves.exhausted.all())
    if table.unread and (apart := furthest_apart(table.by_group)) is not None:
        high, low = (coded[groups.of_row == group] for group in apart)
        gap = float(np.subtract(*table.by_group["mean_score"].iloc[list(apart)]))
        table.carried = carried(context, scores[0][0], high, low, gap, query.deadline)
    return table


def _most_uneven(context: Workspace, labels: Ints, groups: Groups) -> Any:
    """Among many classes, the one whose share differs most between the groups."""
    if context.regressor or context.bands or len(context.classes) <= 2 or not len(labels):
        return None
    shares = pd.crosstab(groups.of_row, labels, normalize="index")
    return context.classes.labels[int(shares.columns[np.ptp(shares.to_numpy(), axis=0).argmax()])]


def _all_moves(
    context: Workspace,
    protected: Protected,
    rows: Floats,
    labels: Ints,
    scores: list[tuple[Score, Ints]],
    deadline: Deadline,
) -> _Moves:
    alternatives = None if protected.unread else Alternatives(context, protected.members)
    parts, left = [], len(rows)
    for score, at in scores:
        share, left = deadline.share(len(at) / max(left, 1)), left - len(at)
        part = rows[at] if scores[1:] else rows
        parts.append(_moves(alternatives, protected.columns, score, part, labels[at], share))
    order = np.argsort(np.concatenate([at for _, at in scores]))
    return _Moves(*(np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True)))


def _moves(
    alternatives: Alternatives | None,
    columns: list[int],
    score: Score,
    rows: Floats,
    labels: Ints,
    deadline: Deadline,
) -> _Moves:
    context, own, every = score.context, rows[:, columns], np.ones(len(rows), np.bool_)
    # A regressor's score is its prediction, which only the model itself may give.
    scoring = score.of_rows if context.regressor else score.quick
    scores = scoring(rows) if len(rows) else np.empty(0)
    if alternatives is None:
        return _Moves(scores, ~every, own, scores, every, own, scores, every)
    classes = None if context.regressor else labels
    changes = alternatives.tried(rows, classes, score, scores, deadline)
    furthest, reached = changes.furthest.settings, scores.copy()
    if not context.regressor:
        alternatives.decide(changes, rows, labels, deadline)
    changed, found = changes.nearest.settings, changes.found
    by_oracle = found & (changes.furthest.merit == 0)
    furthest[by_oracle] = changed[by_oracle]
    if len(at := np.flatnonzero(found | (changes.furthest.merit > 0))):
        # Scored as the rows themselves were, since a sweep adds in another order.
        new = scoring(alternatives.applied(rows[at], furthest[at]))
        counts = score.beyond_rounding(np.maximum(new, scores[at]), np.minimum(new, scores[at]))
        reached[at[counts]] = new[counts]
    if context.regressor:
        found, changed, after = reached != scores, furthest, reached
    else:  # A change that the model's own `predict` does not confirm is left open.
        after = labels.astype(np.float64)
        if found.any():
            after[found] = context.black_box.predict(alternatives.applied(rows, changed)[found])
        found = after != labels
    return _Moves(
        scores, found, changed, after, changes.stands & ~found, furthest, reached, changes.exhausted
    )


def _columns(context: Workspace, cells: list[Cells], labels: Ints, moves: _Moves) -> dict[str, Any]:
    found, moved = moves.found, moves.furthest_scores != moves.scores
    own, changed, furthest = {}, {}, {}
    for at, (column, codes) in enumerate(cells):
        name, is_free = column_name(column.name), column in context.schema.columns
        nearest, far = (moves.changed[:, at], moves.furthest[:, at]) if is_free else (codes, codes)
        own[name] = pd.Series(column.decode(codes))
        changed[f"changed_{name}"] = _where(found, column.decode(nearest[found]))
        furthest[f"furthest_{name}"] = _where(moved, column.decode(far[moved]))
    if context.regressor:
        before, after = moves.scores, moves.after[found]
    else:
        before, after = map(context.classes.decode, (labels, moves.after[found].astype(np.int64)))
    is_open = ~found & ~moves.stands
    return {
        **own,
        "prediction": before,
        "depends": pd.arrays.BooleanArray(found, is_open) if is_open.any() else found,
        **changed,
        "changed_prediction": _where(found, after),
        "score": moves.scores,
        "gap": np.abs(moves.furthest_scores - moves.scores),
        **furthest,
        "furthest_score": moves.furthest_scores,
    }


def _where(found: Any, values: Any) -> "pd.Series[Any]":
    given = pd.Series(values).set_axis(np.flatnonzero(found))
    return (given.astype(object) if given.dtype.kind in "iub" else given).reindex(range(len(found)))
