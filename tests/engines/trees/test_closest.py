"""`closest` against trying both ends of every cell."""

import math
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lightgbm import LGBMClassifier
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from suffice import Bands, Explainer
from suffice.engines.base import DISTANCE_ROUNDING, Closest
from suffice.engines.trees import closest as closest_module
from suffice.engines.trees.oracle import EnsembleOracle
from suffice.models.outcome import Outcome, other_than
from suffice.models.trees import Trees
from suffice.models.vote import CUT, Vote
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.valueset import ValueSet
from tests.clock import FakeClock
from tests.engines.trees.brute import ONE_UP, World, random_box, random_world, schema_of
from tests.engines.trees.test_find import ALL, NUMBER, SEEDS, between, stumps

MODELS = {
    "tree": lambda X, y: DecisionTreeClassifier(random_state=0).fit(X.astype(float), y),
    "tied forest": lambda X, y: RandomForestClassifier(6, random_state=0).fit(X.astype(float), y),
    "xgboost": lambda X, y: XGBClassifier(n_estimators=15, enable_categorical=True).fit(X, y),
    "lightgbm": lambda X, y: LGBMClassifier(
        n_estimators=15, min_child_samples=3, min_data_per_group=3, verbose=-1
    ).fit(X, y > 0),
    "bands": lambda X, y: Bands(
        GradientBoostingRegressor(n_estimators=15).fit(X.astype(float).fillna(0), y), [0.5, 0.7, 1]
    ),
}


def world_of(model, data):
    context = Explainer(model, data, n_threads=1)._context
    trees, schema, rows = context.trees, context.schema, context.data
    return World(trees, schema, rows, trees.predict(rows), EnsembleOracle(trees, schema, rows))


@cache
def fitted(name):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(4, size=(200, 4)), columns=["age", "debt", "rate", "home"])
    y = pd.qcut(X @ [3, -2, 2, 1] + rng.normal(scale=2, size=len(X)), 3, labels=False)
    X = X.assign(debt=X.debt.where(X.index % 9 > 0) / 3, rate=(X.rate / 7).astype("float32"))
    if name in ("xgboost", "lightgbm"):
        X = X.astype({"home": "category"})
    return world_of(MODELS[name](X, y), X.fillna(0) if name == "bands" else X)


def random_distance(rng, row):
    def costs():
        return rng.choice([0, 0, 1, 1, 0.3, rng.random(), 1e-7], len(row))

    owner = rng.integers(-1, len(row), len(row)) if rng.random() < 0.5 else np.arange(len(row))
    size = int(rng.integers(len(row))) if rng.random() < 0.4 else None
    return Distance(row, costs(), costs(), costs(), owner, size)


def least_distance(world, box, outcome, distance):
    axes = []
    for j, (column, values) in enumerate(zip(world.schema.columns, box, strict=True)):
        tops, ends = world.trees.breakpoints(j), np.ravel(values.spans)
        ends = np.concatenate([tops, np.nextafter(tops, np.inf), ends[np.isfinite(ends)]])
        tried = np.unique([*column.floor(ends), *column.ceil(ends), distance.row[j], np.nan])
        axes.append(tried[column.tightened(values).has_each(tried)])
    rows = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, len(box))
    rows = rows[outcome.met(world.trees.predict(rows))]
    if distance.size is not None:
        features = distance.owner[:, None] == np.arange(len(box))
        rows = rows[(distance.changed(rows) @ features).sum(axis=1) <= distance.size]
    return distance.terms(rows).sum(axis=1).min(initial=math.inf)


def check_row(world, box, outcome, distance, row):
    assert outcome.met(world.trees.predict(row[None])[0])
    for column, values, value in zip(world.schema.columns, box, row, strict=True):
        assert values.has(value)
        assert np.isnan(value) or (column.floor(value) == value and np.isfinite(value))
    assert distance.of(row) < math.inf


def check_random_questions(world, rng):
    for _ in range(6):
        row = world.rows[rng.integers(len(world.rows))]
        box = tuple(
            values if rng.random() < 0.4 else values | ValueSet.of(seen)
            for values, seen in zip(random_box(rng, world), world.rows.T, strict=True)
        )
        outcome = Outcome(int(rng.integers(world.trees.n_classes)), rng.random() < 0.5)
        if rng.random() < 0.4:
            outcome = other_than(world.trees.predict(row[None])[0])
        distance = random_distance(rng, row)
        least = least_distance(world, box, outcome, distance)
        for below in (math.inf, least * (1 + DISTANCE_ROUNDING) + 1e-300):
            found, lower_bound, *_ = world.oracle.closest(box, outcome, distance, below, Deadline())
            assert lower_bound == pytest.approx(least, rel=DISTANCE_ROUNDING, abs=0)
            assert (found is None) == (least == math.inf)
            if found is not None:
                check_row(world, box, outcome, distance, found)
                assert lower_bound == distance.of(found)
        assert world.oracle.closest(box, outcome, distance, least, Deadline()) == Closest(
            None, least
        )


