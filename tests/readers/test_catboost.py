import catboost
import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

from suffice import Bands, Explainer, load_model
from suffice.errors import InputError
from tests.readers.fitting import (
    assert_read_exactly,
    assert_same_scores,
    awkward_rows,
    black_box_cause,
    cat,
    numbers,
    opened,
    towns,
)

ODD = (np.nan, np.inf, -np.inf, 1e39)
OPTIONS = [
    {},
    {"nan_mode": "Max"},
    {"grow_policy": "Lossguide", "nan_mode": "Max"},
    {"grow_policy": "Depthwise"},
    {"iterations": 19, "depth": 2},
]


def raw_scores(model):
    return lambda table: model.predict(table, prediction_type="RawFormulaVal")


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_classifiers(options, classes):
    X, y = numbers(classes, missing=True)
    model = cat(**options).fit(X, y)
    assert_same_scores(assert_read_exactly(model, X, ODD), raw_scores(model))


@pytest.mark.parametrize("loss", ["CrossEntropy", "MultiClass", "MultiClassOneVsAll"])
def test_other_losses(loss):
    X, y = numbers()
    assert_read_exactly(cat(loss_function=loss).fit(X, y), X, ODD)


@pytest.mark.parametrize(("scale", "bias"), [(0.3, [0.2]), (-2.0, [0.4]), (0.7, [0.1, -0.3, 0.2])])
def test_unsorted_classes_and_a_scale_and_bias(scale, bias):
    names = ["z", "a", "m"][: max(2, len(bias))]
    X, y = numbers(len(names))
    model = cat(class_names=names).fit(X, np.array(names)[y])
    model.set_scale_and_bias(scale, bias)
    assert_read_exactly(model, X, ODD)


def test_a_moved_threshold_early_stopping_and_a_saved_file(tmp_path):
    X, y = numbers()
    model = cat(iterations=60, learning_rate=1.0)
    model.fit(X, y == 1, eval_set=(X[::-1], y == 1), early_stopping_rounds=3)
    assert model.tree_count_ < 60
    model.set_probability_threshold(0.7)
    model.save_model(str(tmp_path / "model.cbm"))
    assert_read_exactly(model, X, ODD)
    loaded = catboost.CatBoost().load_model(str(tmp_path / "model.cbm"))
    assert_read_exactly(loaded, X, ODD, model.predict)


@pytest.mark.parametrize("dtype", ["category", object])
@pytest.mark.parametrize("policy", ["SymmetricTree", "Lossguide"])
def test_one_hot_categories_with_an_unseen_one(policy, dtype):
    X, y = towns(levels=["Oslo", "Köln", "Riga", "Kyiv"])
    model = cat(cat_features=["town"], one_hot_max_size=9, grow_policy=policy, iterations=15)
    model.fit(X, y)
    data = X.assign(town=pd.Series(["Nice", *X.town[1:]], dtype=dtype))
    context = assert_read_exactly(model, data, [np.inf])
    assert context.form.splits.sets
    assert_same_scores(context, raw_scores(model))


def test_one_hot_categories_that_are_integers():
    X, y = towns(levels=[94107, 3, 10115, 75001])
    X["town"] = X.town.astype(int)
    model = cat(cat_features=["town"], one_hot_max_size=9, iterations=15).fit(X, y)
    assert assert_read_exactly(model, X).form.splits.sets


def test_a_frame_for_a_model_fitted_on_an_array():
    X, y = numbers()
    assert_read_exactly(cat().fit(X, y), pd.DataFrame(X, columns=list("abcd")))


def customers(classes=2, rows=300):
    """The class hangs on categories together, and on a category with a number."""
    rng = np.random.default_rng(0)
    job, town, sex = (rng.integers(n, size=rows) for n in (4, 6, 2))
    age = np.where(rng.random(rows) < 0.1, np.nan, rng.integers(3, size=rows))
    X = pd.DataFrame({"job": np.array(list("pqrs"))[job], "age": age, "town": 10_000 * town})
    X["sex"], X["debt"] = np.array(["f", "m"])[sex], rng.normal(size=rows)
    signal = (
        job / 2 + (job * town) % 3 + 3 * sex * (town % 2) + (town % 3) * (age == 2) + X.debt / 3
    )
    return X, np.searchsorted(np.quantile(signal, np.arange(1, classes) / classes), signal)


