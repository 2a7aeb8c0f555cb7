"""Costs count as the decimals that were written: every label against a sum of fractions."""

import functools
import itertools
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from suffice import Explainer, verify
from tests.checker.cases import bare, statuses
from tests.small import cart, grid

NAMES = list("abcdefg")
DATA = grid(**{name: [False, True] for name in NAMES})
SETS = [frozenset(s) for n in range(8) for s in itertools.combinations(NAMES, n)]
PRICES = [
    [0.1, 0.2, 0.3, 0.6, 0.7],
    [0.0, 0.07, 0.14, 0.21, 1.1],
    [1 / 3, 2 / 3, 1.0, 0.1 + 0.2, 0.3],
    [1e-9, 2e-9, 1e12],
    [1e-300, 1.0, 1e300],
    [1000 / 3, 1 / 3, 1 / 7, 1000.0, 2000 / 3],
    np.random.default_rng(0).random(20).tolist(),
]
FITS = {
    "tree": lambda y: cart(DATA, y, max_depth=5),
    "forest": lambda y: RandomForestClassifier(5, max_depth=4, random_state=0).fit(DATA, y),
    "booster": lambda y: HistGradientBoostingClassifier(max_iter=8, min_samples_leaf=4).fit(
        DATA, y
    ),
    "linear": lambda y: LogisticRegression().fit(DATA, y),
    "function": lambda y: lambda rows: y[rows.to_numpy(int) @ 2 ** np.arange(7)[::-1]],
}


@functools.cache
def world(form, seed):
    rng = np.random.default_rng(seed)
    score = DATA.to_numpy() @ rng.normal(size=7) + rng.normal(0, 0.5, len(DATA))
    model = FITS[form](score > np.median(score))
    labels = model(DATA) if form == "function" else model.predict(DATA)
    return model, labels, Explainer(model, DATA, n_threads=1)


def reasons_by_trial(labels, at, kind, delta):
    same = (DATA.iloc[at] == DATA).to_numpy()

    def holds(members):
        fixed = [(name in members) == (kind == "sufficient") for name in NAMES]
        keeps = (labels[same[:, fixed].all(axis=1)] == labels[at]).mean()
        return keeps >= (delta or 1) if kind == "sufficient" else keeps < 1

    return list(filter(holds, SETS))


@pytest.mark.parametrize("form", FITS)
@settings(max_examples=25)
@given(
    st.integers(0, 2**32),
    st.sampled_from(PRICES),
    st.sampled_from([("sufficient", None), ("contrastive", None), ("sufficient", 0.85)]),
)
def test_labels_bounds_and_lists_agree_with_exact_totals(form, seed, prices, question):
    (kind, delta), rng = question, np.random.default_rng(seed)
    model, labels, explainer = world(form, seed % 3)
    at, cost = rng.integers(len(DATA)), dict(zip(NAMES, rng.choice(prices, 7), strict=True))
    row, ask = DATA.iloc[at], functools.partial(getattr(explainer, kind), delta=delta, cost=cost)

    def total(names):
        return sum(Fraction(str(cost[name])) for name in names)

    reasons = reasons_by_trial(labels, at, kind, delta)
    least = min(map(total, reasons))
    for method in ("shrink", "grow", "minimum"):
        reason = ask(row, method=method)
        assert frozenset(reason.features) in reasons
        assert Fraction(str(reason.lower_bound)) <= least
        assert reason.minimality != "minimum" or total(reason.features) == least
    assert reason.minimality == "minimum"
    assert reason.lower_bound == pytest.approx(float(least), rel=1e-15, abs=0)
    assert verify(reason, model, DATA).ok

    minimal = [each for each in reasons if not any(other < each for other in reasons)]
    listed = explainer.reasons(row, kind=kind, delta=delta, cost=cost)
    assert {frozenset(each.features) for each in listed} == {
        each for each in minimal if total(each) == least
    }
    if dearer := [each for each in minimal if total(each) > least]:
        forged = bare(reason, features=sorted(min(dearer, key=total)))
        assert statuses(verify(forged, model, DATA))["minimality"] == "refuted"


def test_a_bound_saved_as_a_sum_of_floats_still_verifies():
    model = cart(DATA, DATA.a & DATA.b)
    cost = {"a": 0.1, "b": 0.2}
    reason = Explainer(model, DATA).sufficient(DATA.iloc[-1], cost=cost, method="minimum")
    assert reason.lower_bound == 0.3
    assert verify(reason.to_dict() | {"lower_bound": 0.1 + 0.2}, model, DATA).ok
    assert not verify(reason.to_dict() | {"lower_bound": 0.3 + 1e-15}, model, DATA).ok
