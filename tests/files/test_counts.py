"""Model files whose counts are impossible. Each would crash its library or exhaust memory."""

import io
import re
import zipfile

import catboost
import lightgbm
import numpy as np
import onnx
import pytest
import skops.io
import xgboost
from onnx import helper
from sklearn.tree import DecisionTreeClassifier

from suffice import InputError, load_model
from tests.files.loans import loans

X = loans().dropna().astype({"housing": "category"})[["age", "housing"]]
Y = (X.age > 40) * 1 + (X.housing == "own")
HUGE = b"2000000000"


def refused(content, folder, message="damaged"):
    (folder / "model").write_bytes(content)
    with pytest.raises(InputError, match=message):
        load_model(folder / "model")


def changed(content, before, value):
    """With the first number that follows `before` replaced."""
    result = re.sub(rb"(%s)-?\d+" % before, rb"\g<1>" + value, content, count=1)
    assert result != content
    return result


def repacked(model, change):
    stream = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(skops.io.dumps(model))) as old:
        members = {name: change(old.read(name)) for name in old.namelist()}
    with zipfile.ZipFile(stream, "w") as new:
        for name, member in members.items():
            new.writestr(name, member)
    return stream.getvalue()


@pytest.fixture(scope="module")
def light():
    options = {"min_data_per_group": 2, "min_child_samples": 5, "linear_tree": True}
    return lightgbm.LGBMClassifier(n_estimators=2, verbose=-1, **options).fit(X, Y)


@pytest.fixture(scope="module")
def extreme():
    model = xgboost.XGBClassifier(n_estimators=2, enable_categorical=True, max_cat_to_onehot=1)
    return model.fit(X, Y)


@pytest.mark.parametrize("value", [HUGE, b"-1", b"7"])
@pytest.mark.parametrize(
    "field",
    [
        *(b"num_class=", b"num_class:", b"num_tree_per_iteration=", b"num_leaves=", b"num_cat="),
        *(b"cat_boundaries=", b"num_features=", b"leaf_features= *"),
    ],
)
def test_lightgbm(field, value, light, tmp_path):
    text = re.sub("tree_sizes=.*\n", "", light.booster_.model_to_string())
    refused(changed(text.encode(), field, value), tmp_path)


@pytest.mark.parametrize("value", [HUGE, b"-1"])
@pytest.mark.parametrize(
    "field",
    [
        *(b"num_class", b"num_trees", b"num_nodes", b"num_parallel_tree", b"size_leaf_vector"),
        *(b"iteration_indptr", b"id", b"categories", b"categories_nodes", b"categories_sizes"),
        b"categories_segments",
    ],
)
def test_xgboost(field, value, extreme, tmp_path):
    content = bytes(extreme.get_booster().save_raw("json"))
    refused(changed(content, rb'"%s":["\[]?' % field, value), tmp_path)


def test_an_array_longer_than_a_ubj_file(extreme, tmp_path):
    content = bytes(extreme.get_booster().save_raw("ubj"))
    refused(content.replace(b"#L\0\0\0\0", b"#L\0\0\0\1", 1), tmp_path)


def test_boosters_are_checked_before_skops_builds_them(light, extreme, tmp_path):
    def no_trees(member):
        return member.replace(b"num_tree_per_iteration=3", b"num_tree_per_iteration=0")

    def wide_leaves(member):
        return re.sub(rb"(size_leaf_vectorSL\0{7}\x01)\d", rb"\g<1>7", member)

    refused(repacked(light, no_trees), tmp_path, "trees in a round")
    refused(repacked(extreme, wide_leaves), tmp_path, "another number of scores")


def test_scikit_learn(tmp_path):
    def longer(member):
        return member.replace(b"'shape': (3,), }" + b" " * 9, b"'shape': (%s,), }" % HUGE)

    tree = DecisionTreeClassifier(max_depth=2).fit(X[["age"]], Y)
    refused(repacked(tree, longer), tmp_path, r"array of shape \(2000000000,\)")
    tree.n_outputs_ = int(HUGE)
    refused(skops.io.dumps(tree), tmp_path, "2,000,000,000 as n_outputs_")


def test_catboost(tmp_path):
    model = catboost.CatBoostClassifier(iterations=2, depth=2, verbose=0, allow_writing_files=False)
    model.fit(X[["age"]], Y).save_model(tmp_path / "a")
    model.save_model(tmp_path / "b", format="json")
    binary, text = (tmp_path / "a").read_bytes(), (tmp_path / "b").read_bytes()
    refused(binary[:4] + b"\xff\xff\xff\x7f" + binary[8:], tmp_path, "records 2,147,483,647 bytes")
    refused(changed(text, rb'"split_index":\s*', HUGE), tmp_path, "CatBoost fails on it")


@pytest.mark.parametrize(("width", "filled"), [(int(HUGE), 1), (1, int(HUGE))])
def test_onnx(width, filled, tmp_path):
    graph = helper.make_graph(
        [
            helper.make_node("ConstantOfShape", ["shape"], ["zeros"]),
            helper.make_node("Add", ["x", "zeros"], ["y"]),
        ],
        "sum",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [None, width])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None, None])],
        [onnx.numpy_helper.from_array(np.array([filled]), "shape")],
    )
    refused(helper.make_model(graph).SerializeToString(), tmp_path, "tensor of shape.*2000000000")
