import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from suffice.runtime.deadline import Deadline
from tests.ensembles.brute import random_box, random_world


@settings(max_examples=400)
@given(st.integers(0, 2**32))
def test_find_agrees_with_trying_every_cell(seed):
    world, rng = random_world(seed), np.random.default_rng(seed)
    for _ in range(8):
        box, near = random_box(rng, world), world.rows[rng.integers(len(world.rows))]
        classes = np.flatnonzero(rng.random(world.trees.n_classes) < 0.45).tolist()
        found = world.oracle.find(box, classes, near, Deadline(10))
        assert (found is not None) == np.isin(world.labels[world.inside(box)], classes).any()
        if found is not None:
            assert world.trees.predict(found[None])[0] in classes
            for column, values, value in zip(world.schema.columns, box, found, strict=True):
                assert values.has(value)
                assert np.isnan(value) or column.floor(value) == value
