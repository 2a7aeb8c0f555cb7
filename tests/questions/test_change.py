"""Why one row differs from an earlier one, against brute force."""

import itertools
import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression

from suffice import Bands, Change, Explainer, InputError, verify
from tests.small import cart, grid, linear
from tests.values.brute import MODELS, fitted, subsets

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")


def mixtures(before, after, columns):
    """For each set of the features that changed, the row with only those changes made."""
    changed = [name for name, held in columns.items() if not before[held].equals(after[held])]
    sets = subsets(changed)
    made = [before.index.isin([c for name in each for c in columns[name]]) for each in sets]
    return sets, pd.DataFrame(np.where(made, after, before), columns=before.index)


def shapley(worth):
    orders = list(itertools.permutations(max(worth, key=len)))
    gains = dict.fromkeys(orders[0], 0.0)
    for order in orders:
        for at, name in enumerate(order):
            gains[name] += worth[frozenset(order[: at + 1])] - worth[frozenset(order[:at])]
    return {name: gain / len(orders) for name, gain in gains.items()}


@settings(max_examples=25)
@given(
    seed=st.integers(0, 3),
    form=st.sampled_from(MODELS),
    missing=st.booleans(),
    grouped=st.booleans(),
    pair=st.tuples(st.integers(0, 29), st.integers(0, 29)),
)
def test_the_values_are_shapleys_and_the_features_the_fewest(seed, form, missing, grouped, pair):
    model, X = fitted(seed, form, missing)
    groups = {"ab": ["a", "b"]} if grouped else {}
    before, after = (X.iloc[at] for at in pair)
    change = Explainer(model, X, groups=groups).explain_change(before, after)
    sets, rows = mixtures(before, after, groups | {n: [n] for n in ("cd" if grouped else "abcd")})
    labels = getattr(model, "predict", model)(rows)
    scores = labels == change.of if form == "black box" else model.predict_proba(rows)[:, change.of]
    true = shapley(dict(zip(sets, scores * 1.0, strict=True)))
    assert dict(change.contributions) == pytest.approx(true, abs=1e-9)
    assert change.contributions.sum() == pytest.approx(change.difference, abs=1e-9)
    assert ("probability" in change.headline) == (form != "black box")
    enough = [each for each, label in zip(sets, labels, strict=True) if label == labels[-1]]
    assert frozenset(change.features) in enough
    assert len(change.features) == change.lower_bound == min(map(len, enough))
    verdict = verify(json.loads(json.dumps(change.to_dict())), model, X)
    assert verdict.ok, str(verdict)


@cache
def tariff():
    X = grid(age=range(20, 70, 10), claims=range(3), value=[5, 10, 20], garage=[0, 1])
    return LinearRegression().fit(X, 500 - 2 * X.age + 150 * X.claims + 10 * X.value), X


OLD = {"age": 30, "claims": 0, "value": 10, "garage": 0}
NEW = {"age": 40, "claims": 2, "value": 5, "garage": 1}


def test_a_premium_changes_in_its_own_units():
    model, X = tariff()
    explainer = Explainer(model, X)
    change = explainer.explain_change(OLD, NEW)
    amounts = {"claims": 300, "value": -50, "age": -20, "garage": 0}
    assert list(change.contributions.index) == list(amounts)
    assert dict(change.contributions) == pytest.approx(amounts, abs=1e-9)
    assert change.features == ("claims", "value", "age")
    assert str(change).startswith(
        "The prediction rose from 540 to 770:\n  +300  claims from 0 to 2"
    )
    assert explainer.explain_change(OLD, NEW, within=25).features == ("claims", "value")
    banded = Explainer(Bands(model, [700], ["low", "high"]), X).explain_change(OLD, NEW)
    assert "went from low to high. The change in claims is enough" in str(banded)
    assert "agree on every feature" in str(explainer.explain_change(OLD, OLD))
    assert change == pickle.loads(pickle.dumps(change)) == Change.from_dict(change.to_dict())
    assert change != banded


