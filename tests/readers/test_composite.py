"""Models made of models are read as formulas whose ends hold the library's own scores."""

import pickle
import re
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    BaggingRegressor,
    GradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.linear_model import (
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
    SGDClassifier,
)
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier, MultiOutputRegressor
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler
from sklearn.svm import LinearSVC

from suffice import Bands, InputError, Mean, Output, Product, load_model
from suffice.models.composite import Composite
from suffice.models.network import UNSURE
from tests.readers.fitting import around, black_box_cause, cat, lgb, numbers, opened, towns, xgb

X, Y = numbers()
X = pd.DataFrame(X, columns=["age", "net income", "debt", "kids"])
THREE = numbers(3)[1]
AMOUNT = np.exp(X["age"] / 2 + X["kids"] / 9)
POLICIES = X.assign(years=np.tile([0, 0.25, 1, 0.5], len(X) // 4))


def forest(kind=RandomForestClassifier):
    return kind(3, max_depth=3, random_state=0)


def logistic(kind=LogisticRegression, **options):
    return make_pipeline(StandardScaler(), kind(**options))


def boosted(**options):
    return GradientBoostingClassifier(n_estimators=3, max_depth=2, learning_rate=0.5, **options)


def lgb_regressor(objective):
    from lightgbm import LGBMRegressor

    return LGBMRegressor(objective=objective, n_estimators=4, num_leaves=4, n_jobs=1, verbose=-1)


def xgb_regressor(**options):
    from xgboost import XGBRegressor

    return XGBRegressor(n_estimators=4, max_depth=2, n_jobs=1, **options)


def cat_regressor(loss):
    from catboost import CatBoostRegressor

    return CatBoostRegressor(**cat().get_params() | {"loss_function": loss})


def named(*members):
    return [(str(number), member) for number, member in enumerate(members)]


def soft(*members, **options):
    return VotingClassifier(named(*members), voting="soft", **options)


def stack(*members, **options):
    return StackingClassifier(named(*members), cv=2, **options)


def calibrated(member, method="sigmoid", **options):
    return CalibratedClassifierCV(member, method=method, cv=2, **options)


def logged(member):
    return TransformedTargetRegressor(member, func=np.log1p, inverse_func=np.expm1)


def assert_read(model, data, score=None):
    """On rows at its thresholds, it is sure of nearly all classes, and right; so are its scores."""
    context, rng = opened(model, data), np.random.default_rng(0)
    form, rows = context.form, context.data[rng.integers(len(data), size=(600,))]
    assert isinstance(form, Composite)
    for j, column in enumerate(context.schema.columns):
        pool, tops = context.data[:, j], form.tops(j)
        if column.kind != "category":
            inside = tops[(pool.min() < tops) & (tops < pool.max())]
            pool = np.append(column.floor(around(inside)), pool[:30])
        rows[:, j] = rng.choice(pool, len(rows))
    table, sure = context.schema.decode(rows), form.sure_classes(rows)
    assert (sure == UNSURE).mean() < 0.3 * context.regressor + 0.02
    expected = context.black_box.predict(rows)
    assert len(set(expected)) > 1
    np.testing.assert_array_equal(sure[sure != UNSURE], expected[sure != UNSURE])
    if score is not None:
        (low, high), own = (end[:, 0] for end in form.ends(rows)), score(table)
        assert ((low <= own) & (own <= high)).all()
        np.testing.assert_allclose(low, high, rtol=2e-3, atol=2e-4)
    return form


TWO_CLASSES = {
    "folds of LightGBM": lambda: calibrated(lgb(sigmoid=0.7)),
    "isotonic folds of XGBoost": lambda: calibrated(xgb(), "isotonic"),
    "folds of a linear model": lambda: calibrated(logistic(LinearSVC)),
    "temperature": lambda: calibrated(forest(), "temperature"),
    "one calibrated vote": lambda: calibrated(soft(boosted(), logistic()), ensemble=False),
    "three libraries": lambda: soft(lgb(), xgb(), cat(), weights=[3, 1, 2]),
    "mixed": lambda: soft(forest(), logistic(), boosted(loss="exponential"), weights=[1, 2, 0.5]),
    "AdaBoost": lambda: soft(AdaBoostClassifier(n_estimators=3), logistic()),
    "bagged": lambda: BaggingClassifier(boosted(), 3, max_features=3, random_state=0),
    "stack": lambda: stack(lgb(), forest(), logistic(LinearSVC)),
    "stack in float32": lambda: stack(xgb(), xgb(max_depth=1), final_estimator=logistic()),
    "passthrough": lambda: stack(forest(), passthrough=True, final_estimator=logistic()),
    "against the rest": lambda: OneVsRestClassifier(boosted()),
    "threshold": lambda: FixedThresholdClassifier(
        soft(boosted(), logistic()), threshold=0.3, pos_label=0
    ),
}
SEVERAL_CLASSES = {
    "vote": lambda: soft(lgb(n_estimators=3), logistic(), forest()),
    "folds": lambda: calibrated(boosted()),
    "isotonic folds": lambda: calibrated(forest(), "isotonic"),
    "stack": lambda: stack(xgb(n_estimators=2), forest()),
    "against the rest": lambda: OneVsRestClassifier(lgb()),
    "linear against the rest": lambda: OneVsRestClassifier(logistic()),
}
SOFTMAX = {
    "LightGBM": lgb,
    "XGBoost": xgb,
    "CatBoost": cat,
    "AdaBoost": lambda: AdaBoostClassifier(n_estimators=4),
    "logistic": logistic,
    "normalised": lambda: logistic(SGDClassifier, loss="log_loss", alpha=0.1, random_state=0),
}
REGRESSORS = {
    "vote": lambda: VotingRegressor(
        named(xgb_regressor(), lgb_regressor("gamma"), cat_regressor("Poisson"), logistic(Ridge))
    ),
    "targets": lambda: VotingRegressor(
        named(
            logged(forest(RandomForestRegressor)),
            TransformedTargetRegressor(Ridge(), transformer=StandardScaler()),
        )
    ),
    "eight trees": lambda: VotingRegressor(named(*[forest(RandomForestRegressor)] * 8)),
    "bagged": lambda: BaggingRegressor(logistic(PoissonRegressor), 2, random_state=0),
    "stack": lambda: StackingRegressor(named(lgb_regressor("l2"), Ridge()), cv=2),
}


@pytest.mark.parametrize("kind", TWO_CLASSES)
def test_two_classes(kind):
    model = TWO_CLASSES[kind]().fit(X, Y)
    assert_read(model, X, lambda table: model.predict_proba(table)[:, 1])


@pytest.mark.slow
@pytest.mark.parametrize("kind", SEVERAL_CLASSES)
def test_several_classes(kind):
    model = SEVERAL_CLASSES[kind]().fit(X, THREE)
    assert_read(model, X)
    bands = Bands(model, [0.2, 0.45], of=1)
    assert_read(bands, X, bands.scores)


@pytest.mark.parametrize("kind", SOFTMAX)
def test_a_cut_on_one_class_of_several(kind):
    bands = Bands(SOFTMAX[kind]().fit(X, THREE), 0.33, of=2)
    assert_read(bands, X, bands.scores)


@pytest.mark.parametrize("kind", REGRESSORS)
def test_regressors(kind):
    model = REGRESSORS[kind]().fit(X, AMOUNT)
    assert_read(model, X, model.predict)


def test_a_stack_without_probabilities():
    model = stack(boosted(), forest(), final_estimator=RidgeClassifier()).fit(X, Y)
    assert_read(model, X, model.decision_function)


def test_the_folds_of_lightgbm():
    import lightgbm

    options = {"objective": "binary", "verbose": -1, "num_threads": 1, "learning_rate": 0.5}
    folds = lightgbm.cv(options, lightgbm.Dataset(X, Y), 4, nfold=3, return_cvbooster=True)
    folds = folds["cvbooster"]
    assert_read(folds, X, lambda table: np.mean(folds.predict(table), axis=0))
    assert opened(folds, X).setting.versions["lightgbm"] == lightgbm.__version__


def test_each_member_codes_categories_in_its_own_way():
    frame, y = towns()
    coded = ColumnTransformer([("town", OneHotEncoder(), ["town"])], remainder=StandardScaler())
    members = [lgb(), xgb(enable_categorical=True), make_pipeline(coded, LogisticRegression())]
    mean = Mean([member.fit(frame, y) for member in members], [1, 2, 3])
    some = frame[frame.town != "Oslo"].astype({"town": str})
    assert "Oslo" in opened(mean, some).schema.columns[3].levels
    assert_read(mean, some, lambda table: mean.predict_proba(table)[:, 1])


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (soft(boosted(), KNeighborsClassifier()), "member KNeighborsClassifier.*no reader"),
        (soft(boosted(), MLPClassifier((2,), tol=1)), "member MLPClassifier.*hidden layers"),
        (stack(boosted(), final_estimator=forest()), "RandomForestClassifier, is not linear"),
        (stack(boosted(), stack_method="predict"), "member GradientBoostingClassifier.*predict"),
        (
            stack(
                boosted(),
                final_estimator=make_pipeline(
                    QuantileTransformer(n_quantiles=9), RidgeClassifier()
                ),
            ),
            "final model is not linear",
        ),
    ],
)
def test_what_is_not_read_is_named(model, cause):
    assert re.search(cause, black_box_cause(model.fit(X, Y), X))


