"""Fitted models with one score, on a grid that is small enough to score in full."""

import functools
import warnings
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
from lightgbm import LGBMRegressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

from suffice import Bands, Explainer, Product
from suffice.checker.claims import versus
from suffice.checker.exact import gaps as checked_gaps
from suffice.checker.exact import scores
from suffice.engines import gaps, ranges
from suffice.engines.ascent import Trials
from suffice.questions.checks import versus as comparing
from tests.small import grid

VALUES = {"a": range(6), "b": range(4), "x": [-0.5, 0.25, 1.5, np.nan], "kind": list("pqr")}
ROWS = grid(**VALUES).astype({"kind": "category", "x": "float32"})
DOMAIN = {"a": (0, 5), "b": (0, 3), "x": VALUES["x"]}
CODES = ROWS.apply(lambda column: column.factorize()[0]).astype(int)
SETTINGS = {
    "free": {},
    "order": {"constraints": ["b <= a + 1", "kind != 'p' or a < 4"]},
    "group": {"groups": {"b": ["b", "kind"]}},
}
TREES = ["xgboost", "bands", "poisson", "forest", "isotonic"]
OTHERS = ["logistic", "glm", "network", "product", "function"]


def _encoded(model):
    steps = (OneHotEncoder(), ["kind"]), (SimpleImputer(), ["a", "b", "x"])
    return make_pipeline(make_column_transformer(*steps), model)


@functools.cache
def fitted(name, seed):
    noise = np.random.default_rng(seed).normal(size=len(ROWS))
    risk = (ROWS.a - 2.5) * (ROWS.b - 1) / 3 + ROWS.x.fillna(-1) + (ROWS.kind == "q") + noise
    boosted = XGBClassifier(
        n_estimators=7, max_depth=3, learning_rate=0.8, enable_categorical=True, n_jobs=1
    )
    poisson = LGBMRegressor(
        objective="poisson", n_estimators=6, num_leaves=6, learning_rate=0.5, n_jobs=1, verbose=-1
    )
    if name in ("bands", "function"):
        inner = fitted("xgboost", seed)
        cut = inner if name == "bands" else lambda rows: inner.predict_proba(rows)[:, 1]
        return Bands(cut, [0.3, 0.7], ["low", "middle", "high"])
    if name == "product":
        return Product([fitted("poisson", seed), fitted("xgboost", seed)])
    model = {
        "xgboost": boosted,
        "poisson": poisson,
        "forest": _encoded(RandomForestClassifier(4, max_depth=3, random_state=seed)),
        "isotonic": CalibratedClassifierCV(boosted, method="isotonic", cv=2, ensemble=False),
        "logistic": _encoded(LogisticRegression()),
        "glm": _encoded(PoissonRegressor(alpha=0.1)),
        "network": _encoded(MLPClassifier((4,), solver="lbfgs", max_iter=30, random_state=seed)),
    }[name]
    with warnings.catch_warnings(action="ignore"):
        return model.fit(ROWS, np.exp(risk / 2) if name in ("poisson", "glm") else risk > 0.5)


def scores_of(model, rows):
    if isinstance(model, Bands):
        return model.scores(rows)
    is_classifier = hasattr(model, "classes_")
    return (model.predict_proba(rows)[:, 1] if is_classifier else model.predict(rows)).astype(float)


class Scored:
    """`rows` are all that can occur, with the model's own `scores` and `labels`."""

    def __init__(self, name, setting, seed):
        options, rows = SETTINGS[setting], ROWS
        for constraint in options.get("constraints", ()):
            rows = rows.query(constraint)
        if "groups" in options:
            rows = rows[(rows.b + CODES.kind) % 3 > 0]
        self.name, self.model, self.codes = name, fitted(name, seed), CODES.loc[rows.index]
        self.rows, self.codes = rows.reset_index(drop=True), self.codes.reset_index(drop=True)
        self.explainer = Explainer(self.model, self.rows, domain=DOMAIN, n_threads=1, **options)
        self.scores, self.labels = scores_of(self.model, self.rows), self.model.predict(self.rows)
        self.columns = {name: [name] for name in self.explainer.features}
        self.columns |= options.get("groups", {})
        self.decides = name not in ("poisson", "glm", "product")

    def others(self, features):
        """The codes of all the other columns."""
        return self.codes.drop(columns=[c for name in features for c in self.columns[name]])


scored = functools.cache(Scored)


@contextmanager
def nothing_enumerated():
    """So that the searches and the programs, which large domains need, do the work."""
    limits = [(ranges, "_FEW_ROWS"), (gaps, "_FEW_ROWS"), (comparing, "_FEW_ROWS")]
    limits += [(module, "FEW_ROWS") for module in (scores, checked_gaps, versus)]
    with ExitStack() as stack:
        for module, name in limits:
            stack.enter_context(mock.patch.object(module, name, 0))
        # Local search alone would find every worst case on so small a grid.
        stack.enter_context(mock.patch.object(Trials, "ascend", lambda _, merit, row, *rest: row))
        stack.enter_context(mock.patch("suffice.questions.checks.gaps.STARTS", 8))
        stack.enter_context(mock.patch.object(comparing, "STARTS", 8))
        yield
