"""Regressors, isolation forests and boosters' probabilities, cut at their own predictions."""

import pickle
import warnings

import joblib
import lightgbm
import numpy as np
import pytest
import skops.io
import xgboost
from sklearn import ensemble, linear_model, svm, tree
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer, StandardScaler

from suffice import Bands, Explainer, InputError, load_model
from tests.readers.fitting import (
    assert_read_exactly,
    black_box_cause,
    lgb,
    numbers,
    opened,
    towns,
    xgb,
)

X, GRADES = numbers(classes=8)
Y = (GRADES + 0.5) / 8.3
HOLED = numbers(classes=8, missing=True)[0]
TOWNS = towns()[0]


def forest(kind=ensemble.RandomForestRegressor):
    return kind(3, max_depth=4, random_state=0)


def boosting(**options):
    return ensemble.GradientBoostingRegressor(n_estimators=5, random_state=0, **options)


def histogram(**options):
    return ensemble.HistGradientBoostingRegressor(max_iter=5, max_depth=3, **options)


def xgb_regressor(**options):
    return xgboost.XGBRegressor(**xgb().get_params() | {"objective": "reg:squarederror"} | options)


def lgb_regressor(**options):
    return lightgbm.LGBMRegressor(**lgb().get_params() | options)


def voting(*members, weights=None):
    return ensemble.VotingRegressor([(str(k), m) for k, m in enumerate(members)], weights=weights)


def fitted(model, data=X, target=Y):
    with warnings.catch_warnings(action="ignore"):
        return clone(model).fit(data, target)


def cuts_at(scores):
    """Some of the scores, with the floats beside them: a last bit gone wrong changes the band."""
    marks = np.quantile(np.float64(scores), np.linspace(0, 1, 25), method="nearest")
    return np.unique([np.nextafter(marks, -np.inf), marks, np.nextafter(marks, np.inf)])


def assert_cut_exactly(model, data=X, score=None, of=None):
    scores = (score or model.predict)(data)
    cuts = cuts_at(scores)
    context = assert_read_exactly(Bands(model, cuts, of=of), data)
    np.testing.assert_array_equal(context.predict(context.data), np.searchsorted(cuts, scores))


def assert_network_is_cut(model, data=X):
    """Where it is sure by itself, it is right; and it is sure but for a hair around each cut."""
    scores = np.ravel(model.predict(data))
    cuts = np.unique(np.quantile(scores, [0.2, 0.5, 0.9], method="nearest"))
    context = opened(Bands(model, cuts), data)
    assert context.form.name in ("linear", "network")
    classes = context.form.sure_classes(context.data)
    clear = ~np.isclose(scores[:, None], cuts, rtol=1e-3, atol=0).any(axis=1)
    assert clear.sum() > 100
    np.testing.assert_array_equal(classes[clear], np.searchsorted(cuts, scores)[clear])
    assert (classes[np.isin(scores, cuts)] == -1).all()


@pytest.mark.parametrize(
    "model",
    [
        tree.DecisionTreeRegressor(max_depth=5),
        tree.ExtraTreeRegressor(max_depth=5, random_state=0),
        forest(),
        forest(ensemble.ExtraTreesRegressor),
        boosting(init="zero"),
        boosting(loss="huber"),
        boosting(loss="quantile", alpha=0.7),
        histogram(loss="gamma"),
        histogram(loss="quantile", quantile=0.3),
        ensemble.BaggingRegressor(n_estimators=3, max_features=3, random_state=0),
        ensemble.BaggingRegressor(boosting(), n_estimators=3, random_state=0),
        voting(forest(), boosting(), histogram(), lgb_regressor(), weights=[0.3, 2, 1, 0.7]),
        voting(*(tree.DecisionTreeRegressor(max_depth=d) for d in (2, 3, 4))),
        make_pipeline(StandardScaler(), forest()),
        TransformedTargetRegressor(boosting(), func=np.log, inverse_func=np.exp),
        TransformedTargetRegressor(xgb_regressor(), transformer=StandardScaler()),
    ],
    ids=lambda model: type(model).__name__,
)
def test_scikit_trees(model):
    assert_cut_exactly(fitted(model))


