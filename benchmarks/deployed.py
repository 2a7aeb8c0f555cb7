"""Models as they are deployed: cut-offs, calibration, encoders and regressors, on one thread."""

import time
from functools import partial
from itertools import pairwise
from statistics import median

import highspy
import numpy as np
import pandas as pd
from category_encoders import WOEEncoder
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits
from xgboost import XGBRegressor

from benchmarks.common import load, options, print_table, timed
from suffice import Bands, Explainer

SETS = ["german", "adult"]
WITHIN = 0.5
"""In standard deviations of the target."""
TIME_LIMIT = 1.0
REGRESSORS = {
    "LightGBM": lambda: LGBMRegressor(n_jobs=1, verbose=-1),
    "XGBoost": lambda: XGBRegressor(n_jobs=1),
    "HistGradientBoosting": lambda: HistGradientBoostingRegressor(early_stopping=False),
    "RandomForest": lambda: RandomForestRegressor(30, max_depth=12, random_state=0),
}


def opened(model, X):
    explainer = Explainer(model, X, n_threads=1)
    if (form := explainer._context.form).name != "trees":
        raise SystemExit(f"{type(model).__name__} was not read: {form.cause}")
    return explainer


def explain(model, train, test, n_rows, **question):
    """The seconds and the reason for each row. A training row warms the explainer up."""
    ask = partial(opened(model, train).sufficient, time_limit=TIME_LIMIT, **question)
    ask(train.iloc[[0]])
    return [timed(partial(ask, test.iloc[[position]])) for position in range(n_rows)]


def with_categories(dataset):
    """If no column is text, every third is binned, as for a scorecard."""
    X, text = dataset.numeric().X, dataset.X.select_dtypes(exclude="number")
    if text.empty:
        text = X.iloc[:, ::3].apply(pd.qcut, q=5, labels=False, duplicates="drop")
    return dataset._replace(X=X.assign(**text.astype(str)))


def wrapped(dataset, n_rows):
    """Each wrapper beside the bare booster within it, which is given the encoded table."""
    train, test, labels, test_labels = with_categories(dataset).split()
    pipeline = make_pipeline(WOEEncoder(), LGBMClassifier(n_jobs=1, verbose=-1)).fit(train, labels)
    booster, encoded = pipeline[-1], [pipeline[0].transform(part) for part in (train, test)]
    calibrated = CalibratedClassifierCV(FrozenEstimator(booster)).fit(encoded[1], test_labels)
    cases = {
        "bare": (booster, *encoded),
        "Bands, one cut": (Bands(booster, [0.3]), *encoded),
        "Bands, three cuts": (Bands(booster, [0.1, 0.3, 0.6]), *encoded),
        "CalibratedClassifierCV": (calibrated, *encoded),
        "weight of evidence": (pipeline, train, test),
    }
    times = {
        name: median(seconds for seconds, _ in explain(*case, n_rows))
        for name, case in cases.items()
    }
    return [
        {"model": name, "median ms": 1000 * taken, "over bare": taken / times["bare"]}
        for name, taken in times.items()
    ]


def regression(dataset):
    """The numeric column with the most values, to be predicted from the others."""
    X = dataset.numeric().X
    target = X.nunique().idxmax()
    return dataset._replace(X=X.drop(columns=target), y=X[target])


