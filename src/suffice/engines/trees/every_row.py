"""Global questions of trees: what holds for every row.

Random search looks for a counterexample first. Failing that, boxes are split at the trees' tests
until the box oracle settles each.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from suffice.engines.base import BoxOracle
from suffice.engines.constraints.intervals import Bounds
from suffice.engines.constraints.oracle import ConstrainedOracle
from suffice.engines.constraints.relations import Definition, Group, Relations, inputs_of
from suffice.engines.constraints.solving import parts
from suffice.engines.trees.pairs import (
    DIFFERENT,
    PairSearch,
    Splitter,
    differing_pair,
    pinned,
    spliced,
)
from suffice.models.outcome import ANY_CLASS, other_than
from suffice.models.trees import Trees
from suffice.models.vote import CUT
from suffice.runtime.arrays import Bools, Floats, Ints
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.schema.floats import FLOAT32_MAX, same
from suffice.schema.valueset import Box, ValueSet
from suffice.search import Subset
from suffice.search.oracle import UndecidedError

# The effort of the random search on a product, and then under constraints.
_ROWS, _REDRAWS, _ROUNDS_PER_BOX = 512, 3, 4
_COMPLETIONS, _CONTEXTS, _OPTIONS, _ROBUST_STEPS = 24, 12, 24, 2
_REAL_ROWS, _SHUFFLES, _ROBUST_ROWS = 2048, 8, 8


class _BoxSplitting(ABC):
    """Decides whether some features can change the prediction of every row."""

    def __init__(self, trees: Trees, oracle: BoxOracle, domain: Domain, near: Floats) -> None:
        self._trees, self._oracle, self._domain, self._near = trees, oracle, domain, near
        self._splitter = Splitter(trees.splits, domain.schema.of_model.columns)

    def always_changes(self, free: Subset, deadline: Deadline) -> bool:
        """A box is settled by two settings of the features that keep two classes all over it."""
        domain, proved = self._domain, True
        columns, fixed = map(domain.features.columns_of, (free, domain.features.all - free))
        for likely in self._robust_rows(free, deadline):
            if self._other_class(pinned(domain.box, likely, fixed), likely, deadline) is None:
                return False
        waiting: list[tuple[Box, list[Floats]]] = [(domain.box, [])]
        while waiting:
            deadline.check()
            box, inherited = waiting.pop()
            if (row := self._oracle.find(box, ANY_CLASS, self._near, deadline)) is None:
                continue
            # Under constraints, the settings of a larger box may not go with this row.
            pair = [spliced(row, setting, columns) for setting in inherited if domain.is_product]
            if len(set(map(self._class_of, pair))) < 2:
                if (other := self._other_class(pinned(box, row, fixed), row, deadline)) is None:
                    return False
                pair = [self._improved(each, free, box, deadline) for each in (row, other)]
            for setting in pair:
                stray = self._other_class(pinned(box, setting, columns), setting, deadline)
                if stray is not None:
                    halves = self._parted(box, setting, stray)
                    waiting += [(half, pair) for half in halves]
                    proved &= bool(halves)
                    break
            else:
                proved &= all(self._suits(box, setting, columns) for setting in pair)
        if not proved:
            raise UndecidedError
        return True

    @abstractmethod
    def _robust_rows(self, free: Subset, deadline: Deadline) -> Iterable[Floats]:
        """A few rows whose class the `free` features are unlikely to change."""

    def _improved(self, row: Floats, free: Subset, box: Box, deadline: Deadline) -> Floats:
        """A row of the same class, whose `free` features may hold that over more of the box."""
        return row

    def _parted(self, box: Box, one: Floats, other: Floats) -> list[Box]:
        return self._splitter.parted(box, one, other)

    def _suits(self, box: Box, setting: Floats, columns: list[int]) -> bool:
        """Whether it is proved that each row of the box still occurs with these values."""
        return True

    def _other_class(self, box: Box, row: Floats, deadline: Deadline) -> Floats | None:
        return self._oracle.find(box, other_than(self._class_of(row)), row, deadline)

    def _class_of(self, row: Floats) -> int:
        return int(self._predict(row[None])[0])

    def _predict(self, rows: Floats) -> Ints:
        return self._trees.predict(self._domain.schema.model_rows(rows))


class GlobalTrees(_BoxSplitting):
    """For a domain without constraints or derived columns."""

    def __init__(
        self, trees: Trees, oracle: BoxOracle, domain: Domain, data: Floats, seed: int
    ) -> None:
        self._local = _LocalSearch(trees, domain, data, seed)
        super().__init__(trees, oracle, domain, self._local.rows[0])

    def changing(self, free: Subset, deadline: Deadline) -> Subset | None:
        """Here, features can change a prediction only if one of them can alone."""
        return next((frozenset([f]) for f in sorted(free) if self._matters(f, deadline)), None)

    def _matters(self, feature: int, deadline: Deadline) -> bool:
        """Whether changing this feature alone changes some prediction."""
        local, columns = self._local, list(self._domain.features.columns[feature])
        if not np.isin(self._trees.splits.column, columns).any():
            return False
        if local.flips(local.rows, columns):
            return True
        boxes = []
        for box in self._splitter.reaching(self._domain.box, columns, deadline):
            boxes.append(box)
            if local.flips(local.draw(box), columns):
                return True
        for box in boxes * _ROUNDS_PER_BOX if self._trees.n_trees > 1 else ():
            deadline.check()
            if local.flips(local.near_boundary(local.draw(box), deadline), columns):
                return True
        pairs = PairSearch(self._oracle, self._trees, self._splitter, columns)
        long = (*self._domain.box, *(self._domain.box[at] for at in columns))
        return pairs.find(long, DIFFERENT, local.rows[0], deadline) is not None

    def _robust_rows(self, free: Subset, deadline: Deadline) -> Iterable[Floats]:
        return self._local.robust_rows(free, deadline)

    def _improved(self, row: Floats, free: Subset, box: Box, deadline: Deadline) -> Floats:
        return self._local.more_robust(row, free, box, deadline)


class _LocalSearch:
    """Random and greedy search. It finds examples quickly, and proves no absence."""

    def __init__(self, trees: Trees, domain: Domain, data: Floats, seed: int) -> None:
        self._trees, self._domain, self._data = trees, domain, data
        self._rng = np.random.default_rng(seed)
        self.rows = self.draw(domain.box)

    def draw(self, box: Box, count: int = _ROWS) -> Floats:
        """Rows of the box: rows of the data, moved into it and partly redrawn among its cells."""
        rows = self._rng.choice(self._data, count)
        part, shaken = self._domain.within(box), np.linspace(-0.5, 1, count)
        for feature, columns in enumerate(part.features.columns):
            options = self._options(part, feature)
            if not len(options):
                return rows[:0]
            moved = ~box[columns[0]].has_each(rows[:, columns[0]])
            moved |= (self._rng.random(count) < shaken) | (len(columns) > 1)
            rows[np.flatnonzero(moved)[:, None], np.array(columns)] = self._rng.choice(
                options, moved.sum()
            )
        return rows

    def flips(self, rows: Floats, columns: list[int]) -> bool:
        """Whether redrawing these columns changed the class of one of the rows."""
        labels = self._trees.predict(rows)
        return any((labels != self._redrawn(rows, columns)).any() for _ in range(_REDRAWS))

    def robust_rows(self, free: Subset, deadline: Deadline) -> Iterator[Floats]:
        """A few rows whose class no redrawing of the `free` features is likely to change."""
        columns = self._domain.features.columns_of(free)
        rows, labels = self.rows, self._trees.predict(self.rows)
        flips = np.zeros(len(rows), dtype=np.int64)
        for _ in range(_COMPLETIONS):
            deadline.check()
            flips += self._redrawn(rows, columns) != labels
        order = np.argsort(flips, kind="stable")
        _, best_of_each_class = np.unique(labels[order], return_index=True)
        fixed = self._domain.features.all - free
        for row in rows[order[np.sort(best_of_each_class)]]:
            yield row
            for _ in range(_ROBUST_STEPS):
                yield (row := self.more_robust(row, fixed, self._domain.box, deadline))

    def near_boundary(self, rows: Floats, deadline: Deadline) -> Floats:
        """Pairs of rows of different classes, crossed until they almost meet."""
        labels = self._trees.predict(rows)
        common = labels == np.bincount(labels, minlength=1).argmax()
        if common.all():
            return rows
        ones, others = (self._rng.choice(rows[side], len(rows)) for side in (common, ~common))
        owner = self._domain.features.of_column
        for _ in range(len(owner).bit_length() + 2):
            deadline.check()
            from_one = (self._rng.random((len(rows), len(owner))) < 0.5)[:, owner]
            child = np.where(from_one, ones, others)
            stays = (self._trees.predict(child) == labels[common][0])[:, None]
            ones, others = np.where(stays, child, ones), np.where(stays, others, child)
        return np.vstack([ones, others])

    def more_robust(self, row: Floats, features: Subset, box: Box, deadline: Deadline) -> Floats:
        """A row of the same class whose `features` hold that class over more of the box."""
        trees, own = self._trees, self._trees.predict(row[None])[0]
        columns = self._domain.features.columns_of(features)
        contexts = np.vstack([row, self.draw(box, _CONTEXTS)])
        contexts[:, columns] = row[columns]
        for feature in sorted(features):
            deadline.check()
            columns = list(self._domain.features.columns[feature])
            drawn = self._rng.permutation(self._options(self._domain, feature))[:_OPTIONS]
            options = np.vstack([row[columns], drawn])
            trials = np.tile(contexts, (len(options), 1, 1))
            trials[:, :, columns] = options[:, None]
            margins = self._margins(trials.reshape(-1, len(row)), own).reshape(len(options), -1)
            keeps = trees.predict(trials[:, 0]) == own
            contexts = trials[np.where(keeps, margins.sum(axis=1), -np.inf).argmax()]
        return np.asarray(contexts[0])

    def _margins(self, rows: Floats, label: int) -> Floats:
        """A number for each row, which rises with how firmly it is of this class."""
        scores, vote = self._trees.scores(rows), self._trees.vote
        if vote.rule != CUT:
            return np.asarray(2 * scores[:, label] - scores.sum(axis=1))
        # A cut that nothing reaches is brought near, or it would swallow the scores.
        reach = 2 * self._trees.score_bound
        ends = np.concatenate([[-np.inf], np.clip(vote.cuts, -reach, reach), [np.inf]])
        band = label if vote.above else len(vote.cuts) - label
        return np.asarray(np.minimum(scores[:, 0] - ends[band], ends[band + 1] - scores[:, 0]))

    def _redrawn(self, rows: Floats, columns: list[int]) -> Ints:
        mixed = rows.copy()
        mixed[:, columns] = self._rng.choice(self.rows[:, columns], len(rows))
        return self._trees.predict(mixed)

    def _options(self, domain: Domain, feature: int) -> Floats:
        if feature in domain.combinations:
            return domain.combinations[feature]
        (column,) = domain.features.columns[feature]
        return self._cell_values(column, domain.box[column])[:, None]

    def _cell_values(self, column: int, values: ValueSet) -> Floats:
        """A value of the set from each cell that has one."""
        tops = self._domain.schema.columns[column].floor(self._trees.grid.tops[column][:-1])
        candidates = np.concatenate([tops, np.ravel(values.spans), [np.nan]])
        return candidates[values.has_each(candidates)]


class ConstrainedGlobalTrees(_BoxSplitting):
    """Among the rows that can occur. The data's rows settle most questions.

    Where each row needs a setting of its own to change it, `always_changes` proves nothing.
    """

    _oracle: ConstrainedOracle

    def __init__(
        self, trees: Trees, oracle: ConstrainedOracle, domain: Domain, data: Floats, seed: int
    ) -> None:
        super().__init__(trees, oracle, domain, data[0])
        self._relations, self._rng = Relations.of(domain), np.random.default_rng(seed)
        rows = self._rng.choice(data, _REAL_ROWS)
        inside = [domain.has_each(feature, rows) for feature in range(len(domain.features))]
        self._rows = rows[np.all(inside, axis=0) & domain.can_occur(rows)]

    def changing(self, free: Subset, deadline: Deadline) -> Subset | None:
        """The features on which two rows of different classes differ, if only `free` ones do."""
        for part in (*(frozenset([feature]) for feature in sorted(free)), free):
            deadline.check()
            if self._flips(part).any():
                return part
        domain, relaxed = self._domain, self._oracle.oracle
        pair = differing_pair(relaxed, self._trees, domain, free, self._near, deadline)
        if pair is None:
            return None
        return frozenset(domain.features.of_column[~same(*pair)].tolist())

    def _robust_rows(self, free: Subset, deadline: Deadline) -> Iterable[Floats]:
        flips = np.sum([self._flips(free) for _ in range(_SHUFFLES)], axis=0)
        return list(self._rows[np.argsort(flips, kind="stable")[:_ROBUST_ROWS]])

    def _suits(self, box: Box, setting: Floats, columns: list[int]) -> bool:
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
        node = self._splitter.parting(*rows)
        column = inputs_of(self._domain.schema).tolist()[splits.column[node]]
        if column >= len(box):
            return []
        return parts(Relations(schema.columns, ()), box, column, splits.left_values(node))

    def _flips(self, free: Subset) -> Bools:
        """For each of some rows, whether these values of another row change its class."""
        columns, mixed = self._domain.features.columns_of(free), self._rows.copy()
        mixed[:, columns] = self._rng.permutation(self._rows[:, columns])
        return np.asarray(self._domain.can_occur(mixed) & (self._predict(mixed) != self._labels))

    @cached_property
    def _labels(self) -> Ints:
        return self._predict(self._rows)


def _is_defined(definition: Definition, bounds: Bounds) -> bool:
    """Whether its formula is a number of ordinary size all over the box."""
    result = bounds.of(definition.derived.formula)
    return not result.nan and max(-result.low, result.high) <= FLOAT32_MAX
