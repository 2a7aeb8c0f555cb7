"""The self-check must notice each way in which a reader could be slightly wrong."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from suffice.readers.interface import UnreadableError
from suffice.readers.selfcheck import SelfCheck
from tests.readers.fitting import black_box_cause, lgb, numbers, opened, towns, xgb

MODELS = [
    DecisionTreeClassifier,
    lambda: RandomForestClassifier(40),
    lambda: xgb(n_estimators=80),
    lgb,
]


def check(subject, **changes):
    wrong = replace(subject.form, splits=replace(subject.form.splits, **changes))
    SelfCheck(wrong, subject.black_box, 1).run(subject.data)


@pytest.mark.parametrize("towards", [-np.inf, np.inf])
@pytest.mark.parametrize("make", MODELS)
def test_thresholds_that_are_one_float_off(make, towards):
    X, y = numbers()
    subject = opened(make().fit(X, y), X)
    with pytest.raises(UnreadableError, match="placed at its thresholds"):
        check(subject, threshold=np.nextafter(subject.form.splits.threshold, towards))


@pytest.mark.parametrize("make", MODELS)
def test_a_wrong_side_for_missing_values_that_the_data_lacks(make):
    X, y = numbers()
    subject = opened(make().fit(X, y), X)
    with pytest.raises(UnreadableError, match="missing"):
        check(subject, missing_left=~subject.form.splits.missing_left)


def test_a_base_score_that_changes_no_row_of_the_data():
    X, y = numbers()
    subject = opened(xgb(n_estimators=80).fit(X, y), X)
    vote = subject.form.vote
    wrong = replace(subject.form, vote=vote._replace(base=vote.base + 0.02))
    np.testing.assert_array_equal(wrong.predict(subject.data), subject.predictions)
    with pytest.raises(UnreadableError):
        SelfCheck(wrong, subject.black_box, 1).run(subject.data)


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
    subject = opened(make_pipeline(encode, DecisionTreeClassifier()).fit(X, y), X)
    assert subject.form.name == "trees"
    assert not subject.domain.box[3].has(subject.schema.columns[3].code("Nice"))
