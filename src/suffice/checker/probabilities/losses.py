"""Under a loss on the score, the share of its spread that is left when some features are kept.

The spread is a variance or a KL divergence of the model's own scores. That share takes the place of
the probability of a change.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.special import kl_div, ndtri

from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.grid import ProductGrid, Support
from suffice.checker.instance import Members, of_features
from suffice.checker.methods import methods_for
from suffice.checker.probabilities.experiments import Experiment, experiment_on
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.distributions.binning import row_numbers
from suffice.distributions.empirical import FittedEmpirical
from suffice.runtime.arrays import Floats
from suffice.schema.domain import MAX_ENUMERATED

_Spread: TypeAlias = Callable[[Members], float]

_ROUNDING = 1e-12
_CONSTANT = "The model's score does not vary, so no share of its spread is defined."


def experiment_for(query: Query[Context]) -> Experiment[Any]:
    """The experiment of the question's distribution and loss."""
    case = of_features(query)
    if case.probed:
        case = replace(case, form=query.context.black_box)
    flips = experiment_on(case, query.context.fitted)
    return flips if query.question.loss == "flip" else ScoreExperiment(flips, query)


class ScoreExperiment(Experiment[Any]):
    def __init__(self, flips: Experiment[Any], query: Query[Context]) -> None:
        super().__init__(flips.instance, flips.fitted)
        self.monotone, self.independent = flips.monotone, flips.independent
        self._flips, self._scorer = flips, query.scorer
        self._kl = query.question.loss == "kl"

    def active(self) -> Members:
        return self._flips.active()

    def exact_probability(self) -> _Spread | None:
        if (spread := self._exact_spread()) is None:
            if self._kl:
                raise UncheckedError("KL cannot be sampled, and the domain is too large to list.")
            return None
        if (whole := spread(frozenset())) <= 0:
            raise RefutedError(_CONSTANT)

        def share(kept: Members) -> float:
            found = spread(kept) / whole
            return 0.0 if found < _ROUNDING else 1.0 if found > 1 - _ROUNDING else found

        return share

    def moments(self, kept: Members, trials: int, rng: np.random.Generator) -> Floats:
        """With a and b the squared changes of the score when these features are kept and when
        none is: the sums of a, b, a², ab and b²."""
        sums = np.zeros(5)
        for block in self._blocks(trials):
            rows, seed = self.fitted.draw(block.stop - block.start, rng), rng.integers(2**62)
            before = self._scorer(rows)
            a, b = (
                np.square(self._scorer(self.fitted.redraw(rows, fixed, luck)) - before).sum(axis=1)
                for fixed in (kept, frozenset[int]())
                for luck in [np.random.default_rng(seed)]
            )
            sums += [a.sum(), b.sum(), a @ a, a @ b, b @ b]
        return sums

    def _exact_spread(self) -> _Spread | None:
        if type(self.fitted) is FittedEmpirical:
            return partial(self._among_rows, self._varying(self._scores(self.fitted.data)))
        if (supports := self._flips.supports()) is None:
            return None
        form = self.instance.form
        closed_form = methods_for(form).residual_variance
        if closed_form is not None and form.additive and not self._kl:
            spread = closed_form(self.instance, self.fitted, supports, self._scores, self.active())
            if spread is not None:
                return spread
        if math.prod(len(support.values) for support in supports) > MAX_ENUMERATED:
            return None
        return self._over_all_points(supports)

    def _among_rows(self, scores: Floats, kept: Members) -> float:
        groups = row_numbers(self.fitted.binned_data[:, self.fitted.features.columns_of(kept)])
        means = pd.DataFrame(scores).groupby(groups).transform("mean").to_numpy()
        return float(self._divergence(scores, means).mean())

    def _over_all_points(self, supports: Sequence[Support]) -> _Spread:
        grid = ProductGrid(self.fitted.features, [support.values for support in supports])
        numbers = grid.numbers.ravel()
        parts = [self._scorer(grid.rows(numbers[block])) for block in self._blocks(len(numbers))]
        scores = self._varying(np.concatenate(parts)).reshape(*grid.shape, -1)
        axes, mean = frozenset(grid.axes), partial(grid.mean, supports=supports)
        return lambda kept: mean(self._divergence(scores, mean(scores, axes - kept)), axes).sum()

    def _scores(self, rows: Floats) -> Floats:
        return np.concatenate([self._scorer(rows[block]) for block in self._blocks(len(rows))])

    def _divergence(self, scores: Floats, means: Floats) -> Floats:
        return np.asarray(kl_div(scores, means) if self._kl else (scores - means) ** 2)

    @staticmethod
    def _varying(scores: Floats) -> Floats:
        if (scores == scores[0]).all():
            raise RefutedError(_CONSTANT)
        return scores


def ratio_bounds(moments: Floats, risk: float) -> tuple[float, float]:
    """A delta-method interval for mean(a) / mean(b), widened for changes not yet sampled."""
    a, b, aa, ab, bb = moments.tolist()
    if not b:
        return 0.0, 1.0
    ratio, z = a / b, -float(ndtri(risk / 2))
    unseen = z**2 * max(bb / b, aa / a if a else 0.0)
    reach = (z * math.sqrt(max(0.0, aa - 2 * ratio * ab + ratio**2 * bb)) + unseen) / b
    return max(0.0, min(ratio, 1.0) - reach), min(1.0, ratio + reach)
