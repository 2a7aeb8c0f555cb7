"""The steps that are made of other steps."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline

from suffice.readers.pipelines.declared import Columnwise
from suffice.readers.scikit.wrappers import is_idle
from suffice.readers.table import listed_class
from suffice.runtime.internals import branch_inputs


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
