"""The oracle itself: boxes in, rows out."""

from __future__ import annotations

from suffice.models.network import Network
from suffice.models.outcome import Outcome
from suffice.oracles.base import BoxOracle, Case, RowOracle
from suffice.oracles.network.finder import Finder
from suffice.oracles.network.rows import LinearRow, NetworkRow
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.table import Schema
from suffice.schema.valueset import Box


class NetworkOracle(BoxOracle):
    def __init__(self, network: Network, schema: Schema, data: Floats) -> None:
        self._finder = Finder(network, schema, data)

    def find(self, box: Box, outcome: Outcome, near: Floats, deadline: Deadline) -> Floats | None:
        classes = outcome.classes(self._finder.network.n_classes)
        return self._finder.find(self._finder.regions.of_box(box), classes, near, deadline)

    def at(self, case: Case) -> RowOracle:
        network = self._finder.network
        if len(case.domain.features) < len(case.row):
            return RowOracle(self, case)
        separable = (
            not network.layers
            and len(case.outcome.classes(network.n_classes)) == network.n_classes - 1
        )
        return (LinearRow if separable else NetworkRow)(self, self._finder, case)
