"""Follows the user's columns through a pipeline's transformers.

A few real rows go along, since only running a step tells its output's dtypes and container.
"""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline

from suffice.errors import summary
from suffice.readers.ensemble import is_arrow
from suffice.readers.interface import UnreadableError
from suffice.readers.known import require_known_parameters
from suffice.readers.pipelines.declared import Columnwise
from suffice.readers.scikit.wrappers import is_idle
from suffice.readers.table import listed_class, reader_of
from suffice.readers.transforms import (
    IF_COLUMNWISE,
    ColumnTransform,
    FittedStep,
    Trials,
    accepted_values,
    number_type,
)
from suffice.runtime import internals
from suffice.runtime.arrays import Floats
from suffice.runtime.internals import branch_inputs
from suffice.schema.containers import is_table, open_table
from suffice.schema.valueset import ValueSet


class StepOutput(NamedTuple):
    """A table between two steps."""

    transforms: list[ColumnTransform]
    sample: Any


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
    # Each step is read with a copy of this, so that all add to one `accepted` and one `trials`.
    shared = FittedStep(None, (), (), accepted, data=data, trials=trials or Trials())
    with warnings.catch_warnings(action="ignore"):
        outputs, sample = _walk(list(steps), _received(transforms, sample), shared)
    return StepOutput([replace(output, accepted=accepted) for output in outputs], sample)


def _walk(steps: Any, table: StepOutput, shared: FittedStep) -> StepOutput:
    for step in in_sequence(steps):
        branches = branches_of(step)
        if branches is None:
            table = _read_step(step, table, shared)
        else:
            require_known_parameters(step)
            outputs = [x for branch in branches for x in _read_branch(branch, table, shared)]
            table = _received(outputs, _run(step, table.sample))
    return table


def _read_step(step: Any, table: StepOutput, shared: FittedStep) -> StepOutput:
    try:
        read = _step_reader(step)
        require_known_parameters(step)
        sample = _run(step, table.sample)
        if not table.transforms:
            return _received([], sample)
        fitted = replace(
            shared,
            step=step,
            transforms=table.transforms,
            dtypes=_dtypes(sample),
            sample=table.sample,
            output=sample,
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


def _read_branch(branch: Branch, table: StepOutput, shared: FittedStep) -> list[ColumnTransform]:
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


class Branch(NamedTuple):
    name: str
    step: Any
    inputs: Sequence[int] | None
    """None for all of them."""
    weight: float | None


def in_sequence(steps: Any) -> list[Any]:
    """The transformers that a step, or a list of steps with or without names, runs in turn."""
    if isinstance(steps, list):
        unnamed = [step[1] if isinstance(step, tuple) else step for step in steps]
        return [part for step in unnamed for part in in_sequence(step)]
    kind = type(steps)
    if issubclass(kind, Pipeline) and listed_class(steps) is kind:
        return in_sequence(list(steps.steps))
    if kind is FrozenEstimator:
        return in_sequence(steps.estimator)
    return [] if is_idle(steps) else [steps]


def every_step(steps: Any) -> Iterator[Any]:
    """The transformers among these steps, and those inside them."""
    for step in in_sequence(steps):
        yield step
        if isinstance(step, Columnwise):
            yield from every_step(step.step)
        for branch in branches_of(step) or ():
            yield from every_step(branch.step)


def branches_of(step: Any) -> list[Branch] | None:
    """The parts whose outputs a step puts side by side; None if it is not such a step."""
    if type(step) is FeatureUnion:
        parts = [(name, part, None) for name, part in step.transformer_list]
    elif type(step) is ColumnTransformer:
        parts = [(name, part, branch_inputs(step, name)) for name, part, _ in step.transformers_]
    else:
        return None
    weights = step.transformer_weights or {}
    return [
        Branch(name, part, columns, weights.get(name))
        for name, part, columns in parts
        if part != "drop" and (columns is None or len(columns))
    ]
