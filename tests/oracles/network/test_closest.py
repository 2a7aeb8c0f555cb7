"""The nearest row, and rows under constraints, against enumeration and closed forms."""

import math

import numpy as np
import pytest

import suffice
from suffice.models.outcome import Outcome
from suffice.oracles.network.closest import PROVED_GAP
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from tests.oracles.network.brute import finite_case, inside, oracle_of, random_box


def random_distance(rng, context):
    width = context.data.shape[1]
    category = np.array([column.kind == "category" for column in context.schema.columns])
    slope = rng.random(width) * (rng.random(width) < 0.85) * ~category
    fee = rng.random(width) * (category | (rng.random(width) < 0.3))
    owner = np.where(rng.random(width) < 0.9, context.features.of_column, -1)
    size = rng.choice([None, None, 1, 2])
    return Distance(rng.choice(context.data), slope, fee, rng.random(width), owner, size)


def assert_least(found, distance, rows, below=math.inf):
    """`rows` are all those that count."""
    least = min([below, *map(distance.of, rows)])
    assert found.proved
    assert least * (1 - PROVED_GAP) <= found.lower_bound <= least
    assert (found.row is None) == (least == below)
    if found.row is not None:
        assert distance.of(found.row) == pytest.approx(least, rel=1e-4)
        assert np.isclose(rows, found.row, 0, 0, equal_nan=True).all(axis=1).any()


@pytest.mark.parametrize(
    ("seed", "hidden", "n_classes"),
    [(0, (), 2), (1, (), 3), (2, (6,), 2), (3, (5, 4), 3), (5, (4,), 2)],
)
def test_the_nearest_row_is_that_of_enumeration(seed, hidden, n_classes):
    model, table = finite_case(seed, hidden, n_classes)
    explainer, labels = suffice.Explainer(model, table), model.predict(table)
    context, rng = explainer._context, np.random.default_rng(seed)
    for _ in range(12):
        box = random_box(rng, context.data) if rng.random() < 0.6 else context.domain.box
        outcome = Outcome(int(rng.integers(n_classes)), rng.random() < 0.5)
        distance, below = random_distance(rng, context), rng.choice([math.inf, math.inf, 1.0])
        found = oracle_of(explainer).closest(box, outcome, distance, below, Deadline())
        rows = context.data[inside(box, context.data) & outcome.met(labels)]
        assert_least(found, distance, rows, below)
