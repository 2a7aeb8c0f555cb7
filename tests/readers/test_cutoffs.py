"""Cuts behind a function that ends, levels off or steps back, against the model's own numbers."""

import itertools
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from interpret.glassbox import ExplainableBoostingClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PowerTransformer, StandardScaler

import suffice
from suffice.models.vote import CUT, Vote, lone_classes
from suffice.readers import cutoffs
from suffice.readers.cutoffs import place_cuts
from suffice.readers.interface import UnreadableError
from suffice.schema.floats import FLOAT32_MAX, rank, unrank

pytestmark = pytest.mark.filterwarnings("error::suffice.SufficeWarning", "ignore::RuntimeWarning")

RNG = np.random.default_rng(0)
LEVELS = list(range(-3, 4))
DOMAIN = dict.fromkeys("abc", LEVELS)
EVERY_ROW = pd.DataFrame(itertools.product(LEVELS, repeat=3), columns=[*"abc"])
X = pd.DataFrame(RNG.binomial(6, 0.5, size=(300, 3)) - 3, columns=[*"abc"])
TOTAL = X.a + 0.7 * X.b + 0.4 * X.c
Y = (TOTAL + RNG.normal(size=300) > 0).astype(int)


def assert_minimal_reason(reason, row, same):
    """`same` tells which of all rows keep the outcome."""

    def holds(features):
        return same[(EVERY_ROW[features] == row[features]).all(axis=1)].all()

    kept = list(reason.features)
    assert holds(kept)
    assert not any(holds([x for x in kept if x != name]) for name in kept)


def odds(scores):
    return np.exp(scores) / (np.exp(scores) + 1)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.floats(-6, 6), st.booleans(), st.sampled_from([np.float64, np.float32]))
def test_every_float_beside_a_cut_gets_the_class_of_the_link(score, rising, dtype):
    levels = np.sort(odds(np.array([score, score + 1], dtype)).astype(float))

    def grade(scores):
        bands = np.searchsorted(levels, odds(scores.astype(dtype)))
        return bands if rising else 2 - bands

    cuts = place_cuts(grade, 3, -10.0, 10.0)
    steps = np.arange(-3000, 3000) * (2**27 if dtype is np.float32 else 1)
    near = unrank(rank(cuts.tops)[:, None] + steps).ravel()
    near = np.concatenate([near, *(cuts.tops[:, None] + np.linspace(-1e-14, 1e-14, 999))])
    vote = cuts.on(Vote(near[:, None], np.zeros(1, np.int64), np.zeros(1), CUT))
    assert (lone_classes(vote) == grade(near)).all()
    clear = np.abs(near[:, None] - cuts.tops).min(axis=1) > vote.doubt
    assert (cuts.classes(near) == grade(near))[clear].all()


def test_a_cut_is_found_up_to_where_the_function_ends():
    def grade(scores):
        if (scores < -7).any():
            raise ValueError
        return np.where(scores >= 5, -1, np.searchsorted([-1, 1e6], 1 / (5 - scores)))

    cuts = place_cuts(grade, 3, -FLOAT32_MAX, FLOAT32_MAX)
    assert cuts.partial
    assert cuts.tops == pytest.approx([-FLOAT32_MAX, 5 - 1e-6], rel=1e-12)


def test_a_step_back_of_more_than_rounding_is_refused():
    with pytest.raises(UnreadableError, match="not monotone"):
        place_cuts(lambda x: ((x > 1) & (np.abs(x - 1.05) > 0.02)).astype(int), 2, -9.0, 9.0)


@cache
def additive():
    return ExplainableBoostingClassifier(interactions=0, outer_bags=1, n_jobs=1).fit(X, Y)


def at_strays():
    """Each row whose own probability, as a cut, is one at which the link steps back there."""
    sums, chances = additive().decision_function(EVERY_ROW), additive().predict_proba(EVERY_ROW)
    for position in np.flatnonzero((chances[:, 1] > 0.5) & (chances[:, 1] < 0.998)):
        for cut in (chances[position, 1], np.nextafter(chances[position, 1], 0)):
            bands = suffice.Bands(additive(), cut)
            cuts = place_cuts(lambda x, cut=cut: 1 * (link(x) > cut), 2, -30.0, 30.0)
            if cuts.classes(sums[position]) != (chances[position, 1] > cut):
                yield position, bands


def link(sums):
    from interpret.utils import inv_link

    return inv_link(sums, "logit")[:, 1]


def test_rows_at_which_the_link_steps_back_are_explained_exactly():
    met = 0
    for position, bands in itertools.islice(at_strays(), 4):
        explainer, own = suffice.Explainer(bands, X, domain=DOMAIN), bands.predict(EVERY_ROW)
        met += len(explainer._context.form.vote.strays) > 0
        assert (explainer.predict(EVERY_ROW) == own).all()
        at = EVERY_ROW.iloc[position]
        beside = EVERY_ROW[(at != EVERY_ROW).sum(axis=1) <= 1]
        for place, row in beside.iloc[::2].iterrows():
            reason = explainer.sufficient(row)
            assert_minimal_reason(reason, row, own == own[place])
        assert suffice.verify(explainer.sufficient(at), bands, X).ok
    assert met == 4


def test_a_threshold_at_which_the_link_steps_back():
    for _, bands in itertools.islice(at_strays(), 4):
        level = np.nextafter(bands.cuts[0], 1)
        model = FixedThresholdClassifier(FrozenEstimator(additive()), threshold=level).fit(X, Y)
        assert (suffice.Explainer(model, X).predict(EVERY_ROW) == model.predict(EVERY_ROW)).all()


