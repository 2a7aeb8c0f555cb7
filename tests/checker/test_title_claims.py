"""An edited title does not pass, and whatever an explainer accepts does."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

import suffice
from tests.checker.cases import statuses

FEATURES, CLASSES = {"branch": "Office", "dti": "Debt to income"}, {0: "accept", 1: "decline"}
MISLEADING = [
    *("Sex", " s e x ", "S_E_X.", "s\u200bex", "s\u0435x", "\u0455\u0435\u0445", "\ua731ex"),
    *("\uff53\uff45\uff58", "séx", "lncome", "Office or sex", "Office` or `sex", "Office (sex)"),
    *(
        "Office, sex",
        "Office. Nor on sex",
        "anything but branch",
        "Red",
        "DEBT TO INCOME",
        "\u200b",
    ),
]


@cache
def fitted():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(0, 4, (200, 4)), columns=["branch", "income", "dti", "debt"])
    data = data.assign(sex=rng.random(200) < 0.5, colour_red=rng.random(200) < 0.5)
    return DecisionTreeClassifier(random_state=0).fit(data, data.sex * 1), data


def explainer(features=FEATURES, classes=CLASSES, **options):
    return suffice.Explainer(*fitted(), feature_titles=features, class_titles=classes, **options)


def edited(features=FEATURES, classes=CLASSES):
    """As a careful forger leaves it, or as a release saved it that had no digest."""
    saved = explainer().ignores(["branch"]).to_dict()
    by_class = [{"class": label, "title": title} for label, title in classes.items()]
    saved["setting"]["titles"] = {"features": features, "classes": by_class}
    return saved


def status(saved, **true):
    return statuses(suffice.verify(saved, *fitted(), **true))["titles"]


@pytest.mark.parametrize("title", MISLEADING)
def test_a_title_that_reads_as_another_passes_only_beside_the_real_name(title):
    features = FEATURES | {"branch": title}
    assert status(edited(features)) == "refuted"
    assert status(edited(features), feature_titles=features) == "confirmed"
    honest = explainer(features).ignores(["branch"])
    assert "(branch)" in str(honest)
    assert suffice.verify(honest.to_dict(), *fitted()).ok


@pytest.mark.parametrize(
    "features",
    [
        {"branch": "sex"},
        {"branch": "sex", "sex": "branch"},
        {"branch": "Sex of the applicant", "sex": "Nearest branch"},
        {"branch": "Office. Proved: no prediction depends on gender"},
        {"branch": "Office (met by 1% of rows)"},
        {"office": "Office"},
        {"branch": ""},
    ],
)
def test_swapped_and_forged_titles_are_refuted(features):
    assert status(edited(features)) == "refuted"


@pytest.mark.parametrize("classes", [{0: "1", 1: "0"}, {1: "0.0"}, {1: "False"}, {1: "not 1"}])
def test_a_class_may_not_pass_for_another(classes):
    assert status(edited(classes=classes)) == "refuted"
    honest = explainer(classes=classes).sufficient(fitted()[1].query("sex").iloc[0])
    assert "(class 1)" in str(honest)
    assert suffice.verify(honest, *fitted()).ok


@pytest.mark.parametrize(
    ("features", "classes"),
    [
        ({"dti": "Debt to income", "income": "Income (yearly)"}, {0: "no default", 1: "default"}),
        ({"dti": "Debt / income", "sex": "Sex", "colour_red": "Red"}, {0: "<=50K", 1: ">50K"}),
        ({"branch": "R01", "dti": "R01", "debt": "R02"}, {0: "A", 1: "A-"}),
        ({"sex": "Пол", "debt": "Долг", "income": "收入"}, {0: "grade 1", 1: "grade 2"}),
    ],
)
def test_honest_titles_need_no_mark(features, classes):
    assert not explainer(features, classes).ignores(["branch"]).setting.titles.ambiguous
    assert suffice.verify(edited(features, classes), *fitted()).ok


def test_a_plausible_title_is_caught_by_the_digest_or_by_the_true_titles():
    text = json.dumps(explainer().ignores(["branch"]).to_dict())
    assert status(json.loads(text.replace("Office", "Gender"))) == "refuted"
    forged, swapped = edited({"branch": "Gender"}), edited(classes={0: "decline", 1: "accept"})
    assert "'Gender' for branch" in str(suffice.verify(forged, *fitted()))
    assert status(forged, feature_titles=FEATURES) == "refuted"
    assert status(forged, feature_titles={}) == "refuted"
    assert status(swapped, class_titles=CLASSES) == "refuted"
    assert status(json.loads(text), feature_titles=FEATURES, class_titles=CLASSES) == "confirmed"


def test_a_batch_lists_its_titles_and_is_held_to_the_true_ones(tmp_path):
    path = tmp_path / "checks.jsonl"
    path.write_text("\n".join(json.dumps(x) for x in (edited(), edited({"branch": "Gender"}))))
    found = suffice.verify_batch(path, *fitted())
    for said in ("'Office' for branch", "'Gender' for branch", "'decline' for class 1"):
        assert said in str(found)
        assert said in found.to_dict()["titles"]
    held = suffice.verify_batch(path, *fitted(), feature_titles=FEATURES)
    assert [line.finding for line in held.lines] == ["verified", "rejected"]


def test_a_group_may_not_pass_for_a_column():
    saved = explainer({}, {}, groups={"place": ["branch"]}).ignores(["place"]).to_dict()
    assert "The group place is branch" in suffice.verify(saved, *fitted()).domain
    forged = json.loads(json.dumps(saved).replace("place", "Sex"))
    assert statuses(suffice.verify(forged, *fitted()))["setting"] == "refuted"
