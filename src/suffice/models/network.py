"""The network form: a linear classifier or a ReLU network, over the user's own columns."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from suffice.models.form import BlackBox, Form, Sums, margin_across
from suffice.models.layers import FirstLayer, Layer, rounding, shifted
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.threads import blocks, map_threads
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.valueset import ValueSet

UNSURE = -1
OVERFLOW = 1e30
"""Beyond this error, a library's float32 sums may have overflowed, and no bound holds."""

_BELOW_ZERO = float(np.finfo(np.float32).tiny)
"""An empty band scores minus this. One other band always scores zero, so it never wins."""
_PRODUCTS_PER_CALL = 20_000_000
_ROWS_PER_CALL = 4096
_UNITS_PER_CALL = 1_000_000


class Link(NamedTuple):
    """The second of two classes has probability `expit(scale * margin)`, to within `error`."""

    scale: float
    error: float


class Output(NamedTuple):
    """The one number that a model gives, as a strictly monotone `function` of its margin.

    The library's own result is within `error * max(abs(result), least)` of it.
    """

    function: Callable[[Floats], Floats]
    error: float = 0.0
    least: float = 0.0
    """1 for a probability."""


@dataclass(frozen=True, eq=False)
class Network(Form):
    """`scores = first(row)`; then, for each of `layers`, `scores = layer(relu(scores))`,
    but for the units that the layer lets bypass the ReLU.

    There is a score for each class, two classes included, and the highest wins. Every layer bounds
    its own rounding. Where those bounds leave the winner in doubt, the model itself is asked, so
    the form needs no rule for ties.
    """

    first: FirstLayer
    layers: tuple[Layer, ...]
    """Empty for a linear model."""
    link: Link | None
    black_box: BlackBox
    accepted: Mapping[int, ValueSet]
    output: Output | None = None
    """For a regressor, or a network with one output. Its margin is the second of two scores."""
    network_at: Callable[[Floats], Network] | None = None
    """For `Bands`, the network with other cuts on the model's score."""
    bands: range | None = None
    """If the classes are bands of one margin, those that the margin can reach."""
    additive: bool = False
    partial: bool = False
    known_as: Network | None = None
    """What a fingerprint digests: this network without the error allowed for stray scores."""
    tried: Mapping[int, Floats] = field(default_factory=dict)
    content_dtype = "<f4"
    """The last bits of folded weights can differ from one machine to the next."""

    @property
    def name(self) -> str:
        return "network" if self.layers else "linear"

    @property
    def separable(self) -> bool:
        return self.additive and not self.layers

    @property
    def n_classes(self) -> int:
        return len((self.layers[-1] if self.layers else self.first).bias)

    @property
    def content(self) -> list[Any]:
        if self.known_as is not None:
            return self.known_as.content
        f, link = self.first, self.link
        return [
            _arrays(f.first_piece, f.low, f.high, f.curved, f.offset, f.slope, f.bias),
            _arrays(f.offset_error, f.slope_error, f.bias_error, f.curve_marks),
            [_arrays(*x.parts, x.bypass) for x in self.layers],
            link and [link.scale, link.error],
        ]

    @cached_property
    def tested(self) -> Bools:
        """Which columns have some weight."""
        first = self.first
        weighted = np.append(0, ((abs(first.offset) + abs(first.slope)).sum(axis=1) > 0).cumsum())
        return np.diff(weighted[first.first_piece]) > 0

    @property
    def description(self) -> str:
        return f"A {'network' if self.layers else 'linear model'}, read exactly"

    def tells_apart(self, rows: Floats, rounded: Floats) -> bool:
        return not self.is_single

    @property
    def is_single(self) -> bool:
        """Whether it may work in float32, whatever it is given."""
        slack = self.first.slope_error - abs(self.first.slope) * np.finfo(np.float32).eps
        return not (slack < 0).sum()

    def scores(self, rows: Floats) -> tuple[Floats, Floats]:
        """The scores of coded rows, and how far the library's own can be from each."""
        with np.errstate(over="ignore", invalid="ignore"):
            scores, errors = self.first.apply(rows)
            for layer in self.layers:
                # A unit that is off whatever the rounding passes on no error.
                passed = np.clip(scores + errors, 0, errors)
                passed = passed if layer.bypass is None else np.where(layer.bypass, errors, passed)
                errors = np.where(errors < OVERFLOW, passed, np.nan)
                scores, errors = layer.apply(layer.activated(scores), errors)
        return scores, np.where(errors < OVERFLOW, errors, np.nan)

    def plain_scores(self, rows: Floats) -> Floats:
        """As `scores`, without their errors, for any number of rows."""
        found = np.empty((len(rows), self.n_classes))
        with np.errstate(over="ignore", invalid="ignore"):
            for block in blocks(len(rows), self._rows_per_call):
                scores = self.first.outputs(rows[block])
                for layer in self.layers:
                    scores = layer.activated(scores) @ layer.weights + layer.bias
                found[block] = scores
        return found

    @cached_property
    def _rows_per_call(self) -> int:
        widths = [len(self.first.low), len(self.first.bias), *(len(x.bias) for x in self.layers)]
        return _UNITS_PER_CALL // max(widths) + 1

    @property
    def is_convolutional(self) -> bool:
        return any(map(sparse.issparse, (self.first.slope, *(x.weights for x in self.layers))))

    @property
    def sums(self) -> Sums | None:
        if self.layers:
            return None
        margin = margin_across(self.bands or range(self.n_classes), self.n_classes)
        return Sums(self.plain_scores, 1, self.n_classes, margin)

    def contest(self, classes: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Two sets of classes, "rivals" and "others", whose scores need to be compared.

        A row is in one of `classes` exactly if some rival outscores all the others. Among bands,
        comparing neighbours is enough.
        """
        possible, wanted = self.bands or range(self.n_classes), set(classes)
        rivals = tuple(c for c in possible if c in wanted)
        others = tuple(c for c in possible if c not in wanted)
        if self.bands and len(others) == 1:
            return tuple(c for c in rivals if abs(c - others[0]) == 1), others
        if self.bands and len(rivals) == 1:
            return rivals, tuple(c for c in others if abs(c - rivals[0]) == 1)
        return rivals, others

    def sure_classes(self, rows: Floats) -> Ints:
        """The class of each coded row, or `UNSURE` where rounding could change it."""
        if len(rows) > self._rows_per_call:
            parts = blocks(len(rows), self._rows_per_call)
            return np.concatenate([self.sure_classes(rows[part]) for part in parts])
        scores, errors = self.scores(rows)
        best, each = scores.argmax(axis=1), np.arange(len(rows))
        least = scores[each, best] - errors[each, best]
        beaten = (scores + errors < least[:, None]).sum(axis=1)
        return np.where(beaten == self.n_classes - 1, best, UNSURE)

    def predict(self, rows: Floats, n_threads: int = 1) -> Ints:
        labels = np.empty(len(rows), dtype=np.int64)
        if self.is_convolutional:  # Its library is quicker, and in a deep one few rows are sure.
            for block in blocks(len(rows), 8 * self._rows_per_call):
                labels[block] = self.black_box.predict(rows[block])
            return labels

        def fill(block: slice) -> None:
            labels[block] = self.sure_classes(rows[block])

        products = rows.shape[1] * len(self.first.bias) + sum(x.weights.size for x in self.layers)
        size = min(_ROWS_PER_CALL, _PRODUCTS_PER_CALL // products + 1)
        map_threads(fill, blocks(len(rows), size), n_threads)
        unsure = labels == UNSURE
        if unsure.any():
            labels[unsure] = self.black_box.predict(rows[unsure])
        return labels

    def recut(self, cuts: Floats, black_box: BlackBox) -> Form:
        assert self.network_at is not None
        return replace(self.network_at(cuts), black_box=black_box, tried=self.tried)

    def with_cuts(self, cuts: Floats, errors: Floats, rising: bool) -> Network:
        """For two scores: a class for each band of their margin, whose ends may be off by `errors`.

        Each band scores `margin - cut` more than the one below, so it is highest where it holds.
        Beyond a cut at `FLOAT32_MAX`, of either sign, bands are empty.
        """
        first, last = int((cuts <= -FLOAT32_MAX).sum()), int((cuts < FLOAT32_MAX).sum())
        lines = np.tile([[0.0], [-_BELOW_ZERO], [0.0]], len(cuts) + 1)
        lines[:, first : last + 1] = _band_lines(cuts[first:last], errors[first:last])
        steps, bias, bias_error = lines if rising else lines[:, ::-1]
        lowest = first if rising else len(cuts) - last
        weights = np.array([-steps, steps])
        bands = Layer(weights, bias, rounding(np.float64, 2) * np.abs(weights), bias_error)
        plain = replace(
            self, link=None, output=None, bands=range(lowest, lowest + last - first + 1)
        )
        if self.layers:
            return replace(plain, layers=(*self.layers[:-1], self.layers[-1].then(bands)))
        return replace(plain, first=self.first.then(bands))

    def cut_at_margin(self, cut: float, error: float = 0.0) -> Network:
        """For two classes: the second wins where its score leads by more than `cut`."""
        by = np.array([0.0, -cut])
        if not self.layers:
            return replace(self, first=shifted(self.first, by, error), link=None)
        last = shifted(self.layers[-1], by, error)
        return replace(self, layers=(*self.layers[:-1], last), link=None)

    def cut_at_probability(self, cut: float) -> Network | None:
        """For two classes: the second wins where its probability is above `cut`.

        None if the probability is not logistic, or `cut` is within rounding of 0 or 1.
        """
        if self.link is None or not self.link.error < cut < 1 - self.link.error:
            return None
        scale, error = self.link
        below, above = (math.log(p / (1 - p)) / scale for p in (cut - error, cut + error))
        return self.cut_at_margin((below + above) / 2, above - below)


def _arrays(*parts: Any) -> list[Any]:
    """For a fingerprint, with a sparse matrix as its shape and its entries in order."""
    present = [x for x in parts if x is not None]
    return [[*x.shape, *sparse.find(x)] if sparse.issparse(x) else x for x in present]


def _band_lines(cuts: Floats, errors: Floats) -> Floats:
    """For each band's score: its slope in the margin, its bias, and the error of that bias.

    Errors add up away from the band that scores zero, so that is the one nearest to zero.
    """
    ends = np.maximum(np.abs(cuts[:-1]), np.abs(cuts[1:]))
    zero = int(ends.argmin()) + 1 if len(ends) else 0
    errors = errors + rounding(np.float64, len(cuts) + 2) * np.abs(cuts)

    def outwards(below: Floats, above: Floats) -> Floats:
        return np.concatenate([below[:zero][::-1].cumsum()[::-1], [0.0], above[zero:].cumsum()])

    steps = np.arange(len(cuts) + 1.0) - zero
    return np.array([steps, outwards(cuts, -cuts), outwards(errors, errors)])
