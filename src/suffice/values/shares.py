"""The exact share of a score's spread that is left once some features are known.

The spread is the mean divergence, squared or Kullback and Leibler's, of the score from its mean
given those features. Divided by the spread given none, it is a loss like the chance of a flip.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from scipy.special import kl_div

from suffice.errors import UnsupportedError
from suffice.runtime.arrays import Floats
from suffice.search import Subset
from suffice.search.valued.objective import NOISE
from suffice.values.empirical import GlobalEmpiricalLoss, WeightedRows
from suffice.values.loss import ExpectedLoss

Divergence: TypeAlias = Callable[[Floats, Floats], Floats]

DIVERGENCES: Mapping[str, Divergence] = {
    "variance": lambda scores, means: (scores - means) ** 2,
    "kl": kl_div,
}


def constant_score(where: str = "every row that the distribution draws") -> UnsupportedError:
    return UnsupportedError(
        f"The model's score is the same for {where}, so there is nothing for features to account "
        "for. Check the model, or pass data on which its score varies."
    )


class ExactShare(ExpectedLoss):
    """Subclasses make themselves ready for `spread` before they call this constructor."""

    def __init__(self, varies: bool) -> None:
        self._whole = self.spread(frozenset()) if varies else 0.0
        if self._whole <= 0:
            raise constant_score()

    @abstractmethod
    def spread(self, kept: Subset) -> float: ...

    def __call__(self, kept: Subset) -> float:
        share = self.spread(kept) / self._whole
        return 0.0 if share < NOISE else 1.0 if share > 1 - NOISE else share


class EmpiricalShare(ExactShare):
    """Each row's score against the mean of the rows that match it."""

    binned = True

    def __init__(self, rows: WeightedRows, scores: Floats, divergence: Divergence) -> None:
        self._rows, self._scores, self._divergence = rows, scores.T.copy(), divergence
        self._flips = GlobalEmpiricalLoss(rows)
        self.affordable = self._flips.affordable
        super().__init__(bool(np.ptp(scores, axis=0).any()))

    def spread(self, kept: Subset) -> float:
        groups = self._rows.keys(sorted(kept)).numbered().keys
        sizes = np.bincount(groups)
        means = np.array([np.bincount(groups, column) / sizes for column in self._scores])
        return float(self._divergence(self._scores, means[:, groups]).mean())

    def lone_share(self, kept: Subset) -> float:
        return self._flips.lone_share(kept)


class TableShare(ExactShare):
    """From the score at every combination of independent features' values, the last fastest."""

    def __init__(
        self, scores: Floats, marginals: Mapping[int, Floats], divergence: Divergence
    ) -> None:
        self._scores = scores.reshape(*map(len, marginals.values()), -1)
        self._marginals, self._divergence = marginals, divergence
        self.affordable = max(16, min(1024, 4_000_000 // scores.size))
        super().__init__(bool(np.ptp(scores, axis=0).any()))

    def spread(self, kept: Subset) -> float:
        means = self._scores
        for axis, (feature, chances) in enumerate(self._marginals.items()):
            if feature not in kept:
                means = np.expand_dims(np.tensordot(chances, means, (0, axis)), axis)
        spreads = self._divergence(self._scores, means)
        for chances in self._marginals.values():
            spreads = chances @ spreads.reshape(len(chances), -1)
        return float(spreads.sum())


class AdditiveShare(ExactShare):
    """For a sum of terms in independent features, whose variances add up."""

    affordable = 4096

    def __init__(self, terms: Sequence[tuple[Floats, Floats]]) -> None:
        """For each feature: the score at each of its values, the rest held still; their chances."""
        self._variances = [
            float(np.cov(scores - scores[0], aweights=chances, ddof=0)) for scores, chances in terms
        ]
        super().__init__(any(self._variances))

    def spread(self, kept: Subset) -> float:
        return sum(each for feature, each in enumerate(self._variances) if feature not in kept)
