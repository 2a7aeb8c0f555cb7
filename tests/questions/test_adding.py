"""A question from outside the package gets its command, batch and schema, loading and `verify`.

The question: which features, each set to an end of its range in the data, change the class alone?
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
import pytest
import skops.io
from jsonschema import Draft202012Validator

import suffice
from suffice.checker.claims.verdict import Obligation
from suffice.checker.failures import RefutedError
from suffice.checker.verifying import load_answer
from suffice.cli.main import main
from suffice.questions import SPECS
from suffice.questions.spec import DECISION, AnswerType, Batching, Column, Command, Spec
from suffice.results.answer import Answer
from suffice.results.option_checks import among
from suffice.results.question import Question, Setting, declared
from suffice.results.wording.statement import Statement, Wording
from suffice.service.responses import responses
from tests.small import cart, grid

# 1. The options: which of the shared ones it takes, and its own.


@dataclass(frozen=True)
class ResetQuestion(Question):
    shared = ("exclude",)

    to: str = declared("min", among("min", "max"), "END", "min or max.")


# 2. The answer: fields, which are saved as their types say, and its wording.


@dataclass(frozen=True, kw_only=True)
class Resets(Answer):
    kind: ClassVar[str] = "resets"
    features: tuple[str, ...]
    prediction: Any
    question: ResetQuestion
    setting: Setting

    def wording(self):
        claim = f"At its {self.question.to}, each of these changes the class: {self.features}."
        return Wording("Resets", [Statement(claim)], [])


# 3. The solver.


def find_resets(query):
    context = query.context
    ends = getattr(context.data, query.question.to)(axis=0)
    rows = query.row[None].repeat(len(ends), axis=0)
    rows[range(len(ends)), range(len(ends))] = ends
    changed = context.predict(rows) != query.prediction
    return Resets(
        features=query.units.named(unit for unit in query.allowed if changed[unit]),
        prediction=query.label,
        question=query.question,
        setting=query.setting,
    )


# 4. The checker, which shares nothing with the solver.


def check_resets(answer, query, has_distribution):
    def check():
        model, data = query.context.model, query.schema.decode(query.context.data)
        row, ends = pd.DataFrame([answer.question.row]), data.agg(answer.question.to)
        if model.predict(row)[0] != answer.prediction:
            raise RefutedError("The model predicts another class.")
        for name in data.columns.difference(answer.question.exclude):
            changes = model.predict(row.assign(**{name: ends[name]}))[0] != answer.prediction
            if changes != (name in answer.features):
                raise RefutedError(f"It is wrong about {name}.")
        return "Just these features change the class."

    return suffice.Verdict((Obligation("resets", check).check(),), "Which resets matter?", "")


# 5. The spec, which goes into SPECS.

RESETS = Spec(
    name="resets",
    solver=find_resets,
    row="required",
    question=ResetQuestion,
    options=("exclude", "to"),
    answers=(AnswerType("resets", Resets, check_resets),),
    batch=Batching(columns=(*DECISION, Column("features", "names"))),
    command=Command("Which features change the class, each at an end of its range."),
)


# 6. The method.


class Explainer(suffice.Explainer):
    def resets(self, row, *, exclude=(), to="min", time_limit=60):
        return self._answer(RESETS, locals())


DATA = grid(a=range(3), b=range(3), c=range(2))
MODEL = cart(DATA, (DATA.a > 0) & (DATA.b > 0))
LAST = len(DATA) - 1


@pytest.fixture(autouse=True)
def _added(monkeypatch, tmp_path):
    monkeypatch.setitem(SPECS, RESETS.name, RESETS)
    monkeypatch.chdir(tmp_path)
    skops.io.dump(MODEL, "model.skops")
    DATA.to_csv("data.csv", index=False)


def run(line):
    return main(line.replace("FILES", "model.skops data.csv").split())


def test_it_is_asked_with_checked_options():
    explainer, row = Explainer(MODEL, DATA), DATA.iloc[LAST]
    assert explainer.resets(row).features == ("a", "b")
    assert explainer.resets(row, exclude="a").features == ("b",)
    assert explainer.resets(row, to="max").features == ()
    with pytest.raises(suffice.InputError, match="Did you mean 'max'"):
        explainer.resets(row, to="maxi")
    with pytest.raises(suffice.InputError, match="Pass a row"):
        explainer.resets(None)


def test_it_is_loaded_and_verified():
    answer = Explainer(MODEL, DATA).resets(DATA.iloc[LAST], exclude="b")
    saved = json.loads(json.dumps(answer.to_dict()))
    assert load_answer(saved) == answer
    assert suffice.verify(saved, MODEL, DATA).ok
    assert not suffice.verify(replace(answer, features=("a", "c")), MODEL, DATA).ok


def test_it_has_a_command(capsys):
    assert run(f"resets FILES --row {LAST} --exclude a") == 0
    assert capsys.readouterr().out == "At its min, each of these changes the class: ('b',).\n"
    assert run(f"resets FILES --row {LAST} --to max -o answer.json") == 0
    assert json.loads(Path("answer.json").read_text())["question"]["to"] == "max"
    assert run("verify answer.json FILES") == 0


def test_its_route_has_a_schema():
    explainer = Explainer(MODEL, DATA)
    saved = explainer.resets(DATA.iloc[LAST]).to_dict()
    schemas, components = responses(explainer._context)
    schema = schemas["/api/resets"] | {"components": {"schemas": components}}
    fits = Draft202012Validator(schema).is_valid
    assert components["ResetsAnswer"]["required"] == list(saved)
    assert fits(saved)
    assert not fits(saved | {"features": [1]})
    assert not fits(saved | {"question": saved["question"] | {"to": 1}})


def test_it_has_a_batch():
    explainer = Explainer(MODEL, DATA)
    expected = [explainer.resets(row, to="max") for _, row in DATA.iterrows()]
    assert explainer.batch(DATA, kind="resets", to="max") == expected
    assert run("resets FILES --rows data.csv --to max --carry c -o out.csv") == 0
    table = pd.read_csv("out.csv")
    assert list(table)[:5] == ["c", "row", "score", "decision", "features"]
    assert [tuple(json.loads(cell)) for cell in table.features] == [a.features for a in expected]
    assert run("resets FILES --rows data.csv -o out.jsonl") == 0
    assert run("verify out.jsonl FILES") == 0
