"""The least and the greatest margin of each row with some columns free, by Veritas to optimality.

Reads a pickle of (model, rows, free columns for each, cap) and writes JSON: for each row, the
seconds and the two margins, which are null where time or memory ran out.
"""

import json
import pickle
import sys
import time
from pathlib import Path

import numpy as np
import veritas


def greatest(trees, box, end):
    config = veritas.Config(veritas.HeuristicType.MAX_OUTPUT)
    config.stop_when_optimal = True
    search = config.get_search(trees, box)
    search.step_for(max(0.0, end - time.perf_counter()), 10)
    return search.get_solution(0).output if search.is_optimal() else None


def main(source, target):
    model, rows, free, cap = pickle.loads(Path(source).read_bytes())
    trees = veritas.get_addtree(model, silent=True)
    negated, tested, results = trees.negate_leaf_values(), sorted(trees.get_splits()), []
    for row, columns in zip(rows.astype(np.float32).astype(float), free, strict=True):
        start = time.perf_counter()
        box = {at: veritas.Interval.constant(row[at]) for at in tested if at not in columns}
        least, most = (greatest(each, box, start + cap) for each in (negated, trees))
        results.append([time.perf_counter() - start, least and -least, most])
    Path(target).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
