"""A pair of rows that agree on some features, as one long row.

It holds the first row, and then a copy of each column on which the second may differ. The groups,
constraints and derived columns of those are copied too, so a pair is found as any row is.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, TypeVar, cast

import numpy as np

from suffice.engines.constraints.relations import Relation, Relations, inputs_of
from suffice.runtime.arrays import Floats
from suffice.schema.derivation import Derivation
from suffice.schema.domain import Domain
from suffice.schema.features import Features
from suffice.schema.formulas import Arithmetic, Formula, Junction, LinearTest, Membership, ValueOf
from suffice.search import Subset

Part = TypeVar("Part", bound=Relation | Formula)


class Doubled(NamedTuple):
    domain: Domain
    """Of the long rows. Its model takes the first row's inputs, and then the second's `varying`."""
    copied: list[int]
    """The columns of a row that have a copy."""
    varying: list[int]
    """The model's own columns on which the two rows may differ."""

    def twice(self, row: Floats) -> Floats:
        """The pair of a row and itself."""
        return np.append(row, row[self.copied])

    def parted(self, pair: Floats) -> Floats:
        """The two rows of a long one."""
        return np.vstack(halves(pair[None], self.copied))


def halves(pairs: Floats, copied: list[int]) -> tuple[Floats, Floats]:
    """The first and the second rows of long ones, which end in copies of these columns."""
    first = np.ascontiguousarray(pairs[:, : pairs.shape[1] - len(copied)])
    second = first.copy()
    second[:, copied] = pairs[:, first.shape[1] :]
    return first, second


def doubled(domain: Domain, free: Subset) -> Doubled:
    """The pairs of rows of a domain that differ only in the `free` features."""
    schema, features, width = domain.schema, domain.features, len(domain.box)
    copied, sources = features.columns_of(free), Relations.of(domain).sources
    derived = range(width, len(schema.extended_columns))
    following = [at for at in derived if not sources([at]).isdisjoint(copied)]
    first = {at: at + len(copied) for at in derived}
    copies = {at: new for new, at in enumerate(copied, width)}
    copies |= {at: new for new, at in enumerate(following, derived.stop + len(copied))}
    second, inputs, derivation = (
        first | copies,
        inputs_of(domain.schema).tolist(),
        schema.derivation,
    )
    varying = [read for read, at in enumerate(inputs) if at in copies]
    if derivation is not None:
        parts = [(each, first) for each in derivation.derived]
        parts += [(derivation.derived[at - width], second) for at in following]
        derivation = Derivation(
            tuple(replace(each, formula=_renumbered(each.formula, to)) for each, to in parts),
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
        tuple(each._replace(predicate=_renumbered(each.predicate, to)) for each, to in limits),
    )
    return Doubled(pairs, copied, varying)


def _renumbered(part: Part, to: Mapping[int, int]) -> Part:
    new: Relation | Formula = part
    match new:
        case ValueOf(column) | Membership(column):
            new = replace(new, column=to.get(column, column))
        case Arithmetic(left, _, right) | LinearTest(left, _, right):
            new = replace(new, left=_renumbered(left, to), right=_renumbered(right, to))
        case Junction(parts):
            new = replace(new, parts=tuple(_renumbered(each, to) for each in parts))
    return cast(Part, new)
