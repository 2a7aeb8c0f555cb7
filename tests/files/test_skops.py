"""Every supported model and step comes back from a .skops file, if skops can save it."""

import numpy as np
import pytest
import scipy.sparse
import skops.io
from sklearn import compose, metrics, model_selection, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.experimental import enable_halving_search_cv, enable_iterative_imputer  # noqa: F401
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils import all_estimators, get_tags

import suffice
from suffice.readers import functions
from tests.readers.pipelines.applicants import applicants

pytestmark = pytest.mark.filterwarnings("ignore")

MIXED, Y = applicants(n=80)
X = MIXED[["debt", "kids"]]
SCIKIT = dict(all_estimators())
STEPS = (
    "OneHotEncoder OrdinalEncoder TargetEncoder StandardScaler MinMaxScaler MaxAbsScaler "
    "RobustScaler SimpleImputer KNNImputer IterativeImputer KBinsDiscretizer Binarizer "
    "SplineTransformer PowerTransformer QuantileTransformer PCA PolynomialFeatures Normalizer "
    "SelectKBest SelectPercentile SelectFdr SelectFpr SelectFwe GenericUnivariateSelect "
    "VarianceThreshold MissingIndicator"
)
ENGINE = {
    "encoding": "CountFrequencyEncoder DecisionTreeEncoder MeanEncoder OneHotEncoder "
    "OrdinalEncoder RareLabelEncoder WoEEncoder",
    "imputation": "AddMissingIndicator ArbitraryNumberImputer CategoricalImputer EndTailImputer "
    "MeanMedianImputer",
    "discretisation": "ArbitraryDiscretiser DecisionTreeDiscretiser EqualFrequencyDiscretiser "
    "EqualWidthDiscretiser GeometricWidthDiscretiser",
    "outliers": "ArbitraryOutlierCapper Winsorizer",
    "selection": "DropFeatures",
}
OPTIONS = {
    "ArbitraryDiscretiser": {"binning_dict": {"kids": [-1, 1, 9]}},
    "ArbitraryOutlierCapper": {"max_capping_dict": {"kids": 1.5}},
    "DecisionTreeDiscretiser": {"regression": False},
    "DecisionTreeEncoder": {"regression": False},
    "DropFeatures": {"features_to_drop": ["debt"]},
    "SMOTENC": {"categorical_features": [1]},
}


def tree():
    return DecisionTreeClassifier(max_depth=2)


def made(module, name, *arguments, **options):
    return getattr(pytest.importorskip(module), name)(*arguments, **OPTIONS.get(name, options))


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(model):
        skops.io.dump(model, tmp_path / "model")
        return suffice.load_model(tmp_path / "model")

    return reloaded


@pytest.fixture
def check(reloaded):
    def check(model, rows=X):
        np.testing.assert_array_equal(reloaded(model).predict(rows), model.predict(rows))

    return check


@pytest.fixture
def check_step(reloaded):
    """Whatever its outputs are, with a model that needs none of them."""

    def check_step(step, rows=X, target=Y):
        pipeline = make_pipeline(step, SCIKIT["DummyClassifier"]()).fit(rows, target)
        outputs = (model[0].transform(rows) for model in (reloaded(pipeline), pipeline))
        np.testing.assert_array_equal(*(getattr(x, "toarray", lambda x=x: x)() for x in outputs))

    return check_step


def test_every_classifier_and_regressor_of_scikit_learn(check):
    checked = []
    for name, kind in all_estimators(["classifier", "regressor"]):
        try:
            model = kind()
            tags = get_tags(model)
        except (TypeError, AttributeError):  # It wraps another model.
            continue
        if tags.target_tags.single_output and tags.input_tags.two_d_array:
            small = {"n_estimators": 2, "max_iter": 2, "n_components": 1}
            model.set_params(**{key: small[key] for key in small.keys() & model.get_params()})
            if name != "SelfTrainingClassifier":
                check(model.fit(X, Y + 1))
                checked.append(name)
    assert len(checked) > 70
    check(SCIKIT["IsolationForest"](n_estimators=2).fit(X))
    check(KNeighborsClassifier(algorithm="ball_tree", p=1).fit(X, Y))


def test_a_model_of_sparse_rows(check, reloaded):
    rows = scipy.sparse.csr_matrix(X)
    check(model := SCIKIT["SVC"](kernel="linear").fit(rows, Y), rows)
    model.support_vectors_.indices[0] = 99
    with pytest.raises(suffice.InputError, match="damaged"):
        reloaded(model)


