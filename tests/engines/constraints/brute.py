"""Fitted models on a small grid, of which pandas tells the rows that can occur."""

import functools
import itertools
import os
import warnings

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import suffice

VALUES = {
    "a": [-2, -1, 0, 1, 2, 3],
    "b": [0, 1, 2, 3, 4],
    "x": [-0.5, 0.1, 0.2, 1.5, np.nan],
    "kind": ["p", "q", "r"],
    "idle": [0, 1],
}
NAMES = list(VALUES)
SUBSETS = [frozenset(s) for n in range(6) for s in itertools.combinations(NAMES, n)]
SETTINGS = {
    "order": {"constraints": ["a <= b", "x != x or x + 1 < b + 0.2", "idle == 1 or b > 1"]},
    "logic": {
        "constraints": [
            "kind != 'p' or not (a > 0 and x < 1)",
            "a + idle != b",
            "kind in ['p', 'q'] or a + 2 * idle == b - 1",
        ]
    },
    "ratio": {"derived": {"u": "a / b"}, "constraints": ["u <= 1.5", "idle <= b"]},
    "chain": {"derived": {"u": "(v - idle) * x", "v": "a - b"}},
    "group": {"constraints": ["a - b <= idle"], "groups": {"b": ["b", "kind"]}},
}
FORMS = ["tree", "forest", "xgboost", "function"]
SMOOTH = ["linear", "network"]


def with_derived(table, derived):
    """A division by zero gives 0, as in much real data."""
    for name, formula in reversed(derived.items()):
        values = table.eval(formula)
        table = table.assign(
            **{name: values.where(table.b != 0, 0.0) if "/" in formula else values}
        )
    return table


def fitted(form, table, labels, seed):
    model = {
        "tree": DecisionTreeClassifier(max_depth=5, random_state=seed),
        "xgboost": XGBClassifier(n_estimators=6, max_depth=3, learning_rate=0.7, n_jobs=1),
        "linear": LogisticRegression(),
        "network": MLPClassifier((4,), solver="lbfgs", alpha=0.1, max_iter=40, random_state=seed),
    }.get(form, RandomForestClassifier(3, max_depth=4, random_state=seed))
    numbers = [name for name in table if name not in ("kind", "idle")]
    encoder, scaler = OrdinalEncoder(), "passthrough"
    if form in SMOOTH:
        encoder, scaler = OneHotEncoder(), make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer((encoder, ["kind"]), (scaler, numbers))
    with warnings.catch_warnings(action="ignore"):
        return make_pipeline(columns, model).fit(table, labels)


class World:
    """`rows` are all that can occur, and `labels` are the model's own for them."""

    def __init__(self, form, setting, seed):
        self.form, options, self.rng = form, SETTINGS[setting], np.random.default_rng(seed)
        grid = pd.DataFrame(itertools.product(*VALUES.values()), columns=NAMES)
        rows = with_derived(grid, options.get("derived", {}))
        for constraint in options.get("constraints", ()):
            rows = rows.query(constraint)
        if "groups" in options:
            rows = rows[(rows.b + rows.kind.map(ord)) % 3 > 0]
        self.rows = rows = rows.reset_index(drop=True)
        score = rows.a - 0.7 * rows.b + rows.x.fillna(-1) + (rows.kind == "q") * 1.5
        score += 2 * rows.get("u", rows.a * 0).fillna(0) + self.rng.normal(0, 0.7, len(rows))
        self.model = fitted(form, rows, np.digitize(score, score.quantile([0.45, 0.8])), seed)
        self.labels = self.model.predict(rows)
        model = (lambda table: self.model.predict(table)) if form == "function" else self.model
        self.explained = model
        domain = {name: values for name, values in VALUES.items() if name != "kind"}
        with warnings.catch_warnings(action="ignore"):
            self.explainer = suffice.Explainer(model, rows, domain=domain, **options)
        if form != "function":
            assert self.explainer.form == (form if form in SMOOTH else "trees")
        self.columns = {name: [name] for name in self.explainer.features} | options.get(
            "groups", {}
        )
        self.subsets = [s for s in SUBSETS if s <= set(self.columns)]
        self.codes = rows[NAMES].apply(lambda column: pd.factorize(column)[0])

    def some(self, count):
        return self.rng.choice(len(self.rows), count, replace=False).tolist()

    def agreeing(self, at, features):
        codes = self.codes[[column for name in features for column in self.columns[name]]]
        return (codes == codes.iloc[at]).all(axis=1).to_numpy()

    def meeting(self, conditions):
        inside = np.ones(len(self.rows), dtype=bool)
        for condition in conditions:
            cells = self.rows[list(condition.columns)].itertuples(index=False, name=None)
            inside &= [condition.holds(c if len(c) > 1 else c[0]) for c in cells]
        return inside

    def is_sufficient(self, at, features):
        return (self.labels[self.agreeing(at, features)] == self.labels[at]).all()

    def minimal(self, kind, at=None):
        """The minimal reasons of a row, or of all."""

        def holds(features):
            fixed = features if kind == "sufficient" else set(self.columns) - features
            if at is not None:
                return self.is_sufficient(at, fixed) == (kind == "sufficient")
            keys = [self.codes[c] for name in fixed for c in self.columns[name]]
            classes = pd.Series(self.labels).groupby(keys or [self.codes.a * 0]).nunique()
            return ((classes == 1) == (kind == "sufficient")).all()

        found = [features for features in self.subsets if holds(features)]
        return {one for one in found if not any(other < one for other in found)}

    def position(self, row):
        """Of a one-row table, which must be a row that can occur, derived columns and all."""
        (at,) = self.rows.reset_index().merge(row[list(self.rows)])["index"]
        return at


_fitted_world = functools.cache(World)


def world_of(form, setting, seed):
    """Its draws do not depend on the tests that ran before."""
    world = _fitted_world(form, setting, seed)
    world.rng = np.random.default_rng([seed, *os.environ.get("PYTEST_CURRENT_TEST", "").encode()])
    return world
