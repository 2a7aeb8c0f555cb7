"""Sampled shrink on 100-tree forests, beside Algorithm 1 on `model.predict`, on one thread."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier

import suffice
from benchmarks.common import load, options, print_table, timed

DELTA = 0.9
SAMPLES = 20_000
MAX_BASELINE_COLUMNS = 60  # It evaluates about half the square of this many sets.


def plain_shrink(model, X):
    """Every set is tried on the same samples, whose own labels are predicted once."""
    rng = np.random.default_rng(0)
    rows, donors = (
        np.column_stack([rng.choice(column, SAMPLES) for column in X.T]).astype(np.float32)
        for _ in range(2)
    )
    labels, kept = model.predict(rows), np.ones(X.shape[1], dtype=bool)

    def value_without(column):
        fixed = kept & (np.arange(len(kept)) != column)
        return np.mean(model.predict(np.where(fixed, rows, donors)) == labels)

    while kept.any():
        values = {column: value_without(column) for column in np.flatnonzero(kept)}
        best = max(values, key=values.get)
        if values[best] < DELTA:
            break
        kept[best] = False
    return [f"x{column}" for column in np.flatnonzero(kept)]


def measure(data):
    X = data.numeric().X.to_numpy()
    model = RandomForestClassifier(100, random_state=0).fit(X, data.y)
    explainer = suffice.Explainer(model, X, n_threads=1)
    explainer.value([])
    explainer.sufficient(delta=DELTA, time_limit=1)
    seconds, reason = timed(lambda: explainer.sufficient(delta=DELTA))
    row = {
        "data": data.name,
        "columns": X.shape[1],
        "ours, s": seconds,
        "size": len(reason.features),
        "value": explainer.value(reason.features).value,
    }
    if X.shape[1] > MAX_BASELINE_COLUMNS:
        return row | dict.fromkeys(["plain, s", "plain size", "plain value", "ratio"], "not run")
    baseline, features = timed(lambda: plain_shrink(model, X))
    return row | {
        "plain, s": baseline,
        "plain size": len(features),
        "plain value": explainer.value(features).value,
        "ratio": baseline / seconds,
    }


if __name__ == "__main__":
    datasets = load(options(__doc__).parse_args(), ["ionosphere", "spambase", "mnist38"])
    print_table([measure(dataset) for dataset in datasets])
