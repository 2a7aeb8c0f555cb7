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
        typed = {self.labels[name]: _keeping_dtype(values) for name, values in columns.items()}
        return pd.DataFrame(typed, copy=False)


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
    dictionaries: Mapping[str, Any] | None = None
    """The levels of Arrow's ordered columns, which their type does not hold."""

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
            native = series.to_native()
            if (levels := (self.dictionaries or {}).get(name)) is not None:
                native = _in_dictionary(native, levels)
            cast = nw.from_native(native.cast(self.dtypes[name]), series_only=True)
            if not plain or np.array_equal(cast.to_numpy(), values, equal_nan=True):
                return cast
        return series


Container: TypeAlias = PandasContainer | ArrayContainer | NarwhalsContainer
"""Each can `build` a table of the user's kind from an array for each column."""


def is_table(data: object) -> bool:
    if isinstance(data, (pd.Series, np.ndarray, dict, list, tuple)):
        return False  # Narwhals takes longer to say so than a tree takes to be explained.
    return isinstance(data, pd.DataFrame) or nw.dependencies.is_into_dataframe(data)


def open_table(
    data: Any, what: str = "data", *, repeats: bool = False
) -> tuple[pd.DataFrame, Container]:
    """Any table as a pandas frame with text for column names, and the way back.

    With `repeats`, it is for the caller to `check_distinct` the columns that it uses.
    """
    if is_table(data):
        frame, container = (_open_pandas if isinstance(data, pd.DataFrame) else _open_narwhals)(
            data
        )
        check_distinct(() if repeats else frame.columns, f"The {what}")
        return frame, container
    array = _as_array(data, what)
    names = [f"x{position}" for position in range(array.shape[1])]
    dtype = np.dtype(object) if array.dtype.kind in "US" else array.dtype
    stored = ArrayContainer(array.dtype, scipy.sparse.issparse(data))
    return pd.DataFrame(array, columns=names, dtype=dtype), stored


def native_type(container: Container, values: pd.Series[Any]) -> tuple[Any, list[Any] | None]:
    """A column's type in the user's library, and its levels if that type puts them in order."""
    if not isinstance(container, NarwhalsContainer):
        native = getattr(values.dtype, "pyarrow_dtype", None)
        levels = _dictionary(values.array.__arrow_array__()) if native else None
        return native, None if levels is None else levels.to_pylist()
    native, levels = container.dtypes[str(values.name)], container.dictionaries or {}
    if isinstance(values.dtype, pd.CategoricalDtype):  # An Enum.
        return native, values.dtype.categories.tolist()
    return native, levels[str(values.name)].to_pylist() if values.name in levels else None


def _keeping_dtype(values: Any) -> Any:
    """A Series stops pandas from inferring another dtype, but is slow to make."""
    dtype = values.dtype
    if dtype.kind in "biuf" or isinstance(dtype, (pd.CategoricalDtype, pd.StringDtype)):
        return values
    return pd.Series(values, dtype=dtype, copy=False)


def _open_pandas(data: Any) -> tuple[pd.DataFrame, Container]:
    names = [str(label) for label in data.columns]
    labels = dict(zip(names, data.columns, strict=True))
    return data.set_axis(names, axis=1), PandasContainer(labels)


def _open_narwhals(data: Any) -> tuple[pd.DataFrame, Container]:
    names = getattr(data, "column_names", None)
    if names is not None:  # Arrow lets a name repeat, and Narwhals does not.
        data = data.rename_columns(list(map(str, range(len(names)))))
    table = nw.from_native(data, eager_only=True)
    names, columns = names or table.columns, list(table.iter_columns())
    frame = pd.DataFrame(dict(enumerate(map(_to_pandas, columns)))).set_axis(names, axis=1)
    named = dict(zip(names, columns, strict=True))
    nan_is_missing = frozenset(
        name
        for name, series in named.items()
        if series.dtype.is_float() and not series.null_count()
    )
    natives = {name: series.to_native() for name, series in named.items()}
    dtypes = {name: getattr(s, "type", None) or s.dtype for name, s in natives.items()}
    ordered = {name: d for name, s in natives.items() if (d := _dictionary(s)) is not None}
    return frame, NarwhalsContainer(table.implementation, dtypes, nan_is_missing, ordered)


def _dictionary(native: Any) -> Any:
    """The levels of an ordered Arrow column; None for any other."""
    is_ordered = getattr(getattr(native, "type", None), "ordered", False)
    return native.combine_chunks().dictionary.drop_null() if is_ordered else None


def _in_dictionary(cells: Any, levels: Any) -> Any:
    """Arrow would list the levels as they first occur. Here those that are new come last."""
    import pyarrow as pa

    both = pa.concat_arrays([levels, cells.cast(levels.type).combine_chunks()])
    return pa.chunked_array([both.dictionary_encode()[len(levels) :]])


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


def as_pixels(images: Any) -> np.ndarray[Any, Any]:
    """An array, a tensor or a list of them, as an array of numbers."""
    try:
        array = np.asarray(images.detach().cpu() if hasattr(images, "detach") else images)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"These are not images of one shape ({summary(error)}). Pass an array of numbers."
        ) from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"An image holds numbers, not {array.dtype}. Pass an array of numbers.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def check_distinct(names: Iterable[str], table: str) -> None:
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise InputError(
            f"{table} has duplicate columns: {listed(repeated)}. Rename or drop the copies."
        )
