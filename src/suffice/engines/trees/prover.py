"""Answers the checker's questions about a box of trees: with a row, or with a certificate."""

from contextlib import suppress

import numpy as np

from suffice.engines.trees.oracle import EnsembleOracle
from suffice.errors import TimeLimitError
from suffice.models.outcome import Outcome
from suffice.models.trees import Trees
from suffice.results.proof import Certificate
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.runtime.memo import Recent
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain

_BEYOND = 1 + 2e-5
"""The search goes a little past the limit, so that the replay has less to rule out."""


class Prover:
    def __init__(self) -> None:
        self._oracles: Recent[EnsembleOracle] = Recent(1)

    def __call__(
        self,
        trees: Trees,
        region: Domain,
        outcome: Outcome,
        within: tuple[Distance, float] | None,
        near: Floats,
        deadline: Deadline,
    ) -> Certificate | Floats | None:
        schema = region.schema
        oracle = self._oracles.get(
            (trees, schema.columns), lambda: EnsembleOracle(trees, schema, near[None])
        )
        free = np.zeros(len(near))
        distance, limit = within or (Distance(near, free, free, free, np.arange(len(near))), 1.0)
        with suppress(TimeLimitError):
            if within is None:
                row = oracle.find(region.box, outcome, near, deadline)
            else:
                row = oracle.closest(region.box, outcome, distance, limit, deadline).row
            if row is not None:
                return row
            priced = within is not None
            return oracle.certificate(
                region.box, outcome, distance, limit * _BEYOND, priced, deadline
            )
        return None
