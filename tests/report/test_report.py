import re
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import suffice
from suffice.questions.checks.answer import headline
from suffice.results.wording.amounts import at_least
from tests.report import cases
from tests.report.cases import GOOD, HOUSING, INCOME, OWN
from tests.report.pages import Page, chromium, measured


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    return cases.explainer().report(path, rows=[0, 1], title="<u>Loans</u>", time_limit=None)


def text_of(path):
    return Page(path.read_text(encoding="utf-8")).text


def test_it_shows_the_answers_that_the_explainer_gives(report):
    explainer, row, text = cases.explainer(), cases.first_row(), text_of(report)
    reason = explainer.sufficient(row)
    assert len(reason.conditions) == 3
    for condition in reason.conditions:
        assert str(condition) in text
    for answer in (
        reason,
        explainer.recourse(row),
        explainer.sufficient(delta=0.9, relative=True),
        explainer.contrastive(delta=0.9, relative=True),
    ):
        assert str(answer).splitlines()[-1] in text
    assert explainer.reasons(row, prefer="smallest").headline in text
    assert reason.setting.model_fingerprint in text
    assert "Each set is proved the best of its size." in text
    assert "No answer" not in text


def test_feature_shares_are_those_of_the_rows_reasons(report):
    reasons = [cases.explainer().sufficient(row) for _, row in cases.fitted()[1].iterrows()]
    for name, count in Counter(name for reason in reasons for name in reason.features).items():
        assert f"{name} {count / len(reasons):.0%}" in text_of(report)


def test_it_holds_no_script_and_refers_to_nothing_outside(report):
    source = report.read_text(encoding="utf-8")
    page = Page(source)
    assert not page.tags & {"script", "img", "link", "iframe", "u"}
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))
    assert not re.search(r"url\(|@import|\u202e", source)


@pytest.mark.parametrize("width", [320, 1200])
def test_in_chromium_markup_stays_text_and_nothing_overflows(report, width):
    seen = measured(report, width)
    assert seen["title"] == "<u>Loans</u>"
    assert all(text in seen["text"] for text in (INCOME, HOUSING, OWN, GOOD))
    assert not set(seen["tags"]) & {"script", "img", "u"}
    assert (seen["overflow"], seen["fetched"]) == (0, 0)
    assert seen["curveWidth"] > width / 2


def test_in_chromium_it_prints_on_a_few_pages(report):
    printed = report.with_suffix(".pdf")
    chromium(report, f"--print-to-pdf={printed}", "--no-pdf-header-footer")
    assert 2 <= len(re.findall(rb"/Type /Page\b", printed.read_bytes())) <= 8


def test_a_question_without_an_answer_says_so(tmp_path):
    table = cases.fitted()[1][[HOUSING]]
    explainer = suffice.Explainer(lambda rows: ["same"] * len(rows), table)
    text = text_of(explainer.report(tmp_path / "report.html", rows=[0], sample=3))
    assert "What would have to change? No recourse" in text
    assert "cause most of the changes? No answer." in text


def test_recourse_keeps_to_the_restrictions(tmp_path):
    explainer, path = cases.explainer(), tmp_path / "report.html"
    explainer.report(path, [0], sample=1, recourse={"only": [HOUSING]})
    assert explainer.recourse(cases.first_row(), only=[HOUSING]).advice[0] in text_of(path)
    explainer.report(path, [0], sample=1, recourse={"only": [INCOME], "increase": [INCOME]})
    assert "No recourse" in text_of(path)
    with pytest.raises(suffice.InputError, match="Did you mean 'exclude'"):
        explainer.report(path, [0], recourse={"exlude": []})


