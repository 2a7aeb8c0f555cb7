import functools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression

from suffice import Bands, Explainer, InputError, Rule, RuleSet, verify
from tests.checker.cases import statuses
from tests.small import cart


def applicants(count, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "income": np.where(rng.random(count) < 0.15, np.nan, rng.normal(50, 15, count)),
            "debt": rng.integers(0, 40, count),
            "job": pd.Categorical(rng.choice(["a", "b", "c", None], count), ["a", "b", "c"]),
            "noise": rng.random(count).astype(np.float32),
        }
    )


@functools.cache
def lender():
    data = applicants(3000, 0)
    risk = data.debt - data.income.fillna(20) / 2 + 12 * (data.job == "b") + 9 * data.job.isna()
    labels = np.where(risk + np.random.default_rng(0).normal(0, 4, len(data)) > 8, "no", "yes")
    model = HistGradientBoostingClassifier(max_iter=20, random_state=0).fit(data, labels)
    return model, data, Explainer(model, data)


def saved(answer):
    return json.loads(json.dumps(answer.to_dict(), allow_nan=False))


OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "size": st.integers(1, 3),
        "exclude": st.sampled_from([["debt"], ["income", "job"]]),
        "precision": st.sampled_from([0.8, 0.99, 1.0]),
    },
)


@given(st.integers(0, 2999), OPTIONS)
def test_a_rule_holds_for_its_row_and_its_figures_are_those_of_a_recount(at, options):
    model, data, explainer = lender()
    rule = explainer.rule(data.iloc[at], **options)
    inside = np.ones(len(data), dtype=bool)
    for condition in rule.conditions:
        inside &= [condition.holds(value) for value in data[condition.feature].astype(object)]
    assert inside[at]
    assert (rule.holds(data) == inside).all()
    assert rule.prediction == model.predict(data.iloc[[at]])[0]
    assert len(rule.features) <= options.get("size", 4)
    assert set(rule.features).isdisjoint(options.get("exclude", ()))
    assert rule.reached == (rule.precision.low >= options.get("precision", 0.95))
    assert ("is confirmed" in str(rule)) == rule.reached
    verdict = verify(saved(rule), model, data)
    assert verdict.ok, str(verdict)


def test_rules_hold_their_precision_at_the_stated_confidence():
    """The truth is a large fresh sample. A low confidence leaves room for errors to show."""

    def model(table):
        return (table.debt + 30 * table.noise - table.income.fillna(20) / 2 > 10).to_numpy()

    fresh = applicants(200_000, 1000)
    labels, reached, wrong = model(fresh), 0, 0
    for seed in range(100):
        data = applicants(1200, seed)
        rule = Explainer(model, data, random_state=seed).rule(
            data.iloc[0], precision=0.9, confidence=0.8
        )
        true = (labels[rule.holds(fresh)] == rule.prediction).mean()
        reached += rule.reached
        wrong += not rule.precision.low <= true <= rule.precision.high
    assert reached >= 60
    assert wrong <= 20


def test_the_search_does_not_see_the_held_out_rows():
    """Labels are noise that the model knows by heart, so no rule can truly have the precision."""
    data = pd.DataFrame(np.random.default_rng(0).random((600, 30)))
    explainer = Explainer(cart(data, np.random.default_rng(1).random(600) < 0.5), data)
    assert not any(explainer.rule(data.iloc[at], precision=0.7).reached for at in range(20))


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_a_true_box_is_found_nearly_whole(seed):
    data = applicants(4000, seed)
    truth = (data.debt.between(10, 30) & data.job.isin(["a", "c"]) & ~(data.income < 40)).to_numpy()
    model = HistGradientBoostingClassifier(max_iter=30).fit(data, truth)
    rule = Explainer(model, data).rule(data[truth].iloc[0])
    assert rule.reached
    assert rule.holds(data)[truth].mean() > 0.9
    assert "noise" not in rule.features


def test_a_rule_that_misses_its_precision_says_so():
    _, data, explainer = lender()
    rule = explainer.rule(data.iloc[0], only=["noise"])
    assert not rule.reached
    assert "95%, is not reached" in str(rule)


def test_rules_cover_the_data_and_come_back_from_their_saved_form():
    model, data, explainer = lender()
    found = explainer.rules()
    assert found.reached
    assert {rule.prediction for rule in found} == {"no", "yes"}
    assert found.holds(data).mean() == found.coverage.value == pytest.approx(sum(found.added))
    assert found.coverage.value > 0.7
    assert verify(saved(found), model, data).ok
    for answer, kind in ((found, RuleSet), (found[0], Rule)):
        assert kind.from_dict(saved(answer)) == answer == pickle.loads(pickle.dumps(answer))


def test_bands_and_regressors_have_rules():
    data = applicants(2000, 0)[["debt", "noise"]]
    model = LinearRegression().fit(data, data.debt)
    rule = Explainer(model, data).rule({"debt": 20, "noise": 0.5}, within=5.5)
    assert ([str(c) for c in rule.conditions], rule.reached) == (["15 <= debt <= 25"], True)
    assert verify(saved(rule), model, data).ok
    rule = Explainer(Bands(model, [9.5]), data).rule({"debt": 3, "noise": 0.5})
    assert ([str(c) for c in rule.conditions], rule.score) == (["debt <= 9"], pytest.approx(3))


@pytest.mark.parametrize(
    ("forge", "claim"),
    [
        (lambda rule: rule["precision"].update(low=rule["precision"]["value"]), "precision"),
        (lambda rule: rule.update(tried=1), "precision"),
        (lambda rule: rule.update(support=rule["support"] + 1), "coverage"),
        (lambda rule: rule["question"].update(precision=0.9999), "reached"),
        (lambda rule: rule["conditions"].pop(0), "features"),
        (lambda rule: rule["conditions"][0].update(share=0.999), "conditions"),
        (lambda rule: rule.update(prediction="maybe"), "prediction"),
    ],
)
def test_a_forged_rule_is_refuted(forge, claim):
    model, data, explainer = lender()
    rule = saved(explainer.rule(data.iloc[0]))
    forge(rule)
    assert statuses(verify(rule, model, data))[claim] == "refuted"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"precision": 0}, "above 0"),
        ({"precision": 1.5}, "at most 1"),
        ({"size": 0}, "at least 1"),
        ({"precision": 0.9999}, "too few to confirm"),
        ({"exclude": ["incom"]}, "Did you mean 'income'"),
    ],
)
def test_bad_options_are_refused(options, cause):
    _, data, explainer = lender()
    with pytest.raises(InputError, match=cause):
        explainer.rule(data.iloc[0], **options)