class DeletionLoop:
    """Frees each feature in turn, and keeps it free if no 0/1 program leaves the band.

    The program is Kantchelian, Tygar and Joseph's: a 0/1 variable for each threshold, and a flow
    to each leaf. It is built once, and a question sets only bounds.
    """

    def __init__(self, model):
        self.model, self.highs = model, highspy.Highs()
        self.highs.silent()
        self.highs.setOptionValue("threads", 1)
        self.below, self.leaves = {}, {}
        for tree in model.booster_.dump_model()["tree_info"]:
            flows = self._flows(tree["tree_structure"])
            self._require(dict.fromkeys(flows, 1.0), 1, 1)
        for lower, upper in pairwise(sorted(self.below)):
            if lower[0] == upper[0]:
                self._require({self.below[lower]: 1.0, self.below[upper]: -1.0}, -1, 0)
        self.score = self.highs.getNumRow()
        self._require(self.leaves, -np.inf, np.inf)

    def reason(self, row, within, seconds):
        """The features kept, or None if time ran out."""
        end, own = time.perf_counter() + seconds, self.model.predict(row)[0]
        values, highs, status = row.to_numpy()[0], self.highs, highspy.HighsModelStatus
        variables = np.array(list(self.below.values()), dtype=np.int32)
        columns, thresholds = map(np.array, zip(*self.below, strict=True))
        sides, kept = 1.0 * (values[columns] <= thresholds), np.ones(len(values), dtype=bool)
        for column in range(len(values)):
            kept[column] = False
            ends = (np.where(kept[columns], sides, free) for free in (0.0, 1.0))
            highs.changeColsBounds(len(variables), variables, *ends)
            for outside in ((own + within, np.inf), (-np.inf, own - within)):
                highs.changeRowBounds(self.score, *outside)
                highs.setOptionValue("time_limit", max(0.0, end - time.perf_counter()))
                highs.run()
                if highs.getModelStatus() == status.kTimeLimit:
                    return None
                if highs.getModelStatus() != status.kInfeasible:
                    kept[column] = True
                    break
        return np.flatnonzero(kept)

    def _flows(self, node):
        """The variables of the leaves under a node."""
        if "leaf_value" in node:
            self.leaves[leaf := self._variable()] = node["leaf_value"]
            return [leaf]
        test = node["split_feature"], node["threshold"]
        if test not in self.below:
            self.below[test] = self._variable()
            self.highs.changeColIntegrality(self.below[test], highspy.HighsVarType.kInteger)
        left, right = self._flows(node["left_child"]), self._flows(node["right_child"])
        self._require(dict.fromkeys(left, 1.0) | {self.below[test]: -1.0}, -np.inf, 0)
        self._require(dict.fromkeys(right, 1.0) | {self.below[test]: 1.0}, -np.inf, 1)
        return left + right

    def _variable(self):
        self.highs.addVar(0.0, 1.0)
        return self.highs.getNumCol() - 1

    def _require(self, terms, least, most):
        variables, weights = np.array(list(terms), dtype=np.int32), np.array(list(terms.values()))
        self.highs.addRow(least, most, len(terms), variables, weights)


def beside_the_loop(dataset, n_rows, cap):
    """A capped row counts at the cap, so where there is one the ratio is a lower bound."""
    train, test, target, _ = regression(dataset).split()
    model, within = REGRESSORS["LightGBM"]().fit(train, target), WITHIN * float(target.std())
    ours, loop = explain(model, train, test, n_rows, within=within), DeletionLoop(model)
    theirs = [timed(partial(loop.reason, test.iloc[[i]], within, cap)) for i in range(n_rows)]
    our_time, their_time = (median(seconds for seconds, _ in runs) for runs in (ours, theirs))
    return {
        "data": dataset.name,
        "ours, ms": 1000 * our_time,
        "proved minimal": f"{sum(not reason.undecided for _, reason in ours)}/{n_rows}",
        "loop, ms": 1000 * their_time,
        f"loop capped at {cap:g} s": f"{sum(kept is None for _, kept in theirs)}/{n_rows}",
        "loop / ours": their_time / our_time,
    }


def reading(dataset, name):
    _, X, y = regression(dataset)
    opened(REGRESSORS[name]().fit(X[:100], y[:100]), X[:100])  # Loads the kernels.
    training, model = timed(lambda: REGRESSORS[name]().fit(X, y))
    read, _ = timed(lambda: opened(model, X))
    times = {"training (s)": training, "reading (s)": read}
    return {"model": name, **times, "training / reading": training / read}


def main():
    parser = options(__doc__)
    parser.add_argument("--rows", type=int, default=30, help="test rows for each wrapper")
    parser.add_argument("--loop-rows", type=int, default=5, help="test rows for the loop")
    parser.add_argument("--cap", type=float, default=4.0, help="the loop's seconds for a row")
    arguments = parser.parse_args()
    datasets = [dataset for dataset in load(arguments, SETS) if dataset.y.nunique() == 2]
    if not datasets:
        parser.error("the wrappers are compared on data with two classes, and there is none")
    with threadpool_limits(1):
        for dataset in datasets:
            print(f"{dataset.name}: an exact reason for LightGBM, {arguments.rows} rows\n")
            print_table(wrapped(dataset, arguments.rows))
            print(f"{dataset.name}: regressors, trained and read\n")
            print_table([reading(dataset, name) for name in REGRESSORS])
        print(f"A LightGBM regressor, within {WITHIN:g} standard deviations of the target\n")
        print_table(
            [beside_the_loop(each, arguments.loop_rows, arguments.cap) for each in datasets]
        )


if __name__ == "__main__":
    main()
