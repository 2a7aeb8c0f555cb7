"""Sampled shrink on 100-tree forests, beside Algorithm 1 on `model.predict`, at delta 0.9."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

import suffice
from benchmarks.common import load, options, print_table, timed

DELTA = 0.9
SAMPLES = 20_000
MAX_BASELINE_COLUMNS = 60  # It evaluates about half the square of this many sets.


def plain_shrink(model, X):
    """The set after each removal. All are tried on the same samples, on one thread."""
    rng = np.random.default_rng(0)
    rows, donors = (
        np.column_stack([rng.choice(column, SAMPLES) for column in X.T]).astype(np.float32)
        for _ in range(2)
    )
    labels, kept = model.predict(rows), np.ones(X.shape[1], dtype=bool)

    def value_without(column):
        fixed = kept & (np.arange(len(kept)) != column)
        return np.mean(model.predict(np.where(fixed, rows, donors)) == labels)

    path = [_names(kept)]
    while kept.any():
        values = {column: value_without(column) for column in np.flatnonzero(kept)}
        best = max(values, key=values.get)
        if values[best] < DELTA:
            break
        kept[best] = False
        path.append(_names(kept))
    return path


def _names(kept):
    return [f"x{column}" for column in np.flatnonzero(kept)]


def measure(data):
    X = data.numeric().X.to_numpy()
    model = RandomForestClassifier(100, random_state=0).fit(X, data.y)
    suffice.Explainer(model, X).sufficient(delta=DELTA, time_limit=1)  # It loads the kernels.
    explainer = suffice.Explainer(model, X, n_threads=1)
    seconds, reason = timed(lambda: explainer.sufficient(delta=DELTA))
    threaded = suffice.Explainer(model, X, n_threads=2)
    threaded_seconds, _ = timed(lambda: threaded.sufficient(delta=DELTA))
    row = {
        "data": data.name,
        "columns": X.shape[1],
        "size": len(reason.features),
        "value": f"{explainer.value(reason.features).value:.4f}",
        "one thread, s": seconds,
        "two threads, s": threaded_seconds,
    }
    if X.shape[1] > MAX_BASELINE_COLUMNS:
        return row
    baseline, path = timed(lambda: plain_shrink(model, X))
    # The plain search confirms nothing, so its last set may fall short on fresh samples.
    true = next(kept for kept in reversed(path) if explainer.value(kept).value >= DELTA)
    return row | {
        "plain size": len(path[-1]),
        "plain value": f"{explainer.value(path[-1]).value:.4f}",
        "plain size that holds": len(true),
        "plain, s": baseline,
        "ratio, one thread": baseline / seconds,
        "ratio, two threads": baseline / threaded_seconds,
    }


if __name__ == "__main__":
    datasets = load(options(__doc__).parse_args(), ["ionosphere", "spambase", "mnist38"])
    rows = [measure(dataset) for dataset in datasets]
    print_table([dict.fromkeys(max(rows, key=len), "not run") | row for row in rows])
