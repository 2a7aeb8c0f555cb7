"""Titles, shares of the data and provisos, as answers print them."""

import json
import pickle
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import suffice
from suffice.questions.reasons.answer import KnownEvidence, with_evidence
from tests.report.pages import Page

FEATURES = {"c_late": "Late payments", "c_use": "Credit used", "c_kin": "Status", "c_age": "Age"}
CLASSES = {1: "decline", 0: "accept"}
ROW = {"c_kin": 3, "c_age": 50, "c_use": 9, "c_late": 9}


@cache
def fitted():
    """Nearly every row meets the conditions on the first two columns."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(0, [40, 60, 10, 10], (3000, 4)), columns=list(ROW))
    declined = (data.c_kin < 39) & (data.c_age > 0) & (data.c_use > 4) & (data.c_late > 7)
    return DecisionTreeClassifier(random_state=0).fit(data, declined.astype(int)), data


@cache
def titled():
    return suffice.Explainer(*fitted(), feature_titles=FEATURES, class_titles=CLASSES)


def shares_claim(saved):
    return next(c for c in suffice.verify(saved, *fitted()).claims if c.name == "shares")


@pytest.mark.parametrize("kind", ["sufficient", "contrastive"])
@pytest.mark.parametrize("row", [ROW, None])
@pytest.mark.parametrize("options", [{}, {"delta": 0.5, "relative": True, "exclude": ["c_kin"]}])
def test_titles_are_printed_and_names_are_kept(kind, row, options):
    reason = getattr(titled(), kind)(row, **options)
    for text in (str(reason), reason._repr_html_()):
        assert "c_" not in text
        assert all(FEATURES[name] in text for name in reason.features)
        assert row is None or "decline" in text
    assert reason.prediction == (row and 1)
    reloaded = suffice.Reason.from_dict(json.loads(json.dumps(reason.to_dict())))
    assert str(reloaded) == str(pickle.loads(pickle.dumps(reason))) == str(reason)


def test_sets_audits_tests_and_errors_use_titles():
    explainer = titled()
    with pytest.raises(suffice.NoReasonError) as failure:
        explainer.sufficient(ROW, exclude=["c_late"])
    by_split = explainer.reasons(ROW, kind="contrastive", unit="split")
    sets = explainer.reasons(ROW)
    for said in (
        failure.value,
        sets,
        sets._repr_html_(),
        by_split,
        explainer.audit(["c_use"], ROW),
    ):
        assert "c_" not in str(said)
        assert "Late payments" in str(said)
        assert re.search("decline|accept", str(said))


def test_the_strongest_come_first_and_common_conditions_share_the_last_line():
    reason, data = titled().sufficient(ROW), fitted()[1]
    ranked = ("c_age", "c_late", "c_kin", "c_use")
    ordered = with_evidence(reason, KnownEvidence(conditions=reason.conditions, ranked=ranked))
    assert str(ordered).splitlines()[:4] == [
        "The model predicts decline, whatever the rest, when:",
        f"  Late payments >= 8 (met by {(data.c_late >= 8).mean():.1%} of rows)",
        f"  Credit used >= 5 (met by {(data.c_use >= 5).mean():.1%} of rows)",
        "  and these, each met by 95% of rows or more: Age >= 1; Status <= 38",
    ]
    uncounted = tuple(replace(condition, share=None) for condition in reason.conditions)
    assert "met by" not in str(with_evidence(reason, KnownEvidence(conditions=uncounted)))


@pytest.mark.parametrize("unit", ["feature", "split"])
def test_verify_counts_the_shares_again(unit):
    saved = titled().sufficient(ROW, unit=unit).to_dict()
    assert shares_claim(saved).status == "confirmed"
    saved["conditions"][-1]["share"] += 1 / 3000
    assert shares_claim(saved).status == "refuted"


def test_shares_count_categories_groups_and_missing_values():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.integers(0, 3, (200, 4)), columns=list("abcd"))
    data = data.assign(c=pd.Categorical(data.c), d=data.d.where(data.d > 0))
    labels = (data.a + data.b > 1) & (data.c != 0) & (data.d != 1)
    model = DecisionTreeClassifier(random_state=0).fit(data, labels)
    explainer = suffice.Explainer(model, data, groups={"ab": ["a", "b"]})
    reason = explainer.sufficient(data[labels & data.d.isna()].iloc[:1])
    met = (data.a + data.b > 1, data.c != 0, data.d != 1)
    assert [c.share for c in reason.conditions] == [rows.mean() for rows in met]
    assert suffice.verify(reason, model, data).ok


def test_a_verdict_gives_the_real_names_and_lists_the_titles():
    saved = titled().sufficient(ROW).to_dict()
    saved["setting"]["titles"]["features"]["c_age"] = "Income\n"
    verdict = suffice.verify(saved, *fitted())
    assert "c_age = 50" in verdict.question
    assert r"'Income\n' for c_age" in verdict.question
    assert "'decline' for class 1" in verdict.question


def test_titles_stay_text_and_shared_ones_are_told_apart():
    titles = {"c_late": "<b>\x1b[2J", "c_use": "12", "c_kin": "Other", "c_age": "Other"}
    reason = suffice.Explainer(
        *fitted(), feature_titles=titles, class_titles={"1": "0"}
    ).sufficient(ROW)
    for part in (r"`<b>\x1b[2J` >= 8", "`12` >= 5", "Other (c_age) >= 1", "predicts '0'"):
        assert part in str(reason)
    assert "b" not in Page(reason._repr_html_()).tags


def test_a_group_has_a_title():
    options = {"groups": {"life": ["c_kin", "c_age"]}, "feature_titles": {"life": "Life stage"}}
    assert "Life stage in " in str(suffice.Explainer(*fitted(), **options).sufficient(ROW))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"feature_titles": ["Age"]}, "feature_titles is a list. Give a dict"),
        ({"feature_titles": {"c_lat": "Late"}}, "Did you mean 'c_late'"),
        ({"feature_titles": {"c_late": 4}}, "the title 4. Give some text"),
        ({"feature_titles": {"c_late": "c_age"}}, "name of another column"),
        ({"class_titles": {1: " "}}, "Give some text"),
        ({"class_titles": {2: "refer"}}, "class_titles: Unknown class 2"),
    ],
)
def test_bad_titles_are_refused(options, message):
    with pytest.raises(suffice.InputError, match=message):
        suffice.Explainer(*fitted(), **options)


def test_a_regressor_has_no_classes_to_title():
    data = fitted()[1][:50]
    with pytest.raises(suffice.InputError, match="regressor has none"):
        suffice.Explainer(DecisionTreeRegressor().fit(data, data.c_age), data, class_titles=CLASSES)


def test_answers_state_what_they_rest_on():
    stated = {"constraints": ("c_use >= c_late",), "derived": (("c_age", "c_kin + 1"),)}
    exact, probable = (
        str(replace(reason, setting=replace(reason.setting, **stated)))
        for reason in (titled().sufficient(ROW), titled().sufficient(ROW, delta=0.9))
    )
    assert "Only rows that obey these constraints count: c_use >= c_late." in exact
    assert "not held to the constraints (c_use >= c_late)" in probable
    assert all("every row considered: Age = c_kin + 1." in text for text in (exact, probable))
    reason = titled().sufficient(ROW, delta=0.9)
    fit = replace(reason.setting, distribution={"name": "conditional"})
    assert "may differ from the true population" in str(replace(reason, setting=fit))


def test_plots_use_titles_and_rank_common_conditions_last():
    figure = pytest.importorskip("matplotlib.figure")
    explainer, data = titled(), fitted()[1]
    reason = explainer.sufficient(ROW)
    for reasons in ([reason], explainer.reasons(ROW)):
        ax = suffice.plot.attribution(reasons, ax=figure.Figure().subplots())
        names = [label.get_text() for label in ax.get_yticklabels()]
        assert names == ["Credit used", "Late payments", "Status", "Age"]
        assert [bar.get_width() for bar in ax.patches] == [1, 1, 0, 0, 0, 0, 1, 1]
    ax = suffice.plot.conditions(reason, data, top=2, ax=figure.Figure().subplots())
    assert {t.get_text() for t in ax.get_yticklabels()} == {
        "Late payments >= 8",
        "Credit used >= 5",
    }
    assert "decline" in ax.get_title("left")
    ax = suffice.plot.curve(explainer.curve(), ax=figure.Figure().subplots())
    assert "+ Late payments" in [text.get_text() for text in ax.texts]


def test_a_regressors_conditions_are_drawn_with_its_distance():
    figure = pytest.importorskip("matplotlib.figure")
    data = fitted()[1][:100]
    model = DecisionTreeRegressor(max_depth=2).fit(data, data.c_age)
    reason = suffice.Explainer(model, data).sufficient(ROW, within=20)
    ax = suffice.plot.conditions(reason, data, ax=figure.Figure().subplots())
    assert "stays within 20" in ax.get_title("left")


def test_the_report_has_real_names_only_in_its_record(tmp_path):
    path = titled().report(tmp_path / "report.html", rows=[ROW], sample=20)
    body, record = Page(path.read_text(encoding="utf-8")).text.rsplit("Record", 1)
    assert "c_" not in body
    assert "c_late: Late payments" in record
    assert re.search("each met by 95% of rows or more: (Age >= 1|Status <= 38)", body)
