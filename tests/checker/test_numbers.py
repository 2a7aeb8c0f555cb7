"""Costs of any size, rare events, sampled values and the time limit."""

import itertools
import math
from functools import cache
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice.runtime.deadline import Clock
from tests.checker.cases import bare, statuses, subsets
from tests.checker.test_probable import continuous

NAMES = list("abcdefg")
CORNERS = pd.DataFrame(itertools.product([0, 1], repeat=len(NAMES)), columns=NAMES)
COSTS = [1e-9, 3e-9, 0.1, 0.2, 1, 2, 1e6, 1e12, 1e12 + 1]


@pytest.mark.parametrize("seed", range(8))
def test_costs_of_any_size_give_and_confirm_only_the_true_minimum(seed):
    rng = np.random.default_rng(seed)
    kind, delta = ("sufficient", "contrastive")[seed % 2], 0.99 if seed % 6 == 4 else None
    # Real numbers make the domain too large to enumerate, so programs are written.
    data = CORNERS.astype(float)
    score = data @ rng.integers(1, 4, len(NAMES))
    model = DecisionTreeClassifier(random_state=0).fit(data, score > score.median())
    labels = pd.Series(model.predict(data))
    cost = dict(zip(NAMES, rng.choice(COSTS, len(NAMES)).tolist(), strict=True))

    def holds(names):
        if delta:
            share = labels.groupby([labels * 0, *(data[name] for name in names)]).transform("mean")
            return (share**2 + (1 - share) ** 2).mean() >= delta
        kept = [name for name in NAMES if (name in names) == (kind == "sufficient")]
        return labels[data[kept].all(axis=1)].all() == (kind == "sufficient")

    def price(names):
        return math.fsum(cost[name] for name in names)

    reasons = sorted(filter(holds, subsets(NAMES)), key=price)
    least, row = price(reasons[0]), None if delta else data.iloc[-1]
    ask = getattr(suffice.Explainer(model, data), kind)
    reason = ask(row, delta=delta, cost=cost, method="minimum")
    assert (reason.minimality, price(reason.features)) == ("minimum", least)
    assert reason.lower_bound == least
    assert suffice.verify(reason, model, data).ok
    dearer = next(names for names in subsets(NAMES)[::-1] if holds(names))
    dearer = next((names for names in reasons if price(names) > least * (1 + 1e-14)), dearer)
    forged = bare(reason, features=list(dearer), lower_bound=least * (1 + 1e-14))
    found = statuses(suffice.verify(forged, model, data))
    assert found["lower_bound"] == "refuted"
    assert (found["minimality"] == "refuted") == (price(dearer) > least * (1 + 1e-14))


def test_decimal_costs_that_tie_on_paper_tie():
    model = DecisionTreeClassifier().fit(CORNERS, CORNERS.a | CORNERS.b & CORNERS.c)
    explainer, cost = suffice.Explainer(model, CORNERS), {"a": 0.3, "b": 0.1, "c": 0.2}
    reasons = explainer.reasons(CORNERS.iloc[-1], cost=cost)
    assert [suffice.verify(reason, model, CORNERS).ok for reason in reasons] == [True, True]


def rarely(model, chance):
    """The class is 0 unless a and b are both 1, or a and c; b and c rarely are."""
    data = CORNERS[["a", "b", "c"]].drop_duplicates()

    def rule(rows):
        return rows.a & (rows.b | rows.c)

    fitted = rule if model == "function" else DecisionTreeClassifier().fit(data, rule(data))
    drawn = suffice.Independent({name: {0: 1 - chance, 1: chance} for name in "bc"})
    return fitted, data, suffice.Explainer(fitted, data, distribution=drawn)


@pytest.mark.parametrize(("model", "chance"), [("tree", 1e-13), ("function", 1e-20)])
@pytest.mark.parametrize("row", [None, [1, 0, 0]])
def test_a_rare_event_is_not_taken_for_none(model, row, chance):
    model, data, explainer = rarely(model, chance)
    certain = explainer.sufficient(row, delta=1)
    assert {"b", "c"} <= set(certain.features)
    changing = explainer.contrastive(row, delta=0.9, relative=True)
    for reason in (certain, changing):
        verdict = suffice.verify(reason, model, data)
        assert verdict.ok, str(verdict)
        forged = reason.to_dict() | {"features": list(reason.features[:-1])}
        assert statuses(suffice.verify(forged, model, data))[reason.kind] == "refuted"
    forged = certain.to_dict() | {"baseline": certain.to_dict()["estimate"]}
    assert statuses(suffice.verify(forged, model, data))["baseline"] == "refuted"


@cache
def sampled():
    model, data = continuous()
    return suffice.Explainer(model, data).sufficient(delta=0.8)


@pytest.mark.parametrize("field", ["estimate", "baseline", "marginal"])
def test_a_sampled_value_is_not_confirmed_as_exact(field):
    saved = sampled().to_dict()
    assert saved[field]["sampled"]
    saved[field] |= {"low": saved[field]["value"], "high": saved[field]["value"], "sampled": False}
    assert statuses(suffice.verify(saved, *continuous()))[field] != "confirmed"


def test_an_interval_that_just_misses_the_value_is_refuted():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=list("abc"))
    data["a"] = np.linspace(-1, 9, 200)

    def model(rows):
        return rows.a > 0

    saved = suffice.Explainer(model, data).sufficient(data.iloc[-1], delta=0.5).to_dict()
    assert saved["features"] == []  # So the value is 0.9.
    saved["estimate"] = {"value": 0.91, "low": 0.903, "high": 0.917, "sampled": True}
    assert statuses(suffice.verify(saved, model, data))["estimate"] == "refuted"


def test_exact_values_over_many_spliced_rows_are_confirmed():
    data = pd.DataFrame(np.random.default_rng(0).integers(2, size=(3000, 11))).add_prefix("x")
    model = LogisticRegression().fit(data, data.x0 + data.x1 + data.x2 > 1)
    reason = suffice.Explainer(model, data, distribution="marginal").sufficient(delta=0.7)
    assert not reason.estimate.sampled
    assert suffice.verify(reason, model, data).ok


@pytest.mark.parametrize("delta", [None, 0.95])
def test_a_slow_model_is_checked_within_the_time_limit(delta):
    data = pd.DataFrame(np.random.default_rng(0).integers(10, size=(60, 5)), columns=list("abcde"))
    seconds = [0.0]

    def model(rows):
        seconds[0] += len(rows) / 1000
        return rows.a + rows.b > 9

    reason = suffice.Explainer(model, data).sufficient(delta=delta).to_dict()
    with mock.patch.object(Clock, "now", side_effect=lambda: seconds[0]):
        start = seconds[0]
        verdict = suffice.verify(reason, model, data, time_limit=10)
    assert seconds[0] - start <= 15
    assert verdict.unchecked
    assert not verdict.refuted


@pytest.mark.parametrize(("rare", "delta"), [(1e-20, 1), (5e-13, 1 - 1e-13)])
def test_a_rare_change_keeps_its_feature_in_the_reason(rare, delta):
    data = pd.DataFrame({"a": [0, 1, 2], "b": [0, 0, 0]})
    model = DecisionTreeClassifier().fit(data, [0, 1, 0])
    stated = suffice.Independent({"a": {0: 0.5, 1: rare, 2: 0.5 - rare}})
    reason = suffice.Explainer(model, data, distribution=stated).sufficient([0, 0], delta=delta)
    assert reason.features == ("a",)
    assert suffice.verify(reason, model, data).ok
