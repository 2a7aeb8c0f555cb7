"""Gathers a sequence of operations, as PyTorch and ONNX list them, into a network's layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from suffice.models.form import BlackBox
from suffice.models.layers import Layer
from suffice.models.network import Network
from suffice.readers.feeds import Feed
from suffice.readers.folding import network_of
from suffice.readers.interface import UnreadableError
from suffice.runtime.arrays import Floats


class Chain:
    """Affine steps with no ReLU between them merge; a sigmoid or softmax may come last."""

    def __init__(self, feeds: Sequence[Feed], dtype: Any) -> None:
        self.dtype = dtype
        self.width = len(feeds)
        self._feeds = feeds
        self._layers: list[Layer] = []
        self._open = False
        """Whether the last layer still awaits its ReLU."""
        self._link: str | None = None

    def affine(self, layer: Layer) -> None:
        self._refuse_after_link()
        if len(layer.weights) != self.width:
            raise UnreadableError(f"a layer takes {len(layer.weights)} inputs, not {self.width}")
        self._layers.append(self._layers.pop().then(layer) if self._open else layer)
        self._open, self.width = True, len(layer.bias)

    def rescale(self, scale: ArrayLike, shift: ArrayLike) -> None:
        """Each value times its `scale`, plus its `shift`."""
        if not {np.size(scale), np.size(shift)} <= {1, self.width}:
            raise UnreadableError("it combines a layer with a constant of another shape")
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

    def network(self, black_box: BlackBox) -> Network:
        if not self._open:
            self._layers.append(Layer.of(np.eye(self.width), 0.0, self.dtype))
        return network_of(self._layers, self._feeds, black_box, self.dtype)

    def _end_in(self, link: str) -> None:
        self._refuse_after_link()
        self._link = link

    def _refuse_after_link(self) -> None:
        if self._link is not None:
            raise UnreadableError(f"it has a {self._link} before its last step")
