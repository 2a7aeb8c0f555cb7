"""Steps that are read through their own `transform`."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import suffice

pytestmark = pytest.mark.filterwarnings("error::suffice.SufficeWarning")


@pytest.mark.parametrize("core", [RandomForestClassifier(5, random_state=0), LogisticRegression()])
def test_weights_of_evidence(core):
    encoders = pytest.importorskip("category_encoders")
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"job": rng.choice(list("abcd"), 200), "debt": rng.random(200)})
    X["home"], X["kids"] = (
        pd.Categorical(rng.choice(["own", "rent"], 200)),
        rng.integers(4, size=200),
    )
    y = (X.job < "c") + X.debt + X.kids / 4 + rng.random(200) > 2
    model = make_pipeline(encoders.WOEEncoder(cols=["job", "home", "kids"]), core).fit(X, y)
    explainer = suffice.Explainer(model, X)
    assert explainer.form != "black box"
    rows = X.assign(job=rng.choice(["a", "d", "new", None], 200), kids=rng.integers(-2, 7, 200))
    assert (explainer.predict(rows) == model.predict(rows)).all()
