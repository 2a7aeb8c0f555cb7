"""The Shapley values of the mean score of one row, on the scale that its notice names."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.special import logit

from suffice.checker.failures import UncheckedError
from suffice.checker.grid import Support
from suffice.checker.probabilities.experiments import Experiment
from suffice.checker.shapley import trees
from suffice.checker.shapley.games import Values, along_orders, over_all_sets
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.context.scores import scorer
from suffice.distributions.marginal import FittedMarginal
from suffice.models.composite import Composite, Curve, Raw, Score, Weighted, ends_of, steps_of
from suffice.models.form import Sums
from suffice.models.network import Network
from suffice.models.trees import Trees
from suffice.runtime.arrays import Bools, Floats

_PROBES, _SEED = 512, 0x5EED
_MISFIT = 1e-4
"""How far rounding can take the model's own scores off a sum, as a share of their size."""
_LAST_BITS = 100_000
"""A probability that is fewer of these from 1 has lost digits of its log-odds."""
_MOST_ROWS, _MOST_MATCHED = 500_000, 12
_DRAWS = 16
"""For each set, where every set takes a call of its own to redraw."""


class _Sum(NamedTuple):
    """The score as `weights @ raw scores + shift`."""

    weights: Floats
    shift: float


class MeanScore:
    def __init__(self, query: Query[Context], experiment: Experiment[Any], scale: str) -> None:
        assert query.row is not None
        assert query.prediction is not None
        self._query, self._context, self._experiment = query, query.context, experiment
        self._row, self._label, self._scale = query.row, query.prediction, scale
        self._form = experiment.instance.form.on_inputs
        context = query.context
        self.by_class = not (context.regressor or context.bands) and len(context.classes) > 2
        """Whether the score is that of the row's own class, and so rises towards the decision."""

    @cached_property
    def own(self) -> float:
        return float(self._scores(self._row[None])[0])

    @cached_property
    def size(self) -> float:
        """Of a typical score, for telling rounding from a difference."""
        return float(max(abs(self.own), np.abs(self._scores(self._probes)).mean()))

    def values(self, claimed: float) -> Values:
        """Exact if that is affordable; else sampled, more finely than the `claimed` error."""
        features, deadline = self._context.features, self._query.deadline
        fitted, form = self._experiment.fitted, self._experiment.instance.form
        rows = fitted.background if type(fitted) is FittedMarginal else None
        supports = self._experiment.supports()
        if (pool := self._experiment.pool()) is not None:
            return self._among_matches(*pool, claimed)
        if rows is None and supports is None:
            return along_orders(self._chains, len(features), claimed, deadline)
        if self._sum is not None and isinstance(form, Trees):
            terms = form, self._sum.weights, features
            if supports is not None:
                found = trees.against_supports(*terms, supports, deadline)
            else:
                found = trees.against_rows(*terms, self._row, cast(Floats, rows), deadline)
            return found._replace(origin=found.origin + self._sum.shift)
        if self._sum is not None and isinstance(form, Network) and not form.layers:
            return self._of_terms(form, self._sum.weights, supports or self._as_supports(rows))
        count = len(rows) if rows is not None else math.prod(len(s.values) for s in supports or ())
        if count << len(features) <= _MOST_ROWS:
            return self._enumerated(*self._points(rows, supports))
        return along_orders(self._chains, len(features), claimed, deadline)

    def _of_terms(self, form: Network, weights: Floats, supports: Sequence[Support]) -> Values:
        """In a linear model, a feature's value is its term less the mean of that term."""
        features, first = self._context.features, form.first
        rows = np.tile(self._row, (max(len(support.values) for support in supports), 1))
        masses = np.zeros(rows.shape)
        for columns, (points, shares) in zip(features.columns, supports, strict=True):
            rows[: len(points), columns], masses[: len(points), columns] = points, shares[:, None]
        pieces, positions = first.locate(np.vstack([self._row, rows]))
        terms = (first.offset @ weights)[pieces] + (first.slope @ weights)[pieces] * positions
        values = np.bincount(features.of_column, ((terms[0] - terms[1:]) * masses).sum(axis=0))
        return Values(values.astype(np.float64), self.own - float(values.sum()))

    def _among_matches(self, rows: Floats, apart: Bools, claimed: float) -> Values:
        """The value of a set is the mean score of the rows that match on it."""
        features, deadline = self._context.features, self._query.deadline
        scores, unlike = self._scores(rows), apart.T.astype(np.float32)

        def worth(sets: Bools, _: object = None) -> Floats:
            if sets.ndim > 2:
                return np.array(list(map(worth, sets)))
            deadline.check()
            matches = sets[:, features.of_column].astype(np.float32) @ unlike == 0
            return np.asarray(matches @ scores / matches.sum(axis=1))

        if len(features) <= _MOST_MATCHED:
            return over_all_sets(worth, len(features), deadline, len(rows) // 1000 + 1)
        return along_orders(worth, len(features), claimed, deadline)

    def _as_supports(self, rows: Any) -> list[Support]:
        shares = np.full(len(rows), 1 / len(rows))
        return [Support(rows[:, columns], shares) for columns in self._context.features.columns]

    def _points(self, rows: Any, supports: Sequence[Support] | None) -> tuple[Floats, Floats]:
        """The whole reference, as rows with their probabilities."""
        if supports is None:
            return rows, np.full(len(rows), 1 / len(rows))
        points = np.indices([len(support.values) for support in supports]).reshape(
            len(supports), -1
        )
        rows, shares = np.empty((points.shape[1], len(self._row))), np.ones(points.shape[1])
        for columns, support, at in zip(
            self._context.features.columns, supports, points, strict=True
        ):
            rows[:, columns], shares = support.values[at], shares * support.probabilities[at]
        return rows, shares

    def _enumerated(self, rows: Floats, shares: Floats) -> Values:
        features = self._context.features

        def worth(sets: Bools) -> Floats:
            spliced = np.where(sets[:, None, features.of_column], self._row, rows)
            return self._scores(spliced.reshape(-1, len(self._row))).reshape(len(sets), -1) @ shares

        return over_all_sets(worth, len(features), self._query.deadline, len(rows))

    def _chains(self, sets: Bools, rng: np.random.Generator) -> Floats:
        """The sets of one order share their luck, so that their differences are steady."""
        fitted, row = self._experiment.fitted, self._row
        if fitted.interventional is not None:
            others = fitted.redraw(np.tile(row, (len(sets), 1)), (), rng)
            rows = np.where(sets[:, :, fitted.features.of_column], row, others[:, None])
        else:
            copies, seeds = np.tile(row, (_DRAWS, 1)), rng.integers(2**62, size=len(sets))
            rows = np.array(
                [self._redrawn(copies, *each) for each in zip(sets, seeds, strict=True)]
            )
        scores = self._scores(rows.reshape(-1, len(row)))
        return np.asarray(scores.reshape(*sets.shape[:2], -1).mean(axis=2))

    def _redrawn(self, copies: Floats, sets: Bools, seed: int) -> list[Floats]:
        self._query.deadline.check()
        redraw = self._experiment.fitted.redraw
        kept = (np.flatnonzero(marks).tolist() for marks in sets)
        return [redraw(copies, each, np.random.default_rng(seed)) for each in kept]

    def _scores(self, rows: Floats) -> Floats:
        """By the form's sums where they are the score, since those do not saturate."""
        if self._beneath_links is not None:
            score, sign = self._beneath_links
            low, high = ends_of([score], self._context.schema.model_rows(rows))
            return sign * (low + high)[:, 0] / 2
        if self._sum is not None:
            return self._raw(rows) @ self._sum.weights + self._sum.shift
        scores = self._by_the_model(rows)[0]
        if not np.isfinite(scores).all():
            raise UncheckedError(f"The model's {self._scale} is not finite for some rows.")
        return scores

    def _by_the_model(self, rows: Floats) -> tuple[Floats, Bools]:
        """The scores from the model's own outputs, and which of them have kept their digits."""
        scale = self._scale
        if scale == "decision":
            same = self._experiment.instance.predict(rows) == self._label
            return same.astype(np.float64), np.ones(len(rows), dtype=np.bool_)
        outputs = self._outputs(rows)
        own = outputs[:, self._label if self.by_class else -1]
        with np.errstate(divide="ignore", invalid="ignore"):
            if scale == "pairwise log-odds":
                logs = np.log(outputs)
                own = logs[:, self._label] - np.delete(logs, self._label, axis=1).mean(axis=1)
                return own, outputs.min(axis=1) > np.finfo(np.float32).tiny
            if scale == "log-odds":
                precision = np.finfo(np.float32 if (own.astype("f4") == own).all() else np.float64)
                return logit(own), (own > precision.tiny) & (1 - own > _LAST_BITS * precision.eps)
            own = np.log(own) if scale == "log score" else own
        return own, np.isfinite(own)

    @cached_property
    def _outputs(self) -> Callable[[Floats], Floats]:
        return scorer(self._context.model, self._context.schema, "variance")

    def _raw(self, rows: Floats) -> Floats:
        form, inputs = self._form, self._context.schema.model_rows(rows)
        return (
            form.scores(inputs)[0]
            if isinstance(form, Network)
            else cast(Sums, form.sums).of(inputs)
        )

    @cached_property
    def _probes(self) -> Floats:
        """Rows of the reference, with from none to all of the explained row's values in them."""
        fitted, rng = self._experiment.fitted, np.random.default_rng(_SEED)
        others = fitted.redraw(np.tile(self._row, (_PROBES, 1)), (), rng)
        kept = rng.random((_PROBES, len(fitted.features))) < np.linspace(0, 1, _PROBES)[:, None]
        return np.where(kept[:, fitted.features.of_column], self._row, others)

    @cached_property
    def _sum(self) -> _Sum | None:
        """Found by least squares, so that it rests on no reading of the model's link."""
        if self._scale == "raw score" and self._beneath_links is None:
            return self._raw_score()
        if not isinstance(self._form, Trees | Network) or self._scale == "decision":
            return None
        scores, sound = self._by_the_model(self._probes)
        raw, scores = self._raw(self._probes)[sound], scores[sound]
        if len(scores) < 2 * raw.shape[1] + 8:
            return None
        weights = np.linalg.lstsq(raw - raw.mean(axis=0), scores - scores.mean(), rcond=1e-6)[0]
        shift = float((scores - raw @ weights).mean())
        misfit = np.abs(raw @ weights + shift - scores).max()
        return _Sum(weights, shift) if misfit <= _MISFIT * np.abs(scores).max() else None

    @cached_property
    def _beneath_links(self) -> tuple[Score, float] | None:
        """The raw score of a composite that is cut: a sum of its members, and whether that rises
        with the class. None if the score is no monotone function of one such sum."""
        form = self._form
        if self._scale != "raw score" or not isinstance(form, Composite) or form.cuts is None:
            return None
        score, sign = form.scores[0], 1.0 if form.rising else -1.0
        while not all(isinstance(step, Raw | Weighted) for step in steps_of([score])):
            if len(score.parts) > 1:
                return None
            falls = (
                score.weights[0] < 0
                if isinstance(score, Weighted)
                else not cast(Curve, score).rises
            )
            score, sign = score.parts[0], -sign if falls else sign
        return score, sign

    def _raw_score(self) -> _Sum:
        """The last class's sum less the first's; among more, its own less the mean of the rest."""
        form = self._form
        if isinstance(form, Trees | Composite):
            across, divisor = cast(Floats, form.sums.margin), form.sums.divisor
        elif isinstance(form, Network):
            classes, each = form.bands or range(form.n_classes), np.eye(form.n_classes)
            across, divisor = each[classes[-1]] - each[classes[0]], 1.0
        else:
            raise UncheckedError("The raw score of this form of model cannot be computed again.")
        if self.by_class:
            own = np.eye(len(across))[self._label]
            across = own - (1 - own) / (len(own) - 1)
        return _Sum(across / divisor, 0.0)
