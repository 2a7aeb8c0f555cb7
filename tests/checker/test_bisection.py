"""The checker's bounds for networks with many units, against every point of a small domain."""

import itertools
import warnings
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from suffice import Explainer, verify
from suffice.checker import bisection, instance, methods
from suffice.checker.instance import WantedRow
from suffice.checker.programs.program import MixedProgram
from suffice.context.query import ask
from suffice.models.outcome import Outcome
from suffice.results.question import Question
from suffice.runtime.deadline import Deadline
from suffice.schema.valueset import ValueSet

VALUES = {"a": range(12), "b": range(-5, 6), "home": ["own", "rent", "free"], "c": [0.5, 2, None]}


@cache
def fitted(hidden, n_classes):
    data = pd.DataFrame(itertools.product(*VALUES.values()), columns=list(VALUES))
    score = np.sin(data.a / 2) * data.b + 2 * (data.home == "own") * data.c.fillna(-1)
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer((OneHotEncoder(), ["home"]), remainder=numbers)
    model = make_pipeline(columns, MLPClassifier(hidden, solver="lbfgs", max_iter=25))
    with warnings.catch_warnings(action="ignore"):
        model.set_params(mlpclassifier__random_state=0)
        model.fit(data, pd.qcut(score.rank(method="first"), n_classes, labels=False))
    return model, data, Explainer(model, data, domain={"c": VALUES["c"]})


def span(low, high):
    return st.lists(st.integers(low, high), min_size=2, max_size=2).map(sorted)


@pytest.mark.parametrize("shape", [((30,), 2), ((12, 8), 3)])
@given(a=span(0, 11), b=span(-5, 5), homes=span(0, 2), label=st.integers(0, 1), other=st.booleans())
def test_a_class_is_ruled_out_exactly_where_no_row_has_it(shape, a, b, homes, label, other):
    context = fitted(*shape)[2]._context
    query = ask(context, None, "sufficient", Question, time_limit=None)
    box = (*(ValueSet.between(*map(float, ends)) for ends in (a, b, homes)), query.domain.box[3])
    region, outcome = query.domain.within(box), Outcome(label, other)
    inside = np.all([region.has_each(feature, context.data) for feature in range(4)], axis=0)
    meeting = context.data[inside & outcome.met(context.black_box.predict(context.data))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bisection, "FEW_UNSTABLE", -1)
        found = bisection.settle(instance.of_features(query), WantedRow(region, outcome))
    if len(meeting):
        assert any(np.array_equal(found, row, equal_nan=True) for row in meeting)
    else:
        assert found is True


def test_the_relaxation_narrows_bounds_and_cuts_nothing_off():
    program = MixedProgram(Deadline())
    x, y = program.variable(), program.variable(whole=True)
    program.require({x: 1.0, y: 2.0}, high=1.0)
    found = program.tightened([{x: 1.0, y: 1.0}, {y: -4.0}], np.array([[0.0, 2.0], [-4.0, 0.0]]))
    assert found == pytest.approx(np.array([[0, 1], [-2, 0]]), abs=1e-3)
    assert found[0, 1] > 1
    assert found[1, 0] < -2


def test_a_plan_is_judged_rightly_with_narrowed_bounds(monkeypatch):
    network = methods.BY_FORM["network"]._replace(most_enumerated=0)
    monkeypatch.setitem(methods.BY_FORM, "network", network)
    monkeypatch.setattr("suffice.checker.programs.networks.FEW_UNSTABLE", 0)
    model, data, explainer = fitted((30,), 2)
    plan = explainer.recourse(data.iloc[40])
    assert verify(plan, model, data).ok
    forged = verify(replace(plan, lower_bound=plan.distance * 1.01), model, data)
    assert [claim.name for claim in forged.claims if claim.status == "refuted"] == ["lower_bound"]
