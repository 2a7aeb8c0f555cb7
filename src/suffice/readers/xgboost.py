"""XGBoost's estimators and boosters, which compare and sum in float32."""

import bisect
import json
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from suffice.models.splits import LEAF, Splits
from suffice.models.vote import ARGMAX, CUT, SOFTMAX, Vote
from suffice.readers import interface
from suffice.readers.cutoffs import cut_where
from suffice.readers.ensemble import (
    Ensemble,
    Inputs,
    SetSplits,
    call_with_names,
    check_size,
    float32_below,
    is_arrow,
    is_categorical,
    of_target,
    refuse_codes,
    with_complement,
)
from suffice.readers.interface import Interface, UnreadableError, is_a
from suffice.readers.known import require_known
from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.floats import float32_cut
from suffice.schema.valueset import ValueSet

_CLASSIFYING = ("binary:", "multi:", "reg:logistic")
_WITH_PROBABILITIES = ("binary:logistic", "multi:softprob", "reg:logistic")
_OBJECTIVES = (
    "binary:logistic binary:logitraw binary:hinge multi:softprob multi:softmax reg:logistic "
    "reg:squarederror reg:squaredlogerror reg:pseudohubererror reg:absoluteerror reg:gamma "
    "reg:quantileerror reg:tweedie count:poisson rank:pairwise rank:ndcg rank:map survival:cox "
    "survival:aft"
)
"""A classifier cuts the output of any that has one score at 0.5."""
_FIELDS = (
    "attributes feature_names feature_types gradient_booster learner_model_param objective "
    "base_score boost_from_average num_class num_feature num_target name gbtree model weight_drop "
    "cats enc feature_segments sorted_idx gbtree_model_param num_parallel_tree num_trees "
    "iteration_indptr tree_info trees"
)
_TREE_FIELDS = (
    "base_weights categories categories_nodes categories_segments categories_sizes default_left "
    "id leaf_weights left_children loss_changes parents right_children split_conditions "
    "split_indices split_type sum_hessian tree_param num_deleted num_feature num_nodes "
    "size_leaf_vector"
)

Json = dict[str, Any]
Method = Callable[[Any], Any]


def interface_of(model: Any) -> Interface:
    try:
        booster = _booster(model)
        width = booster.num_features()
    except ValueError:
        raise interface.unfitted(model) from None
    learner = json.loads(booster.save_config())["learner"]
    objective, shape = learner["objective"]["name"], learner["learner_model_param"]
    regressor = _is_regressor(model, objective)
    n_classes = max(2, int(shape["num_class"]))
    n_targets = max(int(shape["num_target"]), regressor * int(shape["num_class"]))
    classes = () if regressor else tuple(range(n_classes))
    call, score = _methods(model, objective, n_classes)
    if n_targets > 1 and not regressor and model is booster:
        call = partial(_booster_decisions, model, objective)
    categorical = "c" in (booster.feature_types or ())
    stored = _stored_categories(_gbtree(_learner(booster))) if categorical else {}
    levels: dict[str | int, tuple[Any, ...]] = {j: _levels(names) for j, names in stored.items()}
    return Interface(
        call=partial(call_with_names, call, levels),
        score=None if score is None else partial(call_with_names, score, levels),
        one_output=regressor,
        regressor=regressor,
        names=tuple(booster.feature_names) if booster.feature_names else None,
        width=width,
        classes=classes,
        targets=(classes,) * n_targets if n_targets > 1 else (),
        levels=levels,
        wants_categoricals=True,
    )


def _is_regressor(model: Any, objective: str) -> bool:
    if is_a(model, "Booster"):
        return not objective.startswith(_CLASSIFYING)
    return not is_a(model, "XGBClassifier")


def _methods(model: Any, objective: str, n_classes: int) -> tuple[Method, Method | None]:
    """For the interface's `call` and `score`."""
    if _is_regressor(model, objective):
        predict = partial(_booster_output, model) if is_a(model, "Booster") else model.predict
        return predict, predict
    if is_a(model, "Booster"):
        score = partial(_booster_probabilities, model) if objective in _WITH_PROBABILITIES else None
        return partial(_booster_labels, model, objective), score
    if n_classes == 2 and objective == "multi:softprob":
        return partial(_likeliest, model), model.predict_proba
    return model.predict, model.predict_proba


