"""The score whose mean is taken: the model's own, on the scale on which the model adds up.

Two classes have the score of the second, and more classes that of the row's own. A form gives it
quickly as a margin. Comparing that with the model's own numbers tells what the margin is called.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from suffice.context.context import Context
from suffice.context.scores import scorer
from suffice.errors import InputError
from suffice.models.composite import Composite, Curve, Member, Raw, Score, Weighted
from suffice.models.form import Form, margin_across
from suffice.models.network import Network
from suffice.models.trees import Trees
from suffice.readers.cutoffs import Banded
from suffice.readers.registry import interface_of
from suffice.runtime.arrays import Floats, Ints

_ROWS_COMPARED = 256
_AGREEMENT = 1e-4
"""Relative to the size of the scores. Another link misses by far more."""
_SATURATED = 1e-3
"""A probability this near to 0 or 1 has too few digits left to tell its log-odds."""


class Margin(NamedTuple):
    """`bias`, plus the sums of each member times their weights."""

    members: Mapping[Member, Floats]
    bias: float = 0.0

    def times(self, factor: float, plus: float = 0.0) -> Margin:
        scaled = {member: factor * weights for member, weights in self.members.items()}
        return Margin(scaled, factor * self.bias + plus)

    def of(self, rows: Floats) -> Floats:
        total = np.full(len(rows), self.bias)
        for member, weights in self.members.items():
            sums = member.scores(rows) if isinstance(member, Trees) else member.apply(rows)[0]
            total += (sums * weights).sum(axis=1)
        return total


class ScoreScale:
    def __init__(self, context: Context) -> None:
        self._context, self._form = context, context.form.on_inputs
        self.banded = isinstance(context.model, Banded)
        self._rows = context.data[:: len(context.data) // _ROWS_COMPARED + 1]
        self.name, self.slope, self.offset = self._named()

    @property
    def by_class(self) -> bool:
        """Whether each class has a score of its own."""
        return self.name == "decision" or self._several

    def scored_class(self, labels: Ints) -> Ints:
        """For rows of these classes, what `of` takes as `label`."""
        return labels if self.by_class else np.ones_like(labels)

    def of(self, rows: Floats, label: int) -> Floats:
        """The score of coded rows."""
        if self.name == "decision":
            return np.asarray(self._context.predict(rows) == label, dtype=np.float64)
        if self._form.opaque:
            return self._context.own_scores(rows, np.full(len(rows), label))
        return self.slope * self._raw(rows, label) + self.offset

    def margin(self, label: int) -> Margin | None:
        """The score as a plain sum, if it is one, of the model's own columns."""
        plain = self._plain_sum(label)
        return None if plain is None else plain.times(self.slope, self.offset)

    def weights(self, label: int) -> Floats:
        """Of the form's raw scores. Among several classes: its own, less the mean of the others."""
        form, sums = self._form, self._form.sums
        if sums is None:
            assert isinstance(form, Network)
            size, divisor = form.n_classes, 1.0
            across = margin_across(form.bands or range(size), size)
        else:
            size, divisor, across = sums.n_classes, sums.divisor, sums.margin
        if self._several:
            return np.where(np.arange(size) == label, 1, -1 / (size - 1)) / divisor
        return np.zeros(size) if across is None else across / divisor

    @cached_property
    def _several(self) -> bool:
        return not self.banded and len(self._context.classes) > 2

    def _plain_sum(self, label: int) -> Margin | None:
        form = self._form
        if isinstance(form, Trees):
            return Margin({form: self.weights(label)})
        if isinstance(form, Network) and not form.layers:
            return Margin({form.first: self.weights(label)})
        if isinstance(form, Composite) and form.cuts is not None:
            return _inside_links(form.scores[0], 1.0 if form.rising else -1.0)
        if isinstance(form, Composite):
            return _as_margin(Weighted(form.scores, tuple(self.weights(label).tolist())))
        return None

    def _raw(self, rows: Floats, label: int) -> Floats:
        inputs = self._context.schema.model_rows(rows)
        if (plain := self._plain_sum(label)) is not None:
            return plain.of(inputs)
        return np.asarray((_raw_scores(self._form)(inputs) * self.weights(label)).sum(axis=1))

    def _named(self) -> tuple[str, float, float]:
        """Its name, and the slope and offset that take the form's raw score to it."""
        context, opaque = self._context, self._form.opaque
        interface = interface_of(context.model)
        is_probability = context.model.of is not None if self.banded else not interface.one_output
        plain = "probability" if is_probability else "score"
        scored = self.banded or (interface.score is not None and context.classes.declared)
        if opaque:
            return plain if scored else "decision", 1.0, 0.0
        with suppress(InputError), np.errstate(all="ignore"):  # A score may be infinite.
            if scored and (found := self._matching(plain)):
                return found
        return "raw score", 1.0, 0.0

    def _matching(self, plain: str) -> tuple[str, float, float] | None:
        """The first scale on which the model's own score is the raw one or, failing that, a
        rising line of it."""
        own = scorer(self._context.model, self._context.schema, "variance")(self._rows)
        raw = self._raw(self._rows, 1)
        score = own[:, 1 if self._several else -1]
        if self._several:
            logs = np.log(np.where(own > np.finfo(np.float32).tiny, own, np.nan))
            odds = logs[:, 1] - np.delete(logs, 1, axis=1).mean(axis=1)
        else:
            odds = logit(np.where(np.minimum(score, 1 - score) > _SATURATED, score, np.nan))
        of_odds = "pairwise log-odds" if self._several else "log-odds"
        scales = {plain: score, of_odds: odds, "log score": np.log(score)}
        for fitted in (False, True):
            for name, scaled in scales.items():
                x, y = raw[np.isfinite(scaled)], scaled[np.isfinite(scaled)]
                known_line = name == plain and self._form.additive
                if len(np.unique(x)) > (0 if not fitted else 1 if known_line else 2):
                    slope, offset = _line(x, y) if fitted else (1.0, 0.0)
                    size = np.ptp(y) if fitted else np.abs(y).max() + (name != plain)
                    if slope > 0 and np.abs(slope * x + offset - y).max() <= _AGREEMENT * size:
                        return name, slope, offset
        return None


