import functools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsClassifier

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


@pytest.mark.slow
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


def uniform(count, width, seed=0):
    return pd.DataFrame(np.random.default_rng(seed).random((count, width))).add_prefix("x")


def above_half(rows):
    return (rows.mean(axis=1) > 0.5).to_numpy()


@pytest.mark.filterwarnings("ignore:The model is treated as a black box")
def test_a_model_that_knows_the_data_by_heart_is_not_trusted_on_it():
    data, fresh = uniform(1500, 60), uniform(4000, 60, seed=1)
    labels = (data.x0 > 0.5) & (data.x1 > 0.5)
    model = KNeighborsClassifier(1).fit(data, labels)
    rule = Explainer(model, data).rule(data[labels].iloc[0])
    true = model.predict(fresh[rule.holds(fresh)]).mean()
    assert rule.trials.held_out.right > 0.95 * rule.support
    assert not rule.reached
    assert rule.precision.low <= true < 0.9
    assert rule.precision.value == rule.trials.made_up.right / rule.trials.made_up.rows
    assert verify(saved(rule), model, data).ok


def test_most_rules_that_hold_are_confirmed_on_a_few_thousand_rows():
    data, fresh = uniform(3000, 4), uniform(20_000, 4, seed=1)
    model = RandomForestClassifier(20, random_state=0).fit(data, above_half(data))
    explainer, labels = Explainer(model, data), model.predict(fresh)
    confirmed = [rule for at in range(20) if (rule := explainer.rule(data.iloc[at])).reached]
    assert len(confirmed) >= 10
    for rule in confirmed:
        assert (labels[rule.holds(fresh)] == rule.prediction).mean() >= rule.precision.low >= 0.95


@pytest.mark.parametrize("levels", [None, 6])
def test_copies_are_no_evidence(levels):
    real = uniform(200, 5) if levels is None else (uniform(200, 5) * levels).round() / levels
    data = real.sample(4000, replace=True, random_state=0)
    rule = Explainer(above_half, data).rule(data.iloc[0])
    assert rule.held_out < 150
    assert not rule.reached
    assert rule.trials.with_copies.rows > 10 * rule.support
    assert verify(saved(rule), above_half, data).ok
    forged = saved(rule)
    del forged["trials"]["with_copies"]
    assert statuses(verify(forged, above_half, data))["precision"] == "refuted"


def test_a_row_that_is_truly_common_counts_against_a_rule():
    def model(rows):
        return (rows.x0 != 0.5).to_numpy()

    data = uniform(1500, 12)
    data.iloc[1000:] = 0.5
    rule = Explainer(model, data).rule(data.iloc[0], only=[])
    assert rule.trials.held_out.right >= rule.support - 1
    assert rule.precision.low < 2 / 3 < rule.precision.high


def test_rows_that_repeat_by_nature_all_count():
    data = (uniform(3000, 5) > 0.4).assign(town=np.random.default_rng(1).integers(0, 4, 3000))
    data["country"] = data.town // 2
    rule = Explainer(lambda rows: (rows.x0 & rows.x1).to_numpy(), data).rule(data.max())
    assert (rule.features, rule.reached, rule.trials.with_copies) == (("x0", "x1"), True, None)


def test_made_up_rows_keep_to_groups_dummies_and_constraints():
    data = uniform(1500, 4).assign(twice=lambda d: 2 * d.x0, more=lambda d: d.x1 + d.x2 / 50)
    data = data.join(pd.get_dummies(np.arange(1500) % 3, prefix="job"))

    def model(rows):
        assert (rows.twice == 2 * rows.x0).all()
        assert (rows.more >= rows.x1).all()
        assert (rows.filter(like="job").sum(axis=1) == 1).all()
        return (rows.x0 > 0.5).to_numpy()

    options = {"groups": {"pair": ["x0", "twice"]}, "constraints": ["more >= x1"]}
    with pytest.warns(UserWarning, match="dummies"):
        rule = Explainer(model, data, **options).rule(data.iloc[0])
    assert rule.reached
    assert rule.trials.made_up.rows > 0.9 * rule.support
    assert f"pair ({rule.conditions[0].columns[0]})" in str(rule)
    assert verify(saved(rule), model, data).ok


def test_a_model_that_refuses_made_up_rows_gets_a_rule_that_says_what_it_assumes():
    data = uniform(1500, 2).assign(twice=lambda d: 2 * d.x0)

    def model(rows):
        if (rows.twice != 2 * rows.x0).any():
            raise ValueError("impossible")
        return (rows.x0 > 0.5).to_numpy()

    rule = Explainer(model, data).rule(data.iloc[0])
    assert (rule.reached, rule.trials.made_up) == (True, None)
    assert "assumes that the model was not trained on the data" in str(rule)
    assert verify(saved(rule), model, data).ok


def test_a_rule_on_dates_is_a_range():
    days = pd.to_timedelta(np.random.default_rng(0).integers(0, 400, 1500), "D")
    data = uniform(1500, 2).assign(opened=pd.Timestamp("2022-01-01") + days)

    def model(rows):
        return (rows.opened >= "2022-06-01").to_numpy()

    rule = Explainer(model, data).rule(data[model(data)].iloc[0])
    assert rule.reached
    assert str(rule.conditions[0]).startswith("opened >= 2022-0")
    assert model(data[rule.holds(data)]).mean() > 0.95
    assert verify(saved(rule), model, data).ok


def test_a_long_list_of_levels_is_cut_short():
    codes = np.random.default_rng(0).integers(0, 100, 6000)
    data = pd.DataFrame({"town": pd.Categorical([f"town number {code}" for code in codes])})
    explainer = Explainer(lambda rows: rows.town.astype(str).str[-1].to_numpy() < "5", data)
    rule = explainer.rule(data.iloc[0])
    assert len(rule.conditions[0].values) >= 50
    assert " more}" in str(rule)


@pytest.mark.parametrize(
    "edit",
    [
        lambda found: (found["rules"].pop(0), found["added"].pop(0)),
        lambda found: (found["rules"].reverse(), found["added"].reverse()),
        lambda found: found["rules"].__setitem__(1, found["rules"][0]),
        lambda found: found["rules"][1].pop("trials"),
        lambda found: found["rules"][1]["trials"].update(made_up=[500, 500]),
    ],
)
def test_an_edited_set_is_refuted(edit):
    model, data, explainer = lender()
    found = saved(explainer.rules())
    edit(found)
    assert "refuted" in statuses(verify(found, model, data)).values()


@pytest.mark.parametrize(
    "edit",
    [
        {"support": -1},
        {"tried": 0},
        {"trials": {"held_out": [5, 4]}},
        {"trials": {"made_up": [4, 5]}},
        {"precision": {"value": 0.9, "low": 0.99, "high": 1.0, "sampled": True}},
    ],
)
def test_a_malformed_rule_is_refused(edit):
    _, data, explainer = lender()
    with pytest.raises(InputError, match="malformed"):
        Rule.from_dict(saved(explainer.rule(data.iloc[0])) | edit)


def test_rules_for_a_target_cover_its_rows_however_rare():
    data = pd.DataFrame(np.random.default_rng(0).integers(0, 20, (4000, 2)), columns=["a", "b"])
    rare = (data.a > 16) & (data.b > 9)
    explainer = Explainer(lambda rows: (rows.a > 16) & (rows.b > 9), data)
    found = explainer.rules(target=True, precision=0.8)
    assert {rule.prediction for rule in found} == {True}
    assert found.holds(data)[rare].mean() > 0.9
    with pytest.raises(InputError, match="No row of the data gets 'rare'"):
        explainer.rules(target="rare")
