import itertools
import json

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice.weights.schemes import SCHEMES
from tests.checker.cases import case

NAMES = ["x1", "x2", "x3", "x4"]


@pytest.fixture(scope="module")
def loan():
    data = pd.DataFrame(itertools.product([0, 1], repeat=4), columns=NAMES)
    refused = data.x4 & (data[NAMES[:3]].sum(axis=1) > 1)
    return suffice.Explainer(DecisionTreeClassifier().fit(data, refused), data), data[-1:]


def test_the_loan_example(loan):
    explainer, rows = loan
    weights = [
        dict(zip(NAMES, w, strict=True)) for w in [(5, 1, 8, 4), (1, 1, 1, 10), (1, 10, 1, 10)]
    ]
    comparison = explainer.compare(rows, weights)
    assert comparison.counts["mean"].to_dict() == {"all": 3, "own 1": 1, "own 2": 3, "own 3": 2}
    assert comparison.distances.to_numpy().tolist() == [[0, 0, 2], [0, 0, 0], [2, 0, 0]]
    saved = json.loads(json.dumps(comparison.to_dict(), allow_nan=False))
    assert (saved["distances"]["own 1"]["own 3"], saved["rows"], saved["timed_out"]) == (2, 1, 0)
    assert str(comparison).startswith("Compared on 1 row, by feature.")


@pytest.mark.parametrize(
    ("name", "unit"), [("tree", "split"), ("tree", "feature"), ("forest", "feature")]
)
def test_it_agrees_with_listing_each_row(name, unit):
    known, weights = case(name, 0, 3), {"s": "shap", "r": "random10", "mine": {"age": -1}}
    explainer, rows = suffice.Explainer(known.model, known.data), known.data[:6]
    comparison = explainer.compare(rows, weights, unit=unit)
    listed = {
        label: [
            [set(r.features) for r in explainer.reasons(row, unit=unit, prefer=prefer)]
            for _, row in rows.iterrows()
        ]
        for label, prefer in {"all": None, **weights}.items()
    }
    for label, families in listed.items():
        sizes = list(map(len, families))
        assert comparison.counts.loc[label, ["mean", "std"]].tolist() == pytest.approx(
            [np.mean(sizes), np.std(sizes)]
        )
    for one, other in itertools.product(weights, repeat=2):
        least = [
            min(len(a ^ b) for a in ours for b in theirs)
            for ours, theirs in zip(listed[one], listed[other], strict=True)
        ]
        assert comparison.distances.loc[one, other] == pytest.approx(np.mean(least))


def test_every_scheme_by_default(loan):
    explainer, rows = loan
    assert tuple(explainer.compare(rows).distances) == SCHEMES
    assert list(explainer.compare(rows, {"x1": 2}).distances) == ["own 1"]


def test_rows_that_time_out_are_counted(loan):
    explainer, rows = loan
    comparison = explainer.compare(rows, ["anchors"], time_limit=0)
    assert comparison.timed_out == comparison.rows == 1
    assert comparison.to_dict()["counts"]["all"]["mean"] is None
    assert "Time ran out" in str(comparison)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (["shapp"], "Did you mean 'shap'"),
        (["shap", "shap"], "'shap' is taken"),
        ([{"x9": 1}], "Unknown feature 'x9'"),
        ([{"x1": np.nan}], "weight of 'x1'"),
        ([], "Give a list"),
        (3, "Give a list"),
    ],
)
def test_bad_weights(loan, weights, message):
    explainer, rows = loan
    with pytest.raises(suffice.InputError, match=message):
        explainer.compare(rows, weights)
