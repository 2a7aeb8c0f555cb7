"""How the leaves that a row reaches become a class, in the library's own arithmetic."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from suffice.runtime.arrays import Floats, Int32s, Ints
from suffice.runtime.jit import by_reference, inlined, kernel

CUT = 0
"""One score. The class counts the `cuts` that it exceeds or, unless `above`, the others.
Readers fold links into the cuts."""
ARGMAX = 1
"""A score for each class: the first of the greatest, once divided by `divisor`."""
SOFTMAX = 2
"""As `ARGMAX`, but on rounded probabilities, which can tie where the scores do not."""
_SOFTMAX_REACH = 1e-4  # Far wider than any gap that rounding to float32 can close.


@by_reference
class Stages(NamedTuple):
    """Runs of trees that the library sums apart, divides and weighs before it adds them up.

    The vote's own `values` have those factors folded in, so their sum is right up to rounding.
    """

    ends: Ints
    """For each run, the tree after its last. Empty if all trees are summed in one go."""
    values: Floats
    divisors: Floats
    weights: Floats


_NO_STAGES = Stages(np.empty(0, dtype=np.int64), np.empty((0, 0)), np.empty(0), np.empty(0))
_AT_ZERO = np.zeros(1)
NO_STRAYS = np.empty((0, 3))


@by_reference
class Vote(NamedTuple):
    """Scores start at `base`, and each tree in turn adds its leaf's values."""

    values: Floats
    """(nodes, width). Only the rows of leaves matter."""
    first_score: Ints
    """For each tree, the score to which its first value goes; the others follow."""
    base: Floats
    rule: int
    float32: bool = False
    """Whether each addition is rounded to float32."""
    divisor: float = 1.0
    cuts: Floats = _AT_ZERO
    """In rising order; two may be equal."""
    above: int = 1
    stages: Stages = _NO_STAGES
    strays: Floats = NO_STRAYS
    """In floating point, a link function may not be monotone in its last bit. These are the scores
    beside a cut whose class therefore differs from what `cuts` says. Each row is an interval of
    them: its least, its greatest, and its class."""

    @property
    def doubt(self) -> float:
        """An upper bound on how far a stray lies outside its class's band. Bounds must add it."""
        if not len(self.strays):
            return 0.0
        lows, highs, classes = self.strays.T
        bands = (classes if self.above else len(self.cuts) - classes).astype(np.int64)
        ends = np.concatenate([[-np.inf], self.cuts, [np.inf]])
        beyond = np.append(np.nextafter(ends[bands], np.inf) - lows, highs - ends[bands + 1])
        return float(2 * beyond.max())

    def staged(self, roots: Ints, ends: ArrayLike, divisors: ArrayLike, weights: ArrayLike) -> Vote:
        """This vote with its trees, which start at `roots`, summed in `Stages`."""
        stages = Stages(
            np.array(ends, np.int64),
            self.values,
            np.array(divisors, float),
            np.array(weights, float),
        )
        sizes = np.diff(np.append(roots, len(self.values))[stages.ends], prepend=0)
        factors = np.repeat(stages.weights / stages.divisors, sizes)
        return self._replace(values=self.values * factors[:, None], stages=stages)


@kernel
def settle(vote: Vote, leaves: Int32s, scores: Floats) -> int:
    """The class of a row that reaches `leaves`, a node for each tree. `scores` is scratch."""
    for score in range(len(scores)):
        scores[score] = vote.base[score]
    if len(vote.stages.ends):
        _add_stages(vote, leaves, scores)
        return _decide(vote, scores)
    for tree in range(len(leaves)):
        for k in range(vote.values.shape[1]):
            score = vote.first_score[tree] + k
            scores[score] = rounded(scores[score] + vote.values[leaves[tree], k], vote.float32)
    return _decide(vote, scores)


@kernel
def _decide(vote: Vote, scores: Floats) -> int:
    """The class for finished scores, which are overwritten."""
    if vote.rule == CUT:
        return band_of(vote, scores[0])
    for score in range(len(scores)):
        scores[score] = rounded(scores[score] / vote.divisor, vote.float32)
    best = _first_greatest(scores)
    if vote.rule == SOFTMAX and _may_tie(scores, best):
        _softmax(scores, vote.float32)
        return _first_greatest(scores)
    return best


@kernel
def tally(vote: Vote, leaves: NDArray[np.uint32]) -> tuple[Floats, Ints]:
    """The scores and classes of many rows. `leaves` and the scores have a column for each row.

    As `settle` on each, but tree by tree, so that no addition waits for the last.
    """
    sums, staged = np.empty((len(vote.base), leaves.shape[1])), len(vote.stages.ends) > 0
    for score in range(len(sums)):
        sums[score].fill(vote.base[score])
    for tree in range(0 if staged else len(leaves)):
        for k in range(vote.values.shape[1]):
            _add(sums[vote.first_score[tree] + k], vote.values, k, leaves[tree], vote.float32)
    labels, scores = np.empty(leaves.shape[1], dtype=np.int64), np.empty(len(sums))
    for row in range(len(labels)):
        if staged:
            _add_stages(vote, leaves[:, row], sums[:, row])
        for score in range(len(scores)):
            scores[score] = sums[score, row]
        labels[row] = _decide(vote, scores)
    return sums, labels


def lone_classes(vote: Vote) -> Ints:
    """For the vote of a single tree, the class that each node would give as a leaf."""
    return tally(vote, np.arange(len(vote.values), dtype=np.uint32)[None])[1]


@inlined
def _add(sums: Floats, values: Floats, k: int, leaves: NDArray[np.uint32], float32: bool) -> None:
    for row in range(len(sums)):
        sums[row] = rounded(sums[row] + values[leaves[row], k], float32)


@inlined
def _add_stages(vote: Vote, leaves: NDArray[Any], scores: Floats) -> None:
    stages = vote.stages
    ends, values = stages.ends, stages.values
    for score in range(len(scores)):
        for stage in range(len(ends)):
            total = 0.0
            for tree in range(ends[stage - 1] if stage else 0, ends[stage]):
                k = score - vote.first_score[tree]
                if 0 <= k < values.shape[1]:
                    total = rounded(total + values[leaves[tree], k], vote.float32)
            share = total / stages.divisors[stage] * stages.weights[stage]
            scores[score] = rounded(scores[score] + share, vote.float32)


@inlined
def band_of(vote: Vote, score: float) -> int:
    for run in range(len(vote.strays)):
        if vote.strays[run, 0] <= score <= vote.strays[run, 1]:
            return int(vote.strays[run, 2])
    passed = 0
    for cut in vote.cuts:
        passed += score > cut
    return passed if vote.above else len(vote.cuts) - passed


@inlined
def rounded(value: float, float32: bool) -> float:
    return np.float64(np.float32(value)) if float32 else value


@kernel
def _first_greatest(scores: Floats) -> int:
    best = 0
    for score in range(1, len(scores)):
        if scores[score] > scores[best]:
            best = score
    return best


@inlined
def _may_tie(scores: Floats, best: int) -> bool:
    """Whether an earlier class is near enough for its rounded probability to tie with the best."""
    close = False
    for score in range(best):
        close |= scores[best] - scores[score] < _SOFTMAX_REACH
    return close


@kernel
def _softmax(scores: Floats, float32: bool) -> None:
    greatest, total = scores[_first_greatest(scores)], 0.0
    for score in range(len(scores)):
        gap = scores[score] - greatest
        scores[score] = np.exp(np.float32(gap)) if float32 else np.exp(gap)
        total += scores[score]
    for score in range(len(scores)):
        scores[score] = rounded(scores[score] / rounded(total, float32), float32)
