"""Every exact value function against its definition."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice.values import engines, tree
from tests.values.brute import DISTRIBUTIONS, KINDS, MODELS, Truth, fitted, subsets

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")


def assert_true_values(explainer, truth, row):
    for members in subsets(truth.features):
        for kind in KINDS:
            found = explainer.value(members, row, kind=kind)
            assert not found.sampled
            assert found.value == pytest.approx(truth.value(members, kind), abs=1e-12)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("form", MODELS)
@settings(max_examples=5)
@given(seed=st.integers(0, 7), grouped=st.booleans(), missing=st.booleans(), at=st.integers(-2, 2))
def test_values_follow_the_definition(form, distribution, seed, grouped, missing, at):
    model, X = fitted(seed, form, missing and distribution != "uniform")
    groups = {"ad": ["a", "d"]} if grouped else None
    unseen = pd.Series({"a": 5, "b": 0, "c": -1, "d": 1})
    row = None if at <= 0 else X.iloc[seed] if at == 1 else unseen
    explainer = suffice.Explainer(model, X, distribution=distribution, groups=groups)
    assert_true_values(explainer, Truth(model, X, distribution, groups, row), row)


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("form", ["forest", "black box"])
def test_marginal_values_by_either_route(form, paired, local, monkeypatch):
    route = [
        each for each in engines.EXACT_ENGINES if (each.make is engines.on_all_pairs) == paired
    ]
    monkeypatch.setattr(engines, "EXACT_ENGINES", route)
    monkeypatch.setattr(engines, "POINTS_PER_PAIR", 1e-6)
    model, X = fitted(1, form, missing=True)
    row = X.iloc[0] if local else None
    explainer = suffice.Explainer(model, X, distribution="marginal")
    assert_true_values(explainer, Truth(model, X, "marginal", row=row), row)


def test_a_tree_on_categories_in_pieces_and_threads(monkeypatch):
    monkeypatch.setattr(tree, "PAIRS_PER_CALL", 1)
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: rng.choice(list("pqrstuv"), 2000) for name in "abc"})
    encoder = make_column_transformer((OneHotEncoder(), list("abc")))
    model = make_pipeline(encoder, DecisionTreeClassifier(random_state=0))
    model.fit(X, rng.integers(2, size=2000))
    read = suffice.Explainer(model, X, n_threads=2)
    enumerated = suffice.Explainer(lambda rows: model.predict(rows), X)
    assert read.form == "trees"
    for members in subsets("abc"):
        for row in (None, X.iloc[0]):
            assert read.value(members, row).value == pytest.approx(
                enumerated.value(members, row).value
            )


@settings(max_examples=10)
@given(seed=st.integers(0, 7), form=st.sampled_from(MODELS))
def test_global_values_have_the_shape_that_theory_promises(seed, form):
    model, X = fitted(seed, form)

    def shape(distribution, kind):
        explainer = suffice.Explainer(model, X, distribution=distribution)
        return suffice.properties(lambda S: explainer.value(S, kind=kind), list(X))

    sufficient, contrastive = (shape("independent", kind) for kind in KINDS)
    assert (sufficient.monotone, sufficient.supermodular) == (True, True)
    assert (contrastive.monotone, contrastive.submodular) == (True, True)
    assert all(shape("empirical", kind).monotone for kind in KINDS)


@pytest.mark.parametrize(("values", "share"), [([0.0, 1.0, 4.0], 0.125), ([0, 10**6, 10**7], 0.05)])
def test_uniform_spreads_over_the_range(values, share):
    X = pd.DataFrame({"a": values})
    model = DecisionTreeClassifier().fit(X, [0, 1, 1])
    exact = suffice.Explainer(model, X, distribution="uniform").value([], X.iloc[0])
    assert (exact.value, exact.sampled) == (pytest.approx(share, abs=1e-6), False)
    sampled = suffice.Explainer(lambda rows: model.predict(rows), X, distribution="uniform")
    found = sampled.value([], X.iloc[0], confidence=0.9999)
    assert found.sampled
    assert found.low < share < found.high


def test_uniform_follows_the_stated_domain_and_missing_values():
    X = pd.DataFrame({"a": [0.0, 1.0, 1.0, np.nan]})
    model = DecisionTreeClassifier().fit(X, [0, 1, 1, 1])
    explainer = suffice.Explainer(model, X, distribution="uniform", domain={"a": (0, 2)})
    assert explainer.value([], [0.0]).value == pytest.approx(0.75 * 0.25)


@pytest.mark.parametrize("background", [{"a": 0, "b": 0, "c": 9, "d": 0}, np.array([0, 0, 9, 0])])
def test_one_background_row_is_a_baseline(background):
    model, X = fitted(3, "tree")
    explainer = suffice.Explainer(model, X, distribution=suffice.Marginal(background))
    spliced = model.predict(X.assign(b=0, c=9, d=0))
    assert explainer.value(["a"]).value == pytest.approx(np.mean(spliced == model.predict(X)))


def test_empirical_values_on_more_columns_than_a_key_holds():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(8, size=(40, 30))[rng.integers(40, size=300)]).add_prefix("c")
    X["noise"] = rng.integers(2, size=300)
    explainer = suffice.Explainer(lambda rows: rows.noise, X, distribution="empirical")
    kept = list(X.columns[:-1])
    shares = X.groupby(kept)["noise"].transform("mean")
    assert explainer.value(kept).value == pytest.approx((shares**2 + (1 - shares) ** 2).mean())
    assert explainer.sufficient(delta=0.99).features == ("noise",)


def test_bins_leave_a_ceiling_and_the_empty_set_flips_nothing():
    X = pd.DataFrame({"a": np.arange(100.0)})
    explainer = suffice.Explainer(lambda rows: rows.a >= 25, X, distribution=suffice.Empirical(2))
    assert explainer.value(["a"]).value == pytest.approx(0.75)
    assert explainer.value([], kind="contrastive").value == 0
    assert explainer.value(["a"], kind="contrastive").value == pytest.approx(0.75 - 0.625)
    with pytest.raises(suffice.NoReasonError) as raised:
        explainer.sufficient(delta=0.9)
    assert raised.value.best_value == pytest.approx(0.75)
    assert explainer.sufficient(delta=1, relative=True).ceiling.value == pytest.approx(0.75)


def test_a_frequent_value_has_a_bin_of_its_own():
    X = pd.DataFrame({"gain": np.append(np.zeros(930), np.arange(1.0, 71))})
    for model in (lambda rows: rows.gain > 0, lambda rows: rows.gain > 30):
        assert suffice.Explainer(model, X, distribution="empirical").value(["gain"]).value == 1


@pytest.mark.parametrize("row", [None, [0.5, 0.5]])
def test_lone_rows_are_warned_of(row):
    X = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["signal", "noise"])
    raw = suffice.Explainer(lambda r: r.signal > 0.5, X, distribution=suffice.Empirical(None))
    with pytest.warns(suffice.SufficeWarning, match="alone"):
        reason = raw.sufficient(row, delta=0.99, exclude=["signal"])
    assert reason.features == ("noise",)
    assert "alone" in str(reason)
    binned = suffice.Explainer(lambda r: r.signal > 0.5, X, distribution="empirical")
    assert not binned.sufficient(row, delta=0.6).notes
