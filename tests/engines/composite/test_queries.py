"""The three queries about a box, against every row of a grid."""

import math

import numpy as np
import pytest

from suffice.models.outcome import Outcome
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from tests.engines.composite.brute import MODELS, named, random_box, world_of

pytestmark = named(*MODELS)
N_BOXES = 20


def cases(world):
    rng = np.random.default_rng(0)
    for _ in range(N_BOXES):
        outcome = Outcome(int(rng.choice(world.labels)), bool(rng.integers(2)))
        yield rng, random_box(rng), outcome, rng.choice(world.rows)


def position(world, row):
    (at,) = np.flatnonzero(np.isclose(world.rows, row, rtol=0, equal_nan=True).all(axis=1))
    return at


def test_a_row_is_found_exactly_if_there_is_one(name):
    world = world_of(name)
    for _, box, outcome, near in cases(world):
        wanted = world.inside(box) & outcome.met(world.labels)
        row = world.oracle.find(box, outcome, near, Deadline())
        assert not wanted.any() if row is None else wanted[position(world, row)]


def test_the_closest_row_is_the_nearest_of_all(name):
    world = world_of(name)
    for rng, box, outcome, near in cases(world):
        slope, fee, gap = rng.random((3, len(near))) * [[1], [rng.integers(2)], [2]]
        distance = Distance(near, slope, fee, gap, np.array([0, 1, 2, 2, 3]), rng.choice([None, 2]))
        wanted = world.inside(box) & outcome.met(world.labels)
        least = min(map(distance.of, world.rows[wanted]), default=math.inf)
        found = world.oracle.closest(box, outcome, distance, math.inf, Deadline())
        assert least * (1 - 1e-3) <= found.lower_bound <= least
        if least < math.inf:
            assert wanted[position(world, found.row)]
            assert distance.of(found.row) == pytest.approx(least, rel=1e-4)
        else:
            assert found.row is None


def test_the_bound_is_the_greatest_score(name):
    world = world_of(name)
    scores = world.context.form.values(world.rows)
    for rng, box, _, near in cases(world):
        weights = rng.normal(size=scores.shape[1])
        greatest = (scores @ weights)[world.inside(box)].max()
        upper, row = world.oracle.bound(box, weights, near, Deadline())
        assert greatest <= upper == pytest.approx(greatest, rel=1e-4, abs=1e-4)
        assert world.inside(box)[position(world, row)]
        assert scores[position(world, row)] @ weights == pytest.approx(greatest, rel=1e-4, abs=1e-4)
