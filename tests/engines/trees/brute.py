"""Small random ensembles, and the answers that trying every row gives."""

import itertools
from typing import NamedTuple

import numpy as np

from suffice.engines.base import Case
from suffice.engines.trees.oracle import EnsembleOracle
from suffice.models.outcome import other_than
from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.models.trees import Trees
from suffice.models.vote import ARGMAX, CUT, SOFTMAX, Vote
from suffice.schema.column import Column
from suffice.schema.containers import ArrayContainer
from suffice.schema.domain import Domain
from suffice.schema.features import Features
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.table import Schema
from suffice.schema.valueset import ValueSet

ONE_UP = np.nextafter(1.0, 2.0)
ONE_UP_32 = float(np.nextafter(np.float32(1), np.float32(2)))

# For each type: thresholds (some with no value between them), and a value of every cell.
KINDS = {
    ("number", "float64"): ([0.0, 1.0, ONE_UP, 2.5], [-1.0, 1.0, ONE_UP, 2.0, 3.0]),
    ("number", "float32"): ([0.5, 1.0, ONE_UP, ONE_UP_32], [0.0, 1.0, ONE_UP_32, 2.0]),
    ("integer", "int64"): ([0.2, 0.7, 1.0, 1.5, 2.5], [0.0, 1.0, 2.0, 3.0]),
    ("category", "object"): ([], [0.0, 1.0, 2.0, 3.0]),
}

LEAVES = {
    "real": lambda rng, shape: rng.normal(size=shape),
    "whole": lambda rng, shape: rng.integers(-1, 2, shape).astype(float),
    "tenths": lambda rng, shape: rng.integers(-2, 3, shape) / 10,
    "mostly whole": lambda rng, shape: rng.choice([0, 1, 0, 1, 0, 1, 1 / 3, 2 / 3], shape),
    "last places": lambda rng, shape: (
        rng.integers(0, 2, shape) * rng.choice([1, 6e-8, 1e-16], shape)
    ),
}


class World(NamedTuple):
    trees: Trees
    schema: Schema
    rows: np.ndarray
    """A row for every combination of cells."""
    labels: np.ndarray
    oracle: EnsembleOracle

    def inside(self, box):
        return np.all([v.has_each(c) for v, c in zip(box, self.rows.T, strict=True)], axis=0)

    def greatest_score(self):
        """For a model of one score, the highest that any row reaches."""
        splits, vote = self.trees.splits, self.trees.vote
        precision = np.float32 if vote.float32 else np.float64
        scores = np.full(len(self.rows), vote.base[0], dtype=precision)

        def add(node, arriving):
            if splits.column[node] == LEAF:
                scores[arriving] += precision(vote.values[node, 0])
                return
            left = splits.left_values(node).has_each(self.rows[arriving, splits.column[node]])
            add(splits.left[node], arriving[left])
            add(splits.right[node], arriving[~left])

        for root in splits.roots:
            add(root, np.arange(len(self.rows)))
        return float(scores.max())

    def case(self, position, outcome=None):
        label = int(self.labels[position])
        features = Features.of(self.schema, {})
        domain = Domain.of(self.schema, features, self.rows, {}, {}, unbounded=True)
        return Case(self.rows[position], label, outcome or other_than(label), domain)

    def can_change(self, case, free):
        box = case.domain.fixing(case.row, set(range(len(case.domain.features))) - set(free))
        return case.outcome.met(self.labels[self.inside(box)]).any()


def random_world(seed, n_columns=4, n_trees=8, depth=3, rule=None):
    rng = np.random.default_rng(seed)
    kinds = [list(KINDS)[k] for k in rng.integers(len(KINDS), size=n_columns)]
    schema = schema_of(kinds)
    shapes = [random_splits(rng, kinds, depth) for _ in range(rng.integers(1, n_trees + 1))]
    splits = Splits.concatenate(shapes)
    trees = Trees(splits, random_vote(rng, splits, rule), n_columns)
    values = [KINDS[kind][1] + [np.nan] * int(rng.integers(2)) for kind in kinds]
    rows = np.array(list(itertools.product(*values)))
    seen = rows[rng.integers(len(rows), size=3)]
    return World(trees, schema, rows, trees.predict(rows), EnsembleOracle(trees, schema, seen))


