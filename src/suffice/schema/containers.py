"""Takes tables of any library in as pandas, and hands rows back in the same container."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
import pandas as pd
import scipy.sparse

from suffice.errors import InputError, listed, summary

MAX_SPARSE_CELLS = 250_000_000
"""A sparse matrix is held dense, at eight bytes a cell."""


@dataclass(frozen=True)
class PandasContainer:
    labels: Mapping[str, Any]
    """The frame's own column labels, which need not be text, by name."""

    def build(self, columns: Mapping[str, Any]) -> pd.DataFrame:
        series = {
            self.labels[name]: pd.Series(values, dtype=values.dtype, copy=False)
            for name, values in columns.items()
        }
        return pd.DataFrame(series, copy=False)


@dataclass(frozen=True)
class ArrayContainer:
    dtype: np.dtype[Any]
    sparse: bool = False
    """A zero is then an absent entry, which XGBoost takes for a missing value."""

    def build(self, columns: Mapping[str, Any]) -> Any:
        table = np.column_stack([np.asarray(values) for values in columns.values()])
        is_text = self.dtype.kind == "U" and not pd.isna(table).any()
        return self.stored(table.astype(str) if is_text else table)

    def stored(self, table: np.ndarray[Any, Any]) -> Any:
        return scipy.sparse.csr_matrix(table) if self.sparse else table


@dataclass(frozen=True)
class NarwhalsContainer:
    backend: Any
    dtypes: Mapping[str, Any]
    """The library's own types, which are finer than those of Narwhals."""
    nan_is_missing: frozenset[str]
    """The columns that spell a missing number NaN rather than null."""

    def build(self, columns: Mapping[str, Any]) -> Any:
        first, *others = (self._series(name, v).alias(name) for name, v in columns.items())
        return first.to_frame().with_columns(*others).to_native()

    def _series(self, name: str, values: Any) -> Any:
        gaps = pd.isna(values)
        plain = isinstance(values, np.ndarray) and values.dtype.kind in "iufb"
        if plain and (name in self.nan_is_missing or not gaps.any()):
            return nw.new_series(name, values, backend=self.backend)
        cells = np.where(gaps, None, np.asarray(values, dtype=object)).tolist()  # type: ignore[call-overload]
        series = nw.new_series(name, cells, backend=self.backend)
        # A column that was widened to hold a new value may no longer fit its own type.
        with suppress(Exception):
            cast = nw.from_native(series.to_native().cast(self.dtypes[name]), series_only=True)
            if not plain or np.array_equal(cast.to_numpy(), values, equal_nan=True):
                return cast
        return series


Container: TypeAlias = PandasContainer | ArrayContainer | NarwhalsContainer
"""Each can `build` a table of the user's kind from an array for each column."""


def is_table(data: object) -> bool:
    if isinstance(data, (pd.Series, np.ndarray, dict, list, tuple)):
        return False  # Narwhals takes longer to say so than a tree takes to be explained.
    return isinstance(data, pd.DataFrame) or nw.dependencies.is_into_dataframe(data)


def open_table(data: Any, what: str = "data") -> tuple[pd.DataFrame, Container]:
    """Any table as a pandas frame with text for column names, and the way back."""
    if isinstance(data, pd.DataFrame):
        names = [str(label) for label in data.columns]
        check_distinct(names, f"The {what}")
        labels = dict(zip(names, data.columns, strict=True))
        return data.set_axis(names, axis=1), PandasContainer(labels)
    if is_table(data):
        return _open_narwhals(data, what)
    array = _as_array(data, what)
    names = [f"x{position}" for position in range(array.shape[1])]
    dtype = np.dtype(object) if array.dtype.kind in "US" else array.dtype
    container = ArrayContainer(array.dtype, scipy.sparse.issparse(data))
    return pd.DataFrame(array, columns=names, dtype=dtype), container


def _open_narwhals(data: Any, what: str) -> tuple[pd.DataFrame, Container]:
    check_distinct(getattr(data, "column_names", ()), f"The {what}")
    table = nw.from_native(data, eager_only=True)
    columns = {name: _to_pandas(table[name]) for name in table.columns}
    nan_is_missing = frozenset(
        name
        for name, dtype in table.schema.items()
        if dtype.is_float() and not table[name].null_count()
    )
    natives = {name: table[name].to_native() for name in table.columns}
    dtypes = {name: getattr(s, "type", None) or s.dtype for name, s in natives.items()}
    container = NarwhalsContainer(table.implementation, dtypes, nan_is_missing)
    return pd.DataFrame(columns), container


def _to_pandas(series: nw.Series[Any]) -> pd.Series[Any]:
    """Converts without Arrow, which polars users need not have."""
    dtype = series.dtype
    if dtype.is_float() or (dtype.is_integer() and not series.null_count()):
        return pd.Series(series.to_numpy())
    if dtype.is_integer():
        return pd.Series(series.to_list(), dtype=str(dtype).replace("128", "64"))
    if isinstance(dtype, nw.Enum):
        return pd.Series(series.to_list(), dtype=pd.CategoricalDtype(list(dtype.categories)))
    plain_booleans = dtype == nw.Boolean and not series.null_count()
    return pd.Series(series.to_list(), dtype=bool if plain_booleans else object)


def _as_array(data: Any, what: str) -> np.ndarray[Any, Any]:
    remedy = "Pass a pandas, polars or Arrow table, or a 2-D array."
    if scipy.sparse.issparse(data):
        if math.prod(data.shape) > MAX_SPARSE_CELLS:
            raise InputError(
                f"The {what} is a sparse matrix of {math.prod(data.shape):,} cells, over the limit "
                f"of {MAX_SPARSE_CELLS:,}. Pass a sample of its rows."
            )
        return np.atleast_2d(data.toarray())
    try:
        array = np.asarray(data)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The {what} is not a table ({summary(error)}). {remedy}") from error
    if array.ndim != 2:
        raise InputError(
            f"The {what} is a {type(data).__name__} of {array.ndim} dimensions, not a table. "
            f"{remedy}"
        )
    mixed = array.dtype.kind == "U" and not isinstance(data, np.ndarray)
    return np.array(data, dtype=object) if mixed else array


def check_distinct(names: Iterable[str], table: str) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise InputError(
            f"{table} has duplicate columns: {listed(repeated)}. Rename or drop the copies."
        )
