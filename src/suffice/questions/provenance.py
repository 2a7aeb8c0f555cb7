"""Records which model, data and versions gave an answer."""

from __future__ import annotations

import hashlib
import sys
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from suffice.models.network import Network
from suffice.models.trees import Trees
from suffice.readers.cutoff import without_cutoff
from suffice.results.question import Setting
from suffice.schema.column import Column
from suffice.schema.containers import ArrayContainer
from suffice.schema.dummies import is_one_hot

if TYPE_CHECKING:
    from suffice.questions.subject import Subject


def setting_of(subject: Subject) -> Setting:
    schema, data = subject.whole_data()
    features = subject.features
    return Setting(
        form=subject.form.name,
        distribution=subject.distribution.describe(),
        domain=subject.stated_domain,
        groups=subject.groups,
        random_state=subject.random_state,
        dtypes={column.name: _dtype_of(column) for column in subject.schema.columns},
        array=isinstance(schema.container, ArrayContainer),
        versions=_versions(subject.model),
        model_fingerprint=_model_fingerprint(subject),
        data_fingerprint=_digest([[(c.name, c.levels) for c in schema.columns], data]),
        one_hot=tuple(
            name
            for name, positions in zip(features.names, features.columns, strict=True)
            if positions[1:]
            and is_one_hot([schema.columns[j] for j in positions], data[:, positions])
        ),
    )


def _dtype_of(column: Column) -> Any:
    if isinstance(column.dtype, pd.CategoricalDtype) and not column.unread:
        return {"levels": list(column.levels), "ordered": bool(column.dtype.ordered)}
    return str(column.dtype)


def _versions(model: Any) -> dict[str, str]:
    model = without_cutoff(model)[0]
    parts = [model, *(step for _, step in getattr(model, "steps", ()))]
    libraries = ["suffice", "numpy", *(type(part).__module__.split(".")[0] for part in parts)]
    found = {name: getattr(sys.modules.get(name), "__version__", None) for name in libraries}
    return {name: str(version) for name, version in found.items() if version}


def _model_fingerprint(subject: Subject) -> str:
    form, labels = subject.form, subject.classes.labels
    if isinstance(form, Trees | Network):
        # The last bits of a network's folded weights can differ from one machine to the next.
        return _digest([labels, form.content], "<f4" if isinstance(form, Network) else "<f8")
    # A black box can be known only by what it predicts.
    return _digest([[labels[i] for i in np.unique(subject.predictions)], subject.predictions])


def _digest(content: Any, precision: str = "<f8") -> str:
    """Of nested lists of arrays and plain values, last to first. A bytearray stands for itself."""
    digest = hashlib.sha256()
    waiting = [content]
    while waiting:
        part = waiting.pop()
        if isinstance(part, np.ndarray):
            with np.errstate(over="ignore"):
                digest.update(np.where(np.isnan(part), np.nan, part).astype(precision).tobytes())
        elif isinstance(part, (list, tuple)):
            waiting += part
        else:
            digest.update(part if isinstance(part, bytearray) else repr(part).encode())
    return digest.hexdigest()