def test_it_opens_with_a_summary_of_the_checks_that_were_asked_for(tmp_path):
    explainer, path = cases.explainer(), tmp_path / "report.html"
    explainer.report(
        path, [0], sample=1, protected=[HOUSING], increasing=[INCOME], decreasing=[INCOME]
    )
    summary, rest = text_of(path).split("Who are they?", 1)
    assert "ColumnTransformer (OneHotEncoder), then DecisionTreeClassifier" in summary
    assert explainer.dependence([HOUSING]).headline in summary
    for check in (explainer.ignores([HOUSING]), explainer.monotone(INCOME, increasing=False)):
        assert headline(check) in summary
        assert str(check).splitlines()[0] in rest
    assert explainer.recourse(cases.first_row(), exclude=[HOUSING]).advice[0] in rest
    assert "Plans may not change" in rest


def test_the_summary_names_the_proxies(tmp_path):
    table = cases.fitted()[1].dropna().assign(owner=lambda rows: rows[HOUSING] == OWN)
    explainer = suffice.Explainer(lambda rows: rows["owner"], table)
    path = explainer.report(tmp_path / "report.html", sample=1, protected=[HOUSING])
    assert "Likely proxies: owner" in text_of(path).split("How the model decides")[0]


def test_no_time_still_gives_a_true_report(tmp_path):
    text = text_of(cases.explainer().report(tmp_path / "report.html", rows=[0], time_limit=0))
    assert re.search(r"time ran out|Not proved minimal", text)


def test_a_black_box_gets_probabilistic_reasons(tmp_path):
    table = cases.fitted()[1].dropna().iloc[:, [0, 2]]
    explainer = suffice.Explainer(lambda rows: rows[INCOME] > 40_000, table)
    text = text_of(explainer.report(tmp_path / "report.html", rows=table[:1], sample=3))
    assert "A black box" in text
    assert "Each reason is probabilistic" in text
    assert "No answer" not in text


@pytest.mark.parametrize(
    ("pick", "names"),
    [
        (lambda table: (), []),
        (lambda table: 7, ["7"]),
        (lambda table: table.iloc[[5, 3]], ["5", "3"]),
        (lambda table: table.iloc[4], ["4"]),
        (lambda table: [table.iloc[4].to_dict()], ["0"]),
    ],
)
def test_rows_may_be_given_in_many_ways(tmp_path, pick, names):
    path = cases.explainer().report(tmp_path / "r.html", pick(cases.fitted()[1]), sample=1)
    assert re.findall(r"Row (\d+) predicted", text_of(path)) == names


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("report.html", {"rows": [200]}, "no row 200"),
        ("report.html", {"rows": "0"}, "list of row numbers"),
        ("report.html", {"delta": 2}, "delta"),
        ("report.html", {"sample": 0}, "sample"),
        ("report.html", {"rows": [0], "prefer": {"nothing": 1}}, "nothing"),
        ("absent/report.html", {}, "Cannot write"),
    ],
)
def test_bad_input_is_refused_and_leaves_no_file(tmp_path, name, options, message):
    with pytest.raises(suffice.InputError, match=message):
        cases.explainer().report(tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_it_needs_no_matplotlib_and_plots_name_the_extra(tmp_path):
    program = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "import suffice\n"
        "explainer = suffice.Explainer(lambda rows: rows[:, 0], [[0, 1], [1, 0]])\n"
        "explainer.report('report.html', rows=[0])\n"
        "suffice.plot.attribution({'a': 1})"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert b"pip install matplotlib" in done.stderr
    assert "Row 0" in text_of(tmp_path / "report.html")


def tariff():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"bonus": rng.integers(50, 150, 1500), "male": rng.random(1500) < 0.5})
    data["region"] = np.where(rng.random(1500) < 0.2 + data.bonus / 250, "town", "country")
    inputs, price = data[["bonus", "male"]], 5 * data.bonus + 100 * data.male
    model, rival = (DecisionTreeRegressor(max_depth=depth).fit(inputs, price) for depth in (4, 2))
    return suffice.Explainer(model, data), rival


@pytest.fixture(scope="module")
def review(tmp_path_factory):
    explainer, rival = tariff()
    path = tmp_path_factory.mktemp("tariff") / "report.html"
    return explainer.report(path, [0], protected=["male", "region"], challenger=rival, sample=5)


