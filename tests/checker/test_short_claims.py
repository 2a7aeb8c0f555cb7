"""Forged claims of size, optimality, slack and rank are refuted."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from suffice import Explainer, verify
from tests.small import cart, linear
from tests.values.brute import cube

X = cube(4)
MODEL = cart(X, (X.x1 | X.x2) & X.x3 & (X.x1 | X.x4))


@cache
def asked(**options):
    method = "minimum" if "size" in options else "shrink"
    return Explainer(MODEL, X).sufficient(X.iloc[-1], method=method, **options).to_dict()


def refuted(saved, model=MODEL, data=X):
    return {c.name for c in verify(saved, model, data).claims if c.status == "refuted"}


def exactly(value):
    return {"value": value, "low": value, "high": value, "sampled": False}


@pytest.mark.parametrize(
    ("options", "forged", "claim"),
    [
        ({"size": 1}, {"estimate": exactly(1.0), "upper_bound": 1.0}, "sufficient"),
        ({"size": 1}, {"estimate": None}, "features"),
        ({"size": 1}, {"threshold": 0.5}, "features"),
        ({"size": 1}, {"upper_bound": 0.9}, "optimal"),
        ({"size": 1}, {"optimal": False, "upper_bound": 0.5}, "upper_bound"),
        ({"size": 1}, {"lower_bound": 2}, "lower_bound"),
        ({"size": 2}, {"ranked": ["x3", "x3"]}, "ranked"),
        ({"size": 2}, {"ranked": ["x3"]}, "ranked"),
        ({}, {"ranked": ["x3", "x1", "x4"]}, "ranked"),
        ({}, {"optimal": True}, "features"),
        ({"delta": 0.9}, {"upper_bound": 0.0}, "features"),
    ],
)
def test_a_forged_field_is_refuted(options, forged, claim):
    assert verify(asked(**options), MODEL, X).ok
    assert claim in refuted(asked(**options) | forged)


@pytest.mark.parametrize(
    ("options", "forged", "claim"),
    [
        ({"size": 2}, {"size": 1}, "features"),
        ({"size": 1}, {"size": 2}, "optimal"),
        ({"size": 1}, {"only": ["x1"]}, "features"),
        ({"size": 1, "only": ("x1",)}, {"only": None}, "optimal"),
    ],
)
def test_the_answer_to_another_question_is_refuted(options, forged, claim):
    saved = asked(**options)
    assert claim in refuted(saved | {"question": saved["question"] | forged})


def test_features_that_settle_the_decision_cannot_be_said_not_to():
    rough = {"value": 0.99, "low": 0.9, "high": 1.0, "sampled": True}
    forged = asked(size=2) | {"estimate": rough, "optimal": False, "upper_bound": None}
    assert "sufficient" in refuted(forged)


def test_slack_is_checked():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4)), columns=list("abcd"))
    model = linear(data, [3, 2, 1, 0], -1)
    explainer = Explainer(model, data)
    saved = explainer.sufficient(dict.fromkeys(data, 1.0), delta=0.7).to_dict()
    assert (saved["features"], saved["slack"]) == (["a"], 0)
    assert verify(saved, model, data).ok
    padded = explainer.sufficient(dict.fromkeys(data, 1.0), delta=0.95).to_dict()
    padded |= {"question": saved["question"], "threshold": 0.7, "minimality": "unproven"}
    padded["lower_bound"] = 0
    assert refuted(padded | {"slack": 0.01}, model, data) == {"slack"}
    assert verify(padded | {"slack": 0.25}, model, data).ok
