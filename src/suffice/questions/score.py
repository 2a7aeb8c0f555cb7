"""The score that questions about amounts measure, for their solvers and their checkers alike."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from suffice.context.context import Context
from suffice.context.scores import scorer
from suffice.errors import InputError, listed, option
from suffice.models.form import Classes
from suffice.models.layers import dense
from suffice.models.network import Network
from suffice.models.scale import Scale
from suffice.models.trees import Trees
from suffice.models.vote import SOFTMAX
from suffice.readers.interface import UnreadableError
from suffice.readers.nesting import unbanded
from suffice.readers.registry import interface_of, read_link
from suffice.runtime.arrays import Floats

_ROWS_COMPARED = 256
_AGREEMENT = 1e-4
"""Relative to the greatest score. A link that is not the model's misses by far more."""
SINGLE_ROUNDING, _DOUBLE_ROUNDING = 2.0**-21, 2.0**-46
"""A few last bits, in which a score can vary with the order of a sum or the size of a batch."""


@dataclass(frozen=True, eq=False)
class Score:
    """What `Bands` cuts, a regressor's number, or the probability of the class `named`."""

    context: Context
    named: Any = None
    """By default, the second of two."""

    @classmethod
    def of_row(cls, context: Context, named: Any, prediction: int | None) -> Self:
        """Among more than two classes, the default is the row's own."""
        labels = context.classes.labels
        if named is None and prediction is not None and len(labels) != 2:
            named = None if context.regressor or context.bands else labels[prediction]
        return cls(context, named)

    @cached_property
    def label(self) -> int | None:
        """The index of the class. None if the model has one score."""
        context, of = self.context, self.named
        if context.regressor or context.bands is not None:
            cut = None if context.bands is None else context.bands.of
            if of is not None and (cut is None or str(of) != str(cut)):
                raise InputError("The model has only one score. Leave out " + option("of") + ".")
            return None
        labels = context.classes.labels
        if of is None and len(labels) == 2:
            return 1 if context.classes.declared else labels.index(max(labels))
        if of is None or (label := context.classes.find(of)) is None:
            raise InputError(
                f"The model has the classes {listed(labels)}. Name the one whose probability "
                "is the score in " + option("of") + "."
            )
        return label

    @property
    def of(self) -> Any:
        """The class whose probability is the score, if it is one."""
        label, bands = self.label, self.context.bands
        if label is None:
            return None if bands is None else bands.of
        return self.context.classes.labels[label]

    @property
    def is_label(self) -> bool:
        """Whether the model gives only labels. It then scores 1 for the class, and else 0."""
        if self.label is None:
            return False
        return not self.context.classes.declared or self._shared("rounding", self._rounding) == 0

    @property
    def measure(self) -> Literal["score", "prediction", "label"]:
        """What an answer calls it: a regressor's is its prediction."""
        return "label" if self.is_label else "prediction" if self.context.regressor else "score"

    @property
    def limits(self) -> tuple[float, float]:
        """What holds of the score of any model."""
        is_probability = self.of is not None and (self.is_label or not self._gives_one_number)
        return (0.0, 1.0) if is_probability else (-np.inf, np.inf)

    @property
    def rounding(self) -> float:
        """As a share of a score, in the precision in which the model works it out."""
        return float(self._shared("rounding", self._rounding))

    @property
    def scale(self) -> Scale | None:
        """None if it is not known how the score follows from the form."""
        scale: Scale | None = self._shared(("scale", self.label), self._scale)
        return scale

    def of_rows(self, rows: Floats) -> Floats:
        """The model's own numbers, for coded rows."""
        context, label = self.context, self.label
        if label is None:
            return context.scores(rows)
        if self.is_label:
            return np.asarray(context.black_box.predict(rows) == label, dtype=np.float64)
        scores = scorer(context.model, context.schema, "variance")(rows)
        if scores.shape[1] == 1:
            return scores[:, 0] if label else 1 - scores[:, 0]
        return scores[:, label]

    def of_sums(self, sums: Floats) -> Floats | None:
        """From the form's raw scores, with no call to the model; None if there is no `scale`."""
        return None if self.scale is None else self.scale.of_sums(sums)

    def quick(self, rows: Floats) -> Floats:
        """As `of_rows` up to rounding, from the form if it can tell."""
        if (scale := self.scale) is None:
            return self.of_rows(rows)
        return scale.of_sums(scale.sums(self.context.schema.model_rows(rows)))

    def beyond_rounding(self, greater: Floats, less: Floats) -> Any:
        """Whether one score exceeds another by more than a few last bits of the two."""
        return greater - less > self.rounding * np.maximum(abs(greater), abs(less))

    def _shared(self, key: Any, make: Callable[[], Any]) -> Any:
        known = self.context.known_of_score
        if key not in known:
            known[key] = make()
        return known[key]

    @property
    def _gives_one_number(self) -> bool:
        """As a network without a last sigmoid does, whose number is no probability."""
        return bool(
            self._shared("one", lambda: interface_of(unbanded(self.context.model)).one_output)
        )

    def _rounding(self) -> float:
        context, own = self.context, interface_of(unbanded(self.context.model))
        if own.score is None:
            return 0.0
        dtype = np.asarray(own.score(context.schema.decode_for_model(context.data[:1]))).dtype
        return SINGLE_ROUNDING if own.float32 or dtype == np.float32 else _DOUBLE_ROUNDING

    def _scale(self) -> Scale | None:
        """The first candidate that gives the model's own scores on rows of the data."""
        context = self.context
        if context.form.opaque or context.form.on_inputs.partial or self.is_label:
            return None
        rows = context.data[:: len(context.data) // _ROWS_COMPARED + 1]
        own, inputs = self.of_rows(rows), context.schema.model_rows(rows)
        for scale in self._candidates(inputs[:1]):
            found = scale.of_sums(scale.sums(inputs))
            if np.allclose(found, own, rtol=0, atol=_AGREEMENT * np.abs(own).max()):
                return scale
        return None

    def _candidates(self, row: Floats) -> Iterator[Scale]:
        form, label = self.context.form.on_inputs, self.label
        # A softmax has no link from one sum, and finding that out would read the model again.
        if isinstance(form, Network) or (isinstance(form, Trees) and form.vote.rule != SOFTMAX):
            with suppress(UnreadableError):
                yield self._read(form, row)
        sums: Callable[[Floats], Floats]
        if isinstance(form, Network):
            sums, divisor = form.plain_scores, 1.0
        elif form.sums is not None:
            sums, divisor = form.sums[:2]
        else:
            return
        each = np.eye(sums(row).shape[1])
        own = each[[label if label is not None and len(each) > 1 else 0]]
        if not isinstance(form, Trees | Network):  # Its raw scores are the model's own.
            yield Scale(sums, own, lambda margins: margins[:, 0])
            yield Scale(sums, -own, lambda margins: 1 + margins[:, 0])
        elif label is not None and len(each) > 1:
            leads = own - np.delete(each, label, axis=0)
            yield Scale(sums, leads, lambda x: 1 / (1 + np.exp(-x / divisor).sum(axis=1)))

    def _read(self, form: Trees | Network, row: Floats) -> Scale:
        """For a model with one score, or with one for each class that it merely averages."""
        context, model = self.context, unbanded(self.context.model)
        classes = Classes(interface_of(model).classes)
        column = None if self.of is None else classes.find(self.of)
        black_box = replace(context.black_box, schema=context.schema.of_model, classes=classes)
        link, uncut = read_link(model, black_box, context.model_data, column)
        if isinstance(form, Trees):
            each = np.eye(len(form.vote.base))
            weights = each[[(column or 0) if len(each) > 1 else 0]]
            scale = Scale(form.scores, weights, lambda margins: link(margins[:, 0]))
            return _rising(scale, form.score_bound)
        assert uncut is not None
        weights, factor, shift = _margin_within(form, uncut, row)
        scale = Scale(form.plain_scores, weights[None], lambda x: link((x[:, 0] - shift) / factor))
        return _rising(scale, 1.0, shift)


def _margin_within(form: Network, uncut: Network, row: Floats) -> tuple[Floats, float, float]:
    """Cuts shift and multiply a network's margin: `weights @ scores = factor * margin + shift`."""

    def last_layer(network: Network) -> Floats:
        first = network.first
        return (
            dense(network.layers[-1].weights)
            if network.layers
            else np.r_[first.offset, first.slope]
        )

    classes, each = form.bands or range(form.n_classes), np.eye(form.n_classes)
    weights, lead = each[classes[-1]] - each[classes[0]], np.array([-1.0, 1.0])
    direction = np.sum((last_layer(form) @ weights) * (last_layer(uncut) @ lead))
    if len(classes) < 2 or not direction:
        raise UnreadableError("its form has no margin")
    factor = float(np.sign(direction)) * (len(classes) - 1)
    shift = form.scores(row)[0] @ weights - factor * (uncut.scores(row)[0] @ lead)
    return weights, factor, float(shift[0])


def _rising(scale: Scale, reach: float, centre: float = 0.0) -> Scale:
    low, high = scale.of_margins(centre + np.array([[-reach], [reach]]))
    if low == high:  # It is flat there, as an isotonic calibration may be.
        low, high = scale.of_margins(np.array([[-1e30], [1e30]]))
    return scale if low <= high else Scale(scale.sums, -scale.weights, lambda x: scale.link(-x))
