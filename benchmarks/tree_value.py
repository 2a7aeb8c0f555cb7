"""The global value of a full CART tree, beside vectorised NumPy over one class's leaf pairs."""

import statistics

import numpy as np
from sklearn.tree import DecisionTreeClassifier

import suffice
from benchmarks.common import load, options, print_table, timed


class LeafPairs:
    """v = 1 - 2p + 2Q over the class with fewer leaves. Each leaf is a box of quantiles."""

    def __init__(self, model, X):
        tree, ordered = model.tree_, np.sort(X.to_numpy(np.float32), axis=0)
        low, high = np.zeros((2, tree.node_count, X.shape[1]))
        high[0] = 1
        for node in np.flatnonzero(tree.children_left >= 0):
            left, right = tree.children_left[node], tree.children_right[node]
            column = tree.feature[node]
            share = np.mean(ordered[:, column] <= tree.threshold[node])
            low[[left, right]], high[[left, right]] = low[node], high[node]
            high[left, column] = low[right, column] = share
        labels = np.where(tree.children_left < 0, tree.value[:, 0].argmax(axis=1), -1)
        fewer = min((labels == 0, labels == 1), key=np.sum)
        self.low, self.high = low[fewer].T.copy(), high[fewer].T.copy()

    def value(self, kept):
        lengths = self.high - self.low
        free = np.delete(lengths, kept, axis=0).prod(axis=0)
        pairs = np.ones((len(free), len(free)))
        for column in kept:
            overlap = np.minimum.outer(self.high[column], self.high[column])
            overlap -= np.maximum.outer(self.low[column], self.low[column])
            pairs *= np.maximum(overlap, 0, out=overlap)
        return 1 - 2 * lengths.prod(axis=0).sum() + 2 * free @ pairs @ free


def measure(data):
    X, y = data.numeric().X, data.y == data.y.mode()[0]
    model = DecisionTreeClassifier(random_state=0).fit(X, y)
    explainer, pairs = suffice.Explainer(model, X, n_threads=1), LeafPairs(model, X)
    explainer.value([])
    rng, width = np.random.default_rng(0), X.shape[1]
    rows = []
    for size in sorted({max(1, round(width * share)) for share in (0.15, 0.35, 0.5, 0.65, 0.85)}):
        ours, theirs = [], []
        for kept in (rng.choice(width, size, replace=False) for _ in range(8)):
            seconds, value = timed(lambda kept=kept: explainer.value(X.columns[kept]), 3)
            baseline, expected = timed(lambda kept=kept: pairs.value(kept), 3)
            assert abs(float(value) - expected) < 1e-9
            ours.append(seconds)
            theirs.append(baseline)
        rows.append(_row(data.name, model, size, statistics.mean(ours), statistics.mean(theirs)))
    means = (statistics.mean(row[key] for row in rows) / 1e3 for key in ("ours, ms", "NumPy, ms"))
    return [*rows, _row(data.name, model, "mean", *means)]


def _row(name, model, size, ours, theirs):
    return {
        "data": name,
        "leaves": int(model.get_n_leaves()),
        "features kept": size,
        "ours, ms": ours * 1e3,
        "NumPy, ms": theirs * 1e3,
        "ratio": theirs / ours,
    }


if __name__ == "__main__":
    for dataset in load(options(__doc__).parse_args(), ["adult"]):
        print_table(measure(dataset))
