"""Turns a bound on a network's probability, among many classes, into a question about classes.

The odds against a class are the sum of `exp(lead)` over the leads of the others. Chords lie above
`exp` and tangents below it, and either is a sum of ReLUs. So one more layer bounds the odds.
"""

import math
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from suffice.models.form import BlackBox
from suffice.models.layers import Layer
from suffice.models.network import UNSURE, Network
from suffice.runtime.arrays import Floats, Ints

_COARSE = np.array([-18, -9, -6, -4, -3, -2, -1.5, -1, -0.5, 0, 0.5])
"""Knots, less the logarithm of the limit on the odds. Past the last, one term alone exceeds it."""
_FINE = np.array([-256, -64, -16, -4, 0, 4, 16, 64, 256])
"""Around each lead that has to be exact, in thousandths."""


def beyond(network: Network, leads: Floats, cut: float, above: bool, rows: Floats) -> Network:
    """A row whose probability is above the cut has class 1 in it; or, unless `above`, one below
    the cut has class 0.

    `leads` weigh the scores. Near `rows`, hardly any other row has that class.
    """
    shift, sources, bends, gains = math.log(1 / cut - 1), [], [], []
    seen = np.round(1000 * (network.plain_scores(rows) @ leads.T - shift))
    for lead, near in zip(leads, seen.T, strict=True):
        knots = np.union1d(_COARSE, np.clip(np.add.outer(near, _FINE) / 1000, *_COARSE[[0, -1]]))
        heights = np.exp(knots)
        if above:
            bend = np.append(knots[0] - 1, np.diff(heights * (knots - 1)) / np.diff(heights))
        slopes = heights if above else np.diff(heights) / np.diff(knots)
        bends.append(bend if above else knots[:-1])
        gains.append(np.diff(slopes, prepend=0.0))
        sources += [lead] * len(slopes)
    hinges = Layer.of(np.transpose(sources), -shift - np.concatenate(bends), np.float64)
    floor = 0.0 if above else len(leads) * math.exp(_COARSE[0])
    odds = Layer.of(np.outer(np.concatenate(gains), [1, 0]), [floor, 1], np.float64)
    relaxed = replace(network, layers=(*network.layers[:-1], network.layers[-1].then(hinges), odds))
    return replace(relaxed, black_box=cast(BlackBox, _Ties(relaxed, int(above))))


class _Ties(NamedTuple):
    """A row that rounding leaves in doubt may be beyond the cut, unless the model refuses it."""

    network: Network
    label: int

    def predict(self, rows: Floats) -> Ints:
        self.network.black_box.predict(rows)  # Raises for such a row.
        labels = self.network.sure_classes(rows)
        return np.where(labels == UNSURE, self.label, labels)
