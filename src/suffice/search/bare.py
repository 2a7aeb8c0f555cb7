"""The greedy searches and a check of their assumptions, for any function of a set."""

import math
import numbers
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, SupportsFloat, TypeVar

import numpy as np

from suffice.errors import InputError, NoReasonError, UnsupportedError
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.valued.finding import NotFoundError, first_reason
from suffice.search.valued.greedy import growing
from suffice.search.valued.objective import NOISE, Goal, Objective, less_noise

F = TypeVar("F", bound=Hashable)

_MAX_TABULATED = 16


@dataclass(frozen=True)
class Properties:
    """What holds of a value function on all the subsets of its features.

    Attributes
    ----------
    monotone, submodular, supermodular
        Whether the function is so.
    counterexamples
        By the name of each property that fails. For "monotone", `(smaller, larger)`, where the
        larger set has the lower value. For the others, `(smaller, larger, feature)`, where the
        feature adds more to the larger set, or less.
    curvature
        From 0 (additive) to 1: one minus the least ratio between what a feature adds to the
        empty set and to all the others. None unless the function is monotone and submodular or
        supermodular. It is a diagnostic, and bounds nothing.
    """

    monotone: bool
    submodular: bool
    supermodular: bool
    counterexamples: Mapping[str, tuple[Any, ...]]
    curvature: float | None


def shrink(
    value: Callable[[frozenset[F]], SupportsFloat], features: Iterable[F], delta: float
) -> tuple[F, ...]:
    """Starts from all features and makes the best removal while one keeps `value` at `delta`.

    No single feature of the result can be dropped. If `value` is monotone, it is subset-minimal.
    """
    function = _Function(value, features)
    return function.named(_reason(function.goal(delta), delta))


def grow(
    value: Callable[[frozenset[F]], SupportsFloat], features: Iterable[F], delta: float
) -> tuple[F, ...]:
    """Starts from no feature and makes the best addition until `value` reaches `delta`.

    The result is not shrunk, so it may have features to spare.
    """
    function = _Function(value, features)
    goal = function.goal(delta)
    if function(frozenset()) >= goal.aim:
        return ()
    for path in growing(function, goal.allowed, goal.costs, Deadline()):
        if path.moves[-1].value >= goal.aim:
            return function.named(path.members)
    return function.named(_reason(goal, delta))


def properties(value: Callable[[frozenset[F]], SupportsFloat], features: Iterable[F]) -> Properties:
    """Tests `value` on every subset of at most 16 features."""
    function = _Function(value, features)
    size = len(function.features)
    if size > _MAX_TABULATED:
        raise InputError(
            f"properties tries every subset, so {size} features are too many. "
            f"Pass at most {_MAX_TABULATED}."
        )
    masks = np.arange(1 << size)
    values = np.array([function(_members(mask)) for mask in masks.tolist()])
    noise = NOISE * max(1.0, float(np.abs(values).max()))
    found: dict[str, tuple[Any, ...]] = {}

    def note(name: str, failing: Any, added: int, *feature: F) -> None:
        if name not in found and failing.any():
            mask = int(failing.argmax())
            pair = (frozenset(function.named(_members(m))) for m in (mask, mask | 1 << added))
            found[name] = (*pair, *feature)

    for unit, feature in enumerate(function.features):
        gains = values[masks | 1 << unit] - values
        note("monotone", gains < -noise, unit)
        for other in range(unit):
            growth = gains[masks | 1 << other] - gains
            note("submodular", growth > noise, other, feature)
            note("supermodular", growth < -noise, other, feature)
    monotone, submodular, supermodular = (
        name not in found for name in ("monotone", "submodular", "supermodular")
    )
    curved = monotone and (submodular or supermodular)
    curvature = _curvature(values, size, noise) if curved else None
    return Properties(monotone, submodular, supermodular, found, curvature)


class _Function(Objective, Generic[F]):
    def __init__(self, value: Callable[[frozenset[F]], SupportsFloat], features: Iterable[F]):
        if not callable(value):
            raise InputError(f"value is {value!r}. Give a function of a frozenset of features.")
        if isinstance(features, str) or not isinstance(features, Iterable):
            raise InputError(f"features is {features!r}. Give a list of features.")
        self.features = tuple(features)
        if len(set(self.features)) < len(self.features):
            raise InputError("features names a feature twice. List each one once.")
        self._value = value
        self._known: dict[Subset, float] = {}

    def __call__(self, members: Subset) -> float:
        if members not in self._known:
            result = self._value(frozenset(self.named(members)))
            if not hasattr(result, "__float__") or not math.isfinite(float(result)):
                raise InputError(
                    f"The value of {self.named(members)} is {result!r}. Return a finite number."
                )
            self._known[members] = float(result)
        return self._known[members]

    def named(self, members: Subset) -> tuple[F, ...]:
        return tuple(self.features[unit] for unit in sorted(members))

    def goal(self, delta: float) -> Goal:
        if not isinstance(delta, numbers.Real) or not math.isfinite(delta):
            raise InputError(f"delta is {delta!r}. Give a finite number.")
        size = len(self.features)
        return Goal(self, less_noise(float(delta)), np.ones(size), frozenset(range(size)))


def _reason(goal: Goal, delta: float) -> Subset:
    try:
        return first_reason(goal, False, Deadline())[0].members
    except NotFoundError as failure:
        best = f"the best has {failure.best_value:.6g}. Lower delta."
        if failure.proved:
            raise NoReasonError(f"No set reaches {delta:g}; {best}", failure.best_value) from None
        raise UnsupportedError(
            f"No set that was tried reaches {delta:g}, and there are too many to try all; {best}"
        ) from None


def _members(mask: int) -> Subset:
    return frozenset(unit for unit in range(mask.bit_length()) if mask >> unit & 1)


def _curvature(values: Floats, size: int, noise: float) -> float:
    singles = 1 << np.arange(size)
    first, last = values[singles] - values[0], values[-1] - values[len(values) - 1 - singles]
    less, more = np.minimum(first, last), np.maximum(first, last)
    return float(1 - np.min(np.maximum(less, 0)[more > noise] / more[more > noise], initial=1.0))
