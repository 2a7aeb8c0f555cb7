"""The checker's one bound on a ReLU network: a weighted sum of units, substituted backwards.

Each ReLU is replaced by a line above or below it (CROWN; Zhang et al., 2018). Where a certificate
gives a multiplier `m` for a unit `z`, whose output has the weight `w`, the Lagrangian dual is used:
`w * relu(z)` is at most `m * z`, plus the most that their difference can be between the bounds of
`z`. That is true for any `m`, and covers both the tuned slopes and the split constraints of
beta-CROWN (Wang et al., 2021).

The library's rounding adds some *noise* to each unit, which counts by the unit's absolute weight.
So all bounds hold for the values that the library computes. Many boxes are bounded at once.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, issparse

from suffice.models.layers import Matrix, dense
from suffice.models.network import OVERFLOW, Network
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.threads import blocks

_OWN_ROUNDING = 1e-11
"""Of the magnitudes that are added up: far more than the arithmetic here can lose."""
_CELLS_AT_ONCE = 200_000


class Relaxed(NamedTuple):
    """(boxes, units). From `low` to `high`, `below * z <= relu(z) <= above * z + lift`."""

    low: Floats
    high: Floats
    below: Floats
    above: Floats
    lift: Floats

    @classmethod
    def of(cls, low: Floats, high: Floats, bypass: Bools | None) -> "Relaxed":
        on, off = np.maximum(high, 0), np.maximum(-low, 0)
        if bypass is not None:
            on, off = np.where(bypass, 1.0, on), np.where(bypass, 0.0, off)
        above = on / np.maximum(on + off, np.finfo(np.float64).tiny)
        return cls(low, high, (on > off).astype(np.float64), above, above * off)

    def taking(self, boxes: Bools) -> "Relaxed":
        return Relaxed(*(part[boxes] for part in self))


class Inputs(NamedTuple):
    """What the features add to the first layer, in each of some boxes."""

    low: Floats
    high: Floats
    most: Callable[[Floats], Floats]
    """The most that they add to weighted sums of its units: one for each box and sum."""


class Substituted(NamedTuple):
    """Each sum is at most `constant + noise`, plus `weights` times what the features add."""

    constant: Floats
    noise: Floats
    weights: Floats
    outputs: list[Floats]
    """The weights that the outputs of each hidden layer had on the way, last layer first."""


class Crown:
    """Bounds within one region, whose inputs are `whole`."""

    def __init__(
        self, network: Network, whole: Inputs, size: Floats, error: Floats, deadline: Deadline
    ) -> None:
        """What the features add to the first layer is at most `size`, and is off by `error`."""
        first, self._network, self._deadline = network.first, network, deadline
        self._noise = [first.bias_error + error + _OWN_ROUNDING * (np.abs(first.bias) + size)]
        self._signed = [(abs(x.weights) + x.weights) / 2 for x in network.layers]
        self._transposed = [
            x.weights.T.tocsr() if issparse(x.weights) else x.weights.T for x in network.layers
        ]
        self.root = self.hidden(whole)
        self.overflows = not all((noise < OVERFLOW).all() for noise in self._noise)

    def hidden(
        self, inputs: Inputs, known: Sequence[Floats] = (), settled: int = 0
    ) -> list[Relaxed]:
        """The lines around the ReLUs of each layer, within any low and high ends that are `known`.

        In the first `settled` layers, no more is done than that to tighten them.
        """
        hidden: list[Relaxed] = []
        bias, noise = self._network.first.bias, self._noise[0]
        low, high = bias + inputs.low - noise, bias + inputs.high + noise
        for depth, layer in enumerate(self._network.layers):
            if known:
                low, high = np.maximum(low, known[depth][0]), np.minimum(high, known[depth][1])
            if depth >= max(settled, 1):
                self._tighten(inputs, hidden, low, high, layer.bypass)
            hidden.append(Relaxed.of(low, high, layer.bypass))
            least, most = layer.activated(low), layer.activated(high)
            if len(self._noise) == len(hidden):  # The whole region comes first.
                size = np.abs(layer.bias) + np.maximum(-low, high)[0] @ abs(layer.weights)
                rounded = np.maximum(-least, most)[0] @ layer.weight_error + layer.bias_error
                self._noise.append(rounded + _OWN_ROUNDING * size)
            spread = (most - least) @ self._signed[depth] + self._noise[depth + 1]
            low = layer.bias + most @ layer.weights - spread
            high = layer.bias + least @ layer.weights + spread
        return hidden

    def substituted(
        self, hidden: Sequence[Relaxed], weights: Matrix, multipliers: Sequence[Floats] = ()
    ) -> Substituted:
        """For weighted sums of the layer after `hidden`. `multipliers` are by layer."""
        constant = noise = np.zeros((1, 1))
        outputs = []
        for depth in reversed(range(len(hidden))):
            layer = self._network.layers[depth]
            low, high, below, above, lift = (part[:, None] for part in hidden[depth])
            constant = constant + weights @ layer.bias
            noise = noise + abs(weights) @ self._noise[depth + 1]
            outputs.append(after := times(weights, self._transposed[depth]))
            if multipliers:
                weights, corners = multipliers[depth], np.array([low, np.clip(0, low, high), high])
                gaps = after * layer.activated(corners) - weights * corners
                constant = constant + gaps.max(axis=0).sum(axis=-1)
            else:
                rising = np.maximum(after, 0)
                weights = rising * above + (after - rising) * below
                constant = constant + np.einsum("...u,...u", rising, lift)
        constant = constant + weights @ self._network.first.bias
        return Substituted(constant, noise + np.abs(weights) @ self._noise[0], weights, outputs)

    def _tighten(
        self, inputs: Inputs, hidden: list[Relaxed], low: Floats, high: Floats, bypass: Bools | None
    ) -> None:
        """In place, the bounds of those units of the next layer that intervals leave unstable."""
        unstable = ((low < 0) & (high > 0)).any(axis=0)
        units = np.flatnonzero(unstable if bypass is None else unstable & ~bypass)
        size = 1 + _CELLS_AT_ONCE // max(each.low.size for each in hidden)
        for block in blocks(len(units), size):
            self._deadline.check()
            each = np.equal.outer(some := units[block], np.arange(low.shape[1])).astype(np.float64)
            sides = np.vstack([each, -each])
            if issparse(self._network.layers[len(hidden) - 1].weights):
                sides = csr_array(sides)
            constant, noise, weights, _ = self.substituted(hidden, sides)
            most, minus_least = np.hsplit(constant + noise + inputs.most(weights), 2)
            low[:, some] = np.maximum(low[:, some], -minus_least)
            high[:, some] = np.minimum(high[:, some], most)


def times(stack: Matrix, matrix: Matrix) -> Floats:
    """`stack @ matrix` as one product, which is far quicker than one for each box."""
    product = dense(stack.reshape(-1, stack.shape[-1]) @ matrix)
    return np.asarray(product.reshape(*stack.shape[:-1], matrix.shape[1]))
