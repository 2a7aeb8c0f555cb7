"""LightGBM's estimators and boosters, read from their text, which keeps every bit."""

import math
import re
import sys
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from suffice.errors import InputError, listed
from suffice.models.splits import LEAF, Splits
from suffice.models.vote import CUT, SOFTMAX, Vote
from suffice.readers import interface
from suffice.readers.cutoffs import cut_where
from suffice.readers.ensemble import (
    Ensemble,
    Inputs,
    Link,
    Quotient,
    SetSplits,
    call_with_names,
    check_size,
    is_arrow,
    is_categorical,
    refuse_codes,
    set_bits,
    with_complement,
)
from suffice.readers.interface import Interface, Predict, UnreadableError, is_a
from suffice.readers.known import require_known
from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.floats import float32_cut
from suffice.schema.valueset import ValueSet

_CLASSIFYING = ("binary", "cross_entropy", "multiclass", "multiclassova")
_PLAIN = "regression regression_l1 huber fair quantile mape lambdarank rank_xendcg custom"
"""The objectives that predict the score itself."""
_LOG_MAX = math.log(sys.float_info.max)
_TINY = float(np.float32(1e-35))
_ZEROS = ValueSet.between(-_TINY, _TINY)
"""The inputs that LightGBM reads as 0."""
_CATEGORICAL, _DEFAULT_LEFT = 1, 2  # Bits of `decision_type`.
_NOTHING_MISSING, _ZERO_MISSING = 0, 1  # Values of its next two bits.
_DECISION_TYPES = " ".join(map(str, range(12)))
_HEADER_FIELDS = (
    "tree version num_class num_tree_per_iteration label_index max_feature_idx objective "
    "average_output feature_names monotone_constraints feature_infos tree_sizes"
)
_TREE_FIELDS = (
    "num_leaves num_cat split_feature split_gain threshold decision_type left_child right_child "
    "leaf_value leaf_weight leaf_count internal_value internal_weight internal_count "
    "cat_boundaries cat_threshold is_linear shrinkage"
)
_IDLE_IN_PREDICT = (
    "pred_early_stop_freq pred_early_stop_margin predict_disable_shape_check predict_raw_score "
    "pred_leaf predict_leaf_index pred_contrib predict_contrib"
)
"""The classifier hands its parameters to `predict`, where those named "pred..." take effect."""

Fields = dict[str, str]
Lists = Sequence[Sequence[Any]]


def interface_of(model: Any) -> Interface:
    try:
        booster = _booster(model)
    except ValueError:
        raise interface.unfitted(model) from None
    text = booster.model_to_string(num_iteration=1)
    header = _fields(text.partition("\nTree=")[0])
    regressor = _is_regressor(model, header)
    if regressor and header["num_class"] != "1":
        if _objective(header) != "custom":
            raise interface.multi_output(model)
        raise InputError(
            f"The {type(model).__name__} has a custom objective, so it predicts several scores, "
            "not labels. Pass a function that turns them into labels."
        )
    names = tuple(booster.feature_name())
    invented = names == tuple(f"Column_{position}" for position in range(len(names)))
    numbered = range(max(2, int(header["num_class"])))
    stored = booster.pandas_categorical
    levels = _known_levels(stored or [], header, text)
    # LightGBM 4.6 passes its invented names on to scikit-learn, which warns if they are absent.
    named = not invented or hasattr(model, "feature_names_in_")
    call, score = (
        Predict(partial(call_with_names, partial(_call_with_categories, f, stored), levels), named)
        for f in _methods(model, regressor)
    )
    return Interface(
        call=call,
        score=score,
        one_output=regressor,
        regressor=regressor,
        names=None if invented else names,
        width=len(names),
        classes=() if regressor else tuple(numbered if model is booster else model.classes_),
        levels=levels,
        wants_categoricals=True,
        respell=_underscored,
    )


def _objective(header: Fields) -> str:
    return header.get("objective", "custom")


def _is_regressor(model: Any, header: Fields) -> bool:
    """Whether it predicts numbers, as even a classifier does under a custom objective."""
    if is_a(model, "Booster"):
        return _objective(header).split()[0] not in _CLASSIFYING
    return not is_a(model, "LGBMClassifier") or _objective(header) == "custom"


