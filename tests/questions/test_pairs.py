"""The search for two rows that a network classifies apart, against brute force."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suffice import Explainer, NoReasonError, UnsupportedError, verify
from suffice.checker.exact.questions import GlobalSufficient
from suffice.engines import pairs
from suffice.engines.networks.engine import NetworkEngine
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import MAX_ENUMERATED, Domain
from tests.engines.constraints.brute import SETTINGS, SMOOTH, world_of
from tests.questions.test_review import depending
from tests.small import linear

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@settings(max_examples=40)
@given(st.sampled_from(list(SMOOTH)), st.sampled_from(list(SETTINGS)), st.data())
def test_a_pair_is_found_just_where_there_is_one(form, setting, data):
    world = world_of(form, setting, 0)
    features = data.draw(st.sampled_from([s for s in world.subsets if 0 < len(s) < 3]))
    context = world.explainer._context
    free = context.features.indices(features)
    pair = context.engine.differing_pair(free, Deadline())
    assert (pair is not None) == depending(world, features).any()
    if pair is not None:
        first, second = (world.position(context.schema.decode(row[None])) for row in pair)
        assert world.agreeing(first, set(world.columns) - features)[second]
        assert world.labels[first] != world.labels[second]


@pytest.mark.parametrize(("bias", "holds"), [(0, False), (50, True)])
def test_the_search_and_the_checker_share_nothing(bias, holds):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 2)), columns=["a", "b"])
    model = linear(data, [1, 0.01], bias)
    with mock.patch.object(pairs, "_likely_pair", return_value=None):
        with mock.patch.object(GlobalSufficient, "refutation", side_effect=AssertionError):
            assert Explainer(model, data).ignores(["b"]).holds is holds
        with mock.patch.object(NetworkEngine, "differing_pair", return_value=None):
            blind = Explainer(model, data).ignores(["b"])
    assert blind.holds
    assert verify(blind, model, data).ok == holds


@pytest.mark.parametrize("constraints", [None, ["a <= b + 9"]])
def test_a_linear_model_has_a_global_reason_on_a_large_domain(constraints):
    """The model reads "d", which is never more than 1 and so cannot tip the sum of whole tens."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({name: rng.integers(10, size=200) for name in "ab"})
    data = data.assign(c=rng.normal(size=200), d=rng.random(200))
    model = linear(data, [10, -10, 0, 1], 5)
    explainer = Explainer(model, data, constraints=constraints)
    assert explainer._context.domain.n_points > MAX_ENUMERATED
    reason = explainer.sufficient()
    assert (reason.features, reason.undecided) == (("a", "b"), ())
    assert verify(reason, model, data).ok
    assert [each.features for each in explainer.reasons()] == [("a", "b")]
    with pytest.raises(NoReasonError) as raised:
        explainer.sufficient(exclude=["a"])
    assert len(set(model.predict(raised.value.counterexample))) == 2
    with pytest.raises(UnsupportedError, match="contrastive questions on a linear model"):
        explainer.contrastive()


@settings(max_examples=20)
@given(st.sampled_from(list(SMOOTH)), st.sampled_from(list(SETTINGS)))
def test_global_reasons_from_pairs_are_those_of_brute_force(form, setting):
    world = world_of(form, setting, 0)
    with mock.patch.object(Domain, "enumerable", property(lambda _: False)):
        listed = world.explainer.reasons()
    assert {frozenset(reason.features) for reason in listed} == world.minimal("sufficient")