@settings(max_examples=80)
@given(SEEDS)
def test_small_ensembles(seed):
    check_random_questions(random_world(seed), np.random.default_rng(seed))


@settings(max_examples=30)
@given(st.sampled_from(list(MODELS)), SEEDS)
def test_fitted_models(name, seed):
    check_random_questions(fitted(name), np.random.default_rng(seed))


@settings(max_examples=10)
@given(SEEDS)
def test_searches_from_above_and_below_take_turns_at_every_region(seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(closest_module, "WORK_PER_CALL", 1)
        world = random_world(seed, n_columns=5, n_trees=30, depth=4)
        check_random_questions(world, np.random.default_rng(seed))


def plain_distance(row, slope=1.0, size=None):
    zeros = np.zeros(len(row))
    return Distance(np.array(row), zeros + slope, zeros, zeros + 1, np.arange(len(row)), size)


@pytest.mark.parametrize(
    ("kind", "values", "start", "slope", "end"),
    [
        (NUMBER, ALL, 0.0, 1.0, ONE_UP),
        (NUMBER, ALL, 9.0, 0.0, 5.0),
        (NUMBER, ALL, np.nan, 1.0, 3.0),
        (NUMBER, ValueSet.between(0, 2) | ValueSet.between(4, 9), 3.5, 1.0, 4.0),
        (("number", "float32"), ALL, 0.0, 1.0, 1 + 2.0**-23),
        (("integer", "int64"), ALL, 0.0, 1.0, 2.0),
        (("integer", "int64"), ALL, 2.5, 1.0, 2.5),
    ],
)
def test_a_value_moves_no_farther_than_it_must(kind, values, start, slope, end):
    oracle, distance = between(1.0, 5.0, kind, seen=(0.0, 3.0)), plain_distance([start], slope)
    assert oracle.closest((values,), Outcome(1), distance, math.inf, Deadline()).row == [end]


@pytest.mark.parametrize(("size", "least"), [(None, 465), (30, 465), (29, math.inf)])
def test_bounds_rule_out_what_no_enumeration_could(size, least):
    """Any 30 of 60 columns must go down by one, at efforts of 1 to 60."""
    values = np.tile([0, 1.0, 0], 60)[:, None]
    vote = Vote(values, np.zeros(60, dtype=np.int64), np.zeros(1), CUT, cuts=np.array([29.5]))
    trees = Trees(stumps([(column, 0.0) for column in range(60)]), vote, 60)
    oracle = EnsembleOracle(trees, schema_of([NUMBER] * 60), np.zeros((1, 60)))
    distance = plain_distance(np.ones(60), np.arange(1, 61), size)
    closest = oracle.closest((ALL,) * 60, Outcome(1), distance, math.inf, Deadline())
    assert closest.lower_bound == least


def test_a_deadline_leaves_a_row_and_a_true_bound_that_rises(monkeypatch):
    X, y = load_breast_cancer(return_X_y=True)
    world = world_of(RandomForestClassifier(20, max_depth=4, random_state=0).fit(X, y), X)
    box, outcome = (ALL,) * X.shape[1], other_than(world.labels[19])
    distance = plain_distance(X[19], 1 / np.ptp(X, axis=0))
    least = world.oracle.closest(box, outcome, distance, math.inf, Deadline()).lower_bound
    monkeypatch.setattr(closest_module, "WORK_PER_CALL", 1)
    FakeClock(monkeypatch, tick=1)
    bounds = []
    for turns in (3, 10, 20, 40, 80, 1e9):
        row, lower_bound, *_ = world.oracle.closest(
            box, outcome, distance, math.inf, Deadline(turns)
        )
        check_row(world, box, outcome, distance, row)
        assert lower_bound <= least * (1 + DISTANCE_ROUNDING)
        bounds.append(lower_bound)
    assert bounds == sorted(bounds)
    assert any(least / 4 < bound < least * 0.99 for bound in bounds)
    assert world.oracle.closest(box, outcome, distance, math.inf, Deadline(0)) == Closest(None, 0)
