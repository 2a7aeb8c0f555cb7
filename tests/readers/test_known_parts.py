"""Parts that a later release of a library could bring, planted in fitted models."""

import inspect
import json

import catboost
import lightgbm
import numpy as np
import pytest
import xgboost
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from suffice.readers.onnx import trees as onnx_trees
from suffice.readers.onnx.graph import attributes_of
from tests.readers.fitting import black_box_cause, cat, lgb, numbers, opened, xgb

X, y = numbers(rows=80)


def tree():
    return DecisionTreeClassifier(max_depth=2, random_state=0)


def scaled():
    return make_pipeline(make_column_transformer((StandardScaler(), [0, 1])), tree())


def whole(model):
    return model


@pytest.mark.parametrize(
    ("model", "part_of"),
    [
        (tree(), whole),
        (RandomForestClassifier(2), whole),
        (GradientBoostingClassifier(n_estimators=2), whole),
        (HistGradientBoostingClassifier(max_iter=2), whole),
        (AdaBoostClassifier(n_estimators=2), whole),
        (BaggingClassifier(n_estimators=2), whole),
        (VotingClassifier([("only", tree())]), whole),
        (FixedThresholdClassifier(tree()), whole),
        (scaled(), lambda model: model[0]),
        (scaled(), lambda model: model[0].transformers_[0][1]),
        (xgb(), whole),
        (lgb(), whole),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_new_parameter_passes_only_at_its_default(model, part_of, monkeypatch):
    part = part_of(model.fit(X, y))
    *named, last = inspect.signature(type(part)).parameters.values()
    added = inspect.Parameter("jitter", inspect.Parameter.KEYWORD_ONLY, default=0.0)
    grown = inspect.Signature(sorted([*named, last, added], key=lambda each: each.kind))
    monkeypatch.setattr(type(part), "__signature__", grown, raising=False)
    part.jitter = 0.0
    assert opened(model, X).form.name == "trees"
    part.jitter = 0.1
    assert "parameter 'jitter'" in black_box_cause(model, X)


def test_a_new_choice_of_a_known_parameter():
    model = VotingClassifier([("only", tree())]).fit(X, y)
    model.voting = "ranked"
    assert "voting 'ranked'" in black_box_cause(model, X)


def test_a_new_kind_of_scikit_learn_split():
    model = tree().fit(X, y)
    state = model.tree_.__getstate__()
    if "split_kind" not in state["nodes"].dtype.names:
        pytest.skip("needs scikit-learn 1.10")
    state["nodes"] = state["nodes"].copy()
    state["nodes"]["split_kind"][0] = 3
    model.tree_.__setstate__(state)
    assert "split_kind '3'" in black_box_cause(model, X)


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ('"tree_info"', '"tree_scale":[2],"tree_info"', "field 'tree_scale'"),
        ('"parents"', '"slopes":[],"parents"', "tree field 'slopes'"),
        ('"split_type":[0', '"split_type":[2', "split_type '2'"),
        ('"binary:logistic"', '"binary:probit"', "objective 'binary:probit'"),
    ],
)
def test_new_parts_of_xgboost(old, new, part):
    class Later(xgboost.Booster):
        def save_raw(self, raw_format):
            return super().save_raw(raw_format).replace(old.encode(), new.encode())

    assert part in black_box_cause(Later(model_file=xgb().fit(X, y).get_booster().save_raw()), X)


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ("\nlabel_index=", "\ninit_score=1\nlabel_index=", "field 'init_score'"),
        ("\nshrinkage=", "\nleaf_scale=2\nshrinkage=", "tree field 'leaf_scale'"),
        ("decision_type=2", "decision_type=18", "decision_type '18'"),
        ("version=v4", "version=v5", "version 'v5'"),
    ],
)
def test_new_parts_of_lightgbm(old, new, part):
    class Later(lightgbm.Booster):
        def model_to_string(self, **options):
            return super().model_to_string(**options).replace(old, new)

    assert part in black_box_cause(Later(model_str=lgb().fit(X, y).booster_.model_to_string()), X)


@pytest.mark.parametrize(
    ("old", "new", "part"),
    [
        ('"model_info"', '"offsets": [], "model_info"', "field 'offsets'"),
        ('"leaf_values"', '"slopes": [], "leaf_values"', "tree field 'slopes'"),
        ('"border"', '"strict": true, "border"', "split field 'strict'"),
        ('"FloatFeature"', '"Oblique"', "split_type 'Oblique'"),
        ('"AsIs"', '"AsZero"', "nan_value_treatment 'AsZero'"),
    ],
)
def test_new_parts_of_catboost(old, new, part, tmp_path):
    cat().fit(X, y).save_model(str(tmp_path / "model.json"), format="json")
    saved = json.dumps(json.loads((tmp_path / "model.json").read_text()))

    class Later(catboost.CatBoostClassifier):
        def save_model(self, name, format):
            with open(name, "w") as file:
                file.write(saved.replace(old, new))

    assert part in black_box_cause(Later().load_model(str(tmp_path / "model.json"), "json"), X)


@pytest.mark.parametrize(
    ("added", "part"),
    [({"aggregate": b"MAX"}, "attribute 'aggregate'"), ({"post_transform": b"EXP"}, "'EXP'")],
)
def test_new_parts_of_onnx_trees(added, part, monkeypatch):
    # They cannot go in the graph, which the installed onnxruntime would then not load.
    monkeypatch.setattr(onnx_trees, "attributes_of", lambda node: attributes_of(node) | added)
    assert part in black_box_cause(to_onnx(tree().fit(X, y), X[:1].astype(np.float32)), X)
