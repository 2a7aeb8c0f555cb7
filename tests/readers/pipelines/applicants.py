"""A small table, and comparisons of what was read with the real steps."""

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import suffice
from tests.readers.pipelines.cases import Case

CORES = {
    "forest": lambda: RandomForestClassifier(3, max_depth=4, random_state=0),
    "logistic": LogisticRegression,
}


def applicants(gaps=False, n=200):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "job": rng.choice(list("abcd"), n, p=[0.15, 0.2, 0.3, 0.35]),
            "home": pd.Categorical(rng.choice(["own", "rent"], n)),
            "debt": rng.random(n),
            "kids": rng.integers(4, size=n),
        }
    )
    y = ((X.job < "c") / 2 + X.debt + X.kids / 4 + 2 * rng.random(n) > 2).astype(int)
    if gaps:
        X.loc[5::9, "job"] = X.loc[7::11, "debt"] = np.nan
    return X, y


def assert_same_outputs(step, X, unseen=None):
    """To the last bit: at every break that was found and beside it, and far from the data."""
    read = Case.of(step, X, unseen)
    rows = read.probes(np.random.default_rng(0), n=400)
    ours = np.column_stack([x.apply(rows[:, x.column]) for x in read.transforms])
    np.testing.assert_array_equal(ours, read.dense(rows))


def assert_exact(model, X, **others):
    """On the data, on `others`, and on each side of where `predict` changes along a number."""
    explainer = suffice.Explainer(model, X)
    assert explainer.form != "black box"
    tables = [X, *(X.assign(**{name: value}) for name in others for value in others[name])]
    tables += [X.assign(kids=kids) for kids in range(-1, 6)]
    rows = pd.concat([*tables, *_at_changes(model, X[:20])], ignore_index=True)
    np.testing.assert_array_equal(explainer.predict(rows), model.predict(rows))
    reason = explainer.sufficient(X.iloc[0])
    assert (model.predict(reason.witnesses) != reason.prediction).all()


def _at_changes(model, X, ways=256):
    """The rows with their debt just below, and just above, a value where the class changes."""
    low, high, each = np.full(len(X), -0.5), np.full(len(X), 1.5), np.arange(len(X))
    repeated = X.iloc[np.tile(each, ways + 1)].reset_index(drop=True)
    for _ in range(7):
        debts = np.linspace(low, high, ways + 1)
        classes = model.predict(repeated.assign(debt=debts.ravel())).reshape(debts.shape)
        last = (classes[:-1] == classes[0]).cumprod(axis=0).sum(axis=0) - 1
        low, high = debts[last, each], debts[last + 1, each]
    return X.assign(debt=low), X.assign(debt=high)
