"""What verify holds at once grows with the model, and not with its square."""

import tracemalloc

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import suffice

CASES = {
    "proof": (lambda: RandomForestClassifier(4, random_state=0), {}),
    "leaves": (lambda: DecisionTreeClassifier(random_state=0), {"delta": 0.9}),
}


def peak_bytes(name, n_rows):
    rng, (make, options) = np.random.default_rng(0), CASES[name]
    data = rng.normal(size=(n_rows, 2))
    model = make().fit(data, data[:, 0] + rng.normal(size=n_rows) > 0)
    saved = suffice.Explainer(model, data).sufficient(data[0], **options).to_dict()
    tracemalloc.start()
    try:
        assert suffice.verify(saved, model, data).ok
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", CASES)
def test_eight_times_the_rows_take_at_most_twelve_times_the_memory(name):
    peak_bytes(name, 100)  # Loads the kernels.
    assert peak_bytes(name, 16_000) < 12 * peak_bytes(name, 2_000)
