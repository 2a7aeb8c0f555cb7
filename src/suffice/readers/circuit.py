"""Levels a graph of affine maps and ReLUs into the chain of layers that a `Network` is.

A *tensor* is an array that tells where each of its values is kept, for a batch of one row, so to
rearrange a tensor is to rearrange that array. Each value is an affine function of the *units* of
one level. Those of level 0 are the inputs, and a ReLU makes units of the next level. Where values
of different levels meet, as in a residual sum, the earlier ones bypass the ReLUs in between.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from suffice.errors import InputError, option
from suffice.models.form import BlackBox
from suffice.models.layers import Layer, Matrix, rounding
from suffice.models.network import Network, Output
from suffice.readers.ensemble import Inputs
from suffice.readers.folding import LINK_STEPS, network_of
from suffice.readers.interface import UnreadableError
from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Floats

Tensor: TypeAlias = NDArray[np.void]
MOST_UNITS, MOST_CONNECTIONS = 100_000, 5_000_000
"""In a convolutional network, where a weight counts once for each place that it is applied at."""

PLACE = np.dtype([("level", "i2"), ("is_unit", "?"), ("ends", "i1"), ("column", "i4")])
"""An element of a tensor; `ends` counts the links and clamps applied to it. It is as wide as an
int64, so that PyTorch can hold it too."""
_MOSTLY_FULL, _TINY = 0.25, 1e-30
_SAMPLED = 61
"""The size of a product of matrices is estimated from one in so many of its columns."""
_GROSS = 0.01
"""No rounding moves the scores of a convolutional network by this share of the largest."""


def varies(operand: Any) -> bool:
    """Whether it is a tensor that depends on the row, and not a constant."""
    return isinstance(operand, np.ndarray) and operand.dtype == PLACE


def row_shape(inputs: Inputs) -> tuple[int, ...]:
    """The shape in which the model is handed each row."""
    is_image = isinstance(inputs.sample, np.ndarray) and inputs.sample.ndim > 2
    return inputs.sample.shape[1:] if is_image else (len(inputs.transforms),)


@dataclass
class _Level:
    bypass: list[bool] = field(default_factory=list)
    """For each unit, whether it skips the ReLU."""
    makers: list[Layer] = field(default_factory=list)
    """What its units are before the ReLU, in terms of the level below."""
    values: list[Layer] = field(default_factory=list)
    """Its values in terms of its units, side by side."""
    carried: dict[int, Any] = field(default_factory=dict)
    """By their columns, the places of the values that were carried to the next level."""
    signs: Any = None
    """Of the zeros in the last layer that was made from its values."""


class Circuit:
    """Affine steps with no ReLU between them merge; a link, then clamps, may come last."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.longest_sum = 0
        """The most terms in any sum so far."""
        self._transforms: list[ColumnTransform] = []
        self._levels = [_Level()]
        self._connections = 0
        self._link: str | None = None
        self._clamps: list[tuple[float, float]] = []
        self._last: Tensor | None = None
        """What the link and the clamps give, which must be the output."""

    def inputs(self, transforms: Sequence[ColumnTransform]) -> Tensor:
        self._transforms += transforms
        return self._units(0, len(transforms), bypass=True)

    def connect(self, count: int) -> None:
        """Counts the connections of a convolution or a pool, before they take any memory."""
        self._connections += count
        _require_size(self._connections)

    def affine(
        self, x: Tensor, weights: Matrix, bias: Any = 0.0, extra_steps: int = 0, signs: Any = 1.0
    ) -> Tensor:
        """`x.ravel() @ weights + bias`, as the library computes it.

        Fingerprints tell 0.0 from -0.0, which a sparse matrix does not. The zeros of a layer that
        merges with no other get `signs`, each row of which stands for an equal share of the rows.
        """
        self._levels[x["level"].max()].signs = np.atleast_2d(signs)
        weights = sparse.csr_array(weights)
        self.longest_sum = max(self.longest_sum, int(np.bincount(weights.indices).max(initial=0)))
        return self._mapped(x, Layer.of(weights, bias, self.dtype, extra_steps))

    def exact(self, x: Tensor, weights: Matrix) -> Tensor:
        """A step that the library does not take, so that it rounds nothing in it."""
        return self._mapped(x, _exact(weights))

    def relu(self, x: Tensor) -> Tensor:
        self._refuse_after_link()
        level = int(x["level"].max())
        if x["is_unit"].all() and x["level"].all():
            return x
        if x["is_unit"].all() and not level:
            x = self.affine(x, sparse.eye_array(x.size)).reshape(x.shape)
        return self._raised(x, level, bypass=False).reshape(x.shape)

    def end_in(self, link: str, x: Tensor) -> Tensor:
        self._refuse_after_link()
        self._link = link
        return self._ended(x)

    def capped(self, x: Tensor, low: float, high: float) -> Tensor | None:
        """Takes on a clamp that only caps a single output, after its link or around zero."""
        if x.size != 1 or not (self._last is not None or low < 0 < high):
            return None
        self._refuse_after_link(unless=x)
        self._clamps.append((low, high))
        return self._ended(x)

    def mirrored(self, x: Tensor) -> bool:
        """Whether it is two scores, of which one is minus the other."""
        last = self._layer_of(x, int(x["level"].max()))
        return x.size == 2 and not last.weights.sum(axis=1).any() and not last.bias.sum()

    def network(self, x: Tensor, black_box: BlackBox, logistic_scale: float | None) -> Network:
        """The network that gives `x`. If the model gives the probabilities of two classes, the
        second one's is `expit(logistic_scale * margin)`."""
        if not varies(x):
            raise UnreadableError("its output is not one tensor that depends on the row")
        self._refuse_after_link(unless=x)
        depth = int(x["level"].max())
        last = self._layer_of(x, depth)
        if x["is_unit"].all():
            last = last.then(Layer.of(sparse.eye_array(x.size, format="csr"), 0.0, self.dtype))
        parts = [*(level.makers for level in self._levels[1 : depth + 1]), [last]]
        layers = [self._finished(k, each, k == depth) for k, each in enumerate(parts)]
        output = self._output(x.size, logistic_scale)
        return network_of(layers, self._transforms, black_box, self.dtype, output=output)

    def check(self, network: Network, rows: Floats, own: Floats) -> None:
        """Compares the network with the model's `own` outputs. A misread step may change few
        classes, but it changes every score."""
        scores, errors = network.scores(rows)
        if self._connections:  # The bound grows with depth until it would let anything pass.
            errors = np.fmin(errors, _GROSS * np.abs(scores).max() + rounding(self.dtype, 64))
        with np.errstate(all="ignore"):
            if own.shape[1] == 1 and (output := network.output):
                low, high = (output.function(scores[:, 1:] + k * errors[:, 1:]) for k in (-1, 1))
                slack = output.error * np.maximum(np.abs(own), output.least) + _TINY
                wrong = (own < low - slack) | (own > high + slack)
            else:
                if self._link and (own > 0).any():  # A softmax, and not its logarithm.
                    own = np.log(np.where(own > _TINY, own, np.nan))
                # A softmax shifts all scores of a row alike, so some shift must fit them all.
                errors = errors + rounding(self.dtype, LINK_STEPS + own.shape[1]) * (1 + abs(own))
                ends = own - scores - errors, own - scores + errors
                wrong = np.fmax.reduce(ends[0], axis=1) > np.fmin.reduce(ends[1], axis=1)
        if wrong.any():
            raise UnreadableError("what was read differs from its own scores on the data")

    def _mapped(self, x: Tensor, layer: Layer) -> Tensor:
        self._refuse_after_link()
        if layer.weights.shape[0] != x.size:
            raise UnreadableError(f"a layer takes {layer.weights.shape[0]} inputs, not {x.size}")
        level = int(x["level"].max())
        before = self._layer_of(x, level)
        if self._connections:
            count, some = len(layer.bias), layer.weights[:, ::_SAMPLED]
            _require_size((before.weights @ some).nnz * count // some.shape[1], count)
        return self._kept(level, before.then(layer), is_unit=False)

    def _layer_of(self, x: Tensor, level: int) -> Layer:
        """The values of a tensor in terms of the units of `level`."""
        x = x.flatten()
        for below in range(int(x["level"].min()), level):
            here, carried = x["level"] == below, self._levels[below].carried
            new = np.unique(x[here & ~np.isin(x["column"], list(carried))])
            if len(new):
                raised = self._raised(new, below, bypass=True)
                carried.update(zip(new["column"].tolist(), raised.tolist(), strict=True))
            x[here] = [carried[column] for column in x["column"][here].tolist()]
        values = self._levels[level].values
        owners = np.repeat(np.arange(len(values)), [len(each.bias) for each in values])
        used = np.unique(owners[x["column"]])
        whole = _side_by_side([values[k] for k in used], len(self._levels[level].bypass))
        columns = np.isin(owners, used).cumsum()[x["column"]] - 1
        return Layer(*(part[..., columns] for part in whole.parts))

    def _raised(self, x: Tensor, level: int, bypass: bool) -> Tensor:
        """Units of the next level."""
        maker = self._layer_of(x, level)
        if level + 1 == len(self._levels):
            self._levels.append(_Level())
        self._levels[level + 1].makers.append(maker)
        if self._connections:
            makers = [y.weights for each in self._levels for y in each.makers]
            _require_size(sum(y.nnz for y in makers), sum(y.shape[1] for y in makers))
        units = self._units(level + 1, x.size, bypass)
        units["is_unit"] = not bypass
        return units

    def _units(self, level: int, count: int, bypass: bool) -> Tensor:
        units = self._levels[level].bypass
        same = _exact(sparse.eye_array(len(units) + count, count, k=-len(units)))
        units += [bypass] * count
        return self._kept(level, same, is_unit=True)

    def _kept(self, level: int, layer: Layer, is_unit: bool) -> Tensor:
        values = self._levels[level].values
        x = np.zeros(len(layer.bias), PLACE)
        x["level"], x["is_unit"] = level, is_unit
        x["column"] = sum(len(each.bias) for each in values) + np.arange(len(x))
        values.append(layer)
        return x

    def _finished(self, level: int, parts: list[Layer], is_last: bool) -> Layer:
        """Only the hidden layers of convolutional networks stay sparse."""
        bypass = np.array(self._levels[level].bypass)
        layer = _side_by_side(parts, len(bypass))
        weights, errors = layer.weights, layer.weight_error
        is_full = weights.nnz > _MOSTLY_FULL * math.prod(weights.shape)
        if not self._connections or is_full or is_last:
            weights, signs = weights.toarray(), self._levels[level].signs
            if level and len(self._levels[level].values) == 2 and signs is not None:
                with suppress(ValueError):  # Only some of its units or values are used.
                    signs = np.repeat(signs, len(weights) // len(signs), axis=0)
                    weights = np.where(weights == 0, np.copysign(0.0, signs), weights)
            layer = replace(layer, weights=weights, weight_error=errors.toarray())
        return replace(layer, bypass=bypass if level and bypass.any() else None)

    def _output(self, width: int, scale: float | None) -> Output | None:
        error = rounding(self.dtype, LINK_STEPS)
        if scale is not None and width <= 2:
            return Output(partial(_logistic, scale), error, least=1.0)
        if width != 1:
            return None
        ends = {"sigmoid": Output(expit, error, least=1.0), "exponential": Output(np.exp, error)}
        link = ends.get(self._link or "", Output(np.asarray))
        clamped = partial(_clamped, link.function, self._clamps)
        if not clamped(-np.ones(1)) < clamped(np.ones(1)):  # That tells `Cutoffs` its direction.
            raise UnreadableError("it clamps its output far from where its score is zero")
        return link._replace(function=clamped)

    def _ended(self, x: Tensor) -> Tensor:
        self._last = x.copy()
        self._last["ends"] += 1
        return self._last

    def _refuse_after_link(self, unless: Tensor | None = None) -> None:
        if self._last is not None and (unless is None or unless.tobytes() != self._last.tobytes()):
            raise UnreadableError(f"it has a {self._link or 'clamp'} before its last step")


def _exact(weights: Matrix) -> Layer:
    zeros = np.zeros(weights.shape[1])
    return Layer(sparse.csr_array(weights), zeros, sparse.csr_array(weights.shape), zeros)


def _side_by_side(layers: list[Layer], n_units: int) -> Layer:
    """One layer with the outputs of all. Each has no weights for the units made after it."""
    for layer in layers:
        for matrix in (layer.weights, layer.weight_error):
            matrix.resize(n_units, len(layer.bias))
    parts = zip(*(layer.parts for layer in layers), strict=True)
    return Layer(*(sparse.hstack(x, "csr") if x[0].ndim == 2 else np.hstack(x) for x in parts))


def _require_size(connections: int, units: int = 0) -> None:
    if connections > MOST_CONNECTIONS or units > MOST_UNITS:
        raise InputError(
            f"The network has more than {MOST_UNITS:,} units or {MOST_CONNECTIONS:,} connections "
            "between them, which is the most that suffice reads. Explain a smaller one, or pass a "
            "function that gives this one's labels and ask with " + option("delta") + "."
        )


def _logistic(scale: float, margins: Floats) -> Floats:
    return np.asarray(expit(scale * margins))


def _clamped(
    link: Callable[[Floats], Floats], clamps: list[tuple[float, float]], margins: Floats
) -> Floats:
    values = link(margins)
    for low, high in clamps:
        values = np.clip(values, low, high)
    return values


def uncertain_labels(what: str) -> InputError:
    return InputError(
        f"{what} gives one number a row, which may be a logit, a probability or a regression. "
        "State above which level the class is 1, as in suffice.Bands(model, [0.5]), or ask how "
        "its number stays near, with " + option("within") + "."
    )