def _booster_output(booster: Any, table: Any) -> NDArray[Any]:
    import xgboost

    matrix = xgboost.DMatrix(table, enable_categorical=True)
    return np.asarray(booster.predict(matrix, validate_features=False))


def _booster_probabilities(booster: Any, table: Any) -> NDArray[Any]:
    output = _booster_output(booster, table)
    return output if output.ndim == 2 else with_complement(output)


def _booster_labels(booster: Any, objective: str, table: Any) -> NDArray[Any]:
    output = _booster_output(booster, table)
    if output.ndim == 2:
        return np.asarray(output.argmax(axis=1))
    return (output if objective == "multi:softmax" else output > _cut(objective)).astype(np.int64)


def _booster_decisions(booster: Any, objective: str, table: Any) -> NDArray[Any]:
    """For several targets, each yes or no."""
    return (_booster_output(booster, table) > _cut(objective)).astype(np.int64)


def _cut(objective: str) -> float:
    """Of a booster's one output, which is a probability or a margin."""
    return 0.0 if objective == "binary:logitraw" else 0.5


def _likeliest(model: Any, table: Any) -> Any:
    """With two classes and "multi:softprob", `predict` gives a matrix in place of labels."""
    return model.predict_proba(table).argmax(axis=1)


def read(model: Any, inputs: Inputs) -> Ensemble:
    booster = _booster(model)
    learner = _learner(booster)
    _require_known_parts(learner)
    gbtree, objective = _gbtree(learner), learner["objective"]["name"]
    trees = gbtree["trees"]
    if model is not booster and "best_iteration" in learner["attributes"]:
        rounds = int(learner["attributes"]["best_iteration"]) + 1
        trees = trees[: gbtree["iteration_indptr"][rounds]]
    if not trees:
        raise UnreadableError("it has no trees")
    sizes = np.array([len(tree["left_children"]) for tree in trees])
    check_size(int(sizes.sum()), int(trees[0]["tree_param"]["size_leaf_vector"]))

    splits = _splits(trees, sizes)
    base, link = _base_and_link(learner, inputs.target)
    first_score = np.array(gbtree["tree_info"][: len(trees)], dtype=np.int64)
    values = _leaf_values(trees, splits)
    outer = learner["gradient_booster"]
    if "gbtree" in outer and model is not booster:
        # Before 3.3, DART wraps a gbtree, and predicts each tree in place with the base added.
        offset = np.repeat(base[first_score], sizes)[:, None]
        values = (values + offset) - offset
    if weights := outer.get("weight_drop") or gbtree.get("weight_drop"):
        values = values * np.repeat(np.array(weights[: len(trees)], np.float32), sizes)[:, None]
    splits, kept = splits.reachable()  # Pruning leaves deleted nodes in place.
    rule = {"multi:softprob": SOFTMAX, "multi:softmax": ARGMAX}.get(objective, CUT)
    vote = Vote(values[kept].astype(np.float64), first_score, base.astype(np.float64), rule, True)
    if inputs.target is not None:
        splits, vote = of_target(splits, vote, inputs.target)

    stored, missing = _stored_categories(gbtree), getattr(model, "missing", None)
    transforms = [
        _as_read(transform, stored.get(j), missing, inputs)
        for j, transform in enumerate(inputs.transforms)
    ]
    if rule != CUT:
        return Ensemble(splits, vote, transforms)
    if _is_regressor(model, objective):
        return Ensemble(splits, vote, transforms, {"predict": link})
    links = {"predict_proba": lambda margins: with_complement(link(margins))}
    cut = _cut(objective) if model is booster else 0.5
    return Ensemble(splits, cut_where(vote, lambda margins: link(margins) > cut), transforms, links)


def _require_known_parts(learner: Json) -> None:
    booster = learner["gradient_booster"]
    if booster["name"] not in ("gbtree", "dart"):
        raise UnreadableError(f"its booster is {booster['name']!r}")
    require_known("objective", [learner["objective"]["name"]], _OBJECTIVES)
    gbtree = _gbtree(learner)
    parts = (learner, learner["learner_model_param"], booster, gbtree, gbtree.get("cats", ()))
    require_known("field", chain(*parts, gbtree["gbtree_model_param"]), _FIELDS)
    for tree in gbtree["trees"]:
        require_known("tree field", [*tree, *tree["tree_param"]], _TREE_FIELDS)
        require_known("split_type", set(tree["split_type"]), "0 1")


