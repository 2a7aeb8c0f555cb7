"""Two rows that can both occur, agree on some features, and get different classes from a network.

The pair is one long row: the first, and then a copy of each column on which the second may differ.
Two copies of the network side by side read it, so the pair is found as any row is.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import block_diag

from suffice.engines.base import BoxOracle
from suffice.engines.constraints.relations import Relations
from suffice.engines.networks.options import inputs_of
from suffice.engines.networks.oracle import NetworkOracle
from suffice.engines.trees.pairs import renumbered
from suffice.models.form import BlackBox
from suffice.models.grid import run_starts
from suffice.models.layers import FirstLayer, Layer
from suffice.models.network import Network
from suffice.models.outcome import Outcome
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.derivation import Derivation
from suffice.schema.domain import Domain
from suffice.schema.features import Features
from suffice.search import Subset
from suffice.search.oracle import UndecidedError

_WANTED = 0


def differing_rows(
    network: Network, domain: Domain, free: Subset, near: Floats, deadline: Deadline
) -> Floats | None:
    """Rows that differ only in the `free` features. `network` takes the model's own columns."""
    pairs, second, varying = _doubled(domain, free)
    schema, start = pairs.schema, np.append(near, near[domain.features.columns_of(free)])
    inputs = tuple(schema.extended_columns[at] for at in inputs_of(schema))
    of_model, doubtful = replace(schema, columns=inputs, derivation=None), False
    for labels in combinations(network.bands or range(network.n_classes), 2):
        twins = _twins(_Judge(network, varying, labels))
        whole = NetworkOracle(twins, of_model, schema.model_rows(start[None]))
        oracle: BoxOracle = whole
        if not pairs.is_product or pairs.combinations:
            oracle = whole.within(pairs)
        try:
            if (found := oracle.find(pairs.box, Outcome(_WANTED), start, deadline)) is not None:
                return np.array([found[: len(near)], found[second]])
        except UndecidedError:
            doubtful = True
    if doubtful:
        raise UndecidedError
    return None


def _doubled(domain: Domain, free: Subset) -> tuple[Domain, list[int], list[int]]:
    """The domain of pairs, where the second row is in one, and the model's columns that vary."""
    schema, features, width = domain.schema, domain.features, len(domain.box)
    copied, sources = features.columns_of(free), Relations.of(domain).sources
    derived = range(width, len(schema.extended_columns))
    following = [at for at in derived if not sources([at]).isdisjoint(copied)]
    first = {at: at + len(copied) for at in derived}
    copies = {at: new for new, at in enumerate(copied, width)}
    copies |= {at: new for new, at in enumerate(following, derived.stop + len(copied))}
    second, inputs, derivation = first | copies, inputs_of(schema).tolist(), schema.derivation
    varying = [read for read, at in enumerate(inputs) if at in copies]
    if derivation is not None:
        parts = [(each, first) for each in derivation.derived]
        parts += [(derivation.derived[at - width], second) for at in following]
        derivation = Derivation(
            tuple(replace(each, formula=renumbered(each.formula, to)) for each, to in parts),
            (*(first.get(at, at) for at in inputs), *(copies[inputs[read]] for read in varying)),
        )
    limits = [(each, first) for each in domain.constraints]
    limits += [(c, second) for c in domain.constraints if c.predicate.columns & copies.keys()]
    added = dict(enumerate(sorted(free), len(features)))
    names = (*features.names, *features.named(free))
    owned = (tuple(copies[at] for at in features.columns[f]) for f in added.values())
    groups = {new: domain.combinations[f] for new, f in added.items() if f in domain.combinations}
    columns = (*schema.columns, *(schema.columns[at] for at in copied))
    pairs = Domain(
        replace(schema, columns=columns, derivation=derivation),
        Features(names, names, (*features.columns, *owned)),
        (*domain.box, *(domain.box[at] for at in copied)),
        {**domain.combinations, **groups},
        tuple(each._replace(predicate=renumbered(each.predicate, to)) for each, to in limits),
    )
    return pairs, [second.get(at, at) for at in range(width)], varying


class _Judge(NamedTuple):
    """Tells, where rounding leaves it in doubt, whether a pair has these two classes."""

    network: Network
    varying: list[int]
    labels: tuple[int, int]

    def predict(self, pairs: Floats) -> Ints:
        first = np.ascontiguousarray(pairs[:, : pairs.shape[1] - len(self.varying)])
        second = first.copy()
        second[:, self.varying] = pairs[:, first.shape[1] :]
        found = np.column_stack([self.network.predict(rows) for rows in (first, second)])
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
