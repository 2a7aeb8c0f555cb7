"""Every search and label against all subsets."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice.runtime.deadline import Deadline
from suffice.search.valued.cuts import cheapest_by_cuts
from suffice.search.valued.finding import ValuedResult, _decided, _or_first_ranked
from suffice.search.valued.greedy import Trajectory
from suffice.search.valued.objective import Goal, Objective
from tests.values.brute import DISTRIBUTIONS, KINDS, MODELS, Truth, fitted, subsets

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")


class Case:
    def __init__(self, seed, form, distribution, kind, local, targeted):
        model, X = fitted(seed, form)
        self.kind, self.row = kind, X.iloc[seed] if local else None
        self.explainer = suffice.Explainer(model, X, distribution=distribution)
        self.options = {}
        others = set(self.explainer.predict(X)) - {self.explainer.predict(X)[seed]}
        if targeted and local and kind == "contrastive" and others:
            self.options["target"] = max(others)
        truth = Truth(model, X, distribution, row=self.row, **self.options)
        self.values = {members: truth.value(members, kind) for members in subsets("abcd")}

    def reasons(self, delta, relative, exclude):
        if relative:
            none, every = self.values[frozenset()], self.values[frozenset("abcd")]
            delta = none + delta * (every - none)
        least = max(delta - 1e-12, 1e-13)
        return [S for S, value in self.values.items() if value >= least and not S & exclude]


cases = st.builds(
    Case,
    st.integers(0, 7),
    st.sampled_from(MODELS),
    st.sampled_from(DISTRIBUTIONS),
    st.sampled_from(KINDS),
    st.booleans(),
    st.booleans(),
)
excluded = st.frozensets(st.sampled_from("abcd"), max_size=1)
costs = st.none() | st.dictionaries(st.sampled_from("abcd"), st.sampled_from([0, 0.3, 1, 2, 7]))


def draw_delta(data, case):
    """Often exactly the value of some set, where rounding would tip a careless comparison."""
    relative = data.draw(st.booleans())
    exact = [] if relative else sorted(min(v, 1.0) for v in case.values.values() if v > 1e-9)
    return data.draw(st.sampled_from([*exact, 0.3, 0.6, 0.8, 0.95, 1.0])), relative


@settings(max_examples=40)
@given(case=cases, cost=costs, exclude=excluded, data=st.data())
def test_reasons_and_their_labels_are_true(case, cost, exclude, data):
    delta, relative = draw_delta(data, case)
    reasons = case.reasons(delta, relative, exclude)
    options = case.options | {
        "delta": delta,
        "relative": relative,
        "exclude": exclude,
        "cost": cost,
    }
    ask = getattr(case.explainer, case.kind)

    def price(members):
        return sum((cost or {}).get(name, 1) for name in members)

    for method in ("shrink", "grow", "minimum"):
        if not reasons:
            with pytest.raises(suffice.NoReasonError) as raised:
                ask(case.row, method=method, **options)
            best = max(value for S, value in case.values.items() if not S & exclude)
            assert raised.value.best_value == pytest.approx(best)
            continue
        reason = ask(case.row, method=method, **options)
        found, least = frozenset(reason.features), min(map(price, reasons))
        assert found in reasons
        assert not any(other < found for other in reasons)
        assert reason.estimate.value == pytest.approx(case.values[found])
        assert reason.estimate.low >= reason.threshold
        assert reason.lower_bound <= least + 1e-9
        assert reason.minimality in (["minimum"] if method == "minimum" else ["minimum", "subset"])
        assert reason.minimality != "minimum" or price(found) == pytest.approx(least)
        assert reason.ratio_bound is None or price(found) <= reason.ratio_bound * least + 1e-9
        assert_steps_lead_to(reason, case.values, exclude)
        assert suffice.Reason.from_dict(reason.to_dict()) == reason


def assert_steps_lead_to(reason, values, exclude):
    if reason.steps:
        members = frozenset() if reason.steps[0].action == "add" else frozenset("abcd") - exclude
        for step in reason.steps:
            assert (step.feature in members) == (step.action == "remove")
            members ^= {step.feature}
            assert step.value == pytest.approx(values[members])
        assert members == set(reason.features)


@settings(max_examples=40)
@given(case=cases, exclude=excluded, data=st.data())
def test_listing_gives_every_minimal_reason(case, exclude, data):
    delta, relative = draw_delta(data, case)
    reasons = case.reasons(delta, relative, exclude)
    options = {"kind": case.kind, "delta": delta, "relative": relative, "exclude": exclude}
    if not reasons:
        with pytest.raises(suffice.NoReasonError):
            case.explainer.reasons(case.row, **options, **case.options)
        return
    minimal = {S for S in reasons if not any(other < S for other in reasons)}
    listed = case.explainer.reasons(case.row, **options, **case.options)
    assert listed.complete
    assert sorted(sorted(r.features) for r in listed) == sorted(map(sorted, minimal))
    first = case.explainer.reasons(case.row, limit=1, **options, **case.options)
    assert (len(first), first.complete) == (1, len(minimal) == 1)


@given(case=cases.filter(lambda case: not case.options))
def test_the_curve_holds_the_best_set_of_each_size(case):
    curve = case.explainer.curve(case.row, kind=case.kind)
    assert list(curve["size"]) == [len(features) for features in curve["features"]] == [*range(5)]
    best = [max(v for S, v in case.values.items() if len(S) == size) for size in range(5)]
    assert list(curve["value"]) == pytest.approx(
        [case.values[frozenset(S)] for S in curve.features]
    )
    assert list(curve["value"]) == pytest.approx(best)
    assert list(curve["bound"]) == pytest.approx(best)


class Tabulated(Objective):
    def __init__(self, names, values, shape):
        self.names, self.values, self.shape = names, values, shape

    def __call__(self, members):
        return self.values[frozenset(self.names[unit] for unit in members)]


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True, as_frame=True)
    return DecisionTreeClassifier(max_leaf_nodes=40, random_state=0).fit(X, y), X


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("distribution", ["independent", "empirical"])
def test_cuts_and_lazy_removals_agree_with_all_subsets(digits, kind, distribution):
    X = digits[1].iloc[:300, [10, 19, 21, 26, 28, 34, 36, 42, 43]] // 6
    model = DecisionTreeClassifier(max_leaf_nodes=30, random_state=0).fit(
        X, load_digits().target[:300]
    )
    explainer = suffice.Explainer(model, X, distribution=distribution)
    values = {S: explainer.value(S, kind=kind).value for S in subsets(list(X))}
    cost = dict(zip(X, np.random.default_rng(0).uniform(1, 3, 9), strict=True))
    shape = "supermodular" if kind == "sufficient" else "submodular"
    table = Tabulated(list(X), values, shape if distribution == "independent" else "monotone")
    for delta in np.quantile(list(values.values()), [0.4, 0.8]):
        ask = getattr(explainer, kind)
        least = min(sum(map(cost.get, S)) for S, value in values.items() if value >= delta - 1e-12)
        reason = ask(delta=delta, method="minimum", cost=cost)
        assert (reason.minimality, reason.lower_bound) == ("minimum", pytest.approx(least))
        assert ask(delta=delta).features == suffice.shrink(values.get, list(X), delta)
        # So few features are settled before any cut is made, so the cuts are asked directly.
        goal = Goal(table, delta - 1e-12, np.array([*cost.values()]), frozenset(range(9)))
        found, bound = cheapest_by_cuts(goal, goal.allowed, range(9), Deadline(), trust_shape=True)
        assert table(found) >= goal.aim
        assert goal.costs[list(found)].sum() == pytest.approx(least) == bound


@pytest.mark.parametrize("kind", KINDS)
def test_the_curves_bound_holds_beyond_what_can_be_enumerated(digits, kind):
    explainer = suffice.Explainer(*digits)
    curve = explainer.curve(kind=kind)
    assert list(curve["size"]) == list(range(65))
    for delta in (0.5, 0.8):
        least = getattr(explainer, kind)(delta=delta, method="minimum")
        assert least.minimality == "minimum"
        assert curve["bound"][len(least.features)] >= least.estimate.value - 1e-12
    assert curve["bound"][6] < curve["value"].iloc[-1]


def test_a_local_reason_is_single_until_its_subsets_are_ruled_out():
    X = np.random.default_rng(0).integers(2, size=(50, 14))
    explainer = suffice.Explainer(lambda rows: rows.sum(axis=1) % 2, X)
    reason = explainer.sufficient(X[0], delta=0.9)
    assert (len(reason.features), reason.minimality) == (14, "single")


@pytest.mark.parametrize("method", ["shrink", "grow", "minimum"])
@pytest.mark.parametrize("local", [False, True])
def test_no_time_still_gives_a_true_reason(digits, method, local):
    explainer, row = suffice.Explainer(*digits), digits[1].iloc[0] if local else None
    reason = explainer.sufficient(row, delta=0.9, method=method, time_limit=0)
    assert (reason.minimality, reason.undecided) == ("unproven", reason.features)
    assert explainer.value(reason.features, row).value >= 0.9
    assert "time limit" in str(reason)


def test_a_retry_does_not_take_all_the_units_for_a_reason():
    reason = frozenset({0, 1})

    class OneReason(Objective):
        sampled, affordable = True, 0

        def __call__(self, members):
            return float(members == reason)

    # The other two are free, so all four cost no more than the reason.
    goal = Goal(OneReason(), 0.5, np.array([1.0, 1.0, 0.0, 0.0]), frozenset(range(4)))
    found = ValuedResult(Trajectory(reason), "unproven", 0.0, frozenset({1}))
    assert _decided(goal, found, Deadline(None)).path.members == reason


def test_the_search_of_a_ranking_stops_at_the_deadline():
    deadline, everything = Deadline(None).capped(2), Trajectory(frozenset(range(64)))

    class Costly(Objective):
        def __call__(self, members):
            deadline.spend(1)
            return len(members) / 64

    goal = Goal(Costly(), 0.1, np.ones(64), everything.members)
    assert _or_first_ranked(goal, everything, [range(64)], deadline) is everything
    assert deadline.work == 2
