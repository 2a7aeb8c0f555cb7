"""CatBoost's classifiers, read from the JSON that they export."""

import json
import math
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from suffice.models.splits import LEAF, Splits
from suffice.models.vote import ARGMAX, CUT, Vote
from suffice.readers import interface
from suffice.readers.ensemble import (
    Ensemble,
    Inputs,
    SetSplits,
    check_size,
    cut_where,
    with_complement,
)
from suffice.readers.interface import Interface, UnreadableError, is_a
from suffice.readers.known import require_known
from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.floats import float32_cut
from suffice.schema.valueset import ValueSet

_CLASSIFYING = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")
_MULTI_LABEL = ("MultiLogloss", "MultiCrossEntropy")
_SMALL_NUMBERS = range(-1, 1000)
_FIELDS = (
    "model_info features_info oblivious_trees trees scale_and_bias ctr_data float_features "
    "categorical_features ctrs cat_features_hash"
)
_FEATURE_FIELDS = (
    "feature_id feature_index flat_feature_index borders has_nans nan_value_treatment values"
)
_NODE_FIELDS = "splits leaf_values leaf_weights split left right value weight"
_TEST_FIELDS = "split_index split_type float_feature_index border cat_feature_index value"

Json = dict[str, Any]


class _TreeArrays(NamedTuple):
    """Trees whose nodes hold the `split_index` of their test. If it holds, a row goes right."""

    sizes: Ints
    test: Ints
    left: Ints
    right: Ints
    """Children are numbered within their tree."""
    leaf_values: Floats
    tests: dict[int, Json]


def interface_of(model: Any) -> Interface:
    if not model.is_fitted():
        raise interface.unfitted(model)
    loss = _loss(model)
    if loss in _MULTI_LABEL:
        raise interface.multi_output(model)
    classifier = is_a(model, "CatBoostClassifier")
    if not classifier and loss not in _CLASSIFYING:
        raise interface.regressor(f"The {type(model).__name__}, with loss {loss!r},")
    names = tuple(model.feature_names_)
    invented = all(name in ("", str(position)) for position, name in enumerate(names))
    return Interface(
        call=model.predict if classifier else partial(model.predict, prediction_type="Class"),
        names=None if invented else names,
        width=len(names),
        classes=tuple(model.classes_) or (0, 1),
    )


def _loss(model: Any) -> str | None:
    """A model that was summed from others has none."""
    stated = json.loads(dict(model.get_metadata()).get("params", "{}"))
    loss: str | None = stated.get("loss_function", {}).get("type")
    return loss


