import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import suffice
from suffice.questions.audit import solver
from suffice.search.exact import ExactSearch
from tests.checker.cases import VALUES, case, subsets


@settings(max_examples=12)
@given(
    name=st.sampled_from(["tree", "forest", "network"]),
    names=st.sampled_from(subsets(VALUES)),
    position=st.integers(0, 89),
)
def test_an_audit_matches_brute_force(name, names, position):
    known = case(name)
    row = known.data.iloc[position]
    explainer = suffice.Explainer(known.model, known.data, domain=VALUES, distribution="uniform")
    audit = explainer.audit(names, row)
    assert audit.sufficient == known.holds("sufficient", names, row)
    same = known.labels[known.agreeing(row, names)] == audit.prediction
    assert audit.estimate.value == pytest.approx(same.mean())
    if not audit.sufficient:
        assert known.model.predict(audit.counterexample)[0] != audit.prediction
        assert known.agreeing(audit.counterexample.iloc[0], VALUES)[
            known.agreeing(row, names)
        ].any()
    reasons = [set(part) for part in subsets(VALUES) if known.holds("sufficient", part, row)]
    nearest = set(audit.nearest.features)
    assert nearest in reasons
    assert not any(reason < nearest for reason in reasons)
    assert audit.least_missing == len(audit.missing)
    assert len(audit.missing) == min(len(reason - set(names)) for reason in reasons)


def test_an_audit_that_is_cut_short_keeps_what_is_known(monkeypatch):
    data = pd.DataFrame([[False] * 3, [True] * 3], columns=list("abc"))
    explainer = suffice.Explainer(lambda rows: rows.all(axis=1), data)

    def late(query, *_):
        raise query.deadline.error()

    monkeypatch.setattr(solver, "counterexample", late)
    monkeypatch.setattr(ExactSearch, "minimum", lambda self: self.shrink()._replace(lower_bound=0))
    audit = explainer.audit(["a"], [True] * 3)
    assert (audit.sufficient, audit.missing, audit.least_missing) == (False, ("b", "c"), 1)
    assert "was cut short, but every true reason adds at least 1." in str(audit)
    assert audit.to_dict()["least_missing"] == 1


def test_an_audit_in_words_and_as_json():
    data = pd.DataFrame([[False] * 3, [True] * 3], columns=list("abc"))
    audit = suffice.Explainer(lambda rows: rows.a & rows.b, data).audit(["a", "c"], [True] * 3)
    assert str(audit).splitlines()[:3] == [
        "Not sufficient: with a and c fixed and the rest set at random, the model still "
        "predicts True in 50% of cases.",
        "For example, with b = False and all else the same, the model predicts False.",
        "The nearest true reason adds b, and drops c.",
    ]
    saved = json.loads(json.dumps(audit.to_dict(), allow_nan=False))
    assert saved["counterexample"] == [{"a": True, "b": False, "c": True}]
    assert suffice.Reason.from_dict(saved["nearest"]) == audit.nearest


def test_a_black_box_is_refuted_by_example_but_never_confirmed():
    data = np.random.default_rng(0).normal(size=(50, 3))
    explainer = suffice.Explainer(lambda rows: rows[:, 0] > 0, data)
    wrong, right = (explainer.audit([name], data[0]) for name in ("x1", "x0"))
    assert wrong.sufficient is False
    assert wrong.counterexample[0, 1] == data[0, 1]
    assert wrong.counterexample[0, 0] * data[0, 0] < 0
    assert (right.sufficient, right.nearest, right.estimate.value) == (None, None, 1)
    assert str(right).startswith("Undecided")
