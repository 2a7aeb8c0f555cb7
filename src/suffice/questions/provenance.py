"""Records which model, data and versions gave an answer."""

from __future__ import annotations

import dataclasses
import hashlib
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from suffice.models.form import BlackBox
from suffice.models.network import Network
from suffice.results.question import Setting
from suffice.schema.column import Column
from suffice.schema.containers import ArrayContainer

if TYPE_CHECKING:
    from suffice.questions.subject import Subject


def setting_of(subject: Subject) -> Setting:
    schema = subject.schema
    # The last bits of a network's folded weights can differ from one machine to the next.
    precision = "<f4" if isinstance(subject.form, Network) else "<f8"
    return Setting(
        form=subject.form.name,
        distribution=subject.distribution.describe(),
        domain=subject.stated_domain,
        groups=subject.groups,
        random_state=subject.random_state,
        dtypes={column.name: _dtype_of(column) for column in schema.columns},
        array=isinstance(schema.container, ArrayContainer),
        versions=_versions(subject.model),
        model_fingerprint=_digest(_model_content(subject), precision),
        data_fingerprint=_digest([[(c.name, c.levels) for c in schema.columns], subject.data]),
    )


def _dtype_of(column: Column) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return {"levels": list(column.levels), "ordered": bool(column.dtype.ordered)}
    return str(column.dtype)


def _versions(model: Any) -> dict[str, str]:
    parts = [model, *(step for _, step in getattr(model, "steps", ()))]
    libraries = ["suffice", "numpy", *(type(part).__module__.split(".")[0] for part in parts)]
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in libraries}
    return {name: str(version) for name, version in found.items() if version}


def _model_content(subject: Subject) -> Any:
    """A black box can be known only by what it predicts."""
    if isinstance(subject.form, BlackBox):
        used = np.unique(subject.predictions)
        return [subject.classes.labels[index] for index in used], subject.predictions
    return subject.classes.labels, subject.form


def _digest(content: Any, precision: str = "<f8") -> str:
    digest = hashlib.sha256()
    waiting = [content]
    while waiting:
        part = waiting.pop()
        if isinstance(part, np.ndarray) and part.dtype != object:
            with np.errstate(over="ignore"):
                digest.update(np.where(np.isnan(part), np.nan, part).astype(precision).tobytes())
        elif dataclasses.is_dataclass(part):
            waiting += [getattr(part, f.name) for f in dataclasses.fields(part) if f.compare]
        elif isinstance(part, (list, tuple)):
            waiting += part
        else:
            digest.update(repr(part).encode())
    return digest.hexdigest()