def _booster(model: Any) -> Any:
    return model if is_a(model, "Booster") else model.get_booster()


def _learner(booster: Any) -> Json:
    learner: Json = json.loads(booster.save_raw("json"))["learner"]
    return learner


def _gbtree(learner: Json) -> Json:
    booster = learner["gradient_booster"]
    model: Json = booster.get("gbtree", booster)["model"]
    return model


def _joined(trees: Sequence[Json], key: str, dtype: Any = np.int64) -> NDArray[Any]:
    return np.fromiter(chain.from_iterable(tree[key] for tree in trees), dtype)


def _splits(trees: Sequence[Json], sizes: Ints) -> Splits:
    roots = np.cumsum(sizes) - sizes
    left, first = _joined(trees, "left_children"), np.repeat(roots, sizes)
    leaf = left < 0
    stated = _joined(trees, "split_conditions", np.float32)
    tests = _category_tests(trees, roots, len(left))
    return Splits(
        roots=roots,
        column=np.where(leaf, LEAF, _joined(trees, "split_indices")),
        left=np.where(leaf, LEAF, left + first),
        right=np.where(leaf, LEAF, _joined(trees, "right_children") + first),
        threshold=float32_below(stated),
        missing_left=_joined(trees, "default_left", np.bool_),
        stated=stated.astype(np.float64),
        set_index=tests.index,
        sets=tests.sets,
    )


def _category_tests(trees: Sequence[Json], roots: Ints, n_nodes: int) -> SetSplits:
    """A value is rounded to float32 and truncated. The listed codes go right, all else left."""
    largest = max(max(tree["categories"], default=0) for tree in trees)
    below = float32_below(np.arange(largest + 2))
    last_before, first_after = below.tolist(), np.nextafter(below[1:], np.inf).tolist()

    @cache
    def unlisted(codes: tuple[int, ...]) -> ValueSet:
        lows = [-math.inf, *(first_after[code] for code in codes)]
        highs = [*(last_before[code] for code in codes), math.inf]
        return ValueSet(tuple(gap for gap in zip(lows, highs, strict=True) if gap[0] <= gap[1]))

    tests = SetSplits(n_nodes)
    for root, tree in zip(roots.tolist(), trees, strict=True):
        lists = (tree[f"categories_{key}"] for key in ("nodes", "segments", "sizes"))
        for node, start, size in zip(*lists, strict=True):
            codes = sorted(tree["categories"][start : start + size])
            tests.send_left(root + node, unlisted(tuple(codes)))
    return tests


def _leaf_values(trees: Sequence[Json], splits: Splits) -> NDArray[np.float32]:
    width = int(trees[0]["tree_param"]["size_leaf_vector"])
    if width <= 1:
        return splits.stated.astype(np.float32)[:, None]
    vectors = []
    for tree in trees:
        if "leaf_weights" in tree:  # A leaf's right child is then the number of its vector.
            numbers = np.where(np.array(tree["left_children"]) < 0, tree["right_children"], 0)
            vectors.append(np.reshape(tree["leaf_weights"], (-1, width))[numbers])
        else:
            vectors.append(np.reshape(tree["base_weights"], (-1, width)))
    return np.concatenate(vectors).astype(np.float32)


def _base_and_link(learner: Json, target: int | None) -> tuple[NDArray[np.float32], Any]:
    """The base margins and the link, from a booster without trees.

    Their last bits depend on the platform's `logf` and `expf`, so XGBoost works them out itself.
    """
    import xgboost

    shape = learner["learner_model_param"]
    options = {"objective": learner["objective"]["name"], "nthread": 1}
    options |= {"base_score": shape["base_score"], "num_class": shape["num_class"]}
    if target is not None:  # Only that target's base counts, so all are given it.
        bases = np.resize(json.loads(shape["base_score"]), int(shape["num_target"]))
        options["base_score"] = bases[target]
    if options["objective"] == "reg:quantileerror":
        options["objective"] = "reg:squarederror"  # The same link, and needs no labels.
    empty = xgboost.train(options, xgboost.DMatrix(np.zeros((1, 1)), nthread=1), num_boost_round=0)

    def link(margins: Floats) -> Any:
        return empty.inplace_predict(
            np.zeros((len(margins), 1)), base_margin=margins.astype(np.float32)
        )

    base = empty.inplace_predict(np.zeros((1, 1)), predict_type="margin").ravel()
    return base.repeat(int(shape["num_target"])), link


