"""Small fitted models made of models, with every row of a grid put to their own `predict`."""

from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, StackingClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer
from xgboost import XGBClassifier

from suffice import Bands, Explainer, Mean, Product
from suffice.models.composite import Composite
from suffice.schema.valueset import ValueSet

VALUES = {
    "age": [0, 1, 2, 3, 4, 5, 6],
    "debt": [0.0, 0.5, 1.5, np.nan],
    "rate": [0, 1, 2, 3, 4],
    "home": [0, 1, 2],
    "years": [1, 2, 3],
}
GRID = pd.DataFrame(list(product(*VALUES.values())), columns=list(VALUES))
DATA = GRID.sample(400, random_state=0).reset_index(drop=True)
_noise = np.random.default_rng(0).normal(size=len(DATA))
SIGNAL = (
    0.3 * (DATA.age - 3) ** 2 - DATA.debt.fillna(1) + 0.5 * DATA.rate * (DATA.home != 1) + _noise
) + 0.3 * DATA.years
TWO, THREE, AMOUNT = SIGNAL > 2.5, pd.qcut(SIGNAL, 3, labels=False), np.exp(SIGNAL / 3)


def booster(kind=LGBMClassifier, **options):
    return kind(n_estimators=6, num_leaves=5, learning_rate=0.4, verbose=-1, **options)


def linear(kind=LogisticRegression, age="passthrough"):
    steps = (age, ["age"]), (OneHotEncoder(), ["home"]), (SimpleImputer(), ["debt", "rate"])
    return make_pipeline(make_column_transformer(*steps), kind())


def spline(knots):
    return SplineTransformer(n_knots=knots, degree=2)


def members():
    return [
        ("lightgbm", booster()),
        ("xgboost", XGBClassifier(n_estimators=4, max_depth=3)),
        ("forest", RandomForestClassifier(3, max_depth=4, random_state=0)),
        ("logistic", linear()),
    ]


def frequency(objective="poisson"):
    return booster(LGBMRegressor, objective=objective).fit(DATA, AMOUNT)


def severity(objective="gamma", shift=0):
    return booster(LGBMRegressor, objective=objective).fit(DATA, AMOUNT[::-1] + DATA.rate - shift)


def on_scores(model, *ranks, of=None):
    """With cuts on the very scores that rows of the grid have, at these shares of the way up."""
    scores = np.sort(Bands(model, 0, of=of).scores(GRID))
    return Bands(model, np.unique([scores[int(rank * len(scores))] for rank in ranks]), of=of)


MODELS = {
    "folds": lambda: on_scores(CalibratedClassifierCV(booster(), cv=3).fit(DATA, TWO), 0.4),
    "isotonic folds": lambda: Bands(
        CalibratedClassifierCV(booster(), cv=3, method="isotonic").fit(DATA, TWO), [0.21, 0.7]
    ),
    "linear folds": lambda: on_scores(CalibratedClassifierCV(linear(), cv=3).fit(DATA, TWO), 0.6),
    "vote": lambda: VotingClassifier(members(), voting="soft", weights=[2, 1, 1, 3]).fit(DATA, TWO),
    "vote of three": lambda: VotingClassifier(members(), voting="soft").fit(DATA, THREE),
    "stack": lambda: on_scores(StackingClassifier(members(), cv=2).fit(DATA, TWO), 0.3, 0.7),
    "softmax": lambda: on_scores(booster().fit(DATA, THREE), 0.5, of=1),
    "against the rest": lambda: Bands(OneVsRestClassifier(booster()).fit(DATA, THREE), 0.3, of=1),
    "log links": lambda: on_scores(Product([frequency(), severity()]), 0.3, 0.8),
    "exposure": lambda: on_scores(Product([frequency(), severity(), "years"]), 0.5),
    "any sign": lambda: on_scores(Product([frequency("l2"), severity("l2", shift=4)]), 0.2, 0.7),
    "splines": lambda: on_scores(
        Mean(
            [frequency(), *(linear(PoissonRegressor, spline(n)).fit(DATA, AMOUNT) for n in (2, 3))]
        ),
        0.5,
    ),
}


def named(*names):
    """Test cases for these models. All but three of them are slow."""
    quick = ("folds", "log links", "splines")
    cases = [pytest.param(x, marks=[] if x in quick else pytest.mark.slow) for x in names]
    return pytest.mark.parametrize("name", cases)


class World(NamedTuple):
    explainer: Explainer
    rows: np.ndarray
    labels: np.ndarray

    @property
    def context(self):
        return self.explainer._context

    @property
    def oracle(self):
        return self.context.engine.box_oracle(self.context.domain, None)

    def inside(self, box):
        return np.all([values.has_each(at) for values, at in zip(box, self.rows.T, strict=True)], 0)


@cache
def model_of(name):
    return MODELS[name]()


@cache
def world_of(name):
    explainer = Explainer(model_of(name), DATA, domain=VALUES, n_threads=1)
    context = explainer._context
    assert isinstance(context.form, Composite)
    rows = GRID.to_numpy(np.float64)
    return World(explainer, rows, context.black_box.predict(rows))


def random_box(rng):
    """Each column has all its values, one, or a few."""
    box = []
    for name, values in VALUES.items():
        some = rng.choice(values, rng.choice([1, 2, len(values), len(values)]), replace=False)
        spans = [(value - 0.5, value + 0.5) for value in some]
        box.append(ValueSet.of(some) if name == "debt" else ValueSet.joining(spans))
    return tuple(box)