def test_the_self_check_sees_a_misread_member_that_moves_no_class():
    model = calibrated(boosted()).fit(X, Y)
    calibrator = model.calibrated_classifiers_[0].calibrators[0]
    honest = calibrator.predict
    calibrator.predict = lambda scores: honest(scores) * (1 + 1e-9)
    assert "differs from its own score" in black_box_cause(model, X)


def test_a_mean_is_its_members_weighted_mean():
    labels = np.array(["no", "yes"])[Y]
    first, second = boosted().fit(X, labels), logistic().fit(X.iloc[:, ::-1], labels)
    mean = Mean([first, second], [3, 1])
    expected = 0.75 * first.predict_proba(X) + 0.25 * second.predict_proba(X.iloc[:, ::-1])
    np.testing.assert_allclose(mean.predict_proba(POLICIES), expected)
    assert mean.predict(X).tolist() == first.classes_[expected.argmax(axis=1)].tolist()
    bands = Bands(mean, 0.3, of="no")
    assert_read(bands, X, bands.scores)


def test_a_mean_of_forests_is_one_ensemble_with_exact_ties():
    trees = [RandomForestClassifier(1, random_state=seed).fit(X, Y) for seed in range(2)]
    context = opened(Mean(trees), X)
    assert context.trees.n_trees == 2
    assert (Mean(trees).predict_proba(X)[:, 1] == 0.5).any()
    np.testing.assert_array_equal(context.predictions, Mean(trees).predict(X))


