"""Finds the monotone pieces of a function of one numeric column, by sampling it.

It is sampled on and beside every constant that its step holds, and each jump or turn
between two samples is then located by bisection.
"""

import inspect
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from logging import Logger
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from suffice.readers.interface import UnreadableError, package_of
from suffice.readers.preimages import Function
from suffice.readers.transforms import ColumnTransform, edges_of, is_number
from suffice.runtime.arrays import Bools, Floats
from suffice.schema.column import Column
from suffice.schema.floats import FLOAT32_MAX, rank, same, unrank

_FROM_DATA = 1024
_MAGNITUDES = np.append(1.37 ** np.arange(-40, 80), 10.0 ** np.arange(11, 39))
_PROBES_PER_CALL = 4096
_MOST_WAYS = 256
_MOST_JUMPS = 2048
"""A function that still changes in more places than this, between known points, is a curve."""
_MOST_TURNS = 64
_MOST_ROUNDS = 128
_STRAIGHT = 8 * np.finfo(np.float64).eps

_LIBRARIES = (
    "numpy",
    "scipy",
    "pandas",
    "sklearn",
    "category_encoders",
    "feature_engine",
    "optbinning",
    "suffice",
)
"""Their code is not searched for constants: what they learn, they keep in attributes."""


def first_points(transform: ColumnTransform, constants: Floats, observed: Floats) -> Floats:
    """Values of the column: on and beside each constant, the data's, and some of every size."""
    column = transform.source
    if transform.levels is None:
        marks = np.append(constants[np.isfinite(constants)], FLOAT32_MAX)
        # A literal such as -1 may be stored as 1, and a negation.
        marks = np.union1d(marks, -marks).tolist()
        transform = transform.broken_at([edge for x in marks for edge in edges_of(x, x)])
    tops = np.array(transform.breaks)
    seen = np.unique(np.clip(observed[np.isfinite(observed)], -FLOAT32_MAX, FLOAT32_MAX))
    spread = np.linspace(seen[0], seen[-1], _FROM_DATA) if len(seen) else seen
    between = tops[:-1] / 2 + tops[1:] / 2
    chosen = [
        between,
        [0.0],
        seen[:: 1 + len(seen) // _FROM_DATA],
        spread,
        np.floor(spread),
        column.extent,
    ]
    points = np.concatenate([tops, _after(column, tops), _MAGNITUDES, -_MAGNITUDES, *chosen])
    return np.unique(column.floor(np.clip(points, *column.extent))) + 0.0


class SampledFunction(NamedTuple):
    """What is known of one output of a step. A *gap* lies between two neighbouring points."""

    before: ColumnTransform
    """The input that drives it."""
    function: Function
    """From the column's values to the output, through the real transform."""
    numbers: bool
    """Whether both input and output are numbers, so that one can be a copy of the other."""
    points: Floats
    values: Floats

    def transform(self, missing: float) -> ColumnTransform:
        """Raises `UnreadableError` unless the output is monotone on each of a few pieces."""
        sampled = self
        for _ in range(_MOST_ROUNDS):
            jumps = sampled._wide & ~sampled._flat & ~sampled._copied
            if not jumps.any():
                return sampled._tabulated(missing)
            if jumps.sum() > _MOST_JUMPS:
                break
            sampled = sampled._refined(jumps)
        return sampled._monotone(missing)

    @property
    def _wide(self) -> Bools:
        """The gaps that hold some value of the column."""
        return _after(self.before.source, self.points[:-1]) < self.points[1:]

    @property
    def _flat(self) -> Bools:
        return same(self.values[:-1], self.values[1:])

    @property
    def _copied(self) -> Bools:
        """The gaps over which the output is the input, and not constant."""
        same = (self.values == self.before.apply(self.points)) & self.numbers
        return np.asarray(same[:-1] & same[1:] & ~self._flat)

    def _refined(self, gaps: Bools) -> "SampledFunction":
        column, low, high = self.before.source, self.points[:-1][gaps], self.points[1:][gaps]
        ways = int(np.clip(_PROBES_PER_CALL // len(low), 2, _MOST_WAYS))
        # Zero is a point, so no gap spans it and the width cannot overflow.
        stride = np.maximum((rank(high) - rank(low)) // ways, 1)
        inside = column.floor(unrank(rank(low) + np.outer(np.arange(1, ways), stride)))
        added = np.unique(np.clip(inside, _after(column, low), _before(column, high)))
        points, order = np.unique(np.append(self.points, added), return_index=True)
        values = np.append(self.values, self.function(added))[order]
        return self._replace(points=points, values=values)

    def _tabulated(self, missing: float) -> ColumnTransform:
        """For an output that is constant, or a copy of the input, on each point and each gap."""
        before, copied = self.before, self._copied
        at_points = np.append(copied, False) | np.append(False, copied)
        held = _interleaved(np.ones(len(self.points), np.bool_), self._wide) > 0
        tops = _interleaved(self.points, _before(before.source, self.points[1:]))[held]
        copies = _interleaved(at_points, copied)[held] > 0
        values = np.where(copies, 0.0, _interleaved(self.values, self.values[:-1])[held])
        last = np.append((copies[:-1] != copies[1:]) | ~same(values[:-1], values[1:]), True)
        tops, copies, values = tops[last][:-1], copies[last], values[last]

        def apply(found: Floats) -> Floats:
            piece = np.searchsorted(tops, found)
            outputs = values[piece]
            if copies.any():
                outputs = np.where(copies[piece], before.apply(found), outputs)
            return np.where(np.isnan(found), missing, outputs)

        breaks = np.union1d(tops, before.breaks if copies.any() else ())
        affine = before.affine or not copies.any()
        return replace(before, apply=apply, breaks=tuple(breaks.tolist()), affine=affine)

    def _monotone(self, missing: float) -> ColumnTransform:
        """Cut where it turns, and where it becomes undefined."""

        def apply(found: Floats) -> Floats:
            outputs, present = np.full(len(found), missing), ~np.isnan(found)
            outputs[present] = self.function(found[present])
            return outputs

        sampled = self
        for _ in range(_MOST_ROUNDS if self.numbers else 0):
            low, high = sampled.values[:-1], sampled.values[1:]
            ends = np.isnan(low) != np.isnan(high)
            moving = np.flatnonzero((low < high) | (low > high))
            turns = np.flatnonzero(np.diff((low < high)[moving]))
            if len(turns) + ends.sum() > _MOST_TURNS:
                break
            ends[moving[turns]] = ends[moving[turns + 1]] = True
            if not (ends & sampled._wide).any():
                breaks = tuple(np.union1d(sampled.points[:-1][ends], self.before.breaks).tolist())
                affine = not breaks and sampled._is_straight()
                return replace(self.before, apply=apply, breaks=breaks, affine=affine)
            sampled = sampled._refined(ends & sampled._wide)
        raise UnreadableError(
            f"what it makes of column {self.before.source.name!r} is not monotone on each of a "
            "few pieces"
        )

    def _is_straight(self) -> bool:
        """Whether it is one line but for a few roundings, as a scaler is."""
        near = np.abs(self.points) <= FLOAT32_MAX
        points, values = self.points[near], self.values[near]
        offset = values[np.searchsorted(points, 0.0)]
        with np.errstate(all="ignore"):
            rise = points * (values[-1] - offset) / points[-1]
            allowed = _STRAIGHT * (np.abs(offset) + np.abs(rise))
            return bool((np.abs(values - offset - rise) <= allowed).all())


def _after(column: Column, values: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return column.ceil(np.nextafter(values, np.inf))


def _before(column: Column, values: Floats) -> Floats:
    return -_after(column, -values) + 0.0


def _interleaved(at_points: Floats | Bools, at_gaps: Floats | Bools) -> Floats:
    both = np.empty(len(at_points) + len(at_gaps))
    both[::2], both[1::2] = at_points, at_gaps
    return both


def constants_by_input(step: Any, names: Collection[str]) -> dict[str, Floats]:
    """The numbers that a fitted step holds, among which are its edges, caps and markers.

    What is stored under the name of an input counts for it alone; the rest counts for all.
    """
    found: dict[str | None, list[Any]] = defaultdict(list)
    # Holding what was seen keeps its id from being used again.
    seen: dict[tuple[str | None, int], Any] = {}
    waiting: list[tuple[str | None, Any]] = [(None, step)]
    while waiting:
        owner, held = waiting.pop()
        if is_number(held):
            found[owner].append([float(held)])
        elif isinstance(held, np.ndarray) and held.dtype.kind in "iuf":
            found[owner].append(np.asarray(held).ravel())
        elif (
            not isinstance(held, (str, bytes, type, ModuleType, Logger))
            and (owner, id(held)) not in seen
        ):
            seen[owner, id(held)] = held
            if isinstance(held, dict) and owner is None and held.keys() <= set(names):
                waiting += held.items()
            elif isinstance(held, dict) and str(held.get("col")) in names:  # category_encoders
                waiting += [(str(held["col"]), part) for part in held.values()]
            else:
                waiting += [(owner, part) for part in _parts(held)]
    return {name: np.unique(np.concatenate([[0.0], *found[None], *found[name]])) for name in names}


def _parts(held: Any) -> Iterable[Any]:
    if isinstance(held, (np.ndarray, pd.Index, pd.api.extensions.ExtensionArray)):
        return list(np.asarray(held).ravel().tolist())
    if isinstance(held, (pd.Series, pd.DataFrame)):
        return [held.index, held.to_numpy()]
    if isinstance(held, pd.Interval):
        return [held.left, held.right]
    if isinstance(held, Mapping):
        return [*held.keys(), *held.values()]
    if isinstance(held, (list, tuple, set, frozenset)):
        return held
    if isinstance(held, (staticmethod, classmethod)):
        return [held.__func__]
    if isinstance(held, (FunctionType, MethodType, CodeType, partial)):
        return _in_code(held)
    # The user's own class may have its thresholds written in its methods.
    own = [kind for kind in type(held).__mro__ if _is_users(kind)]
    members = [x for kind in own for name, x in vars(kind).items() if not name.startswith("__")]
    with suppress(TypeError):  # It cannot be pickled.
        members.append(held.__getstate__())
    return members


def _in_code(held: FunctionType | MethodType | CodeType | partial[Any]) -> Iterable[Any]:
    if isinstance(held, CodeType):
        return held.co_consts
    if isinstance(held, partial):
        return [held.func, held.args, held.keywords]
    if isinstance(held, MethodType):
        return [held.__func__, held.__self__]
    if not _is_users(held):
        return []
    named = inspect.getclosurevars(held)
    return [held.__code__, held.__defaults__, held.__kwdefaults__, named.nonlocals, named.globals]


def _is_users(code: Any) -> bool:
    package = package_of(code)
    return package not in _LIBRARIES and package not in sys.stdlib_module_names
