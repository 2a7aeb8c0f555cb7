"""Models that take categories themselves: their splits, their levels, and codes for names."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from suffice import Explainer, read_table
from suffice.errors import InputError
from suffice.readers import catboost, lightgbm
from suffice.readers.ensemble import Inputs
from suffice.readers.registry import interface_of
from suffice.readers.transforms import identity_transforms
from tests.readers.fitting import (
    TOWNS,
    assert_read_exactly,
    black_box_cause,
    cat,
    lgb,
    numbers,
    opened,
    towns,
    xgb,
)

TREES_TAKE_CATEGORIES = pytest.mark.skipif(
    "categorical_features" not in DecisionTreeClassifier().get_params(),
    reason="needs scikit-learn 1.10",
)
ENCODING = [
    pytest.param(HistGradientBoostingClassifier(max_iter=8, min_samples_leaf=5), id="histogram"),
    *(
        pytest.param(model, id=type(model).__name__, marks=TREES_TAKE_CATEGORIES)
        for model in (
            DecisionTreeClassifier(random_state=0),
            ExtraTreeClassifier(random_state=0),
            RandomForestClassifier(3, random_state=0),
            ExtraTreesClassifier(3, random_state=0),
        )
    ),
]


def without(frame, level):
    rest = frame[frame.town != level]
    return rest.assign(town=rest.town.cat.remove_unused_categories())


def scaling():
    scale = make_column_transformer((StandardScaler(), ["debt"]), remainder="passthrough")
    return scale.set_output(transform="pandas")


@pytest.mark.parametrize("model", ENCODING)
def test_names_with_one_absent_one_unseen_and_missing(model):
    X, y = towns()
    model = clone(model).set_params(categorical_features=["town"]).fit(X, y)
    data = without(X, "Riga")
    context = assert_read_exactly(
        model, data.assign(town=data.town.cat.add_categories("Cork")), [np.nan]
    )
    assert context.form.splits.sets
    assert set(context.schema.columns[3].levels) == {*TOWNS, "Cork"}


@pytest.mark.parametrize("model", ENCODING)
def test_numbers_as_categories(model):
    X, y = numbers()
    X[:, 3] = X[:, 3] * 10 + np.arange(len(X)) % 7  # More than a word of bits.
    model = clone(model).set_params(categorical_features=[2, 3]).fit(X, y)
    assert_read_exactly(model, X[X[:, 3] != 13], [np.nan, 13, 13.5, -1])


@pytest.mark.parametrize("model", ENCODING)
@pytest.mark.parametrize("container", ["polars", "pandas"])
def test_none_is_a_category_of_its_own(model, container):
    X, _ = towns()
    names = [None if town == "Oslo" else town for town in X.town]
    if container == "polars":
        table = pl.DataFrame({"age": X.age.to_numpy(), "town": names})
    else:
        table = pd.DataFrame({"age": X.age, "town": pd.Series(names, dtype=object)})
    model = (
        clone(model)
        .set_params(categorical_features=["town"])
        .fit(table, (X.age > 0) ^ (X.town == "Oslo"))
    )
    assert_read_exactly(model, table, [np.nan])


@TREES_TAKE_CATEGORIES
@pytest.mark.parametrize("committee", [AdaBoostClassifier, BaggingClassifier])
def test_committees_of_trees_with_categories(committee):
    X, y = numbers()
    member = DecisionTreeClassifier(max_depth=3, categorical_features=[3])
    assert_read_exactly(committee(member, n_estimators=4, random_state=0).fit(X, y), X)


def test_an_unknown_level_that_the_encoder_warns_of():
    X, _ = towns()
    X = X[(X.town != "Riga") | (X.index < 60)].astype({"town": str})
    encoder = OneHotEncoder(handle_unknown="warn", min_frequency=20)
    model = make_pipeline(make_column_transformer((encoder, ["town"])), DecisionTreeClassifier())
    model.fit(X, X.town == "Riga")
    data = X.replace({"town": {"Oslo": "Cork"}})
    with warnings.catch_warnings(action="ignore"):
        explainer = Explainer(model, data, n_threads=1)
        assert explainer.form == "trees"
        np.testing.assert_array_equal(explainer.predict(data), model.predict(data))


def encoding_tree():
    encode = make_column_transformer((OrdinalEncoder(), [3]), remainder="passthrough")
    return make_pipeline(encode, DecisionTreeClassifier(max_depth=3))


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(scaling(), HistGradientBoostingClassifier(max_iter=5)),
        make_pipeline(scaling(), xgb(enable_categorical=True)),
        make_pipeline(scaling(), lgb()),
        make_pipeline(
            make_union(make_column_transformer((StandardScaler(), [0, 1])), "passthrough"),
            HistGradientBoostingClassifier(max_iter=5, categorical_features=[5]),
        ),
        BaggingClassifier(encoding_tree(), n_estimators=2),
        CalibratedClassifierCV(encoding_tree(), cv=2),
    ],
    ids=["histogram", "xgboost", "lightgbm", "union", "bagging", "calibrated"],
)
def test_levels_are_found_behind_pipelines_and_in_members(model):
    levels = interface_of(model.fit(*towns())).levels
    assert {position: set(known) for position, known in levels.items()} == {3: set(TOWNS)}


def test_a_level_that_only_the_final_model_knows_joins_the_domain():
    X, y = towns()
    model = make_pipeline(scaling(), lgb()).fit(X, y)
    assert "Riga" in assert_read_exactly(model, without(X, "Riga")).schema.columns[3].levels


def test_the_levels_of_voters_are_joined_in_their_order():
    X, y = towns()
    model = VotingClassifier([("one", encoding_tree()), ("two", encoding_tree())]).fit(X, y)
    model.estimators_[0].fit(without(X, "Bern"), y[X.town != "Bern"])
    assert interface_of(model).levels == {3: (*sorted(set(TOWNS) - {"Bern"}), "Bern")}


def test_lightgbm_finds_an_ordered_column_beside_a_declared_one():
    X, y = towns(ordered=True)
    X["zone"] = np.arange(len(X)) % 9
    model = lgb().fit(X, y, categorical_feature=["zone"])
    assert interface_of(model).levels == {3: tuple(TOWNS)}
    assert_read_exactly(model, without(X, "Riga"))


def test_lightgbm_with_an_ordered_column_that_cannot_be_told_from_a_flag(tmp_path):
    X, y = towns(ordered=True)
    X["flag"] = np.arange(len(X)) % 2
    model = lgb().fit(X, y)
    assert interface_of(model).levels == {}
    assert "lacks its categories 'Riga'" in black_box_cause(model, without(X, "Riga"))
    X.to_csv(tmp_path / "rows.csv", index=False)
    context = opened(model, read_table(tmp_path / "rows.csv", model))
    assert context.form.name == "trees"
    np.testing.assert_array_equal(context.predictions, model.predict(X))


def test_catboost_is_not_read_without_a_level_that_it_tests():
    X, _ = towns()
    model = cat(cat_features=["town"], one_hot_max_size=9).fit(X, X.town == "Riga")
    assert "only hashes" in black_box_cause(model, without(X, "Riga"))


@pytest.mark.parametrize(
    ("reader", "model"), [(lightgbm, lgb()), (catboost, cat(cat_features=[3], one_hot_max_size=9))]
)
def test_the_settled_levels_of_a_saved_reason_need_not_be_all(reader, model):
    X, _ = towns()
    data = without(X, "Riga")
    model.fit(X, X.town == "Riga")
    context = opened(lambda table: table.town == "Oslo", data)
    inputs = Inputs(identity_transforms(context.schema), data, context.data, levels_settled=True)
    assert reader.read(model, inputs).splits.sets


@pytest.mark.parametrize("model", [xgb(enable_categorical=True), lgb()], ids=["xgb", "lgb"])
@pytest.mark.parametrize("levels", [TOWNS, [30, 10, 20, 5]], ids=str)
def test_codes_for_names_are_refused_in_a_frame_and_followed_in_an_array(model, levels):
    X, y = towns(levels=levels)
    coded = X.assign(town=X.town.cat.codes)
    with pytest.raises(InputError, match=r"'town' holds 0, 1|not in the training set"):
        opened(model.fit(X, y), coded)
    context = assert_read_exactly(model, coded.to_numpy())
    np.testing.assert_array_equal(context.predictions, model.predict(X))


@pytest.mark.parametrize("model", [xgb(enable_categorical=True), lgb()], ids=["xgb", "lgb"])
def test_names_for_codes_are_refused(model):
    X, y = towns()
    model.fit(X.assign(town=X.town.cat.codes.astype("category")), y)
    with pytest.raises(InputError, match=r"'town' holds.*code"):
        opened(model, X)


def test_lightgbm_refuses_names_where_it_was_fitted_on_numbers():
    X, y = towns()
    with pytest.raises(InputError, match=r"fitted on 0 columns of categories.*'town'"):
        opened(lgb().fit(X.assign(town=X.town.cat.codes), y), X)
