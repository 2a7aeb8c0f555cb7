"""XGBoost's classifiers and boosters, which compare and sum in float32."""

from __future__ import annotations

import bisect
import json
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate, chain, pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from suffice.models.splits import LEAF, Splits
from suffice.models.vote import ARGMAX, CUT, SOFTMAX, Vote
from suffice.readers import interface
from suffice.readers.ensemble import (
    Ensemble,
    Inputs,
    SetTests,
    check_size,
    cut_where,
    float32_below,
    is_categorical,
    with_complement,
)
from suffice.readers.feeds import Feed
from suffice.readers.interface import Interface, UnreadableError, is_a
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.containers import is_table
from suffice.schema.floats import float32_cut
from suffice.schema.valueset import ValueSet

_CLASSIFYING = ("binary:", "multi:", "reg:logistic")

Json = dict[str, Any]


def interface_of(model: Any) -> Interface:
    try:
        booster = _booster(model)
        width = booster.num_features()
    except ValueError:
        raise interface.unfitted(model) from None
    learner = json.loads(booster.save_config())["learner"]
    objective, shape = learner["objective"]["name"], learner["learner_model_param"]
    if not is_a(model, "XGBClassifier") and not (
        model is booster and objective.startswith(_CLASSIFYING)
    ):
        raise interface.regressor(f"The {type(model).__name__}, with objective {objective!r},")
    if int(shape["num_target"]) > 1:
        raise interface.multi_output(model)
    n_classes = max(2, int(shape["num_class"]))
    if model is booster:
        call = partial(_booster_labels, booster, objective)
    elif n_classes == 2 and objective == "multi:softprob":
        call = partial(_likeliest, model)
    else:
        call = model.predict
    categorical = "c" in (booster.feature_types or ())
    stored = _stored_categories(_gbtree(_learner(booster))) if categorical else {}
    return Interface(
        call=call,
        names=tuple(booster.feature_names) if booster.feature_names else None,
        width=width,
        classes=tuple(range(n_classes)),
        levels={position: _levels(names) for position, names in stored.items()},
        wants_categoricals=True,
    )


def _booster_labels(booster: Any, objective: str, table: Any) -> NDArray[Any]:
    import xgboost

    matrix = xgboost.DMatrix(table, enable_categorical=True)
    output: NDArray[Any] = booster.predict(matrix, validate_features=False)
    if output.ndim == 2:
        return np.asarray(output.argmax(axis=1))
    return (output if objective == "multi:softmax" else output > 0.5).astype(np.int64)


def _likeliest(model: Any, table: Any) -> Any:
    """With two classes and "multi:softprob", `predict` gives a matrix in place of labels."""
    return model.predict_proba(table).argmax(axis=1)


def read(model: Any, inputs: Inputs) -> Ensemble:
    booster = _booster(model)
    learner = _learner(booster)
    if learner["gradient_booster"]["name"] == "gblinear":
        raise UnreadableError("its booster is 'gblinear'")
    gbtree = _gbtree(learner)
    trees = gbtree["trees"]
    if model is not booster and "best_iteration" in learner["attributes"]:
        rounds = int(learner["attributes"]["best_iteration"]) + 1
        trees = trees[: gbtree["iteration_indptr"][rounds]]
    if not trees:
        raise UnreadableError("it has no trees")
    sizes = np.array([len(tree["left_children"]) for tree in trees])
    check_size(int(sizes.sum()), int(trees[0]["tree_param"]["size_leaf_vector"]))

    splits = _splits(trees, sizes)
    base, link = _ask_objective(learner)
    first_score = np.array(gbtree["tree_info"][: len(trees)], dtype=np.int64)
    values = _leaf_values(trees, splits)
    if "weight_drop" in learner["gradient_booster"]:
        if model is not booster:  # It predicts each tree in place, with the base added.
            offset = np.repeat(base[first_score], sizes)[:, None]
            values = (values + offset) - offset
        weights = np.array(learner["gradient_booster"]["weight_drop"][: len(trees)], np.float32)
        values = values * np.repeat(weights, sizes)[:, None]
    splits, kept = splits.reachable()  # Pruning leaves deleted nodes in place.
    rule = {"multi:softprob": SOFTMAX, "multi:softmax": ARGMAX}.get(
        learner["objective"]["name"], CUT
    )
    vote = Vote(values[kept].astype(np.float64), first_score, base.astype(np.float64), rule, True)

    stored, missing = _stored_categories(gbtree), getattr(model, "missing", None)
    arrow = is_table(inputs.sample) and not isinstance(inputs.sample, pd.DataFrame)
    feeds = [_as_read(feed, stored.get(j), missing, arrow) for j, feed in enumerate(inputs.feeds)]
    if rule != CUT:
        return Ensemble(splits, vote, feeds)
    links = {"predict_proba": lambda margins: with_complement(link(margins))}
    return Ensemble(splits, cut_where(vote, lambda margins: link(margins) > 0.5), feeds, links)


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


