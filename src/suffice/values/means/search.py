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
from suffice.values.means.game import Game, Shapley
from suffice.values.means.score import MeanScore

NONE = -1
_CELLS_PER_BLOCK, _LEAST_BLOCK = 500_000, 1024
_SHORTLIST = 2
"""Where gains are costly, there are at most so many candidates for each place."""
_CLEAR, _AHEAD = 3, 2
"""In standard errors: a push that is no noise, and a lead that is none."""
_TIE = 1e-9


class Codes(NamedTuple):
    """Each array has a line for each row."""

    labels: Ints
    features: Ints
    """The reasons, the largest contribution first; then `NONE`."""
    contributions: Floats
    """Their Shapley values, which are positive if they raise the score; then NaN."""
    errors: Floats
    baseline: Floats
    baseline_error: Floats
    total: Floats
    """The row's own score."""
    probability: Floats
    unaided: Floats
    """How often the decision stays if the reasons are kept, and if nothing is."""
    trials: int
    """The size of the sample that those two come from; 0 if they are exact."""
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
        baseline=np.empty(count),
        baseline_error=np.empty(count),
        total=np.empty(count),
        probability=np.empty(count),
        unaided=np.empty(count),
        trials=probability.trials,
        scale=mean.scale.name,
    )
    for places, label, game in games:
        for block in blocks(len(places), max(_CELLS_PER_BLOCK // n_features, _LEAST_BLOCK)):
            at = places[block]
            some = rows[at]
            found = game.shapley(some, deadline)
            values, errors, baseline, codes.baseline_error[at] = found
            codes.baseline[at], codes.total[at] = baseline, mean.scale.of(some, label)
            direction = _direction(mean, labels[at], codes.total[at], baseline)
            kept = _chosen(game, some, found, permitted * direction[:, None], size, deadline)

            ranked = _largest(np.where(kept, np.abs(values), 0.0), size)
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
    """1 if a higher score is towards the decision, and else -1. A middle grade, like a regressor's
    number, lies the way that it does from the reference."""
    context = mean.context
    if mean.scale.by_class:
        return np.ones(len(labels))
    rises = scores >= baseline
    if not context.regressor:
        rises = np.where(labels == 0, False, rises | (labels == len(context.classes) - 1))
    return np.where(rises, 1.0, -1.0)


def _chosen(
    game: Game, rows: Floats, found: Shapley, signs: Floats, size: int, deadline: Deadline
) -> Bools:
    """`signs` turn values into pushes, and are 0 for a feature that may not be named.

    Where values are sampled, the reasons are sampled further until each is seen to push, and the
    first to push most. A later one that stays in doubt gives way to the next largest.
    """
    kept = _greedy(game, rows, found.values * signs, found.errors, signs, size, deadline)
    if not game.sampled:
        return kept

    def clear() -> Bools:
        return np.asarray(found.values * signs > _CLEAR * found.errors)

    def in_doubt() -> Bools:
        pushes, errors = found.values * signs, found.errors
        first = _marked(pushes, 1)
        best, error = ((x * first).sum(axis=1, keepdims=True) for x in (pushes, errors))
        rivals = (signs != 0) & (best - pushes < _AHEAD * np.hypot(errors, error))
        rivals &= _marked(pushes, _SHORTLIST * size)
        rivals &= rivals.sum(axis=1, keepdims=True) > 1
        return np.asarray(rivals | (kept & ~clear()))

    game.sharpen(rows, found, in_doubt, deadline)
    pushes = found.values * signs
    merit = np.where(clear(), pushes + kept * pushes.max(axis=1, keepdims=True), 0.0)
    return _marked(np.where(_marked(pushes, 1), np.inf, merit), size)


def _greedy(
    game: Game,
    rows: Floats,
    pushes: Floats,
    errors: Floats,
    signs: Floats,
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
        gains = game.gains(rows[contested], held, left, deadline) * signs[contested]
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
