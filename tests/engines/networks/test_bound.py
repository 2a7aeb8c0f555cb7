"""The bound on a score in a box, against enumeration."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import suffice
from suffice.engines.networks.oracle import NetworkOracle
from suffice.runtime.deadline import Deadline
from suffice.schema.valueset import ValueSet
from tests.engines.constraints.brute import SETTINGS, SMOOTH, world_of
from tests.engines.networks.brute import finite_case, inside, random_box

CASES = [(0, (), 2), (1, (), 3), (2, (6,), 2), (3, (5, 4), 3)]


@functools.cache
def context_of(case):
    return suffice.Explainer(*finite_case(*case))._context


def unconstrained(context):
    schema = context.schema
    return NetworkOracle(context.form.on_inputs, schema.of_model, schema.model_rows(context.data))


def assert_bounds(context, oracle, box, rng):
    """The data are all the rows that can occur. Returns the bound, and the scores of its row."""
    network, rows = context.form.on_inputs, context.data[inside(box, context.data)]
    weights = rng.normal(size=network.n_classes)
    scores = network.scores(context.schema.model_rows(rows))[0]
    upper, row = oracle.bound(box, weights, rng.choice(context.data), Deadline())
    assert (row is None) == (len(rows) == 0)
    if row is None:
        return upper, -np.inf
    assert (scores @ weights < upper).all()
    (at,) = np.flatnonzero(np.isclose(rows, row, 0, 0, equal_nan=True).all(axis=1))
    return upper, scores[at] @ weights


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**32))
def test_no_row_scores_more_and_a_linear_model_attains_the_bound(case, seed):
    context, rng = context_of(case), np.random.default_rng(seed)
    oracle, linear = unconstrained(context), not case[1]
    upper, reached = assert_bounds(context, oracle, random_box(rng, context.data), rng)
    assert not linear or reached == pytest.approx(upper, abs=1e-9)
    point = tuple(map(ValueSet.point, rng.choice(context.data).tolist()))
    upper, reached = assert_bounds(context, oracle, point, rng)
    assert reached == pytest.approx(upper, abs=1e-9)


@pytest.mark.parametrize("case", CASES)
def test_an_empty_box_no_weights_and_no_time(case):
    context = context_of(case)
    oracle, box, near = unconstrained(context), context.domain.box, context.data[77]
    weights = np.arange(float(case[2]))
    assert oracle.bound((ValueSet(), *box[1:]), weights, near, Deadline()) == (-np.inf, None)
    assert oracle.bound(box, 0 * weights, near, Deadline()).upper == 0
    hurried = oracle.bound(box, weights, near, Deadline(0)).upper
    assert (context.form.scores(context.data)[0] @ weights <= hurried).all()


@pytest.mark.parametrize("form", SMOOTH)
@pytest.mark.parametrize("setting", SETTINGS)
def test_under_constraints_the_row_can_occur(form, setting):
    world = world_of(form, setting, 0)
    context, rng = world.explainer._context, world.rng
    oracle = unconstrained(context).within(context.domain)
    for _ in range(6):
        spans = random_box(rng, context.data)
        box = tuple(a & b for a, b in zip(spans, context.domain.box, strict=True))
        assert_bounds(context, oracle, box, rng)
    point = tuple(map(ValueSet.point, rng.choice(context.data).tolist()))
    upper, reached = assert_bounds(context, oracle, point, rng)
    assert reached == pytest.approx(upper, abs=1e-9)
