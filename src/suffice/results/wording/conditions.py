"""A list of conditions in words, each with how much of the data meets it."""

from collections.abc import Iterable, Sequence

from suffice.results.condition import Condition, is_disjunction
from suffice.results.question import Titles
from suffice.results.text import percent
from suffice.results.wording.statement import Statement

NEARLY_ALL = 0.95
"""A condition that this share of the data meets says little about one row, needed as it is."""
EACH_COMMON = f"each met by {percent(NEARLY_ALL)} of rows or more"


def is_common(condition: Condition) -> bool:
    return condition.share is not None and condition.share >= NEARLY_ALL


def stated(lead: str, conditions: Sequence[Condition], titles: Titles | None) -> Statement:
    """All of them in full, so that the claim is true as printed. The common ones share a line."""
    common = list(filter(is_common, conditions))
    if 1 < len(common) < len(conditions):
        lines = _with_shares((c for c in conditions if not is_common(c)), titles)
        folded = "; ".join(condition.text(titles) for condition in common)
        last = f"and these, {EACH_COMMON}: {folded}"
        return Statement(lead, [*lines, last], itemised=True)
    several = any(map(is_disjunction, conditions))
    return Statement(lead, _with_shares(conditions, titles), disjunctive=several)


def _with_shares(conditions: Iterable[Condition], titles: Titles | None) -> list[str]:
    return [
        c.text(titles) + ("" if c.share is None else f" (met by {percent(c.share)} of rows)")
        for c in conditions
    ]
