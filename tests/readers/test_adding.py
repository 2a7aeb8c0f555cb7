"""The recipe "Add a reader", followed for a library that suffice has never heard of."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import suffice
from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.models.vote import CUT, Vote
from suffice.readers.ensemble import Ensemble
from suffice.readers.interface import UnreadableError
from suffice.readers.table import Reader, register
from tests.readers.fitting import assert_read_exactly, black_box_cause

X = np.array(list(product([0.0, 1.0, 2.0, 3.0], repeat=3))) * [1, 10, -5]
y = (X @ [1, 0.1, -0.2] > 4).astype(int)


class Stumps(ClassifierMixin, BaseEstimator):
    """A point for each column that is on the second class's side of its mean. The majority wins."""

    def __init__(self, soft=False):
        self.soft = soft

    def fit(self, X, y):
        self.classes_, self.n_features_in_ = np.unique(y), X.shape[1]
        self.means_ = X.mean(axis=0)
        self.signs_ = np.sign(X[y == 1].mean(axis=0) - self.means_)
        return self

    def predict(self, X):
        sides = np.tanh(X - self.means_) if self.soft else np.where(self.means_ < X, 1, -1)
        return (sides @ self.signs_ > 0).astype(int)


def read_stumps(model, inputs):
    if model.soft:
        raise UnreadableError("its stumps are soft")
    count = model.n_features_in_
    nodes = np.arange(3 * count)
    is_root, threshold = nodes % 3 == 0, np.repeat(model.means_, 3)
    splits = Splits(
        roots=nodes[is_root],
        column=np.where(is_root, nodes // 3, LEAF),
        left=np.where(is_root, nodes + 1, LEAF),
        right=np.where(is_root, nodes + 2, LEAF),
        threshold=threshold,
        missing_left=np.ones(len(nodes), dtype=bool),
        stated=threshold,
        set_index=np.full(len(nodes), NO_SET),
    )
    values = np.outer(model.signs_, [0, -1, 1]).reshape(-1, 1)
    vote = Vote(values, np.zeros(count, dtype=np.int64), np.zeros(1), CUT)
    return Ensemble(splits, vote, inputs.transforms)


class Halver(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X):
        return X / 2


def read_halver(fitted):
    return [transform.then(lambda values: values / 2) for transform in fitted.transforms]


register(Stumps, Reader(trees=read_stumps))
register(Halver, Reader(step=read_halver))


def smallest_sufficient(model, row):
    """The data holds every mix of both sides of every threshold."""
    labels, label = model.predict(X), model.predict(row[None])[0]
    subsets = [list(kept) for size in range(4) for kept in combinations(range(3), size)]
    enough = [kept for kept in subsets if (labels[(row == X)[:, kept].all(axis=1)] == label).all()]
    return [{f"x{j}" for j in kept} for kept in enough if len(kept) == len(enough[0])]


@pytest.mark.parametrize("steps", [[], [StandardScaler()], [Halver(), StandardScaler()]], ids=len)
def test_its_reasons_are_exact_and_verify(steps):
    model = make_pipeline(*steps, Stumps()).fit(X, y) if steps else Stumps().fit(X, y)
    assert_read_exactly(model, X)
    explainer = suffice.Explainer(model, X)
    for row in X[::13]:
        reason = explainer.sufficient(row)
        assert set(reason.features) in smallest_sufficient(model, row)
        assert suffice.verify(reason, model, X)


def test_what_the_reader_refuses_is_a_black_box():
    assert "its stumps are soft" in black_box_cause(Stumps(soft=True).fit(X, y), X)


def test_a_subclass_that_predicts_otherwise_is_not_read():
    class Contrary(Stumps):
        def predict(self, X):
            return 1 - super().predict(X)

    assert "predict of its own" in black_box_cause(Contrary().fit(X, y), X)


def test_the_self_check_catches_a_misreading_that_the_data_does_not_show():
    class Misread(Stumps):
        pass

    def misread(model, inputs):
        ensemble = read_stumps(model, inputs)
        below = np.nextafter(ensemble.splits.threshold, -np.inf)
        return replace(ensemble, splits=replace(ensemble.splits, threshold=below))

    register(Misread, Reader(trees=misread))
    assert "placed at its thresholds" in black_box_cause(Misread().fit(X, y), X)
