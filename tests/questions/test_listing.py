"""Listing, counting and preferring, against the model's own `predict` on every point."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from sklearn.datasets import load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import suffice
from tests.search.hitting.brute import (
    as_sets,
    boolean_table,
    heaviest,
    loan,
    minimal_reasons,
    pairs,
    random_case,
    seeds,
)

R124, R134, R234 = (frozenset(f"x{i}" for i in text) for text in ("124", "134", "234"))


def test_the_loan_has_three_reasons():
    explainer, row = loan()
    reasons = explainer.reasons(row)
    assert [frozenset(reason.features) for reason in reasons] == [R124, R134, R234]
    assert reasons.complete
    assert explainer.count(row) == 3
    assert explainer.count(row, kind="contrastive") == 4
    assert explainer.relevance(row) == {
        **dict.fromkeys(["x1", "x2", "x3"], "relevant"),
        "x4": "necessary",
    }


@pytest.mark.parametrize(
    ("weights", "expected"),
    [((5, 1, 8, 4), {R134}), ((1, 1, 1, 10), {R124, R134, R234}), ((1, 10, 1, 10), {R124, R234})],
)
def test_the_loan_under_three_weightings(weights, expected):
    explainer, row = loan()
    prefer = pd.Series(weights, index=explainer.features)
    assert as_sets(explainer.reasons(row, prefer=prefer)) == expected
    assert as_sets(explainer.reasons(row, prefer=prefer.to_dict())) == expected
    by_test = explainer.reasons(row, prefer=prefer, unit="split")
    assert as_sets(by_test) == {frozenset(f"{name} <= 0.5" for name in s) for s in expected}


@given(seeds)
def test_reasons_counts_and_relevance_match_exhaustion(seed):
    case = random_case(seed)
    explainer, row = case.explainer, case.row
    excluded = [explainer.features[seed % len(explainer.features)]]
    for kind in ("sufficient", "contrastive"):
        expected = case.reasons(kind)
        assert as_sets(explainer.reasons(row, kind=kind)) == expected
        assert explainer.count(row, kind=kind) == len(expected)
        without = explainer.reasons(row, kind=kind, exclude=excluded)
        assert without.complete
        assert as_sets(without) == case.reasons(kind, exclude=excluded)
    for target in set(case.model.classes_) - {case.prediction}:
        reaching = explainer.reasons(row, kind="contrastive", target=target)
        assert as_sets(reaching) == case.reasons("contrastive", target)
    sufficient = case.reasons()
    for name, verdict in explainer.relevance(row).items():
        held = [name in members for members in sufficient]
        assert verdict == ("necessary" if all(held) else "relevant" if any(held) else "irrelevant")
    assert frozenset(explainer.sufficient(row).features) in sufficient


@given(seeds)
def test_preferences_match_exhaustion(seed):
    case, rng = random_case(seed), np.random.default_rng(seed)
    names = case.explainer.features
    tenths = dict(zip(names, rng.integers(-3, 4, len(names)).tolist(), strict=True))
    weights = {name: tenth / 10 for name, tenth in tenths.items()}
    cost = {name: int(rng.integers(3)) for name in names}
    first, second = set(names[:2]), set(names[3:])

    def weight(members):
        return sum(Fraction(tenths[name], 10) for name in members)

    def saving(members):
        return -sum(cost[name] for name in members)

    for kind in ("sufficient", "contrastive"):
        every = case.reasons(kind)
        for options, key in [
            ({"prefer": weights}, weight),
            ({"prefer": "smallest"}, lambda s: -len(s)),
            ({"cost": cost}, saving),
            ({"prefer": "smallest", "cost": cost}, saving),
            ({"prefer": weights, "cost": cost}, lambda s: (weight(s), saving(s))),
            ({"prefer": [first, second]}, lambda s: (len(s & first), len(s & second))),
        ]:
            reasons = case.explainer.reasons(case.row, kind=kind, **options)
            assert as_sets(reasons) == heaviest(every, key)
            assert reasons.complete
            assert reasons.proved


@given(seeds)
def test_the_direct_reason_is_the_path(seed):
    case = random_case(seed)
    encoder, tree = case.model
    nodes = tree.decision_path(encoder.transform(case.data.loc[[case.row.name]])).indices[:-1]
    inputs = encoder.get_feature_names_out()[tree.tree_.feature[nodes]]
    columns = {name.split("__")[1].split("_")[0] for name in inputs}
    path = frozenset(name if name in case.explainer.features else "pair" for name in columns)
    reason = case.explainer.direct(case.row)
    assert frozenset(reason.features) == path
    assert (reason.minimality != "unproven") == (path in case.reasons())
    assert reason.lower_bound <= min(map(len, case.reasons()))


def test_a_cell_between_two_integers_holds_no_counterexample():
    values = pd.DataFrame({"n": [0.0, 0.4, 0.8, 1.0]})
    tree = DecisionTreeClassifier().fit(values, [0, 1, 0, 0])
    whole = pd.DataFrame({"n": [0, 1]})
    assert suffice.Explainer(tree, values).count({"n": 0}, kind="contrastive") == 1
    assert suffice.Explainer(tree, whole).count({"n": 0}, kind="contrastive") == 0


def test_epsilon_confines_the_reasons():
    data = pd.DataFrame({"a": [0.0, 0.0, 1.0, 1.0], "b": [0.0, 1.0, 0.0, 1.0]})
    explainer = suffice.Explainer(DecisionTreeClassifier().fit(data, [0, 0, 0, 1]), data)
    row = {"a": 0.55, "b": 1.0}
    assert as_sets(explainer.reasons(row, epsilon=0.1)) == {frozenset("a")}
    assert as_sets(explainer.reasons(row)) == {frozenset("ab")}


def test_decimal_weights_tie_as_on_paper():
    data = boolean_table(3)
    tree = DecisionTreeClassifier().fit(data, data.x1 | (data.x2 & data.x3))
    prefer = {"x1": 0.3, "x2": 0.1, "x3": 0.2}
    assert len(suffice.Explainer(tree, data).reasons(data.iloc[-1], prefer=prefer)) == 2


def test_only_the_smallest_or_cheapest_are_labelled_minimum():
    explainer, row = loan()
    assert {reason.minimality for reason in explainer.reasons(row)} == {"subset"}
    smallest = explainer.reasons(row, prefer="smallest")[0]
    assert (smallest.minimality, smallest.lower_bound) == ("minimum", 3)
    (cheapest,) = explainer.reasons(row, cost={"x1": 2.5, "x2": 0.5})
    assert (cheapest.features, cheapest.lower_bound) == (("x2", "x3", "x4"), 2.5)


def test_a_scheme_is_named_by_its_weights():
    explainer, row = loan()
    weights = explainer.weights("random100", row)
    expected = heaviest({R124, R134, R234}, lambda members: weights[list(members)].sum())
    assert as_sets(explainer.reasons(row, prefer="random100")) == expected


def test_trillions_of_reasons_are_counted_and_preferred_without_a_list():
    explainer, row, switches = pairs(40)
    reasons = explainer.reasons(row, exclude=switches, limit=5)
    assert (len(reasons), reasons.stopped, reasons.total) == (5, "limit", 2**40)
    assert reasons.attribution().drop(switches).eq(0.5).all()
    prefer = {f"a{i}": 1 for i in range(39)}
    assert len(explainer.reasons(row, exclude=switches, prefer=prefer)) == 2


def test_a_list_cut_short_by_time_says_so():
    explainer, row, switches = pairs(40)
    reasons = explainer.reasons(row, exclude=switches, limit=None, time_limit=0)
    assert (reasons.complete, reasons.stopped) == (False, "time")
    assert "time ran out" in str(reasons)
    assert len(reasons[-1].features) == 40


@pytest.mark.parametrize("form", ["forest", "function"])
def test_other_forms_are_listed_and_preferred_alike(form):
    data, rng = boolean_table(6), np.random.default_rng(3)
    labels = data.sum(axis=1) + rng.integers(0, 2, len(data)) >= 4
    forest = RandomForestClassifier(5, random_state=0).fit(data, labels)
    model = forest if form == "forest" else lambda rows: forest.predict(rows)
    explainer, row = suffice.Explainer(model, data), data.iloc[-1]
    predictions = forest.predict(data)
    flips = {
        frozenset(data.columns[z == 0]) for z in data.to_numpy()[predictions != predictions[-1]]
    }
    every = minimal_reasons("sufficient", data.columns, flips)
    assert as_sets(explainer.reasons(row)) == every
    assert explainer.count(row) == len(every) > 3
    cut = explainer.reasons(row, limit=2)
    assert (len(cut), cut.stopped) == (2, "limit")
    with pytest.warns(suffice.SufficeWarning, match="2 reasons listed"):
        cut.attribution()
    weights = {"x1": 2, "x2": -1, "x5": 3}
    preferred = heaviest(every, lambda s: sum(weights.get(name, 0) for name in s))
    assert as_sets(explainer.reasons(row, prefer=weights)) == preferred
    assert as_sets(explainer.reasons(row, prefer=weights, limit=1)) <= preferred


def test_an_unfinished_search_is_neither_counted_nor_called_preferred():
    data = boolean_table(8)
    forest = RandomForestClassifier(3, random_state=0).fit(data, data.sum(axis=1) >= 4)
    explainer, row = suffice.Explainer(forest, data), data.iloc[-1]
    with pytest.raises(suffice.TimeLimitError):
        explainer.count(row, time_limit=0)
    reasons = explainer.reasons(row, prefer="smallest", time_limit=0)
    assert (reasons.complete, reasons.proved) == (False, False)
    assert "not proved preferred" in str(reasons)


def test_probabilistic_reasons_can_be_preferred():
    data = boolean_table(5)
    explainer = suffice.Explainer(DecisionTreeClassifier().fit(data, data.sum(axis=1) >= 3), data)
    delta = float(explainer.value(["x1", "x2", "x3"]))
    assert len(explainer.reasons(delta=delta)) == 10
    (reason,) = explainer.reasons(delta=delta, prefer={"x2": 1, "x4": 1, "x5": 1})
    assert reason.features == ("x2", "x4", "x5")
    assert reason.estimate.value == pytest.approx(delta)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefer": {"x1": math.nan}}, "weight of 'x1' is nan"),
        ({"prefer": {"x2": math.inf}}, "weight of 'x2' is inf"),
        ({"prefer": {"x1": "high"}}, "weight of 'x1' is 'high'"),
        ({"prefer": {"x9": 1}}, "Unknown feature 'x9'"),
        ({"prefer": pd.Series([1, 2], ["x1", "x1"])}, "'x1' two weights"),
        ({"prefer": "smalest"}, "Did you mean 'smallest'"),
        ({"prefer": [["x1"], ["x1", "x2"]]}, "'x1' is in two tiers"),
        ({"prefer": [5, 1, 8, 4]}, "tier of prefer is"),
        ({"prefer": 3}, "prefer is"),
        ({"limit": 0}, "limit is 0"),
    ],
)
def test_bad_preferences_are_refused_by_name(options, message):
    explainer, row = loan()
    with pytest.raises(suffice.InputError, match=message):
        explainer.reasons(row, **options)


def test_the_smallest_reasons_of_an_ensemble_are_listed_without_the_others():
    data, labels = load_wine(return_X_y=True, as_frame=True)
    model = RandomForestClassifier(15, max_depth=3, random_state=0).fit(data, labels)
    explainer = suffice.Explainer(model, data)
    row = next(r for _, r in data.iterrows() if len(explainer.reasons(r, prefer="smallest")) > 1)
    every = [reason.features for reason in explainer.reasons(row)]
    smallest = {features for features in every if len(features) == min(map(len, every))}
    assert 1 < len(smallest) < len(every)
    found = explainer.reasons(row, prefer="smallest")
    assert ({reason.features for reason in found}, found.total) == (smallest, len(smallest))
    first = explainer.reasons(row, prefer="smallest", limit=1)
    assert (first.stopped, first.proved, first[0].minimality) == ("limit", True, "minimum")
    assert first[0].features in smallest