def _stored_categories(gbtree: Json) -> dict[int, list[Any]]:
    """For each input with named categories, their numbers or the bytes of their names."""
    stored = {}
    for position, entry in enumerate(gbtree.get("cats", {}).get("enc", ())):
        if entry["values"] and "offsets" in entry:
            stored[position] = _pieces(bytes(v % 256 for v in entry["values"]), entry["offsets"])
        elif entry["values"]:
            stored[position] = entry["values"]
    return stored


def _pieces(text: bytes, offsets: Sequence[int]) -> list[Any]:
    return [text[start:end] for start, end in pairwise(offsets)]


@cache
def _keeps_names_whole() -> bool:
    """Before 3.4, it slices the bytes of names from pandas by their lengths in characters."""
    import xgboost

    table = pd.DataFrame({"name": pd.Categorical(["é"])})
    matrix = xgboost.DMatrix(table, [0], enable_categorical=True, nthread=1)
    booster = xgboost.train({"nthread": 1}, matrix, num_boost_round=1)
    return _stored_categories(_gbtree(_learner(booster))) == {0: ["é".encode()]}


def _is_ascii(names: Iterable[Any]) -> bool:
    return all(name.isascii() for name in names if isinstance(name, (str, bytes)))


def _levels(stored: list[Any]) -> tuple[Any, ...]:
    """The categories as the user knows them; none if their names may be cut short."""
    if not isinstance(stored[0], bytes):
        return tuple(stored)
    if _is_ascii(stored) or _keeps_names_whole():
        with suppress(UnicodeDecodeError):  # An earlier release may have saved it.
            return tuple(name.decode() for name in stored)
    return ()


def _as_read(
    transform: ColumnTransform, stored: list[Any] | None, missing: float | None, inputs: Inputs
) -> ColumnTransform:
    arrow = is_arrow(inputs.sample)
    if is_categorical(transform) or (arrow and stored and transform.levels is not None):
        refuse_codes(transform, stored or (), inputs.data)
        levels = (transform.levels or ()) if arrow else transform.dtype.categories.tolist()
        codes = _codes(transform.source.name, levels, stored, inputs)
        if missing is not None and missing in range(len(levels)):  # One of the table's own codes.
            if arrow:
                raise UnreadableError(f"its missing={missing} may be the code of any category")
            codes[levels[int(missing)]] = np.nan
        return transform.recoded(codes, np.nan)
    transform = transform.numeric().absent_as_missing()
    if missing is None or np.isnan(missing):
        return transform
    below, top = float(float32_below(missing)), float(float32_cut(np.float32(missing)))
    return transform.then(lambda x: np.where((below < x) & (x <= top), np.nan, x), (below, top))


def _codes(
    column: str, levels: Sequence[Any], stored: list[Any] | None, inputs: Inputs
) -> dict[Any, float]:
    """XGBoost's code for each level: that of the first stored name that is not before it."""
    if stored is None:
        return {level: float(code) for code, level in enumerate(levels)}
    keys = levels
    if isinstance(stored[0], bytes):
        names = [str(level) for level in levels]
        whole = is_arrow(inputs.sample) or _is_ascii(names) or _keeps_names_whole()
        lengths = [len(name.encode() if whole else name) for name in names]
        keys = _pieces("".join(names).encode(), [0, *accumulate(lengths)])
    if not (_is_ascii(stored) or set(stored) <= set(keys) or inputs.levels_settled):
        raise UnreadableError(
            f"column {column!r} lacks some of its categories, whose names XGBoost before 3.4 cuts "
            "short (give the column the categories of training, in the same order)"
        )
    order = sorted(range(len(stored)), key=stored.__getitem__)
    ranks = [bisect.bisect_left(order, key, key=stored.__getitem__) for key in keys]
    codes = [*map(float, order), np.nan]
    return {level: codes[rank] for level, rank in zip(levels, ranks, strict=True)}
