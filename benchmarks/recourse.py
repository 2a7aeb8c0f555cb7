"""The plan of least distance for a forest and for XGBoost, beside treecf, on one thread.

Both get arrays of floats, with categories as their codes, and all columns are free. The time of
treecf counts as the cap where it takes longer. Both measure a change as a share of its column's
range. Ours move in the data's steps and treecf's do not, so ours counts as farther only where that
exceeds one step for each of treecf's changes.
"""

import json
import os
import tracemalloc
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

from benchmarks.common import load, options, print_table, run_peer, timed
from suffice import Explainer
from suffice.runtime.files import write_text

SETS = ["german", "bank", "default_credit", "adult", "spambase"]
MODELS = {
    "forest": lambda: RandomForestClassifier(100, max_depth=5, random_state=0),
    "XGBoost": lambda: XGBClassifier(n_jobs=1, random_state=0),
}
ROUNDING = 1e-6
"""Of a column's range. The two put a value on either side of float32's rounding."""


def peer_results(name, job, arguments):
    """For each row: the seconds, the distance or None, its proof, and the changed columns."""
    path, key = arguments.cache, f"{name}, {arguments.peer_rows} rows, {arguments.cap:g} s"
    kept = json.loads(path.read_text()) if path and path.exists() else {}
    if key not in kept:
        kept[key] = run_peer("treecf_exact.py", *job, arguments.cap)
        if path:
            write_text(path, json.dumps(kept))
    return kept[key]


def peak_megabytes(work):
    """A search allocates its buffers through NumPy, so this sees them."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def compare(dataset, kind, arguments):
    train, test, labels, _ = (part.to_numpy() for part in dataset.numeric().split())
    model = MODELS[kind]().fit(train, labels)
    explainer = Explainer(model, train, n_threads=1)
    ranges = np.ptp(train, axis=0)
    efforts = {f"x{at}": 1 / (width or 1) for at, width in enumerate(ranges)}
    recourse = partial(explainer.recourse, effort=efforts)
    recourse(train[0])
    rows = test[: arguments.rows]
    seconds, plans = zip(*(timed(partial(recourse, row)) for row in rows), strict=True)
    slowest = rows[seconds.index(max(seconds))]
    line = {
        "data": dataset.name,
        "model": kind,
        "median, ms": 1000 * median(seconds),
        "slowest, ms": 1000 * max(seconds),
        "its peak, MB": peak_megabytes(partial(recourse, slowest)),
        "proved": sum(plan.optimal for plan in plans),
    }
    shared = min(arguments.peer_rows, arguments.rows)
    if not shared:
        return line, None
    job = model, train, rows[:shared]
    taken, distances, proved, changes = zip(
        *peer_results(f"{dataset.name}, {kind}", job, arguments), strict=True
    )
    ours, theirs = median(seconds[:shared]), median(min(each, arguments.cap) for each in taken)
    gaps = [
        (plan.distance - distance, sum(plan.steps[f"x{at}"] * efforts[f"x{at}"] for at in changed))
        for plan, distance, changed in zip(plans, distances, changes, strict=False)
        if distance is not None
    ]
    return line, {
        "data": dataset.name,
        "model": kind,
        "ours, ms": 1000 * ours,
        "treecf, ms": 1000 * theirs,
        "treecf / ours": theirs / ours,
        "treecf answered": len(gaps),
        "treecf proved": sum(proved),
        "ours nearer": sum(gap < -ROUNDING for gap, _ in gaps),
        "ours farther": sum(gap > steps + ROUNDING for gap, steps in gaps),
    }


def main():
    parser = options(__doc__)
    parser.add_argument("--rows", type=int, default=100, help="test rows for each model")
    parser.add_argument("--peer-rows", type=int, default=5, help="how many of them treecf gets")
    parser.add_argument("--cap", type=float, default=10.0, help="treecf's seconds for one row")
    parser.add_argument("--cache", type=Path, help="a file that keeps treecf's measurements")
    arguments = parser.parse_args()
    os.environ["RAYON_NUM_THREADS"] = "1"
    datasets = [dataset for dataset in load(arguments, SETS) if dataset.y.nunique() == 2]
    if not datasets:
        parser.error("treecf is compared on data with two classes, and there is none")
    lines, beside = zip(
        *(compare(dataset, kind, arguments) for kind in MODELS for dataset in datasets), strict=True
    )
    print(f"{arguments.rows} rows for each model\n")
    print_table(lines)
    if arguments.peer_rows:
        print(f"Medians of the first {arguments.peer_rows}, treecf capped at {arguments.cap:g} s\n")
        print_table(beside)
        print(f"Geometric mean: {geometric_mean(line['treecf / ours'] for line in beside):.1f}")


if __name__ == "__main__":
    main()
