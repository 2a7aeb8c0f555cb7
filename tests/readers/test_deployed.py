"""The wrappers that people load a model from."""

import warnings

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from suffice import Bands, Explainer, InputError, SufficeWarning, load_model, verify
from tests.readers.fitting import assert_read_exactly, black_box_cause, lgb, opened, towns, xgb

TOWNS, GRADES = towns(classes=3)
Y = np.minimum(GRADES, 1)
NUMBERS = TOWNS.drop(columns="town")
FOREST = RandomForestClassifier(3, max_depth=3, random_state=0).fit(NUMBERS, Y)


class Service:
    def __init__(self, model):
        self.parts = [model]

    def predict(self, table):
        return self.parts[0].predict(table)


def test_an_unknown_wrapper_says_once_what_would_be_read():
    with pytest.warns(SufficeWarning) as caught:
        Explainer(Service(FOREST), NUMBERS).sufficient(NUMBERS.iloc[0], size=1)
    (warning,) = caught
    assert "RandomForestClassifier, `model.parts[0]`" in str(warning.message)


def test_a_function_stays_a_black_box_in_silence():
    assert opened(FOREST.predict, NUMBERS).form.name == "black box"


@pytest.fixture
def saved(tmp_path):
    mlflow = pytest.importorskip("mlflow")

    def save(flavour, model, **options):
        with warnings.catch_warnings(action="ignore"):
            getattr(mlflow, flavour).save_model(
                model, tmp_path / "model", pip_requirements=[], **options
            )
            return tmp_path / "model", mlflow.pyfunc.load_model(str(tmp_path / "model"))

    return save


@pytest.mark.slow
def test_a_pyfunc_is_read_and_its_pickle_needs_trust(saved):
    folder, pyfunc = saved("sklearn", FOREST, serialization_format="cloudpickle")
    assert_read_exactly(pyfunc, NUMBERS)
    model = Bands(pyfunc, [0.3])
    assert verify(Explainer(model, NUMBERS).sufficient(NUMBERS.iloc[0]), model, NUMBERS).ok
    with pytest.raises(InputError, match="trust_pickle"):
        load_model(folder)
    assert_read_exactly(load_model(folder, trust_pickle=True), NUMBERS, predict=FOREST.predict)


@pytest.mark.slow
@pytest.mark.parametrize("flavour", ["xgboost", "lightgbm"])
def test_a_booster_in_a_folder_needs_no_trust(saved, flavour):
    model = (xgb if flavour == "xgboost" else lgb)().fit(NUMBERS.to_numpy(), Y)
    folder, pyfunc = saved(flavour, model if flavour == "xgboost" else model.booster_)
    for each in (pyfunc, load_model(folder)):
        assert_read_exactly(each, NUMBERS.to_numpy(), predict=model.predict)


@pytest.mark.slow
def test_a_pyfunc_that_does_more_is_a_black_box(saved):
    folder, _ = saved("sklearn", FOREST, serialization_format="cloudpickle")
    manifest = folder / "MLmodel"
    manifest.write_text(manifest.read_text().replace("predict_fn: predict", "predict_fn: score"))
    with pytest.raises(InputError, match="custom MLflow model"):
        load_model(folder)
    pyfunc = load_model(folder, trust_pickle=True)
    pyfunc.predict = FOREST.predict
    with pytest.warns(SufficeWarning, match=r"get_raw_model\(\)"):
        assert Explainer(pyfunc, NUMBERS).form == "black box"


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ("flavors: [", "damaged"),
        ("{}", "damaged"),
        ("flavors: {python_function: {loader_module: mlflow.xgboost, data: ../x}}", "outside"),
    ],
)
def test_a_bad_manifest_is_named(tmp_path, manifest, cause):
    (tmp_path / "MLmodel").write_text(manifest)
    with pytest.raises(InputError, match=cause):
        load_model(tmp_path)


def automl(data, target, **options):
    model = pytest.importorskip("flaml").AutoML()
    with warnings.catch_warnings(action="ignore"):
        model.fit(data, target, max_iter=4, n_jobs=1, verbose=0, eval_method="holdout", **options)
    return model


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["lgbm", "xgboost", "rf"])
def test_flaml_is_read_with_its_gaps_categories_and_labels(learner):
    data = TOWNS.assign(age=TOWNS.age.mask(TOWNS.index % 9 == 0), town=TOWNS.town.astype(str))
    model = automl(data, np.array(["no", "yes"])[Y], estimator_list=[learner])
    assert_read_exactly(model, data, odd=[np.nan])


@pytest.mark.slow
def test_flaml_regressors_and_ensembles():
    regressor = automl(NUMBERS, Y + NUMBERS.age, task="regression", estimator_list=["lgbm"])
    assert opened(regressor, NUMBERS).form.name == "trees"
    stack = automl(NUMBERS, Y, estimator_list=["lgbm", "rf"], ensemble=True)
    assert "AutoML" in black_box_cause(stack, NUMBERS)
