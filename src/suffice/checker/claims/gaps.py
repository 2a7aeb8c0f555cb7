"""The claims of a `Gap`: that its rows attain `low`, and that nothing exceeds `high`."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

from suffice.checker import regions
from suffice.checker.claims.verdict import Obligation
from suffice.checker.exact.gaps import Contrast
from suffice.checker.exact.scores import check_scores
from suffice.checker.failures import RefutedError
from suffice.questions.checks.answer import Gap
from suffice.results.formats.values import save_value
from suffice.results.text import brief, joined
from suffice.results.wording.amounts import at_most
from suffice.runtime.arrays import Floats

Contrasts: TypeAlias = Callable[[], Sequence[Contrast]]
"""One for each score that the gap is about."""


def obligations(
    gap: Gap, contrasts: Contrasts, decode: Callable[[Floats], Any]
) -> Iterator[Obligation]:
    contrasts = cache(contrasts)
    yield Obligation("gap attained", partial(_attained, gap, contrasts), decode)
    yield Obligation("gap bounded", partial(_bounded, gap, contrasts), decode)


def _attained(gap: Gap, contrasts: Contrasts) -> str:
    said = save_value([gap.of, gap.measure])
    named = [c for c in contrasts() if save_value([c.score.of, c.score.measure]) == said]
    if not named:
        raise RefutedError("It does not name a score that the model has.")
    if not 0 <= gap.low <= gap.high or gap.low != (np.ptp(gap.scores) if gap.scores else 0):
        raise RefutedError(
            "Its low end is not the gap between its scores, or is above its high end."
        )
    if not gap.low:
        return "It claims no gap."
    contrast = named[0]
    rows = regions.coded_rows(contrast.domain, gap.rows)
    if not all(regions.contains(contrast.domain, row) for row in rows):
        raise RefutedError("It lies outside the domain.", rows)
    coarser = max(contrast.both, key=lambda score: score.rounding)
    check_scores(coarser, contrast.scores(rows), gap.scores, rows)
    return f"Its scores are {joined(brief(*gap.scores))}."


def _bounded(gap: Gap, contrasts: Contrasts) -> str:
    for contrast in contrasts():
        contrast.check_bound(gap.high)
    return f"No gap exceeds {at_most(gap.high, 6)}, beyond rounding."
