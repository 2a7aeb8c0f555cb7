"""How much of the gap between two groups' mean scores each feature carries.

This is Fairlie's decomposition in a random order. A row of one group is turned into a row of the
other, a feature at a time, and each feature is credited with the move that its turn brings. On
average that is its Shapley value, in the score's own units.
"""

from contextlib import suppress

import numpy as np
import pandas as pd

from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError
from suffice.questions.score import Score
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline

_PAIRS, _FEWEST_PAIRS, _PREDICTIONS = 4000, 1000, 200_000
_SEED = 108


def carried(
    context: Workspace, score: Score, high: Floats, low: Floats, gap: float, deadline: Deadline
) -> pd.DataFrame | None:
    """By feature, the `amount` and its standard `error`, the greatest first. None for lack of time.

    `high` and `low` are the coded rows of the two groups, and the amounts add up to their `gap`.
    """
    features, rng = context.features, context.rng(_SEED)
    read = np.unique(features.of_column[context.engine.column_uses() > 0])
    count = int(np.clip(_PREDICTIONS // len(read), _FEWEST_PAIRS, _PAIRS))
    rows, goals = (x[np.resize(rng.permutation(len(x)), count)] for x in (low, high))
    moves, before = np.zeros((count, len(features))), score.quick(rows)
    with suppress(TimeLimitError):
        for turn in rng.permuted(np.tile(read, (count, 1)), axis=1).T:
            deadline.check()
            np.copyto(rows, goals, where=turn[:, None] == features.of_column)
            after = score.quick(rows)
            moves[np.arange(count), turn], before = after - before, after
        # The pairs miss the true gap by chance. Each feature makes up for its part in that.
        misses = moves.sum(axis=1) - gap
        spread = misses - misses.mean()
        parts = spread @ moves / (spread @ spread) if spread.any() else np.zeros(len(features))
        moves -= np.outer(misses, parts)
        found = {"amount": moves.mean(axis=0), "error": moves.std(axis=0) / np.sqrt(count)}
        table = pd.DataFrame({"feature": features.names, **found}).iloc[read]
        return table.sort_values("amount", ascending=False, kind="stable", ignore_index=True)
    return None
