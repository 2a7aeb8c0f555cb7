"""Behind a user's own step, only what the model's own `predict` shows is confirmed."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice.checker.claims.notes import DECLARED
from tests.checker.cases import statuses

ROW = {"pay": 70_000, "kids": 1}
QUESTIONS = {
    "sufficient": lambda explainer: explainer.sufficient(ROW),
    "monotone": lambda explainer: explainer.monotone("pay"),
    "ignores": lambda explainer: explainer.ignores(["kids"]),
}


def without_code(table, digits):
    return table.mask(table == int("83" + "1" * digits), 0)


@cache
def fitted(digits):
    """With three digits, the code lies among the data's values."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"pay": rng.integers(20, 100, 300) * 1000, "kids": rng.integers(0, 3, 300)})
    step = suffice.columnwise(FunctionTransformer(without_code, kw_args={"digits": digits}))
    return make_pipeline(step, DecisionTreeClassifier()).fit(data, data.pay > 50_000), data


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_claim_on_all_rows_is_not_checked(name):
    verdict = suffice.verify(QUESTIONS[name](suffice.Explainer(*fitted(9))), *fitted(9))
    assert (statuses(verdict)[name], verdict.refuted) == ("not checked", ())


@pytest.mark.parametrize(("name", "claim"), [("sufficient", "conditions"), ("monotone",) * 2])
def test_a_value_that_the_probes_missed_refutes_it(name, claim):
    verdict = suffice.verify(QUESTIONS[name](suffice.Explainer(*fitted(3))), *fitted(3))
    (refuted,) = verdict.refuted
    assert (refuted.name, refuted.row.pay.iloc[-1]) == (claim, 83_111)


def test_a_small_domain_is_confirmed():
    explainer = suffice.Explainer(*fitted(3), domain={"pay": [30_000, 70_000], "kids": (0, 2)})
    assert all(suffice.verify(ask(explainer), *fitted(3)).ok for ask in QUESTIONS.values())


def test_a_probability_is_worked_out_with_the_model_itself():
    reason = suffice.Explainer(*fitted(9)).sufficient(ROW, delta=0.9)
    assert suffice.verify(reason, *fitted(9)).ok


def test_an_answer_must_say_that_it_was_only_tested():
    saved = suffice.Explainer(*fitted(9)).contrastive(ROW).to_dict()
    assert suffice.verify(saved, *fitted(9)).ok
    del saved["setting"]["tested"]
    assert statuses(suffice.verify(saved, *fitted(9)))["setting"] == "refuted"
    assert suffice.verify(saved | {"notes": [DECLARED]}, *fitted(9)).ok
