"""What the explorer's panels say is what the model does, and each answer verifies."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import suffice
from suffice.service.explorer.panels import Panels
from suffice.service.routes import Policy
from tests.service import lending
from tests.service.lending import DATA, HOME, MARKUP, explainer_of, retyped

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")
QUESTIONS = ("strongest", "conditions", "scale", "plans", "unknown", "audit", "preferred")
OPTIONS = re.compile(r"time_limit|delta=|limit=|None|\w\(row|--[a-z]+ ")


def asking(explainer, **standing):
    context = explainer._context
    routes = {route.path: route for route in Panels(context, Policy(standing, None, 60)).routes()}

    def ask(panel, **given):
        usual = {"at": 2, "feature": "income", "features": ["income"], "time_limit": 60}
        answer = routes[f"/explorer/{panel}"].work(context, usual | {"within": 20.0} | given)
        return json.loads(json.dumps(answer, allow_nan=False))

    return ask


def text_of(answer):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", answer["html"])).split())


def tries(answer):
    return list(map(json.loads, re.findall(r"data-try='([^']*)'", answer["html"])))


@pytest.fixture(scope="module")
def lender():
    return asking(explainer_of(lending.LENDER), exclude=(HOME,))


@pytest.fixture(
    scope="module",
    params=["LENDER", *(pytest.param(x, marks=pytest.mark.slow) for x in ("GRADES", "TARIFF"))],
)
def deployed(request, lender):
    model = getattr(lending, request.param)
    return model, lender if request.param == "LENDER" else asking(explainer_of(model))


def label_of(model, rows):
    labels = model.predict(rows).tolist()
    return [f"{x:.5g}" if isinstance(x, float) else repr(x) if x == MARKUP else x for x in labels]


@pytest.mark.parametrize("feature", ["income", "rate", "bill", "opened", HOME, "region"])
def test_each_stop_of_a_scale_has_the_models_own_prediction(deployed, feature):
    model, ask = deployed
    for at, others in ((2, {}), (5, {"opened": "2021-02-03", "bill": "20.5"})):
        scale = ask("scale", at=at, typed=others, feature=feature)
        labels = map(html.unescape, re.findall(r"<b>(.*)</b></button>", scale["html"]))
        stops = [(stop["typed"], stop["label"]) for stop in scale["stops"]]
        stops += zip(tries(scale), labels, strict=True)
        rows = pd.concat(retyped(at, others | dict(typed)) for typed, _ in stops)
        assert len(stops) > 2
        assert [label for _, label in stops] == label_of(model, rows)
        typed, label = stops[len(stops) // 2]
        assert f"predicts {label}" in text_of(ask("decision", at=at, typed=others | dict(typed)))


def test_a_scale_stops_on_both_sides_of_each_turn(lender):
    at = int(np.flatnonzero((lending.RISK == 6) & (DATA.income < 30_000) & (DATA.usage > 0.4))[0])
    stops = {
        int(x["typed"][0][1]): x["label"] for x in lender("scale", at=at, feature="bill")["stops"]
    }
    bills = range(DATA.limit[at] + 1)
    rows = pd.concat(retyped(at, {"bill": str(bill)}) for bill in bills)
    labels = lending.LENDER.predict(rows)
    turns = np.flatnonzero(labels[1:] != labels[:-1]).tolist()
    assert turns
    assert all([stops[x], stops[x + 1]] == labels[x : x + 2].tolist() for x in turns)


def test_typing_a_rows_own_values_over_another_gives_that_row(lender):
    for at in range(5):
        typed = dict(lender("decision", at=at)["values"])
        own, other = (
            json.loads(lender("scale", **given)["saved"])["question"]["row"] | {"id": None}
            for given in ({"at": at}, {"at": None, "typed": typed})
        )
        assert own == other


@pytest.mark.parametrize("panel", QUESTIONS)
def test_every_answer_verifies_and_holds_no_markup_of_the_users(deployed, panel):
    model, ask = deployed
    answer = ask(panel, feature=HOME, features=["rate", HOME])
    checked = answer["parts"] or [answer["saved"]]
    titles = {"rate": f"rate {MARKUP}"}
    assert all(suffice.verify(json.loads(x), model, DATA, feature_titles=titles) for x in checked)
    assert "<img" not in answer["html"]
    assert not OPTIONS.search(text_of(answer))


def test_plans_and_counterexamples_change_the_prediction_and_keep_what_is_fixed(deployed):
    model, ask = deployed
    for panel in ("plans", "audit"):
        changes = tries(ask(panel, features=["rate"]))
        assert changes
        for typed in changes:
            assert "rate" not in dict(typed)
            assert model.predict(retyped(2, typed)) != model.predict(DATA.iloc[[2]])


def test_standing_restrictions_show_as_locked_and_hold(lender):
    fields = lender("model")["fields"]
    assert [field["name"] for field in fields if field["locked"]] == [HOME]
    saved = json.loads(lender("plans")["saved"])
    assert sorted(saved["question"]["exclude"]) == [HOME, "income"]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("a17", DATA.id.str.startswith("A17")),
        ("RENT 45,000", (DATA[HOME] == "rent") & (DATA.income == 45_000)),
        (
            "decline 2020-03",
            (lending.LENDER.predict(DATA) == "decline") & (DATA.opened.dt.month == 3),
        ),
        ("nowhere", DATA.id == ""),
        ("", DATA.id != ""),
    ],
)
def test_a_search_finds_the_rows_that_have_every_word(lender, words, expected):
    answer = lender("search", search=words)
    found = list(map(int, re.findall(r'data-row="(\d+)"', answer["html"])))
    assert found == np.flatnonzero(expected)[:8].tolist()
    assert (f"And {expected.sum() - 8} more" in answer["html"]) == (expected.sum() > 8)


def test_a_named_index_is_the_id_and_other_columns_may_hold_anything():
    table = DATA[["limit", "bill"]][:20].set_axis(pd.Index(range(120, 100, -1), name="case"))
    model = LogisticRegression().fit(table, table.bill > 20)
    ask = asking(suffice.Explainer(model, table.assign(notes=[[n] for n in range(20)])))
    assert text_of(ask("search", search="117")).startswith("case 117 prediction:")
    assert ask("decision", at=3)["name"] == "case 117"
    assert 'data-row="7"' in ask("search", search="[7]")["html"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"typed": {"income": "much"}}, "income is a number, but got 'much'"),
        ({"typed": {HOME: "owm"}}, "Did you mean 'own'?"),
        ({"typed": {"opened": "soon"}}, "holds values such as"),
        ({"typed": {"bill": "500"}}, "bill <= limit"),
        ({"typed": {"wage": "1"}}, "Unknown column 'wage'"),
        ({"at": -1}, "The data has no row -1"),
    ],
)
def test_a_bad_value_gets_its_cause(lender, given, cause):
    assert cause in text_of(lender("decision", **given))


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [0, 1])
def test_a_black_box_and_a_lack_of_time_are_put_in_plain_words(lender, seconds):
    table = DATA[["income", "rate", "limit"]].fillna(0)
    model = LogisticRegression().fit(table, lending.RISK > 5)
    opaque = asking(suffice.Explainer(lambda rows: model.predict(rows), table))
    assert not opaque("model")["exact"]
    for ask in (opaque, lender):
        texts = [text_of(ask(panel, time_limit=seconds)) for panel in QUESTIONS]
        assert [text for text in texts if OPTIONS.search(text)] == []


def test_the_page_says_that_it_is_not_for_images():
    images = np.random.default_rng(0).random((20, 4, 4, 1))
    ask = asking(suffice.Explainer(lambda x: x.reshape(len(x), -1)[:, 0] > 0.5, images))
    with pytest.raises(suffice.InputError, match="for tables"):
        ask("model")
