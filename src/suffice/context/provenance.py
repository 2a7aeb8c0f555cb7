"""Records which model, data and versions gave an answer."""

import hashlib
import sys
from typing import Any

import numpy as np
import pandas as pd

from suffice.models.form import BlackBox, Classes, Form
from suffice.readers.interface import package_of
from suffice.readers.nesting import parts_of
from suffice.results.question import Banding
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.threads import blocks
from suffice.schema.column import Column
from suffice.schema.table import Schema

_BLOCK_ROWS = 4096  # Copied at a time, so that they stay in the cache.


def dtypes(schema: Schema) -> dict[str, Any]:
    return {column.name: _dtype_of(column) for column in schema.columns}


def divisions_by_zero(schema: Schema) -> dict[str, tuple[str, ...]] | None:
    """As `Setting.by_zero` has them."""
    found = {}
    for each in () if schema.derivation is None else schema.derivation.derived:
        cases = zip(("inf", "-inf", "nan"), each.stand_ins, strict=True)
        if seen := tuple(result for result, stand_in in cases if stand_in is not None):
            found[each.column.name] = seen
    return found or None


def data_fingerprint(schema: Schema, data: Floats) -> str:
    return _digest([[(column.name, column.levels) for column in schema.columns], data])


def _dtype_of(column: Column) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.unread:
        return {"levels": list(column.levels), "ordered": bool(column.dtype.ordered)}
    return str(column.dtype)


def versions(model: Any) -> dict[str, str]:
    libraries = ["suffice", "numpy", *(package_of(type(part)) for part in parts_of(model))]
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in libraries}
    return {name: str(version) for name, version in found.items() if version}


def model_fingerprint(
    form: Form, classes: Classes, predictions: Ints, bands: Banding | None = None
) -> str:
    labels, cut = classes.labels, [] if bands is None else [bands.cuts, bands.labels, bands.of]
    if (content := form.content) is not None:
        return _digest([labels, content, cut], form.on_inputs.content_dtype)
    # A black box can be known only by what it predicts.
    return _digest([[labels[i] for i in np.unique(predictions)], predictions, cut])


def same_form(one: Form, other: Form) -> bool:
    return one.content is not None and _digest(one.content) == _digest(other.content)


def regressor_fingerprint(form: Form, black_box: BlackBox, scores: Floats) -> str:
    """`scores` are those of the data."""
    if form.opaque:
        return _digest(scores, "<f4")
    # Only a cut shows what follows the sums. These are too round to vary with the machine.
    quartiles = np.quantile(np.nan_to_num(scores), (0.25, 0.5, 0.75), method="lower")
    cuts = np.unique([float(f"{cut:.3g}") for cut in quartiles])
    return _digest([cuts, form.recut(cuts, black_box).content], form.on_inputs.content_dtype)


def _digest(content: Any, precision: str = "<f8") -> str:
    """Of nested lists of arrays and plain values, last to first. A bytearray stands for itself."""
    digest = hashlib.sha256()
    waiting = [content]
    while waiting:
        part = waiting.pop()
        if isinstance(part, np.ndarray):
            rows = np.atleast_1d(part)
            for block in blocks(len(rows), _BLOCK_ROWS):
                with np.errstate(over="ignore"):
                    numbers = np.array(rows[block], dtype=precision, order="C")
                numbers[np.isnan(numbers)] = np.nan
                digest.update(numbers.ravel().data)
        elif isinstance(part, (list, tuple)):
            waiting += part
        else:
            digest.update(part if isinstance(part, bytearray) else repr(part).encode())
    return digest.hexdigest()
