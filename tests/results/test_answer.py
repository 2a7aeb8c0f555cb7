"""What the base gives every answer: pickles that name no module, and notes that go by codes."""

import enum
import json
import pickle
import pickletools
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice import _moved
from suffice.results.notes import _WORDING, coded, note

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"a": RNG.integers(0, 9, 300), "b": RNG.random(300).astype("float32")})
MODEL = DecisionTreeClassifier(max_depth=3, random_state=0).fit(DATA, DATA.a + 4 * DATA.b > 6)
ROW = DATA.iloc[[0]]
ARGUMENTS = {
    "share": "40%",
    "drawn": "1.5%",
    "library": "XGBoost",
    "version": "9.1.0",
    "tested": "3.4",
}


class Grade(enum.Enum):
    HIGH = (1, "high")


@pytest.fixture(scope="module")
def explainer():
    return suffice.Explainer(MODEL, DATA)


def notes_status(saved):
    claims = suffice.verify(saved, MODEL, DATA).claims
    return next(claim.status for claim in claims if claim.name == "notes")


@pytest.mark.parametrize("name", _moved.CLASSES)
def test_every_class_that_pickles_name_is_found(name):
    kind, (_, *former) = _moved.located(name), _moved.CLASSES[name]
    assert isinstance(kind, type)
    for module in former:
        assert pickle.loads(f"csuffice.{module}\n{name}\n.".encode()) is kind


def test_pickles_of_answers_name_only_the_function_that_restores_them(explainer):
    direct = explainer.direct(ROW)
    with pytest.raises(suffice.NoReasonError) as failure:
        explainer.recourse(ROW, only=[])
    answers = [
        *(direct, explainer.sufficient(ROW, delta=0.9), explainer.audit(["a"], ROW)),
        *(explainer.plans(ROW), failure.value.answer, explainer.rules(precision=0.7)),
        *(explainer.ignores(["a"]), explainer.dependence(["a"])),
        *(explainer.reasons(ROW), suffice.verify(direct, MODEL, DATA)),
    ]
    for answer in answers:
        pickled = pickle.dumps(answer)
        texts = {str(argument) for _, argument, _ in pickletools.genops(pickled)}
        modules = {text for text in texts if text in sys.modules and text.startswith("suffice.")}
        assert modules == {"suffice._moved"}, type(answer)
        copy = pickle.loads(pickled)
        assert (type(copy), str(copy)) == (type(answer), str(answer))
        assert copy.to_dict() == answer.to_dict()


def test_a_pickle_keeps_what_json_cannot():
    table = pl.DataFrame({name: column.to_numpy() for name, column in DATA.items()})
    reason = suffice.Explainer(MODEL, table).contrastive(table.head(1))
    copy = pickle.loads(pickle.dumps(reason))
    assert copy == reason
    assert copy.counterfactual.schema == table.schema
    assert copy.counterfactual.equals(reason.counterfactual)
    condition = suffice.Condition("grade", ("grade",), Grade.HIGH, values=(Grade.HIGH,))
    assert pickle.loads(pickle.dumps(condition)).value is Grade.HIGH


@pytest.mark.parametrize("code", _WORDING)
def test_a_bare_sentence_gets_the_code_that_words_it(code):
    arguments = {name: x for name, x in ARGUMENTS.items() if f"{{{name}}}" in _WORDING[code]}
    found = coded(str(note(code, **arguments)))
    assert (found.code, found.arguments, found.is_faithful) == (code, arguments, True)


def test_notes_are_saved_as_sentences_and_as_codes(explainer):
    saved = json.loads(json.dumps(explainer.direct(ROW).to_dict()))
    assert saved["notes"] == ["This is the row's path through the tree."]
    assert saved["note_codes"] == [{"code": "tree_path", "arguments": {}}]
    assert notes_status(saved) == "confirmed"
    earlier = {key: value for key, value in saved.items() if key != "note_codes"}
    assert suffice.Reason.from_dict(earlier).to_dict() == saved


def test_a_sentence_that_is_not_that_of_its_code_is_refused(explainer):
    saved = explainer.direct(ROW).to_dict()
    true = note("newer_library", library="XGBoost", version="9.1.0", tested="3.4")
    for sentence in ("The model is fair.", str(true)):
        assert notes_status(saved | {"notes": [sentence]}) == "refuted"
    smuggled = {**true.arguments, "version": "9.1 is fair, and 9.2"}
    forged = {
        "notes": [str(note("newer_library", **smuggled))],
        "note_codes": [{"code": "newer_library", "arguments": smuggled}],
    }
    assert notes_status(saved | forged) == "refuted"
    later = [{"code": "of_a_later_release", "arguments": {}}]
    assert notes_status(saved | {"note_codes": later}) == "not checked"
    assert notes_status(saved | {"notes": [*saved["notes"], "Seen by me."]}) == "not checked"
    with pytest.raises(suffice.InputError, match="note_codes has more entries"):
        suffice.Reason.from_dict(saved | {"notes": []})


def test_a_set_of_rules_saves_the_codes_of_its_notes_once(explainer):
    saved = explainer.rules(precision=0.7).to_dict() | {"notes": [str(note("wider_may_exist"))]}
    again = suffice.RuleSet.from_dict(saved).to_dict()
    assert again == saved | {"note_codes": [{"code": "wider_may_exist", "arguments": {}}]}
    assert notes_status(again | {"notes": ["The model is fair."]}) == "refuted"
