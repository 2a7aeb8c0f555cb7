"""optbinning's `Scorecard`, which is a binning step and then a linear model."""

from dataclasses import dataclass
from typing import Any

from suffice.readers.interface import unfitted
from suffice.runtime import internals


@dataclass(frozen=True)
class ScorecardBinning:
    """The binning as the scorecard applies it, with its codes for missing and special values."""

    scorecard: Any

    @property
    def process(self) -> Any:
        return self.scorecard.binning_process_

    @property
    def feature_names_in_(self) -> list[str]:
        return list(self.process.variable_names)

    def transform(self, table: Any) -> Any:
        return internals.scorecard_inputs(self.scorecard, table)


def estimator(scorecard: Any) -> Any:
    if scorecard.estimator_ is None:
        raise unfitted(scorecard)
    return scorecard.estimator_


def steps(scorecard: Any) -> list[tuple[str, Any]]:
    return [("binning", ScorecardBinning(scorecard))]