def _category_tests(trees: Sequence[Json], roots: Ints, n_nodes: int) -> SetTests:
    """A value is rounded to float32 and truncated. The listed codes go right, all else left."""
    largest = max(max(tree["categories"], default=0) for tree in trees)
    below = float32_below(np.arange(largest + 2))
    last_before, first_after = below.tolist(), np.nextafter(below[1:], np.inf).tolist()

    @cache
    def unlisted(codes: tuple[int, ...]) -> ValueSet:
        lows = [-math.inf, *(first_after[code] for code in codes)]
        highs = [*(last_before[code] for code in codes), math.inf]
        return ValueSet(tuple(gap for gap in zip(lows, highs, strict=True) if gap[0] <= gap[1]))

    tests = SetTests(n_nodes)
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


def _ask_objective(learner: Json) -> tuple[NDArray[np.float32], Any]:
    """The base margins and the link, from a booster without trees.

    Their last bits depend on the platform's `logf` and `expf`, so XGBoost works them out itself.
    """
    import xgboost

    shape = learner["learner_model_param"]
    options = {"objective": learner["objective"]["name"], "nthread": 1}
    options |= {"base_score": shape["base_score"], "num_class": shape["num_class"]}
    empty = xgboost.train(options, xgboost.DMatrix(np.zeros((1, 1)), nthread=1), num_boost_round=0)

    def link(margins: Floats) -> Any:
        return empty.inplace_predict(
            np.zeros((len(margins), 1)), base_margin=margins.astype(np.float32)
        )

    return empty.inplace_predict(np.zeros((1, 1)), predict_type="margin").ravel(), link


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


def _levels(stored: list[Any]) -> tuple[Any, ...]:
    """The categories as the user knows them; none if their names were stored cut short."""
    if not isinstance(stored[0], bytes):
        return tuple(stored)
    return tuple(name.decode() for name in stored) if all(map(bytes.isascii, stored)) else ()


def _as_read(feed: Feed, stored: list[Any] | None, missing: float | None, arrow: bool) -> Feed:
    if arrow and stored and feed.levels is not None:
        return feed.recoded(_codes(feed.levels, stored, lambda name: len(name.encode())), np.nan)
    if is_categorical(feed):
        # From pandas, it slices the bytes of the names by their lengths in characters.
        return feed.recoded(_codes(feed.dtype.categories.tolist(), stored, len), np.nan)
    feed = feed.numeric().absent_as_missing()
    if missing is None or np.isnan(missing):
        return feed
    below, top = float(float32_below(missing)), float(float32_cut(np.float32(missing)))
    return feed.then(lambda x: np.where((below < x) & (x <= top), np.nan, x), (below, top))


def _codes(
    levels: Sequence[Any], stored: list[Any] | None, length: Callable[[str], int]
) -> dict[Any, float]:
    """XGBoost's code for each level: that of the first stored name that is not before it."""
    if stored is None:
        return {level: float(code) for code, level in enumerate(levels)}
    keys = levels
    if isinstance(stored[0], bytes):
        names = [str(level) for level in levels]
        keys = _pieces("".join(names).encode(), [0, *accumulate(map(length, names))])
    order = sorted(range(len(stored)), key=stored.__getitem__)
    ranks = [bisect.bisect_left(order, key, key=stored.__getitem__) for key in keys]
    codes = [*map(float, order), np.nan]
    return {level: codes[rank] for level, rank in zip(levels, ranks, strict=True)}
