"""CatBoost's classifiers and regressors, read from the JSON that they export.

Each column is cut into the cells that no test tells apart. A test on a target statistic is then a
table over the cells of its columns. If it has several, its whole tree is tabulated and rebuilt from
tests of one column each.
"""

from __future__ import annotations

import json
import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy.special import expit

from suffice.errors import listed
from suffice.models.splits import LEAF, Splits
from suffice.models.vote import ARGMAX, CUT, Vote
from suffice.readers import interface
from suffice.readers.cutoffs import cut_where
from suffice.readers.ensemble import (
    MAX_NODES,
    MAX_VALUES,
    Ensemble,
    Inputs,
    Link,
    SetSplits,
    check_size,
    with_complement,
)
from suffice.readers.interface import Interface, UnreadableError, is_a
from suffice.readers.known import require_known
from suffice.readers.tensors import Axis, NominalAxis, OrderedAxis, TensorTrees
from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.schema.floats import float32_cut
from suffice.schema.valueset import ValueSet

_CLASSIFYING = ("Logloss", "CrossEntropy", "Focal", "MultiClass", "MultiClassOneVsAll")
_MULTI_LABEL = ("MultiLogloss", "MultiCrossEntropy")
_FIELDS = (
    "model_info features_info oblivious_trees trees scale_and_bias ctr_data float_features "
    "categorical_features ctrs cat_features_hash"
)

_NODE_FIELDS = "splits leaf_values leaf_weights split left right value weight"
_TEST_FIELDS = (
    "split_index split_type float_feature_index border cat_feature_index value "
    "ctr_target_border_idx"
)

Json: TypeAlias = dict[str, Any]

_DEEPEST = 12
_EMPTY_BUCKET = str(2**64 - 1)
"""A key that the export lists, although it stands for nothing."""
_SPARE_TYPE = "FeatureFreq"

_MAX_COMBINATIONS = 4_000_000
"""The limit on combinations of levels: in all the statistics together, and in any one tree."""

_SMALL_NUMBERS = range(-1, 1000)
_UNSEEN = "a level that no model knows, 7c1e0b5f"
_FEATURE_FIELDS = (
    "feature_id feature_index flat_feature_index borders has_nans nan_value_treatment values"
)
_STATISTIC_FIELDS = (
    "borders ctr_type elements identifier prior_denomerator prior_numerator scale shift "
    "target_border_idx"
)
_ELEMENTS = "cat_feature_value float_feature cat_feature_exact_value"


def interface_of(model: Any) -> Interface:
    if not model.is_fitted():
        raise interface.unfitted(model)
    regressor = _is_regressor(model)
    several = _loss(model) in _MULTI_LABEL or (regressor and _width(model) > 1)
    names = tuple(model.feature_names_)
    invented = all(name in ("", str(position)) for position, name in enumerate(names))
    if regressor:
        call = score = model.predict
    elif is_a(model, "CatBoostClassifier"):
        call, score = model.predict, model.predict_proba
    else:
        call, score = (partial(model.predict, prediction_type=t) for t in ("Class", "Probability"))
    return Interface(
        call=call,
        names=None if invented else names,
        width=len(names),
        classes=() if regressor else tuple(model.classes_) or (0, 1),
        score=score,
        targets=(() if regressor else (0, 1),) * _width(model) if several else (),
        one_output=regressor,
        regressor=regressor,
    )


def _is_regressor(model: Any) -> bool:
    if is_a(model, "CatBoostClassifier", "CatBoostRegressor", "CatBoostRanker"):
        return not is_a(model, "CatBoostClassifier")
    return _loss(model) not in _CLASSIFYING and not len(model.classes_)


def _loss(model: Any) -> str | None:
    """A model that was summed from others has none."""
    stated = json.loads(dict(model.get_metadata()).get("params", "{}"))
    loss: str | None = stated.get("loss_function", {}).get("type")
    return loss


def _width(model: Any) -> int:
    """How many scores a leaf holds."""
    return len(model.get_leaf_values()) // max(1, int(model.get_tree_leaf_counts().sum()))


