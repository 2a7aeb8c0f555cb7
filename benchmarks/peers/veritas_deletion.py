"""A subset-minimal sufficient reason for each row, by a deletion loop on Veritas.

Reads a pickle of (model, rows, cap) and writes JSON: the seconds and the size for each row.
Each search ignores states that cannot flip the class, and stops at the first one that does.
"""

import json
import pickle
import sys
import time
from pathlib import Path

import numpy as np
import veritas


def can_flip(trees, box, end):
    """Whether the output can be positive in the box; None if time or memory runs out."""
    config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
    config.ignore_state_when_worse_than = 0.0
    config.stop_when_atleast_bound_better_than = 0.0
    config.stop_when_num_solutions_exceeds = 1
    search = config.get_search(trees, box)
    stop = search.step_for(max(0.0, end - time.perf_counter()), 10)
    if search.num_solutions():
        return True
    return False if stop == veritas.StopReason.NO_MORE_OPEN else None


def reason(trees, tested, row, end):
    box = {column: veritas.Interval.constant(row[column]) for column in tested}
    for column in tested:
        fixed = box.pop(column)
        flips = can_flip(trees, box, end)
        if flips is None:
            return None
        if flips:
            box[column] = fixed
    return list(box)


def main(source, target):
    model, rows, cap = pickle.loads(Path(source).read_bytes())
    trees = veritas.get_addtree(model, silent=True)
    against = [trees, trees.negate_leaf_values()]
    tested, results = sorted(trees.get_splits()), []
    rounded = rows.astype(np.float32).astype(float)
    for row, label in zip(rounded, model.predict(rows), strict=True):
        start = time.perf_counter()
        kept = reason(against[label], tested, row, start + cap)
        results.append([time.perf_counter() - start, None if kept is None else len(kept)])
    Path(target).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
