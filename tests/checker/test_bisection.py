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
from suffice.checker.instance import Radius, WantedRow
from suffice.context.query import ask
from suffice.models.outcome import Outcome
from suffice.results.question import Question
from suffice.schema.distance import Distance
from suffice.schema.valueset import ValueSet

VALUES = {"a": range(12), "b": range(-5, 6), "home": ["own", "rent", "free"], "c": [0.5, 2, None]}


@cache
def fitted(hidden, n_classes, constraints=()):
    data = pd.DataFrame(itertools.product(*VALUES.values()), columns=list(VALUES))
    score = np.sin(data.a / 2) * data.b + 2 * (data.home == "own") * data.c.fillna(-1)
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    columns = make_column_transformer((OneHotEncoder(), ["home"]), remainder=numbers)
    model = make_pipeline(columns, MLPClassifier(hidden, solver="lbfgs", max_iter=25))
    with warnings.catch_warnings(action="ignore"):
        model.set_params(mlpclassifier__random_state=0)
        model.fit(data, pd.qcut(score.rank(method="first"), n_classes, labels=False))
        return (
            model,
            data,
            Explainer(model, data, domain={"c": VALUES["c"]}, constraints=constraints),
        )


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
        patch.setattr(bisection, "_FEW_UNSTABLE", -1)
        found = bisection.settle(instance.of_features(query), WantedRow(region, outcome))
    if len(meeting):
        assert any(np.array_equal(found, row, equal_nan=True) for row in meeting)
    else:
        assert found is True


@pytest.mark.parametrize("shape", [((30,), 2), ((12, 8), 3)])
@given(position=st.integers(0, 790), over=st.booleans(), tied=st.booleans())
def test_a_radius_is_empty_exactly_up_to_the_nearest_row(shape, position, over, tied):
    _, data, explainer = fitted(*shape, ("a + b <= 12",) * tied)
    context = explainer._context
    query = ask(context, data.iloc[position], "contrastive", Question, time_limit=None)
    fees, slopes = np.array([0, 0, 0.35, 0.2]), np.array([0.1, 0.13, 0, 0])
    distance = Distance(query.row, slopes, fees, np.full(4, 0.3), np.arange(4))
    wanted, case = WantedRow(query.domain, query.outcome), instance.of_features(query)
    rows = context.data[wanted.met(instance.labels_of(case, query.domain, context.data))]
    limit = distance.terms(rows).sum(axis=1).min() + (0.001 if over else -0.001)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bisection, "_FEW_UNSTABLE", -1)
        found = bisection.settle(case, wanted, Radius(distance, limit))
    if over:
        assert any(np.array_equal(found, row, equal_nan=True) for row in rows)
        assert distance.of(found) <= limit
    else:
        assert found is True


def test_a_plan_is_judged_rightly_by_bounds(monkeypatch):
    network = methods.BY_FORM["network"]._replace(most_enumerated=0)
    monkeypatch.setitem(methods.BY_FORM, "network", network)
    monkeypatch.setattr(bisection, "_FEW_UNSTABLE", -1)
    model, data, explainer = fitted((30,), 2)
    plan = explainer.recourse(data.iloc[40])
    assert verify(plan, model, data).ok
    forged = verify(replace(plan, lower_bound=plan.distance * 1.01), model, data)
    assert [claim.name for claim in forged.claims if claim.status == "refuted"] == ["lower_bound"]
