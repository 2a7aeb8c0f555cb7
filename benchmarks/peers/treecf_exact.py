"""The nearest row of the other class, by treecf's exact search, within our bounds.

Reads a pickle of (model, train, rows, cap) and writes JSON: for each row the seconds, the
distance (null if the model's own `predict` confirms no row), whether it was proved least, and the
columns that it changes.
"""

import json
import pickle
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import treecf


def target(model, label):
    """A forest's raw score is a probability, and a booster's a margin. Class 0 takes a tie."""
    cut = 0.5 if hasattr(model, "estimators_") else 0.0
    if label:
        return treecf.Target.raw(op="<=", value=cut)
    return treecf.Target.raw(op=">=", value=float(np.nextafter(cut, 1)))


def explainer(model, train, row):
    """Numbers stay within the data's range, widened to the row."""
    ranges = np.ptp(train, axis=0)
    ranges[ranges == 0] = 1
    parsed = treecf.Explainer(model, normalizers=ranges).ir
    both = np.vstack([train, row])
    names, lows, highs = parsed.feature_names, both.min(axis=0), both.max(axis=0)
    return treecf.Explainer(
        parsed,
        background=both,
        normalizers=ranges,
        constraints=[treecf.Range(*each) for each in zip(names, lows, highs, strict=True)],
    )


def search(peer, row, goal, cap, **options):
    start = time.perf_counter()
    found = peer.explain(
        row, goal, backend="exact", time_budget_s=cap, node_budget=10**12, seed=0, **options
    )
    return time.perf_counter() - start, found


def main(source, results_file):
    warnings.simplefilter("ignore")
    model, train, rows, cap = pickle.loads(Path(source).read_bytes())
    results = []
    for row, label in zip(rows, model.predict(rows), strict=True):
        peer, goal = explainer(model, train, row), target(model, label)
        search(peer, row, goal, 0.01)  # It prepares the model on first use.
        seconds, found = search(peer, row, goal, cap)
        if found.proof == "optimal" and seconds < cap / 4:
            # The warm start can take longer than it saves.
            cold, again = search(peer, row, goal, seconds, warm_start=False)
            seconds = min(seconds, cold) if again.proof == "optimal" else seconds
        if isinstance(found, treecf.Counterfactual) and model.predict(found.x_cf[None])[0] != label:
            changed = np.flatnonzero(found.x_cf != row).tolist()
            results.append([seconds, found.distance, found.proof == "optimal", changed])
        else:
            results.append([seconds, None, False, []])
    Path(results_file).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
