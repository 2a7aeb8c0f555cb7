"""The engine of linear models and ReLU networks."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from suffice.engines.base import BoxOracle, Fall, FormEngine
from suffice.engines.constraints.oracle import respecting_groups
from suffice.engines.constraints.relations import inputs_of
from suffice.engines.networks.oracle import NetworkOracle
from suffice.engines.networks.pairs import differing_pair
from suffice.models.layers import NO_PIECE
from suffice.models.network import Network
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.table import Schema
from suffice.search import Subset
from suffice.search.oracle import UndecidedError

_LAST_BITS = 2.0**-50


class NetworkEngine(FormEngine):
    @property
    def network(self) -> Network:
        """Over the model's own columns."""
        return cast(Network, self.context.form.on_inputs)

    def build(self, schema: Schema, rows: Floats) -> BoxOracle:
        return NetworkOracle(self.network, schema, rows)

    def restricted(self, oracle: BoxOracle, domain: Domain) -> BoxOracle:
        if domain.is_product:
            return respecting_groups(oracle, domain) if domain.combinations else oracle
        return cast(NetworkOracle, oracle).within(domain)

    def closest_oracle(self, domain: Domain, deadline: Deadline) -> BoxOracle:
        """The program for the closest row takes groups as they are."""
        if domain.combinations:
            return cast(NetworkOracle, self.box_oracle(domain, deadline)).within(domain)
        return self.oracle(domain, deadline)

    def differing_pair(self, free: Subset, deadline: Deadline) -> Floats | None:
        context = self.context
        return differing_pair(self.network, context.domain, free, context.data[0], deadline)

    def falls(self, column: int, margins: Floats, deadline: Deadline) -> Iterator[Fall]:
        """A linear model's column adds the same whatever the others, and is monotone by pieces."""
        context, domain, first = self.context, self.context.domain, self.network.first
        if column not in (positions := inputs_of(domain.schema).tolist()):
            return
        read, source = positions.index(column), domain.schema.columns[column]
        pieces, values = slice(*first.first_piece[read : read + 2]), domain.box[column]
        inner = [source.ceil(first.low[pieces]), source.floor(first.high[pieces])]
        ends = np.unique(np.concatenate([*inner, np.ravel(values.spans)]))
        ends = ends[values.has_each(ends) & ~np.isnan(ends)]
        rows = np.tile(domain.schema.model_rows(context.data[:1]), (len(ends), 1))
        rows[:, read] = ends
        located = first.locate(rows)
        piece, position = located[0][:, read], located[1][:, read]
        if (piece == NO_PIECE).any():
            raise UndecidedError
        added = first.offset[piece] + first.slope[piece] * position[:, None]
        errors = first.offset_error[piece] + first.slope_error[piece] * np.abs(position[:, None])
        errors += _LAST_BITS * np.abs(first.bias)
        for weights in margins:
            least, most = (added @ weights + sign * errors @ np.abs(weights) for sign in (-1, 1))
            if np.isnan(most).any():
                raise UndecidedError
            for second in np.flatnonzero(np.maximum.accumulate(least) > most).tolist():
                yield Fall(ends[least[:second].argmax()], ends[second], [context.data[:0]])
