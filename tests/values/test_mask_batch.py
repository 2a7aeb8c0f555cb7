"""Trials on leaf masks equal the model's own predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import (
    GradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)

import suffice
from suffice.context.context import Context
from suffice.context.validation import open_context
from suffice.models.outcome import other_than
from suffice.runtime.deadline import Deadline
from suffice.values.batches import SplicedBatch
from suffice.values.mask_batch import MaskBatch, leaf_masks
from suffice.values.tree_batch import Forest

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(600, 5)), columns=list("abcde")).assign(idle=1.0)
Y = (X.a + X.b * X.c + RNG.normal(size=600) > 0).astype(int)
MIXED = X.assign(d=pd.Categorical(RNG.integers(5, size=600) + Y), a=X.a.where(X.e < 1))


def xgboost():
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=8, enable_categorical=True)
    return model.fit(MIXED, Y), MIXED


def boosting():
    return GradientBoostingClassifier(n_estimators=8, max_depth=9, max_leaf_nodes=64).fit(X, Y), X


def scores_on_the_cuts():
    model = RandomForestRegressor(5, max_depth=2, random_state=0).fit(X, Y)
    return suffice.Bands(model, np.unique(model.predict(X))[[2, 7]]), X


def tied_votes():
    return RandomForestClassifier(4, random_state=0).fit(X[:150], Y[:150]), X


def opened(model, data):
    return open_context(Context, model, data, "independent", None, None, 0, 1)


@pytest.mark.parametrize("outcome", [None, other_than(1)])
@pytest.mark.parametrize("fit", [xgboost, boosting, scores_on_the_cuts, tied_votes])
def test_it_agrees_with_predicting_every_splice(fit, outcome):
    context = opened(*fit())
    trees, features, own = context.form, context.features, context.black_box.predict
    rows, background = context.data, context.data[::-1]
    cells = trees.grid.cells(context.data).astype(float)

    def predict(coded):
        holders = (cells[None] == coded[:, None]).argmax(axis=1)
        return own(np.take_along_axis(rows, holders, axis=0))

    margin = Forest.of(trees, features).margin
    fast = MaskBatch(leaf_masks(trees), trees.vote, margin, predict, cells, cells[::-1], outcome, 2)
    plain = SplicedBatch(own, context.pace, features, rows, background, outcome)
    for kept in map(frozenset, ([], [0], [1, 3], range(6))):
        question = kept, range(6), slice(100, 500), Deadline()
        assert (fast.extra_changes(*question) == plain.extra_changes(*question)).all()
        assert (fast.changed(kept) == plain.changed(kept)).all()


def test_a_tree_with_more_leaves_than_a_word_has_bits_is_left_to_be_walked():
    model = GradientBoostingClassifier(n_estimators=2, max_depth=20, max_leaf_nodes=65).fit(X, Y)
    assert leaf_masks(opened(model, X).form) is None
