"""The checker's programs for models made of models, against brute force."""

import itertools
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from suffice import Bands, Explainer, Mean, Product, verify
from suffice.checker import branching, composite
from suffice.checker.exact.finder import RowFinder
from suffice.checker.instance import Budget, WantedRow, of_features
from suffice.context.context import Context
from suffice.context.query import about_scores
from suffice.context.scores import calling
from suffice.context.validation import open_context
from suffice.models.outcome import Outcome
from tests.checker import cases
from tests.checker.cases import statuses, subsets
from tests.checker.test_exact import KINDS, claiming, programs_only

VALUES = {"age": range(6), "kids": range(3), "debt": np.linspace(0.5, 4, 141), "years": [0, 1, 2]}
POINTS = pd.DataFrame(itertools.product(*VALUES.values()), columns=list(VALUES))
DATA = pd.concat([POINTS.iloc[[0, -1]], POINTS.sample(150, random_state=0)], ignore_index=True)
NOISE = np.random.default_rng(0).normal(size=len(DATA))
SIGNAL = DATA.age / 2 - DATA.debt + (DATA.kids == 1) + NOISE / 2
TWO, THREE = (pd.qcut(SIGNAL, count, labels=False) for count in (2, 3))
AMOUNT, X = np.exp(SIGNAL / 2), DATA.drop(columns="years")
SMALL = {"max_iter": 3, "max_leaf_nodes": 4, "min_samples_leaf": 5, "learning_rate": 0.6}


def boosted(**options):
    return HistGradientBoostingClassifier(**SMALL, **options)


def counts(**options):
    return HistGradientBoostingRegressor(loss="poisson", **SMALL, **options).fit(X, AMOUNT)


def logged(model, function=np.log):
    curve = make_column_transformer(
        (FunctionTransformer(function), ["debt"]), remainder="passthrough"
    )
    return make_pipeline(curve, model)


def members():
    forest = RandomForestClassifier(2, max_depth=2, random_state=0)
    return [("boosted", boosted()), ("forest", forest), ("linear", LogisticRegression())]


MODELS = {
    "folds": lambda: CalibratedClassifierCV(boosted(), cv=2).fit(DATA, TWO),
    "isotonic": lambda: CalibratedClassifierCV(boosted(), method="isotonic", cv=2).fit(DATA, TWO),
    "vote": lambda: VotingClassifier(members(), voting="soft").fit(DATA, TWO),
    "stack": lambda: StackingClassifier(members(), cv=2).fit(DATA, TWO),
    "softmax": lambda: boosted().fit(DATA, THREE),
    "against the rest": lambda: OneVsRestClassifier(boosted()).fit(DATA, THREE),
    "vote of three": lambda: VotingClassifier(members()[:2], voting="soft").fit(DATA, THREE),
    "tariff": lambda: Product([counts(), logged(PoissonRegressor()).fit(X, AMOUNT), "years"]),
    "signed": lambda: Product([boosted().fit(X, TWO), Ridge().fit(X, SIGNAL), "years"]),
    "curves": lambda: Mean(
        [
            logged(Ridge()).fit(DATA, -3 * SIGNAL),
            logged(Ridge(), np.square).fit(DATA, SIGNAL),
            Ridge().fit(DATA, SIGNAL),
        ]
    ),
}
QUICK = ("folds", "vote", "tariff")


@cache
def fitted(name):
    return MODELS[name]()


def banded(name, cuts):
    return Bands(fitted(name), cuts, of=1 if hasattr(fitted(name), "classes_") else None)


def asked(model):
    context = open_context(Context, model, DATA, "independent", None, None, 0, 1)
    return about_scores(context, "monotone", 60)


@cache
def cut(name):
    return asked(banded(name, 0.3)), banded(name, 0.3).scores(POINTS)


def around(query, position, free):
    """The region in which only some columns may differ from a row, and its points."""
    row, kept = DATA.iloc[position], [name for name in VALUES if name not in free]
    fixed = frozenset(map(list(VALUES).index, kept))
    region = query.domain.within(query.domain.fixing(query.context.data[position], fixed))
    return region, (POINTS[kept] == row[kept]).all(axis=1).to_numpy()


@contextmanager
def route(branches):
    """Branch and bound however small the trees are, or else one program for the whole region."""
    with programs_only(), mock.patch.object(branching, "FEW_TESTS", 0 if branches else np.inf):
        yield


def found(query, model, wanted, branches=True, **limits):
    """For the same model with other cuts."""
    context = query.context
    if model is not context.model:
        box = calling(context.black_box, model)
        form = context.form.recut(np.array(model.cuts), box)
        context = replace(context, model=model, black_box=box, form=form)
    with route(branches):
        return RowFinder(of_features(replace(query, context=context))).find([wanted], **limits)


