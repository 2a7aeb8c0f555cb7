"""Reads Parquet files, whose columns declare their own types."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from suffice.errors import InputError, summary
from suffice.files import paths
from suffice.files.paths import quoted
from suffice.runtime.extras import require

MAGIC = b"PAR1"

_BATCH_ROWS = 1024


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    """The file as a `pyarrow.parquet.ParquetFile`."""
    pyarrow = require("pyarrow", "spreadsheets", "Reading a Parquet file")
    parquet = require("pyarrow.parquet", "spreadsheets", "Reading a Parquet file")
    try:
        with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
            _check_counts(path, file.metadata)
            yield file
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(
            f"{quoted(path)} is a Parquet file that is cut short or damaged ({summary(error)}). "
            "Copy or save it again."
        ) from error


def _check_counts(path: Path, metadata: Any) -> None:
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    counts = [group.num_rows for group in groups]
    if min(counts, default=0) < 0 or sum(counts) != metadata.num_rows:
        raise OSError(f"it declares {metadata.num_rows:,} rows, and its parts {sum(counts):,}")
    paths.check_unpacked(path, sum(group.total_byte_size for group in groups))


def batches(file: Any, columns: list[str] | None = None) -> Iterator[Any]:
    """The rows of an open file, a few at a time."""
    count = 0
    for batch in file.iter_batches(_BATCH_ROWS, columns=columns):
        count += batch.num_rows
        yield batch
    if count != file.metadata.num_rows:
        raise OSError(f"it declares {file.metadata.num_rows:,} rows, but holds {count:,}")


def read_parquet(path: Path) -> pd.DataFrame:
    """The table, with an index that has a name as a column."""
    with open_parquet(path) as file:
        paths.check_extent(path, file.metadata.num_rows, file.metadata.num_columns)
        parts, size = [], 0
        for batch in batches(file):  # A long text is stored once, however many rows hold it.
            parts.append(batch)
            size += batch.nbytes
            if size > paths.MAX_TABLE_BYTES:
                raise InputError(
                    f"{quoted(path)} unpacks to over {paths.MAX_TABLE_BYTES:,} bytes, the limit "
                    "for a table. Save a part of it to a file of its own."
                )
        table = file.schema_arrow.empty_table().from_batches(parts, file.schema_arrow)
        frame: pd.DataFrame = table.to_pandas()
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    plain = pd.DataFrame(dict(enumerate(_without_mask(values) for _, values in frame.items())))
    return plain.set_axis(frame.columns, axis=1)


def _without_mask(values: pd.Series[Any]) -> pd.Series[Any]:
    """A nullable column as a CSV file gives it: many models refuse `pd.NA`."""
    if getattr(values.dtype, "na_value", None) is not pd.NA:
        return values
    return pd.Series([np.nan if value is pd.NA else value for value in values.tolist()])


def parquet_place(path: Path, row: int) -> str:
    return f"{quoted(path)}, row {row}"
