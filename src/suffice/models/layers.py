"""The affine layers of a network, each with a bound on how far rounding can move its outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from suffice.models.grid import first_at_least
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.jit import inlined, kernel

NO_PIECE = -1

Matrix: TypeAlias = Any
"""An array or, in a convolutional network, a `scipy.sparse.csr_array`."""


def rounding(dtype: Any, steps: int) -> float:
    """The relative error of `steps` operations in `dtype`, and of our own in float64."""
    first_order = steps * (float(np.finfo(dtype).eps) / 2 + 2 * float(np.finfo(np.float64).eps))
    return first_order * (1 + 2 * first_order)


@dataclass(frozen=True, eq=False)
class Layer:
    """`inputs @ weights + bias`, which the library computes to within
    `abs(inputs) @ weight_error + bias_error`, in whatever order it adds."""

    weights: Matrix
    bias: Floats
    weight_error: Matrix
    bias_error: Floats
    bypass: Bools | None = None
    """Which of its inputs skip the ReLU that comes before it, if any do."""

    @classmethod
    def of(cls, weights: Matrix, bias: ArrayLike, dtype: Any, extra_steps: int = 0) -> Layer:
        """A layer that is computed in `dtype`. `weights` has a row for each input."""
        matrix = weights if sparse.issparse(weights) else np.array(weights, np.float64, order="C")
        shift = np.zeros(matrix.shape[1]) + np.asarray(bias, dtype=np.float64).ravel()
        share = rounding(dtype, int((matrix != 0).sum(axis=0).max(initial=0)) + 4 + extra_steps)
        underflow = matrix.shape[0] * float(np.finfo(dtype).tiny)
        return cls(matrix, shift, share * abs(matrix), share * np.abs(shift) + underflow)

    @property
    def parts(self) -> tuple[Any, ...]:
        return self.weights, self.bias, self.weight_error, self.bias_error

    def activated(self, values: Floats) -> Floats:
        """Its inputs, from the outputs of the layer before."""
        return np.maximum(values, 0 if self.bypass is None else np.where(self.bypass, -np.inf, 0))

    def apply(self, inputs: Floats, errors: Floats) -> tuple[Floats, Floats]:
        """The outputs and their errors, for inputs that are themselves off by `errors`."""
        rounded = (np.abs(inputs) + errors) @ self.weight_error + self.bias_error
        return inputs @ self.weights + self.bias, errors @ abs(self.weights) + rounded

    def then(self, other: Layer) -> Layer:
        """This layer and the next as one, where no ReLU stands between them."""
        carried = abs(other.weights) + other.weight_error
        return Layer(
            _times(self.weights, other.weights),
            _times(self.bias, other.weights) + other.bias,
            _times(self.weight_error, carried) + _times(abs(self.weights), other.weight_error),
            _times(self.bias_error, carried)
            + _times(np.abs(self.bias), other.weight_error)
            + other.bias_error,
            self.bypass,
        )


def _times(left: Matrix, right: Matrix) -> Matrix:
    """Unlike BLAS, both ways add in one order everywhere, which keeps fingerprints the same."""
    if sparse.issparse(left) or sparse.issparse(right):
        return left @ right
    return np.einsum("...i,ij->...j", left, right)


def dense(matrix: Matrix) -> Floats:
    return np.asarray(matrix.toarray() if sparse.issparse(matrix) else matrix)


@dataclass(frozen=True, eq=False)
class FirstLayer:
    """The preprocessing and the first affine layer as one sum over the user's columns.

    Each column is cut into *pieces*: a level of a category, a bin, the stretch between two
    clipping points, the missing value. A value `x` in piece `p` adds `offset[p] + slope[p] * t`
    to `bias`, where its *position* `t` is `x` itself, 0 if it is missing, and `curves[column](x)`
    if the piece is curved. The library's sum is within `bias_error` plus, for each column,
    `offset_error[p] + slope_error[p] * abs(t)` of that.

    A value in no piece is one that the model has no finite answer for.
    """

    first_piece: Ints
    """Column `j` has the pieces from `first_piece[j]` up to `first_piece[j + 1]`."""
    low: Floats
    high: Floats
    """The ends of each piece, both included, in rising order; NaN for the missing value, last."""
    curved: Bools
    offset: Matrix
    slope: Matrix
    bias: Floats
    offset_error: Matrix
    slope_error: Matrix
    bias_error: Floats
    curve_marks: Floats
    """The positions of a few values, by which a fingerprint tells one curve from another."""
    curves: Mapping[int, Callable[[Floats], Floats]]
    """For a column with curved pieces, a function that is monotone on each of them."""

    def then(self, other: Layer) -> FirstLayer:
        """This layer and the next as one, where no ReLU stands between them."""
        offset = Layer(self.offset, self.bias, self.offset_error, self.bias_error).then(other)
        slope = Layer(self.slope, self.bias, self.slope_error, self.bias_error).then(other)
        return replace(
            self,
            offset=offset.weights,
            slope=slope.weights,
            bias=offset.bias,
            offset_error=offset.weight_error,
            slope_error=slope.weight_error,
            bias_error=offset.bias_error,
        )

    def locate(self, rows: Floats) -> tuple[Ints, Floats]:
        """The piece (or `NO_PIECE`) and the position of every cell of some coded rows."""
        rows = np.ascontiguousarray(rows)
        pieces = _pieces_of(self.first_piece, self.low, self.high, rows)
        positions = np.where(np.isnan(rows), 0.0, rows)
        for column, curve in self.curves.items():
            bent = (pieces[:, column] != NO_PIECE) & self.curved[pieces[:, column]]
            if bent.any():
                positions[bent, column] = curve(rows[bent, column])
        return pieces, positions

    @property
    def _sums(self) -> Callable[..., Floats]:
        return _sparse_sums if sparse.issparse(self.slope) else _sums

    def outputs(self, rows: Floats) -> Floats:
        return self._sums(self.bias, self.offset, self.slope, *self.locate(rows))

    def apply(self, rows: Floats) -> tuple[Floats, Floats]:
        """The outputs for coded rows, and their errors; NaN for a row that is in no piece."""
        (pieces, positions), sums = self.locate(rows), self._sums
        return (
            sums(self.bias, self.offset, self.slope, pieces, positions),
            sums(self.bias_error, self.offset_error, self.slope_error, pieces, np.abs(positions)),
        )


AnyLayer = TypeVar("AnyLayer", Layer, FirstLayer)


def shifted(layer: AnyLayer, by: Floats, error: float) -> AnyLayer:
    """A layer of either kind with `by` added to its outputs, and `error` to their errors."""
    added = error + rounding(np.float64, 2) * np.abs(by)
    return replace(layer, bias=layer.bias + by, bias_error=layer.bias_error + added)


def _sparse_sums(
    bias: Floats, offset: Matrix, slope: Matrix, pieces: Ints, positions: Floats
) -> Floats:
    chosen, placed = np.zeros((2, slope.shape[0], len(pieces)))
    cells = pieces, np.arange(len(pieces))[:, None]
    chosen[cells], placed[cells] = 1.0, positions
    sums = (offset.T @ chosen + slope.T @ placed).T + bias
    return np.where((pieces == NO_PIECE).any(axis=1)[:, None], np.nan, sums)


@kernel
def _pieces_of(first_piece: Ints, low: Floats, high: Floats, rows: Floats) -> Ints:
    pieces = np.empty(rows.shape, dtype=np.int64)
    for row in range(rows.shape[0]):
        for column in range(rows.shape[1]):
            start, stop = first_piece[column], first_piece[column + 1]
            pieces[row, column] = _piece_of(low, high, start, stop, rows[row, column])
    return pieces


@inlined
def _piece_of(low: Floats, high: Floats, start: int, stop: int, value: float) -> int:
    if start == stop:
        return NO_PIECE
    last = stop - 1
    if np.isnan(value):
        return last if np.isnan(low[last]) else NO_PIECE
    piece = first_at_least(high, start, last, value)
    return piece if low[piece] <= value <= high[piece] else NO_PIECE


@kernel
def _sums(bias: Floats, offset: Floats, slope: Floats, pieces: Ints, positions: Floats) -> Floats:
    sums = np.empty((len(pieces), len(bias)))
    for row in range(len(pieces)):
        for unit in range(len(bias)):
            sums[row, unit] = bias[unit]
        for column in range(pieces.shape[1]):
            piece, position = pieces[row, column], positions[row, column]
            if piece == NO_PIECE:
                for unit in range(len(bias)):
                    sums[row, unit] = np.nan
                break
            for unit in range(len(bias)):
                sums[row, unit] += offset[piece, unit] + slope[piece, unit] * position
    return sums
