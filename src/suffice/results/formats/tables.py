"""Tables of rows as lists of records, and the way back to a table that the model takes."""

from __future__ import annotations

import base64
import math
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import scipy.sparse

from suffice.results.formats.codec import (
    FLAG,
    TEXT,
    WHOLE,
    Codec,
    by_name,
    entry,
    malformed,
    object_schema,
    one_of,
    record,
    sequence,
    unless,
)
from suffice.results.formats.values import CELL, save_value
from suffice.results.question import Setting
from suffice.results.text import named, shown
from suffice.schema.images import Images

_BLANKS = {"None": None, "NA": pd.NA, "NaT": pd.NaT}


@dataclass(frozen=True)
class TableLayout:
    """What records and dtypes leave unsaid, and a model may still tell apart."""

    labels: Mapping[str, Any]
    """The labels of the columns whose label is not text."""
    blanks: Mapping[str, str]
    """How each object column spells a missing value, unless as NaN."""
    sparse: bool = False

    @classmethod
    def of(cls, tables: Collection[Any], setting: Setting) -> TableLayout:
        if setting.images is not None:
            return cls({}, {})
        columns = [
            item for table in tables if table is not None for item in _columns(table).items()
        ]
        return cls(
            {str(label): label for label, _ in columns if not isinstance(label, str)},
            {
                str(label): spelling
                for label, cells in columns
                if setting.dtypes.get(str(label)) == "object"
                for spelling, blank in _BLANKS.items()
                if any(cell is blank for cell in cells)
            },
            any(map(scipy.sparse.issparse, tables)),
        )


def save_table(table: Any) -> Any:
    """A table of any library as strict JSON: an object for each row, by column name.

    Images are many values that differ little, so their bytes are compressed instead.
    """
    if table is None:
        return None
    if _are_images(table):
        stored = table.astype(table.dtype.newbyteorder("<"))
        packed = base64.b64encode(zlib.compress(stored.tobytes())).decode()
        return {"count": len(table), "dtype": table.dtype.name, "zlib": packed}
    columns = {str(label): save_value(cells) for label, cells in _columns(table).items()}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


LAYOUT = record(
    TableLayout, labels=by_name(CELL), blanks=by_name(one_of(*_BLANKS)), sparse=unless(False, FLAG)
)
RECORDS = sequence(by_name(CELL))
_PACKED = object_schema("PackedImages", count=WHOLE, dtype=TEXT, zlib=TEXT)
TABLE = Codec(save_table, schema={"title": "Table", "anyOf": [RECORDS, _PACKED, {"type": "null"}]})
"""It loads a table as it was saved. `load_table` does the rest, once the setting is known."""


def first_row(table: Any) -> list[Any]:
    """The cells of a table's first row, with None where one is missing."""
    return _rows(table)[0]


def cells_by_row(table: Any) -> list[dict[str, Any]]:
    """Each row's cells by column name, with None where one is missing."""
    return [dict(zip(map(str, _columns(table)), row, strict=True)) for row in _rows(table)]


def row_lines(table: Any) -> list[str]:
    """Each row of a table, if there is one, as a line of `column = value`."""
    if table is None or _are_images(table):
        return []
    names = [named(label) for label in _columns(table)]
    return [
        ", ".join(f"{name} = {shown(cell)}" for name, cell in zip(names, row, strict=True))
        for row in _rows(table)
    ]


def load_table(saved: Any, place: str, setting: Setting, layout: TableLayout) -> Any:
    """A frame or an array in the dtypes of the data."""
    if saved is None:
        return None
    if setting.images is not None:
        return _load_images(saved, place, setting.images)
    records = RECORDS.load(saved, place)
    if not setting.dtypes or any(row.keys() != setting.dtypes.keys() for row in records):
        raise malformed(place, "does not have the columns of setting.dtypes")
    columns = {}
    for name, dtype in setting.dtypes.items():
        blank = _BLANKS.get(layout.blanks.get(name, ""), np.nan)
        cells = [blank if row[name] is None else row[name] for row in records]
        series = _series(cells, dtype)
        if series is None:
            raise malformed(place, f"has a value that column {name!r} cannot hold")
        columns[layout.labels.get(name, name)] = series
    if setting.array:
        try:
            array = np.column_stack([series.to_numpy() for series in columns.values()])
        except TypeError:
            raise malformed(place, "has columns that no array can hold together") from None
        sparse = layout.sparse and array.dtype.kind in "biuf"
        return scipy.sparse.csr_matrix(array) if sparse else array
    return pd.DataFrame(columns)


def _are_images(table: Any) -> bool:
    return isinstance(table, np.ndarray) and table.ndim > 2


def _load_images(saved: Any, place: str, images: Images) -> Any:
    count = WHOLE.load(entry(saved, place, "count"), f"{place}.count")
    name, packed = (TEXT.load(entry(saved, place, key), place) for key in ("dtype", "zlib"))
    try:
        dtype, shape = np.dtype(name), (count, *images.shape)
        if dtype.kind not in "biuf" or not 0 <= count <= len(images.patches) + 1:
            raise ValueError
        most = math.prod(shape) * dtype.itemsize + 1
        raw = zlib.decompressobj().decompress(base64.b64decode(packed), most)
        return np.frombuffer(raw, dtype.newbyteorder("<")).astype(dtype).reshape(shape)
    except (SyntaxError, TypeError, ValueError, zlib.error):
        raise malformed(place, "does not hold images of the setting's shape") from None


def _rows(table: Any) -> list[list[Any]]:
    rows = zip(*_columns(table).values(), strict=True)
    return [[None if pd.isna(cell) else cell for cell in row] for row in rows]


def _columns(table: Any) -> dict[Any, list[Any]]:
    if isinstance(table, pd.DataFrame):
        return {label: column.tolist() for label, column in table.items()}
    if scipy.sparse.issparse(table):
        return _columns(table.toarray())
    if isinstance(table, np.ndarray):
        return _columns(
            pd.DataFrame(table, dtype=object if table.dtype.kind in "OSU" else None).add_prefix("x")
        )
    return dict(nw.from_native(table, eager_only=True).to_dict(as_series=False))


def _series(cells: Sequence[Any], dtype: Any) -> pd.Series[Any] | None:
    """The cells in their dtype, or None if that would turn one into something else."""
    try:
        wanted = _dtype(dtype)
        if isinstance(dtype, Mapping) and not all(
            cell in wanted.categories for cell in cells if pd.notna(cell)
        ):
            return None
        series = pd.Series(cells, dtype=object).astype(wanted)
    except (ArithmeticError, TypeError, ValueError):
        return None
    kept = save_value(series.tolist()) == save_value(list(cells))
    return series if kept or series.dtype.kind == "f" else None


def _dtype(saved: Any) -> Any:
    if isinstance(saved, Mapping):
        return pd.CategoricalDtype(saved["levels"], saved["ordered"])
    try:
        dtype = pd.api.types.pandas_dtype(saved)
    except (ImportError, NotImplementedError, SyntaxError, TypeError):
        return object  # Named by another version of pandas, or by a library that is absent.
    return object if isinstance(dtype, np.dtype) and dtype.kind in "SUV" else dtype