def read(model: Any, inputs: Inputs) -> Ensemble:
    """CatBoost takes no missing category, and a null in a polars Enum can crash it."""
    categories = [inputs.transforms[position] for position in model.get_cat_feature_indices()]
    gapless = frozenset(each.column for each in categories if math.isnan(each.at_missing))
    return replace(_read(model, inputs), gapless=gapless)


def _read(model: Any, inputs: Inputs) -> Ensemble:
    _refuse_at_once(model)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        model.save_model(str(path), format="json")
        saved = json.loads(path.read_bytes())
    require_known("field", [*saved, *saved["features_info"]], _FIELDS)
    scale, bias = model.get_scale_and_bias()
    transforms, splits, values = _trees_of(saved, inputs)
    if inputs.target is not None:
        values, bias = values[:, [inputs.target]], np.resize(bias, _width(model))[inputs.target]
    n_trees, base = len(splits.roots), np.zeros(values.shape[1])
    vote = Vote(values, np.zeros(n_trees, dtype=np.int64), base, ARGMAX)
    if len(base) > 1:
        if scale != 1 or np.any(bias):  # They come last.
            vote = vote._replace(base=base + bias).staged(splits.roots, [n_trees], [1], [scale])
        return Ensemble(splits, vote, transforms)

    def margins(sums: Floats) -> Floats:
        return np.asarray(scale * sums + bias)

    vote = vote._replace(rule=CUT)
    if _is_regressor(model):
        link = _link(model, inputs.sample)
        links: dict[str, Link] = {"predict": lambda sums: link(margins(sums))}
        return Ensemble(splits, vote, transforms, links, scale=scale, bias=bias)
    threshold = float(saved["model_info"].get("binclass_probability_threshold", 0.5))
    border = (
        -math.log(1 / threshold - 1)
        if 0 < threshold < 1
        else math.copysign(math.inf, threshold - 0.5)
    )
    vote = cut_where(vote, lambda sums: margins(sums) > border)
    links = {"predict_proba": lambda sums: with_complement(expit(margins(sums)))}
    return Ensemble(splits, vote, transforms, links, scale=scale, bias=bias)


def _link(model: Any, sample: Any) -> Link:
    """It follows from the class and its parameters, not from the loss that the trees record."""
    if not is_a(model, "CatBoostRegressor"):
        return np.asarray
    usual = model.predict(sample)
    links: dict[str, Link] = {"RawFormulaVal": np.asarray, "Exponent": _exponential}
    for kind, link in links.items():
        if np.array_equal(usual, model.predict(sample, prediction_type=kind)):
            return link
    raise UnreadableError("it predicts neither the sum of its trees nor the exponential of that")


def _refuse_at_once(model: Any) -> None:
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise UnreadableError("it has text or embedding features")
    if not _is_regressor(model):
        known = f"{' '.join(_CLASSIFYING + _MULTI_LABEL)} PythonUserDefinedPerObject None"
        require_known("loss", [_loss(model)], known)
    if not model.tree_count_:
        raise UnreadableError("it has no trees")
    check_size(2 * int(model.get_tree_leaf_counts().sum()), max(1, len(model.classes_) - 1))


class _TreeArrays(NamedTuple):
    """Trees whose nodes hold the `split_index` of their test. If it holds, a row goes right."""

    sizes: Ints
    test: Ints
    left: Ints
    right: Ints
    """Children are numbered within their tree."""
    leaf_values: Floats
    tests: dict[int, Json]


