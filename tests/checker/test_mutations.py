"""Each field of a saved reason is changed in turn. What is then verified must be true."""

import copy
import random
import re

import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import suffice
from tests.checker import printed
from tests.checker.cases import statuses
from tests.checker.printed import DATA, MODEL, ROW, SEEN

COST = {"age": 1e12, "debt": 1e-9, "area": 2}
STATED = {"domain": {"age": (1, 3), "area": [10, 20]}, "groups": {"means": ["debt", "owner"]}}
QUESTIONS = {
    "costs": ({}, "sufficient", ROW, {"cost": COST, "method": "minimum"}),
    "stated": (STATED, "sufficient", ROW, {}),
    "target": ({}, "contrastive", ROW, {"target": "no", "epsilon": 0.7}),
    "global": (STATED, "contrastive", None, {}),
    "tests": ({}, "sufficient", ROW, {"unit": "split"}),
    "reversed tests": ({}, "contrastive", ROW, {"unit": "split"}),
    "delta": ({}, "sufficient", ROW, {"delta": 0.7, "exclude": ["area"]}),
    "global delta": ({}, "contrastive", None, {"delta": 0.8, "relative": True, "method": "grow"}),
}
WORDS = [
    [*SEEN, "means"],
    ["yes", "no", "refer"],
    ["minimum", "subset", "single", "unproven"],
    ["sufficient", "contrastive"],
    ["feature", "split"],
    ["independent", "empirical", "marginal"],
    ["int64", "int8", "float64", "float32", "bool"],
]
UNPROVED = {"random_state", "versions", "steps", "method", "confidence", "array", "layout"}
"""History, which no reader is shown as a claim about an exact value."""


def places(value, path=()):
    """Every part of a JSON document, with its path."""
    parts = value.items() if isinstance(value, dict) else ()
    for key, part in enumerate(value) if isinstance(value, list) else parts:
        yield (*path, key), part
        yield from places(part, (*path, key))


def others(value):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, (int, float)):
        return [value + 1, value - 1, value * 1.01, value / 2, value * 1000, None]
    if isinstance(value, str):
        alike = next((words for words in WORDS if value in words), [value + "x"])
        return [word for word in alike if word != value]
    if isinstance(value, list):
        return [value[1:], value[::-1], *([*value, more] for more in ("area", "debt", 30))]
    if isinstance(value, dict):
        return [dict(list(value.items())[1:]), dict(reversed(value.items())), value | {"age": [3]}]
    return [0.5, 2, "no"]


def mutations(saved, seed):
    """One change to each field; to one entry, where the field is in a list."""
    rng, by_field = random.Random(seed), {}
    for path, value in places(saved):
        field = tuple(key for key in path if isinstance(key, str))
        changes = [(path, other) for other in others(value) if repr(other) != repr(value)]
        by_field.setdefault(field, []).extend(changes)
    for path, other in map(rng.choice, filter(None, by_field.values())):
        changed = holder = copy.deepcopy(saved)
        for key in path[:-1]:
            holder = holder[key]
        holder[path[-1]] = other
        changed["question"]["kind"] = changed["kind"]
        yield path, changed


def verified(saved):
    try:
        return suffice.verify(saved, MODEL, DATA).ok
    except suffice.SufficeError:
        return False


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_changed_reason_is_verified_only_if_it_is_true(name):
    setting, kind, row, options = QUESTIONS[name]
    reason = getattr(suffice.Explainer(MODEL, DATA, **setting), kind)(row, **options)
    saved = reason.to_dict()
    assert verified(saved)
    printed.check(reason)
    rejected = 0
    for path, changed in mutations(saved, seed=name):
        if UNPROVED.intersection(path):
            continue
        if not verified(changed):
            rejected += 1
            continue
        forged = suffice.Reason.from_dict(changed)
        print("verified after a change to", path)
        printed.check(forged)
        assert (forged.notes, forged.setting.form) == (reason.notes, reason.setting.form)
        assert forged.setting.dtypes.keys() == SEEN.keys()
    assert rejected > 20


