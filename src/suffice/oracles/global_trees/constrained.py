"""Global questions of trees, among the rows that can occur. The data's rows settle most."""

from functools import cached_property

import numpy as np

from suffice.models.outcome import ANY_CLASS, other_than
from suffice.models.trees import Trees
from suffice.oracles.constrained.intervals import Bounds
from suffice.oracles.constrained.relations import Definition, Group, Relations
from suffice.oracles.constrained.solving import parts
from suffice.oracles.constrained.trees import ConstrainedTrees, input_positions
from suffice.oracles.global_trees.pairs import differing_pair
from suffice.oracles.global_trees.splitting import Splitter, pinned
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.floats import FLOAT32_MAX, same
from suffice.schema.valueset import Box
from suffice.search import Subset
from suffice.search.oracle import UndecidedError

_ROWS = 2048
_REDRAWS = 8
_ROBUST_ROWS = 8


class ConstrainedGlobalTrees:
    def __init__(
        self, trees: Trees, oracle: ConstrainedTrees, domain: Domain, data: Floats, seed: int
    ) -> None:
        self._trees, self._oracle, self._domain, self._near = trees, oracle, domain, data[0]
        self._relations, self._rng = Relations.of(domain), np.random.default_rng(seed)
        rows = self._rng.choice(data, _ROWS)
        inside = [domain.has_each(feature, rows) for feature in range(len(domain.features))]
        self._rows = rows[np.all(inside, axis=0) & domain.can_occur(rows)]

    def changing(self, free: Subset, deadline: Deadline) -> Subset | None:
        """The features on which two rows of different classes differ, if only `free` ones do."""
        for part in (*(frozenset([feature]) for feature in sorted(free)), free):
            deadline.check()
            if self._flips(part).any():
                return part
        features = self._domain.features
        columns, relaxed = features.columns_of(free), self._oracle.oracle
        pair = differing_pair(relaxed, self._trees, self._domain, columns, self._near, deadline)
        return None if pair is None else frozenset(features.of_column[~same(*pair)].tolist())

    def always_changes(self, free: Subset, deadline: Deadline) -> bool:
        """Whether these features can change the prediction of every row.

        A box is settled by two settings of them that suit all its rows, and give two classes.
        Where each row needs settings of its own, nothing is proved.
        """
        domain, proved = self._domain, True
        columns, fixed = map(domain.features.columns_of, (free, domain.features.all - free))
        flips = np.sum([self._flips(free) for _ in range(_REDRAWS)], axis=0)
        for row in self._rows[np.argsort(flips, kind="stable")[:_ROBUST_ROWS]]:
            if self._other_class(pinned(domain.box, row, fixed), row, deadline) is None:
                return False
        waiting = [domain.box]
        while waiting:
            box = waiting.pop()
            if (one := self._oracle.find(box, ANY_CLASS, self._near, deadline)) is None:
                continue
            if (other := self._other_class(pinned(box, one, fixed), one, deadline)) is None:
                return False
            for setting in (one, other):
                stray = self._other_class(pinned(box, setting, columns), setting, deadline)
                if stray is not None:
                    halves = self._parted(box, setting, stray)
                    waiting, proved = waiting + halves, proved and bool(halves)
                    break
            else:
                proved &= all(self._suits(box, row, columns) for row in (one, other))
        if not proved:
            raise UndecidedError
        return True

    def _suits(self, box: Box, setting: Floats, columns: list[int]) -> bool:
        """Whether it is proved that each row of the box still occurs with these values."""
        relations = self._relations
        tied = [r for r in relations.all if not relations.sources(r.columns).isdisjoint(columns)]
        rest = [r for r in relations.all if r not in tied or isinstance(r, Definition)]
        # One that rests on these columns alone holds, as it does in the row that they come from.
        fixed = set(range(len(box))).difference(columns)
        tied = [r for r in tied if not relations.sources(r.columns).isdisjoint(fixed)]
        part = relations.narrowed(relations.extended(box)).box
        assert part is not None
        start = relations.extended(pinned(part[: len(box)], setting, columns))
        bounds = Bounds(relations.columns, start)
        for definition in relations.definitions.values():
            if definition in tied and not _is_defined(definition, bounds):
                return False
        tests = [r for r in tied if not isinstance(r, (Definition, Group))]
        return all(
            Relations(relations.columns, [*rest, ~r]).narrowed(start).box is None for r in tests
        )

    def _parted(self, box: Box, one: Floats, other: Floats) -> list[Box]:
        """Nothing if they part ways at a derived column, which no box can cut."""
        schema, splits = self._domain.schema, self._trees.splits
        rows = schema.model_rows(np.array([one, other]))
        node = Splitter(splits, schema.of_model.columns).parting(*rows)
        column = input_positions(self._domain)[splits.column[node]]
        if column >= len(box):
            return []
        return parts(Relations(schema.columns, ()), box, column, splits.left_values(node))

    def _flips(self, free: Subset) -> Bools:
        """For each of some rows, whether these values of another row change its class."""
        columns, mixed = self._domain.features.columns_of(free), self._rows.copy()
        mixed[:, columns] = self._rng.permutation(self._rows[:, columns])
        return np.asarray(self._domain.can_occur(mixed) & (self._predict(mixed) != self._labels))

    def _other_class(self, box: Box, row: Floats, deadline: Deadline) -> Floats | None:
        return self._oracle.find(box, other_than(int(self._predict(row[None])[0])), row, deadline)

    def _predict(self, rows: Floats) -> Ints:
        return self._trees.predict(self._domain.schema.model_rows(rows))

    @cached_property
    def _labels(self) -> Ints:
        return self._predict(self._rows)


def _is_defined(definition: Definition, bounds: Bounds) -> bool:
    """Whether its formula is a number of ordinary size all over the box."""
    result = bounds.of(definition.derived.formula)
    return not result.nan and max(-result.low, result.high) <= FLOAT32_MAX
