import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from suffice.engines.base import ColumnTypes
from suffice.schema.column import Column
from suffice.schema.containers import PandasContainer
from suffice.schema.steps import Stepped, snapped, spread_of, steps_per_unit
from suffice.schema.table import Schema

RNG = np.random.default_rng(0)
COUNTS = RNG.integers(0, 9, 500).astype(float)


@pytest.mark.parametrize(
    ("values", "step"),
    [
        (COUNTS, 1),
        (COUNTS * 1000, 1),
        (np.append(COUNTS, [np.nan, np.inf]), 1),
        (np.append(COUNTS, 17 / 7), 1),  # A mean in the gaps.
        (np.append(COUNTS, np.repeat([17 / 7, 11 / 3, 40 / 9], 30)), 1),  # Or a group's mean.
        (np.append(np.zeros(900), RNG.uniform(0, 1, 100)), 1e-3),
        (COUNTS / 2, 0.5),
        (COUNTS * 0.1, 0.1),  # Such as 0.30000000000000004.
        (RNG.uniform(0, 1e7, 500).round(2), 0.01),
        (RNG.uniform(0, 5000, 500).round(2).astype(np.float32), 0.01),
        (RNG.uniform(0, 5, 500).round(1).astype(np.float32).astype(float), 0.1),
        (RNG.uniform(0, 50, 500).round(4), 1e-4),
        (RNG.normal(size=500), 1e-3),
        (RNG.normal(size=500).astype(np.float32), 1e-3),
        (RNG.uniform(1000, 3000, 500).astype(np.float32), 1),
        (RNG.normal(size=500) * 1e-9, 1e-12),
        (RNG.normal(size=500) * 1e30, 1),
        (np.full(3, np.nan), 1),
    ],
)
def test_a_column_has_the_step_of_its_values(values, step):
    column, coded = Column.of("x", pd.Series(values)), values.astype(float)
    assert 1 / steps_per_unit(column, coded, spread_of(coded)) == pytest.approx(step, abs=0)


@pytest.mark.parametrize(
    ("values", "spread"),
    [
        (range(101), 100),
        ([*range(100), 1e9], 100),
        ([0] * 90 + [5, 10, 1e6], 40),
        ([7, 7, np.nan], 1),
    ],
)
def test_a_spread_is_the_range_of_an_even_column_whatever_its_outliers(values, spread):
    assert spread_of(np.array(values, dtype=float)) == spread


@given(
    st.sampled_from(["float64", "float32"]),
    st.sampled_from([1.0, 4.0, 10.0, 100.0]),
    st.sampled_from([math.nan, 0.0, 0.123, -1.5]),
    st.floats(-2, 2) | st.integers(-200, 200).map(lambda cents: cents / 100),
)
def test_a_stepped_column_holds_its_steps_and_the_own_value(dtype, per_unit, own, value):
    own = float(np.dtype(dtype).type(own))
    column = Stepped.over(Column("x", "number", np.dtype(dtype)), per_unit, own)
    held = np.append((np.arange(-300, 301) / per_unit).astype(dtype).astype(float), own)
    types = ColumnTypes(Schema((column,), PandasContainer({"x": "x"}), ("x",)))
    row = np.array([value])
    assert column.floor(value) == types.floor(row) == held[held <= value].max()
    assert column.ceil(value) == types.ceil(row) == held[held >= value].min()
    for nearest in (snapped(column, row), types.nearest(row)):
        assert nearest in held
        assert abs(nearest - value) == np.nanmin(np.abs(held - value))