def read(model: Any, inputs: Inputs) -> Ensemble:
    _refuse_at_once(model)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json")
        saved = json.loads(path.read_bytes())
    require_known("field", [*saved, *saved["features_info"]], _FIELDS)
    scale, bias = model.get_scale_and_bias()
    oblivious = saved.get("oblivious_trees")
    arrays = _oblivious(oblivious) if oblivious else _nested(saved["trees"])
    transforms, splits = _splits(arrays, saved["features_info"], inputs)
    leaf = splits.column == LEAF
    values = np.zeros((len(leaf), len(arrays.leaf_values) // leaf.sum()))
    values[leaf] = arrays.leaf_values.reshape(-1, values.shape[1])
    n_trees, base = len(splits.roots), np.zeros(values.shape[1])
    vote = Vote(values, np.zeros(n_trees, dtype=np.int64), base, ARGMAX)
    if len(base) > 1:
        if scale != 1 or np.any(bias):  # They come last.
            vote = vote._replace(base=base + bias).staged(splits.roots, [n_trees], [1], [scale])
        return Ensemble(splits, vote, transforms)

    def margins(sums: Floats) -> Floats:
        return np.asarray(scale * sums + bias)

    threshold = float(saved["model_info"].get("binclass_probability_threshold", 0.5))
    border = (
        -math.log(1 / threshold - 1)
        if 0 < threshold < 1
        else math.copysign(math.inf, threshold - 0.5)
    )
    vote = cut_where(vote._replace(rule=CUT), lambda sums: margins(sums) > border)
    links = {"predict_proba": lambda sums: with_complement(expit(margins(sums)))}
    return Ensemble(splits, vote, transforms, links)


def _refuse_at_once(model: Any) -> None:
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise UnreadableError("it has text or embedding features")
    require_known(
        "loss", [_loss(model)], f"{' '.join(_CLASSIFYING)} PythonUserDefinedPerObject None"
    )
    if not model.tree_count_:
        raise UnreadableError("it has no trees")
    check_size(2 * int(model.get_tree_leaf_counts().sum()), max(1, len(model.classes_) - 1))


def _oblivious(trees: Sequence[Json]) -> _TreeArrays:
    """Each tree as a heap. Its last test is the highest bit of the leaf's number, so the root."""
    require_known("tree field", set().union(*trees), _NODE_FIELDS)
    levels = [[test["split_index"] for test in reversed(tree["splits"] or ())] for tree in trees]
    test = [np.repeat([*each, LEAF], 2 ** np.arange(len(each) + 1)) for each in levels]
    within = np.concatenate([np.arange(len(nodes)) for nodes in test])
    return _TreeArrays(
        sizes=np.array([len(nodes) for nodes in test]),
        test=np.concatenate(test),
        left=2 * within + 1,
        right=2 * within + 2,
        leaf_values=np.concatenate([tree["leaf_values"] for tree in trees], dtype=np.float64),
        tests={test["split_index"]: test for tree in trees for test in tree["splits"] or ()},
    )


def _nested(trees: Sequence[Json]) -> _TreeArrays:
    sizes, test, left, values, tests = [], [], [], [], {}
    for tree in trees:
        nodes = [tree]
        for node in nodes:  # Breadth first: the list grows as it is walked.
            left.append(len(nodes))
            if "split" in node:
                test.append(node["split"]["split_index"])
                tests[test[-1]] = node["split"]
                nodes += [node["left"], node["right"]]
            else:
                test.append(LEAF)
                values.append(node["value"])
        require_known("node field", set().union(*nodes), _NODE_FIELDS)
        sizes.append(len(nodes))
    lefts, leaf_values = np.array(left), np.array(values, dtype=np.float64).ravel()
    return _TreeArrays(np.array(sizes), np.array(test), lefts, lefts + 1, leaf_values, tests)


def _splits(
    arrays: _TreeArrays, features: Json, inputs: Inputs
) -> tuple[list[ColumnTransform], Splits]:
    numeric = {each["feature_index"]: each for each in features.get("float_features", ())}
    categorical = {each["feature_index"]: each for each in features.get("categorical_features", ())}
    described = [*numeric.values(), *categorical.values()]
    require_known("feature field", set().union(*described), _FEATURE_FIELDS)
    treatments = (each["nan_value_treatment"] for each in numeric.values())
    require_known("nan_value_treatment", treatments, "AsIs AsTrue AsFalse")
    # A row for each test, and a last one for leaves.
    count = max(arrays.tests, default=0) + 2
    column, border = np.full(count, LEAF), np.zeros(count)
    missing_left, tests = np.ones(count, dtype=np.bool_), SetSplits(count)
    for number, test in arrays.tests.items():
        require_known("split_type", [test["split_type"]], "FloatFeature OneHotFeature OnlineCtr")
        if test["split_type"] == "FloatFeature":
            feature, border[number] = numeric[test["float_feature_index"]], test["border"]
            missing_left[number] = feature["nan_value_treatment"] != "AsTrue"
        elif test["split_type"] == "OneHotFeature":
            feature = categorical[test["cat_feature_index"]]
            tests.send_left(number, ~ValueSet.point(float(test["value"])))
        else:
            raise UnreadableError(
                "it turns categories into target statistics (a larger one_hot_max_size avoids them)"
            )
        require_known("split field", test, _TEST_FIELDS)
        column[number] = feature["flat_feature_index"]
    transforms = list(inputs.transforms)
    for feature in categorical.values():
        if feature.get("values"):
            position = feature["flat_feature_index"]
            transforms[position] = _hashed(transforms[position], feature["values"], inputs)
    roots = np.cumsum(arrays.sizes) - arrays.sizes
    first, leaf = np.repeat(roots, arrays.sizes), arrays.test == LEAF
    stated = border.astype(np.float32).astype(np.float64)
    return transforms, Splits(
        roots=roots,
        column=column[arrays.test],
        left=np.where(leaf, LEAF, first + arrays.left),
        right=np.where(leaf, LEAF, first + arrays.right),
        threshold=float32_cut(stated)[arrays.test],
        missing_left=missing_left[arrays.test],
        stated=stated[arrays.test],
        set_index=tests.index[arrays.test],
        sets=tests.sets,
    )


def _hashed(transform: ColumnTransform, hashes: list[int], inputs: Inputs) -> ColumnTransform:
    """The input's hash where it is one of `hashes`, else missing.

    A model keeps only the hashes of its categories, and CatBoost does not expose the function.
    So a model of one stump for each hash, whose leaf gives its position, is asked.
    """
    import catboost

    levels = (
        list(transform.levels)
        if transform.levels is not None
        else _whole_numbers(transform, inputs.data)
    )
    stumps = [
        {
            "leaf_values": [0, position + 1],
            "splits": [
                {
                    "cat_feature_index": 0,
                    "split_index": position,
                    "split_type": "OneHotFeature",
                    "value": value,
                }
            ],
        }
        for position, value in enumerate(hashes)
    ]
    feature = {"feature_index": 0, "flat_feature_index": 0, "values": hashes}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stumps.json")
        info = {"categorical_features": [feature]}
        path.write_text(json.dumps({"features_info": info, "oblivious_trees": stumps}), "utf-8")
        finder = catboost.CatBoost().load_model(str(path), format="json")
    found = finder.predict(np.array(levels, dtype=object)[:, None], thread_count=1).astype(int)
    codes = {level: float(hashes[n - 1]) for level, n in zip(levels, found, strict=True) if n}
    settled = inputs.levels_settled and transform.levels is not None
    if len(set(codes.values())) < len(hashes) and not settled:
        raise UnreadableError(
            f"it keeps only hashes of the categories of column {transform.source.name!r}, and the "
            "data lacks some of those that it tests (add rows that hold them)"
        )
    return transform.recoded(codes, np.nan)


def _whole_numbers(transform: ColumnTransform, data: Floats) -> list[int]:
    """The likely categories of an input of integers: small numbers, and those of the data."""
    seen = transform.apply(np.unique(data[:, transform.column]))
    return sorted({*_SMALL_NUMBERS, *map(int, seen[np.isfinite(seen)])})
