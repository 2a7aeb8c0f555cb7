"""Small fitted models whose score is cut into bands, with the band of every row."""

import itertools
import warnings
from functools import cache

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

from suffice import Bands, Explainer
from tests.checker.cases import VALUES, Case, case

REGRESSORS = {
    "regression tree": lambda: DecisionTreeRegressor(max_depth=4, random_state=0),
    "regression forest": lambda: RandomForestRegressor(4, max_depth=3, random_state=0),
    "regression booster": lambda: GradientBoostingRegressor(n_estimators=5, random_state=0),
    "ridge": Ridge,
    "regression network": lambda: MLPRegressor(
        hidden_layer_sizes=(4,), solver="lbfgs", max_iter=20, random_state=0
    ),
}
SMOOTH = ("linear", "network", "ridge", "regression network")
VARIANTS = {
    "tree": 2,
    "tied forest": 3,
    "boosted": 4,
    "linear": 6,
    "network": 5,
    "regression tree": 1,
    "regression forest": 5,
    "regression booster": 7,
    "ridge": 7,
    "regression network": 2,
}
"""Each number sets a case's cuts, and its class or its unit."""
TREES = [name for name in VARIANTS if name not in SMOOTH]


@cache
def regressor(name, unit):
    data = case("tree").data
    target = data.age - data.debt.fillna(2) + (data.home == "own") * data.kids
    encoder = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["home"]), remainder=SimpleImputer()
    )
    with warnings.catch_warnings(action="ignore"):
        return make_pipeline(encoder, REGRESSORS[name]()).fit(data, target * unit)


@cache
def banded(name):
    """The case, and its explainer."""
    variant = VARIANTS[name]
    rng, data = np.random.default_rng(variant), case("tree").data
    points = pd.DataFrame(itertools.product(*VALUES.values()), columns=list(VALUES))
    if name in REGRESSORS:
        model, of = regressor(name, (1.0, 1e12, 1e-7)[variant % 3]), None
    else:
        model, of = case(name).model, "ab"[variant % 2]
    scores = np.unique(Bands(model, [0.5], of=of).scores(points))
    gaps = np.flatnonzero(np.diff(scores) > 1e-2 * np.ptp(scores))
    between = (scores[gaps] + scores[gaps + 1]) / 2
    # Trees are exact even on a cut. Cuts beyond every score leave empty bands.
    places = between if name in SMOOTH else np.append(between, scores)
    cuts = rng.choice(places, min(len(places), 1 + variant % 4), replace=False)
    beyond = 2 * np.abs(scores).max() + (of is not None)
    cuts = np.unique([*cuts, *[-beyond, 1e6 * beyond] * (variant > 3)])
    bands = Bands(model, cuts, of=of)
    explainer = Explainer(bands, data, domain=VALUES, distribution="uniform")
    return Case(bands, data, points, bands.predict(points)), explainer
