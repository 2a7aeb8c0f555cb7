"""The definitions, spelled out over every row, and small fitted models to try them on."""

import itertools
from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

MODELS = ("tree", "forest", "black box")
DISTRIBUTIONS = ("independent", "uniform", "empirical", "marginal")
KINDS = ("sufficient", "contrastive")


def cube(size):
    rows = itertools.product([False, True], repeat=size)
    return pd.DataFrame(rows, columns=[f"x{i + 1}" for i in range(size)])


def subsets(names):
    sizes = range(len(names) + 1)
    return [frozenset(part) for size in sizes for part in itertools.combinations(names, size)]


@cache
def fitted(seed, form, missing=False):
    """A model on four skewed, dependent columns with up to three classes, and its data."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({name: rng.binomial(2, rng.uniform(0.2, 0.7), 30) for name in "abcd"})
    X["d"] = np.where(rng.random(30) < 0.6, X["a"], X["d"])
    y = (X["a"] * X["b"] + X["c"] + (rng.random(30) < 0.2)) % (2 + seed % 2)
    if missing:
        X["b"] = X["b"].where(rng.random(30) < 0.8)
    if form == "tree":
        return DecisionTreeClassifier(max_leaf_nodes=3 + seed % 9, random_state=0).fit(X, y), X
    forest = RandomForestClassifier(4, max_depth=4, random_state=0).fit(X, y)
    return (forest if form == "forest" else lambda rows: forest.predict(rows)), X


class Truth:
    """Values by definition. Rows are tuples, with None for a missing value."""

    def __init__(self, model, X, distribution, groups=None, row=None, target=None):
        self.distribution, self.target = distribution, target
        grouped = {name for names in (groups or {}).values() for name in names}
        named = {name: [name] for name in X if name not in grouped} | (groups or {})
        self.columns = {name: [X.columns.get_loc(c) for c in cs] for name, cs in named.items()}
        self.features = list(named)
        self.data = [_plain(cells) for cells in X.to_numpy(float)]
        self.row = None if row is None else _plain(row.to_numpy(float))
        known = self.data + [self.row] * (row is not None)
        grid = list(itertools.product(*map(set, zip(*known, strict=True))))
        table = pd.DataFrame(np.array(grid, float), columns=X.columns)
        self.label = dict(zip(grid, getattr(model, "predict", model)(table), strict=True))
        self.donors = Counter(self.data)
        if distribution in ("independent", "uniform"):
            self.donors = Counter({z: self._weight(z) for z in grid})
        self.risk = cache(self._risk)

    def value(self, features, kind):
        everything = frozenset(self.features)
        if kind == "sufficient":
            return 1 - self.risk(frozenset(features))
        return max(0.0, self.risk(everything - set(features)) - self.risk(everything))

    def _weight(self, z):
        weight = 1.0
        for columns in self.columns.values():
            count = sum(all(x[c] == z[c] for c in columns) for x in self.data)
            weight *= count if self.distribution == "independent" else count > 0
        return weight

    def _risk(self, kept):
        fixed = {column for name in kept for column in self.columns[name]}
        rows = +self.donors if self.row is None else Counter([self.row])
        return sum(w * self._risk_of(x, fixed) for x, w in rows.items()) / rows.total()

    def _risk_of(self, x, fixed):
        if self.distribution == "empirical":
            pool = self.data + [x] * (x not in self.data)
            redrawn = [(z, 1) for z in pool if all(z[c] == x[c] for c in fixed)]
        else:
            redrawn = [
                (tuple([x[c] if c in fixed else cell for c, cell in enumerate(z)]), weight)
                for z, weight in self.donors.items()
            ]
        if self.target is None:
            changed = sum(w for z, w in redrawn if self.label[z] != self.label[x])
        else:
            changed = sum(w for z, w in redrawn if self.label[z] == self.target)
        return changed / sum(weight for _, weight in redrawn)


def _plain(cells):
    return tuple(None if np.isnan(cell) else float(cell) for cell in cells)
