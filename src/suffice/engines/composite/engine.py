"""The engine of models made of models."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import numpy as np

from suffice.context.context import Context
from suffice.engines.base import BoxOracle, Case, Closest, Fall, FormEngine
from suffice.engines.composite.members import Pool
from suffice.engines.composite.monotonicity import falling_terms, rising_sums
from suffice.engines.composite.one_sum import OneSumOracle, is_one_sum
from suffice.engines.composite.oracle import CompositeOracle, with_proof
from suffice.engines.composite.scene import Scene, Space
from suffice.engines.composite.twins import DIFFERENT, twins
from suffice.engines.constraints.oracle import ConstrainedOracle, Inputs
from suffice.engines.constraints.pairs import doubled
from suffice.engines.constraints.relations import Relations, inputs_of
from suffice.engines.constraints.slopes import SlopedOracle
from suffice.engines.trees.engine import falls_of
from suffice.errors import UnsupportedError
from suffice.models.composite import Composite
from suffice.models.outcome import Outcome
from suffice.models.splits import LEAF
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from suffice.schema.domain import Domain
from suffice.schema.table import Schema
from suffice.schema.valueset import Box
from suffice.search import Subset
from suffice.search.oracle import UndecidedError


class CompositeEngine(FormEngine):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.form = cast(Composite, context.form.on_inputs)
        """Over the model's own columns."""
        self.stepwise = not self.form.sloped.any()

    def build(self, schema: Schema, rows: Floats) -> BoxOracle:
        space = Space(self.form, Pool.of(self.form, self.context.model_data), schema, rows)
        return (OneSumOracle if is_one_sum(space) else CompositeOracle)(space)

    def restricted(self, oracle: BoxOracle, domain: Domain) -> BoxOracle:
        return _restricted(oracle, self.form, domain)

    def differing_pair(self, free: Subset, deadline: Deadline) -> Floats | None:
        pairs, undecided = doubled(self.context.domain, free), False
        long, schema, start = pairs.domain, pairs.domain.schema, pairs.twice(self.context.data[0])
        inputs = tuple(schema.extended_columns[at] for at in inputs_of(schema))
        of_model = replace(schema, columns=inputs, derivation=None)
        rows = schema.model_rows(start[None])
        for both in twins(self.form, pairs.varying):
            whole = CompositeOracle(Space(both, Pool(both, rows), of_model, rows))
            try:
                found = _restricted(whole, both, long).find(long.box, DIFFERENT, start, deadline)
            except UndecidedError:
                undecided, found = True, None
            if found is not None:
                return pairs.parted(found)
        if undecided:
            raise UndecidedError
        return None

    def falls(self, column: int, margins: Floats, deadline: Deadline) -> Iterator[Fall]:
        """Those of its sums, which the score need not follow."""
        context, space = self.context, cast(CompositeOracle, self._unstepped).space
        if column not in (positions := inputs_of(context.schema).tolist()):
            return
        relations, rows = Relations.of(context.domain), context.model_data
        box = relations.narrowed(relations.extended(context.domain.box)).box
        if box is None:
            return
        scene = Scene(space, tuple(box[at] for at in positions), rows[0], None)
        for weights in margins:
            for mix in rising_sums(space.goals.greatest(weights), scene):
                for low, high in falling_terms(scene, positions.index(column), mix):
                    yield Fall(low, high, [context.data[:0]])
                yield from falls_of(
                    context, space.pool.weighted(mix), column, np.ones((1, 1)), deadline
                )

    def widened(self, case: Case, kept: Subset, deadline: Deadline) -> Box | None:
        if not case.domain.is_box or not isinstance(self._unstepped, OneSumOracle):
            return None
        return self.box_oracle(case.domain, deadline).at(case).widened(kept, deadline)

    def split_gains(self) -> tuple[Ints, Floats]:
        raise UnsupportedError(
            "The weights 'importance' are those of one ensemble, but this model is made of "
            "several. Use 'shap', 'banzhaf' or 'lime'."
        )

    def column_uses(self) -> Ints:
        if self.form is not self.context.form:
            return super().column_uses()
        columns = [trees.splits.column for trees in self.form.ensembles]
        tested = np.concatenate([np.flatnonzero(self.form.tested), *columns])
        return np.bincount(tested[tested != LEAF], minlength=self.form.n_columns)


def _restricted(oracle: BoxOracle, form: Composite, domain: Domain) -> BoxOracle:
    """`oracle` and `form` take the model's own columns."""
    if domain.is_box:
        return oracle
    relations, positions = Relations.of(domain), inputs_of(domain.schema)
    inputs, slopes = Inputs(positions.tolist()), set(positions[form.sloped].tolist())
    if not domain.is_product and not slopes.isdisjoint(relations.linked):
        return _OnSlopes(oracle, inputs, relations)
    if not domain.is_product:
        tops = [form.tops(column) for column in range(form.n_columns)]
        inputs = inputs._replace(predict=form.predict, tops=tops)
    return (_OverReals if slopes else ConstrainedOracle)(oracle, inputs, relations)


class _OverReals(ConstrainedOracle):
    def closest(
        self, box: Box, outcome: Outcome, distance: Distance, below: float, deadline: Deadline
    ) -> Closest:
        return with_proof(super().closest(box, outcome, distance, below, deadline), distance)


class _OnSlopes(_OverReals, SlopedOracle):
    pass
