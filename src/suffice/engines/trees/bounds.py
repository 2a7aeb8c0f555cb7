"""The greatest value of a sum of trees among some cells, by the search for a row above a cut.

The cut is raised to each row that is found, until there is none. If time runs short, higher cuts
are ruled out instead, which is far quicker, so that a bound is known at any limit.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numpy as np

from suffice.engines.trees.annealing import Annealer
from suffice.engines.trees.layout import scaled_vote, unit_scale
from suffice.engines.trees.search import (
    FOUND,
    SEARCHING,
    WORK_PER_CALL,
    Model,
    Search,
    advance,
    metered,
    new_search,
    restart,
)
from suffice.errors import TimeLimitError
from suffice.models.outcome import Outcome
from suffice.models.trees import Trees
from suffice.models.vote import CUT, Vote, tally
from suffice.runtime.arrays import Bools, Floats, Int32s
from suffice.runtime.deadline import Deadline
from suffice.runtime.memo import Recent
from suffice.search.oracle import UndecidedError

_CLIMBING_SHARE, _TRIAL_SHARE = 0.7, 0.3
_MOST_TRIALS = 12
_LEAP, _LEAPING_WORK = 0.05, 20_000_000
_SUMS_KEPT = 32


def climb(
    exceed: Callable[[float, Deadline], float | None],
    level: float,
    ceiling: float,
    deadline: Deadline,
) -> float:
    """A proved bound, at most `ceiling`, on some quantity that is known to come near `level`.

    `exceed` gives None if nothing exceeds a level. Otherwise it gives the next level to try.
    """
    early = deadline.share(_CLIMBING_SHARE)
    try:
        while level < ceiling:
            if (higher := exceed(level, early)) is None:
                return level
            level = higher
        return ceiling
    except (TimeLimitError, UndecidedError):
        pass
    for _ in range(_MOST_TRIALS):
        if deadline.expired or not level < (middle := level / 2 + ceiling / 2) < ceiling:
            break
        try:
            higher = exceed(middle, deadline.share(_TRIAL_SHARE))
        except (TimeLimitError, UndecidedError):
            higher = middle
        level, ceiling = (level, middle) if higher is None else (higher, ceiling)
    return ceiling


def weighted_sum(trees: Trees, weights: Floats) -> tuple[Trees, float]:
    """The same splits with one score, and how far that can be from `weights @ trees.scores`.

    One score, or its negative, is added up just as the library does, and so has no error.
    """
    return trees.shared(_recent_sums).get(weights.tobytes(), lambda: _weighted(trees, weights))


def _recent_sums(trees: Trees) -> Recent[tuple[Trees, float]]:
    return Recent(_SUMS_KEPT)


def _weighted(trees: Trees, weights: Floats) -> tuple[Trees, float]:
    vote, roots = trees.vote, trees.splits.roots
    first = np.repeat(vote.first_score, np.diff(roots, append=len(vote.values)))
    by_node = weights[first[:, None] + np.arange(vote.values.shape[1])]
    values = (vote.values * by_node).sum(axis=1, keepdims=True)
    exact = np.abs(weights[weights != 0]).tolist() == [1.0] and not len(vote.stages.ends)
    base, scores = np.array([weights @ vote.base]), np.zeros_like(vote.first_score)
    one = Vote(values, scores, base, CUT, vote.float32 and exact)
    found = Trees(trees.splits, one, trees.n_columns, vote_at=lambda cuts: one._replace(cuts=cuts))
    error = trees.rounding_error + len(weights) * 2.0**-52 * trees.score_bound
    return found, 0.0 if exact else float(np.abs(weights).sum()) * error + found.rounding_error


class SumSearch:
    """Looks for rows at which `weights @ scores` is high. Each search warm-starts the next."""

    def __init__(self, model: Model, trees: Trees, weights: Floats) -> None:
        """`model` is that of `trees`."""
        self._trees, self._model = trees, model
        self._search: Search | None = None
        self.weigh(weights)

    def weigh(self, weights: Floats) -> None:
        """Go on with another sum."""
        self._sum, self.error = weighted_sum(self._trees, weights)

    @property
    def reached(self) -> float:
        """The sum at the point that was last found."""
        assert self._search is not None
        return float(self._search.scores[0])

    def sum_at(self, row: Floats) -> float:
        """For a table of one row, in the arithmetic of the search."""
        return float(tally(self._sum.vote, self._trees.leaves(row))[0][0, 0])

    def above(self, level: float, cells: Bools, near: Int32s, deadline: Deadline) -> Int32s | None:
        """A point among `cells` whose sum exceeds `level`; None if there is none."""
        return self._find([level], cells, near, deadline)

    def between(
        self, low: float, high: float, cells: Bools, near: Int32s, deadline: Deadline
    ) -> Int32s | None:
        """As `above`, for a sum that exceeds `low` and not `high`."""
        return self._find([low, high], cells, near, deadline)

    def ceiling(self, cells: Bools, near: Int32s) -> float:
        """What the best leaf of each tree adds up to, which the root of a search works out."""
        total = self._sum
        model, search = self._start([2 * total.score_bound], cells, near)
        advance(model, search, int(search.state["work"]) + 1)
        best = search.restricted.margin[: total.n_trees].sum() / unit_scale(total)
        return float(total.vote.base[0] + best + total.rounding_error)

    def maximum(self, cells: Bools, near: Int32s, deadline: Deadline) -> tuple[float, Int32s]:
        """A bound on the weighted sum and the best point, which attains it unless time runs out."""
        best = self.above(-np.inf, cells, near, Deadline())
        assert best is not None, "each column has a cell"

        def exceed(level: float, deadline: Deadline) -> float | None:
            nonlocal best
            if (point := self.above(level, cells, cast(Int32s, best), deadline)) is None:
                return None
            best = point
            return self.reached

        level, ceiling = self.reached, self.ceiling(cells, best)
        # A search stops at the first row above its cut, so it pays to leap while that is easy.
        early = deadline.capped(_LEAPING_WORK)
        with suppress(TimeLimitError):
            while (leap := level + _LEAP * (ceiling - level)) < ceiling and leap > level:
                if (higher := exceed(leap, early)) is None:
                    ceiling = leap
                    break
                level = higher
        return climb(exceed, level, ceiling, deadline) + self.error, best

    def _find(
        self, cuts: list[float], cells: Bools, near: Int32s, deadline: Deadline
    ) -> Int32s | None:
        model, search = self._start(cuts, cells, near)
        status, annealer = SEARCHING, Annealer(model, search)
        while status == SEARCHING:
            deadline.check()
            annealer.assist(deadline)
            with metered(search, deadline, WORK_PER_CALL) as until:
                status = advance(model, search, until)
        return search.point.copy() if status == FOUND else None

    def _start(self, cuts: list[float], cells: Bools, near: Int32s) -> tuple[Model, Search]:
        """The wanted class is 1, and it is to beat 0."""
        cut = cast(Trees, self._sum.recut(np.array(cuts), cast(Any, None)))
        model = self._model._replace(
            vote=cut.vote, scaled=scaled_vote(cut), n_classes=len(cuts) + 1
        )
        search = self._search
        if search is None or len(search.wanted) != model.n_classes:
            search = self._search = new_search(model, Outcome(1), cells, near)
        else:
            restart(model, search, cells)
            search.point[:] = near
        search.state["opponent"] = 0
        return model, search
