"""Reads Parquet files, whose columns declare their own types."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from suffice.errors import InputError, summary
from suffice.readers.files.paths import quoted
from suffice.runtime.extras import require

MAGIC = b"PAR1"


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    """The file as a `pyarrow.parquet.ParquetFile`."""
    pyarrow = require("pyarrow", "spreadsheets", "Reading a Parquet file")
    parquet = require("pyarrow.parquet", "spreadsheets", "Reading a Parquet file")
    try:
        with parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(
            f"{quoted(path)} is a Parquet file that is cut short or damaged ({summary(error)}). "
            "Copy or save it again."
        ) from error


def read_parquet(path: Path) -> pd.DataFrame:
    """The table, with an index that has a name as a column."""
    with open_parquet(path) as file:
        frame: pd.DataFrame = file.read().to_pandas()
    named = [name for name in frame.index.names if name is not None and name not in frame]
    frame = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    return pd.DataFrame({label: _without_mask(values) for label, values in frame.items()})


def _without_mask(values: pd.Series[Any]) -> pd.Series[Any]:
    """A nullable column as a CSV file gives it: many models refuse `pd.NA`."""
    if getattr(values.dtype, "na_value", None) is not pd.NA:
        return values
    return pd.Series([np.nan if value is pd.NA else value for value in values.tolist()])


def parquet_place(path: Path, row: int) -> str:
    return f"{quoted(path)}, row {row}"
