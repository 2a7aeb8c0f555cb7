"""NumPy's and pandas' scalars as plain Python values."""

from typing import Any

import numpy as np
import pandas as pd


def is_missing(value: object) -> bool:
    return value is None or (pd.api.types.is_scalar(value) and bool(pd.isna(value)))


def plain(value: Any) -> Any:
    """Every spelling of a missing value becomes None."""
    if is_missing(value):
        return None
    if isinstance(value, np.datetime64):  # Its `item` may be a bare count of nanoseconds.
        return pd.Timestamp(value)
    if isinstance(value, np.timedelta64):
        return pd.Timedelta(value)
    return value.item() if isinstance(value, np.generic) else value
