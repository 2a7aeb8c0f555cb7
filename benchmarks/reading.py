"""Reading a model against training it, and the internal predict against the library's own."""

import gc
import tracemalloc

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

import suffice
from benchmarks.common import load, options, print_table, timed

TREES = 500
PREDICTED_ROWS = 10_000


def _catboost(trees):
    from catboost import CatBoostClassifier

    return CatBoostClassifier(trees, verbose=0, allow_writing_files=False, thread_count=1)


MODELS = {
    "XGBoost": lambda trees: XGBClassifier(n_estimators=trees, n_jobs=1),
    "LightGBM": lambda trees: LGBMClassifier(n_estimators=trees, n_jobs=1, verbose=-1),
    "CatBoost": _catboost,
    "HistGradientBoosting": lambda trees: HistGradientBoostingClassifier(
        max_iter=trees, early_stopping=False
    ),
    "RandomForest": lambda trees: RandomForestClassifier(trees, random_state=0),
}
WITH_CATEGORIES = {
    "XGBoost, categories": lambda trees: MODELS["XGBoost"](trees).set_params(
        enable_categorical=True
    ),
    "LightGBM, categories": MODELS["LightGBM"],
}


def read(model, X):
    """The explainer's context, whose making includes the self-check and predicting all rows."""
    context = suffice.Explainer(model, X, n_threads=1)._context
    if context.form.name != "trees":
        raise SystemExit(f"{type(model).__name__} was not read: {context.form.cause}")
    return context


def compare_predict(model, context, threads):
    """Seconds for the library and for the form, each on the input that suits it best."""
    rows = context.data[np.arange(PREDICTED_ROWS) % len(context.data)]
    categorical = any(column.kind == "category" for column in context.schema.columns)
    table = context.schema.decode(rows) if categorical else rows
    if "n_jobs" in model.get_params():
        model.set_params(n_jobs=threads)
    how = {"thread_count": threads} if hasattr(model, "tree_count_") else {}
    with threadpool_limits(threads):
        theirs, expected = timed(lambda: model.predict(table, **how), repeats=3)
    ours, found = timed(lambda: context.form.predict(rows, threads), repeats=3)
    if not np.array_equal(context.classes.decode(found), np.ravel(expected)):
        raise SystemExit(f"{type(model).__name__}: the labels differ")
    return theirs, ours


def measure(name, make, X, y):
    """A row of the table on reading, and two of the table on predicting."""
    read(make(2).fit(X, y), X)  # Compiles the kernels.
    rounds = TREES // (1 if name in ("RandomForest", "CatBoost") or y.max() == 1 else y.max() + 1)
    training, model = timed(lambda: make(int(rounds)).fit(X, y))
    reading, context = timed(lambda: read(model, X))
    first = {
        "model": name,
        "nodes": len(context.form.splits.column),
        "training (s)": training,
        "reading (s)": reading,
        "training / reading": training / reading,
    }
    rest = []
    for threads in (1, 2):
        theirs, ours = compare_predict(model, context, threads)
        times = {"library (ms)": 1000 * theirs, "suffice (ms)": 1000 * ours}
        rest.append({"model": name, "threads": threads, **times, "ratio": theirs / ours})
    return first, rest


def memory(X, y, trees):
    """What reading a forest allocates at its peak and keeps, by the node."""
    model = RandomForestClassifier(trees, random_state=0).fit(X, y)
    gc.collect()
    tracemalloc.start()
    context = read(model, X[:500])
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    nodes = len(context.form.splits.column)
    return {
        "trees": trees,
        "nodes": nodes,
        "peak B/node": peak / nodes,
        "kept B/node": kept / nodes,
    }


def main():
    for dataset in load(options(__doc__).parse_args(), ["adult"]):
        X, y = dataset.numeric().X.to_numpy(), dataset.y.to_numpy()
        text = dataset.X.select_dtypes(exclude="number").columns
        frame = dataset.X.astype(dict.fromkeys(text, "category"))
        cases = [(name, make, X) for name, make in MODELS.items()]
        cases += [(name, make, frame) for name, make in WITH_CATEGORIES.items() if len(text)]
        with threadpool_limits(1):
            results = [measure(name, make, data, y) for name, make, data in cases]
        print(f"{dataset.name}: {TREES} trees, trained and read on one thread\n")
        print_table([first for first, _ in results])
        print(f"{dataset.name}: predicting {PREDICTED_ROWS:,} rows\n")
        print_table([row for _, rest in results for row in rest])
        print(f"{dataset.name}: memory\n")
        print_table(
            [memory(X[:PREDICTED_ROWS], y[:PREDICTED_ROWS], trees) for trees in (10, 30, 90)]
        )


if __name__ == "__main__":
    main()
