"""Exact questions through the explainer, against brute force."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import suffice
from suffice.runtime.deadline import Deadline
from suffice.search.program import Program
from tests.questions.brute import indices, kinds, methods, problems, subsets
from tests.small import cart

costs = st.none() | st.lists(st.sampled_from([0, 0.1, 0.2, 0.3, 1, 7]), min_size=5, max_size=5)


@settings(max_examples=80)
@given(problems, st.none() | indices, kinds, methods, costs, st.sets(st.integers(0, 3), max_size=2))
def test_one_reason_is_minimal_and_labelled_truly(problem, index, kind, method, prices, left_out):
    exclude = {problem.features[position] for position in left_out}
    cost = prices and dict(zip(problem.features, prices, strict=False))
    truth = {found for found in problem.reasons(index, kind) if not found & exclude}
    row = None if index is None else problem.grid.iloc[index]
    ask = getattr(problem.explainer, kind)
    if not truth:
        with pytest.raises(suffice.NoReasonError):
            ask(row, method=method, cost=cost, exclude=exclude)
        return
    reason = ask(row, method=method, cost=cost, exclude=exclude)

    def price(features):
        return sum(cost[name] for name in features) if cost else len(features)

    least = min(map(price, truth))
    assert frozenset(reason.features) in truth
    assert reason.lower_bound <= least + 1e-9
    assert reason.minimality in (("minimum",) if method == "minimum" else ("minimum", "subset"))
    if reason.minimality == "minimum":
        assert price(reason.features) == pytest.approx(least)


@settings(max_examples=30)
@given(problems, st.none() | indices, kinds)
def test_every_reason_is_listed_once(problem, index, kind):
    truth = problem.reasons(index, kind)
    row = None if index is None else problem.grid.iloc[index]
    found = problem.explainer.reasons(row, kind=kind)
    assert found.complete
    assert len(found) == len(truth)
    assert {frozenset(reason.features) for reason in found} == truth


@given(problems, indices)
def test_relevance(problem, index):
    truth = problem.reasons(index, "sufficient")
    shares = {name: sum(name in found for found in truth) for name in problem.features}
    words = {0: "irrelevant", len(truth): "necessary"}
    expected = {name: words.get(share, "relevant") for name, share in shares.items()}
    assert problem.explainer.relevance(problem.grid.iloc[index]) == expected


@given(problems, indices, methods)
def test_target(problem, index, method):
    row = problem.grid.iloc[index]
    for target in set(problem.labels) - {problem.labels[index]}:
        reason = problem.explainer.contrastive(row, target=target, method=method)
        assert frozenset(reason.features) in problem.reasons(index, "contrastive", target)
        assert problem.model.predict(reason.counterfactual) == [target]


@given(problems, indices, methods)
def test_no_time_still_gives_a_true_reason(problem, index, method):
    row = problem.grid.iloc[index]
    reason = problem.explainer.sufficient(row, method=method, time_limit=0)
    truth = problem.reasons(index, "sufficient")
    assert problem.suffices(index, reason.features)
    assert reason.lower_bound <= min(map(len, truth))
    assert (reason.minimality == "unproven") == bool(reason.undecided)
    assert reason.undecided or frozenset(reason.features) in truth


@pytest.mark.parametrize("seed", range(12))
def test_a_program_tells_apart_costs_of_any_size(seed):
    rng, size = np.random.default_rng(seed), 9
    prices = [
        10 ** rng.uniform(-9, 12, size),
        1e12 + rng.integers(5, size=size),
        1e-9 * (1 + 1e-9 * rng.integers(5, size=size)),
        rng.choice([0, 1e-9, 2e-9, 1, 3, 1e12], size),
    ][seed % 4]
    exact = [Fraction(repr(price)) for price in prices.tolist()]
    program, choices = Program(prices, frozenset(range(size))), subsets(range(size))
    for _ in range(3):
        for needed in (rng.choice(size, 2, replace=False).tolist() for _ in range(3)):
            program.require(needed)
            choices = [choice for choice in choices if choice.intersection(needed)]
        totals = {choice: sum(exact[unit] for unit in choice) for choice in choices}
        solution = program.solve(Deadline())
        assert solution.optimal
        assert totals[solution.members] == min(totals.values())


def test_a_prohibitive_cost_does_not_blur_the_minimum():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(0, 2, (400, 12)), columns=list("abcdefghijkl"))
    ex = suffice.Explainer(cart(X, rng.random(400) < 0.15), X)
    cost = {name: 1 + float(rng.random()) for name in X} | {"l": 1e18}
    for i in range(15):
        row = X.iloc[i]
        best = min(sum(cost[f] for f in s) for s in ex.reasons(row).feature_sets())
        reason = ex.sufficient(row, method="minimum", cost=cost, time_limit=None)
        assert reason.lower_bound <= best * (1 + 1e-9)
        if reason.minimality == "minimum" or best < 1e18:
            assert sum(cost[f] for f in reason.features) == pytest.approx(best, rel=1e-9)


def test_a_program_stops_at_its_cap_of_work_with_a_true_bound():
    """Covering the lines of the affine space AG(3, 3) takes 18 points, and much branching."""
    points = np.array(list(np.ndindex(3, 3, 3)))
    third = (-points[:, None] - points) % 3 @ [9, 3, 1]
    program = Program(np.ones(27), frozenset(range(27)))
    for line in {frozenset([a, b, third[a, b]]) for a in range(27) for b in range(a)}:
        program.require(line)
    deadline = Deadline().capped(1)
    members, bound, optimal = program.solve(deadline)
    assert not optimal
    assert 9 <= bound < 18 <= len(members)
    assert deadline.expired
