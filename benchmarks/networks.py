"""Exact reasons for ReLU networks, beside a deletion loop of big-M programs on HiGHS."""

import statistics
import time
import warnings
from functools import partial

import highspy
import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

import suffice
from benchmarks import common

TABLES = ["breast_cancer", "german", "adult"]
IMAGES = ["mnist38", "digits"]
EPSILON = 0.05


def fitted(dataset, hidden, scaler):
    """A pipeline of scaled numbers and one-hot categories, and the test rows."""
    X_train, X_test, y_train, _ = dataset.split()
    numbers = list(dataset.X.select_dtypes("number"))
    categories = [name for name in dataset.X if name not in numbers]
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = ColumnTransformer([("numbers", scaler, numbers), ("categories", encoder, categories)])
    columns.fit(dataset.X)
    network = MLPClassifier(hidden, max_iter=min(200, 1_000_000 // len(X_train)), random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        network.fit(columns.transform(X_train), y_train)
    return make_pipeline(columns, network), X_test


class DeletionLoop:
    """Frees each feature in turn, and keeps it free if a big-M program finds no other class.

    Each program is built for its own box: interval arithmetic gives the big-Ms, units of known
    sign get no 0/1 variable, and the solver stops at the first counterexample.
    """

    def __init__(self, pipeline, X):
        self.columns, self.network = pipeline[0], pipeline[1]
        (_, scaler, numbers), (_, encoder, categories) = self.columns.transformers_[:2]
        inputs = self.columns.transform(X)
        self.least, self.most = inputs.min(axis=0), inputs.max(axis=0)
        sizes = [1] * len(numbers) + [len(each) for each in getattr(encoder, "categories_", ())]
        positions = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        self.inputs = dict(zip(numbers + categories, positions, strict=True))
        self.features, self.categories = list(X), categories
        # The variables are in the user's units, so that whole numbers stay whole.
        self.scale, self.shift = np.ones(sum(sizes)), np.zeros(sum(sizes))
        self.scale[: len(numbers)], self.shift[: len(numbers)] = scaler.scale_, scaler.mean_
        self.whole = np.ones(sum(sizes), dtype=bool)
        self.whole[: len(numbers)] = [X[name].dtype.kind == "i" for name in numbers]

    def reason(self, row, seconds):
        """The features kept, or None if time ran out."""
        end, point = time.perf_counter() + seconds, self.columns.transform(row)
        own, kept = self.network.predict(point)[0], list(self.features)
        for name in self.features:
            free = [other for other in self.features if other not in kept or other == name]
            statuses = []
            for rival in np.flatnonzero(self.network.classes_ != own):
                highs = self._program(point[0], free, own, rival)
                highs.setOptionValue("time_limit", max(0.0, end - time.perf_counter()))
                highs.run()
                statuses.append(highs.getModelStatus())
                if statuses[-1] != highspy.HighsModelStatus.kInfeasible:
                    break
            if statuses[-1] == highspy.HighsModelStatus.kTimeLimit:
                return None
            if statuses[-1] == highspy.HighsModelStatus.kInfeasible:
                kept.remove(name)
        return kept

    def _program(self, point, free, own, rival):
        highs = highspy.Highs()
        highs.silent()
        low, high = point.copy(), point.copy()
        for name in free:
            at = self.inputs[name]
            low[at], high[at] = self.least[at], self.most[at]
        low, high = (end * self.scale + self.shift for end in (low, high))
        low, high = (np.where(self.whole, np.round(end), end) for end in (low, high))
        variables = _add_variables(highs, low, high, self.whole)
        for name in self.categories:
            at = self.inputs[name]
            _add_rows(highs, variables[at], np.ones((1, len(at))), np.ones(1), np.ones(1))
        weights = [self.network.coefs_[0] / self.scale[:, None], *self.network.coefs_[1:]]
        biases = [self.network.intercepts_[0] - self.shift @ weights[0]]
        biases += self.network.intercepts_[1:]
        for matrix, bias in zip(weights[:-1], biases[:-1], strict=True):
            variables, low, high = _add_layer(highs, variables, low, high, matrix, bias)
        lead = np.eye(len(self.network.classes_))[[rival, own]].T @ [1, -1]
        lead = lead[-len(biases[-1]) :]
        needed = np.array([-biases[-1] @ lead])
        _add_rows(highs, variables, (weights[-1] @ lead)[None], needed, np.array([np.inf]))
        return highs


def _add_layer(highs, inputs, low, high, weights, bias):
    rising, falling = np.maximum(weights, 0), np.minimum(weights, 0)
    lower, upper = low @ rising + high @ falling + bias, high @ rising + low @ falling + bias
    low, high, each = np.maximum(lower, 0), np.maximum(upper, 0), np.eye(len(bias))
    outputs = _add_variables(highs, low, high, np.zeros(len(bias)))
    on = _add_variables(highs, 1.0 * (lower >= 0), 1.0 * (upper > 0), np.ones(len(bias)))
    variables, none = np.concatenate([inputs, outputs, on]), np.full(len(bias), np.inf)
    below = np.minimum(lower, 0)
    _add_rows(highs, variables, np.hstack([-weights.T, each, 0 * each]), bias, none)
    _add_rows(highs, variables, np.hstack([-weights.T, each, -below * each]), -none, bias - below)
    _add_rows(highs, variables, np.hstack([0 * weights.T, each, -high * each]), -none, 0 * bias)
    return outputs, low, high


def _add_variables(highs, low, high, whole):
    added = np.arange(len(low), dtype=np.int32) + highs.getNumCol()
    highs.addVars(len(low), low, high)
    highs.changeColsIntegrality(len(low), added, whole.astype(np.uint8))
    return added


def _add_rows(highs, variables, matrix, least, most):
    rows = sparse.csr_array(matrix)
    indices = variables[rows.indices]
    highs.addRows(len(least), least, most, rows.nnz, rows.indptr[:-1], indices, rows.data)


def beside_the_loop(dataset, n_rows, cap):
    """A capped row counts at the cap, so where there is one the ratios are lower bounds."""
    pipeline, X_test = fitted(dataset, (32, 16), StandardScaler())
    explainer = suffice.Explainer(pipeline, dataset.X, n_threads=1)
    explainer.sufficient(X_test.iloc[[-1]])  # Loads the kernels.
    loop = DeletionLoop(pipeline, dataset.X)
    rows = [X_test.iloc[[position]] for position in range(n_rows)]
    ours = [common.timed(partial(explainer.sufficient, row)) for row in rows]
    theirs = [common.timed(partial(loop.reason, row, cap)) for row in rows]
    capped = sum(kept is None for _, kept in theirs)
    our_times, their_times = ([seconds for seconds, _ in runs] for runs in (ours, theirs))
    return {
        "dataset": dataset.name,
        "median ms": 1000 * statistics.median(our_times),
        "slowest ms": 1000 * max(our_times),
        "proved minimal": f"{sum(not reason.undecided for _, reason in ours)}/{n_rows}",
        "loop, median ms": 1000 * statistics.median(their_times),
        f"loop capped at {cap:g} s": f"{capped}/{n_rows}",
        "ratio of medians": statistics.median(their_times) / statistics.median(our_times),
        "ratio of totals": sum(their_times) / sum(our_times),
        "mean features": statistics.fmean(len(reason.features) for _, reason in ours),
    }


def near_images(dataset, n_rows):
    pipeline, X_test = fitted(dataset, (64, 32), MinMaxScaler())
    explainer = suffice.Explainer(pipeline, dataset.X, n_threads=1)
    explainer.sufficient(X_test.iloc[[-1]], epsilon=1.0, time_limit=1)  # Loads the kernels.
    for position in range(n_rows):
        ask = partial(explainer.sufficient, X_test.iloc[[position]], epsilon=EPSILON)
        seconds, reason = common.timed(ask)
        yield {
            "dataset": dataset.name,
            "test row": position,
            "seconds": seconds,
            "features": f"{len(reason.features)} of {dataset.X.shape[1]}",
            "undecided": len(reason.undecided),
            "minimality": reason.minimality,
        }


def main():
    parser = common.options(__doc__)
    parser.add_argument("--rows", type=int, default=7, help="test rows of each table")
    parser.add_argument("--images", type=int, default=6, help="test rows of each set of images")
    parser.add_argument("--cap", type=float, default=10, help="the loop's seconds for a row")
    arguments = parser.parse_args()
    tables, images = [], []
    for dataset in common.load(arguments, TABLES + IMAGES):
        if dataset.name in IMAGES:
            images += near_images(dataset, arguments.images)
        else:
            tables.append(beside_the_loop(dataset, arguments.rows, arguments.cap))
    for title, rows in (
        ("One sufficient reason, MLP of (32, 16) units", tables),
        (f"One sufficient reason at epsilon={EPSILON}, MLP of (64, 32) units", images),
    ):
        if rows:
            print(f"{title}\n")
            common.print_table(rows)


if __name__ == "__main__":
    main()
