"""The trees of a CatBoost model, as tests of one column each."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from suffice.models.splits import LEAF, Splits
from suffice.readers.catboost.columns import (
    MAX_COMBINATIONS,
    ColumnCells,
    Json,
    SplitTable,
    too_combined,
)
from suffice.readers.ensemble import MAX_NODES, MAX_VALUES, Inputs, SetSplits
from suffice.readers.known import require_known
from suffice.readers.tensors import Axis, TensorTrees
from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.floats import float32_cut
from suffice.schema.valueset import ValueSet

_NODE_FIELDS = "splits leaf_values leaf_weights split left right value weight"
_TEST_FIELDS = (
    "split_index split_type float_feature_index border cat_feature_index value "
    "ctr_target_border_idx"
)


class _TreeArrays(NamedTuple):
    """Trees whose nodes hold the `split_index` of their test. If it holds, a row goes right."""

    sizes: Ints
    test: Ints
    left: Ints
    right: Ints
    """Children are numbered within their tree."""
    leaf_values: Floats
    tests: dict[int, Json]


def trees_of(saved: Json, inputs: Inputs) -> tuple[list[ColumnTransform], Splits, Floats]:
    """With the inputs that they test, and the scores at their nodes."""
    oblivious = saved.get("oblivious_trees")
    arrays = _oblivious(oblivious) if oblivious else _nested(saved["trees"])
    for test in arrays.tests.values():
        require_known("split_type", [test["split_type"]], "FloatFeature OneHotFeature OnlineCtr")
        require_known("split field", test, _TEST_FIELDS)
    cells = ColumnCells(saved["features_info"], inputs)
    tables = cells.statistic_tables(arrays.tests, saved.get("ctr_data", {}))
    leaf = arrays.test == LEAF
    width = len(arrays.leaf_values) // int(leaf.sum())
    if all(len(table.places) == 1 for table in tables.values()):
        values = np.zeros((len(leaf), width))
        values[leaf] = arrays.leaf_values.reshape(-1, width)
        return cells.transforms, _splits(arrays, cells, tables), values
    if not oblivious:
        raise too_combined("the one column that a node of an asymmetric tree can test")
    tables |= {n: cells.plain_table(test) for n, test in arrays.tests.items() if n not in tables}
    trees, most = TensorTrees(width), min(MAX_NODES, MAX_VALUES // width)
    for tree in oblivious:
        leaves, axes = _leaves([tables[t["split_index"]] for t in tree["splits"] or ()], cells)
        trees.add(np.reshape(tree["leaf_values"], (-1, width))[leaves], axes)
        if trees.n_nodes > most:
            raise too_combined(f"{most:,} nodes")
    return cells.transforms, *trees.unfolded()


def _leaves(tests: Sequence[SplitTable], cells: ColumnCells) -> tuple[Ints, list[Axis]]:
    """The leaf of an oblivious tree at each combination of the values that it tells apart."""
    asked: dict[int, list[list[int]]] = {}
    for test in tests:
        for column, places in test.places:
            asked.setdefault(column, []).append(places)
    groups = {column: _alike(lists) for column, lists in asked.items()}
    # The column that is tested last has its cells merged the most.
    order = sorted(groups, key=lambda column: len(groups[column]))
    shape = [len(groups[column]) for column in order]
    if math.prod(shape) > MAX_COMBINATIONS:
        raise too_combined(f"{MAX_COMBINATIONS:,} combinations of levels in one tree")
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


def _splits(arrays: _TreeArrays, cells: ColumnCells, tables: Mapping[int, SplitTable]) -> Splits:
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
