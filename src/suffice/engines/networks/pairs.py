"""Two rows that can both occur, agree on some features, and get different classes from a network.

Two copies of the network, side by side, read the pair as one long row.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import block_diag

from suffice.engines.constraints.pairs import doubled, halves
from suffice.engines.constraints.relations import inputs_of
from suffice.engines.networks.oracle import NetworkOracle
from suffice.models.form import BlackBox
from suffice.models.grid import run_starts
from suffice.models.layers import FirstLayer, Layer
from suffice.models.network import Network
from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.search import Subset
from suffice.search.oracle import UndecidedError

_WANTED = 0


def differing_pair(
    network: Network, domain: Domain, free: Subset, near: Floats, deadline: Deadline
) -> Floats | None:
    """Rows that differ only in the `free` features. `network` takes the model's own columns."""
    pairs, doubtful = doubled(domain, free), False
    long, schema, start = pairs.domain, pairs.domain.schema, pairs.twice(near)
    inputs = tuple(schema.extended_columns[at] for at in inputs_of(schema))
    of_model = replace(schema, columns=inputs, derivation=None)
    for labels in combinations(network.bands or range(network.n_classes), 2):
        twins = _twins(_Judge(network, pairs.varying, labels))
        whole = NetworkOracle(twins, of_model, schema.model_rows(start[None]))
        oracle = whole if long.is_product and not long.combinations else whole.within(long)
        try:
            if (found := oracle.find(long.box, Outcome(_WANTED), start, deadline)) is not None:
                return pairs.parted(found)
        except UndecidedError:
            doubtful = True
    if doubtful:
        raise UndecidedError
    return None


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
    weights, errors = (block_diag(x, x) for x in (layer.weights, layer.weight_error))
    return Layer(weights, np.tile(layer.bias, 2), errors, np.tile(layer.bias_error, 2))


def _both_firsts(first: FirstLayer, varying: Sequence[int]) -> FirstLayer:
    """A shared column feeds both networks, one that varies the first, and its copy the second."""
    width = len(first.first_piece) - 1
    sources = [*range(width), *varying]
    owned = [np.arange(*first.first_piece[at : at + 2]) for at in sources]
    pieces, counts = np.concatenate(owned), list(map(len, owned))
    column = np.repeat(np.arange(len(sources)), counts)[:, None]
    feeds = column < width, ~np.isin(column, varying)

    def fed(terms: Floats) -> Floats:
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
