import json
import os
import pickle
import re
import zipfile
from contextlib import nullcontext

import catboost
import joblib
import lightgbm
import numpy as np
import pytest
import sklearn
import skops.io
import xgboost
from skl2onnx import to_onnx
from sklearn import (
    compose,
    ensemble,
    feature_selection,
    impute,
    linear_model,
    model_selection,
    neural_network,
    preprocessing,
)
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from suffice import InputError, SufficeWarning, load_model
from suffice.files import models
from suffice.readers import nesting
from tests.files.loans import loans

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TABLE = loans().dropna().astype({"housing": "category"})
X, MIXED = TABLE[["age", "net_income"]], TABLE[["age", "net_income", "housing"]]
Y = (TABLE.decision == "grant").astype(int)
TREE = DecisionTreeClassifier(max_depth=3)
XGBOOST = xgboost.XGBClassifier(n_estimators=3, enable_categorical=True)
LIGHTGBM = lightgbm.LGBMClassifier(n_estimators=3, min_child_samples=5, verbose=-1)
CATBOOST = catboost.CatBoostClassifier(iterations=3, verbose=0, allow_writing_files=False)
BOOSTING = ensemble.GradientBoostingClassifier(n_estimators=2)
HISTOGRAM = ensemble.HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=3)
COLUMNS = compose.make_column_transformer(
    (preprocessing.OneHotEncoder(), compose.make_column_selector(dtype_include="category")),
    (preprocessing.TargetEncoder(), ["housing"]),
    (preprocessing.FunctionTransformer(np.log1p), ["age"]),
    (preprocessing.KBinsDiscretizer(), ["age"]),
    (preprocessing.PowerTransformer(), ["age"]),
    remainder=impute.SimpleImputer(add_indicator=True),
)


def dumped(model, folder):
    skops.io.dump(model, folder / "model")
    return folder / "model"


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (BOOSTING, X),
        (HISTOGRAM, MIXED),
        (ensemble.AdaBoostClassifier(n_estimators=2), X),
        (ensemble.BaggingClassifier(n_estimators=2), X),
        (ensemble.VotingClassifier([("a", ensemble.ExtraTreesClassifier(2))]), X),
        (linear_model.SGDClassifier(), X),
        (neural_network.MLPClassifier((2,), max_iter=2), X),
        (model_selection.GridSearchCV(TREE, {"max_depth": range(1, 3)}, scoring="roc_auc"), X),
        (model_selection.TunedThresholdClassifierCV(TREE, cv=model_selection.KFold(2)), X),
        (make_pipeline(COLUMNS, feature_selection.SelectKBest(k=5), TREE), MIXED),
        (XGBOOST, MIXED),
        (LIGHTGBM, MIXED),
        (CATBOOST, X),
    ],
    ids=lambda value: type(value).__name__,
)
def test_skops_holds_every_kind_of_model(model, rows, tmp_path):
    model = clone(model).fit(rows, Y)
    assert (
        load_model(dumped(model, tmp_path)).predict(rows).tolist() == model.predict(rows).tolist()
    )


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """By format: the bytes of a saved model, and the scores or graph that they stand for."""
    folder = tmp_path_factory.mktemp("models")
    xgb, lgb, cat = (clone(model).fit(X, Y) for model in (XGBOOST, LIGHTGBM, CATBOOST))
    xgb.save_model(folder / "xgboost.json")
    xgb.save_model(folder / "xgboost.ubj")
    xgb.get_booster().save_model(folder / "booster.json")
    lgb.booster_.save_model(folder / "lightgbm.txt")
    cat.save_model(folder / "catboost.cbm")
    cat.save_model(folder / "catboost.json", format="json")
    tree = clone(TREE).fit(X, Y)
    skops.io.dump(tree, folder / "tree.skops")
    graph = to_onnx(tree, X.to_numpy(np.float32))
    (folder / "tree.onnx").write_bytes(graph.SerializeToString())
    originals = {"xgboost": xgb, "booster": xgb.get_booster(), "lightgbm": lgb.booster_}
    originals |= {"catboost": cat, "tree": tree, "tree.onnx": graph}
    return {
        path.name: (path.read_bytes(), originals.get(path.name, originals[path.stem]))
        for path in folder.iterdir()
    }


FORMATS = ["xgboost.json", "xgboost.ubj", "booster.json", "lightgbm.txt", "catboost.cbm"]
FORMATS += ["catboost.json", "tree.skops", "tree.onnx"]


def loaded(content, folder, **options):
    (folder / "model").write_bytes(content)
    return load_model(folder / "model", **options)


def behaviour(model):
    if isinstance(model, xgboost.Booster):
        return model.inplace_predict(X).tolist()
    return model.predict(X).tolist() if hasattr(model, "predict") else model.SerializeToString()


