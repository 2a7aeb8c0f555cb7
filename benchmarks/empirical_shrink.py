"""Shrink under the empirical distribution, beside the same algorithm on pandas groupby."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

import suffice
from benchmarks.common import load, options, print_table, timed
from suffice.context.validation import open_context
from suffice.engines.workspace import Workspace

QUESTION = {"delta": 0.9, "relative": True}


def binned(model, X):
    """The bins that suffice uses, as small integers, so that pandas has only to group."""
    context = open_context(Workspace, model, X, "empirical", None, None, 0, 1)
    fitted = context.fitted
    return pd.DataFrame(fitted.binned_data, columns=X.columns).apply(lambda c: pd.factorize(c)[0])


def pandas_shrink(table, labels):
    features, table = list(table.columns), table.assign(label=labels)

    def value(kept):
        if not kept:
            return (table["label"].value_counts(normalize=True) ** 2).sum()
        groups = table.groupby(kept, sort=False)["label"].agg(["sum", "size"])
        ones, size = groups["sum"].to_numpy(), groups["size"].to_numpy()
        return ((ones**2 + (size - ones) ** 2) / size).sum() / len(table)

    threshold = value([]) + QUESTION["delta"] * (value(features) - value([]))
    while True:
        values = {name: value([other for other in features if other != name]) for name in features}
        best = max(values, key=lambda name: round(values[name], 12))
        if values[best] < threshold:
            return tuple(features)
        features.remove(best)


def enlarged(X, times):
    """More rows like these. A tenth of the cells are redrawn, so that rows are not just copies."""
    rng, rows = np.random.default_rng(0), np.tile(X.to_numpy(), (times, 1))
    mixed = np.where(rng.random(rows.shape) < 0.1, rng.permuted(rows, axis=0), rows)
    return pd.DataFrame(mixed, columns=X.columns)


def measure(name, model, X):
    """Our time is that of the first call on a new explainer. pandas is handed the bins."""
    fresh = [suffice.Explainer(model, X, distribution="empirical", n_threads=1) for _ in range(3)]
    seconds, reason = timed(lambda: fresh.pop().sufficient(**QUESTION), len(fresh))
    table, labels = binned(model, X), model.predict(X).astype(int)
    baseline, features = timed(lambda: pandas_shrink(table, labels), 3 if len(X) < 100_000 else 1)
    assert features == reason.features
    tracemalloc.start()
    suffice.Explainer(model, X, distribution="empirical", n_threads=1).sufficient(**QUESTION)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "data": name,
        "rows": len(X),
        "reason": len(features),
        "ours, ms": seconds * 1e3,
        "pandas, ms": baseline * 1e3,
        "ratio": baseline / seconds,
        "peak MB": peak / 1e6,
    }


def main():
    warnings.simplefilter("ignore", suffice.SufficeWarning)
    for data in load(options(__doc__).parse_args(), ["adult"]):
        X = data.numeric().X
        model = DecisionTreeClassifier(random_state=0).fit(X, data.y == data.y.mode()[0])
        suffice.Explainer(model, X, distribution="empirical").sufficient(**QUESTION)
        real, once, tenfold = (
            measure(name, model, rows)
            for name, rows in [
                (data.name, X),
                (f"{data.name}, mixed", enlarged(X, 1)),
                (f"{data.name}, mixed", enlarged(X, 10)),
            ]
        )
        print_table([real, once, tenfold])
        keys = ("ours, ms", "peak MB")
        print_table([{"at ten times the rows": k, "growth": tenfold[k] / once[k]} for k in keys])


if __name__ == "__main__":
    main()