@pytest.mark.parametrize(
    "name", [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in MODELS]
)
@settings(max_examples=4)
@given(free=st.sampled_from(subsets(VALUES)[1:]), position=st.integers(0, 99), top=st.booleans())
def test_a_cut_just_inside_the_scores_is_passed_and_one_just_outside_is_not(
    name, free, position, top
):
    query, scores = cut(name)
    region, near = around(query, position, free)
    side = 1 if top else -1
    extreme = side * (side * scores[near]).max()
    # Between the points, a member with a slope may go a little further.
    beyond = 0.03 if "debt" in free and query.context.form.layers else 1e-4
    for shift, is_passed in ((-1e-4, True), (beyond, False)):
        model = banded(name, extreme + side * shift * max(1, abs(extreme)))
        for branches in (False, True):
            rows = found(query, model, WantedRow(region, Outcome(int(top))), branches)
            assert (rows is not None) == is_passed


@pytest.mark.parametrize("name", ["folds", "isotonic", "softmax"])
def test_a_score_on_the_cut_is_in_the_lower_band(name):
    query, scores = cut(name)
    most = scores.max()
    for level, is_passed in ((most, False), (np.nextafter(most, 0), True)):
        rows = found(query, banded(name, level), WantedRow(query.domain, Outcome(1)))
        assert (rows is not None) == is_passed


@pytest.mark.slow
@pytest.mark.parametrize("name", ["against the rest", "vote of three"])
def test_the_classes_within_reach_are_found(name):
    query, labels = asked(fitted(name)), fitted(name).predict(POINTS)
    for position, free, label in itertools.product((2, 3), (["age"], ["debt", "kids"]), range(3)):
        region, near = around(query, position, free)
        rows = found(query, fitted(name), WantedRow(region, Outcome(label)), position == 2)
        assert (rows is not None) == (label in labels[near])


@pytest.mark.parametrize("name", ["folds", "vote", "tariff"])
def test_a_budget_counts_the_changed_columns(name):
    query, scores = cut(name)
    changes = (DATA.iloc[0] != POINTS).sum(axis=1).to_numpy()
    level = np.quantile(scores, 0.97)
    fewest, wanted = changes[scores > level].min(), WantedRow(query.domain, Outcome(1))
    for limit in (fewest, fewest + 1):
        rows = found(query, banded(name, level), wanted, budget=Budget(np.ones(4, int), limit))
        assert (rows is not None) == (limit > fewest)


def test_monotonicity_follows_the_signs_through_the_formula():
    rising = boosted(monotonic_cst={"age": 1}).fit(X, TWO)
    frequency, signed = counts(monotonic_cst={"age": 1}), Ridge().fit(X, SIGNAL)
    models = {
        Product([rising, frequency, "years"]): (True, False),
        Product([Mean([rising, LogisticRegression().fit(X, TWO)]), "years", -1]): (False, True),
        Product([frequency, signed, "years"]): (False, False),
    }
    for model, expected in models.items():
        query = asked(Bands(model, 0.3))
        steps = np.diff(model.predict(POINTS).reshape(6, -1), axis=0)
        for sign, is_monotone in zip((1.0, -1.0), expected, strict=True):
            assert (sign * steps >= 0).all() == is_monotone
            assert (composite.violating_pair(query, 0, np.array([sign])) is None) == is_monotone


@cache
def blend(second, **options):
    """On categories and missing values, behind pipelines."""
    one, other = cases.case("boosted"), cases.case(second)
    model = Mean([one.model, other.model], [2, 1])
    known = one._replace(model=model, labels=model.predict(one.points))
    return known, Explainer(model, known.data, domain=cases.VALUES, **options)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")
@settings(max_examples=24)
@given(
    second=st.sampled_from(["forest", "linear"]),
    kind=st.sampled_from(KINDS),
    names=st.sampled_from(subsets(cases.VALUES)),
    position=st.integers(0, 89),
    constrained=st.booleans(),
    branches=st.booleans(),
)
def test_claims_match_brute_force(second, kind, names, position, constrained, branches):
    known, explainer = blend(second, constraints=("kids <= age + 1",) * constrained)
    occurs = (known.points.kids <= known.points.age + 1).to_numpy() | (not constrained)
    rows = known.data[(known.data.kids <= known.data.age + 1) | (not constrained)]
    row = rows.iloc[position % len(rows)]
    with route(branches):
        verdict = verify(claiming(explainer, kind, names, row), known.model, known.data)
    holds = known.holds(kind, names, row, within=occurs)
    assert statuses(verdict)[kind] == ("confirmed" if holds else "refuted")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["folds", "vote", "tariff"])
@pytest.mark.parametrize("options", [{}, {"groups": {"family": ["age", "kids"]}}])
def test_true_answers_are_confirmed_and_a_plan_that_is_not_closest_is_refuted(name, options):
    model, row = banded(name, np.median(cut(name)[1])), DATA.iloc[5]
    explainer = Explainer(model, DATA, **options)
    plan = explainer.recourse(row)
    changed = plan.features[0]
    further = explainer.recourse(row, exclude=[changed]).to_dict()
    further["question"]["exclude"] = []
    with route(branches=True):
        for answer in (
            explainer.sufficient(row),
            plan,
            explainer.score_range(row, unknown=["debt"]),
        ):
            assert set(statuses(verify(answer, model, DATA)).values()) == {"confirmed"}
        assert statuses(verify(further, model, DATA))["lower_bound"] == "refuted"