def test_wrappers(check):
    grid, frozen = {"max_depth": [1, 2]}, FrozenEstimator(tree().fit(X, Y))
    numbers = compose.make_column_selector(dtype_include=[np.floating, np.integer, object])
    for model in (
        *(CalibratedClassifierCV(frozen, method=method) for method in ("sigmoid", "isotonic")),
        model_selection.FixedThresholdClassifier(tree()),
        model_selection.RandomizedSearchCV(tree(), grid, n_iter=2, cv=2),
        model_selection.HalvingGridSearchCV(tree(), grid, cv=2),
        compose.TransformedTargetRegressor(transformer=preprocessing.PowerTransformer()),
        compose.TransformedTargetRegressor(func=np.log1p, inverse_func=np.expm1),
        SCIKIT["VotingRegressor"]([("a", Ridge())]),
        SCIKIT["StackingClassifier"]([("a", tree())]),
        SCIKIT["OneVsRestClassifier"](tree()),
        *(make_pipeline(SCIKIT[name](tree()), tree()) for name in ("RFECV", "SelectFromModel")),
        make_pipeline(make_union(preprocessing.Binarizer()), tree()),
        make_pipeline(compose.make_column_transformer(("passthrough", numbers)), tree()),
        make_pipeline(suffice.columnwise(preprocessing.StandardScaler()), tree()),
    ):
        check(model.fit(X, Y))


def test_every_scorer_of_a_search(check):
    supervised = [
        scorer
        for scorer in map(metrics.get_scorer, metrics.get_scorer_names())
        if "cluster" not in scorer._score_func.__module__
    ]
    search = model_selection.GridSearchCV(tree(), {"max_depth": [1]}, cv=2).fit(X, Y)
    check(search.set_params(scoring=supervised, cv=model_selection.LeaveOneGroupOut()))


def test_steps_of_scikit_learn(check_step):
    for name in STEPS.split():
        check_step(SCIKIT[name]())
    for function in (*functions._BREAKS, *functions._IDENTITIES):
        check_step(preprocessing.FunctionTransformer(function), X[["debt"]])


@pytest.mark.parametrize("module", ENGINE)
def test_steps_of_feature_engine(module, check_step):
    for name in ENGINE[module].split():
        check_step(made(f"feature_engine.{module}", name), MIXED)


@pytest.mark.parametrize("target", [Y, MIXED.kids, Y + MIXED.debt], ids=["two", "four", "numbers"])
def test_optimal_binning(target, check_step):
    check_step(made("optbinning", "BinningProcess", ["debt"], max_n_prebins=3), X[["debt"]], target)


def test_every_sampler(check):
    samplers = pytest.importorskip("imblearn.utils.testing").all_estimators("sampler")
    for name, kind in samplers:
        sampler = kind(**OPTIONS.get(name, {}))
        sampler.set_params(**dict.fromkeys({"random_state"} & sampler.get_params().keys(), 0))
        check(
            made("imblearn.pipeline", "make_pipeline", sampler, tree()).fit(X, 1 * (X.debt > 0.7))
        )
    assert len(samplers) > 15


@pytest.mark.parametrize("kind", ["Classifier", "Regressor", "Ranker"])
def test_boosters(kind, check):
    def groups(**given):
        return given if kind == "Ranker" else {}

    watch = [made("xgboost.callback", "EvaluationMonitor")]
    xgboost = made("xgboost", f"XGB{kind}", n_estimators=2, callbacks=watch)
    check(xgboost.fit(X, Y, **groups(group=[80])))
    check(
        made("lightgbm", f"LGBM{kind}", n_estimators=2, verbose=-1).fit(X, Y, **groups(group=[80]))
    )
    catboost = made("catboost", f"CatBoost{kind}", 2, verbose=0, allow_writing_files=False)
    check(catboost.fit(MIXED, Y, cat_features=["job", "home"], **groups(group_id=[0] * 80)), MIXED)


@pytest.mark.parametrize("kind", ["Classifier", "Regressor"])
def test_explainable_boosting(kind, check):
    options = {"outer_bags": 1, "max_rounds": 2, "n_jobs": 1, "interactions": 1}
    check(made("interpret.glassbox", f"ExplainableBoosting{kind}", **options).fit(MIXED, Y), MIXED)


def test_bands_rules_and_graphs(check, reloaded):
    check(suffice.Bands(Ridge().fit(X, Y), [0.3, 0.6], ["low", "middling", "high"]))
    check(suffice.Bands(tree().fit(X, Y), 0.3, of=0))
    check(suffice.OrthogonalDNF([{"debt": True, "kids": False}]))
    graph = made("skl2onnx", "to_onnx", tree().fit(X, Y), X.to_numpy(np.float32))
    assert reloaded(graph) == graph
    graph.ir_version = 99
    with pytest.raises(suffice.InputError, match="IR version 99"):
        reloaded(graph)


def test_what_skops_saves_in_part_is_refused(reloaded):
    model = tree().fit(X, Y)
    model.levels_ = MIXED.job.astype("string[pyarrow]").array
    with pytest.raises(suffice.InputError, match=r"does not save whole.*joblib"):
        reloaded(model)


@pytest.mark.parametrize(("part", "field"), [(1, ...), (2, "idx_end"), (2, "is_leaf")])
def test_bad_indices_of_neighbours(part, field, reloaded):
    model = make_pipeline(KNeighborsClassifier(algorithm="kd_tree")).fit(X, Y)
    model[0]._tree.get_arrays()[part][field][-1] = 0 if field == "is_leaf" else 999
    with pytest.raises(suffice.InputError, match=r"damaged.*tree"):
        reloaded(suffice.Bands(model, 0.5))
