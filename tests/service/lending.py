"""A lender's model with one of everything, and with names that would be markup if they could."""

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import suffice

MARKUP = "<img src=x onerror=\"document.title='run'\">"
HOME = f"home &={MARKUP}"

_rng, _COUNT = np.random.default_rng(0), 600
DATA = pd.DataFrame(
    {
        "id": [f"A{number}{MARKUP * (number == 1)}" for number in range(_COUNT)],
        "income": np.where(_rng.random(_COUNT) < 0.1, np.nan, _rng.integers(10, 90, _COUNT) * 1e3),
        "rate": _rng.random(_COUNT).astype(np.float32),
        "limit": _rng.integers(50, 100, _COUNT),
        "bill": _rng.integers(0, 50, _COUNT),
        HOME: _rng.choice(["own", "rent", MARKUP, "", "7"], _COUNT),
        "__proto__": _rng.random(_COUNT) < 0.5,
        "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(_rng.integers(0, 300, _COUNT), "D"),
        "town": [f"town {number}" for number in _rng.integers(0, 70, _COUNT)],
    }
).join(pd.get_dummies(_rng.choice(["north", "south", "west"], _COUNT), dtype=int))
DATA["usage"] = DATA.bill / DATA.limit
RISK = (
    3 * (DATA.income.fillna(0) < 40_000)
    + 2 * (DATA.usage > 0.4)
    + (DATA[HOME] != "own")
    + (DATA.opened > "2020-06-01")
    + (DATA.rate > 0.6)
    + DATA.north
)


def _days(table):
    return (table - pd.Timestamp("2020-01-01")) / pd.Timedelta(days=1)


def _fitted(estimator, target):
    columns = make_column_transformer(
        ("drop", ["id"]),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), [HOME, "town"]),
        (suffice.columnwise(FunctionTransformer(_days)), ["opened"]),
        remainder="passthrough",
    )
    return make_pipeline(columns, estimator).fit(DATA, target)


_TREE = {"max_depth": 5, "min_samples_leaf": 5, "random_state": 0}
LENDER = suffice.Bands(
    _fitted(DecisionTreeClassifier(**_TREE), RISK > 5), [0.4], labels=["accept", "decline"]
)
GRADES = _fitted(
    DecisionTreeClassifier(**_TREE), np.array(["A", "B", MARKUP])[RISK.clip(0, 8) // 3]
)
TARIFF = _fitted(DecisionTreeRegressor(**_TREE), 100.0 + 50 * RISK)


def explainer_of(model):
    return suffice.Explainer(
        model,
        DATA,
        groups={"region": ["north", "south", "west"]},
        derived={"usage": "bill / limit"},
        constraints=["bill <= limit"],
        feature_titles={"rate": f"rate {MARKUP}"},
    )


def retyped(at, typed):
    """A row of the data as a table, with the page's texts read by pandas alone."""
    row = DATA.iloc[[at]].copy()
    for name, text in dict(typed).items():
        value = {"": None, "True": True, "False": False}.get(text, text)
        if name == HOME and text:
            value = next(x for x in DATA[HOME] if text in (x, f"'{x}'", repr(x)))
        row[name] = pd.Series([value], row.index).astype(
            float if name == "bill" else DATA[name].dtype
        )
    return row.assign(usage=row.bill / row.limit)
