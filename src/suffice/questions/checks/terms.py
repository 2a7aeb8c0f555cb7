"""The terms of the checks: the scores that they measure, and the way that one should go."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic

import numpy as np
from scipy.special import expit, softmax

from suffice.context.context import Context
from suffice.context.query import C_co, Query
from suffice.errors import InputError
from suffice.questions.score import Score
from suffice.runtime.arrays import Bools, Floats

_ROWS_COMPARED = 256
_AGREEMENT = 1e-5


def scores_of(context: Context) -> list[Score]:
    """Those that a gap is about: one, each class's among more than two, or none for mere labels."""
    labels = context.classes.labels
    has_one = context.regressor or context.bands is not None or len(labels) == 2
    scores = [Score(context)] if has_one else [Score(context, label) for label in labels]
    return [score for score in scores if not score.is_label]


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

    @cached_property
    def score(self) -> Score:
        return Score(self.query.context, self.named_class)

    @property
    def of(self) -> Any:
        return self.score.of

    def is_violation(self, lower: Floats, higher: Floats) -> Bools:
        """For the scores at a lower and at a higher value of the column."""
        return lower > higher if self.increasing else lower < higher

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
        own, raw = self.score.of_rows(rows), sums.of(context.schema.model_rows(rows))
        # Bands, or two classes, have a single margin.
        if sums.margin is not None and (self.score.label is None or sums.n_classes == 2):
            margin = -sums.margin if self.score.label == 0 else sums.margin
            weights = margin[None] if _rises(raw @ margin, own) else None
        else:
            weights = self._class_margins(raw / sums.divisor, own)
        return None if weights is None else weights * (1 if self.increasing else -1)

    def _class_margins(self, sums: Floats, own: Floats) -> Floats | None:
        """A forest's probability is a sum by itself. A softmax rises if its class gains on all."""
        label, each = self.score.label, np.eye(sums.shape[1])
        if label is None or label >= len(each):
            return None
        if np.allclose(own, sums[:, label], atol=_AGREEMENT):
            return each[[label]]
        if np.allclose(own, softmax(sums, axis=1)[:, label], atol=_AGREEMENT):
            return np.asarray(each[label] - np.delete(each, label, axis=0))
        # One against the rest: its own probability must not fall, nor another's rise.
        for shares in (expit(sums), sums.clip(1e-300)):
            if np.allclose(own, shares[:, label] / shares.sum(axis=1), atol=_AGREEMENT):
                return np.diag(2 * each[label] - 1)
        return None


def _rises(margins: Floats, scores: Floats) -> bool:
    ordered = scores[np.lexsort((-scores, margins))]
    return bool(np.allclose(ordered, np.maximum.accumulate(ordered), rtol=_AGREEMENT, atol=0))
