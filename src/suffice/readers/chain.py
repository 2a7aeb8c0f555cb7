"""Gathers a sequence of operations, as PyTorch and ONNX list them, into a network's layers."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from suffice.errors import InputError, option
from suffice.models.form import BlackBox
from suffice.models.layers import Layer, rounding
from suffice.models.network import Network, Output
from suffice.readers.folding import LINK_STEPS, network_of
from suffice.readers.interface import UnreadableError
from suffice.readers.transforms import ColumnTransform
from suffice.runtime.arrays import Floats


class Chain:
    """Affine steps with no ReLU between them merge; a link, then clamps, may come last."""

    def __init__(self, transforms: Sequence[ColumnTransform], dtype: Any) -> None:
        self.dtype = dtype
        self.width = len(transforms)
        self._transforms = transforms
        self._layers: list[Layer] = []
        self._open = False
        """Whether the last layer still awaits its ReLU."""
        self._link: str | None = None
        self._clamps: list[tuple[float, float]] = []

    def affine(self, layer: Layer) -> None:
        self._refuse_after_link()
        if len(layer.weights) != self.width:
            raise UnreadableError(f"a layer takes {len(layer.weights)} inputs, not {self.width}")
        self._layers.append(self._layers.pop().then(layer) if self._open else layer)
        self._open, self.width = True, len(layer.bias)

    def rescale(self, scale: ArrayLike, shift: ArrayLike) -> None:
        """Each value times its `scale`, plus its `shift`."""
        require_row(scale, self.width)
        require_row(shift, self.width)
        self.affine(Layer.of(np.eye(self.width) * np.ravel(scale), shift, self.dtype))

    def combine(self, operation: str, left: Floats | None, right: Floats | None) -> None:
        """Does "add", "sub", "mul" or "div" with a constant. None stands for the values."""
        constant = right if left is None else left
        assert constant is not None
        if operation == "add":
            self.rescale(1.0, constant)
        elif operation == "mul":
            self.rescale(constant, 0.0)
        elif operation == "sub":
            self.rescale(*((1.0, -constant) if left is None else (-1.0, constant)))
        elif left is None and constant.all():
            self.rescale(1 / constant, 0.0)
        else:
            raise UnreadableError("it divides by zero or by a value that varies")

    def normalise(self, mean: Floats, variance: Floats, scale: ArrayLike, shift: ArrayLike) -> None:
        """Batch normalisation, by the statistics that training left."""
        self.rescale(1.0, -mean)
        self.rescale(1 / np.sqrt(variance), 0.0)
        self.rescale(scale, shift)

    def relu(self) -> None:
        self._refuse_after_link()
        if not self._layers:
            self.rescale(1.0, 0.0)
        self._open = False

    def leaky_relu(self, slopes: ArrayLike) -> None:
        """As `relu(x) - slope * relu(-x)`, in twice the units."""
        require_row(slopes, self.width)
        same = np.eye(self.width)
        both = np.hstack([same, -same])
        # The library does not take this step, so it rounds nothing in it.
        self.affine(Layer(both, np.zeros(2 * len(same)), 0 * both, np.zeros(2 * len(same))))
        self.relu()
        self.affine(Layer.of(np.vstack([same, -same * np.ravel(slopes)]), 0.0, self.dtype))

    def exp(self) -> None:
        if self.width != 1:
            raise UnreadableError("it applies an exponential to several values")
        self._end_in("exponential")

    def sigmoid(self) -> None:
        if self.width != 1:
            raise UnreadableError("it applies a sigmoid to several values")
        self._end_in("sigmoid")

    def softmax(self) -> None:
        if self.width == 1:
            raise UnreadableError("it applies a softmax to one value")
        self._end_in("softmax")

    def clamp(self, low: float, high: float) -> None:
        """Becomes ReLUs, unless it only caps a single output, after its link or around zero."""
        low, high = float(self.dtype(low)), float(self.dtype(high))
        if self.width == 1 and (self._link or self._clamps or low < 0 < high):
            self._clamps.append((low, high))
            return
        for sign, end in ((1.0, low), (-1.0, high)):
            if sign * end != -math.inf:
                self.rescale(sign, -sign * end)
                self.relu()
                self.rescale(sign, end)

    @property
    def mirrored(self) -> bool:
        """Whether it ends in two scores, of which one is minus the other."""
        if self.width != 2 or not self._open:
            return False
        last = self._layers[-1]
        return not last.weights.sum(axis=1).any() and not last.bias.sum()

    def network(self, black_box: BlackBox, logistic_scale: float | None = None) -> Network:
        """If the model gives the probabilities of two classes, the second one's is
        `expit(logistic_scale * margin)`."""
        if not self._open:
            self._layers.append(Layer.of(np.eye(self.width), 0.0, self.dtype))
        output = self._output(logistic_scale)
        return network_of(self._layers, self._transforms, black_box, self.dtype, output=output)

    def _output(self, scale: float | None) -> Output | None:
        error = rounding(self.dtype, LINK_STEPS)
        if scale is not None and self.width <= 2:
            return Output(partial(_logistic, scale), error, least=1.0)
        if self.width != 1:
            return None
        ends = {"sigmoid": Output(expit, error, least=1.0), "exponential": Output(np.exp, error)}
        link = ends.get(self._link or "", Output(np.asarray))
        clamped = partial(_clamped, link.function, self._clamps)
        if not clamped(-np.ones(1)) < clamped(np.ones(1)):  # That tells `Cutoffs` its direction.
            raise UnreadableError("it clamps its output far from where its score is zero")
        return link._replace(function=clamped)

    def _end_in(self, link: str) -> None:
        self._refuse_after_link()
        self._link = link

    def _refuse_after_link(self) -> None:
        if self._link is not None or self._clamps:
            raise UnreadableError(f"it has a {self._link or 'clamp'} before its last step")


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


def require_row(constant: ArrayLike, width: int) -> None:
    """Refuse a constant that would be broadcast otherwise than the same for every row."""
    if np.size(constant) != 1 and (np.size(constant), np.shape(constant)[-1]) != (width, width):
        raise UnreadableError("it combines a layer with a constant of another shape")
