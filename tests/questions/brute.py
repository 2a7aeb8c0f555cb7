"""Small problems, and their exact answers by trying every row and every set."""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import suffice

VALUES = {
    "age": [0, 1, 2, 3],
    "debt": [0.1, 0.7, 2.5, np.nan],
    "owner": [False, True],
    "region": [10, 30, 20],
    "years": [1, 2, 3],
}
GROUP = {"history": ["age", "years"]}


def frame(rows):
    table = pd.DataFrame(rows, columns=list(VALUES))
    return table.assign(region=pd.Categorical(table["region"], VALUES["region"]))


def subsets(names):
    return [frozenset(c) for k in range(len(names) + 1) for c in itertools.combinations(names, k)]


def minimal(sets):
    return {one for one in sets if not any(other < one for other in sets)}


@dataclass
class Problem:
    seed: int
    kind: str
    n_classes: int
    grouped: bool

    @cached_property
    def grid(self):
        """Every row of the domain."""
        rows = frame(list(itertools.product(*VALUES.values())))
        keep = (rows["age"] + rows["years"]) % 3 > 0 if self.grouped else slice(None)
        return rows[keep].reset_index(drop=True)

    @cached_property
    def model(self):
        rng = np.random.default_rng(self.seed)
        train = self.grid.sample(40, random_state=self.seed)
        labels = rng.choice(["no", "yes", "refer"][: self.n_classes], len(train))
        leaves = int(rng.integers(2, 12))
        if self.kind == "forest":
            model = RandomForestClassifier(4, max_leaf_nodes=leaves, random_state=self.seed)
        else:
            model = DecisionTreeClassifier(max_leaf_nodes=leaves, random_state=self.seed)
        return model.fit(train, labels)

    @cached_property
    def explainer(self):
        return suffice.Explainer(
            self.model.predict if self.kind == "function" else self.model,
            self.grid,
            domain={"age": (0, 3), "debt": VALUES["debt"], "years": (1, 3)},
            groups=GROUP if self.grouped else None,
        )

    @cached_property
    def labels(self):
        return self.model.predict(self.grid)

    @cached_property
    def codes(self):
        return self.grid.apply(lambda column: pd.factorize(column)[0])

    @property
    def features(self):
        return self.explainer.features

    def columns(self, features):
        return [column for name in features for column in GROUP.get(name, [name])]

    def agreeing(self, index, features):
        codes = self.codes[self.columns(features)].to_numpy()
        return (codes == codes[index]).all(axis=1)

    def suffices(self, index, features, target=None):
        labels = self.labels[self.agreeing(index, features)]
        return (labels == self.labels[index]).all() if target is None else (labels != target).all()

    def reasons(self, index, kind, target=None):
        """The subset-minimal ones. With no index, for the whole model."""
        everything = frozenset(self.features)

        def holds(features):
            fixed = features if kind == "sufficient" else everything - features
            if index is not None:
                return self.suffices(index, fixed, target) == (kind == "sufficient")
            keys = [self.codes[column] for column in self.columns(fixed)] or np.zeros(
                len(self.grid)
            )
            settled = pd.Series(self.labels).groupby(keys).nunique() == 1
            return settled.all() if kind == "sufficient" else not settled.any()

        return minimal([features for features in subsets(everything) if holds(features)])

    def index_of(self, row):
        """Where a row of the domain stands in the grid; it fails for any other row."""
        same = (self.grid == row) | (self.grid.isna() & pd.isna(row))
        (index,) = np.flatnonzero(same.all(axis=1))
        return index


problems = st.builds(
    Problem,
    seed=st.integers(0, 10_000),
    kind=st.sampled_from(["tree", "forest", "function"]),
    n_classes=st.integers(2, 3),
    grouped=st.booleans(),
)
indices = st.integers(0, 191)
kinds = st.sampled_from(["sufficient", "contrastive"])
methods = st.sampled_from(["shrink", "grow", "minimum"])
