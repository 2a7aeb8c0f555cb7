import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier, VotingClassifier

from suffice.models import trees as tree_form
from suffice.models.trees import leaf_reached
from suffice.models.vote import settle
from tests.readers.fitting import awkward_rows, lgb, numbers, opened, plain_leaves, towns, xgb

FOREST = RandomForestClassifier(3, random_state=0)


@pytest.fixture(
    scope="module",
    params=[
        (xgb(), numbers(3, missing=True)),
        (lgb(zero_as_missing=True), towns()),
        (VotingClassifier([("a", FOREST), ("b", FOREST)], voting="soft"), numbers(3)),
    ],
    ids=["thresholds", "sets", "stages"],
)
def context(request):
    model, (X, y) = request.param
    return opened(model.fit(X, y), X)


@given(count=st.integers(0, 40), missing=st.booleans())
def test_predict_agrees_with_one_plain_walk_at_a_time(context, count, missing):
    trees = context.form
    rows = awkward_rows(context, [np.nan] * missing, count)
    leaves = [np.array(plain_leaves(trees.splits, row), dtype=np.int32) for row in rows]
    scratch = np.empty(len(trees.vote.base))
    assert trees.predict(rows).tolist() == [settle(trees.vote, each, scratch) for each in leaves]


def test_the_walk_over_cells_reaches_the_same_leaves(context):
    trees, rows = context.form, awkward_rows(context, [np.nan, np.inf], 100)
    for row, cells in zip(rows, trees.grid.cells(rows), strict=True):
        reached = [leaf_reached(trees.nodes, root, cells) for root in trees.nodes.roots]
        assert reached == plain_leaves(trees.splits, row)


def test_blocks_threads_and_memory_layout_change_nothing(context, monkeypatch):
    rows = awkward_rows(context, [np.nan], 203)
    whole = context.form.predict(rows)
    monkeypatch.setattr(tree_form, "VALUES_PER_CALL", 77)
    other = np.asfortranarray(rows)
    other.flags.writeable = False
    np.testing.assert_array_equal(context.form.predict(other, n_threads=2), whole)


def test_scores_are_the_librarys_own_sums():
    X, y = numbers(3)
    forest, boosted = RandomForestClassifier(4, random_state=0).fit(X, y), xgb().fit(X, y)
    np.testing.assert_array_equal(opened(forest, X).form.scores(X) / 4, forest.predict_proba(X))
    margins = boosted.predict(X, output_margin=True)
    np.testing.assert_array_equal(opened(boosted, X).form.scores(X), margins)


def test_staged_values_add_up_to_the_probabilities():
    X, y = numbers(3)
    members = [("a", FOREST), ("b", RandomForestClassifier(5, max_depth=2))]
    model = VotingClassifier(members, voting="soft", weights=[0.3, 2]).fit(X, y)
    trees = opened(model, X).form
    sums = np.array([trees.vote.values[plain_leaves(trees.splits, row)].sum(0) for row in X[:20]])
    np.testing.assert_allclose(sums / trees.vote.divisor, model.predict_proba(X[:20]))
    np.testing.assert_allclose(trees.scores(X[:20]), sums)
