import inspect
import pickle
from typing import get_type_hints

import numpy as np
import pytest
import typer

from suffice import Explainer, InputError
from suffice.cli.commands import app
from suffice.errors import message_of, option
from suffice.results.formats.parts import QUESTION
from suffice.results.question import (
    KEYWORDS,
    OPTIONS,
    TIME_LIMIT,
    Question,
    checked_question,
    options_of,
)

DEFAULTS = {name: each.default for name, each in OPTIONS.items()} | {"time_limit": TIME_LIMIT}
ASKING = {
    "sufficient": options_of("sufficient").keys(),
    "contrastive": options_of("contrastive").keys(),
    "rule": options_of("rule").keys(),
    "recourse": options_of("recourse").keys(),
    "reasons": options_of("contrastive").keys() - {"method", "size"},
}
TAKING_MORE = {"cost", "exclude", "only", "within", "effort", "increase", "decrease", "bounds"}


def keywords(method):
    parameters = inspect.signature(getattr(Explainer, method)).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


@pytest.mark.parametrize("name", ASKING)
def test_methods_and_commands_take_every_option(name):
    wanted = {*ASKING[name], "time_limit"}
    own = {"kind", "prefer", "limit"} if name == "reasons" else set()
    assert keywords(name).keys() == wanted | own
    flags = {p.name for p in typer.main.get_command(app).commands[name].params}
    assert flags & set(KEYWORDS) == wanted


@pytest.mark.parametrize(
    "name", [*ASKING, "value", "curve", "count", "direct", "relevance", "audit", "compare"]
)
def test_signatures_have_the_declared_defaults_and_types(name):
    given, hints = keywords(name), get_type_hints(getattr(Explainer, name))
    assert given.keys() - {"kind", "prefer", "limit"} <= DEFAULTS.keys()
    for each in given.keys() & DEFAULTS.keys():
        assert given[each] == DEFAULTS[each], each
    for each in given.keys() & OPTIONS.keys() - TAKING_MORE:
        assert hints[each] == OPTIONS[each].type, each


def test_options_are_made_plain_and_come_back_from_their_saved_form():
    options = {"delta": np.float32(0.5), "cost": {0: 2}, "exclude": {"b", "a"}}
    question = checked_question("contrastive", {"a": 1}, options | {"target": np.int8(3)})
    assert question == Question(
        "contrastive", {"a": 1}, delta=0.5, cost={"0": 2.0}, exclude=("a", "b"), target=3
    )
    assert (type(question.delta), type(question.target)) == (float, int)
    assert QUESTION.load(QUESTION.save(question), "question") == question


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
