"""Lowered trees send every row to the leaf that the real tree reaches behind the real pipeline."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import QuantileTransformer, StandardScaler
from sklearn.tree import ExtraTreeClassifier

from suffice.models.grid import Grid
from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.readers.pullback import pull_back
from suffice.schema.floats import float32_cut
from suffice.schema.valueset import ValueSet
from tests.readers.pipelines.cases import TRANSFORMERS, Case, case, function


def splits_of(tree):
    return Splits(
        roots=np.array([0]),
        column=np.where(tree.children_left < 0, LEAF, tree.feature),
        left=tree.children_left,
        right=tree.children_right,
        threshold=float32_cut(tree.threshold),
        missing_left=tree.missing_go_to_left.astype(bool),
        stated=tree.threshold,
        set_index=np.full(tree.node_count, NO_SET),
    )


def stumps(columns, thresholds):
    n = len(columns)
    return Splits(
        roots=np.arange(n),
        column=np.append(columns, [LEAF] * 2 * n),
        left=np.append(np.arange(n, 2 * n), [-1] * 2 * n),
        right=np.append(np.arange(2 * n, 3 * n), [-1] * 2 * n),
        threshold=np.resize(np.array(thresholds, dtype=float), 3 * n),
        missing_left=np.arange(3 * n) % 2 == 0,
        stated=np.resize(np.array(thresholds, dtype=float), 3 * n),
        set_index=np.full(3 * n, NO_SET),
    )


def leaves(splits, rows, root=0):
    reached = np.full(len(rows), root)
    for node in np.flatnonzero(splits.column != LEAF):
        here = reached == node
        if here.any():
            left = splits.left_values(node).has_each(rows[here, splits.column[node]])
            reached[here] = np.where(left, splits.left[node], splits.right[node])
    return reached


def rows_at_edges(read, pulled):
    tops = Grid.of(pulled, len(read.schema.columns)).tops
    return read.probes(np.random.default_rng(1), {j: t[:-1] for j, t in enumerate(tops)}, n=1500)


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_a_fitted_tree_is_lowered_exactly(name):
    read = case(name)
    labels = np.random.default_rng(0).integers(0, 2, len(read.data))
    tree = ExtraTreeClassifier(random_state=0).fit(read.dense(read.data), labels)
    pulled = pull_back(splits_of(tree.tree_), read.transforms)
    rows = rows_at_edges(read, pulled)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(leaves(pulled, rows), tree.apply(read.dense(rows)))


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_thresholds_and_sets_on_values_that_occur(name):
    read, rng = case(name), np.random.default_rng(2)
    columns = rng.integers(0, len(read.transforms), 24)
    seen = np.nan_to_num(read.dense(read.data)[rng.integers(0, len(read.data), 24), columns])
    splits = stumps(columns, [np.inf, *seen[1:]])
    splits = replace(splits, sets=[ValueSet.joining([(v, v), (v + 1, v + 2)]) for v in seen])
    splits.set_index[16:24] = np.arange(16, 24)
    pulled = pull_back(splits, read.transforms)
    rows = rows_at_edges(read, pulled)
    inputs = read.dense(rows)
    for root in splits.roots:
        np.testing.assert_array_equal(leaves(pulled, rows, root), leaves(splits, inputs, root))


def test_a_scaled_test_stays_a_threshold_in_the_users_units():
    table = pd.DataFrame({"age": [20, 40]})
    pulled = pull_back(stumps([0], [0.55]), Case.of(StandardScaler().fit(table), table).transforms)
    assert (pulled.set_index[0], pulled.threshold[0], pulled.stated[0]) == (NO_SET, 35, 35)


def test_a_falling_input_swaps_the_children():
    table = pd.DataFrame({"age": [20.0, 40.0]})
    pulled = pull_back(
        stumps([0], [-30]), Case.of(function(np.negative).fit(table), table).transforms
    )
    assert (pulled.set_index[0], pulled.threshold[0]) == (NO_SET, np.nextafter(30, 0))
    assert (pulled.left[0], pulled.right[0], pulled.missing_left[0]) == (2, 1, False)


def test_rounding_that_crosses_a_threshold_twice_is_followed():
    table = np.random.default_rng(0).lognormal(size=(3000, 1))
    curve = QuantileTransformer(n_quantiles=20, output_distribution="normal")
    read = Case.of(curve.fit(table), table)
    near = table + np.spacing(table) * np.arange(-12, 13)
    inputs = read.dense(near.reshape(-1, 1)).reshape(near.shape)
    sides = inputs <= inputs[:, [12]]
    twice = np.flatnonzero((sides[:, 1:] != sides[:, :-1]).sum(axis=1) > 1)
    assert len(twice)
    splits = stumps([0] * len(twice), inputs[twice, 12])
    pulled = pull_back(splits, read.transforms)
    for root, row in enumerate(twice):
        found = leaves(pulled, near[row, :, None], root)
        np.testing.assert_array_equal(found, leaves(splits, inputs[row, :, None], root))