@pytest.fixture(scope="module")
def tariff():
    frequency = lgb_regressor("poisson").fit(X, Y)
    return frequency, HistGradientBoostingRegressor(loss="gamma", max_iter=3).fit(X, AMOUNT)


def test_a_product_of_log_links_is_one_exponential(tariff):
    frequency, severity = tariff
    model = Product([Product([frequency, "years", 2]), severity, 1.5])
    expected = 3 * frequency.predict(X) * severity.predict(X) * POLICIES.years
    np.testing.assert_allclose(model.predict(POLICIES.iloc[:, ::-1]), expected)
    np.testing.assert_allclose(model.predict(POLICIES.to_numpy()), expected)
    form = assert_read(Bands(model, [1.0]), POLICIES, model.predict)
    assert len(form.scores[0].parts) == 1


def test_a_product_of_any_signs(tariff):
    model = Product([boosted().fit(X, Y), Ridge().fit(X, X["age"]), "years", -2])
    assert_read(Bands(model, [-0.1, 0.1]), POLICIES, model.predict)
    nested = Mean([model, tariff[1], Output(lgb().fit(X, THREE), 2)])
    assert_read(Bands(nested, 0.3), POLICIES, nested.predict)


def test_members_fitted_on_arrays_are_spared_the_exposure():
    member = PoissonRegressor().fit(X.to_numpy() / 30, Y)
    table = POLICIES.iloc[:, [0, 4, 1, 2, 3]] / 30
    model = Product([member, "years"])
    np.testing.assert_allclose(
        model.predict(table), member.predict(X.to_numpy() / 30) * table.years
    )
    assert_read(Bands(model, 0.005), table, model.predict)


