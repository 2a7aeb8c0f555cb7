"""Reason codes: for each of many rows, the few features that push it towards its decision.

The probability of keeping the decision is a poor guide to them. For a rare class it is 0 on every
small set, and a favourable value can raise it by removing variance. The mean score has neither
fault. So only features whose Shapley value pushes towards the decision are candidates; the largest
is taken, and then each time the one that moves the mean score furthest.
"""

from typing import NamedTuple

import numpy as np

from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks
from suffice.search import Subset
from suffice.values.function import flags
from suffice.values.means.game import Game
from suffice.values.means.score import MeanScore

NONE = -1
_CELLS_PER_BLOCK, _LEAST_BLOCK = 500_000, 1024
_SHORTLIST = 2
"""Where gains are costly, there are at most so many candidates for each place."""
_TIE = 1e-9


class Codes(NamedTuple):
    """Each array has a line for each row."""

    labels: Ints
    features: Ints
    """The reasons, the largest contribution first; then `NONE`."""
    contributions: Floats
    """Their Shapley values, which are positive if they raise the score; then NaN."""
    errors: Floats
    direction: Floats
    """1 if a higher score is towards the decision, and else -1."""
    baseline: Floats
    baseline_error: Floats
    total: Floats
    """The row's own score."""
    probability: Floats
    unaided: Floats
    """How often the decision stays if the reasons are kept, and if nothing is."""
    trials: int
    """The size of the sample that those two come from; 0 if they are exact."""
    sampled: bool
    """Whether the contributions are."""
    scale: str


def reason_codes(
    mean: MeanScore,
    rows: Floats,
    size: int,
    deadline: Deadline,
    allowed: Subset | None = None,
    within: tuple[float, float] | None = None,
) -> Codes:
    """`within` is for a regressor. A row has the same codes in any batch.

    The time limit starts anew once the model's tables are built.
    """
    n_features, count = len(mean.context.features), len(rows)
    permitted = flags(mean.context.features.all if allowed is None else allowed, n_features)
    labels = mean.context.predict(rows)
    games, probability = list(mean.games_for(labels, deadline)), mean.probability
    deadline = deadline.renewed().overtime
    codes = Codes(
        labels=labels,
        features=np.full((count, size), NONE),
        contributions=np.full((count, size), np.nan),
        errors=np.full((count, size), np.nan),
        direction=np.empty(count),
        baseline=np.empty(count),
        baseline_error=np.empty(count),
        total=np.empty(count),
        probability=np.empty(count),
        unaided=np.empty(count),
        trials=probability.trials,
        sampled=any(game.sampled for *_, game in games),
        scale=mean.scale.name,
    )
    for places, label, game in games:
        for block in blocks(len(places), max(_CELLS_PER_BLOCK // n_features, _LEAST_BLOCK)):
            at = places[block]
            some = rows[at]
            values, errors, baseline, codes.baseline_error[at] = game.shapley(some, deadline)
            codes.baseline[at], codes.total[at] = baseline, mean.scale.of(some, label)
            codes.direction[at] = direction = _direction(
                mean, labels[at], codes.total[at], baseline
            )
            pushes = np.where(permitted, values * direction[:, None], 0.0)
            kept = _chosen(game, some, pushes, errors, direction, size, deadline)

            ranked = _largest(np.where(kept, pushes, 0.0), size)
            named, ranks = np.take_along_axis(kept, ranked, axis=1), slice(ranked.shape[1])
            codes.features[at, ranks] = np.where(named, ranked, NONE)
            for column, table in (codes.contributions, values), (codes.errors, errors):
                column[at, ranks] = np.where(named, np.take_along_axis(table, ranked, 1), np.nan)
            decisions = probability.decisions(some, labels[at], within)
            codes.probability[at], codes.unaided[at] = probability.of(
                some, kept, decisions, deadline
            )
    return codes


def _direction(mean: MeanScore, labels: Ints, scores: Floats, baseline: Floats) -> Floats:
    """A middle grade, like a regressor's number, lies the way that it does from the reference."""
    context = mean.context
    if mean.scale.by_class:
        return np.ones(len(labels))
    rises = scores >= baseline
    if not context.regressor:
        rises = np.where(labels == 0, False, rises | (labels == len(context.classes) - 1))
    return np.where(rises, 1.0, -1.0)


def _chosen(
    game: Game,
    rows: Floats,
    pushes: Floats,
    errors: Floats,
    direction: Floats,
    size: int,
    deadline: Deadline,
) -> Bools:
    kept = _marked(pushes, 1)
    clear = np.where(kept | (pushes > errors), pushes, 0.0)  # The rest may be noise.
    if game.additive:
        return _marked(clear, size)
    candidates = _marked(clear, _SHORTLIST * size) if game.costly else clear > 0
    contested = np.flatnonzero(candidates.sum(axis=1) > size)
    held, left, own = kept[contested], (candidates & ~kept)[contested], pushes[contested]
    for _ in range(size - 1 if len(contested) else 0):
        gains = game.gains(rows[contested], held, left, deadline) * direction[contested, None]
        best = np.arange(len(held)), np.where(left, gains + _TIE * own, -np.inf).argmax(axis=1)
        held[best], left[best] = True, False
    candidates[contested] = held
    return candidates


def _largest(pushes: Floats, count: int) -> Ints:
    """For each row, the features with the largest pushes, in order. Ties go to the first."""
    rest, each = pushes.copy(), np.arange(len(pushes))
    found = np.empty((len(rest), min(count, rest.shape[1])), dtype=np.int64)
    for column in found.T:
        column[:] = rest.argmax(axis=1)
        rest[each, column] = -np.inf
    return found


def _marked(pushes: Floats, count: int) -> Bools:
    """For each row, the largest of the positive pushes."""
    marked = np.zeros(pushes.shape, dtype=np.bool_)
    np.put_along_axis(marked, _largest(pushes, count), True, axis=1)
    return marked & (pushes > 0)
