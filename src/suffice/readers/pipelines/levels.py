"""The categories that a pipeline's encoders know, traced back to the user's columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from sklearn.feature_selection import SelectorMixin
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder

from suffice.readers.pipelines.functions import is_identity
from suffice.readers.pipelines.imputers import filled_inputs
from suffice.readers.pipelines.parts import branches_of, in_sequence
from suffice.schema.column import is_missing


class _Origin(NamedTuple):
    column: int
    fills: tuple[Any, ...] = ()
    """Constants that imputers put in, which an encoder knows but the user's data does not hold."""


_Origins = dict[int, _Origin]
"""For the columns of a table that still hold the user's own values, whose they are."""


def known_levels(steps: Sequence[Any]) -> dict[str | int, tuple[Any, ...]]:
    """By the position of the user's column, its categories. Any step may be among `steps`."""
    parts = in_sequence(list(steps))
    width = getattr(parts[0], "n_features_in_", 0) if parts else 0
    found: dict[int, dict[Any, None]] = {}
    _trace(parts, {column: _Origin(column) for column in range(width)}, found)
    return {column: tuple(levels) for column, levels in found.items()}


def _trace(steps: Any, origins: _Origins, found: dict[int, dict[Any, None]]) -> _Origins:
    for step in in_sequence(steps):
        if not origins:
            break
        if isinstance(step, (OneHotEncoder, OrdinalEncoder, TargetEncoder)):
            for position, (column, fills) in origins.items():
                levels = step.categories_[position].tolist()
                own = [level for level in levels if not is_missing(level) and level not in fills]
                found.setdefault(column, {}).update(dict.fromkeys(own))
        origins = _through_branches(step, origins, found) or _through(step, origins)
    return origins


def _through_branches(step: Any, origins: _Origins, found: dict[int, dict[Any, None]]) -> _Origins:
    joined: _Origins = {}
    for branch in branches_of(step) or ():
        inputs = origins if branch.inputs is None else _taken(origins, branch.inputs)
        outputs = _trace(branch.step, inputs, found)
        if hasattr(step, "output_indices_"):
            start = step.output_indices_[branch.name].start
            joined.update({start + position: origin for position, origin in outputs.items()})
    return joined


def _through(step: Any, origins: _Origins) -> _Origins:
    if isinstance(step, SimpleImputer):
        if step.strategy == "constant":
            origins = {
                position: origin._replace(fills=(*origin.fills, step.statistics_[position]))
                for position, origin in origins.items()
            }
        return _taken(origins, filled_inputs(step))
    if isinstance(step, SelectorMixin):
        return _taken(origins, step.get_support(indices=True).tolist())
    return origins if isinstance(step, FunctionTransformer) and is_identity(step) else {}


def _taken(origins: _Origins, inputs: Sequence[int]) -> _Origins:
    return {new: origins[old] for new, old in enumerate(inputs) if old in origins}
