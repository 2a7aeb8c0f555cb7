"""What a report is about: the model and its data, and the rows that were chosen."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from suffice.context.rows import locate_all, single_rows
from suffice.engines.workspace import Workspace
from suffice.errors import InputError
from suffice.readers.nesting import unbanded
from suffice.report.findings import (
    Overview,
)
from suffice.results.text import level
from suffice.schema.containers import is_table, open_table


def chosen_rows(context: Workspace, rows: Any) -> list[tuple[str, Any]]:
    """Each row with its name: its number in the data, its label in a frame, or its place."""
    if isinstance(rows, (pd.Series, Mapping, numbers.Integral)):
        rows = [rows]
    if is_table(rows) or issparse(rows):
        count = len(locate_all(context, rows)[1])
        labels = rows.index if isinstance(rows, pd.DataFrame) else range(count)
        pairs = zip(labels, single_rows(context, rows), strict=True)
        return [(f"Row {level(label)}", row) for label, row in pairs]
    if isinstance(rows, str) or not isinstance(rows, (Sequence, np.ndarray, pd.Index)):
        raise InputError(
            f"rows is {rows!r}. Give a table, a list of rows or a list of row numbers."
        )
    return [_named(context, place, row) for place, row in enumerate(rows)]


def _named(context: Workspace, place: int, row: Any) -> tuple[str, Any]:
    if not isinstance(row, numbers.Integral):
        label = getattr(row, "name", None)
        return f"Row {level(place if label is None else label)}", row
    if not 0 <= int(row) < len(context.data):
        raise InputError(
            f"The data has no row {row}. Give a number from 0 to {len(context.data) - 1}."
        )
    return f"Row {row}", context.row_at(int(row))


def overview_of(context: Workspace) -> Overview:
    tally = np.bincount(context.predictions, minlength=len(context.classes))
    counts = dict(zip(context.classes.labels, tally.tolist(), strict=True))
    schema, data = context.whole_data()
    return Overview(
        model=_model_name(unbanded(context.model)),
        form=context.form.description,
        data=open_table(schema.decode(data))[0],
        n_features=len(context.features),
        predicted={} if context.regressor else counts,
        setting=context.setting,
        scored=scored_class(context),
    )


def _model_name(model: Any) -> str:
    """With its steps, and the models that it wraps."""
    if steps := [
        step for _, step in getattr(model, "steps", ()) if not isinstance(step, str | None)
    ]:
        return ", then ".join(map(_model_name, steps))
    own = getattr(model, "__name__", type(model).__name__)
    parts = [part for _, part, _ in getattr(model, "transformers", ()) if not isinstance(part, str)]
    inner = getattr(model, "estimator", getattr(model, "regressor", None))
    if own == "FrozenEstimator":
        return _model_name(inner)
    parts += [inner] * (inner is not None and not hasattr(model, "n_estimators"))
    return f"{own} ({'; '.join(map(_model_name, parts))})" if parts else own


def scored_class(context: Workspace) -> Any:
    is_plain = context.bands is None and not context.regressor and context.classes.declared
    return context.classes.labels[1] if is_plain and len(context.classes) == 2 else None