def _trees_of(saved: Json, inputs: Inputs) -> tuple[list[ColumnTransform], Splits, Floats]:
    """With the inputs that they test, and the scores at their nodes."""
    oblivious = saved.get("oblivious_trees")
    arrays = _oblivious(oblivious) if oblivious else _nested(saved["trees"])
    for test in arrays.tests.values():
        require_known("split_type", [test["split_type"]], "FloatFeature OneHotFeature OnlineCtr")
        require_known("split field", test, _TEST_FIELDS)
    cells = _ColumnCells(saved["features_info"], inputs)
    tables = cells.statistic_tables(arrays.tests, saved.get("ctr_data", {}))
    leaf = arrays.test == LEAF
    width = len(arrays.leaf_values) // int(leaf.sum())
    if all(len(table.places) == 1 for table in tables.values()):
        values = np.zeros((len(leaf), width))
        values[leaf] = arrays.leaf_values.reshape(-1, width)
        return cells.transforms, _splits(arrays, cells, tables), values
    if not oblivious:
        raise _too_combined("the one column that a node of an asymmetric tree can test")
    tables |= {n: cells.plain_table(test) for n, test in arrays.tests.items() if n not in tables}
    trees, most = TensorTrees(width), min(MAX_NODES, MAX_VALUES // width)
    for tree in oblivious:
        leaves, axes = _leaves([tables[t["split_index"]] for t in tree["splits"] or ()], cells)
        trees.add(np.reshape(tree["leaf_values"], (-1, width))[leaves], axes)
        if trees.n_nodes > most:
            raise _too_combined(f"{most:,} nodes")
    return cells.transforms, *trees.unfolded()


def _leaves(tests: Sequence[_SplitTable], cells: _ColumnCells) -> tuple[Ints, list[Axis]]:
    """The leaf of an oblivious tree at each combination of the values that it tells apart."""
    asked: dict[int, list[list[int]]] = {}
    for test in tests:
        for column, places in test.places:
            asked.setdefault(column, []).append(places)
    groups = {column: _alike(lists) for column, lists in asked.items()}
    # The column that is tested last has its cells merged the most.
    order = sorted(groups, key=lambda column: len(groups[column]))
    shape = [len(groups[column]) for column in order]
    if math.prod(shape) > _MAX_COMBINATIONS:
        raise _too_combined(f"{_MAX_COMBINATIONS:,} combinations of levels in one tree")
    grid = dict(zip(order, np.ix_(*([g[0] for g in groups[j]] for j in order)), strict=True))
    leaves = np.zeros(shape, dtype=np.int64)
    for depth, test in enumerate(tests):
        leaves += test.holds[tuple(np.take(p, grid[j]) for j, p in test.places)] * 2**depth
    return leaves, [cells.axis(column, groups[column]) for column in order]


def _alike(lists: Sequence[list[int]]) -> list[list[int]]:
    """The cells of a column, grouped by their places in all the lists."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for cell, places in enumerate(zip(*lists, strict=True)):
        groups.setdefault(places, []).append(cell)
    return list(groups.values())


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


def _splits(arrays: _TreeArrays, cells: _ColumnCells, tables: Mapping[int, _SplitTable]) -> Splits:
    """The trees as they are, which takes tests of one column each."""
    # A row for each test, and a last one for leaves.
    count = max(arrays.tests, default=0) + 2
    column, border = np.full(count, LEAF), np.zeros(count)
    missing_left, tests = np.ones(count, dtype=np.bool_), SetSplits(count)
    for number, test in arrays.tests.items():
        if number in tables:
            holds, ((column[number], _),) = tables[number]
            failing = ValueSet.of(cells.values[column[number]][~holds])
            missing_left[number] = failing.missing
            tests.send_left(number, failing)
            continue
        if test["split_type"] == "FloatFeature":
            feature, border[number] = cells.numeric[test["float_feature_index"]], test["border"]
            missing_left[number] = feature["nan_value_treatment"] != "AsTrue"
        else:
            feature = cells.categorical[test["cat_feature_index"]]
            tests.send_left(number, ~ValueSet.point(float(test["value"])))
        column[number] = feature["flat_feature_index"]
    roots = np.cumsum(arrays.sizes) - arrays.sizes
    first, leaf = np.repeat(roots, arrays.sizes), arrays.test == LEAF
    stated = border.astype(np.float32).astype(np.float64)
    return Splits(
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


class _SplitTable(NamedTuple):
    """Whether a test holds. Each axis of the table follows from the cell of one column."""

    holds: Bools
    places: list[tuple[int, list[int]]]
    """For each axis, the column, and the place on the axis of each of its cells."""


class _ColumnCells:
    """By the position of a column, how it reaches the trees and which values they tell apart."""

    def __init__(self, features: Json, inputs: Inputs) -> None:
        self.numeric = {f["feature_index"]: f for f in features.get("float_features", ())}
        self.categorical = {f["feature_index"]: f for f in features.get("categorical_features", ())}
        described = [*self.numeric.values(), *self.categorical.values()]
        require_known("feature field", set().union(*described), _FEATURE_FIELDS)
        treatments = (each["nan_value_treatment"] for each in self.numeric.values())
        require_known("nan_value_treatment", treatments, "AsIs AsTrue AsFalse")
        self.transforms = list(inputs.transforms)
        self.values: dict[int, Floats] = {}
        """For each cell, its code or, in a numeric column, its upper border."""
        self._features, self._inputs = features, inputs
        self._missing_last: dict[int, bool] = {}
        self._levels: dict[int, list[Any]] = {}
        for feature in self.numeric.values():
            column, borders = feature["flat_feature_index"], feature["borders"] or []
            self.values[column] = np.array([*borders, np.inf], np.float32).astype(np.float64)
            self._missing_last[column] = feature["nan_value_treatment"] == "AsTrue"
        for feature in self.categorical.values():
            if hashes := feature.get("values"):
                column = feature["flat_feature_index"]
                self.transforms[column] = _hashed(self.transforms[column], hashes, inputs)
                self.values[column] = np.array([*hashes, np.nan])

    def axis(self, column: int, groups: Sequence[list[int]]) -> Axis:
        """One whose cells are these groups of the column's, which in a numeric one are runs."""
        values = self.values[column]
        if column not in self._missing_last:
            return NominalAxis(column, [values[cells].tolist() for cells in groups])
        borders = values[[cells[-1] for cells in groups]]
        missing = len(groups) - 1 if self._missing_last[column] else 0
        return OrderedAxis(column, float32_cut(borders), borders, missing)

    def plain_table(self, test: Json) -> _SplitTable:
        return _SplitTable(np.array([False, True]), [self._bit(test)])

    def statistic_tables(self, tests: Mapping[int, Json], tables: Json) -> dict[int, _SplitTable]:
        """For those of `tests` that are on target statistics, by their numbers."""
        combinations: dict[str, dict[int, tuple[Json, float]]] = {}
        for number, (ctr, border) in self._statistics(tests).items():
            combinations.setdefault(str(ctr["elements"]), {})[number] = ctr, border
        work = []
        for members in combinations.values():
            elements = next(iter(members.values()))[0]["elements"]
            require_known("element", (each["combination_element"] for each in elements), _ELEMENTS)
            whole = [
                each for each in elements if each["combination_element"] == "cat_feature_value"
            ]
            bits = [self._bit(each) for each in elements if each not in whole]
            work.append(([self._counted(each) for each in whole], bits, members))
        sizes = [math.prod(len(self._levels[j]) for j in c) << len(bits) for c, bits, _ in work]
        if sum(sizes) > _MAX_COMBINATIONS:
            raise _too_combined(f"{_MAX_COMBINATIONS:,} combinations of levels")
        found = {}
        for columns, bits, members in sorted(work, key=lambda each: len(each[0])):
            levels = [self._levels[column] for column in columns]
            holds, complete = _statistic_tests(list(members.values()), tables, levels, len(bits))
            if not complete:
                raise _lacking([self.transforms[column] for column in columns], "knows")
            for number, table in zip(members, holds, strict=True):
                places = [(column, _first_alike(table, j)) for j, column in enumerate(columns)]
                found[number] = _SplitTable(table, places + bits)
        return found

    def _statistics(self, tests: Mapping[int, Json]) -> dict[int, tuple[Json, float]]:
        """Tests are numbered through the borders, then the hashes, then the statistics' borders."""
        first = sum(len(each["borders"] or ()) for each in self.numeric.values())
        first += sum(len(each.get("values") or ()) for each in self.categorical.values())
        every = [(ctr, x) for ctr in self._features.get("ctrs", ()) for x in ctr["borders"]]
        found = {}
        for number, test in tests.items():
            if test["split_type"] == "OnlineCtr":
                ctr, border = found[number] = every[number - first]
                require_known("statistic field", ctr, _STATISTIC_FIELDS)
                require_known("ctr_type", [ctr["ctr_type"]], "Borders Buckets Counter")
                if number < first or border != test["border"]:
                    raise UnreadableError("its tests are not numbered in the usual order")
        return found

    def _bit(self, test: Json) -> tuple[int, list[int]]:
        """The column of a border or of a one-hot test, and whether it holds in each cell."""
        if "border" in test:
            column = self.numeric[test["float_feature_index"]]["flat_feature_index"]
            holds = self.values[column] > float(np.float32(test["border"]))
        else:
            column = self.categorical[test["cat_feature_index"]]["flat_feature_index"]
            holds = self.values[column] == test["value"]
        return column, holds.astype(int).tolist()

    def _counted(self, element: Json) -> int:
        """The column of a category that has statistics, with its levels numbered."""
        column: int = self.categorical[element["cat_feature_index"]]["flat_feature_index"]
        if column in self._levels:
            return column
        transform = self.transforms[column]
        if column in self.values:
            raise UnreadableError(f"column {transform.source.name!r} is both one-hot and counted")
        given = transform.levels or _whole_numbers(transform, self._inputs.data)
        distinct = {str(level): level for level in given}  # The text is what is hashed.
        codes = {text: float(code) for code, text in enumerate(distinct)}
        self.transforms[column] = transform.recoded({x: codes[str(x)] for x in given}, np.nan)
        others = transform.levels is None
        self._levels[column] = [*distinct.values(), *[_UNSEEN] * others]
        self.values[column] = np.array([*codes.values(), *[np.nan] * others])
        return column


def _too_combined(limit: str) -> UnreadableError:
    return UnreadableError(
        f"its target statistics on several columns at once take over {limit} (fit it with "
        "max_ctr_complexity=1)"
    )


def _first_alike(table: Bools, axis: int) -> list[int]:
    """For each place on the axis, the first at which the table is the same."""
    first: dict[bytes, int] = {}
    return [first.setdefault(part.tobytes(), i) for i, part in enumerate(table.swapaxes(0, axis))]


def _hashed(transform: ColumnTransform, hashes: list[int], inputs: Inputs) -> ColumnTransform:
    """The input's hash where it is one of `hashes`, else missing."""
    levels = transform.levels
    if levels is None:
        levels = tuple(sorted({*_SMALL_NUMBERS, *_whole_numbers(transform, inputs.data)}))
    found = _hash_positions(levels, hashes)
    codes = {level: float(hashes[n - 1]) for level, n in zip(levels, found, strict=True) if n}
    settled = inputs.levels_settled and transform.levels is not None
    if len(set(codes.values())) < len(hashes) and not settled:
        raise _lacking([transform], "tests")
    return transform.recoded(codes, np.nan)


def _whole_numbers(transform: ColumnTransform, data: Floats) -> list[int]:
    """The categories in the data of an input of integers."""
    seen = transform.apply(np.unique(data[:, transform.column]))
    return sorted(set(map(int, seen[np.isfinite(seen)])))


def _lacking(transforms: Sequence[ColumnTransform], verb: str) -> UnreadableError:
    names = listed([transform.source.name for transform in transforms])
    return UnreadableError(
        f"it keeps only hashes of the categories of column{'s' * (len(transforms) > 1)} {names}, "
        f"and the data lacks some of those that it {verb} (add rows that hold them)"
    )


# CatBoost does not expose its hashes, its statistics or its exponential. The functions below get
# them by building small CatBoost models, and calling those.


def _hash_positions(levels: Sequence[Any], hashes: list[int]) -> Ints:
    """Where the hash of each level is among `hashes`, from 1; 0 if it is not."""
    stumps = [_stump(position, position + 1) for position in range(len(hashes))]
    feature = {"feature_index": 0, "flat_feature_index": 0, "values": hashes}
    finder = _model({"categorical_features": [feature]}, stumps)
    found = finder.predict(np.array(levels, dtype=object)[:, None], thread_count=1)
    return np.asarray(found, dtype=np.int64)


def _statistic_tests(
    tests: Sequence[tuple[Json, float]], tables: Json, levels: Sequence[Sequence[Any]], n_bits: int
) -> tuple[Bools, bool]:
    """Whether each statistic exceeds its border, at every combination of levels and bits.

    The statistics share one combination: some categories, then some tests, each of which is hashed
    as a bit. Also tells whether every combination that their `tables` hold was among those tried.
    """
    elements: list[Json] = [
        {"combination_element": "cat_feature_value", "cat_feature_index": j}
        for j in range(len(levels))
    ]
    elements += [
        {"combination_element": "float_feature", "float_feature_index": j, "border": 0.5}
        for j in range(n_bits)
    ]
    own = {ctr["ctr_type"]: _without_empty(tables[ctr["identifier"]]) for ctr, _ in tests}
    keys = {key for table in own.values() for key in table["hash_map"][:: table["hash_stride"]]}
    # One more statistic counts 1 for every known combination.
    ones = [part for key in sorted(keys) for part in (key, 1)]
    own[_SPARE_TYPE] = {"hash_map": ones, "hash_stride": 2, "counter_denominator": 1}
    is_known = {"ctr_type": _SPARE_TYPE, "prior_numerator": 0, "prior_denomerator": 0}
    tests = [*tests, (is_known | {"scale": 1, "shift": 0, "target_border_idx": 0}, 0.5)]
    features = {
        "categorical_features": [
            {"feature_index": j, "flat_feature_index": j} for j in range(len(levels))
        ],
        "float_features": [_bit(j, len(levels) + j) for j in range(n_bits)],
        "ctrs": [ctr | {"elements": elements, "borders": [border]} for ctr, border in tests],
    }
    data = {json.dumps({"identifier": elements, "type": kind}): own[kind] for kind in own}
    finder = _model(features, [_stump(n_bits + j, 1) for j in range(len(tests))], ctr_data=data)
    axes = [np.array(values, dtype=object) for values in (*levels, *[(0.0, 1.0)] * n_bits)]
    rows = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    found = finder.calc_leaf_indexes(rows.reshape(-1, len(axes)), thread_count=1).T == 1
    return found[:-1].reshape(-1, *rows.shape[:-1]), int(found[-1].sum()) >= len(keys)


def _exponential(values: Floats) -> Floats:
    """CatBoost's own, whose last bits differ from NumPy's. Each value becomes a leaf of a tree."""
    if len(values) > 2**_DEEPEST:
        return np.concatenate([_exponential(half) for half in np.array_split(values, 2)])
    depth = max(1, (len(values) - 1).bit_length())
    tree = {"leaf_values": [0] * 2**depth, "splits": [{"split_index": j} for j in range(depth)]}
    finder = _model({"float_features": [_bit(j, j) for j in range(depth)]}, [tree])
    finder.set_leaf_values(np.resize(values, 2**depth))  # Not through text, which may round them.
    rows = np.arange(2**depth)[:, None] >> np.arange(depth) & 1
    found = finder.predict(rows, prediction_type="Exponent", thread_count=1)
    return np.asarray(found[: len(values)])


def _without_empty(table: Json) -> Json:
    flat, stride = table["hash_map"], table["hash_stride"]
    entries = (flat[i : i + stride] for i in range(0, len(flat), stride))
    return table | {
        "hash_map": [x for entry in entries if entry[0] != _EMPTY_BUCKET for x in entry]
    }


def _bit(index: int, position: int) -> Json:
    place = {"feature_index": index, "flat_feature_index": position}
    return place | {"borders": [0.5], "has_nans": False, "nan_value_treatment": "AsIs"}


def _stump(split_index: int, value: int) -> Json:
    return {"leaf_values": [0, value], "splits": [{"split_index": split_index}]}


def _model(features: Json, trees: list[Json], **others: Json) -> Any:
    import catboost

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        saved = {"features_info": features, "oblivious_trees": trees, **others}
        path.write_text(json.dumps(saved), "utf-8")
        return catboost.CatBoost().load_model(str(path), format="json")
