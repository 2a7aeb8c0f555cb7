"""The terms of a question of monotonicity: a column, a score, and the way that it should go."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic

import numpy as np
from scipy.special import softmax

from suffice.context.query import C_co, Query
from suffice.context.scores import scorer
from suffice.errors import InputError, listed, option
from suffice.readers.nesting import unbanded
from suffice.readers.registry import interface_of
from suffice.runtime.arrays import Bools, Floats

_ROWS_COMPARED = 256
_AGREEMENT = 1e-5
_SINGLE_ROUNDING, _DOUBLE_ROUNDING = 2.0**-21, 2.0**-46
"""A few last bits, in which a score can vary with the order of a sum or the size of a batch."""


@dataclass(frozen=True, eq=False)
class Trend(Generic[C_co]):
    query: Query[C_co]
    feature: Any
    named_class: Any
    increasing: bool

    @cached_property
    def column(self) -> int:
        features = self.query.context.features
        (unit,) = features.indices([self.feature])
        position, *others = features.columns[unit]
        column = self.query.schema.columns[position]
        if others or not column.ordered:
            what = "is a group of columns" if others else "holds categories with no order"
            raise InputError(
                f"{features.names[unit]!r} {what}, so it cannot be raised. Name a column of "
                "numbers, or give its categories an order."
            )
        return position

    @property
    def of(self) -> Any:
        """The class whose probability is the score, if it is one."""
        context = self.query.context
        if context.bands is not None:
            return context.bands.of
        return None if self._label is None else context.classes.labels[self._label]

    def scores(self, rows: Floats) -> Floats:
        """The model's own. One that gives only labels scores 1 for the class, and else 0."""
        context = self.query.context
        if self._label is None:
            return context.scores(rows)
        if interface_of(context.model).score is None or not context.classes.declared:
            return np.asarray(context.black_box.predict(rows) == self._label, dtype=np.float64)
        scores = scorer(context.model, context.schema, "variance")(rows)
        if scores.shape[1] == 1:
            return scores[:, 0] if self._label else 1 - scores[:, 0]
        return scores[:, self._label]

    def is_violation(self, lower: Floats, higher: Floats) -> Bools:
        """For the scores at a lower and at a higher value of the column."""
        return lower > higher if self.increasing else lower < higher

    def beyond_rounding(self, greater: Floats, less: Floats) -> Bools:
        """Whether one score exceeds another by more than a few last bits of the two."""
        return np.asarray(greater - less > self.rounding * np.maximum(abs(greater), abs(less)))

    @cached_property
    def rounding(self) -> float:
        """As a share of a score, in the precision in which the model gives it."""
        context = self.query.context
        if (score := interface_of(unbanded(context.model)).score) is None:
            return 0.0
        dtype = np.asarray(score(context.schema.decode_for_model(context.data[:1]))).dtype
        return _SINGLE_ROUNDING if dtype == np.float32 else _DOUBLE_ROUNDING

    @property
    def is_source(self) -> bool:
        """Whether a derived column moves with it."""
        derivation, width = self.query.schema.derivation, len(self.query.schema.columns)
        derived = range(width, width + len(derivation.derived)) if derivation else ()
        return derivation is not None and any(
            self.column in derivation.sources(d, width) for d in derived
        )

    @cached_property
    def margins(self) -> Floats | None:
        """Lines of weights for the form's own scores. If no such sum ever falls, the trend holds.

        None if the form's scores are not known to set the model's.
        """
        context = self.query.context
        if self.is_source or (sums := context.form.on_inputs.sums) is None:
            return None
        rows = context.data[:: len(context.data) // _ROWS_COMPARED + 1]
        own, raw = self.scores(rows), sums.of(context.schema.model_rows(rows))
        # Bands, or two classes, have a single margin.
        if sums.margin is not None and (self._label is None or sums.n_classes == 2):
            margin = -sums.margin if self._label == 0 else sums.margin
            weights = margin[None] if _rises(raw @ margin, own) else None
        else:
            weights = self._class_margins(raw / sums.divisor, own)
        return None if weights is None else weights * (1 if self.increasing else -1)

    def _class_margins(self, sums: Floats, own: Floats) -> Floats | None:
        """A forest's probability is a sum by itself. A softmax rises if its class gains on all."""
        label, each = self._label, np.eye(sums.shape[1])
        if label is None or label >= len(each):
            return None
        if np.allclose(own, sums[:, label], atol=_AGREEMENT):
            return each[[label]]
        if np.allclose(own, softmax(sums, axis=1)[:, label], atol=_AGREEMENT):
            return np.asarray(each[label] - np.delete(each, label, axis=0))
        return None

    @cached_property
    def _label(self) -> int | None:
        """None if the model has one score."""
        context, of = self.query.context, self.named_class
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
                "should be monotone in " + option("of") + "."
            )
        return label


def _rises(margins: Floats, scores: Floats) -> bool:
    ordered = scores[np.lexsort((-scores, margins))]
    return bool(np.allclose(ordered, np.maximum.accumulate(ordered), rtol=_AGREEMENT, atol=0))
