"""The search for two rows that a network classifies apart, against brute force."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suffice import Explainer, verify
from suffice.checker.exact.questions import GlobalSufficient
from suffice.engines.networks.pairs import differing_rows
from suffice.questions.checks import solver as checks
from suffice.runtime.deadline import Deadline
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
    pair = differing_rows(context.form.on_inputs, context.domain, free, context.data[0], Deadline())
    assert (pair is not None) == depending(world, features).any()
    if pair is not None:
        first, second = (world.position(context.schema.decode(row[None])) for row in pair)
        assert world.agreeing(first, set(world.columns) - features)[second]
        assert world.labels[first] != world.labels[second]


@pytest.mark.parametrize(("bias", "holds"), [(0, False), (50, True)])
def test_the_search_and_the_checker_share_nothing(bias, holds):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 2)), columns=["a", "b"])
    model = linear(data, [1, 0.01], bias)
    with mock.patch.object(checks, "likely_pair", return_value=None):
        with mock.patch.object(GlobalSufficient, "refutation", side_effect=AssertionError):
            assert Explainer(model, data).ignores(["b"]).holds is holds
        with mock.patch.object(checks, "differing_rows", return_value=None):
            blind = Explainer(model, data).ignores(["b"])
    assert blind.holds
    assert verify(blind, model, data).ok == holds
