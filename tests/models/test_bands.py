"""Forms whose classes are bands of one score."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from suffice import Bands
from suffice.engines.trees.oracle import EnsembleOracle
from suffice.models.network import UNSURE
from suffice.runtime.deadline import Deadline
from suffice.schema.floats import FLOAT32_MAX
from suffice.values.batches import SplicedBatch
from suffice.values.tree_batch import Forest, TreeBatch
from tests.readers.fitting import lgb, numbers, opened

X, Y = numbers(2)
NETWORKS = [LogisticRegression(), MLPClassifier((4,), solver="lbfgs", tol=0.1, random_state=0)]


@pytest.mark.parametrize("model", NETWORKS, ids=["linear", "network"])
@pytest.mark.parametrize("rising", [True, False])
@pytest.mark.parametrize("far", [FLOAT32_MAX, 1e25, 1e12])
def test_far_cuts_leave_a_networks_bands_sharp(model, rising, far):
    context = opened(model.fit(X, Y), X)
    margins = np.diff(context.form.scores(context.data)[0]).ravel()
    near = np.sort(margins[:3]) + np.array([1e-9, -1e-9, 1e-9])
    cuts = np.array([-far, -far, *near, near[-1], far])
    bands = np.searchsorted(cuts, margins)
    form = context.form.with_cuts(cuts, np.zeros(len(cuts)), rising)
    assert (form.sure_classes(context.data) == (bands if rising else len(cuts) - bands)).all()


@pytest.mark.parametrize("model", NETWORKS, ids=["linear", "network"])
def test_a_margin_within_the_error_of_a_cut_is_unsure(model):
    context = opened(model.fit(X, Y), X)
    margins = np.diff(context.form.scores(context.data)[0]).ravel()
    cuts = np.sort(margins[:4]) + 1e-7
    form = context.form.with_cuts(cuts, np.full(4, 2e-7), rising=True)
    assert (form.sure_classes(context.data[:4]) == UNSURE).all()


def test_recut_trees_share_what_ignores_the_cuts():
    model, cuts = lgb().fit(X, Y), [0.3, 0.6]
    context = opened(Bands(model, [0.5]), X)
    forms = context.form, context.form.recut(np.array(cuts), context.black_box)
    assert (forms[1].predict(context.data) == Bands(model, cuts).predict(X)).all()
    one, other = (EnsembleOracle(form, context.schema, context.data) for form in forms)
    assert one.model.nodes is other.model.nodes
    assert one.model.layout is other.model.layout
    assert one.model.scaled.values is other.model.scaled.values
    assert one.values is other.values
    assert EnsembleOracle(forms[1], context.schema, context.data[:5]).values is not one.values


@pytest.mark.parametrize("of", [0, 1])
def test_compiled_trials_follow_every_cut(of):
    model = lgb().fit(X, Y)
    cuts = np.unique(np.quantile(model.predict_proba(X)[:, of], [0.2, 0.5, 0.8], method="lower"))
    context = opened(Bands(model, cuts, of=model.classes_[of]), X)
    trees, features, rows = context.form, context.features, context.data
    cells = trees.grid.cells(rows), trees.grid.cells(rows[::-1])
    fast = TreeBatch(Forest.of(trees, features), trees.vote, *cells, None, 1)
    plain = SplicedBatch(context.black_box.predict, context.pace, features, rows, rows[::-1], None)
    for kept in (frozenset(), frozenset({0}), frozenset({1, 2})):
        assert (fast.changed(kept) == plain.changed(kept)).all()
        question = kept, range(len(features)), slice(0, len(rows)), Deadline()
        assert (fast.extra_changes(*question) == plain.extra_changes(*question)).all()
