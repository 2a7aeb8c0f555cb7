"""The self-check must notice each way in which a reader could be slightly wrong."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from suffice.readers.interface import UnreadableError
from suffice.readers.selfcheck import SelfCheck
from tests.engines.networks.brute import classifier, finite_case, fit, labelled_rows
from tests.readers.fitting import black_box_cause, lgb, numbers, opened, towns, xgb

MODELS = [
    DecisionTreeClassifier,
    lambda: RandomForestClassifier(40),
    lambda: xgb(n_estimators=80),
    lgb,
]


def check(context, **changes):
    wrong = replace(context.form, splits=replace(context.form.splits, **changes))
    SelfCheck(wrong, context.black_box, context.data, 1).run()


@pytest.mark.parametrize("towards", [-np.inf, np.inf])
@pytest.mark.parametrize("make", MODELS)
def test_thresholds_that_are_one_float_off(make, towards):
    X, y = numbers()
    context = opened(make().fit(X, y), X)
    with pytest.raises(UnreadableError, match="placed at its thresholds"):
        check(context, threshold=np.nextafter(context.form.splits.threshold, towards))


@pytest.mark.parametrize("make", MODELS)
def test_a_wrong_side_for_missing_values_that_the_data_lacks(make):
    X, y = numbers()
    context = opened(make().fit(X, y), X)
    with pytest.raises(UnreadableError, match="missing"):
        check(context, missing_left=~context.form.splits.missing_left)


def test_a_base_score_that_changes_no_row_of_the_data():
    X, y = numbers()
    context = opened(xgb(n_estimators=80).fit(X, y), X)
    vote = context.form.vote
    wrong = replace(context.form, vote=vote._replace(base=vote.base + 0.02))
    np.testing.assert_array_equal(wrong.predict(context.data), context.predictions)
    with pytest.raises(UnreadableError):
        SelfCheck(wrong, context.black_box, context.data, 1).run()


def test_a_model_that_does_not_follow_its_own_trees_becomes_a_black_box():
    X, y = numbers()
    model = RandomForestClassifier(3, random_state=0).fit(X, y)
    member = model.estimators_[0]
    member.predict_proba = lambda rows, check_input: np.tile([0.0, 9.0], (len(rows), 1))
    assert "differs from its own predict" in black_box_cause(model, X)


def test_a_level_that_the_pipeline_refuses_is_left_out():
    X, y = towns()
    X["town"] = X.town.cat.add_categories("Nice")
    encode = make_column_transformer((OneHotEncoder(), ["town"]), remainder="passthrough")
    context = opened(make_pipeline(encode, DecisionTreeClassifier()).fit(X, y), X)
    assert context.form.name == "trees"
    assert not context.domain.box[3].has(context.schema.columns[3].code("Nice"))


def with_exceptions(usual, exceptions):
    """A tree's context, and its form as misread: without the splits that set some values apart.

    The data has only `usual` values in that column, so nothing in it shows the misreading.
    """
    values = np.tile(np.append(usual, exceptions), 2)
    X = np.column_stack([np.repeat([-1, 1], len(values) // 2), values])
    ordinary, positive = np.isin(values, usual), X[:, 0] > 0
    context = opened(DecisionTreeClassifier().fit(X, positive & ordinary), X[ordinary])
    wrong = opened(DecisionTreeClassifier().fit(X, positive), X[ordinary]).form
    np.testing.assert_array_equal(wrong.predict(context.data), context.predictions)
    return context, wrong


@pytest.mark.parametrize(
    ("usual", "exceptions", "where"),
    [
        (np.delete(np.arange(200), 77), [77], "each small value"),
        (np.delete(np.arange(200.0), 150), [150], "each small value"),
        (np.arange(100), [102], "each small value"),
        (np.array([0.1, 0.4, 0.5, 0.9]), [0.45], "whole domain"),
        (np.array([0.1, 0.9]), [1e20], "whole domain"),
        (np.array([0.1, 0.9]), [-1e4], "whole domain"),
        (np.array([0.1, 0.9]), [np.nan], "missing"),
    ],
)
def test_splits_on_a_column_that_the_form_believes_untested(usual, exceptions, where):
    context, wrong = with_exceptions(usual, exceptions)
    with pytest.raises(UnreadableError, match=where):
        SelfCheck(wrong, context.black_box, context.data, 1).run()


def rows_asked(model, data):
    """The rows that the model is asked about while it is read."""
    predict, tables = type(model).predict, []

    def recording(self, table):
        tables.append(pd.DataFrame(table))
        return predict(self, table)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(model), "predict", recording)
        assert opened(model, data).form.name == "trees"
    return pd.concat(tables)


def test_every_value_of_every_small_column_is_tried():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(250, size=(30, 40))).add_prefix("n")
    X.iloc[:2] = [[0], [249]]
    X["town"] = pd.Categorical(rng.integers(9, size=30), range(250))
    model = make_pipeline(make_column_transformer(("passthrough", ["n0"])), MODELS[0]())
    for _, values in rows_asked(model.fit(X, X.n0 > 99), X).items():
        assert set(values) >= set(range(250))


def test_a_dropped_column_of_very_many_levels_adds_few_rows():
    X, y = towns()
    X["town"] = pd.Categorical.from_codes(range(len(X)), range(100_000))
    model = make_pipeline(make_column_transformer(("passthrough", ["age", "debt"])), MODELS[0]())
    assert len(rows_asked(model.fit(X, y), X)) < 10_000


def test_a_newer_library_is_checked_on_more_rows(monkeypatch):
    X, y = numbers()
    model = DecisionTreeClassifier(max_depth=3).fit(X, y)
    counts = []
    for version in ("1.6.0", "99.0"):
        monkeypatch.setattr(sklearn, "__version__", version)
        counts.append(len(rows_asked(model, X).drop_duplicates()))
    assert counts[1] > 4 * counts[0]


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize(("dtype", "shift"), [(np.float32, 1e-3), (np.float64, 1e-7)])
@pytest.mark.parametrize("hidden", [(), (6,)])
def test_a_boundary_that_is_slightly_off(hidden, dtype, shift, sign):
    X, y = labelled_rows(2, dtype)
    context = opened(fit(classifier(hidden, 0), X, y), X)
    wrong = context.form.cut_at_margin(sign * shift)
    np.testing.assert_array_equal(wrong.predict(context.data), context.predictions)
    with pytest.raises(UnreadableError, match="decision boundary"):
        SelfCheck(wrong, context.black_box, context.data, 1).run()


def test_a_weight_that_shows_only_beyond_the_data():
    X, y = labelled_rows(2)
    model = LogisticRegression().fit(X, y)
    model.coef_[0, 3] = 0
    wrong = opened(model, X).form
    model.coef_[0, 3] = 1e-15
    with pytest.raises(UnreadableError, match="whole domain"):
        SelfCheck(wrong, wrong.black_box, X, 1).run()


@pytest.mark.parametrize("seed", [1, 2])
def test_a_network_behind_a_pipeline_passes_the_strict_check(seed, monkeypatch):
    model, table = finite_case(seed, (4,), 3)
    monkeypatch.setattr(sklearn, "__version__", "99.0")
    assert opened(model, table[::50]).form.name == "network"