def test_the_fewest_are_not_the_greatest_contributions():
    X = grid(a=[0, 1], b=[0, 1], c=[0, 1], d=[0, 1])

    def score(rows):
        return 10.0 * (rows.a & rows.b & rows.c) + 2.0 * rows.d

    change = Explainer(Bands(score, [1]), X).explain_change(X.iloc[0], X.iloc[-1])
    assert (change.contributions.index[-1], change.features) == ("d", ("d",))


def test_the_changes_must_give_a_row_that_can_occur():
    X = grid(bill=range(9), limit=range(4, 11)).query("bill <= limit")
    model, rows = cart(X, X.bill > 5), ({"bill": 2, "limit": 4}, {"bill": 8, "limit": 9})
    assert Explainer(model, X).explain_change(*rows).features == ("bill",)
    change = Explainer(model, X, constraints=["bill <= limit"]).explain_change(*rows)
    assert change.features == ("bill", "limit")
    assert verify(change, model, X).ok


def test_either_row_may_hold_what_the_data_lacks():
    _, X = tariff()
    model = HistGradientBoostingRegressor(max_iter=3).fit(X, X.age * X.claims)
    before, after = OLD | {"age": None}, NEW | {"claims": 1.5}
    change = Explainer(model, X).explain_change(before, after)
    scores = model.predict(pd.DataFrame([before, after], dtype=float))
    assert [change.score_before, change.score] == scores.tolist()
    assert verify(change.to_dict(), model, X).ok


@pytest.mark.slow
def test_many_changes_are_sampled_and_claim_only_what_was_proved():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 24))).add_prefix("x")
    model = linear(X, np.linspace(0.1, 0.2, 24), 0)
    change = Explainer(model, X).explain_change([-1.0] * 24, [1.0] * 24)
    assert change.error > 0
    assert change.contributions.sum() == pytest.approx(change.difference)
    assert (len(change.features), change.lower_bound, change.optimal) == (10, 7, False)
    assert "Not proved the fewest" in str(change)
    assert verify(change, model, X, time_limit=None).ok


def test_a_batch_pairs_the_rows_of_two_tables():
    model, X = tariff()
    explainer = Explainer(model, X)
    found = explainer.batch(X[-2:], kind="explain_change", before=X[:2])
    assert found == [explainer.explain_change(X.iloc[at], X.iloc[at - 2]) for at in (0, 1)]
    assert explainer.batch(X[-2:], kind="explain_change", before=X.iloc[0])[0] == found[0]
    with pytest.raises(InputError, match="before has 3 rows, but there are 2"):
        explainer.batch(X[-2:], kind="explain_change", before=X[:3])
    with pytest.raises(InputError, match="Pass before too"):
        explainer.batch(X[-2:], kind="explain_change")


AMOUNTS = {"claims": 300, "value": -50, "age": -20, "garage": 0}


@pytest.mark.parametrize(
    ("forged", "claim"),
    [
        ({"contributions": AMOUNTS | {"value": -49, "age": -21}}, "contributions"),
        ({"contributions": AMOUNTS | {"value": -40}, "error": 20}, "contributions"),
        ({"contributions": {"claims": 230}}, "features"),
        ({"error": -1}, "contributions"),
        ({"score_before": 541.0}, "scores"),
        ({"prediction_before": "high"}, "scores"),
        ({"measure": "prediction"}, "scores"),
        ({"features": ["age"]}, "change"),
        ({"features": ["claims", "age"], "lower_bound": 2}, "fewest"),
        ({"lower_bound": 2}, "lower_bound"),
    ],
    ids=str,
)
def test_a_forged_change_is_refuted(forged, claim):
    model, X = tariff()
    model = Bands(model, [700], ["low", "high"])
    saved = Explainer(model, X).explain_change(OLD, NEW).to_dict() | forged
    assert {c.name for c in verify(saved, model, X).claims if c.status == "refuted"} == {claim}
