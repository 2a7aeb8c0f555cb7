"""The best four features of a row: their cost beside the exact reason's, their value beside SHAP's.

Both values are measured on fresh draws of independent columns, by XGBoost's own `predict`.
"""

import numpy as np
import pandas as pd
import xgboost

import suffice
from benchmarks import common

SETS = ["german", "bank", "default_credit", "adult", "spambase"]
SIZE, DRAWS = 4, 2000


def top_by_shap(model, rows):
    """For each row, the features that do most for its own class."""
    matrix = xgboost.DMatrix(rows)
    towards = np.where(model.predict(rows) == 1, 1, -1)[:, None]
    shares = towards * model.get_booster().predict(matrix, pred_contribs=True)[:, :-1]
    return [list(rows.columns[order[:SIZE]]) for order in np.argsort(-shares, axis=1)]


def values(model, data, rows, *choices):
    """For each choice of sets and each row, how often its class stays with that set fixed."""
    rng, found = np.random.default_rng(1), np.empty((len(choices), len(rows)))
    for position, (row, label) in enumerate(zip(rows.to_numpy(), model.predict(rows), strict=True)):
        drawn = np.column_stack([rng.choice(column, DRAWS) for column in data.to_numpy().T])
        for line, sets in enumerate(choices):
            spliced = np.where(data.columns.isin(sets[position]), row, drawn)
            found[line, position] = (model.predict(spliced) == label).mean()
    return found


def measure(dataset, n_rows, n_valued):
    train, test, labels, _ = dataset.numeric().split()
    model = xgboost.XGBClassifier(n_jobs=1).fit(train, labels)
    rows = pd.concat([test, train]).head(n_rows)
    explainer = suffice.Explainer(model, train, n_threads=1)
    for options in ({}, {"size": SIZE}):  # Compiles the kernels.
        explainer.batch(rows.head(5), **options)
    exact, _ = common.timed(lambda: explainer.batch(rows))
    short, ours = common.timed(lambda: [r.ranked for r in explainer.batch(rows, size=SIZE)])
    valued = rows.head(n_valued)
    own, shap = values(model, train, valued, ours, top_by_shap(model, valued))
    return {
        "data": dataset.name,
        "rows": len(rows),
        "exact, ms": 1000 * exact / len(rows),
        "size=4, ms": 1000 * short / len(rows),
        "ratio": short / exact,
        "our value": f"{own.mean():.3f}",
        "SHAP's": f"{shap.mean():.3f}",
        "ours higher by over 0.02": f"{(own > shap + 0.02).mean():.0%}",
        "lower by over 0.02": f"{(own < shap - 0.02).mean():.0%}",
    }


def main():
    parser = common.options(__doc__)
    parser.add_argument("--rows", type=int, default=10_000, help="to explain, over all sets")
    parser.add_argument("--valued", type=int, default=200, help="rows of each set to value")
    arguments = parser.parse_args()
    arguments.sets = arguments.sets or (None if arguments.folder else ["breast_cancer"])
    datasets, left, lines = list(common.load(arguments, SETS)), arguments.rows, []
    # A set that is too small for its share leaves the rest to the larger ones.
    for dataset in sorted(datasets, key=lambda each: len(each.X)):
        lines.append(
            measure(dataset, max(1, left // (len(datasets) - len(lines))), arguments.valued)
        )
        left -= lines[-1]["rows"]
    common.print_table(lines)


if __name__ == "__main__":
    main()
