"""Small fitted models on finite domains, and the truth about them by brute force."""

import itertools
import warnings
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    AdaBoostClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

VALUES = {
    "age": [0, 1, 2, 3],
    "debt": [0.5, 1.5, 2.5, np.nan],
    "home": ["own", "rent", "free"],
    "kids": [0, 1, 2],
}
TREES = {
    "tree": lambda seed: DecisionTreeClassifier(max_depth=5, random_state=seed),
    # Four full trees tie exactly and often.
    "tied forest": lambda seed: RandomForestClassifier(4, random_state=seed),
    "forest": lambda seed: RandomForestClassifier(3, max_depth=3, random_state=seed),
    "boosted": lambda seed: HistGradientBoostingClassifier(
        max_iter=4, min_samples_leaf=3, learning_rate=0.5
    ),
}
OTHERS = {
    "adaboost": lambda seed: AdaBoostClassifier(n_estimators=5, random_state=seed),
    "linear": lambda seed: LogisticRegression(),
    "network": lambda seed: MLPClassifier((5, 3), solver="lbfgs", max_iter=30, random_state=seed),
}
MODELS = (*TREES, *OTHERS)


class Case(NamedTuple):
    model: Any
    data: pd.DataFrame
    points: pd.DataFrame
    """Every row of the domain `VALUES`."""
    labels: np.ndarray

    def agreeing(self, row, names):
        cells = self.points[list(names)]
        own = row[list(names)]
        return ((cells == own) | (cells.isna() & own.isna())).all(axis=1).to_numpy()

    def holds(self, kind, names, row=None, target=None, within=True):
        """Whether some columns answer an exact question, among the points `within`."""
        kept = [name for name in VALUES if (name in names) == (kind == "sufficient")]
        within = np.broadcast_to(within, len(self.points))
        if row is None:
            keys = [np.zeros(len(self.points)), *(self.points[name] for name in kept)]
            mixed = (
                pd.Series(self.labels)[within]
                .groupby(keys[0][within] if not kept else [k[within] for k in keys], dropna=False)
                .nunique()
                > 1
            )
            return not mixed.any() if kind == "sufficient" else mixed.all()
        own = self.labels[self.agreeing(row, VALUES)][0]
        near = self.labels[self.agreeing(row, kept) & within]
        changes = (near != own if target is None else near == target).any()
        return changes == (kind == "contrastive")


@cache
def case(name, seed=0, n_classes=2):
    rng = np.random.default_rng(seed)
    points = pd.DataFrame(itertools.product(*VALUES.values()), columns=list(VALUES))
    data = points.sample(90, random_state=seed).reset_index(drop=True)
    score = data.age - data.debt.fillna(2) + (data.home == "own") - data.kids / 2
    target = pd.qcut(score + rng.normal(size=90), n_classes, labels=list("abc"[:n_classes]))
    numbers = "passthrough"
    if name in OTHERS:
        numbers = make_pipeline(SimpleImputer(), FunctionTransformer(np.log1p), StandardScaler())
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["home"]),
        (numbers, ["debt", "kids"]),
        remainder="passthrough",
    )
    with warnings.catch_warnings(action="ignore"):
        model = make_pipeline(encoder, (TREES | OTHERS)[name](seed)).fit(data, target.astype(str))
    return Case(model, data, points, model.predict(points))


def subsets(names):
    return [part for size in range(len(names) + 1) for part in itertools.combinations(names, size)]


def statuses(verdict):
    return {claim.name: claim.status for claim in verdict.claims}


def bare(reason, **changes):
    """A saved reason without its evidence, and with some fields changed."""
    evidence = ("ranked", "conditions", "witnesses", "counterfactual", "counterfactual_prediction")
    return reason.to_dict() | dict.fromkeys(evidence) | changes