def test_a_regressor_is_reviewed_in_amounts(review):
    (explainer, rival), text = tariff(), text_of(review)
    summary = text.split("Who gets a high prediction, and why")[0]
    assert "The main reason is bonus for 100%" in summary
    assert explainer.dependence(["male"]).headline in summary
    assert "the model never reads region" in summary
    assert explainer.dependence(["region"]).amounts in summary
    assert "of that comes through bonus" in summary
    assert f"is at least {at_least(explainer.versus(rival).gap.low)}" in summary
    assert "No answer" not in text


def test_a_challenger_that_does_not_suit_is_refused_however_short_the_limit(tmp_path):
    explainer, _ = tariff()
    rival = DecisionTreeClassifier().fit(pd.DataFrame({"bonus": [50, 150]}), ["low", "high"])
    with pytest.raises(suffice.InputError, match="gives numbers, and the challenger classes"):
        explainer.report(tmp_path / "report.html", challenger=rival, time_limit=1e-3)


def test_it_opens_with_who_gets_the_rarer_decision(tmp_path):
    data = pd.DataFrame(np.random.default_rng(0).integers(0, 20, (3000, 2)), columns=["a", "b"])
    rare = (data.a > 16) & (data.b > 9)
    model = DecisionTreeClassifier().fit(data, np.where(rare, "ill", "well"))
    text = text_of(suffice.Explainer(model, data).report(tmp_path / "report.html", sample=5))
    opening = text.split("Summary")[2].split("No check of fairness")[0]
    assert opening.startswith(
        f" {rare.sum()} rows ({rare.mean():.1%}) get ill, the rarer decision."
    )
    assert "100% of them have a >= 17; and b >= 10" in opening
    assert "The main reason is a for 100%" in opening


@pytest.mark.parametrize("page", ["report", "review"])
def test_it_gives_no_advice_about_python_and_a_guarantee_stands_alone(page, request):
    source = request.getfixturevalue(page).read_text(encoding="utf-8")
    assert not re.search(r"time_limit|\w=(True|False)|Bands\(|\b(Pass|Raise) ", Page(source).text)
    boxes = re.findall(r'<div class="guarantee">(.*?)</div>', source, re.DOTALL)
    assert boxes
    for box in boxes:
        assert not re.search(
            "row has|For example|For comparison|proxies|Distance adds|aim was", box
        )


def test_a_question_without_an_answer_gives_no_advice_either(tmp_path):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 2)), columns=["a", "b"])
    explainer = suffice.Explainer(lambda rows: rows.a + rows.b > 1, data)
    options = {"sample": 1, "delta": 1.0, "relative": False, "recourse": {"only": []}}
    text = text_of(explainer.report(tmp_path / "report.html", rows=[0], **options))
    assert "No answer. No set of features reaches the share asked for: the best" in text
    assert not re.search(r"delta=|relative=|time_limit|\b(Allow|Pass|Raise|Lower) ", text)


def test_the_highest_prediction_may_be_that_of_many_rows(tmp_path):
    data = pd.DataFrame({"zone": np.arange(400) % 4})
    model = DecisionTreeRegressor().fit(data, 100 * data.zone)
    text = text_of(suffice.Explainer(model, data).report(tmp_path / "report.html", sample=1))
    assert "are those above 200" in text
    assert "100 rows (25.0%)" in text


@pytest.mark.slow
def test_a_distribution_that_loses_a_class_is_replaced(tmp_path):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(600, 1)) + 0.1 * rng.normal(size=(600, 8))).add_prefix("x")
    model = LogisticRegression().fit(data, data.x0 > 0.9)
    path = suffice.Explainer(model, data).report(tmp_path / "report.html", sample=1)
    assert "for the model as a whole, marginal" in text_of(path)
    assert "taken together from one background row" in text_of(path)
