"""The bound of a black box, whose score is 1 for its class, against brute force."""

import itertools

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from suffice import Explainer
from suffice.runtime.deadline import Deadline
from suffice.schema.valueset import ValueSet

GRID = pd.DataFrame(itertools.product(range(4), repeat=3), columns=["a", "b", "c"])


@settings(max_examples=30)
@given(st.integers(0, 1000), st.booleans())
def test_the_bound_is_the_best_weight_of_a_class_in_the_box(seed, in_parts):
    rng = np.random.default_rng(seed)
    classes = rng.permutation(np.arange(64) % 4).reshape(4, 4, 4)
    context = Explainer(lambda rows: classes[tuple(np.asarray(rows).T)], GRID)._context
    domain, engine, labels = context.domain, context.engine, context.predictions
    oracle = engine.covering(domain, domain) if in_parts else engine.oracle(domain, Deadline())
    kept, weights = rng.random((3, 4)) < 0.4, rng.normal(size=4)
    box = tuple(ValueSet.of(np.flatnonzero(each).astype(float)) for each in kept)
    inside = kept[np.arange(3), GRID.to_numpy()].all(axis=1)
    upper, row = oracle.bound(box, weights, context.data[0], Deadline())
    assert upper == weights[labels[inside]].max(initial=-np.inf)
    assert (row is not None) == inside.any()
    if row is not None:
        assert all(map(ValueSet.has, box, row.tolist()))
        assert weights[context.predict(row[None])[0]] == upper