NUMBERS = np.column_stack([X["debt"], AMOUNT + 5])
LABELS = np.column_stack([THREE == 0, Y]).astype(int)
SEVERAL_TARGETS = {
    "linear": (lambda: logistic(Ridge), NUMBERS),
    "forest": (lambda: forest(RandomForestRegressor), NUMBERS),
    "one each": (lambda: MultiOutputRegressor(lgb_regressor("l2")), NUMBERS),
    "XGBoost": (xgb_regressor, NUMBERS),
    "vector leaves": (lambda: xgb_regressor(multi_strategy="multi_output_tree"), NUMBERS),
    "CatBoost": (lambda: cat_regressor("MultiRMSE"), NUMBERS),
    "forest of classes": (forest, np.column_stack([THREE, Y])),
    "a classifier each": (lambda: MultiOutputClassifier(boosted()), LABELS),
    "XGBoost's labels": (xgb, LABELS),
    "CatBoost's labels": (lambda: cat(loss_function="MultiLogloss"), LABELS),
    "labels against the rest": (lambda: OneVsRestClassifier(logistic()), LABELS),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", SEVERAL_TARGETS)
def test_one_output_of_several(kind):
    make, targets = SEVERAL_TARGETS[kind]
    model = make().fit(X, targets)
    output, expected = Output(model, 1), model.predict(X)[:, 1]
    np.testing.assert_array_equal(output.predict(X), expected)
    context = opened(output if targets is not NUMBERS else Bands(output, 6.3), X)
    assert not context.form.opaque
    np.testing.assert_array_equal(
        context.predictions, expected > (6.3 if targets is NUMBERS else 0)
    )
    if targets is not NUMBERS:
        bands = Bands(Mean([output, boosted().fit(X, Y)]), 0.4)
        assert_read(bands, X, bands.scores)


@pytest.mark.slow
def test_they_are_saved_with_pickle_and_skops(tariff, tmp_path):
    import skops.io

    several = Output(Ridge().fit(X, NUMBERS), 1)
    model = Bands(Product([Mean(tariff, [1, 2]), several, "years", 0.5]), [2.0])
    skops.io.dump(model, tmp_path / "tariff.skops")
    for again in (pickle.loads(pickle.dumps(model)), load_model(tmp_path / "tariff.skops")):
        assert repr(again.model) == repr(model.model)
        np.testing.assert_array_equal(again.scores(POLICIES), model.scores(POLICIES))


def nested(model, depth, copies=1):
    for _ in range(depth):
        model = Mean([model] * copies)
    return model


def test_errors_name_the_cause(tariff):
    two, three, number = boosted().fit(X, Y), boosted().fit(X, THREE), tariff[1]
    fewer, unnamed = Ridge().fit(X.iloc[:, 1:], Y), Ridge().fit(X.to_numpy()[:, 1:], Y)
    negative = POLICIES.assign(years=POLICIES.years - 0.5)
    faults = {
        "different classes.*0, 1, 2": lambda: Mean([two, three]),
        "different classes.*no classes": lambda: Mean([two, number]),
        "different columns: only one has 'age'": lambda: Product([number, fewer]),
        "different columns: one takes 4, and the other 3": lambda: Mean([number, unnamed]),
        "weights.*nan.*finite": lambda: Mean([two, two], [1, np.nan]),
        "weights.*inf.*finite": lambda: Mean([two, two], [1, np.inf]),
        "none that is negative": lambda: Mean([two, two], [2, -1]),
        "1 weights for 2": lambda: Mean([two, two], [1]),
        "takes a list": lambda: Mean(forest().fit(X, Y)),
        "no probability": lambda: Mean([two, RidgeClassifier().fit(X, Y)]),
        "not fitted": lambda: Mean([two, boosted()]),
        "finite numbers": lambda: Product([number, np.inf]),
        "no model": lambda: Product(["years", 2]),
        r"Output\(model, 2\)": lambda: Product([number, three]),
        "'years' is negative": lambda: opened(Product([number, "years"]), negative),
        "lacks the model's columns 'years'": lambda: opened(Product([number, "years"]), X),
        "not a column of numbers": lambda: Product([number, "t"]).predict(X.assign(t="long")),
        "only one output": lambda: Output(number, 0),
        "no output 2.*from 0 to 1": lambda: Output(Ridge().fit(X, NUMBERS), 2),
        "Unknown class 7": lambda: Output(three, 7),
        "nested more than 32 deep": lambda: nested(number, 33),
        "limit of 1,000": lambda: nested(number, 10, copies=2),
    }
    for message, fault in faults.items():
        with pytest.raises(InputError, match=message):
            fault()


def test_nesting_up_to_the_limit_is_read(tariff):
    model = nested(tariff[1], 32)
    with warnings.catch_warnings(action="error"):
        assert_read(Bands(model, 1.4), X, model.predict)