def _methods(model: Any, regressor: bool) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    """For the interface's `call` and `score`."""
    if regressor and is_a(model, "LGBMClassifier"):
        # The same numbers as without the option, but without a warning on each call.
        return (partial(model.predict, raw_score=True),) * 2
    if regressor:
        return model.predict, model.predict
    if is_a(model, "Booster"):
        return partial(_booster_labels, model), partial(_booster_probabilities, model)
    return model.predict, model.predict_proba


def _underscored(name: str) -> str:
    return name.replace(" ", "_")


def _booster_labels(booster: Any, table: Any) -> Any:
    output = booster.predict(table)
    return output.argmax(axis=1) if output.ndim == 2 else (output > 0.5).astype(np.int64)


def _booster_probabilities(booster: Any, table: Any) -> Any:
    output = booster.predict(table)
    return output if output.ndim == 2 else with_complement(output)


def _call_with_categories(predict: Callable[[Any], Any], stored: Lists | None, table: Any) -> Any:
    """A frame's columns of categories or text take the stored lists of levels in turn."""
    if stored is None or not isinstance(table, pd.DataFrame):
        return predict(table)
    dtypes = {name: dtype for name, dtype in table.dtypes.items() if dtype.kind == "O"}
    if len(dtypes) != len(stored):
        raise InputError(
            f"The model was fitted on {len(stored)} columns of categories, but the data has "
            f"{len(dtypes)} ({listed(dtypes) or 'none'}). Give each column as in training: names "
            "where it had the dtype 'category', and numbers or codes elsewhere."
        )
    text = [name for name, dtype in dtypes.items() if not isinstance(dtype, pd.CategoricalDtype)]
    return predict(table.astype(dict.fromkeys(text, "category")) if text else table)


def _known_levels(stored: Lists, header: Fields, text: str) -> dict[str | int, tuple[Any, ...]]:
    """The stored lists are in the order of their columns, but do not say whose they are.

    They are those of the categorical inputs if these fit. But an ordered category is a numeric
    input, so failing that, a list is placed where it alone can be, by the values seen in training.
    """
    declared = re.search(r"^\[categorical_feature: ([\d,]+)\]$", text, re.MULTILINE)
    positions = sorted(map(int, declared[1].split(","))) if declared else []
    seen = header["feature_infos"].split()
    first = _earliest_owners(stored, seen, positions)
    if len(first) == len(stored) == len(positions):
        return dict(zip(positions, map(tuple, stored), strict=True))
    first = _earliest_owners(stored, seen, range(len(seen)))
    last = _earliest_owners(stored[::-1], seen, range(len(seen))[::-1])[::-1]
    if len(first) < len(stored):
        return {}
    return {j: tuple(levels) for j, k, levels in zip(first, last, stored, strict=True) if j == k}


def _earliest_owners(stored: Lists, seen: Sequence[str], positions: Sequence[int]) -> list[int]:
    owners: list[int] = []
    for position in positions:
        if len(owners) < len(stored) and _are_codes(seen[position], len(stored[len(owners)])):
            owners.append(position)
    return owners


def _are_codes(seen: str, n_levels: int) -> bool:
    """`seen` is a range "[0:2]", categories "-1:0:2" with -1 for missing, or "none"."""
    values = [] if seen == "none" else map(float, seen.strip("[]").split(":"))
    return all(value.is_integer() and -(seen[0] != "[") <= value < n_levels for value in values)


