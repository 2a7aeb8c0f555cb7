import numpy as np
import pandas as pd
import pytest

from suffice import InputError, integer_weights


@pytest.mark.parametrize(
    ("values", "integers"),
    [
        ([0.5, -0.2, 0.3, -0.1], (8, 1, 6, 2)),
        (np.float32([0.5, -0.2, 0.3, -0.1]), (8, 1, 6, 2)),
        ([0.25, 1.0], (1, 76)),
        ([100, 300.0], (1, 201)),
        ([0, 1 / 3, 1e-9], (1, 333_334, 1)),
        ([0, 2**60 + 1], (1, 2**60 + 2)),
        ([], ()),
    ],
)
def test_scaled_rounded_and_shifted(values, integers):
    assert integer_weights(values) == integers


def test_names_are_kept():
    weights = {"a": 0.5, "b": -0.2}
    assert integer_weights(weights) == {"a": 8, "b": 1}
    assert integer_weights(pd.Series(weights, dtype="float32")).to_dict() == {"a": 8, "b": 1}


@pytest.mark.parametrize("bad", [np.nan, np.inf, "1", None])
def test_a_weight_that_is_not_finite_is_refused_by_name(bad):
    with pytest.raises(InputError, match="weight of 'age'"):
        integer_weights({"income": 1, "age": bad})
