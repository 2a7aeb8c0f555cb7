"""How the leaves that a row reaches become a class, in the library's own arithmetic."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from suffice.runtime.arrays import Floats, Int32s, Ints
from suffice.runtime.jit import inlined, kernel

CUT = 0
"""One score: class `above` if it exceeds `cut`, else the other. Readers fold links into `cut`."""
ARGMAX = 1
"""A score for each class: the first of the greatest, once divided by `divisor`."""
SOFTMAX = 2
"""As `ARGMAX`, but on rounded probabilities, which can tie where the scores do not."""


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
    cut: float = 0.0
    above: int = 1


@kernel
def settle(vote: Vote, leaves: Int32s, scores: Floats) -> int:
    """The class of a row that reaches `leaves`, a node for each tree. `scores` is scratch."""
    for score in range(len(scores)):
        scores[score] = vote.base[score]
    for tree in range(len(leaves)):
        for k in range(vote.values.shape[1]):
            score = vote.first_score[tree] + k
            scores[score] = rounded(scores[score] + vote.values[leaves[tree], k], vote.float32)
    return decide(vote, scores)


@kernel
def decide(vote: Vote, scores: Floats) -> int:
    """The class for finished scores, which are overwritten."""
    if vote.rule == CUT:
        return vote.above if scores[0] > vote.cut else 1 - vote.above
    for score in range(len(scores)):
        scores[score] = rounded(scores[score] / vote.divisor, vote.float32)
    if vote.rule == SOFTMAX:
        _softmax(scores, vote.float32)
    return _first_greatest(scores)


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


@kernel
def _softmax(scores: Floats, float32: bool) -> None:
    greatest, total = scores[_first_greatest(scores)], 0.0
    for score in range(len(scores)):
        gap = scores[score] - greatest
        scores[score] = np.exp(np.float32(gap)) if float32 else np.exp(gap)
        total += scores[score]
    for score in range(len(scores)):
        scores[score] = rounded(scores[score] / rounded(total, float32), float32)
