"""Distributions that are added from outside, by subclassing alone, answer every question."""

import json
import math

import numpy as np
import pytest

import suffice
from suffice.distributions.base import Distribution, FittedDistribution, Interventional, pick
from tests.values.brute import KINDS, MODELS, Truth, fitted, subsets

FEATURES = frozenset("abcd")


class Matching(FittedDistribution):
    """Redraws a row among the rows that have its kept values."""

    def __init__(self, features, data):
        super().__init__(features)
        self.rows, self.counts = np.unique(data, axis=0, return_counts=True)

    def draw(self, count, rng):
        return rng.choice(self.rows, count, p=self.counts / self.counts.sum())

    def redraw(self, rows, kept, rng):
        columns = self.features.columns_of(kept)
        matches = (rows[:, None, columns] == self.rows[:, columns]).all(axis=2)
        running = (matches * self.counts).cumsum(axis=1)
        return self.rows[(running > rng.integers(running[:, -1:])).argmax(axis=1)]


class Splicing(Interventional):
    """Takes what is not kept from any row."""

    def __init__(self, features, data):
        super().__init__(features)
        self.data = data

    def draw(self, count, rng):
        return pick(self.data, count, rng)

    def background_rows(self, count, rng):
        return pick(self.data, count, rng)


class Added(Distribution):
    def __init__(self, kind):
        self.kind = kind

    def describe(self):
        return {"name": self.kind.__name__.lower()}

    def fitted(self, data, domain):
        return self.kind(domain.features, data)


class Case:
    def __init__(self, kind, form, local):
        self.model, self.X = fitted(4, form)
        self.row, self.distribution = self.X.iloc[1] if local else None, Added(kind)
        self.explainer = suffice.Explainer(self.model, self.X, distribution=self.distribution)
        definition = {Matching: "empirical", Splicing: "marginal"}[kind]
        self.value = Truth(self.model, self.X, definition, row=self.row).value


each_model = pytest.mark.parametrize("form", MODELS)
each_distribution = pytest.mark.parametrize("added", [Matching, Splicing])
each_scope = pytest.mark.parametrize("local", [False, True])


@each_scope
@each_model
@each_distribution
def test_reasons_are_true_and_verify(added, form, local):
    case = Case(added, form, local)
    for kind in KINDS:
        reason = getattr(case.explainer, kind)(case.row, delta=0.7, relative=True)
        found = frozenset(reason.features)
        threshold = 0.3 * case.value([], kind) + 0.7 * case.value(FEATURES, kind)
        assert case.value(found, kind) >= threshold
        assert reason.estimate.low <= case.value(found, kind) <= reason.estimate.high
        assert all(case.value(found - {f}, kind) < threshold for f in found - set(reason.undecided))
        saved = json.loads(json.dumps(reason.to_dict()))
        verdict = suffice.verify(saved, case.model, case.X, distribution=case.distribution)
        assert verdict.ok, str(verdict)


@each_scope
@each_model
@each_distribution
def test_values_and_the_curve_follow_the_definition(added, form, local):
    case = Case(added, form, local)
    found = case.explainer.value(["a"], case.row, kind="contrastive", confidence=0.9999)
    assert found.sampled
    assert found.low <= case.value("a", "contrastive") <= found.high
    for line in case.explainer.curve(case.row).to_dict("records"):
        best = max(case.value(s, "sufficient") for s in subsets("abcd") if len(s) == line["size"])
        assert line["value"] == pytest.approx(case.value(line["features"], "sufficient"), abs=0.02)
        assert line["value"] == pytest.approx(best, abs=0.03)


@each_model
@each_distribution
def test_shap_weights_follow_the_definition(added, form):
    case = Case(added, form, local=True)
    for name, weight in case.explainer.weights("shap", case.row).items():
        shapley = sum(
            (case.value(others | {name}, "sufficient") - case.value(others, "sufficient"))
            / (4 * math.comb(3, len(others)))
            for others in subsets(FEATURES - {name})
        )
        assert weight == pytest.approx(shapley, abs=0.05)
