"""What only a long search or a large model calls for, forced on models that can be enumerated."""

from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suffice.engines.trees import annealing, closest, oracle, widening
from suffice.engines.trees.projection import Projection
from suffice.engines.trees.search import classify, new_search
from suffice.runtime.deadline import Deadline
from suffice.schema.valueset import ValueSet
from tests.engines.trees.brute import random_box, random_world
from tests.engines.trees.test_closest import MODELS, check_random_questions, fitted
from tests.engines.trees.test_rows import SEEDS, check_minimal, decision


@contextmanager
def annealing_at_every_region():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(annealing, "PATIENCE", 1)
        patch.setattr(annealing, "_BUDGETED_PATIENCE", 1)
        patch.setattr(annealing, "_SHARE", 1000)
        patch.setattr(annealing, "_BUDGETED_SWEEPS", 5)
        patch.setattr(oracle, "WORK_PER_CALL", 1)
        patch.setattr(closest, "WORK_PER_CALL", 1)
        yield


@settings(max_examples=60)
@given(SEEDS)
def test_the_chain_knows_the_margin_of_each_row_that_it_moves_to(seed):
    world, case, _ = decision(seed, n_columns=5, n_trees=20, depth=4)
    model, cells = world.oracle.model, world.oracle.values.inside(case.domain.box)[1]
    search = new_search(model, case.outcome, cells, world.trees.grid.cells(case.row[None])[0])
    if not len(search.rivals) or not annealing._list_root(model, search, search.region):
        return
    restricted, intervals = search.restricted, search.intervals
    chain = annealing.new_chain(
        restricted, intervals, np.zeros((2, len(intervals.test))), seed % 99
    )
    n_roots, n_forks = int(restricted.size["roots"]), int(restricted.size["forks"])
    for _ in range(5):
        annealing.sweep(restricted, intervals, chain, 2.0**34)
        margins = restricted.margin.copy()
        for fork in reversed(range(n_forks)):
            right = intervals.left[restricted.test[fork]] == 0
            margins[restricted.slot[fork]] = margins[n_roots + 2 * fork + right]
        assert chain.state["margin"] == margins[:n_roots].sum()


@settings(max_examples=40)
@given(SEEDS)
def test_annealing_leaves_a_reason_minimal(seed):
    world, case, _ = decision(seed, n_columns=5, n_trees=20, depth=4)
    view = world.oracle.at(case)
    with annealing_at_every_region():
        check_minimal(world, case, view, view.shrink(view.units, None, Deadline()))


@settings(max_examples=12)
@given(st.sampled_from([None, *MODELS]), st.integers(0, 999))
def test_annealing_leaves_the_nearest_row_nearest(name, seed):
    world = fitted(name) if name else random_world(seed, n_trees=30, depth=4)
    with annealing_at_every_region():
        check_random_questions(world, np.random.default_rng(seed))


@settings(max_examples=40)
@given(SEEDS)
def test_a_projection_classifies_the_rows_of_its_box_as_the_model_does(seed):
    world, rng = random_world(seed), np.random.default_rng(seed)
    box = random_box(rng, world)
    if not len(inside := np.flatnonzero(world.inside(box))):
        return
    small = Projection(world.trees, world.oracle.values.inside(box)[1], Deadline())
    scratch = np.empty(world.trees.n_trees, np.int32), np.empty(len(world.trees.vote.base))
    points = map(small.point, world.trees.grid.cells(world.rows[inside]))
    labels = [classify(small.model, point, *scratch) for point in points]
    assert labels == world.labels[inside].tolist()


@settings(max_examples=40)
@given(SEEDS, st.sampled_from([1, 2_000, 10_000, 30_000, 10**9]), st.sampled_from([0, 10**10]))
def test_widening_is_true_and_repeatable_wherever_its_work_ends(seed, work, per_node):
    world, case, _ = decision(seed, n_trees=20)
    view = world.oracle.at(case)
    members = view.shrink(view.units, None, Deadline()).members
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(widening, "_WORK_PER_NODE", per_node)
        patch.setattr(widening, "_WORK_PER_CELL", 0)
        patch.setattr(widening, "_SHARE_OF_WINDOWS", 1)
        patch.setattr(widening, "WORK_PER_CALL", 1)
        box, again = (view.widened(members, Deadline().capped(work)) for _ in range(2))
    assert box == again
    assert all(values.has(value) for values, value in zip(box, case.row, strict=True))
    assert not case.outcome.met(world.labels[world.inside(box)]).any()
    if work == 10**9:
        for at in members:  # No other category could join.
            for value in np.unique(world.rows[:, at]):
                if case.domain.schema.columns[at].kind == "category" and not box[at].has(value):
                    wider = (*box[:at], box[at] | ValueSet.point(value), *box[at + 1 :])
                    changes = case.outcome.met(world.labels[world.inside(wider)]).any()
                    assert changes or not case.domain.box[at].has(value)
