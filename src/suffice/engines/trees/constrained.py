"""One decision of a tree model on a domain that is no product."""

from collections.abc import Sequence
from functools import cached_property

from suffice.engines.base import BoxOracle, Case, RowOracle
from suffice.engines.constraints.oracle import ConstrainedOracle, Inputs
from suffice.engines.constraints.relations import Relations
from suffice.models.trees import Trees
from suffice.schema.domain import Domain
from suffice.schema.features import Features
from suffice.schema.valueset import ValueSet


class ConstrainedTrees(ConstrainedOracle):
    def __init__(self, oracle: BoxOracle, trees: Trees, domain: Domain) -> None:
        """`oracle` and `trees` take the model's own columns."""
        inputs = Inputs(input_positions(domain), trees.predict, trees.grid.tops)
        super().__init__(oracle, inputs, Relations.of(domain))

    def at(self, case: Case) -> RowOracle:
        return super().at(case) if case.domain.is_product else _ConstrainedRow(self, case)


def input_positions(domain: Domain) -> Sequence[int]:
    """Where the model's columns are in an extended row."""
    derivation = domain.schema.derivation
    return range(len(domain.box)) if derivation is None else derivation.inputs


class _ConstrainedRow(RowOracle):
    def __init__(self, oracle: ConstrainedTrees, case: Case) -> None:
        super().__init__(oracle, case)
        self._relaxed = oracle.oracle

    def removal_order(self) -> Sequence[int]:
        return self._removal_order

    @cached_property
    def _removal_order(self) -> list[int]:
        """That of the model's own columns. A feature waits for the last of those that it feeds."""
        case, domain = self.case, self.case.domain
        relations, positions = Relations.of(domain), input_positions(domain)
        whole = relations.narrowed(relations.extended(domain.box)).box
        assert whole is not None, "the row itself can occur"
        row, inputs = domain.schema.model_rows(case.row[None])[0], domain.schema.of_model
        box = tuple(whole[at] | ValueSet.point(v) for at, v in zip(positions, row, strict=True))
        product = Domain(inputs, Features.of(inputs, {}), box, {})
        relaxed = self._relaxed.at(Case(row, case.prediction, case.outcome, product))
        ranks = dict.fromkeys(sorted(self.units), -1)
        for rank, column in enumerate(relaxed.removal_order()):
            for source in relations.sources([positions[column]]) - set(relations.definitions):
                ranks[int(domain.features.of_column[source])] = rank
        return sorted(ranks, key=ranks.__getitem__)
