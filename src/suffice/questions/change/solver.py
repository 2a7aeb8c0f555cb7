"""Explains a change through the rows between: the earlier row, with some of the changes made."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import combinations, islice
from typing import TypeAlias

import numpy as np

from suffice.context.query import Query
from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError
from suffice.questions.change.answer import SAME, Change, as_contributions
from suffice.questions.change.asking import both_rows
from suffice.questions.change.spec import ChangeQuestion
from suffice.questions.score import Score
from suffice.results.question import ends_of
from suffice.results.wording.contributions import STANDARD_ERRORS
from suffice.runtime.arrays import Bools
from suffice.runtime.deadline import Deadline
from suffice.schema.floats import same

_Brings: TypeAlias = Callable[[Bools], Bools]
"""Which sets of changes bring the new decision. A set has a mark for each change."""

_MOST_SETS, _SETS_PER_CALL = 2**18, 2048
"""The proof of fewest tries every smaller set, and so does `verify`."""
_FEW_CHANGES = 8
"""All sets of so few are tried in one call, which costs a model more than its rows do."""


def explain_change(query: Query[Workspace]) -> Change:
    context, question, deadline = query.context, query.asked(ChangeQuestion), query.deadline
    before, after = both_rows(query)
    score, features = Score.of_row(context, question.of, query.prediction), context.features
    scores = [float(score.of_rows(row[None])[0]) for row in (before, after)]
    amounts, errors = context.mean_score.between(before, after, score.of_rows, deadline)
    differs = ~same(before, after)
    changed = sorted(set(features.of_column[differs].tolist()), key=lambda f: -abs(amounts[f]))
    # A change that the model does not read may still be needed for a row to meet a constraint.
    matters = context.form.tested | bool(query.domain.constraints)
    read = set(features.of_column[differs & matters].tolist())
    # Those that push furthest the way that the score went are tried first.
    order = sorted(read, key=lambda f: (math.copysign(1, scores[0] - scores[1]) * amounts[f], f))
    chosen, lower_bound = _fewest(_bringing(query, order, scores), len(order), deadline)
    members = {order[at] for at in chosen}
    was, now = scores if context.regressor else map(context.prediction_for, (before, after))
    return Change(
        contributions=as_contributions({features.names[f]: float(amounts[f]) for f in changed}),
        error=STANDARD_ERRORS * float(errors.max()),
        features=tuple(features.names[f] for f in changed if f in members),
        lower_bound=lower_bound,
        prediction=now,
        prediction_before=was,
        score=scores[1],
        score_before=scores[0],
        of=score.of,
        measure=score.measure,
        notes=context.notes,
        question=question,
        setting=query.setting,
    )


def _bringing(query: Query[Workspace], order: Sequence[int], scores: Sequence[float]) -> _Brings:
    """A set counts only if its row can occur. The changes outside `order` are never made."""
    context, (before, after) = query.context, both_rows(query)
    columns = np.equal.outer(np.array(order, dtype=np.int64), context.features.of_column)
    low, high = ends_of(scores[1], query.question.within or (SAME * max(map(abs, scores)),) * 2)

    def brings(made: Bools) -> Bools:
        rows = np.where(made @ columns, after, before)
        found = query.domain.can_occur(rows) | ~made.any(axis=1)
        if context.regressor:
            numbers = context.scores(rows[found])
            found[found] = (low <= numbers) & (numbers <= high)
        elif found.any():
            found[found] = context.predict(rows[found]) == query.prediction
        return found | made.all(axis=1)

    if len(order) > _FEW_CHANGES:
        return brings
    bits = 2 ** np.arange(len(order))
    known = brings(np.arange(2 ** len(order))[:, None] & bits > 0)
    return lambda made: known[made @ bits]


def _fewest(brings: _Brings, count: int, deadline: Deadline) -> tuple[Sequence[int], int]:
    """A least set of the changes that is enough, and the size below which none is."""
    best, lower_bound, tried = _greedy(brings, count, deadline), 0, 0
    with suppress(TimeLimitError):
        while lower_bound < len(best) and tried + math.comb(count, lower_bound) <= _MOST_SETS:
            sets = combinations(range(count), lower_bound)
            while block := list(islice(sets, _SETS_PER_CALL)):
                made = np.zeros((len(block), count), dtype=np.bool_)
                np.put_along_axis(made, np.array(block, dtype=np.int64), True, axis=1)
                if (found := brings(made)).any():
                    return block[found.argmax()], lower_bound
                if tried:
                    deadline.check()
                tried += len(block)
            lower_bound += 1
    return best, lower_bound


def _greedy(brings: _Brings, count: int, deadline: Deadline) -> list[int]:
    """The first changes that are enough, less those of them that can go."""
    starts = np.tri(count + 1, count, -1, dtype=np.bool_)
    made = starts[brings(starts).argmax()]
    while made.any() and not deadline.expired:
        fewer = (made & ~np.eye(count, dtype=np.bool_))[made][::-1]
        if not (found := brings(fewer)).any():
            break
        made = fewer[found.argmax()]
    return list(np.flatnonzero(made).tolist())