def schema_of(kinds):
    columns = tuple(
        Column(f"x{j}", kind, np.dtype(dtype), tuple("abcd") if kind == "category" else ())
        for j, (kind, dtype) in enumerate(kinds)
    )
    return Schema(columns, ArrayContainer(np.dtype(object)), tuple(c.name for c in columns))


def random_splits(rng, kinds, depth):
    nodes, sets = [], []

    def grow(levels):
        node = len(nodes)
        nodes.append([LEAF, -1, -1, 0.0, NO_SET])
        if levels and rng.random() < 0.9:
            column = int(rng.integers(len(kinds)))
            thresholds, values = KINDS[kinds[column]]
            if thresholds:
                test = [rng.choice(thresholds), NO_SET]
            else:
                test = [0.0, len(sets)]
                sets.append(ValueSet.of(v for v in values if rng.random() < 0.5))
            nodes[node] = [column, grow(levels - 1), grow(levels - 1), *test]
        return node

    grow(depth)
    column, left, right, threshold, set_index = map(np.array, zip(*nodes, strict=True))
    missing_left = rng.random(len(nodes)) < 0.5
    root = np.zeros(1, dtype=np.int64)
    return Splits(root, column, left, right, threshold, missing_left, threshold, set_index, sets)


def random_vote(rng, splits, rule):
    draw = LEAVES[rng.choice(list(LEAVES))]
    rule = int(rng.choice([CUT, ARGMAX, SOFTMAX])) if rule is None else rule
    float32 = bool(rng.integers(2))
    n_scores = 1 if rule == CUT else int(rng.integers(2, 5))
    width = int(rng.choice([1, n_scores]))
    precision = np.float32 if float32 else np.float64
    vote = Vote(
        values=draw(rng, (len(splits.column), width)).astype(precision).astype(float),
        first_score=rng.integers(n_scores - width + 1, size=len(splits.roots)),
        base=(draw(rng, n_scores) * rng.integers(2)).astype(precision).astype(float),
        rule=rule,
        float32=float32,
        divisor=float(rng.choice([1, len(splits.roots)])),
        cuts=np.array([rng.choice([0.0, -5e-324, 8.9e-8, 1.0, 0.3])]),
        above=int(rng.integers(2)),
    )
    if rule == CUT:
        return vote if rng.random() < 0.4 else banded(rng, vote)
    if rng.random() < 0.75:
        return vote
    ends = np.unique([rng.integers(len(splits.roots)) + 1, len(splits.roots)])
    return vote.staged(splits.roots, ends, *rng.choice([1, 2, 3], (2, len(ends))))


def banded(rng, vote):
    """Up to four cuts, some equal or out of reach, and scores of any size."""
    unit = 2.0 ** rng.choice([-40, 0, 40])
    places = unit * np.array([0.0, 1e-16, 0.3, 0.6, 1.0, -1.0, 2.0, -0.1])
    cuts = np.sort(rng.choice([*places, -FLOAT32_MAX, FLOAT32_MAX], rng.integers(1, 5)))
    return vote._replace(values=vote.values * unit, base=vote.base * unit, cuts=cuts)


def random_box(rng, world):
    """Each column keeps one value, some values, or all from some value up."""
    box = []
    for column in world.rows.T:
        values = np.unique(column)
        low = rng.choice(values[~np.isnan(values)])
        choices = [
            ValueSet.point(rng.choice(values)),
            ValueSet.of(values[rng.random(len(values)) < 0.8]),
            ValueSet.of(values),
            ValueSet.between(low, np.inf, bool(np.isnan(values).any())),
        ]
        box.append(choices[rng.integers(len(choices))])
    return tuple(box)
