"""The best few features, and the order of any reason, against brute force."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

import suffice
from suffice import Explainer, verify
from tests.clock import FakeClock
from tests.small import cart, grid, linear
from tests.values.brute import DISTRIBUTIONS, KINDS, MODELS, Truth, cube, fitted, subsets

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")


@cache
def weighted():
    """Six numbers, too many to enumerate, of which c counts most, then a, then e."""
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 6)), columns=list("abcdef"))
    return linear(X, [2, 0, 4, 0, 1, 0], -3), X, dict.fromkeys(X, 1.0)


@settings(max_examples=30)
@given(
    seed=st.integers(0, 7),
    form=st.sampled_from(MODELS),
    distribution=st.sampled_from(DISTRIBUTIONS),
    kind=st.sampled_from(KINDS),
    local=st.booleans(),
    size=st.integers(1, 5),
    exclude=st.frozensets(st.sampled_from("abcd"), max_size=1),
)
def test_it_is_the_best_set_and_has_no_padding(
    seed, form, distribution, kind, local, size, exclude
):
    model, X = fitted(seed, form)
    row = X.iloc[seed] if local else None
    ask = getattr(Explainer(model, X, distribution=distribution), kind)
    reason = ask(row, size=size, exclude=exclude, method="minimum")
    truth = Truth(model, X, distribution, row=row)
    values = {S: truth.value(S, kind) for S in subsets(set("abcd") - exclude) if len(S) <= size}
    best = max(values.values())
    assert values[frozenset(reason.features)] == pytest.approx(best, abs=1e-9)
    assert reason.estimate.value == reason.upper_bound == pytest.approx(best, abs=1e-9)
    assert reason.optimal
    assert len(reason.features) == min(len(S) for S in values if values[S] > best - 1e-12)
    for place in range(len(reason.features)):
        rivals = [values[frozenset([*reason.ranked[:place], f])] for f in reason.ranked[place:]]
        assert rivals[0] == pytest.approx(max(rivals), abs=1e-9)
    verdict = verify(reason.to_dict(), model, X)
    assert verdict.ok, str(verdict)


@pytest.mark.parametrize(("kind", "local"), [("sufficient", True), *((k, False) for k in KINDS)])
def test_the_best_is_proved_where_sets_are_too_many_to_try_at_a_glance(kind, local):
    X = cube(12)
    model = cart(X, np.random.default_rng(3).random(len(X)) < 0.5, max_leaf_nodes=60)
    labels = model.predict(X).reshape([2] * 12).astype(float)

    def value(members):
        free = tuple(j for j in range(12) if (j in members) != (kind == "sufficient"))
        ones = labels.mean(axis=free)
        if local:
            return 1 - abs(ones.flat[0] - labels.flat[0])
        flips = (2 * ones * (1 - ones)).mean()
        return 1 - flips if kind == "sufficient" else flips

    best = max(value(members) for members in subsets(range(12)) if len(members) <= 4)
    ask, row = getattr(Explainer(model, X), kind), X.iloc[0] if local else None
    quick, proved = ask(row, size=4), ask(row, size=4, method="minimum")
    assert quick.estimate.value - 1e-9 <= best
    assert quick.upper_bound is None if local else best <= quick.upper_bound + 1e-9
    assert proved.optimal
    assert proved.estimate.value == pytest.approx(best)
    assert "Proved the best" in str(proved)


def test_a_sampled_value_is_honest_and_idle_features_are_left_out():
    model, X, row = weighted()
    reason = Explainer(model, X).sufficient(row, size=2)
    assert reason.features == ("a", "c")
    assert reason.ranked == ("c", "a")
    assert (reason.optimal, reason.upper_bound, reason.minimality) == (False, None, "unproven")
    one = Explainer(model, X).sufficient(row, size=3, only=["b", "c", "d"])
    assert one.features == ("c",)
    truth = (np.add.outer(2 * X.a.to_numpy(), X.e.to_numpy()) + 1 > 0).mean()
    assert one.estimate.low < truth < one.estimate.high
    assert "This feature does not settle the decision" in str(one)
    assert verify(one, model, X).ok


def test_only_an_exact_certainty_is_said_to_settle_the_decision():
    model, X, row = weighted()
    sampled = Explainer(model, X).sufficient(row | {"c": 9.0}, size=1)
    assert (sampled.features, sampled.estimate.value) == (("c",), 1)
    assert "a sample is no proof" in str(sampled)
    X = cube(3)
    exact = Explainer(cart(X, X.x1 & X.x2), X).sufficient(X.iloc[7], size=3)
    assert "These 2 features settle the decision" in str(exact)


def test_features_that_count_only_together_are_found_by_sampling():
    _, X, _ = weighted()
    X = X.assign(**{f"n{j}": X.a.sample(frac=1, random_state=j).to_numpy() for j in range(8)})
    explainer = Explainer(lambda rows: (rows.b > 0) ^ (rows.f > 0), X)
    assert explainer.sufficient(dict.fromkeys(X, 1.0), size=2).features == ("b", "f")


def test_groups_targets_and_distances():
    model, X, row = weighted()
    grouped = Explainer(model, X, groups={"pair": ["a", "c"]})
    assert grouped.sufficient(row, size=1).features == ("pair",)
    change = Explainer(model, X).contrastive(row, size=1, target=0)
    assert (change.features, change.counterfactual_prediction) == (("c",), 0)
    regressor = LinearRegression().fit(X, 5 * X.d + X.b)
    near = Explainer(regressor, X).sufficient(row, size=1, within=1)
    assert near.features == ("d",)
    assert verify(near, regressor, X).ok


def test_no_time_gives_a_true_answer_that_says_so(monkeypatch):
    model, X = fitted(7, "tree")
    FakeClock(monkeypatch)
    reason = Explainer(model, X).sufficient(size=2, method="minimum", time_limit=0)
    assert not reason.optimal
    assert "time limit" in str(reason)
    assert verify(reason, model, X).ok


def test_batches_pickles_and_files_keep_the_answer_and_its_order():
    model, X, row = weighted()
    explainer = Explainer(model, X)
    for options in ({"size": 2}, {"delta": 0.9}, {}):
        alone = explainer.sufficient(row, **options)
        _, batched = explainer.batch([X.iloc[0], row], **options)
        copies = batched, pickle.loads(pickle.dumps(alone)), alone.from_dict(alone.to_dict())
        assert alone.ranked[:2] == ("c", "a")
        assert all(copy == alone and copy.ranked == alone.ranked for copy in copies)


@pytest.mark.parametrize("unit", ["feature", "split"])
@pytest.mark.parametrize("opaque", [False, True])
def test_a_condition_that_nearly_all_rows_meet_comes_last(unit, opaque):
    X = grid(married=range(50), age=range(4), debt=range(5))
    tree = cart(X, (X.married > 0) & (X.age > 1) & (X.debt > 3))
    explainer = Explainer(tree.predict if opaque and unit == "feature" else tree, X)
    reason = explainer.sufficient(X.iloc[-1], unit=unit)
    assert [name.split()[0] for name in reason.ranked] == ["debt", "age", "married"]
    assert explainer.sufficient().ranked == ("debt", "age", "married")


def test_slack_bounds_the_value_without_any_one_feature():
    X = pd.DataFrame(np.linspace(0, 1, 1000)[:, None].repeat(3, 1), columns=list("abc"))

    def model(rows):
        return (rows.a > 0.1) & (rows.b > 0.7)

    reason = Explainer(model, X).sufficient(dict.fromkeys(X, 1.0), delta=0.9)
    assert (reason.features, reason.undecided) == (("a", "b"), ("a",))
    assert 0 < reason.slack < 0.02  # Without a, the value is 0.9 exactly.
    assert "spare" not in str(reason)
    assert "against an aim of 90%" in str(reason)
    assert suffice.Reason.from_dict(reason.to_dict()).slack == reason.slack
