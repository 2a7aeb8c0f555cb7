"""A tree as a function of its tests."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import suffice
from tests.search.hitting.brute import as_sets, boolean_table, minimal_reasons, random_case, seeds


@given(seeds)
def test_reasons_over_tests_match_exhaustion(seed):
    rng = np.random.default_rng(seed)
    data = rng.integers(0, 4, (60, 3)).astype(float)
    model = DecisionTreeClassifier(max_leaf_nodes=int(rng.integers(2, 22)), random_state=0)
    tree = model.fit(data, rng.integers(0, 3, len(data))).tree_
    asked = [f"x{c} <= {t:g}" for c, t in zip(tree.feature, tree.threshold, strict=True)]
    own = {
        asked[node]: data[0, tree.feature[node]] <= tree.threshold[node]
        for node in np.flatnonzero(tree.children_left >= 0)
    }

    def walk(answers):
        node, path = 0, set()
        while tree.children_left[node] >= 0:
            path.add(asked[node])
            node = (tree.children_left if answers[asked[node]] else tree.children_right)[node]
        return tree.value[node].argmax(), path

    label, path = walk(own)
    worlds = (dict(zip(own, a, strict=True)) for a in product([False, True], repeat=len(own)))
    flips = {frozenset(t for t in own if w[t] != own[t]) for w in worlds if walk(w)[0] != label}
    flips = minimal_reasons("contrastive", list(own), flips)
    explainer = suffice.Explainer(model, data)
    for kind in ("sufficient", "contrastive"):
        expected = minimal_reasons(kind, list(own), flips)
        assert as_sets(explainer.reasons(data[0], kind=kind, unit="split")) == expected
        assert explainer.count(data[0], kind=kind, unit="split") == len(expected)
    assert set(explainer.direct(data[0], unit="split").features) == path


@given(seeds)
def test_the_view_predicts_as_the_tree_and_its_conditions_mirror_the_tests(seed):
    case = random_case(seed)
    context = case.explainer._context
    view = context.split_view()
    assert len(set(view.units.names)) == len(view.tests)
    answers = view.code(context.data)
    assert (
        context.classes.decode(view.trees.predict(answers)) == case.model.predict(case.data)
    ).all()
    for test in range(len(view.tests)):
        condition = view.condition(test, context.data[0])
        held = [condition.holds(value) for value in case.data[condition.columns[0]]]
        assert held == (answers[:, test] == answers[0, test]).tolist()


def names(model, data, row=None):
    row = data.iloc[0] if row is None else row
    return list(suffice.Explainer(model, data).relevance(row, unit="split"))


def test_a_test_is_named_in_the_digits_that_matter():
    data = pd.DataFrame({"age": [30, 31, 31], "rate": [0.1, 0.1, 0.2]})
    model = DecisionTreeClassifier(random_state=0).fit(data, [0, 1, 2])
    assert names(model, data) == ["age <= 30.5", "rate <= 0.14999999"]
    # In float32, 0.15 lies above the threshold, so it would be a false name.
    assert model.predict(pd.DataFrame({"age": 31, "rate": [0.14999999, 0.15]})).tolist() == [1, 2]


def test_a_test_behind_a_scaler_is_named_in_raw_units():
    data = pd.DataFrame({"income": [1000.0, 2000.0, 2000.0]})
    model = make_pipeline(StandardScaler(), DecisionTreeClassifier()).fit(data, [0, 1, 1])
    (name,) = names(model, data)
    threshold = float(name.removeprefix("income <= "))
    assert model.predict(pd.DataFrame({"income": [threshold, threshold + 1e-6]})).tolist() == [0, 1]


def test_a_strict_test_is_named_so():
    xgboost = pytest.importorskip("xgboost")
    data = pd.DataFrame({"rate": [0.1, 0.3] * 20})
    model = xgboost.XGBClassifier(n_estimators=1).fit(data, [0, 1] * 20)
    assert names(model, data) == ["rate < 0.3"]


def test_the_side_of_missing_values_counts_only_where_one_can_occur():
    # Missing values follow the larger child, which is the right one for b only where a is 0.
    rows = np.repeat([(0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0)], [1, 9, 3, 2], axis=0)
    data = pd.DataFrame(rows, columns=["a", "b"])
    model = DecisionTreeClassifier(random_state=0).fit(data, 2 * data.a + data.b)
    assert names(model, data) == ["a <= 0.5", "b <= 0.5"]
    gap = {"a": 0.0, "b": np.nan}
    assert names(model, data, gap) == ["a <= 0.5", "b <= 0.5", "b <= 0.5 or missing"]


def test_a_test_for_presence_is_named_so():
    data = pd.DataFrame({"a": [1.0, 2.0, np.nan, np.nan]})
    assert names(DecisionTreeClassifier().fit(data, [0, 0, 1, 1]), data) == ["a is not missing"]


def test_sets_of_categories_are_named_by_their_levels():
    lightgbm = pytest.importorskip("lightgbm")
    data = pd.DataFrame({"home": pd.Categorical(["own", "rent", "free"] * 40)})
    model = lightgbm.LGBMClassifier(n_estimators=1, learning_rate=1, verbose=-1)
    assert names(model.fit(data, data.home == "own"), data) == ["home = own"]


def test_a_tree_without_tests_has_the_empty_reason():
    data = boolean_table(2)
    model = DecisionTreeClassifier(min_samples_split=9).fit(data, [0, 0, 0, 1])
    explainer, row = suffice.Explainer(model, data), data.iloc[0]
    for unit in ("feature", "split"):
        assert [reason.features for reason in explainer.reasons(row, unit=unit)] == [()]
        assert not explainer.reasons(row, kind="contrastive", unit=unit)
        assert explainer.direct(row, unit=unit).features == ()


def test_a_feature_without_tests_may_still_be_named():
    data = boolean_table(2)
    explainer = suffice.Explainer(DecisionTreeClassifier().fit(data, data.x1), data)
    for options in ({"prefer": {"x2": 1}}, {"cost": {"x2": 1}}, {"exclude": ["x2"]}):
        (reason,) = explainer.reasons(data.iloc[0], unit="split", **options)
        assert reason.features == ("x1 <= 0.5",)
    with pytest.raises(suffice.InputError, match="Unknown feature 'x3'"):
        explainer.reasons(data.iloc[0], unit="split", prefer={"x3": 1})


def test_tests_and_paths_need_a_single_tree():
    data = boolean_table(2)
    explainer = suffice.Explainer(RandomForestClassifier(3).fit(data, data.x1), data)
    with pytest.raises(suffice.UnsupportedError, match=r"unit='split'.*has 3 trees"):
        explainer.count(data.iloc[0], unit="split")
    with pytest.raises(suffice.UnsupportedError, match=r"direct\(\).*has 3 trees"):
        explainer.direct(data.iloc[0])


def test_split_names_are_in_raw_units():
    X = pd.DataFrame({"a": np.arange(100.0, 200.0)})
    model = make_pipeline(StandardScaler(), DecisionTreeClassifier()).fit(X, X.a > 150)
    (name,) = suffice.Explainer(model, X).sufficient(X.iloc[0], unit="split").features
    assert 150 <= float(name.split()[-1]) <= 151, name
