"""Column transforms give, bit for bit, what the pipeline's own transform gives."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    Normalizer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

from suffice.readers.interface import Interface, UnreadableError
from suffice.readers.pipelines.levels import known_levels
from suffice.schema.floats import FLOAT32_MAX
from tests.readers.pipelines.cases import TRANSFORMERS, Case, case, function, loans, on


def outputs(transforms, rows):
    return np.column_stack([transform.apply(rows[:, transform.column]) for transform in transforms])


@pytest.mark.parametrize("name", TRANSFORMERS)
@settings(max_examples=2)
@given(seed=st.integers(0, 2**32))
def test_feeds_equal_the_transform_on_accepted_values(name, seed):
    read = case(name)
    rows = np.vstack([read.data, read.probes(np.random.default_rng(seed))])
    expected = read.dense(rows)
    np.testing.assert_array_equal(outputs(read.transforms, rows), expected)
    assert not (np.abs(expected) > FLOAT32_MAX).any()


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_the_training_data_is_accepted(name):
    read = case(name)
    for position, values in enumerate(read.data.T):
        assert read.accepted(position).has_each(values).all()


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_feeds_are_monotone_on_each_piece_and_straight_where_they_say_so(name):
    read = case(name)
    for transform in read.transforms:
        for low, high in zip(transform.pieces.lows, transform.pieces.highs, strict=True):
            values = transform.source.floor(np.linspace(*np.clip([-3e4, 3e4], low, high), 9))
            found = transform.apply(values)
            if np.isnan(found).any():
                assert np.isnan(found).all()
            elif np.isfinite(found).all():
                assert (np.diff(found) >= 0).all() or (np.diff(found) <= 0).all()
                line = np.interp(values, values[[0, -1]], found[[0, -1]])
                assert not transform.affine or np.allclose(found, line, rtol=1e-5, atol=0.1)


@pytest.mark.parametrize("name", ["mixed sparse", "sparse scaled", "sparse imputed", "bins"])
def test_absent_entries_are_missing_but_stored_zeros_are_not(name):
    read = case(name)
    rows = read.probes(np.random.default_rng(0))
    matrix = read.transformed(rows).tocoo()
    expected = np.full(matrix.shape, np.nan)
    expected[matrix.row, matrix.col] = matrix.data
    transforms = [transform.absent_as_missing() for transform in read.transforms]
    np.testing.assert_array_equal(outputs(transforms, rows), expected)


@pytest.mark.parametrize(
    ("name", "column", "refused"),
    [
        ("one-hot strict", "children", 77),
        ("one-hot strict", "city", "new"),
        ("one-hot unused", "children", -1),
        ("ordinal strict", "grade", 50),
        ("box-cox", "income", 0.0),
    ],
)
def test_what_the_pipeline_refuses_is_not_accepted(name, column, refused):
    read = case(name)
    position, row = read.schema.position(column), read.data[:1].copy()
    row[0, position] = read.schema.columns[position].code(refused)
    with pytest.raises(ValueError, match=r"unknown categories|strictly positive"):
        read.transformed(row)
    assert not read.accepted(position).has(row[0, position])


def test_acceptance_ends_exactly_where_numbers_stop_being_finite():
    assert case("log").accepted(0).spans == ((np.nextafter(-1, 0), FLOAT32_MAX),)
    ((_, top),) = case("exp").accepted(1).spans
    with np.errstate(over="ignore"):
        assert np.exp(np.float32(top)) < np.exp(np.nextafter(np.float32(top), np.inf)) == np.inf


class Shifted(StandardScaler):
    def transform(self, table):
        return super().transform(table)[:, ::-1]


@pytest.mark.parametrize(
    "step",
    [PCA(), Normalizer(), PolynomialFeatures(), KNNImputer(), Shifted(), function(np.sin)],
    ids=lambda step: type(step).__name__,
)
def test_a_step_that_cannot_be_read_is_named(step):
    table, _ = loans()
    with pytest.raises(UnreadableError, match=type(step).__name__):
        Case.of(on(["income", "ratio"], StandardScaler(), step).fit(table), table)


def test_integers_that_wrap_around_are_not_read():
    table = pd.DataFrame({"count": np.array([1, 200], dtype=np.uint8)})
    with pytest.raises(UnreadableError, match="wrap around"):
        Case.of(function(np.negative).fit(table), table)


def test_known_levels_are_the_users_own():
    assert known_levels([("all", case("mixed").transformer)], Interface(len)) == {
        5: tuple("abcdef"),
        6: tuple("wxyz"),
    }
    assert known_levels([case("one-hot floats").transformer], Interface(len)) == {}
    assert known_levels(["passthrough"], Interface(len)) == {}


@pytest.mark.parametrize("container", ["array", "polars"])
def test_other_containers(container):
    cells = {"job": ["a", None, "b", "a", "c"], "city": ["x", "y", "x", "x", "y"]}
    if container == "polars":
        table = pytest.importorskip("polars").DataFrame(cells)
    else:
        table = np.array(list(cells.values()), dtype=object).T
    steps = make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder()).fit(table)
    read = Case.of(steps, table)
    np.testing.assert_array_equal(outputs(read.transforms, read.data), read.dense(read.data))