def _line(x: Floats, y: Floats) -> tuple[float, float]:
    centred = x - x.mean()
    slope = float((centred * (y - y.mean())).sum() / (centred * centred).sum())
    return slope, float(y.mean() - slope * x.mean())


def _raw_scores(form: Form) -> Callable[[Floats], Floats]:
    if isinstance(form, Network):
        return form.plain_scores
    assert form.sums is not None
    return form.sums.of


def _inside_links(score: Score, sign: float) -> Margin | None:
    """The sum of which a score is a monotone function, turned to rise with `sign` times it."""
    if (margin := _as_margin(score)) is not None:
        return margin.times(sign)
    if isinstance(score, Curve):
        return _inside_links(score.inner, sign if score.rises else -sign)
    if isinstance(score, Weighted) and len(score.parts) == 1:
        return _inside_links(score.parts[0], sign * float(np.sign(score.weights[0])))
    return None


def _as_margin(score: Score) -> Margin | None:
    if isinstance(score, Raw):
        member = score.member
        size = len(member.vote.base if isinstance(member, Trees) else member.bias)
        return Margin({member: np.eye(size)[score.index]})
    if not isinstance(score, Weighted):
        return None
    members: dict[Member, Floats] = {}
    bias = score.bias
    for part, weight in zip(score.parts, score.weights, strict=True):
        if (margin := _as_margin(part)) is None:
            return None
        bias += weight * margin.bias
        for member, weights in margin.members.items():
            members[member] = members.get(member, 0.0) + weight * weights
    return Margin(members, bias)
