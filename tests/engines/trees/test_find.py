"""`find` and `bound` against trying a row of every cell."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suffice.engines.trees import oracle as oracle_module
from suffice.engines.trees.oracle import EnsembleOracle
from suffice.errors import TimeLimitError
from suffice.models.outcome import Outcome
from suffice.models.splits import LEAF, NO_SET, Splits
from suffice.models.trees import Trees
from suffice.models.vote import ARGMAX, CUT, Vote
from suffice.runtime.deadline import Deadline
from suffice.schema.valueset import ValueSet
from tests.clock import FakeClock
from tests.engines.trees.brute import ONE_UP, random_box, random_world, schema_of

SEEDS = st.integers(0, 2**32)
ALL = ValueSet.between(-np.inf, np.inf)
NUMBER = ("number", "float64")


def check_random_boxes(world, rng):
    for _ in range(8):
        box, near = random_box(rng, world), world.rows[rng.integers(len(world.rows))]
        # With a label of -1, no class is wanted, or any.
        outcome = Outcome(int(rng.integers(-1, world.trees.n_classes)), rng.random() < 0.5)
        found = world.oracle.find(box, outcome, near, Deadline())
        assert (found is not None) == outcome.met(world.labels[world.inside(box)]).any()
        if found is not None:
            assert outcome.met(world.trees.predict(found[None])[0])
            for column, values, value in zip(world.schema.columns, box, found, strict=True):
                assert values.has(value)
                assert np.isnan(value) or column.floor(value) == value


@settings(max_examples=250)
@given(SEEDS)
def test_small_ensembles(seed):
    check_random_boxes(random_world(seed), np.random.default_rng(seed))


@settings(max_examples=40)
@given(SEEDS)
def test_the_best_row_is_found_and_nothing_beyond_it(seed):
    """With the cut at the greatest score, only a complete search gives both answers."""
    world = random_world(seed, n_columns=6, n_trees=30, depth=5, rule=CUT)
    box = tuple(ValueSet.of(values) for values in world.rows.T)
    best = world.greatest_score()
    for cut, exists in ((best, False), (np.nextafter(best, -np.inf), True)):
        vote = world.trees.vote._replace(cuts=np.array([float(cut)]), above=1)
        oracle = EnsembleOracle(Trees(world.trees.splits, vote, 6), world.schema, world.rows[:1])
        assert (oracle.find(box, Outcome(1), world.rows[0], Deadline()) is not None) == exists


@settings(max_examples=40)
@given(SEEDS)
def test_a_search_resumes_after_every_region(seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(oracle_module, "WORK_PER_CALL", 1)
        world = random_world(seed, n_columns=5, n_trees=20, depth=4)
        check_random_boxes(world, np.random.default_rng(seed))


@settings(max_examples=150)
@given(SEEDS, st.booleans())
def test_the_bound_on_a_score_holds_and_is_tight_given_time(seed, in_time):
    world, rng = random_world(seed, n_trees=16), np.random.default_rng(seed)
    trees = world.trees
    for _ in range(6):
        box, near = random_box(rng, world), world.rows[rng.integers(len(world.rows))]
        weights = rng.choice([-2.5, -1.0, 0.0, 0.1, 1.0], len(trees.vote.base))
        upper, row = world.oracle.bound(box, weights, near, Deadline(None if in_time else 0))
        inside = world.rows[world.inside(box)]
        if not len(inside):
            assert (upper, row) == (-np.inf, None)
            continue
        assert all(values.has(value) for values, value in zip(box, row, strict=True))
        assert (trees.scores(inside) @ weights).max() <= upper
        if in_time or len(inside) == 1:
            rounding = 1e-4 * trees.score_bound
            assert upper <= trees.scores(row[None])[0] @ weights + rounding


def stumps(tests):
    """A tree for each (column, threshold): its root, then its left and right leaves."""
    column = np.array([[column, LEAF, LEAF] for column, _ in tests]).ravel()
    threshold, node = np.repeat([threshold for _, threshold in tests], 3), np.arange(len(column))
    left, right = (np.where(column == LEAF, -1, node + step) for step in (1, 2))
    missing_left, no_sets = np.zeros(len(node), dtype=bool), np.full(len(node), NO_SET)
    return Splits(node[::3], column, left, right, threshold, missing_left, threshold, no_sets)


def between(low, high, kind, seen=(0.0,)):
    """The oracle of a model whose class is 1 just above `low` and up to `high`."""
    values = np.array([0, 0, 1, 0, 1, 0.0])[:, None]
    vote = Vote(values, np.zeros(2, dtype=np.int64), np.zeros(1), CUT, cuts=np.array([1.5]))
    trees = Trees(stumps([(0, low), (0, high)]), vote, 1)
    return EnsembleOracle(trees, schema_of([kind]), np.array(seen)[:, None])


def first_value(oracle, values=ALL, near=0.0):
    found = oracle.find((values,), Outcome(1), np.array([near]), Deadline())
    return None if found is None else found[0]


def test_a_cell_counts_only_if_the_column_can_hold_a_value_of_it():
    assert first_value(between(1.0, ONE_UP, NUMBER)) == ONE_UP
    assert first_value(between(1.0, ONE_UP, ("number", "float32"))) is None
    assert first_value(between(1.2, 1.8, ("integer", "int64"))) is None
    assert first_value(between(1.2, 2.8, ("integer", "int64"))) == 2
    assert first_value(between(200.0, 300.0, ("integer", "int8"))) is None


def test_a_box_counts_only_for_the_values_that_the_column_can_hold():
    oracle = between(1.0, 5.0, ("integer", "int64"))
    assert first_value(oracle, ValueSet.between(2.2, 2.8)) is None
    assert first_value(oracle, ValueSet()) is None


def test_values_come_from_the_near_row_or_else_the_data():
    oracle = between(1.0, 5.0, NUMBER, seen=(0.0, 2.0, 3.0, 4.0, 9.0))
    assert [first_value(oracle, near=near) for near in (2.5, 0.0, 7.0)] == [2.5, 2.0, 4.0]
    assert first_value(oracle, ValueSet.between(4.25, 4.5)) == 4.25


def test_columns_that_need_not_change_keep_their_values():
    vote = Vote(np.tile([0, 0, 1.0], 9)[:, None], np.zeros(9, dtype=np.int64), np.zeros(1), CUT)
    trees = Trees(
        stumps([(column, 0.5) for column in range(9)]), vote._replace(cuts=np.array([2.5])), 9
    )
    oracle = EnsembleOracle(trees, schema_of([NUMBER] * 9), np.ones((1, 9)))
    assert sorted(oracle.find((ALL,) * 9, Outcome(1), np.zeros(9), Deadline())) == [0] * 6 + [1] * 3


@pytest.mark.parametrize("float32", [False, True])
@pytest.mark.parametrize("weight", [1.0, 0.25])
def test_exact_ties_are_ruled_out_together(weight, float32):
    """Two trees on each of 60 columns cancel out, so all 2**60 rows tie."""
    values = weight * np.tile([[0, 0], [1, 0], [0, 1], [0, 0], [0, 1], [1, 0]], (60, 1))
    vote = Vote(values, np.zeros(120, dtype=np.int64), np.zeros(2), ARGMAX, float32, 120.0)
    trees = Trees(stumps([(tree // 2, 0.5) for tree in range(120)]), vote, 60)
    oracle = EnsembleOracle(trees, schema_of([NUMBER] * 60), np.zeros((1, 60)))
    assert oracle.find((ALL,) * 60, Outcome(1), np.zeros(60), Deadline()) is None


def test_ties_between_equal_inexact_leaves_are_settled_once():
    vote = Vote(np.full((180, 2), 0.1), np.zeros(60, dtype=np.int64), np.zeros(2), ARGMAX)
    trees = Trees(stumps([(column, 0.5) for column in range(60)]), vote, 60)
    oracle = EnsembleOracle(trees, schema_of([NUMBER] * 60), np.zeros((1, 60)))
    assert oracle.find((ALL,) * 60, Outcome(1), np.zeros(60), Deadline()) is None


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_bounds_are_as_tight_in_any_unit(unit):
    """Two trees on each of 60 columns cancel out, so all 2**60 rows score 18 units."""
    values = unit * np.tile([0, 0.1, 0.2, 0, 0.2, 0.1], 60)[:, None]
    cuts = unit * np.array([17.99, 18.01])
    vote = Vote(values, np.zeros(120, dtype=np.int64), np.zeros(1), CUT, cuts=cuts)
    trees = Trees(stumps([(tree // 2, 0.5) for tree in range(120)]), vote, 60)
    oracle = EnsembleOracle(trees, schema_of([NUMBER] * 60), np.zeros((1, 60)))
    assert oracle.find((ALL,) * 60, Outcome(1, negated=True), np.zeros(60), Deadline()) is None


@pytest.mark.parametrize(("leaf", "cuts"), [(1.0, [30.2, 30.8]), (0.1, [3.0, 3.0])])
def test_a_band_that_holds_no_sum_takes_no_search(leaf, cuts):
    values = np.tile([0, 0, leaf], 60)[:, None]
    vote = Vote(values, np.zeros(60, dtype=np.int64), np.zeros(1), CUT, cuts=np.array(cuts))
    trees = Trees(stumps([(column, 0.5) for column in range(60)]), vote, 60)
    oracle = EnsembleOracle(trees, schema_of([NUMBER] * 60), np.zeros((1, 60)))
    assert oracle.find((ALL,) * 60, Outcome(1), np.zeros(60), Deadline()) is None


def test_a_search_that_cannot_end_stops_at_the_deadline(monkeypatch):
    """All 2**60 rows tie, on different leaves that the library adds with rounding."""
    values = np.tile([[0, 0], [0.1, 0.1], [0.3, 0.3]], (60, 1))
    vote = Vote(values, np.zeros(60, dtype=np.int64), np.zeros(2), ARGMAX)
    trees = Trees(stumps([(column, 0.5) for column in range(60)]), vote, 60)
    oracle = EnsembleOracle(trees, schema_of([NUMBER] * 60), np.zeros((1, 60)))
    FakeClock(monkeypatch, tick=0.01)
    with pytest.raises(TimeLimitError):
        oracle.find((ALL,) * 60, Outcome(1), np.zeros(60), Deadline(0.1))