def test_a_vote_is_summed_alike_for_one_row():
    members = (forest().set_params(random_state=seed) for seed in range(7))
    model = fitted(voting(*members, weights=np.arange(1, 8) / 7))
    assert_cut_exactly(model, X[:25], lambda rows: [model.predict([row])[0] for row in rows])


def test_bagging_in_several_jobs():
    model = fitted(ensemble.BaggingRegressor(n_estimators=5, random_state=0))
    with joblib.parallel_config(backend="threading"):
        assert_cut_exactly(model.set_params(n_jobs=2))


@pytest.mark.parametrize("data", [HOLED, TOWNS], ids=["missing", "categories"])
@pytest.mark.parametrize(
    "model",
    [histogram(loss="poisson"), xgb_regressor(enable_categorical=True), lgb_regressor()],
    ids=lambda model: type(model).__name__,
)
def test_missing_values_and_categories(model, data):
    assert_cut_exactly(fitted(model, data), data)


@pytest.mark.parametrize(
    "model",
    [
        linear_model.LinearRegression(positive=True),
        linear_model.RidgeCV(gcv_mode="svd"),
        linear_model.Lasso(0.01, selection="random", random_state=0),
        linear_model.ElasticNetCV(cv=2, eps=0.01),
        linear_model.LassoLarsIC("bic"),
        linear_model.HuberRegressor(),
        linear_model.BayesianRidge(alpha_1=0.1),
        linear_model.QuantileRegressor(quantile=0.3, alpha=0),
        linear_model.PoissonRegressor(alpha=0.01),
        linear_model.GammaRegressor(),
        linear_model.TweedieRegressor(power=0),
        linear_model.TweedieRegressor(power=0, link="log"),
        make_pipeline(StandardScaler(), linear_model.SGDRegressor(random_state=0)),
        make_pipeline(StandardScaler(), svm.LinearSVR(random_state=0)),
        make_pipeline(StandardScaler(), svm.SVR(kernel="linear")),
        MLPRegressor(hidden_layer_sizes=[5], max_iter=5, random_state=0),
        TransformedTargetRegressor(linear_model.Ridge(), func=np.log, inverse_func=np.exp),
    ],
    ids=lambda model: type(model).__name__,
)
def test_linear_models_and_networks(model):
    assert_network_is_cut(fitted(model))


@pytest.mark.skipif("loss" not in MLPRegressor().get_params(), reason="needs scikit-learn 1.7")
def test_a_network_with_an_exponential_output():
    network = MLPRegressor(loss="poisson", hidden_layer_sizes=[5], max_iter=5, random_state=0)
    assert_network_is_cut(fitted(make_pipeline(StandardScaler(), network)))


def test_a_linear_model_in_float32_with_a_column_of_targets():
    data = X.astype(np.float32)
    assert_network_is_cut(fitted(linear_model.LinearRegression(), data, Y[:, None]), data)


@pytest.mark.parametrize(
    "options", [{}, {"max_features": 2, "contamination": 0.2}, {"bootstrap": True}]
)
def test_isolation_forest(options):
    model = ensemble.IsolationForest(n_estimators=5, max_samples=40, random_state=0, **options)
    model.fit(HOLED)
    assert assert_read_exactly(model, HOLED, odd=[np.nan]).classes.labels == [-1, 1]
    assert_cut_exactly(model, HOLED, model.decision_function)


def test_isolation_forest_in_a_pipeline():
    forest = ensemble.IsolationForest(n_estimators=5, max_samples=40, random_state=0)
    model = make_pipeline(StandardScaler(), forest).fit(X)
    assert_read_exactly(model, X)
    assert_cut_exactly(model, X, model.decision_function)


def squared_error(target, scores):
    return scores - target, np.ones_like(scores)


@pytest.mark.parametrize(
    "options",
    [
        {"objective": "reg:absoluteerror"},
        {"objective": "reg:quantileerror", "quantile_alpha": 0.8},
        {"objective": "reg:pseudohubererror"},
        {"objective": "reg:squaredlogerror"},
        {"objective": "reg:logistic", "base_score": 0.3},
        {"objective": "count:poisson"},
        {"objective": "reg:gamma", "base_score": 3.3},
        {"objective": "reg:tweedie", "tweedie_variance_power": 1.2},
        {"objective": "survival:cox"},
        {"objective": squared_error},
        {"booster": "dart", "rate_drop": 0.5},
        {"num_parallel_tree": 2, "subsample": 0.6},
    ],
    ids=lambda options: "-".join(getattr(v, "__name__", str(v)) for v in options.values()),
)
def test_xgboost_objectives(options):
    assert_cut_exactly(fitted(xgb_regressor(**options)))


