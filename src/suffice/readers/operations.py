"""One rule for each operation of a network, whichever library names it.

A rule takes the circuit, then tensors and constants, and gives a tensor. It states the operation
as sparse matrices and ReLUs. A matrix is the forward map, and its transpose carries a linear bound
backwards, so no rule needs a bound of its own. Images are (1, channels, *sizes).

Rounding is bounded by the absolute values of all terms, in any order of summation. The bound thus
also holds for a runtime that folds a normalisation into the weights before it.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse

from suffice.readers.circuit import Circuit, Tensor, varies
from suffice.readers.interface import UnreadableError
from suffice.runtime.arrays import Floats, Ints

_PADDING, _BEYOND = -1, -2


def rescale(c: Circuit, x: Tensor, scale: Any, shift: Any = 0.0) -> Tensor:
    shape = np.broadcast_shapes(x.shape, np.shape(scale), np.shape(shift))
    if math.prod(shape) != x.size:
        raise UnreadableError("it combines a layer with a constant of another shape")
    scale, shift = (np.broadcast_to(y, shape).astype(np.float64).ravel() for y in (scale, shift))
    return c.affine(x, sparse.diags_array(scale), shift, signs=scale).reshape(shape)


def add(c: Circuit, a: Any, b: Any, *, sign: float = 1.0) -> Any:
    if not varies(a):
        return rescale(c, b, sign, a) if varies(b) else (a + b if sign > 0 else a - b)
    if not varies(b):
        return rescale(c, a, 1.0, sign * np.asarray(b, np.float64))
    if a.ndim != b.ndim:
        raise UnreadableError("it adds tensors in a way that mixes rows")
    both = np.stack(np.broadcast_arrays(a, b))
    weights = sparse.kron([[1.0], [sign]], sparse.eye_array(both[0].size))
    # A runtime may start the sum of a convolution from the other branch, instead of from zero.
    return c.affine(both, weights, extra_steps=c.longest_sum).reshape(both.shape[1:])


def subtract(c: Circuit, a: Any, b: Any) -> Any:
    return add(c, a, b, sign=-1.0)


def multiply(c: Circuit, a: Any, b: Any) -> Any:
    if varies(a) and varies(b):
        raise UnreadableError("it multiplies two values that vary")
    return rescale(c, a, b) if varies(a) else rescale(c, b, a) if varies(b) else a * b


def divide(c: Circuit, a: Any, b: Any) -> Any:
    if varies(b) or not np.all(b):
        raise UnreadableError("it divides by zero or by a value that varies")
    return rescale(c, a, 1 / np.asarray(b, np.float64)) if varies(a) else a / b


def linear(c: Circuit, x: Tensor, weights: Floats, bias: Any = None) -> Tensor:
    """Along the last axis. `weights` has a row for each input."""
    if not varies(x) or varies(weights) or weights.ndim > 2:
        raise UnreadableError("it multiplies matrices in an order that mixes rows")
    if x.shape[-1] != len(weights):
        raise UnreadableError(f"a layer takes {len(weights)} inputs, not {x.shape[-1]}")
    matrix = sparse.csr_array(np.reshape(weights, (len(weights), -1)).astype(np.float64))
    shape, repeats = x.shape[:-1] + weights.shape[1:], math.prod(x.shape[:-1])
    if varies(bias):
        return np.asarray(add(c, linear(c, x, weights), bias))
    if repeats > 1:
        c.connect(repeats * matrix.nnz)
        matrix = sparse.kron(sparse.eye_array(repeats), matrix, "csr")
    shift = np.broadcast_to(0.0 if bias is None else bias, shape)
    return c.affine(x, matrix, shift, signs=weights.reshape(len(weights), -1)).reshape(shape)


def normalise(
    c: Circuit, x: Tensor, mean: Floats, variance: Floats, scale: Any, shift: Any, epsilon: float
) -> Tensor:
    """Batch normalisation, by the statistics that training left."""
    x = rescale(c, x, 1.0, per_channel(-mean, x))
    x = rescale(c, x, per_channel(1 / np.sqrt(variance + epsilon), x))
    scale, shift = 1.0 if scale is None else scale, 0.0 if shift is None else shift
    return rescale(c, x, per_channel(scale, x), per_channel(shift, x))


def per_channel(constant: Any, x: Tensor) -> Floats:
    return np.reshape(constant, (-1, *[1] * (x.ndim - 2)))


class Window(NamedTuple):
    """How a convolution or a pool slides over an image. Each field has an entry for each axis."""

    sizes: Ints
    strides: Ints
    dilations: Ints
    before: Ints
    after: Ints
    """The padding on either side."""
    ceil: bool = False
    """Whether a last window may reach beyond the padding."""

    def over(self, c: Circuit, x: Tensor, uses: int) -> Ints:
        """Along the last axis, the positions in one channel that each window covers."""
        if x.ndim != len(self.sizes) + 2 or len(x) != 1:
            raise UnreadableError("it slides a window over a tensor that is not a batch of images")
        lengths, strides = np.array(x.shape[2:]), self.strides
        spans = (self.sizes - 1) * self.dilations + 1
        room = lengths + self.before + self.after - spans
        counts = room // strides + 1
        counts += self.ceil & (room % strides > 0) & (counts * strides < lengths + self.before)
        c.connect(int(counts.prod() * self.sizes.prod()) * uses)
        grid = np.arange(lengths.prod()).reshape(lengths)
        grid = np.pad(grid, np.c_[self.before, self.after], constant_values=_PADDING)
        grid = np.pad(grid, np.c_[0 * strides, strides], constant_values=_BEYOND)
        starts = (slice(0, n * step, step) for n, step in zip(counts, strides, strict=True))
        taps = (slice(None, None, step) for step in self.dilations)
        return sliding_window_view(grid, tuple(spans))[*starts, *taps].reshape(*counts, -1)


def convolve(
    c: Circuit, x: Tensor, window: Window, weights: Floats, bias: Any, groups: int
) -> Tensor:
    """`weights` is (channels out, channels in for each group, *window)."""
    if not varies(x) or varies(weights) or varies(bias):
        raise UnreadableError("the weights of a convolution depend on the row")
    places = window.over(c, x, math.prod(weights.shape[:2]))
    return _slid(c, x, places, weights.reshape(*weights.shape[:2], 1, -1), bias, groups)


def average_pool(c: Circuit, x: Tensor, window: Window, counts_padding: bool) -> Tensor:
    places = window.over(c, x, x.shape[1])
    counted = places >= (_PADDING if counts_padding else 0)
    shares = (counted / counted.sum(axis=-1, keepdims=True)).reshape(-1, places.shape[-1])
    return _slid(c, x, places, np.tile(shares, (x.shape[1], 1, 1, 1)), None, x.shape[1])


def _slid(c: Circuit, x: Tensor, places: Ints, weights: Floats, bias: Any, groups: int) -> Tensor:
    """`weights` is (channels out, channels in for each group, windows, taps)."""
    n_out, n_in = weights.shape[:2]
    if n_in * groups != x.shape[1]:
        raise UnreadableError(f"a convolution takes {n_in * groups} channels, not {x.shape[1]}")
    taps = places.reshape(-1, places.shape[-1])
    out, within, window, _ = np.ogrid[:n_out, :n_in, : len(taps), :1]
    rows = (out // (n_out // groups) * n_in + within) * x[0, 0].size + taps
    inside = np.broadcast_to(taps >= 0, rows.shape)
    values, *index = (
        np.broadcast_to(y, rows.shape)[inside] for y in (weights, rows, out * len(taps) + window)
    )
    shape = x.size, n_out * len(taps)
    matrix = sparse.csr_array((values, tuple(np.array(index, np.int32))), shape, np.float64)
    shift = 0.0 if bias is None else np.repeat(bias, len(taps))
    return c.affine(x, matrix, shift).reshape(1, n_out, *places.shape[:-1])


def max_pool(c: Circuit, x: Tensor, window: Window) -> Tensor:
    places = window.over(c, x, x.shape[1])
    places = np.where(places < 0, places.max(axis=-1, keepdims=True), places)
    return largest(c, x.reshape(1, x.shape[1], -1)[:, :, places], [-1])


def adaptive_pool(c: Circuit, x: Tensor, sizes: Sequence[int | None], rule: Any) -> Tensor:
    """To `sizes` along the last axes, each cut into stretches for `mean` or `largest`."""
    for axis, size in enumerate(sizes, x.ndim - len(sizes)):
        n = x.shape[axis]
        if size not in (None, n):
            ends = [(k * n // size, -(-(k + 1) * n // size)) for k in range(size)]
            x = np.concatenate([rule(c, x.take(range(*y), axis), [axis], True) for y in ends], axis)
    return x


def total(c: Circuit, x: Tensor, axes: Any, keep: bool = False, by_mean: bool = False) -> Tensor:
    terms, shape = _gathered(x, axes, keep)
    share = np.full((terms.shape[1], 1), 1 / terms.shape[1] if by_mean else 1.0)
    return c.affine(terms, sparse.kron(sparse.eye_array(len(terms)), share)).reshape(shape)


def mean(c: Circuit, x: Tensor, axes: Any, keep: bool = False) -> Tensor:
    return total(c, x, axes, keep, by_mean=True)


def largest(c: Circuit, x: Tensor, axes: Any, keep: bool = False) -> Tensor:
    """A knockout tournament, with `max(a, b) = a + relu(b - a)`."""
    c.connect(x.size)
    x, shape = _gathered(x, axes, keep)
    while half := x.shape[1] // 2:
        a, b, same = x[:, :half], x[:, half : 2 * half], sparse.eye_array(len(x) * half)
        leads = c.relu(c.exact(np.stack([a, b]), sparse.vstack([-same, same])))
        winners = c.exact(np.append(a, leads), sparse.vstack([same, same]))
        x = np.hstack([winners.reshape(a.shape), x[:, 2 * half :]])
    return x.reshape(shape)


def _gathered(x: Tensor, axes: Any, keep: bool) -> tuple[Tensor, list[int]]:
    """A row for each result of a reduction over `axes`, and the shape of those results."""
    axes = within_rows(x, range(x.ndim) if axes is None or not np.size(axes) else axes)
    shape = [1 if k in axes else n for k, n in enumerate(x.shape) if keep or k not in axes]
    return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(math.prod(shape), -1), shape


def leaky_relu(c: Circuit, x: Tensor, slopes: Any) -> Tensor:
    """As `relu(x) - slope * relu(-x)`, in twice the units."""
    same, slopes = sparse.eye_array(x.size), np.broadcast_to(slopes, x.shape).astype(np.float64)
    both = c.relu(c.exact(x, sparse.hstack([same, -same])))
    weights = sparse.vstack([same, sparse.diags_array(-slopes.ravel())])
    return c.affine(both, weights, signs=[np.ones(x.size), -slopes.ravel()]).reshape(x.shape)


def clamp(c: Circuit, x: Tensor, low: Any = None, high: Any = None) -> Tensor:
    if any(varies(end) or np.size(end) != 1 for end in (low, high)):
        raise UnreadableError("an end of its clamp is not a plain number")
    low = -math.inf if low is None else c.dtype(low).item()
    high = math.inf if high is None else c.dtype(high).item()
    if (capped := c.capped(x, low, high)) is not None:
        return capped
    for sign, end in ((1.0, low), (-1.0, high)):
        if sign * end != -math.inf:
            x = rescale(c, c.relu(rescale(c, x, sign, -sign * end)), sign, end)
    return x


def exp(c: Circuit, x: Tensor) -> Tensor:
    if x.size != 1:
        raise UnreadableError("it applies an exponential to several values")
    return c.end_in("exponential", x)


def sigmoid(c: Circuit, x: Tensor) -> Tensor:
    if x.size != 1:
        raise UnreadableError("it applies a sigmoid to several values")
    return c.end_in("sigmoid", x)


def softmax(c: Circuit, x: Tensor, axis: int) -> Tensor:
    if x.size == 1:
        raise UnreadableError("it applies a softmax to one value")
    if x.shape[axis] != x.size:
        raise UnreadableError("its softmax does not run over the classes")
    return c.end_in("softmax", x)


def pad(c: Circuit, x: Tensor, widths: Ints, mode: str, value: Any = None) -> Tensor:
    """`widths` has a pair for each axis, and `mode` is NumPy's. A negative width crops."""
    within_rows(x, np.flatnonzero(widths.any(axis=1)))
    x = x[*(slice(max(-a, 0), n + min(b, 0)) for (a, b), n in zip(widths, x.shape, strict=True))]
    grid, widths = np.arange(1, x.size + 1).reshape(x.shape), np.maximum(widths, 0)
    fill = rescale(c, x.ravel()[:1], 0.0, 0.0 if value is None else value)
    return np.append(fill, x)[np.pad(grid, widths, mode)]  # type: ignore[call-overload]


def concatenate(c: Circuit, parts: Sequence[Any], axis: int) -> Any:
    if len({varies(part) for part in parts}) > 1:
        raise UnreadableError("it joins a layer with a constant")
    return np.concatenate(parts, within_rows(parts[0], axis)[0])


def transpose(c: Circuit, x: Any, order: Sequence[int]) -> Any:
    within_rows(x, [axis for place, axis in enumerate(order) if axis % x.ndim != place])
    return x.transpose(order)


def within_rows(x: Any, axes: Any) -> list[int]:
    """The axes that an operation works along, counted from the first, which none of them is."""
    found = [int(axis) % x.ndim for axis in np.ravel(axes)]
    if varies(x) and 0 in found:
        raise UnreadableError("it has a step that mixes rows")
    return found
