"""Whole questions on models made of models, against every row of a grid, and over real numbers."""

import pickle
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import GammaRegressor, LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from suffice import Bands, Explainer, Mean, Product
from suffice.engines.composite.one_sum import OneSumOracle
from suffice.errors import NoReasonError
from suffice.models.outcome import Outcome
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.floats import same
from suffice.values.mask_batch import MembersBatch
from tests.engines.composite.brute import (
    AMOUNT,
    DATA,
    GRID,
    TWO,
    VALUES,
    booster,
    frequency,
    linear,
    model_of,
    named,
    severity,
    world_of,
)

NAMES = list(VALUES)
SOME = ["folds", "vote of three", "log links", "exposure", "splines"]
SETTINGS = {
    "plain": {},
    "constraints": {"constraints": ["age + rate <= 7", "home != 2 or years >= 2"]},
    "groups": {"groups": {"tenure": ["age", "years"]}},
}


def sufficient(rows, labels, at, kept):
    agreeing = same(rows[:, kept], rows[at, kept]).all(axis=1)
    return (labels[agreeing] == labels[at]).all()


@pytest.mark.parametrize("setting", SETTINGS)
@named(*SOME)
def test_reasons_hold_and_are_least(name, setting):
    world, data = world_of(name), DATA.query("age + rate <= 7 and (home != 2 or years >= 2)")
    explainer = world.explainer
    if setting != "plain":
        explainer = Explainer(model_of(name), data, domain=VALUES, **SETTINGS[setting])
    context = explainer._context
    occurs = context.domain.can_occur(world.rows)
    for feature in context.features.all:
        occurs &= context.domain.has_each(feature, world.rows)
    rows, labels, units = world.rows[occurs], world.labels[occurs], context.features

    def holds(at, members):
        return sufficient(rows, labels, at, units.columns_of(frozenset(members)))

    for at in np.random.default_rng(0).choice(len(rows), 3):
        row = GRID[occurs].iloc[[at]]
        kept = units.indices(explainer.sufficient(row).features)
        assert holds(at, kept)
        assert not any(holds(at, kept - {unit}) for unit in kept)
        least = units.indices(explainer.sufficient(row, method="minimum").features)
        assert holds(at, least)
        assert not least or not any(holds(at, x) for x in combinations(units.all, len(least) - 1))


@named(*SOME)
def test_widened_conditions_keep_the_class(name):
    world = world_of(name)
    for at in (5, 700):
        conditions = world.explainer.sufficient(GRID.iloc[[at]]).conditions
        covered = np.all([GRID[each.feature].map(each.holds) for each in conditions], axis=0)
        assert covered[at]
        assert (world.labels[covered] == world.labels[at]).all()


@named("folds", "exposure", "splines")
def test_the_closest_row_under_constraints_is_the_nearest_that_can_occur(name):
    world, rule = world_of(name), "age + rate + years <= 9"
    context = Explainer(
        model_of(name), DATA.query(rule), domain=VALUES, constraints=[rule]
    )._context
    oracle, occurs = context.engine.oracle(context.domain, Deadline()), GRID.eval(rule).to_numpy()
    for at in np.flatnonzero(GRID.eval(rule.replace("<=", "==")))[::50]:
        outcome, ones = Outcome(world.labels[at], negated=True), np.ones(len(NAMES))
        distance = Distance(world.rows[at], 1 / np.arange(1, 6), 0 * ones, ones, np.arange(5))
        least = min(map(distance.of, world.rows[occurs & outcome.met(world.labels)]))
        found = oracle.closest(context.domain.box, outcome, distance, np.inf, Deadline())
        assert context.domain.can_occur(found.row[None])[0]
        assert outcome.met(context.black_box.predict(found.row[None]))[0]
        assert distance.of(found.row) == pytest.approx(least, rel=1e-3)
        assert least * (1 - 1e-3) <= found.lower_bound <= least


@named("folds", "vote of three", "exposure")
@pytest.mark.parametrize("limits", [{}, {"age": [0], "debt": [0.0], "rate": [3, 4]}])
def test_a_pair_is_found_exactly_if_there_is_one(name, limits):
    world = world_of(name)
    context = Explainer(model_of(name), DATA, domain=VALUES | limits)._context
    inside = world.inside(context.domain.box)
    for free, column in enumerate(NAMES):
        others = [each for each in NAMES if each != column]
        lines = GRID.assign(label=world.labels)[inside].groupby(others, dropna=False)
        pair = context.engine.differing_pair(frozenset([free]), Deadline())
        assert (pair is not None) == (lines.label.nunique().max() > 1)
        if pair is not None:
            assert np.flatnonzero(~same(*pair)).tolist() == [free]
            assert len(set(context.black_box.predict(pair))) == 2


def test_a_product_of_log_links_is_one_ensemble():
    assert isinstance(world_of("log links").oracle, OneSumOracle)
    assert not isinstance(world_of("folds").oracle, OneSumOracle)


@pytest.mark.slow
@pytest.mark.parametrize("within", [0, 0.5])
def test_a_regressor_stays_within_its_range(within):
    model = Product([frequency(), severity()])
    explainer, scores = Explainer(model, DATA, domain=VALUES), model.predict(GRID)
    for at in (5, 700):
        kept = [
            NAMES.index(x) for x in explainer.sufficient(GRID.iloc[[at]], within=within).features
        ]
        labels, rows = np.abs(scores - scores[at]) <= within, GRID.to_numpy(float)
        assert sufficient(rows, labels, at, kept)
        assert not any(sufficient(rows, labels, at, sorted({*kept} - {x})) for x in kept)


