"""Reads a step that treats each column alone, through nothing but its own `transform`.

Each input is varied in turn, with the others as in the data's first row. A category is tabulated
whole. A number is tried on and beside each constant that the step holds, and jumps are bisected.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from suffice.errors import InputError, listed, summary
from suffice.readers.interface import UnreadableError
from suffice.readers.pipelines.shapes import SampledFunction, constants_by_input, first_points
from suffice.readers.transforms import (
    IN_RANGE,
    MISSING,
    PRESENT,
    ColumnTransform,
    FittedStep,
    look_up_codes,
    number_type,
)
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.threads import blocks
from suffice.schema.column import Column, dtype_holding
from suffice.schema.containers import open_table
from suffice.schema.floats import same
from suffice.schema.valueset import ValueSet

_EVERYTHING = PRESENT | MISSING
_CHECKED_ROWS = 512
_ROUNDING = 1e-5
_MOST_CELLS = 50_000_000
_CELLS_PER_CALL = 4_000_000
_FEW_VALUES, _MOST_VALUES = 1024, 200_000

_NUMBERS = ("floating", "integer", "mixed-integer-float", "boolean", "decimal")


def read_declared(fitted: FittedStep) -> list[ColumnTransform]:
    """A step under `suffice.columnwise`."""
    try:
        return read_tabulated(fitted, declared=True)
    except _MixingError as error:
        raise InputError(
            f"The {type(fitted.step.step).__name__} is marked as columnwise, but {error}. Take "
            "suffice.columnwise off it, to explain the model as a black box."
        ) from None


def read_tabulated(fitted: FittedStep, declared: bool = False) -> list[ColumnTransform]:
    """A `declared` step is the user's own, so it is known only at the values that are tried."""
    if fitted.transforms[0].sparse:
        raise UnreadableError("it is given a sparse matrix")
    if getattr(fitted.step, "composite_cols", None):
        raise UnreadableError("its composite_cols mix columns")
    probe = _StepProbe(fitted)
    rows = _inputs_of(fitted, fitted.data[:: 1 + len(fitted.data) // _CHECKED_ROWS])
    found = probe(rows)
    for part in (slice(1), slice(len(rows) // 2, None)):
        _require_same_in_any_batch(probe, rows[part], found[part])
    constants = constants_by_input(fitted.step, probe.input_names)
    sweeps = [
        _Sweep(fitted, probe, position, rows[0], found[0], constants[name], declared)
        for position, name in enumerate(probe.input_names)
    ]
    for sweep, values in zip(sweeps, _run_together(probe, sweeps), strict=True):
        fitted.require(sweep.input, sweep.record(values))
    drivers = _drivers(probe, sweeps)
    outputs = [sweep.output(output) for output, sweep in enumerate(drivers)]
    _compare_on_mixed_rows(probe, sweeps, drivers, outputs, declared)
    for sweep in sweeps if declared else ():
        fitted.trials.record(sweep.input.column, sweep.points)
    return [
        replace(transform, name=name, levels=None if levels is None else tuple(levels))
        for transform, name, levels in zip(outputs, probe.names, probe.levels, strict=True)
    ]


class _Sweep:
    """The step's outputs as one input runs over its column's values."""

    def __init__(
        self,
        fitted: FittedStep,
        probe: _StepProbe,
        position: int,
        row: Floats,
        at_row: Floats,
        constants: Floats,
        declared: bool,
    ) -> None:
        self.input = transform = fitted.transforms[position]
        self._probe, self._position, self._row, self._at_row = probe, position, row, at_row
        column = transform.source
        self._finite = column.kind in ("category", "boolean")
        self._observed = fitted.data[:, transform.column]
        if self._finite:
            points = np.arange(column.extent[1] + 1)
        else:
            points = first_points(transform, constants, self._observed)
            if declared:
                points = np.union1d(points, _small_domain(fitted, transform))
        self._n_present = len(points)
        self.points = np.append(points, [np.nan] * column.holds(None))
        self.inputs, self._where = np.unique(transform.apply(self.points), return_inverse=True)
        if len(self.inputs) * len(at_row) > _MOST_CELLS:
            raise UnreadableError(f"column {column.name!r} has too many values to tabulate")
        self._allowed = _EVERYTHING
        self.driven: dict[int, Floats] = {}
        """For the outputs that change, their values at the points tried."""

    def rows(self, inputs: Floats) -> Floats:
        rows = np.tile(self._row, (len(inputs), 1))
        rows[:, self._position] = inputs
        return rows

    def record(self, values: Floats | None) -> ValueSet:
        """Takes the outputs at `inputs`, or else finds them. Returns the inputs that have any."""
        if values is None:
            self._allowed, values = self._tried(self.inputs)
        changed = ~same(values[self._allowed.has_each(self.inputs)], self._at_row).all(axis=0)
        self.driven = {j: values[self._where, j] for j in np.flatnonzero(changed).tolist()}
        return self._allowed

    def output(self, output: int) -> ColumnTransform:
        transform, n = self.input, self._n_present
        values = self.driven.get(output, np.full(len(self.points), self._at_row[output]))
        numbers = transform.levels is None and self._probe.levels[output] is None
        inputs = self.inputs[self._where]
        if numbers and same(values, inputs)[self._allowed.has_each(inputs)].all():
            return transform
        missing = float(values[n]) if len(values) > n else np.nan
        transform = replace(transform, blank=self._probe.blanks.get(output, np.nan))
        if self._finite:
            table = np.append(values[:n], missing)
            return replace(
                transform, apply=partial(look_up_codes, table), breaks=(0.0,), affine=True
            )
        function = partial(self.at, output=output)
        return SampledFunction(transform, function, numbers, self.points[:n], values[:n]).transform(
            missing
        )

    def drawn(self, rng: np.random.Generator) -> Floats:
        """Values of the column that the step takes: the data's, those tried, and fresh ones."""
        present = self.points[: self._n_present]
        fresh = self.points
        if not self._finite:
            count = 2 * _CHECKED_ROWS
            gap, share = rng.integers(len(present) - 1, size=count), rng.random(count)
            fresh = self.input.source.floor(present[gap] * (1 - share) + present[gap + 1] * share)
            fresh = np.clip(fresh, present[0], present[-1])
        pools = rng.choice(self._observed, _CHECKED_ROWS), self.points, fresh
        return np.concatenate([rng.choice(self.taken(pool), _CHECKED_ROWS) for pool in pools])

    def taken(self, values: Floats) -> Floats:
        return values[self._allowed.has_each(self.input.apply(values))]

    def at(self, values: Floats, output: int) -> Floats:
        """One output at these values of the column, by the real transform."""
        inputs, where = np.unique(self.input.apply(values), return_inverse=True)
        return np.asarray(self._outputs(inputs, self._allowed)[where, output])

    def _outputs(self, inputs: Floats, allowed: ValueSet = _EVERYTHING) -> Floats:
        """NaN outside `allowed`."""
        values = np.full((len(inputs), len(self._at_row)), np.nan)
        asked = np.flatnonzero(allowed.has_each(inputs))
        for block in blocks(len(asked), max(1, _CELLS_PER_CALL // len(self._row))):
            values[asked[block]] = self._probe(self.rows(inputs[asked[block]]))
        return values

    def _tried(self, inputs: Floats) -> tuple[ValueSet, Floats]:
        """The inputs that the step takes, and its outputs."""
        if self._finite or self.input.levels is not None:
            values = np.full((len(inputs), len(self._at_row)), np.nan)
            return ~ValueSet.of(self._refused(inputs, values)), values
        for allowed in (_EVERYTHING, PRESENT, IN_RANGE | MISSING, IN_RANGE):
            try:
                return allowed, self._outputs(inputs, allowed)
            except _RefusedRowsError as error:
                refusal = error
        raise UnreadableError(f"on some numbers in column {self.input.source.name!r}, {refusal}")

    def _refused(self, inputs: Floats, values: Floats) -> Iterator[float]:
        """Isolates by halving the inputs at which the step fails, and fills in the others."""
        try:
            values[:] = self._outputs(inputs)
        except _RefusedRowsError:
            if len(inputs) == 1:
                yield inputs[0]
                return
            half = -1 if np.isnan(inputs[-1]) else len(inputs) // 2
            yield from self._refused(inputs[:half], values[:half])
            yield from self._refused(inputs[half:], values[half:])


def _small_domain(fitted: FittedStep, transform: ColumnTransform) -> Floats:
    """The values that a column of numbers is stated to have, or can hold, if all can be tried."""
    column, width = transform.source, len(fitted.transforms)
    most = min(_MOST_VALUES, max(_FEW_VALUES, _MOST_CELLS // (width * len(fitted.dtypes) * width)))
    stated = fitted.trials.stated.get(transform.column)
    spans = (column.extent,) if stated is None else stated.spans
    sizes = (high - low + 1 if column.whole or low == high else np.inf for low, high in spans)
    if sum(sizes) > (_FEW_VALUES if stated is None else most):
        return np.empty(0)
    runs = [np.arange(low, high + 1) if low < high else [low] for low, high in spans]
    values = np.concatenate([np.empty(0), *runs])
    return np.asarray(values[np.isfinite(values)])


def _inputs_of(fitted: FittedStep, rows: Floats) -> Floats:
    return np.column_stack([x.apply(rows[:, x.column]) for x in fitted.transforms])


def _run_together(probe: _StepProbe, sweeps: list[_Sweep]) -> list[Floats | None]:
    """Each sweep's outputs from one call, as calls are costly; None if that is too much to ask."""
    ends = np.cumsum([len(sweep.inputs) for sweep in sweeps])
    if ends[-1] * max(len(sweeps), len(probe.names)) <= _CELLS_PER_CALL:
        with suppress(_RefusedRowsError):
            found = probe(np.vstack([sweep.rows(sweep.inputs) for sweep in sweeps]))
            return [*np.split(found, ends[:-1])]
    return [None] * len(sweeps)


def _drivers(probe: _StepProbe, sweeps: list[_Sweep]) -> list[_Sweep]:
    """The input of each output. Any will do for one that is constant."""
    drivers = []
    for output, name in enumerate(probe.names):
        driving = [sweep for sweep in sweeps if output in sweep.driven]
        if len(driving) > 1:
            inputs = listed([sweep.input.name for sweep in driving])
            raise _MixingError(f"it mixes columns: its output {name!r} depends on {inputs}")
        drivers.append((driving or sweeps)[0])
    return drivers


def _compare_on_mixed_rows(
    probe: _StepProbe,
    sweeps: list[_Sweep],
    drivers: list[_Sweep],
    outputs: list[ColumnTransform],
    declared: bool,
) -> None:
    """With every input varied at once, which shows what one row of the data kept hidden.

    A declared step is given every combination, if there are few.
    """
    rng = np.random.default_rng(0)
    drawn = {sweep: sweep.drawn(rng) for sweep in sweeps}
    taken = [sweep.taken(sweep.points) for sweep in sweeps]
    if declared and math.prod(map(len, taken)) <= _MOST_VALUES:
        every = np.array(list(itertools.product(*taken)))
        for sweep, values in zip(sweeps, every.T, strict=True):
            drawn[sweep] = np.append(drawn[sweep], values)
    rows = np.column_stack([sweep.input.apply(drawn[sweep]) for sweep in sweeps])
    found = probe(rows)
    for output, (sweep, transform) in enumerate(zip(drivers, outputs, strict=True)):
        wrong: Bools = ~same(transform.apply(drawn[sweep]), found[:, output])
        if not wrong.any():
            continue
        name, first = probe.names[output], [int(wrong.argmax())]
        _require_same_in_any_batch(probe, rows[first], found[first])
        if same(sweep.at(drawn[sweep][first], output), found[first, output]).all():
            column = sweep.input.source.name
            raise UnreadableError(f"what it makes of column {column!r} has too fine a pattern")
        raise _MixingError(f"it mixes columns: its output {name!r} depends on several together")


def _require_same_in_any_batch(probe: _StepProbe, rows: Floats, in_batch: Floats) -> None:
    """Rounding is allowed for, so that a matrix product is refused for mixing columns."""
    sizes = np.where(np.isfinite(in_batch), np.abs(in_batch), 0).max(axis=0)
    close = np.isclose(probe(rows), in_batch, 0, _ROUNDING * sizes, equal_nan=True)
    differing = ~close.all(axis=0)
    if differing.any():
        name = probe.names[int(differing.argmax())]
        raise _MixingError(
            f"its output {name!r} for one row depends on the other rows of the batch"
        )


class _RefusedRowsError(UnreadableError):
    """The step's `transform` raised an error."""


class _MixingError(UnreadableError):
    """An output of the step is no function of one input."""


class _StepProbe:
    """A step as a function from coded inputs to coded outputs, coded as by `ColumnTransform`."""

    def __init__(self, fitted: FittedStep) -> None:
        self._step, self._inputs = fitted.step, fitted.transforms
        frame, self._container = open_table(fitted.sample)
        self.input_names = list(frame.columns)
        outputs = open_table(fitted.output)[0]
        self.names = list(outputs.columns)
        self.levels = [_first_levels(values) for _, values in outputs.items()]
        """For each output that is a category, the codes of its levels so far."""
        self.blanks: dict[int, Any] = {}
        """How outputs spell a missing category."""

    def __call__(self, rows: Floats) -> Floats:
        columns = map(_decoded, self._inputs, rows.T)
        table = self._container.build(dict(zip(self.input_names, columns, strict=True)))
        try:
            with np.errstate(all="ignore"):
                found = self._step.transform(table)
        except Exception as error:
            raise _RefusedRowsError(f"its transform failed ({summary(error)})") from error
        frame = open_table(found)[0]
        if list(frame.columns) != self.names or len(frame) != len(rows):
            raise _MixingError("the shape of its output depends on the rows of the batch")
        return np.column_stack([self._coded(j, x) for j, (_, x) in enumerate(frame.items())])

    def _coded(self, output: int, values: pd.Series[Any]) -> Floats:
        codes = self.levels[output]
        if codes is None:
            if _first_levels(values) is not None and values.notna().any():
                raise UnreadableError(f"its output {self.names[output]!r} mixes numbers and text")
            return values.to_numpy(dtype=np.float64, na_value=np.nan)
        positions, distinct = pd.factorize(values)
        if (positions < 0).any():
            self.blanks[output] = values.iloc[int(positions.argmin())]
        known = [codes.setdefault(level, len(codes)) for level in distinct.tolist()]
        return np.array([*known, np.nan])[positions]


def _first_levels(values: pd.Series[Any]) -> dict[Any, int] | None:
    if isinstance(values.dtype, pd.CategoricalDtype):
        return {level: code for code, level in enumerate(values.dtype.categories.tolist())}
    return None if pd.api.types.infer_dtype(values, skipna=True) in _NUMBERS else {}


def _decoded(transform: ColumnTransform, values: Floats) -> Any:
    """An input as the step receives it. Its dtype was seen on a few rows, and may have to widen."""
    dtype, blank = transform.dtype, transform.blank
    if transform.levels is not None:
        levels = transform.levels
        return Column("", "category", dtype_holding(dtype, levels), levels, blank).decode(values)
    if transform.is_direct and transform.source.step == "decimal" and dtype.kind == "O":
        return replace(transform.source, dtype=dtype, blank=blank).decode(values)
    kind = transform.source.kind if transform.is_direct else "number"
    if dtype.kind in "iub":
        held = values if isinstance(dtype, np.dtype) else values[~np.isnan(values)]
        with np.errstate(invalid="ignore"):
            fits = (held.astype(number_type(dtype)) == held).all()
        dtype = dtype if fits else np.dtype(np.float64)
    return Column("", kind, dtype, (), blank).decode(values)
