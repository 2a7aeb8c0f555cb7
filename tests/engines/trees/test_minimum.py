"""The least reason and the widened box against trying a row of every cell."""

import itertools
from fractions import Fraction
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from suffice.engines.trees import minimum
from suffice.runtime.deadline import Deadline
from suffice.search.exact import ExactSearch
from suffice.search.oracle import Contrastive, Sufficient
from tests.engines.trees.brute import random_world

SEEDS = st.integers(0, 2**32)
COSTS = st.sampled_from([[1.0], [0.0, 1.0, 3.0], [0.1, 0.2, 0.3], [1e-9, 1.0, 1e12]])
SUBSETS = [frozenset(s) for n in range(6) for s in itertools.combinations(range(5), n)]


def decision(seed):
    world, rng = random_world(seed, n_columns=5, n_trees=20, depth=4), np.random.default_rng(seed)
    return world, world.case(rng.integers(len(world.rows))), rng


@settings(max_examples=150)
@given(SEEDS, COSTS, st.sampled_from([Sufficient, Sufficient, Contrastive]), st.booleans())
def test_the_minimum_is_the_cheapest_of_all_reasons(seed, prices, side, from_below):
    world, case, rng = decision(seed)
    costs, allowed = rng.choice(prices, 5), frozenset(np.flatnonzero(rng.random(5) < 0.9).tolist())

    def holds(members):
        if side is Contrastive:
            return world.can_change(case, members)
        return not world.can_change(case, SUBSETS[-1] - members)

    def total(members):
        return sum(Fraction(str(costs[unit])) for unit in members)

    totals = [total(s) for s in SUBSETS if s <= allowed and holds(s)]
    with mock.patch.object(minimum, "_SHARE_FROM_ABOVE", 0.0 if from_below else 0.85):
        found = ExactSearch(side(world.oracle.at(case)), costs, allowed, Deadline(30)).minimum()
    if not totals:
        assert found is None
        return
    assert holds(found.members)
    assert found.members <= allowed
    assert found.lower_bound == total(found.members) == min(totals)


@settings(max_examples=150)
@given(SEEDS)
def test_a_widened_box_keeps_the_class_and_lacks_no_category_that_would_too(seed):
    world, case, _ = decision(seed)
    oracle = world.oracle.at(case)
    members = oracle.shrink(oracle.units, None, Deadline()).members
    box = world.oracle.at(case).widened(members, Deadline())
    assert all(values.has(value) for values, value in zip(box, case.row, strict=True))
    assert not case.outcome.met(world.labels[world.inside(box)]).any()
    for at in members:
        if case.domain.schema.columns[at].kind == "category":
            others = (*box[:at], case.domain.box[at], *box[at + 1 :])
            changing = world.rows[world.inside(others) & case.outcome.met(world.labels), at]
            absent = world.rows[world.inside(others) & ~world.inside(box), at]
            assert set(np.nan_to_num(absent, nan=-1)) == set(np.nan_to_num(changing, nan=-1))


@settings(max_examples=150)
@given(SEEDS, st.sampled_from([[1.0], [1.0, 2.0], [0.25, 0.5, 0.75]]))
def test_every_reason_of_least_cost_is_listed_once(seed, prices):
    world, case, rng = decision(seed)
    costs, everything = rng.choice(prices, 5), SUBSETS[-1]
    totals = {
        s: costs[list(s)].sum() for s in SUBSETS if not world.can_change(case, everything - s)
    }
    total = min(totals.values())
    listed = list(world.oracle.at(case).within_cost(costs, everything)(total, Deadline(30)))
    assert sorted(map(sorted, listed)) == sorted(sorted(s) for s in totals if totals[s] == total)