@pytest.mark.slow
def test_monotone_members_prove_the_whole_monotone_on_a_domain_of_any_size():
    data = DATA.astype(float)
    rising = booster(monotone_constraints=[0, 0, 1, 0, 0])
    folds = CalibratedClassifierCV(rising, cv=3).fit(data, TWO)
    explainer = Explainer(Mean([folds, linear().fit(data, TWO)]), data)
    assert explainer.monotone("rate").holds is True
    assert explainer.monotone("rate", increasing=False).holds is False
    assert explainer.monotone("age").holds is False


def test_a_factor_below_zero_turns_a_rise_into_a_fall():
    data = DATA.astype(float)
    rising = booster(LGBMRegressor, monotone_constraints=[0, 0, 1, 0, 0]).fit(data, AMOUNT)
    for shift, holds in ((5, True), (-2, False)):
        other = booster(LGBMRegressor).fit(data.assign(rate=0.0), AMOUNT + shift)
        assert Explainer(Product([rising, other]), data).monotone("rate").holds is holds


@pytest.fixture(scope="module")
def tariff():
    """Its premium is `exp(c + w @ x) * prod(x ** v)`, which no column moves one way throughout."""
    x = pd.DataFrame(np.random.default_rng(0).uniform(1, 5, (300, 2)), columns=["a", "b"])
    claims = PoissonRegressor(alpha=0).fit(x, np.exp(-0.5 * x.a - 0.3 * x.b))
    cost = make_pipeline(FunctionTransformer(np.log), GammaRegressor(alpha=0)).fit(x, x.a * x.b)
    return Product([claims, cost]), x


def test_a_peak_between_the_ends_of_a_range_is_found(tariff):
    model, x = tariff
    best = np.r_[model.predict(pd.DataFrame({"a": [2.0], "b": [1 / 0.3]}))][0]
    row = {"a": 4.5, "b": 1.5}
    assert not Explainer(Bands(model, best * 1.001), x).sufficient(row).features
    plan = Explainer(Bands(model, best * 0.999), x).recourse(row)
    assert plan.optimal
    assert plan.counterfactual.iloc[0].tolist() == pytest.approx([2, 1 / 0.3], abs=0.2)
    with pytest.raises(NoReasonError):
        Explainer(Bands(model, best * 1.001), x).recourse(row)


def test_the_closest_row_over_real_numbers_is_that_of_a_fine_grid():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    parts = [LogisticRegression().fit(x, x @ w > 0.3) for w in ([1, 0.1], [0.2, 1], [-1, 1])]
    context = Explainer(Bands(Mean(parts), 0.7), x)._context
    fine = np.stack(np.meshgrid(*np.linspace(x.min(), x.max(), 500).T), axis=-1).reshape(-1, 2)
    distance = Distance(np.zeros(2), np.array([1.0, 2.0]), np.zeros(2), np.ones(2), np.arange(2))
    least = distance.terms(fine[context.black_box.predict(fine) == 1]).sum(axis=1).min()
    oracle = context.engine.oracle(context.domain, Deadline())
    found = oracle.closest(context.domain.box, Outcome(1), distance, np.inf, Deadline())
    assert found.proved
    assert context.black_box.predict(found.row[None])[0] == 1
    assert least - 0.03 <= found.lower_bound <= distance.of(found.row) <= least * 1.001


@named("folds", "log links")
def test_sampled_trials_have_the_models_own_classes(name):
    world, rng = world_of(name), np.random.default_rng(0)
    (rows, background), kept = rng.choice(world.rows, (2, 1500)), frozenset([0, 3])
    batch = world.context.redrawn_model.spliced(rows, background, Outcome(1))
    assert isinstance(batch, MembersBatch)

    def changed(members):
        spliced = np.where(np.isin(range(len(NAMES)), list(members)), rows, background)
        return world.context.black_box.predict(spliced) == 1

    assert (batch.changed(kept) == changed(kept)).all()
    extra = [changed(kept ^ {unit}).sum() - changed(kept).sum() for unit in range(len(NAMES))]
    assert batch.extra_changes(kept, range(len(NAMES)), slice(None), Deadline()).tolist() == extra


@named("folds", "splines")
def test_a_derived_column_follows_its_sources(name):
    world, rule = world_of(name), "rate == home + years - 1"
    derived = {"rate": "home + years - 1"}
    limits = {column: values for column, values in VALUES.items() if column != "rate"}
    explainer = Explainer(model_of(name), DATA.query(rule), domain=limits, derived=derived)
    occurs = GRID.eval(rule).to_numpy()
    for at in range(0, occurs.sum(), 60):
        kept = [NAMES.index(x) for x in explainer.sufficient(GRID[occurs].iloc[[at]]).features]
        holds = partial(sufficient, world.rows[occurs], world.labels[occurs], at)
        assert holds(kept)
        assert not any(holds(sorted({*kept} - {column})) for column in kept)


@named("folds", "log links")
def test_an_explainer_that_has_answered_can_be_pickled(name):
    explainer, row = world_of(name).explainer, GRID.iloc[[700]]
    reason = explainer.sufficient(row)
    assert pickle.loads(pickle.dumps(explainer)).sufficient(row).features == reason.features
