"""Narrowing, the relaxation and the solver lose no row, whatever the floats do."""

import itertools

import numpy as np
import pytest

from suffice.engines.constraints.relations import Definition, Relations
from suffice.engines.constraints.relaxation import relax
from suffice.engines.constraints.solving import solve
from suffice.runtime.deadline import Deadline
from suffice.schema.column import Column
from suffice.schema.derivation import Derived
from suffice.schema.distance import Distance
from suffice.schema.expressions import Expression
from suffice.schema.floats import FLOAT32_MAX
from suffice.schema.valueset import ValueSet

FORMULAS = ["a / b", "a * b - c", "(a - b) / (c + 1)", "-a / (2 * b)", "a / b / c", "0.1 * a + b"]
TESTS = [
    "a <= b",
    "a + b == c",
    "not a - c < 0.3 * b",
    "d > a or c != b",
    "d + c >= b / 3",
    "d == d",
]
ODD = [-np.inf, -1e38, -3, -1, -0.1, 0, 5e-324, 0.1, 0.2, 0.1 + 0.2, 1, 2, 2**53, np.inf, np.nan]
ANY = ValueSet.between(-FLOAT32_MAX, FLOAT32_MAX)


def relations_of(tests, formula="a / b", dtypes=("f8",) * 4, stand_ins=(None,) * 3):
    columns = [
        Column(name, "integer" if dtype == "i8" else "number", np.dtype(dtype))
        for name, dtype in zip("abcd", dtypes, strict=True)
    ]
    derived = Derived(columns[3], formula, Expression(formula, "").formula(columns), stand_ins)
    predicates = [Expression(test, "").predicate(columns) for test in tests]
    return Relations(columns, [*predicates, Definition(3, derived)])


def distance_from(*row):
    slope = np.array([1.0, 2.0, 3.0, 0.0])
    return Distance(np.array([*row, 0.0]), slope, slope * 0, slope, np.array([0, 1, 2, -1]))


def nearest(relations, box, distance):
    box = relations.narrowed(tuple(box)).box
    return (
        (None, np.inf) if box is None else solve(relations, box, distance, np.inf, Deadline())[:2]
    )


@pytest.mark.parametrize("formula", FORMULAS)
def test_no_row_is_lost_among_odd_floats(formula):
    rng, solved = np.random.default_rng(len(formula)), 0
    for _ in range(40):
        dtypes = [*rng.choice(["f8", "f8", "i8"], 3), rng.choice(["f8", "f4"])]
        stand_ins = tuple([None, 0.0, np.nan, np.inf][at] for at in rng.integers(4, size=3))
        relations = relations_of(rng.choice(TESTS, rng.integers(3)), formula, dtypes, stand_ins)
        box = [c.tightened(ValueSet.of(rng.choice(ODD, 7))) for c in relations.columns[:3]]
        cells = [
            [value for value in ODD if values.has(value) and not (column.whole and value % 1 > 0)]
            for column, values in zip(relations.columns, box, strict=False)
        ]
        rows = np.array([(*row, 0.0) for row in itertools.product(*cells)]).reshape(-1, 4)
        rows[:, 3] = relations.definitions[3].derived(rows)[0]
        box.append(ValueSet.between(*sorted(rng.choice(ODD[:-1], 2).tolist()), rng.random() < 0.3))
        rows = rows[
            np.all([box[3].has_each(rows[:, 3]), *(r(rows) for r in relations.all)], axis=0)
        ]
        if len(rows):
            part, zeros = relations.narrowed(tuple(box)).box, np.zeros(4)
            assert all(values.has_each(rows[:, c]).all() for c, values in enumerate(part))
            assert relax(relations, part, zeros, zeros) is not None
            solved += 1
        distance = distance_from(1.0, 2.0, -1.0)
        row, bound = nearest(relations, box, distance)
        least = min(map(distance.of, rows), default=np.inf)
        assert bound == pytest.approx(least, rel=1e-6)
        assert least == np.inf or distance.of(row) == pytest.approx(least, rel=1e-6)
    assert solved > 10


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
@pytest.mark.parametrize(
    ("tests", "formula", "low"),
    [
        (["a <= b", "b > 0"], "a / b", 1.000001),
        (["a <= 0.3 * b", "b >= 1"], "a / b", 0.31),
        (["a <= b"], "a - b", 0.5),
        (["a < b", "b <= c", "c <= a"], "a + b", 0),
        (["a + b <= c", "c < 5"], "a + b", 10),
    ],
)
def test_cycles_are_refuted_over_all_numbers(tests, formula, low, dtype):
    relations = relations_of(tests, formula, (dtype, dtype, dtype, "f8"))
    box = [ANY, ANY, ANY, ValueSet.between(low, np.inf)]
    assert nearest(relations, box, distance_from(1.0, 2.0, 3.0)) == (None, np.inf)


@pytest.mark.parametrize(
    ("tests", "dtype", "least"),
    [
        (["d <= 0.25"], "f8", 650.0),
        (["d <= 0.2501", "a >= 800"], "i8", 100 + 2 * 2199),
        (["a + b == c", "c >= 0"], "f8", 900 + 2 * 999.9 + 3 * 0.1),
        (["a + b < 1000 or c > 500"], "i8", 902),
    ],
)
def test_the_nearest_row_is_proved_on_a_continuum(tests, dtype, least):
    relations = relations_of(tests, dtypes=(dtype, dtype, dtype, "f8"))
    distance, numbers = distance_from(900.0, 1000.0, 0.0), ValueSet.between(0, 1e6)
    box = [numbers, ValueSet.between(0.1, 1e6), numbers, ANY]
    row, bound = nearest(relations, box, distance)
    assert not relations.broken(row, box)
    assert distance.of(row) == pytest.approx(least, rel=1e-6)
    assert bound == pytest.approx(least, rel=1e-6)
