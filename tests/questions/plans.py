"""Models on a small grid, and the distances of its rows by brute force."""

import functools
import math
import warnings

import numpy as np
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from suffice import (
    Bands,
    Explainer,
)
from tests.small import cart, grid

GRID = grid(a=range(6), b=range(5), c=range(3), job=["x", "y", "z"])
SCORE = (
    GRID.a
    - 1.3 * GRID.b
    + GRID.c * (GRID.job == "y")
    + np.random.default_rng(0).normal(size=len(GRID))
)


def spread(values):
    away = (values - values.median()).abs()
    return 4 * (away.median() or away[away > 0].median())


def encoded(estimator, target):
    encoder = make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough")
    return make_pipeline(encoder, estimator).fit(GRID, target)


NAMES = ["tree", "forest", "bands", "linear", "network"]


@functools.cache
def fitted(name):
    """A model, its labels for the grid, and its explainer."""
    estimator = {
        "tree": DecisionTreeClassifier(max_depth=5, random_state=0),
        "forest": RandomForestClassifier(5, max_depth=4, random_state=0),
        "bands": RandomForestRegressor(3, max_depth=3, random_state=0),
        "linear": LogisticRegression(),
        "network": MLPClassifier((3,), solver="lbfgs", random_state=0),
    }[name]
    with warnings.catch_warnings(action="ignore"):
        model = (
            Bands(encoded(estimator, SCORE), [-1, 2])
            if name == "bands"
            else encoded(estimator, SCORE > 1)
        )
    return model, model.predict(GRID), Explainer(model, GRID)


def distances(row, effort=None, exclude=(), increase=(), decrease=(), bounds=None, size=None):
    """Of each row of the grid, by brute force; infinite where a plan may not go."""
    changed, effort = row != GRID, effort or {}
    far = changed.job * effort.get("job", 1.0)
    for name in "abc":
        far += (GRID[name] - row[name]).abs() * effort.get(name, 1 / spread(GRID[name]))
    barred = changed[list(exclude)].any(axis=1) | (changed.sum(axis=1) > (size or 9))
    for name in (*increase, *decrease):
        barred |= (GRID[name] - row[name]) * (1 if name in increase else -1) < 0
    for name, (low, high) in (bounds or {}).items():
        barred |= changed[name] & ~GRID[name].between(low, high)
    return far.mask(barred, math.inf)


OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "effort": st.dictionaries(st.sampled_from(list(GRID)), st.sampled_from([0, 0.1, 3])),
        "exclude": st.lists(st.sampled_from(list(GRID)), max_size=3, unique=True),
        "increase": st.just(["b"]),
        "decrease": st.just(["a"]),
        "bounds": st.sampled_from([{"a": (2, 3)}, {"b": (0, 1)}]),
        "size": st.integers(1, 2),
    },
)
ROWS = st.integers(0, len(GRID) - 1)


def loans():
    data = grid(bill=np.arange(0, 10_001, 400.0), age=range(20, 60, 5), owner=[False, True])
    model = cart(data, np.where((data.bill > 4200) & (data.age < 40), "decline", "accept"))
    return model, data, {"bill": 9000.0, "age": 25, "owner": True}
