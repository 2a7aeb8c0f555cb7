"""Gathers a sequence of operations, as PyTorch and ONNX list them, into a network's layers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from suffice.models.form import BlackBox
from suffice.models.layers import Layer
from suffice.models.network import Network
from suffice.readers.folding import network_of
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

    def sigmoid(self) -> None:
        if self.width != 1:
            raise UnreadableError("it applies a sigmoid to several values")
        self._end_in("sigmoid")

    def softmax(self) -> None:
        if self.width == 1:
            raise UnreadableError("it applies a softmax to one value")
        self._end_in("softmax")

    def clamp(self, low: float, high: float) -> None:
        if self.width != 1:
            raise UnreadableError("it clamps several values")
        self._clamps += [(low, high), (float(self.dtype(low)), float(self.dtype(high)))]

    def network(self, black_box: BlackBox, level: float | None = None) -> Network:
        """A lone output means class 1 above `level`: by default 0, or a half after a sigmoid."""
        usual = 0.5 if self._link == "sigmoid" else 0.0
        level = usual if level is None else level
        if not all(low <= level < high for low, high in self._clamps):
            raise UnreadableError(f"it clamps its output to one side of {level}")
        if not self._open:
            self._layers.append(Layer.of(np.eye(self.width), 0.0, self.dtype))
        build = partial(network_of, self._layers, self._transforms, black_box, self.dtype)
        if level == usual:
            return build()
        if self._link is None:
            return build().cut_at_margin(level)
        moved = build(logistic_scale=1.0).cut_at_probability(level)
        if moved is None:
            raise UnreadableError(f"its sigmoid is cut at {level}, not clearly between 0 and 1")
        return moved

    def _end_in(self, link: str) -> None:
        self._refuse_after_link()
        self._link = link

    def _refuse_after_link(self) -> None:
        if self._link is not None or self._clamps:
            raise UnreadableError(f"it has a {self._link or 'clamp'} before its last step")


def require_row(constant: ArrayLike, width: int) -> None:
    """Refuse a constant that would be broadcast otherwise than the same for every row."""
    if np.size(constant) != 1 and (np.size(constant), np.shape(constant)[-1]) != (width, width):
        raise UnreadableError("it combines a layer with a constant of another shape")