@pytest.mark.parametrize("name", FORMATS)
def test_formats_are_told_by_content(name, files, tmp_path):
    content, original = files[name]
    model = loaded(content, tmp_path)
    assert type(model) is type(original)
    assert behaviour(model) == behaviour(original)


@pytest.mark.parametrize("name", FORMATS)
def test_a_truncated_file_says_so(name, files, tmp_path, capfd):
    content = files[name][0]
    for length in [*np.linspace(8, len(content) - 12, 12, dtype=int)]:
        with pytest.raises(InputError, match="truncated"):
            loaded(content[:length], tmp_path)
    assert capfd.readouterr() == ("", "")


def test_windows_line_ends_in_a_lightgbm_file(files, tmp_path):
    content, original = files["lightgbm.txt"]
    assert behaviour(loaded(content.replace(b"\n", b"\r\n"), tmp_path)) == behaviour(original)


def test_a_saved_classifier_keeps_its_best_round(tmp_path):
    model = xgboost.XGBClassifier(n_estimators=30, early_stopping_rounds=9)
    model.fit(X, Y, eval_set=[(X, 1 - Y)], verbose=False).save_model(tmp_path / "model.ubj")
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    assert (load_model(tmp_path / "model.ubj").predict_proba(X) == model.predict_proba(X)).all()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b\n1,2\n", "not a model file"),
        (b'{"format": 1}', "JSON, but not a model"),
        (b'{"tree_info": []}', "dump of a LightGBM model"),
        (b"binf\0\0", "incompatible version"),
        (b"version https://git-lfs.example", "Git LFS pointer"),
        (b"", "is empty"),
    ],
)
def test_a_foreign_file_says_so(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        loaded(content, tmp_path)


def test_what_is_no_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds a dict, not a model"):
        load_model(dumped({"model": 1}, tmp_path))


class Marker:
    """Makes a folder when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_is_not_run_unless_trusted(tmp_path):
    with pytest.raises(InputError, match="trust_pickle"):
        loaded(pickle.dumps(Marker(tmp_path / "ran")), tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("compress", [0, 3, "gzip", "bz2", "xz"])
def test_a_trusted_pickle_loads(compress, tmp_path):
    model = clone(TREE).fit(X, Y)
    joblib.dump(model, tmp_path / "model", compress=compress)
    with pytest.raises(InputError, match="trust_pickle"):
        load_model(tmp_path / "model")
    assert behaviour(load_model(tmp_path / "model", trust_pickle=True)) == behaviour(model)


def test_a_whole_torch_module_is_a_pickle(tmp_path):
    torch = pytest.importorskip("torch")
    torch.save(torch.nn.Linear(2, 3), tmp_path / "model")
    with pytest.raises(InputError, match="trust_pickle"):
        load_model(tmp_path / "model")
    assert load_model(tmp_path / "model", trust_pickle=True).out_features == 3


def test_a_type_off_the_list_is_refused_by_name(tmp_path):
    model = make_pipeline(preprocessing.FunctionTransformer(json.dumps), TREE)
    with pytest.raises(InputError, match=r"not trusted.*'json\.dumps'"):
        load_model(dumped(model, tmp_path), trust_pickle=True)


@pytest.mark.parametrize(
    ("field", "value"), [("children_left", 0), ("children_right", 10**6), ("feature", 2)]
)
@pytest.mark.parametrize("nested", [False, True])
def test_bad_indices_of_scikit_learn_trees(field, value, nested, tmp_path):
    model = make_pipeline(clone(BOOSTING if nested else TREE)).fit(X, Y)
    getattr((model[0].estimators_[1, 0] if nested else model[0]).tree_, field)[0] = value
    with pytest.raises(InputError, match=r"damaged.*tree"):
        load_model(dumped(model, tmp_path))


@pytest.mark.parametrize(
    ("field", "value"), [("left", 0), ("right", 999), ("feature_idx", -1), ("is_categorical", 1)]
)
def test_bad_indices_of_histogram_trees(field, value, tmp_path):
    model = clone(HISTOGRAM).fit(X, Y)
    model._predictors[0][0].nodes[field][0] = value
    with pytest.raises(InputError, match=r"damaged.*tree"):
        load_model(dumped(model, tmp_path))


@pytest.mark.parametrize(
    ("name", "pattern", "replacement"),
    [
        ("xgboost.json", rb'"left_children":\[1', rb'"left_children":[0'),
        ("xgboost.json", rb'"split_indices":\[\d', rb'"split_indices":[7'),
        ("lightgbm.txt", rb"split_feature=\d", rb"split_feature=7"),
        ("lightgbm.txt", rb"right_child=\d", rb"right_child=0"),
        ("lightgbm.txt", rb"shrinkage=", rb"shrinkage=0"),
    ],
)
def test_bad_indices_of_boosters(name, pattern, replacement, files, tmp_path):
    with pytest.raises(InputError, match=r"damaged.*tree"):
        loaded(re.sub(pattern, replacement, files[name][0], count=1), tmp_path)


def test_another_version_of_scikit_learn(monkeypatch, tmp_path):
    def saved_by(version):
        with monkeypatch.context() as patch:
            patch.setattr(sklearn.base, "__version__", version)
            return dumped(clone(TREE).fit(X, Y), tmp_path)

    with pytest.raises(InputError, match=r"scikit-learn 0\.24\.2.*incompatible version"):
        load_model(saved_by("0.24.2"))
    with pytest.warns(SufficeWarning, match=r"scikit-learn 1\.5\.0"):
        load_model(saved_by("1.5.0"))


def test_size_is_limited_packed_or_not(monkeypatch, tmp_path):
    monkeypatch.setattr(models, "MAX_FILE_BYTES", 1000)
    with pytest.raises(InputError, match="over the limit of 1,000"):
        loaded(b"{" * 1001, tmp_path)
    with zipfile.ZipFile(tmp_path / "packed", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("schema.json", " " * 5000)
    with pytest.raises(InputError, match="holds 5,000 bytes"):
        load_model(tmp_path / "packed")


def test_a_newer_scikit_learn_is_refused(monkeypatch, tmp_path):
    with monkeypatch.context() as patch:
        patch.setattr(sklearn.base, "__version__", "1.99.0")
        model = clone(TREE).fit(X, Y)
        contents = [pickle.dumps(model), skops.io.dumps(model)]
    for content in contents:
        with pytest.raises(InputError, match=r"scikit-learn 1\.99\.0, and the older"):
            loaded(content, tmp_path, trust_pickle=True)


@pytest.mark.parametrize(
    ("options", "town", "is_read"),
    [
        ({}, "Bern", True),
        ({}, "Köln", False),
        ({"booster": "dart", "rate_drop": 0.5}, "Bern", False),
    ],
)
@pytest.mark.parametrize("suffix", ["json", "ubj"])
@pytest.mark.filterwarnings("ignore:.*dart")
def test_a_newer_xgboost_is_read_where_it_means_the_same(
    options, town, is_read, suffix, monkeypatch, tmp_path
):
    rows = MIXED.assign(housing=MIXED.housing.cat.rename_categories({"own": town}))
    model = clone(XGBOOST).set_params(**options).fit(rows, Y)
    model.save_model(path := tmp_path / f"model.{suffix}")
    assert (load_model(path).predict_proba(rows) == model.predict_proba(rows)).all()
    monkeypatch.setitem(nesting.NEWEST_TESTED, "xgboost", ("XGBoost", (99, 0)))
    monkeypatch.setattr(xgboost, "__version__", "3.1.0")
    with nullcontext() if is_read else pytest.raises(InputError, match=r"the older 3\.1\.0"):
        load_model(path)
    monkeypatch.setitem(nesting.NEWEST_TESTED, "xgboost", ("XGBoost", (3, 1)))
    with pytest.raises(InputError, match=r"the older 3\.1\.0"):
        load_model(path)


@pytest.mark.parametrize("booster", [XGBOOST, LIGHTGBM, CATBOOST], ids=lambda x: type(x).__name__)
def test_a_newer_booster_is_refused_inside_any_file(booster, monkeypatch, tmp_path):
    model = make_pipeline(clone(booster)).fit(X, Y)
    joblib.dump(model, tmp_path / "packed", compress=3)
    contents = [skops.io.dumps(model), pickle.dumps(model, 2), (tmp_path / "packed").read_bytes()]
    assert behaviour(loaded(contents[-1], tmp_path, trust_pickle=True)) == behaviour(model)
    monkeypatch.setattr(f"{type(booster).__module__.partition('.')[0]}.__version__", "1.1.0")
    for content in contents:
        with pytest.raises(InputError, match=r"the older 1\.1\.0"):
            loaded(content, tmp_path, trust_pickle=True)


@pytest.mark.parametrize("name", ["catboost.cbm", "catboost.json"])
def test_a_newer_catboost_is_refused(name, files, tmp_path):
    with pytest.raises(InputError, match=r"CatBoost 9\.\d+, and the older"):
        loaded(files[name][0].replace(b"/v1.", b"/v9."), tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"version=v4", b"version=v9", "LightGBM 9, and the older"),
        (b"label_index=0", b"label_index=0\nbias=2", "'bias'"),
        (b"sigmoid:1", b"sigmoid:1 shift:2", "'shift'"),
        (b"is_linear=0", b"is_curved=1", "'is_curved'"),
    ],
)
def test_what_lightgbm_would_skip_is_refused(old, new, message, files, tmp_path):
    with pytest.raises(InputError, match=message):
        loaded(files["lightgbm.txt"][0].replace(old, new), tmp_path)
