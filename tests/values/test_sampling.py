"""Sampled values: the compiled path, the intervals and the labels that rest on them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice.models.outcome import Outcome
from suffice.questions.reasons import probable
from suffice.runtime.deadline import Deadline
from suffice.values import engines
from suffice.values.batches import SplicedBatch
from suffice.values.tree_batch import Forest, TreeBatch
from tests.values.brute import KINDS, Truth, fitted, subsets


@pytest.fixture
def sampling(monkeypatch):
    """Samples even where the exact value is within reach, so that the truth is known."""
    monkeypatch.setattr(engines, "EXACT_ENGINES", [])


def forest(size):
    return RandomForestClassifier(size, random_state=0)


ENSEMBLES = {
    "forest, with ties": lambda: forest(6),
    "voting": lambda: VotingClassifier([("a", forest(3)), ("b", forest(5))], voting="soft"),
    "boosting": lambda: GradientBoostingClassifier(n_estimators=8, random_state=0),
    "histogram": lambda: HistGradientBoostingClassifier(max_iter=8),
    "xgboost": lambda: pytest.importorskip("xgboost").XGBClassifier(
        n_estimators=8, enable_categorical=True
    ),
    "lightgbm": lambda: pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=8, verbose=-1),
}


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", ENSEMBLES)
def test_compiled_trials_equal_the_models_own_predictions(name, n_classes):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 70))).add_prefix("c")
    y = np.where(rng.random(300) < 0.3, rng.integers(n_classes, size=300), X.c1 + X.c69 > 0)
    if name in ("histogram", "xgboost", "lightgbm"):
        X["c0"] = pd.Categorical((y + rng.integers(3, size=300)).astype(str))
        X["c1"] = X.c1.where(rng.random(300) < 0.8)
    model = ENSEMBLES[name]().fit(X, y)
    context = suffice.Explainer(model, X, groups={"pair": ["c2", "c69"]})._context
    trees, features = context.form, context.features
    rows, background = context.data[rng.integers(300, size=(2, 1100))]
    label = int(context.predictions[0])
    for outcome in (None, Outcome((label + 1) % n_classes)):
        cells = trees.grid.cells(rows), trees.grid.cells(background)
        fast = TreeBatch(Forest.of(trees, features), trees.vote, *cells, outcome, 2)
        plain = SplicedBatch(
            context.black_box.predict, context.pace, features, rows, background, outcome
        )
        kept = frozenset(np.flatnonzero(rng.random(69) < 0.5).tolist())
        for toggled in ({0}, {2}, {1, 66}):
            kept ^= toggled
            assert (fast.changed(kept) == plain.changed(kept)).all()
            question = kept, range(69), slice(990, 1100), Deadline()
            assert (fast.extra_changes(*question) == plain.extra_changes(*question)).all()
        extra = plain.extra_changes(kept, [1, 2], slice(0, 1100), Deadline())
        before = plain.changed(kept).sum()
        assert list(extra) == [plain.changed(kept ^ {f}).sum() - before for f in (1, 2)]


def test_intervals_cover_the_truth_at_their_rate(sampling, monkeypatch):
    monkeypatch.setattr(probable, "PRECISE_TRIALS", 500)
    X = fitted(2, "tree")[1].to_numpy()

    def model(rows):
        return np.asarray(rows).sum(axis=1) > 3

    truth = Truth(model, pd.DataFrame(X), "independent").value([0], "sufficient")
    found = [
        suffice.Explainer(model, X, random_state=seed).value(["x0"], confidence=0.8)
        for seed in range(200)
    ]
    assert 0.75 <= np.mean([estimate.low <= truth <= estimate.high for estimate in found]) <= 0.92


@pytest.mark.parametrize("method", ["shrink", "grow", "minimum"])
@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("distribution", ["independent", "marginal"])
def test_sampled_reasons_claim_only_the_truth(sampling, distribution, kind, local, method):
    model, X = fitted(4, "forest")
    row = X.iloc[1] if local else None
    truth = Truth(model, X, distribution, row=row)
    values = {members: truth.value(members, kind) for members in subsets("abcd")}
    threshold = 0.3 * values[frozenset()] + 0.7 * values[frozenset("abcd")]
    reasons = [members for members, value in values.items() if value >= threshold]
    ask = getattr(suffice.Explainer(model, X, distribution=distribution), kind)
    reason = ask(row, delta=0.7, relative=True, method=method)
    found = frozenset(reason.features)
    assert found in reasons
    assert reason.threshold <= reason.estimate.low <= values[found] <= reason.estimate.high
    assert reason.lower_bound <= min(map(len, reasons))
    assert not any(found - {name} in reasons for name in found - set(reason.undecided))
    assert reason.minimality != "subset" or not any(other < found for other in reasons)
    assert reason.minimality != "minimum" or len(found) == min(map(len, reasons))
    assert reason.ratio_bound is None


@pytest.fixture(scope="module")
def normal():
    return np.random.default_rng(0).normal(size=(400, 5))


def first_two(rows):
    return rows[:, 0] + rows[:, 1] > 0


def test_a_set_whose_value_is_delta_is_left_undecided(sampling):
    model, X = fitted(4, "forest")
    truth = Truth(model, X, "independent")
    spare = max("abcd", key=lambda name: truth.value(set("abcd") - {name}, "sufficient"))
    delta = truth.value(set("abcd") - {spare}, "sufficient")
    explainer = suffice.Explainer(model, X)
    for method in ("shrink", "minimum"):
        reason = explainer.sufficient(delta=delta, method=method)
        assert (reason.minimality, len(reason.features)) == ("unproven", 4)
        assert spare in reason.undecided
    assert not explainer.reasons(delta=delta).complete


def test_a_clear_case_is_proved_and_listed(normal):
    explainer = suffice.Explainer(first_two, normal)
    reason = explainer.sufficient(delta=0.95)
    assert (reason.features, reason.minimality) == (("x0", "x1"), "minimum")
    assert reason.estimate.sampled
    assert "99% confidence" in str(reason)
    listed = explainer.reasons(kind="contrastive", delta=0.2)
    assert ({r.features for r in listed}, listed.complete) == ({("x0",), ("x1",)}, True)
    curve = explainer.curve()
    assert curve["features"][2] == ("x0", "x1")
    assert (curve["low"] <= curve["value"]).all()
    assert curve["bound"].isna().all()


def test_certainty_cannot_be_sampled(normal):
    explainer = suffice.Explainer(first_two, normal)
    reason = explainer.sufficient(delta=1)
    assert (len(reason.features), reason.estimate.low) == (5, 1)
    assert (reason.minimality, reason.undecided) == ("unproven", ("x2", "x3", "x4"))
    assert "No sample can show" in str(reason)
    with pytest.raises(suffice.UnsupportedError, match="no sample can show"):
        explainer.sufficient(delta=1, exclude=["x4"])
    everything = explainer.contrastive(delta=1, relative=True)
    assert len(everything.features) == 5
    assert everything.estimate.low >= everything.threshold


def test_no_reason_is_said_only_when_proved():
    X = np.random.default_rng(0).normal(size=(100, 16))
    explainer = suffice.Explainer(first_two, X)
    with pytest.raises(suffice.NoReasonError) as raised:
        explainer.contrastive(delta=0.9)
    assert raised.value.best_value == pytest.approx(0.5, abs=0.03)
    with pytest.raises(suffice.UnsupportedError, match="could not all be ruled out"):
        explainer.contrastive(np.ones(16), delta=0.9)
    with pytest.raises(suffice.UnsupportedError, match="none of the samples"):
        suffice.Explainer(lambda rows: rows[:, 0] > 9, X).contrastive(delta=0.9, relative=True)


def test_answers_depend_on_the_seed_alone():
    X, y = load_wine(return_X_y=True)
    model = forest(10).fit(X, y)
    used = suffice.Explainer(model, X, n_threads=2)
    used.contrastive(X[0], delta=0.3)
    reason = used.sufficient(delta=0.8)
    assert reason == suffice.Explainer(model, X, n_threads=1).sufficient(delta=0.8)
    assert (
        reason.estimate
        != suffice.Explainer(model, X, random_state=1).sufficient(delta=0.8).estimate
    )


def test_the_race_finds_nearly_what_exact_shrink_finds(monkeypatch):
    X, y = load_breast_cancer(return_X_y=True)
    explainer = suffice.Explainer(DecisionTreeClassifier(random_state=0).fit(X, y), X)
    exact = explainer.sufficient(delta=0.9)
    monkeypatch.setattr(engines, "EXACT_ENGINES", [])
    sampled = explainer.sufficient(delta=0.9)
    assert sampled.estimate.sampled
    assert len(sampled.features) <= len(exact.features) + 1


def test_the_race_over_many_columns():
    X = np.random.default_rng(0).normal(size=(100, 68))
    assert suffice.Explainer(first_two, X).sufficient(delta=0.95).features == ("x0", "x1")


def test_a_sampler_lets_a_proxy_be_the_reason():
    signal = np.random.default_rng(0).normal(size=200)
    X = pd.DataFrame({"signal": signal, "copy": signal, "noise": signal[::-1]})

    def redraw(rows, fixed, rng):
        known = [name for name in ("signal", "copy") if name in fixed]
        shared = rows[known[0]] if known else rng.normal(size=len(rows))
        noise = rows.noise if "noise" in fixed else rng.normal(size=len(rows))
        return rows.assign(signal=shared, copy=shared, noise=noise)

    explainer = suffice.Explainer(lambda r: r.signal > 0, X, distribution=suffice.Sampler(redraw))
    reason = explainer.sufficient(delta=0.95, exclude=["signal"])
    assert (reason.features, reason.minimality) == (("copy",), "minimum")
    assert reason.marginal.value < 0.6
    assert explainer.contrastive(X.iloc[0], delta=0.3).features == ("signal", "copy")
