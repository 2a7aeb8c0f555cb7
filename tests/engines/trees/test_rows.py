"""The view from one row against trying a row of every cell."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suffice.engines.trees import oracle as oracle_module
from suffice.models.outcome import Outcome
from suffice.runtime.deadline import Deadline
from tests.engines.trees.brute import random_world

SEEDS = st.integers(0, 2**32)


def decision(seed, **shape):
    """A world, and one of its rows with either all other classes or one target for rivals."""
    world, rng = random_world(seed, **shape), np.random.default_rng(seed)
    position = rng.integers(len(world.rows))
    target = (int(world.labels[position]) + 1) % world.trees.n_classes
    return world, world.case(position, Outcome(target) if rng.random() < 0.3 else None), rng


def check_minimal(world, case, oracle, shrunk):
    free = oracle.units - shrunk.members
    assert not shrunk.undecided
    assert not world.can_change(case, free)
    for member in shrunk.members:
        assert any(changed <= free | {member} for changed in oracle.known)
    for changed, row in oracle.known.items():
        assert case.changed(row) == changed
        assert case.outcome.met(world.trees.predict(row[None])[0])
        assert all(values.has(value) for values, value in zip(case.domain.box, row, strict=True))


@settings(max_examples=100)
@given(SEEDS)
def test_successive_searches_do_not_mislead_each_other(seed):
    world, case, rng = decision(seed, n_columns=5, n_trees=20, depth=4)
    oracle = world.oracle.at(case)
    for _ in range(12):
        free = frozenset(np.flatnonzero(rng.random(5) < 0.5).tolist())
        found = oracle.search(free, Deadline())
        assert (found is not None) == world.can_change(case, free)
        if found is not None:
            assert case.changed(found) <= free
            assert case.outcome.met(world.trees.predict(found[None])[0])


@settings(max_examples=100)
@given(SEEDS)
def test_shrink_gives_a_minimal_reason_with_its_witnesses(seed):
    world, case, _ = decision(seed, n_columns=5, n_trees=20, depth=4)
    oracle = world.oracle.at(case)
    assert sorted(oracle.removal_order()) == list(range(5))
    check_minimal(world, case, oracle, oracle.shrink(oracle.units, None, Deadline()))


@settings(max_examples=50)
@given(SEEDS)
def test_shrink_follows_a_given_order(seed):
    world, case, rng = decision(seed, n_columns=5)
    oracle, order = world.oracle.at(case), rng.permutation(5).tolist()
    free = set()
    for feature in order:
        if not world.can_change(case, free | {feature}):
            free.add(feature)
    assert oracle.shrink(oracle.units, order, Deadline()).members == oracle.units - free


@settings(max_examples=50)
@given(SEEDS)
def test_shrink_resumes_and_returns_to_features_that_it_put_off(seed):
    world, case, _ = decision(seed, n_columns=5, n_trees=20, depth=4)
    oracle = world.oracle.at(case)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(oracle_module, "WORK_PER_CALL", 1)
        patch.setattr(oracle_module, "FIRST_BUDGET", 1)
        check_minimal(world, case, oracle, oracle.shrink(oracle.units, None, Deadline()))


class Countdown(Deadline):
    """Expires once it has been looked at a number of times."""

    def __init__(self, looks):
        super().__init__()
        self.looks = looks

    @property
    def expired(self):
        self.looks -= 1
        return self.looks < 0


@settings(max_examples=50)
@given(SEEDS, st.integers(0, 8))
def test_an_interrupted_shrink_is_true_and_can_be_finished(seed, looks):
    world, case, _ = decision(seed, n_columns=5, n_trees=20, depth=4)
    oracle = world.oracle.at(case)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(oracle_module, "WORK_PER_CALL", 1)
        members, undecided = oracle.shrink(oracle.units, None, Countdown(looks))
    free = oracle.units - members
    assert undecided <= members
    assert not world.can_change(case, free)
    assert all(world.can_change(case, free | {member}) for member in members - undecided)
    check_minimal(world, case, oracle, oracle.shrink(members, None, Deadline()))
