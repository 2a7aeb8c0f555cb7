"""The engine of linear models and ReLU networks.

For a pair of rows of different classes, two copies of the network read the pair as one long row.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from suffice.engines.base import BoxOracle, Fall, FormEngine
from suffice.engines.constraints.oracle import respecting_groups
from suffice.engines.constraints.pairs import doubled, halves
from suffice.engines.constraints.relations import inputs_of
from suffice.engines.networks.oracle import NetworkOracle
from suffice.models.form import BlackBox
from suffice.models.grid import run_starts
from suffice.models.layers import NO_PIECE, FirstLayer, Layer, Matrix
from suffice.models.network import Network
from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.table import Schema
from suffice.search import Subset
from suffice.search.oracle import UndecidedError

_WANTED = 0
"""The class of a pair whose rows have the two classes that are sought."""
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
            return respecting_groups(oracle, domain)
        return cast(NetworkOracle, oracle).within(domain)

    def closest_oracle(self, domain: Domain, deadline: Deadline) -> BoxOracle:
        """The program for the closest row takes groups as they are."""
        oracle = cast(NetworkOracle, self.box_oracle(domain, deadline))
        return oracle if domain.is_box else oracle.within(domain)

    def differing_pair(self, free: Subset, deadline: Deadline) -> Floats | None:
        network, pairs, doubtful = self.network, doubled(self.context.domain, free), False
        long, schema, start = pairs.domain, pairs.domain.schema, pairs.twice(self.context.data[0])
        inputs = tuple(schema.extended_columns[at] for at in inputs_of(schema))
        of_model = replace(schema, columns=inputs, derivation=None)
        for labels in combinations(network.bands or range(network.n_classes), 2):
            twins = _twins(_Judge(network, pairs.varying, labels))
            whole = NetworkOracle(twins, of_model, schema.model_rows(start[None]))
            oracle = whole if long.is_box else whole.within(long)
            try:
                if (found := oracle.find(long.box, Outcome(_WANTED), start, deadline)) is not None:
                    return pairs.parted(found)
            except UndecidedError:
                doubtful = True
        if doubtful:
            raise UndecidedError
        return None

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


class _Judge(NamedTuple):
    """Tells, where rounding leaves it in doubt, whether a pair has these two classes."""

    network: Network
    varying: list[int]
    labels: tuple[int, int]

    def predict(self, pairs: Floats) -> Ints:
        found = np.column_stack([*map(self.network.predict, halves(pairs, self.varying))])
        return np.where((found == self.labels).all(axis=1), _WANTED, _WANTED + 1)


def _twins(judge: _Judge) -> Network:
    """Its first score is 0. The others are by how much each row's class loses to another."""
    network, each = judge.network, np.eye(2 * judge.network.n_classes)
    losses = [
        each[shift + other] - each[shift + label]
        for shift, label in zip((0, network.n_classes), judge.labels, strict=True)
        for other in network.contest([label])[1]
    ]
    weights = np.column_stack([np.zeros(len(each)), *losses])
    last = Layer.of(weights, 0.0, np.float64)
    first, layers = _both_firsts(network.first, judge.varying), [*map(_both, network.layers)]
    if layers:
        layers[-1] = layers[-1].then(last)
    else:
        first = first.then(last)
    return Network(first, tuple(layers), None, cast(BlackBox, judge), {})


def _both(layer: Layer) -> Layer:
    weights, errors = (
        sparse.block_diag([x, x], "csr") if sparse.issparse(x) else block_diag(x, x)
        for x in (layer.weights, layer.weight_error)
    )
    bypass = None if layer.bypass is None else np.tile(layer.bypass, 2)
    return Layer(weights, np.tile(layer.bias, 2), errors, np.tile(layer.bias_error, 2), bypass)


def _both_firsts(first: FirstLayer, varying: Sequence[int]) -> FirstLayer:
    """A shared column feeds both networks, one that varies the first, and its copy the second."""
    width = len(first.first_piece) - 1
    sources = [*range(width), *varying]
    owned = [np.arange(*first.first_piece[at : at + 2]) for at in sources]
    pieces, counts = np.concatenate(owned), list(map(len, owned))
    column = np.repeat(np.arange(len(sources)), counts)[:, None]
    feeds = column < width, ~np.isin(column, varying)

    def fed(terms: Matrix) -> Matrix:
        if sparse.issparse(terms):
            return sparse.hstack([terms[pieces] * is_fed for is_fed in feeds], "csr")
        return np.hstack([np.where(is_fed, terms[pieces], 0.0) for is_fed in feeds])

    return replace(
        first,
        first_piece=run_starts(counts),
        low=first.low[pieces],
        high=first.high[pieces],
        curved=first.curved[pieces],
        offset=fed(first.offset),
        slope=fed(first.slope),
        offset_error=fed(first.offset_error),
        slope_error=fed(first.slope_error),
        bias=np.tile(first.bias, 2),
        bias_error=np.tile(first.bias_error, 2),
        curves={at: first.curves[old] for at, old in enumerate(sources) if old in first.curves},
    )