@pytest.mark.parametrize(
    "options",
    [
        *({"objective": name} for name in ("l1", "huber", "fair", "mape", "poisson")),
        *({"objective": name} for name in ("gamma", "tweedie", "xentropy", "xentlambda")),
        {"objective": squared_error},
        {"objective": "quantile", "alpha": 0.4},
        {"reg_sqrt": True},
        {"objective": "poisson", "reg_sqrt": True},
        {"boosting_type": "dart", "skip_drop": 0},
        {"boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1, "objective": "gamma"},
    ],
    ids=lambda options: "-".join(getattr(v, "__name__", str(v)) for v in options.values()),
)
def test_lightgbm_objectives(options):
    assert_cut_exactly(fitted(lgb_regressor(**options)))


def xgb_output(booster):
    return lambda rows: booster.predict(xgboost.DMatrix(rows))


def test_early_stopping_and_bare_boosters():
    held_out = {"eval_set": [(X, Y * 0.6 + 0.2)]}
    model = xgb_regressor(n_estimators=30, early_stopping_rounds=2)
    model.fit(X, Y, **held_out, verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    assert_cut_exactly(model)
    assert_cut_exactly(model.get_booster(), score=xgb_output(model.get_booster()))
    stop = lightgbm.early_stopping(2, verbose=False)
    options = {"verbose": -1, "num_threads": 1, "learning_rate": 0.4}
    train = lightgbm.Dataset(X, Y)
    valid = [train.create_valid(X, Y * 0.6 + 0.2)]
    booster = lightgbm.train(
        options, train, 30, valid, callbacks=[stop], keep_training_booster=True
    )
    assert booster.best_iteration < booster.num_trees()
    assert_cut_exactly(booster)


def test_rankers_and_survival_times():
    ranker = xgboost.XGBRanker(n_estimators=4, max_depth=3, n_jobs=1)
    assert_cut_exactly(ranker.fit(X, GRADES, group=[120, 120]))
    assert_cut_exactly(lightgbm.LGBMRanker(**lgb().get_params()).fit(X, GRADES, group=[120, 120]))
    times = xgboost.DMatrix(X, label_lower_bound=Y, label_upper_bound=Y + 1)
    booster = xgboost.train({"objective": "survival:aft", "nthread": 1}, times, 4)
    assert_cut_exactly(booster, score=xgb_output(booster))


@pytest.mark.parametrize("of", [0, 1])
def test_the_probabilities_of_boosters(of):
    first, second = xgb().fit(X, Y > 0.5), lgb(sigmoid=0.7).fit(X, (Y > 0.5) * 1)
    for model, booster in ((first, first.get_booster()), (second, second.booster_)):
        probabilities = model.predict_proba(X)[:, of]
        assert_cut_exactly(model, score=lambda _, p=probabilities: p, of=of)
        assert_cut_exactly(booster, score=lambda _, p=probabilities: p, of=of)


def test_a_booster_without_probabilities():
    booster = xgb(objective="binary:hinge").fit(X, Y > 0.5).get_booster()
    with pytest.raises(InputError, match="no probability to cut"):
        Bands(booster, 0.3)


def test_classifiers_with_a_custom_objective():
    """That of XGBoost predicts labels, and that of LightGBM raw scores."""
    labels = (Y > 0.5) * 1
    assert_read_exactly(xgb(objective=squared_error).fit(X, labels), X)
    model = lgb(objective=squared_error).fit(X, labels)
    with warnings.catch_warnings(action="ignore"):
        scores = model.predict(X)
    assert_cut_exactly(model, score=lambda _: scores)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (ensemble.AdaBoostRegressor(n_estimators=2), "weighted median"),
        (voting(forest(), svm.SVR()), "member SVR"),
        (boosting(init=linear_model.Ridge()), "varies from row to row"),
        (svm.SVR(), "kernel 'rbf'"),
        (lgb_regressor(linear_tree=True), "linear_tree"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_regressors_that_are_not_read(model, cause):
    assert cause in black_box_cause(Bands(fitted(model), 0.5), X)


@pytest.mark.parametrize(
    "model",
    [
        forest(),
        linear_model.Ridge(),
        MLPRegressor(hidden_layer_sizes=[2], max_iter=1),
        MultiOutputRegressor(linear_model.Ridge()),
        xgb_regressor(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_several_targets(model):
    with pytest.raises(InputError, match=f"{type(model).__name__} predicts several outputs"):
        Bands(fitted(model, X, np.column_stack([Y, -Y])), 0.5)


def test_several_quantiles():
    model = fitted(xgb_regressor(objective="reg:quantileerror", quantile_alpha=[0.2, 0.8]))
    with pytest.raises(InputError, match="predicts several outputs"):
        Bands(model, 0.5)


@pytest.mark.parametrize(
    "model",
    [
        voting(boosting(loss="huber"), histogram(loss="gamma"), xgb_regressor(), lgb_regressor()),
        voting(linear_model.TweedieRegressor(power=1.5), linear_model.SGDRegressor()),
        TransformedTargetRegressor(forest(), func=np.log, inverse_func=np.exp),
        GridSearchCV(linear_model.Ridge(), {"alpha": [1]}, scoring="neg_mean_absolute_error"),
        CalibratedClassifierCV(linear_model.RidgeClassifier(), method="isotonic", ensemble=False),
        ensemble.IsolationForest(n_estimators=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_skops_files(model, tmp_path):
    model = fitted(model, X, GRADES % 2 + 1)
    skops.io.dump(model, tmp_path / "model")
    np.testing.assert_array_equal(load_model(tmp_path / "model").predict(X), model.predict(X))


def test_the_boosters_own_files(tmp_path):
    """A bare booster with the first one's objective would be a classifier."""
    ranker = xgboost.XGBRanker(n_estimators=4, n_jobs=1).fit(X, GRADES, group=[240])
    logistic, booster = (
        fitted(xgb_regressor(objective="reg:logistic")),
        fitted(lgb_regressor()).booster_,
    )
    for model in (logistic, ranker, booster):
        model.save_model(tmp_path / "model.json")
        loaded = load_model(tmp_path / "model.json")
        assert type(loaded) is type(model)
        assert_cut_exactly(loaded, score=model.predict)


SINGLE = X.astype(np.float32)


@pytest.mark.parametrize(
    ("model", "data", "target", "cuts"),
    [
        (linear_model.Ridge(), X, Y * 1e10, [3e9, 6e9]),
        (linear_model.PoissonRegressor(), X, Y, [-2, -1, 0, 0.5]),
        (
            TransformedTargetRegressor(linear_model.Ridge(), transformer=StandardScaler()),
            SINGLE,
            np.float32(Y + 1e4),
            np.arange(10000.25, 10000.75, 1 / 32),
        ),
    ],
    ids=["large", "out of range", "rounded by the wrapper"],
)
def test_cuts_at_the_limits_of_the_floats(model, data, target, cuts):
    bands = Bands(fitted(model, data, target), cuts)
    context = opened(bands, data)
    classes = context.form.sure_classes(context.data)
    assert (classes >= 0).mean() > 0.8
    np.testing.assert_array_equal(classes[classes >= 0], bands.predict(data)[classes >= 0])


def test_a_member_with_a_transformed_target():
    member = TransformedTargetRegressor(forest(), transformer=PowerTransformer())
    bands = Bands(fitted(voting(forest(), member)), 0.5)
    assert "target's PowerTransformer" in black_box_cause(bands, X)


@pytest.mark.parametrize("model", [forest(), lgb_regressor(), linear_model.PoissonRegressor()])
def test_a_pickled_explainer_answers_alike(model):
    explainer = Explainer(fitted(model), X)
    copy = pickle.loads(pickle.dumps(explainer))
    row, within = X[:1], Y.std() / 2
    assert str(copy.sufficient(row, within=within)) == str(explainer.sufficient(row, within=within))
