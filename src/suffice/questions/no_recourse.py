"""The answer where no plan exists, with the restrictions whose lifting would allow one."""

from collections.abc import Sequence

import numpy as np

from suffice.context.lifting import lifted, own_restrictions, standing_restrictions
from suffice.engines.recourse import Terms, any_row
from suffice.errors import NoReasonError
from suffice.results.plan import NoRecourse
from suffice.results.question import Restriction
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline

_MOST_REMEDIES = 3
_MOST_SECONDS = 10.0
_SHARE_OF_ONE = 0.25
"""Of the time that is left, for each search."""


def no_recourse(terms: Terms) -> NoReasonError:
    query = terms.query
    remedies = _remedies(terms, Deadline(min(_MOST_SECONDS, query.deadline.overtime.remaining)))
    examples = query.schema.decode(np.array(list(remedies.values()))) if remedies else None
    answer = NoRecourse(remedies=tuple(remedies), examples=examples, **vars(terms.stated))
    return NoReasonError(answer.summary, answer=answer)


def _remedies(terms: Terms, deadline: Deadline) -> dict[tuple[Restriction, ...], Floats]:
    """Single restrictions if any will do, and else a set of them; each with a row that shows it."""
    own = own_restrictions(terms)
    for candidates in filter(None, (own, own + standing_restrictions(terms))):
        if (row := _row_without(terms, candidates, deadline)) is not None:
            break
    else:
        return {}
    needed = list(candidates)
    for restriction in reversed(candidates):
        others = [other for other in needed if other != restriction]
        if lifted(terms, others).allows(row):
            needed = others
        elif others and (found := _row_without(terms, others, deadline)) is not None:
            needed, row = others, found
    singles = {tuple(needed): row} if len(needed) == 1 else {}
    for restriction in candidates:
        wanted = len(singles) < _MOST_REMEDIES and (restriction,) not in singles
        if wanted and (found := _row_without(terms, [restriction], deadline)) is not None:
            singles[(restriction,)] = found
    return singles or {tuple(needed): row}


def _row_without(
    terms: Terms, restrictions: Sequence[Restriction], deadline: Deadline
) -> Floats | None:
    if deadline.expired:
        return None
    row = any_row(lifted(terms, restrictions), deadline.share(_SHARE_OF_ONE))
    predict = terms.query.context.black_box.predict
    return row if row is not None and terms.query.outcome.met(predict(row[None]))[0] else None
