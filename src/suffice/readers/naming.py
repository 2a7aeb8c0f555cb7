"""Catches codes where a booster knows the names of its categories, and the reverse.

Columns reach a booster as categoricals, so it would take each such value for an unseen category.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from suffice.errors import InputError, listed
from suffice.readers.transforms import ColumnTransform, is_number
from suffice.runtime.arrays import Floats


def call_with_names(
    call: Callable[[Any], Any], levels: Mapping[str | int, Collection[Any]], table: Any
) -> Any:
    """Calls the model, unless a column has numbers where it knows text, or text for numbers."""
    if levels and isinstance(table, pd.DataFrame):
        for position, (name, dtype) in enumerate(table.dtypes.items()):
            known = levels.get(position)
            if known and isinstance(dtype, pd.CategoricalDtype):
                unseen = set(dtype.categories.tolist()).difference(known)
                kinds = set(map(is_number, known)) if unseen else set()
                strays = [level for level in unseen if is_number(level) not in kinds]
                if strays:
                    raise _misnamed(str(name), strays, known)
    return call(table)


def refuse_codes(transform: ColumnTransform, known: Collection[Any], data: Floats) -> None:
    """For names that are numbers too: refuse data that holds none of them, but only positions."""
    found = transform.apply(np.unique(data[:, transform.column]))
    held = {(transform.levels or ())[int(code)] for code in found[~np.isnan(found)]}
    if held and held.isdisjoint(known) and held <= set(range(len(known))):
        raise _misnamed(transform.source.name, held, known)


def _misnamed(column: str, held: Collection[Any], known: Collection[Any]) -> InputError:
    return InputError(
        f"Column {column!r} holds {listed(sorted(held, key=str))}, but the model knows its "
        f"categories as {listed(known)}. Give them as in training, not by other names or codes."
    )