@cache
def skewed(core, method):
    cores = {"linear": LinearRegression(), "trees": GradientBoostingRegressor(random_state=0)}
    model = TransformedTargetRegressor(cores[core], transformer=PowerTransformer(method))
    return model.fit(X, 100 / (1 - 0.12 * TOTAL))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from(["linear", "trees"]),
    st.sampled_from(["box-cox", "yeo-johnson"]),
    st.integers(0, len(EVERY_ROW) - 1),
    st.sampled_from([10, 40, 300, np.inf]),
    st.sampled_from([10, 80, 150]),
)
def test_within_behind_an_inverse_that_ends(core, method, position, below, above):
    model, row = skewed(core, method), EVERY_ROW.iloc[position]
    scores = model.predict(EVERY_ROW)
    reason = explainer_of(model).sufficient(row, within=(below, above))
    same = (scores[position] - below <= scores) & (scores <= scores[position] + above)
    assert_minimal_reason(reason, row, same)


@cache
def explainer_of(model):
    return suffice.Explainer(model, X, domain=DOMAIN)


def test_an_answer_says_where_the_model_gives_no_number():
    model = skewed("linear", "box-cox")
    reason = explainer_of(model).sufficient(X.iloc[0], within=(np.inf, 80))
    assert np.isnan(model.predict(X.iloc[:1] * 0 + 1000)).all()
    assert "no number" in str(reason)
    assert suffice.verify(reason, model, X).ok
    plain = explainer_of(LinearRegression().fit(X, TOTAL)).sufficient(X.iloc[0], within=1)
    assert "no number" not in str(plain)


@pytest.mark.parametrize("of", [0, 1])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_cuts_that_a_calibration_does_not_reach(dtype, of):
    data, noisy = X.astype(dtype), np.where(np.arange(300) % 5, Y, 1 - Y)
    inner = FrozenEstimator(LogisticRegression().fit(data, Y))
    model = CalibratedClassifierCV(inner, method="isotonic", cv=2).fit(data, noisy)
    chances = model.predict_proba(EVERY_ROW.astype(dtype))[:, of]
    bands = suffice.Bands(model, [chances.min() - 0.01, 0.4321, chances.max() + 0.01], of=of)
    explainer, own = suffice.Explainer(bands, data, domain=DOMAIN), bands.predict(EVERY_ROW)
    assert explainer.form == "linear"
    for position in (0, 100, 342):
        row = EVERY_ROW.iloc[position]
        assert_minimal_reason(explainer.sufficient(row), row, own == own[position])


@pytest.mark.parametrize("core", ["linear", "trees"])
def test_a_misplaced_cut_of_within_is_caught(core, monkeypatch):
    model, row = skewed(core, "box-cox"), X.iloc[0]
    explainer = suffice.Explainer(model, X, domain=DOMAIN)
    explainer.sufficient(row, within=20)

    def misplaced(*arguments):
        cuts = place_cuts(*arguments)
        return cuts._replace(tops=cuts.tops + np.array([0, 0.5]))

    monkeypatch.setattr(cutoffs, "place_cuts", misplaced)
    with pytest.warns(suffice.SufficeWarning, match="beside a cut"):
        reason = explainer.sufficient(row, within=21)
    monkeypatch.undo()
    same = np.abs(model.predict(EVERY_ROW) - reason.prediction) <= 21
    assert reason.setting.form == "black box"
    assert_minimal_reason(reason, row, same)
    assert suffice.verify(reason, model, X).ok


@pytest.mark.parametrize(
    ("target", "probed"),
    [
        ({"func": np.log1p, "inverse_func": np.expm1}, False),
        (
            {"transformer": make_pipeline(FunctionTransformer(np.log, np.exp), StandardScaler())},
            False,
        ),
        ({"func": np.log10, "inverse_func": lambda x: 10**x}, True),
        ({"transformer": make_pipeline(FunctionTransformer(np.cbrt, lambda x: x**3))}, True),
    ],
)
def test_an_inverse_of_the_users_own_is_only_tested(target, probed):
    model = TransformedTargetRegressor(LinearRegression(), **target).fit(X, TOTAL + 9)
    bands = suffice.Bands(model, 9.5)
    reasons = [
        suffice.Explainer(model, X).sufficient(X.iloc[0], within=2),
        suffice.Explainer(bands, X).sufficient(X.iloc[0]),
    ]
    for reason in reasons:
        assert reason.setting.tested == ("a", "b", "c") * probed
        assert ("Exact" in str(reason)) != probed
    if probed:
        hidden = replace(reasons[1], setting=replace(reasons[1].setting, tested=()))
        assert not suffice.verify(hidden, bands, X).ok


def wavering(sums):
    return sums + 1e-9 * np.sin(1e10 * sums)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 99), st.sampled_from([1, 4, 7]), st.lists(st.integers(0, 342), min_size=4))
def test_sums_that_tie_on_a_stray(seed, n_trees, positions):
    forest = RandomForestRegressor(n_trees, max_features=1, random_state=seed)
    model = TransformedTargetRegressor(forest, func=np.positive, inverse_func=wavering)
    scores = model.fit(X, Y).predict(EVERY_ROW)
    bands = suffice.Bands(model, np.unique(scores[positions[:2]] - [0, 1e-12]))
    explainer, own = suffice.Explainer(bands, X, domain=DOMAIN), bands.predict(EVERY_ROW)
    assert (explainer.predict(EVERY_ROW) == own).all()
    for position in positions[:4]:
        row, same = EVERY_ROW.iloc[position], own == own[position]
        assert_minimal_reason(explainer.sufficient(row, method="minimum"), row, same)
        for target in set(own[~same].tolist()):
            changes = EVERY_ROW.ne(row).sum(axis=1)[own == target]
            assert (
                len(explainer.contrastive(row, target=target, method="minimum").features)
                == changes.min()
            )