def read(model: Any, inputs: Inputs) -> Ensemble:
    booster = _booster(model)
    if model is not booster:
        given = (name for name, value in model.get_params().items() if name[:4] == "pred" and value)
        require_known("parameter", given, _IDLE_IN_PREDICT)
    # As `predict` does, the text stops at the best iteration.
    head, *blocks = booster.model_to_string().partition("\nend of trees")[0].split("\nTree=")
    header, trees = _fields(head), [_fields(block.partition("\n")[2]) for block in blocks]
    if not trees:
        raise UnreadableError("it has no trees")
    if any(tree.get("is_linear") == "1" for tree in trees):
        raise UnreadableError("its leaves hold linear models (linear_tree)")
    require_known("field", header, _HEADER_FIELDS)
    require_known("format version", [header["version"]], "v4")
    require_known("tree field", set().union(*trees), _TREE_FIELDS)
    require_known("decision_type", np.unique(_joined(trees, "decision_type")), _DECISION_TYPES)
    n_leaves = np.array([int(tree["num_leaves"]) for tree in trees])
    check_size(int((2 * n_leaves - 1).sum()))

    splits = _splits(trees, n_leaves, _as_received(model, inputs.sample))
    values = np.zeros((len(splits.column), 1))
    values[splits.column == LEAF, 0] = _joined(trees, "leaf_value", np.float64)
    n_scores = int(header["num_tree_per_iteration"])
    divisor = float(len(trees) // n_scores) if "average_output" in header else 1.0
    vote = Vote(values, np.arange(len(trees)) % n_scores, np.zeros(n_scores), CUT)
    transforms = _as_read(inputs, booster.pandas_categorical, np.unique(splits.column).tolist())
    scale = float(_objective(header).partition(" sigmoid:")[2] or 1) / divisor
    if _is_regressor(model, header):
        links = {"predict": _output(_objective(header), divisor)}
        return Ensemble(splits, vote, transforms, links, scale=scale)
    if header["objective"] == f"multiclass num_class:{n_scores}":
        return Ensemble(splits, vote._replace(rule=SOFTMAX, divisor=divisor), transforms)
    link = _link(header["objective"], divisor)
    vote = cut_where(vote, lambda margins: link(margins).argmax(axis=1) == 1)
    links = {"predict_proba": link, "decision_function": np.asarray}
    return Ensemble(splits, vote, transforms, links, scale=scale)


def _booster(model: Any) -> Any:
    return model if is_a(model, "Booster") else model.booster_


def _as_received(model: Any, sample: Any) -> Any:
    """The classifier of LightGBM 4.6 turns a table of polars or Arrow into an array."""
    import lightgbm

    converts = lightgbm.__version__.startswith("4.6.") and not is_a(model, "Booster")
    return np.asarray(sample) if converts and is_arrow(sample) else sample


def _fields(block: str) -> Fields:
    return dict(line.partition("=")[::2] for line in block.split("\n") if line)


def _joined(trees: Sequence[Fields], key: str, dtype: Any = np.int64) -> NDArray[Any]:
    return np.array(" ".join(tree.get(key, "") for tree in trees).split(), dtype=dtype)


def _link(objective: str, divisor: float) -> Link:
    name, _, slope = objective.partition(" sigmoid:")
    if name not in ("binary", "cross_entropy"):
        raise UnreadableError(f"its objective is {objective.split()[0]!r}")
    return lambda margins: with_complement(expit(float(slope or 1) * (margins / divisor)))


def _output(objective: str, divisor: float) -> Link:
    """A regressor's prediction, from the sum of its leaves."""
    (name, *options), mean = objective.split(), Quotient(divisor)
    if name in ("binary", "cross_entropy"):
        return lambda sums: _link(objective, divisor)(sums)[:, 1]
    require_known("objective", [name], f"{_PLAIN} poisson gamma tweedie cross_entropy_lambda")
    require_known("objective's option", options, "sqrt")
    if name == "cross_entropy_lambda":
        return lambda sums: np.array([math.log1p(_exp(x)) for x in mean(sums)])
    if name not in _PLAIN.split():
        return lambda sums: np.array([_exp(x) for x in mean(sums)])
    return (lambda sums: mean(sums) * np.abs(mean(sums))) if options else mean


def _exp(value: float) -> float:
    """That of the C library, which LightGBM calls. NumPy's may differ in the last bit."""
    return math.exp(value) if value <= _LOG_MAX else math.inf


def _splits(trees: Sequence[Fields], n_leaves: Ints, sample: Any) -> Splits:
    """Each tree's inner nodes come first, then its leaves, which it numbers -1, -2, ..."""
    n_inner, sizes = n_leaves - 1, 2 * n_leaves - 1
    roots = np.cumsum(sizes) - sizes
    tree_of = np.repeat(np.arange(len(trees)), sizes)
    inner = np.arange(len(tree_of)) < (roots + n_inner)[tree_of]

    def spread(key: str, at_leaves: float) -> NDArray[Any]:
        values = np.full(len(inner), at_leaves)
        values[inner] = _joined(trees, key, values.dtype)
        return values

    def children(key: str) -> Ints:
        stored = spread(key, 0)
        within_tree = np.where(stored < 0, n_inner[tree_of] + ~stored, stored)
        return np.where(inner, roots[tree_of] + within_tree, LEAF)

    stated, kind = spread("threshold", 0.0), spread("decision_type", 0)
    categorical, missing_type = kind & _CATEGORICAL > 0, kind >> 2
    zero_left, default_left = stated >= 0, kind & _DEFAULT_LEFT > 0
    threshold = _thresholds(stated, missing_type == _ZERO_MISSING, sample)

    tests = SetSplits(len(inner))
    zero_moved = ~categorical & (missing_type == _ZERO_MISSING) & (zero_left != default_left)
    _move_zeros(tests, threshold, zero_moved)
    bitsets, members = [_bitsets(tree) for tree in trees], cache(_members)
    for node in np.flatnonzero(categorical).tolist():
        tests.send_left(node, members(bitsets[tree_of[node]][int(stated[node])]))
    missing_left = np.where(missing_type == _NOTHING_MISSING, zero_left, default_left)
    return Splits(
        roots=roots,
        column=spread("split_feature", LEAF),
        left=children("left_child"),
        right=children("right_child"),
        threshold=threshold,
        missing_left=missing_left & ~categorical,
        stated=stated,
        set_index=tests.index,
        sets=tests.sets,
    )


def _thresholds(stated: Floats, zero_missing: Bools, sample: Any) -> Floats:
    """The stated thresholds, moved to allow for what LightGBM does to a table like `sample`."""
    # Arrow tables and sparse matrices keep their tiny values.
    zeroed = zero_missing | isinstance(sample, (np.ndarray, pd.DataFrame))
    clear = np.where(stated >= 0, np.maximum(stated, _TINY), np.minimum(stated, _below(-_TINY)))
    thresholds = np.where(zeroed, clear, stated)
    of_integers = isinstance(sample, np.ndarray) and sample.dtype.kind in "iu"
    return float32_cut(thresholds) if of_integers else thresholds


def _move_zeros(tests: SetSplits, threshold: Floats, moved: Bools) -> None:
    """Zeros count as missing at these nodes, and leave the side where the threshold puts them."""
    nodes = np.flatnonzero(moved)
    nodes = nodes[np.argsort(threshold[nodes])]
    tops, starts = np.unique(threshold[nodes], return_index=True)
    for top, alike in zip(tops.tolist(), np.split(nodes, starts)[1:], strict=True):
        left = ValueSet.between(-math.inf, top)
        tests.send_left(alike, left & ~_ZEROS if top > 0 else left | _ZEROS)


def _bitsets(tree: Fields) -> list[tuple[int, ...]]:
    words = tuple(map(int, tree.get("cat_threshold", "").split()))
    ends = map(int, tree.get("cat_boundaries", "").split())
    return [words[start:end] for start, end in pairwise(ends)]


def _members(bitset: tuple[int, ...]) -> ValueSet:
    """The values that, truncated towards zero, are in the bitset."""
    spans: list[tuple[float, float]] = []
    for code in set_bits(bitset):
        joins_last = bool(spans) and spans[-1][1] > code - 1
        low = spans.pop()[0] if joins_last else float(code) or -_below(1)
        spans.append((low, _below(code + 1)))
    return ValueSet(tuple(spans))


def _below(value: float) -> float:
    return math.nextafter(value, -math.inf)


def _as_read(
    inputs: Inputs, stored: Lists | None, tested: Collection[int]
) -> list[ColumnTransform]:
    """The frame's columns of categories or text take the stored lists of levels in turn."""
    transforms, lists = list(inputs.transforms), iter(stored or ())
    in_frame = isinstance(inputs.sample, pd.DataFrame)
    for position, transform in enumerate(transforms):
        if is_categorical(transform) or (transform.levels is not None and stored and in_frame):
            levels = next(lists) if stored else transform.dtype.categories
            if position in tested:
                refuse_codes(transform, levels, inputs.data)
                if not inputs.levels_settled:
                    _require_levels(transform, levels)
            codes = {level: float(code) for code, level in enumerate(levels)}
            transforms[position] = transform.recoded(codes, np.nan)
    return transforms


def _require_levels(transform: ColumnTransform, levels: Sequence[Any]) -> None:
    """They have joined the column already, unless it was not clear whose they are."""
    held = set(transform.levels or ())
    if absent := [level for level in levels if level not in held]:
        raise UnreadableError(
            f"column {transform.source.name!r} lacks its categories {listed(absent)} (add them "
            "to the column's dtype, or list them in its domain)"
        )