def counting(**options):
    """With so few rounds, CatBoost combines no columns unless it is told to."""
    usual = {"cat_features": ["job", "town", "sex"], "iterations": 25, "depth": 4}
    return cat(**usual | {"max_ctr_complexity": 4, "model_size_reg": 0} | options)


def assert_same_everywhere(context, model):
    rows = np.vstack([context.data, awkward_rows(context)])
    expected = raw_scores(model)(context.schema.decode(rows))
    np.testing.assert_array_equal(context.form.scores(rows), expected.reshape(len(rows), -1))


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        (2, {"max_ctr_complexity": 1}),
        (2, {"grow_policy": "Lossguide"}),
        (2, {}),
        (2, {"nan_mode": "Max"}),
        (3, {"one_hot_max_size": 4}),
        (2, {"simple_ctr": ["Buckets", "Counter"], "combinations_ctr": ["Buckets:Prior=0.3"]}),
    ],
    ids=str,
)
def test_target_statistics_with_unseen_levels(classes, options):
    X, y = customers(classes)
    model = counting(**options).fit(X, y)
    data = pd.concat([X, X[:20].assign(job="new"), X[:20].assign(town=7)], ignore_index=True)
    assert_same_everywhere(assert_read_exactly(model, data), model)


def test_statistics_on_categories_with_borders_and_one_hot_tests(tmp_path):
    X, y = customers()
    model = counting(iterations=40).fit(X, y)
    model.save_model(str(tmp_path / "model.json"), format="json")
    saved = (tmp_path / "model.json").read_text()
    assert '"cat_feature_exact_value"' in saved
    assert '"float_feature"' in saved
    assert_same_everywhere(opened(model, X), model)
    found = Explainer(model, X, n_threads=1).contrastive(X.iloc[0])
    assert model.predict(found.counterfactual).ravel()[0] != found.prediction


def test_statistics_behind_a_pipeline():
    X, y = customers()
    X = X[["job", "sex"]].astype(object).mask(X.age.isna(), axis=0)
    imputer = SimpleImputer(strategy="constant", fill_value="none")
    model = make_pipeline(imputer, counting(cat_features=[0, 1])).fit(X, y)
    assert_read_exactly(model, X, [np.nan])


@pytest.mark.parametrize("complexity", [1, 4])
@pytest.mark.parametrize(("column", "level"), [("job", "q"), ("town", 20_000)])
def test_statistics_of_a_level_that_the_data_lacks(column, level, complexity):
    X, y = customers()
    model = counting(max_ctr_complexity=complexity).fit(X, y)
    data = X.replace({column: {level: level * 7}})  # As many levels, but not the same.
    cause = black_box_cause(model, data)
    assert "only hashes" in cause
    assert repr(column) in cause


def test_too_many_combinations_name_the_remedy():
    X, y = customers()
    model = counting().fit(X, y)
    many = pd.concat([X] * 8, ignore_index=True)
    many = many.assign(job=many.index.astype(str), town=many.index)
    assert "max_ctr_complexity=1" in black_box_cause(model, pd.concat([X, many]))


class Squares:
    def calc_ders_range(self, approxes, targets, weights):
        return [(targets[i] - approxes[i], -1.0) for i in range(len(targets))]


def regressor(kind=catboost.CatBoostRegressor, **options):
    small = cat(iterations=9).get_params() | options
    return kind(small) if kind is catboost.CatBoost else kind(**small)


def assert_cut_exactly(model, X, scores, odd=ODD):
    reached = np.unique(scores)[::3][:50]
    assert_read_exactly(Bands(model, np.union1d(reached, np.nextafter(reached, -np.inf))), X, odd)


