"""Follows the user's columns through a pipeline's transformers.

A few real rows go along, since only running a step tells its output's dtypes and container.
"""

import copy
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.feature_selection import SelectorMixin

from suffice.errors import summary
from suffice.readers.ensemble import is_arrow
from suffice.readers.interface import UnreadableError
from suffice.readers.known import require_known_parameters
from suffice.readers.pipelines.declared import Columnwise
from suffice.readers.pipelines.parts import Branch, branches_of, in_sequence
from suffice.readers.step import IF_COLUMNWISE, FittedStep, Trials, number_type
from suffice.readers.table import listed_class, reader_of
from suffice.readers.transforms import ColumnTransform, accepted_values
from suffice.runtime import internals
from suffice.runtime.arrays import Floats
from suffice.schema.containers import is_table, open_table
from suffice.schema.valueset import ValueSet


class StepOutput(NamedTuple):
    """A table between two steps."""

    transforms: list[ColumnTransform]
    sample: Any


class _Shared(NamedTuple):
    """What is the same for every step. See `FittedStep`."""

    accepted: dict[int, ValueSet]
    data: Floats
    trials: Trials


def outputs_of(
    steps: Sequence[Any],
    transforms: Sequence[ColumnTransform],
    sample: Any,
    data: Floats,
    trials: Trials | None = None,
) -> StepOutput:
    """The outputs of fitted transformers, run in turn on `transforms`.

    `sample` holds a few rows as the first step takes them, and `data` the user's coded rows.
    Raises `UnreadableError` if an output is not a known function of one column.
    """
    accepted = accepted_values(transforms)
    shared = _Shared(accepted, data, trials or Trials())
    with warnings.catch_warnings(action="ignore"):
        outputs, sample = _walk(list(steps), _received(transforms, sample), shared)
    return StepOutput([replace(output, accepted=accepted) for output in outputs], sample)


def _walk(steps: Any, table: StepOutput, shared: _Shared) -> StepOutput:
    for step in in_sequence(steps):
        branches = branches_of(step)
        if branches is None:
            table = _read_step(step, table, shared)
        else:
            require_known_parameters(step)
            outputs = [x for branch in branches for x in _read_branch(branch, table, shared)]
            table = _received(outputs, _run(step, table.sample))
    return table


def _read_step(step: Any, table: StepOutput, shared: _Shared) -> StepOutput:
    try:
        read = _step_reader(step)
        require_known_parameters(step)
        sample = _run(step, table.sample)
        if not table.transforms:
            return _received([], sample)
        fitted = FittedStep(
            step,
            table.transforms,
            _dtypes(sample),
            shared.accepted,
            table.sample,
            sample,
            shared.data,
            shared.trials,
        )
        return _received(read(fitted), sample)
    except UnreadableError as error:
        name = type(step.step if isinstance(step, Columnwise) else step).__name__
        raise UnreadableError(f"the pipeline's {name} step: {error}") from None


def _step_reader(step: Any) -> Callable[[FittedStep], list[ColumnTransform]]:
    if (read := reader_of(step).step) and listed_class(step) is type(step):
        return read
    if isinstance(step, SelectorMixin) and type(step).__module__.startswith("sklearn."):
        return _read_selector
    raise UnreadableError(f"it may mix columns. {IF_COLUMNWISE}")


def _read_selector(fitted: FittedStep) -> list[ColumnTransform]:
    return [fitted.transforms[position] for position in fitted.step.get_support(indices=True)]


def _read_branch(branch: Branch, table: StepOutput, shared: _Shared) -> list[ColumnTransform]:
    if branch.inputs is not None:
        sample = internals.take_columns(table.sample, branch.inputs)
        table = StepOutput([table.transforms[position] for position in branch.inputs], sample)
    table = _walk(branch.step, table, shared)
    if branch.weight is None:
        return table.transforms
    fitted = FittedStep(
        branch.step, table.transforms, _dtypes(table.sample * branch.weight), shared.accepted
    )
    return [_weighted(fitted, position, branch.weight) for position in range(len(table.transforms))]


def _weighted(fitted: FittedStep, position: int, weight: float) -> ColumnTransform:
    transform, dtype = fitted.transforms[position].numeric(), number_type(fitted.dtypes[position])
    working = dtype if dtype.kind == "f" else np.dtype(np.float64)
    weighted = transform.then(lambda values: values.astype(working) * working.type(weight))
    fitted.require_finite(transform, weighted)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        fitted.require(weighted, ValueSet.between(limits.min, limits.max, missing=True))
    return weighted


def _run(step: Any, sample: Any) -> Any:
    try:
        # A step made with copy=False overwrites its input.
        return step.transform(copy.deepcopy(sample))
    except Exception as error:
        raise UnreadableError(f"its transform failed ({summary(error)})") from error


def _dtypes(table: Any) -> list[Any]:
    if is_table(table):
        return list(open_table(table)[0].dtypes)
    if getattr(table, "ndim", None) != 2:
        raise UnreadableError("it does not give a table")
    return [table.dtype] * int(table.shape[1])


def _received(transforms: Sequence[ColumnTransform], table: Any) -> StepOutput:
    """The transforms with the names, dtypes and storage that they have in a step's output."""
    dtypes, expected = _dtypes(table), len(transforms)
    if len(dtypes) != expected:
        raise UnreadableError(f"it gives {len(dtypes)} columns where {expected} were expected")
    names = open_table(table)[0].columns if is_table(table) else [x.name for x in transforms]
    received = [
        _stored_in(table, replace(transform, name=name, dtype=dtype))
        for transform, name, dtype in zip(transforms, names, dtypes, strict=True)
    ]
    return StepOutput(received, table)


def _stored_in(table: Any, transform: ColumnTransform) -> ColumnTransform:
    if scipy.sparse.issparse(table):
        transform = replace(transform.numeric(), blank=math.nan)
        return transform if transform.sparse else replace(transform, stored=transform)
    if is_arrow(table):
        blank = math.nan if transform.levels is None else None
    else:
        blank = transform.blank if transform.dtype == np.dtype(object) else math.nan
    return replace(transform, blank=blank, stored=None)
