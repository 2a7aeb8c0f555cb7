"""The columns that a pipeline drops at once, known even if the rest of it cannot be read."""

from __future__ import annotations

from typing import Any

from suffice.readers.interface import is_a
from suffice.readers.scikit.wrappers import unwrap


def dropped_columns(model: Any) -> frozenset[int]:
    wrappers, steps, _ = unwrap(model)
    if not steps or not all(type(part).__module__.startswith("sklearn.") for part in wrappers):
        return frozenset()
    from suffice.readers.pipelines.parts import branches_of  # It imports scikit-learn.

    first = steps[0][1]
    branches = branches_of(first) if is_a(first, "ColumnTransformer") else None
    if branches is None:
        return frozenset()
    return frozenset(range(first.n_features_in_)).difference(*(b.inputs or () for b in branches))