@pytest.mark.parametrize(
    "loss", ["RMSE", "MAE", "Quantile:alpha=0.8", "Poisson", "Tweedie:variance_power=1.5"]
)
def test_regressors(loss):
    X, y = numbers(5, missing=True)
    model = regressor(loss_function=loss).fit(X, y)
    assert_cut_exactly(model, X, model.predict(X))


@pytest.mark.parametrize("stored_as", ["cbm", "json"])
def test_a_saved_regressor_keeps_its_link(stored_as, tmp_path):
    X, y = numbers(5)
    model = regressor(loss_function="Poisson").fit(X, y)
    model.save_model(tmp_path / "model", format=stored_as)
    loaded = load_model(tmp_path / "model")
    np.testing.assert_allclose(loaded.predict(X), model.predict(X), rtol=1e-12)
    assert_cut_exactly(loaded, X, loaded.predict(X))


def test_a_plain_model_predicts_its_sum_whatever_the_loss():
    X, y = numbers(5)
    model = regressor(catboost.CatBoost, loss_function="Poisson").fit(X, y)
    assert model.predict(X).min() < 0
    assert_cut_exactly(model, X, model.predict(X))


def test_a_regressor_with_target_statistics():
    X, y = customers(5)
    model = regressor(**counting().get_params()).fit(X, y)
    assert_cut_exactly(model, X, model.predict(X), ())


@pytest.mark.filterwarnings("ignore:Failed to optimize")
@pytest.mark.parametrize("kind", [catboost.CatBoostRegressor, catboost.CatBoostClassifier])
def test_a_custom_objective(kind):
    X, y = numbers()
    model = regressor(
        kind, loss_function=Squares(), eval_metric="MAE" if "Reg" in kind.__name__ else "Logloss"
    ).fit(X, y)
    scores = getattr(model, "predict_proba", model.predict)(X).reshape(len(X), -1)[:, -1]
    assert_read_exactly(Bands(model, [np.sort(scores)[100]]), X, ODD)


@pytest.mark.parametrize(
    "loss", ["MultiRMSE", "RMSEWithUncertainty", "MultiQuantile:alpha=0.2,0.8"]
)
def test_several_outputs_are_refused(loss):
    X, y = numbers(5)
    model = regressor(loss_function=loss).fit(X, np.c_[y, -y] if loss == "MultiRMSE" else y)
    with pytest.raises(InputError, match="several outputs"):
        Bands(model, [1.0])


@pytest.mark.parametrize("kind", [catboost.CatBoostClassifier, catboost.CatBoost])
def test_cuts_on_the_probability(kind):
    X, y = numbers()
    model = regressor(kind, loss_function="Logloss").fit(X, y)
    model.set_scale_and_bias(0.7, [0.1])
    assert_cut_exactly(model, X, model.predict(X, prediction_type="Probability")[:, 1])


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_calibration(method):
    X, y = numbers()
    model = CalibratedClassifierCV(FrozenEstimator(cat().fit(X, y)), method=method).fit(X, y)
    assert_read_exactly(model, X, ODD)


def test_it_is_never_handed_a_missing_category(monkeypatch):
    pl = pytest.importorskip("polars")
    homes = pl.Series(["rent", "own", "free"] * 20, dtype=pl.Enum(["rent", "own", "free"]))
    X = pl.DataFrame({"pay": np.arange(60.0), "home": homes})
    model = cat(cat_features=["home"]).fit(X, (X["home"] == "own").to_numpy().astype(int))
    build, gaps = catboost.Pool.__init__, []

    def watched(pool, data, *arguments, **options):
        gaps.append(isinstance(data, pl.DataFrame) and data["home"].null_count() > 0)
        if gaps[-1]:
            raise catboost.CatBoostError
        build(pool, data, *arguments, **options)

    monkeypatch.setattr(catboost.Pool, "__init__", watched)
    explainer = Explainer(model, X)
    with pytest.raises(InputError, match="no missing value in column 'home'"):
        explainer.sufficient({"pay": 1.0, "home": None})
    assert explainer.form == "trees"
    assert set(gaps) == {False}