@pytest.mark.parametrize(
    ("note", "status"),
    [
        ("The model does not use age.", "not checked"),
        ("This is the row's path through the tree. It is fair.", "not checked"),
        ("This is the row's path through the tree.", "refuted"),
        ("The time limit cut the search short; a smaller reason may exist.", "refuted"),
        ("XGBoost 9.1.0 is newer than 3.4, the newest release that suffice was tested with.", None),
    ],
)
def test_only_notes_that_suffice_would_write_are_verified(note, status):
    reason = suffice.Explainer(MODEL, DATA).sufficient(method="minimum")
    verdict = suffice.verify(reason.to_dict() | {"notes": [note]}, MODEL, DATA)
    assert (statuses(verdict)["notes"], verdict.ok) == (status or "confirmed", status is None)


def test_the_notes_that_suffice_writes_are_verified():
    few = DATA.sample(9, random_state=0)
    explainer = suffice.Explainer(MODEL, few, distribution="empirical")
    with pytest.warns(suffice.SufficeWarning, match="alone"):
        lone = [explainer.sufficient(row, delta=1) for row in (None, *few.to_dict("records"))]
    lone = [lone[0], next(reason for reason in lone[1:] if reason.notes)]
    for reason in (explainer.direct(ROW), *lone):
        assert statuses(suffice.verify(reason, MODEL, few))["notes"] == "confirmed"
    note = re.sub(r"^\d+%", "1%", lone[0].notes[0])
    assert (
        statuses(suffice.verify(lone[0].to_dict() | {"notes": [note]}, MODEL, few))["notes"]
        == "refuted"
    )


@pytest.mark.parametrize(
    "change",
    [
        {"dtype": "float64"},
        {"unread": True},
        {"others": [7]},
        {"value": 2},
        {"columns": ["debt"]},
    ],
)
@pytest.mark.parametrize("unit", ["feature", "split"])
def test_a_condition_that_would_print_otherwise(change, unit):
    saved = suffice.Explainer(MODEL, DATA).sufficient(ROW, unit=unit).to_dict()
    assert saved["conditions"][0]["columns"] == ["age"]
    saved["conditions"][0] |= change
    assert statuses(suffice.verify(saved, MODEL, DATA))["conditions"] == "refuted"


def test_a_forged_dtype():
    saved = suffice.Explainer(MODEL, DATA).sufficient(ROW).to_dict()
    saved["setting"]["dtypes"]["age"] = "float64"
    assert statuses(suffice.verify(saved, MODEL, DATA))["setting"] == "refuted"


def test_whole_numbers_do_not_pass_for_all_numbers_once_the_domain_is_left_out():
    data = pd.DataFrame({"x": [1, 2, 3]}, dtype=object)
    model = DecisionTreeClassifier().fit(pd.DataFrame({"x": [1, 1.5, 2, 3]}), [0, 1, 0, 0])
    saved = suffice.Explainer(model, data).sufficient(data.iloc[0]).to_dict()
    assert suffice.verify(saved, model, data).ok
    assert statuses(suffice.verify(saved | {"domain": None}, model, data))["domain"] == "refuted"


def test_a_stated_domain_is_shown_and_excuses_no_condition_on_a_test():
    saved = suffice.Explainer(MODEL, DATA).sufficient(ROW, unit="split").to_dict()
    saved["setting"]["domain"] = {"age": [3]}
    verdict = suffice.verify(saved, MODEL, DATA)
    assert "holds age = 3" in verdict.domain
    assert verdict.question.startswith(
        "Which tests settle the prediction, for the row with age = 3"
    )
    for text in (verdict.question, verdict.domain):
        assert text in str(verdict)
        assert text in verdict.to_dict().values()
    assert not verified(saved | {"conditions": saved["conditions"][1:]})
    saved["conditions"][0]["ranges"] = [{"low": None, "high": None}]
    assert not verified(saved)


def test_a_column_that_the_model_never_reads():
    data = DATA.assign(customer=[f"c{number}" for number in range(len(DATA))])
    kept = make_column_transformer(("passthrough", ["age", "owner"]))
    model = make_pipeline(kept, DecisionTreeClassifier()).fit(data, MODEL.predict(DATA))
    saved = suffice.Explainer(model, data).sufficient(data.iloc[5]).to_dict()
    assert saved["domain"][-1]["unread"]
    assert suffice.verify(saved, model, data).ok
    saved["domain"][-1]["value"] = "c0"
    assert statuses(suffice.verify(saved, model, data))["domain"] == "refuted"
