"""Verdicts on probabilistic reasons at the ends of their scale, true and forged."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import suffice
from suffice import Estimate, Explainer, OrthogonalDNF, verify
from tests.clock import FakeClock
from tests.values.cases import OR_AND, XOR, cube, saved

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return FakeClock(monkeypatch)


def test_relative_contrastive_with_a_ceiling_of_zero_verifies():
    model, data = OrthogonalDNF(XOR), cube(2)
    baseline = suffice.Marginal(background={"a": True, "b": True})
    ex = Explainer(model, data, distribution=baseline)
    reason = ex.contrastive(data.iloc[0], delta=0.9, relative=True)
    assert len(reason.features) == 1
    verdict = verify(reason, model, data)
    assert verdict.ok, str(verdict)


def test_exact_marginal_value_on_many_rows_verifies():
    data = pd.concat([cube(3)] * 150, ignore_index=True)

    def model(rows):
        return (rows["a"] & rows["b"]).to_numpy().astype(int)

    reason = Explainer(model, data, distribution="marginal").sufficient(delta=1)
    assert reason.features == ("a", "b")
    assert not reason.estimate.sampled
    verdict = verify(reason, model, data, time_limit=3)
    assert verdict.ok, str(verdict)


def test_target_of_a_function_that_the_data_never_shows():
    data = pd.DataFrame({"a": [False, True, False], "b": [False, False, True]})

    def model(rows):
        return np.array(["none", "one", "both"])[rows["a"].to_numpy(int) + rows["b"].to_numpy(int)]

    ex = Explainer(model, data)
    ex.value([], data.iloc[0])
    reason = ex.contrastive(data.iloc[0], target="both", delta=0.1)
    assert verify(reason, model, data).ok


def test_raised_value_with_a_wide_interval_is_refuted():
    model, data = OrthogonalDNF(OR_AND), cube(3)
    reason = Explainer(model, data).sufficient(data.iloc[7], delta=0.7)
    assert reason.estimate.value == pytest.approx(0.75)
    forged = replace(reason, estimate=Estimate(0.999, 0.75, 1.0, True))
    assert not verify(saved(forged), model, data).ok, str(forged)


def test_raised_threshold_is_refuted():
    model, data = OrthogonalDNF(OR_AND), cube(3)
    reason = Explainer(model, data).sufficient(data.iloc[7], delta=0.5, relative=True)
    assert reason.estimate.value == pytest.approx(0.75)
    loose = Estimate(reason.baseline.value, 0.0, 1.0, True)
    forged = replace(reason, baseline=loose, threshold=0.99)
    assert not verify(saved(forged), model, data).ok


def test_empty_contrastive_reason_is_refuted():
    model, data = OrthogonalDNF(XOR), cube(2)
    baseline = suffice.Marginal(background={"a": True, "b": True})
    ex = Explainer(model, data, distribution=baseline)
    reason = ex.contrastive(data.iloc[0], delta=0.9, relative=True)
    zero = Estimate(0.0, 0.0, 0.0, False)
    forged = replace(reason, features=(), estimate=zero, lower_bound=0, steps=())
    assert not verify(saved(forged), model, data).ok


def test_verdict_discloses_stated_marginals():
    data = cube(2).rename(columns={"a": "zebra"})
    model = OrthogonalDNF([{"zebra": True}])
    rigged = suffice.Independent({"zebra": {True: 1.0}})
    reason = Explainer(model, data, distribution=rigged).sufficient(delta=0.99)
    assert reason.features == ()
    text = str(verify(saved(reason), model, data))
    assert "zebra" in text or "stated" in text, text
