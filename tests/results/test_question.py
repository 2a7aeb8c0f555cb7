import inspect
import pickle
from typing import get_type_hints

import numpy as np
import pytest
import typer

from suffice import Explainer, InputError
from suffice.cli.commands import application
from suffice.errors import message_of, option
from suffice.questions import SPECS
from suffice.results.formats.parts import codec_of
from suffice.results.question import TIME_LIMIT, Question

KEYWORDS = {"time_limit", *(name for spec in SPECS.values() for name in spec.options)}
TAKING_MORE = {
    *("cost", "exclude", "only", "within", "effort", "increase", "decrease", "bounds"),
    *("before", "unknown", "tolerance"),
}


@pytest.mark.parametrize("name", SPECS)
def test_methods_take_what_the_spec_declares(name):
    spec, method = SPECS[name], getattr(Explainer, name)
    given = {p.name: p.default for p in inspect.signature(method).parameters.values()}
    rows = {
        "none": {},
        "optional": {"row": None},
        "required": {"row": ...},
        "several": {"rows": ...},
    }
    wanted = {each.name: each.default for each in spec.declared.values()}
    wanted |= {"self": ..., "time_limit": TIME_LIMIT, **rows[spec.row], **spec.defaults}
    if name == "explain_change":
        wanted |= {"before": ..., "after": wanted.pop("row")}
    if name in ("value", "direct"):
        del wanted["time_limit"]
    assert {n: ... if x is inspect.Parameter.empty else x for n, x in given.items()} == wanted
    hints = get_type_hints(method)
    for each in set(spec.options) - TAKING_MORE:
        assert hints[each] == spec.declared[each].type, each


@pytest.mark.parametrize("name", [name for name, spec in SPECS.items() if spec.command])
def test_commands_take_every_option(name):
    command = typer.main.get_command(application()).commands[name.replace("_", "-")]
    flags, declared = {p.name for p in command.params}, SPECS[name].declared.keys()
    assert flags >= declared
    # With --cuts, every command takes --of.
    assert flags & KEYWORDS == {*declared & KEYWORDS, "time_limit", "of"}


def test_reasons_take_every_shared_option_that_applies():
    shared = Question.options().keys()
    assert shared - SPECS["contrastive"].options == set()
    assert shared - SPECS["sufficient"].options == {"target"}
    assert shared - SPECS["reasons"].options == {"method", "size"}


def test_options_are_made_plain_and_come_back_from_their_saved_form():
    options = {"delta": np.float32(0.5), "cost": {0: 2}, "exclude": {"b", "a"}}
    question = Question.checked("contrastive", {"a": 1}, options | {"target": np.int8(3)})
    assert question == Question(
        "contrastive", {"a": 1}, delta=0.5, cost={"0": 2.0}, exclude=("a", "b"), target=3
    )
    assert (type(question.delta), type(question.target)) == (float, int)
    codec = codec_of(Question)
    assert codec.load(codec.save(question), "question") == question


@pytest.mark.parametrize(
    ("part", "python", "shell"),
    [
        (option("time_limit"), "time_limit", "--time-limit"),
        (option("trust_pickle", True), "trust_pickle=True", "--trust-pickle"),
        (option("header", False), "header=False", "--no-header"),
        (option("n_jobs", 1), "n_jobs=1", "--n-jobs 1"),
        (option("categorical", "unit=1"), "categorical='unit=1'", "--categorical 'unit=1'"),
    ],
)
def test_a_pickled_error_keeps_both_spellings_of_an_option(part, python, shell):
    error = pickle.loads(pickle.dumps(InputError("Pass " + part + ".")))
    assert str(error) == f"Pass {python}."
    assert message_of(error).for_shell == f"Pass {shell}."
