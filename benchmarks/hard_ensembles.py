"""Where exact reasons for ensembles are slowest: printing, the tail, minima and large models."""

import numpy as np
from lightgbm import LGBMClassifier
from sklearn.ensemble import RandomForestClassifier

from benchmarks.common import load, options, print_table, timed
from benchmarks.ensembles import MODELS, SETS, explain

_PRINTED = 10
LARGE = {
    "full-depth forest": lambda: RandomForestClassifier(100, random_state=0),
    "1,000-tree LightGBM": lambda: LGBMClassifier(n_estimators=1000, n_jobs=1, verbose=-1),
}


def fitted(dataset, kind):
    """The model, its training rows and the test rows."""
    train, test, labels, _ = (part.to_numpy() for part in dataset.numeric().split())
    return (MODELS | LARGE)[kind]().fit(train, labels), train, test


def summary(results, proved):
    milliseconds = 1000 * np.array([seconds for seconds, _ in results])
    return {
        "rows": len(results),
        "proved": sum(reason.minimality in proved for _, reason in results),
        "median, ms": float(np.median(milliseconds)),
        "99th percentile, ms": float(np.percentile(milliseconds, 99)),
        "features": float(np.mean([len(reason.features) for _, reason in results])),
    }


def minimal(model, train, rows):
    results = explain(model, train, rows)
    str(results[-1][1])  # It loads the kernels that widen.
    printed = [taken + timed(reason.__str__)[0] for taken, reason in results[:-1][:_PRINTED]]
    median = 1000 * float(np.median(printed))
    return summary(results, ("subset", "minimum")) | {"found and printed, ms": median}


def minimum(model, train, rows, time_limit):
    results = explain(model, train, rows, method="minimum", time_limit=time_limit)
    bound = float(np.mean([reason.lower_bound for _, reason in results]))
    return summary(results, ("minimum",)) | {"lower bound": bound}


def main():
    parser = options(__doc__)
    parser.add_argument("--rows", type=int, default=100, help="test rows for the tail")
    parser.add_argument("--large-rows", type=int, default=20, help="test rows for large models")
    parser.add_argument("--minimum-rows", type=int, default=4, help="test rows for the minimum")
    parser.add_argument("--minimum-limit", type=float, default=2.0, help="seconds for a minimum")
    arguments = parser.parse_args()
    tail, least, large = [], [], []
    for dataset in load(arguments, [*SETS, "letter"]):
        for kind in MODELS:
            model, train, test = fitted(dataset, kind)
            name, few = {"data": dataset.name, "model": kind}, test[: arguments.minimum_rows]
            tail.append(name | minimal(model, train, test[: arguments.rows]))
            least.append(name | minimum(model, train, few, arguments.minimum_limit))
        for kind in LARGE:
            if "forest" in kind or dataset.name in ("adult", "breast_cancer"):
                model, train, test = fitted(dataset, kind)
                name = {"data": dataset.name, "model": kind}
                large.append(name | minimal(model, train, test[: arguments.large_rows]))
    for title, lines in (
        ("A subset-minimal reason, for XGBoost and a 100-tree forest of depth 8", tail),
        (f"A minimum reason, within {arguments.minimum_limit:g} s", least),
        ("A subset-minimal reason, for large models", large),
    ):
        print(f"{title}\n")
        print_table(lines)


if __name__ == "__main__":
    main()
