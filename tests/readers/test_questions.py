"""Every way of voting, from the reader through to an answer that the library confirms."""

import itertools

import numpy as np
import pytest
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier, VotingClassifier
from sklearn.model_selection import FixedThresholdClassifier

import suffice
from tests.readers.fitting import cat, lgb, xgb

EVERY_ROW = np.array(list(itertools.product(range(3), repeat=4)))
DOMAIN = {f"x{column}": (0, 2) for column in range(4)}


def forests():
    members = [(str(size), RandomForestClassifier(size, random_state=0)) for size in (10, 30)]
    return VotingClassifier(members, voting="soft", weights=[0.1, 0.3])


def scaled(model):
    model.set_scale_and_bias(0.7, [0.1, -0.2, 0.0])
    return model


MODELS = {
    "staged": lambda X, y: forests().fit(X, y % 2),
    "staged, cut": lambda X, y: FixedThresholdClassifier(forests(), pos_label=0).fit(X, y % 2),
    "staged, biased": lambda X, y: scaled(cat().fit(X, y)),
    "float32 softmax": lambda X, y: xgb().fit(X, y),
    "averaged": lambda X, y: lgb(boosting_type="rf", subsample=0.6, subsample_freq=1).fit(X, y),
    "weighted labels": lambda X, y: AdaBoostClassifier(n_estimators=8).fit(X, y),
    "never cut": lambda X, y: FixedThresholdClassifier(xgb(), threshold=2.0).fit(X, y % 2),
}


@pytest.mark.parametrize("name", MODELS)
def test_reasons_and_values_agree_with_the_library_on_every_row(name):
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(90, 4))
    model = MODELS[name](X, (X[:, 0] + X[:, 1] // 2 + (rng.random(90) < 0.4)) % 3)
    labels = np.ravel(model.predict(EVERY_ROW))
    explainer = suffice.Explainer(model, X, domain=DOMAIN, distribution="uniform")
    assert explainer.form == "trees"

    for row, label in zip(EVERY_ROW[::8], labels[::8], strict=True):

        def share_kept(features, row=row, label=label):
            columns = [int(feature[1:]) for feature in features]
            return np.mean(labels[(EVERY_ROW[:, columns] == row[columns]).all(axis=1)] == label)

        kept = set(explainer.sufficient(row).features)
        assert share_kept(kept) == 1
        assert all(share_kept(kept - {feature}) < 1 for feature in kept)
        assert float(explainer.value(["x0"], row)) == pytest.approx(share_kept(["x0"]))
