"""Sparse and bypassed layers against enumeration, and wide inputs against the solver."""

import functools
import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.neural_network import MLPClassifier

import suffice
from suffice.engines.networks import branching, program, search
from suffice.models.network import Network
from suffice.models.outcome import Outcome
from suffice.runtime.deadline import Clock, Deadline
from suffice.schema.valueset import ValueSet
from tests.convolutions import KINDS, outputs, pixels, tiny_network
from tests.engines.networks.brute import fit, inside, oracle_of, random_box

SHAPE = (1, 3, 4)
IMAGES = np.array(list(itertools.product([0, 1], repeat=12)))


@functools.cache
def binary_case(kind):
    """An explainer of all black and white images, and the scores that onnxruntime gives them."""
    model = tiny_network(kind, 1, SHAPE if kind != "everything" else (1, 4, 4))
    images = IMAGES if kind != "everything" else np.pad(IMAGES, [(0, 0), (2, 2)])
    return suffice.Explainer(model, pd.DataFrame(images).add_prefix("p")), outputs(model, images)


@pytest.mark.parametrize("budget", [search.BRANCHING_BUDGET, 0], ids=["branching", "solver"])
@pytest.mark.parametrize("kind", KINDS)
def test_finite_boxes_agree_with_enumeration(monkeypatch, kind, budget):
    monkeypatch.setattr(search, "BRANCHING_BUDGET", budget)
    (explainer, scores), rng, answers = binary_case(kind), np.random.default_rng(0), set()
    oracle, rows, labels = oracle_of(explainer), explainer._context.data, scores.argmax(axis=1)
    for _ in range(30 if budget else 5):
        box, outcome = random_box(rng, rows), Outcome(int(rng.integers(3)), rng.random() < 0.3)
        found, within = oracle.find(box, outcome, rows[0], Deadline()), inside(box, rows)
        assert (found is not None) == outcome.met(labels[within]).any()
        assert found is None or outcome.met(labels[within & (rows == found).all(axis=1)]).any()
        lines, deadline = rng.normal(size=(2, 3)), Deadline(rng.choice([0, 60]))
        for weights, bound in zip(lines, oracle.bounds(box, lines, rows[0], deadline), strict=True):
            assert (scores[within] @ weights < bound.upper).all()
            assert bound.row is None or inside(box, bound.row[None])
        answers.add(found is None)
    assert not budget or answers == {False, True}


@pytest.mark.parametrize("kind", KINDS)
def test_bounds_hold_for_every_unit(kind):
    explainer, rng = suffice.Explainer(tiny_network(kind), pixels()), np.random.default_rng(0)
    engine, row = oracle_of(explainer)._search, explainer._context.data[0]
    for radius in (0.5, 0.1):
        box = tuple(ValueSet.between(value - radius, value + radius) for value in row)
        query = search.RegionQuery(engine, engine.regions.of_box(box), [1], row, Deadline())
        rows = row + radius * 0.999 * rng.choice([-1, 1], (2000, len(row)))
        values = [engine.network.first.apply(rows)[0]]
        for layer in engine.network.layers:
            values.append(layer.activated(values[-1]) @ layer.weights + layer.bias)
        assert (query.root.lower <= np.hstack(values)).all()
        assert (query.root.upper >= np.hstack(values)).all()
        lead = (values[-1][:, [1]] - values[-1][:, [0, 2]]).min(axis=1).max()
        assert lead < query.linear_bound(1, steps=9).upper <= query.linear_bound(1).upper


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["max", "residual"])
def test_recourse_changes_the_fewest_pixels(kind):
    explainer, scores = binary_case(kind)
    labels = scores.argmax(axis=1)
    for at in (0, 1234):
        answer = explainer.recourse(IMAGES[at])
        fewest = (IMAGES[labels != labels[at]] != IMAGES[at]).sum(axis=1).min()
        assert len(answer.features) == fewest


def test_a_pair_differs_in_one_pixel_just_where_enumeration_finds_one():
    explainer, scores = binary_case("max")
    labels = scores.argmax(axis=1).reshape([2] * 12)
    for pixel in range(0, 12, 3):
        pair = explainer._context.engine.differing_pair(frozenset([pixel]), Deadline())
        assert (pair is not None) == np.diff(labels, axis=pixel).any()
        assert pair is None or len({labels[tuple(row.astype(int))] for row in pair}) == 2


def test_recourse_on_a_network_too_large_for_the_solver_is_true_and_unproven(monkeypatch):
    monkeypatch.setattr(program, "_MOST_CELLS", 0)
    model, images = tiny_network("residual"), pixels()
    answer = suffice.Explainer(model, images).recourse(images.iloc[0])
    assert not answer.optimal
    assert answer.lower_bound == 0 < answer.distance
    assert outputs(model, answer.counterfactual).argmax() != outputs(model, images[:1]).argmax()


def test_a_change_of_many_pixels_is_found_without_any_bound(monkeypatch):
    def too_slow(_):
        raise Deadline(0).error()

    monkeypatch.setattr(search.RegionQuery, "root", property(too_slow))
    model, images = tiny_network("max", shape=(1, 7, 7)), pixels((1, 7, 7))
    reason = suffice.Explainer(model, images).contrastive(images.iloc[0])
    assert len(reason.features) < 20
    assert outputs(model, reason.counterfactual).argmax() != outputs(model, images[:1]).argmax()


def test_reason_codes_are_paced_by_the_scores_and_not_by_the_quicker_classes(monkeypatch):
    images, scores = pixels(), Network.plain_scores

    def slowly(network, rows):
        Clock.skipped -= 0.1 * len(rows)  # A tenth of a second for each.
        return scores(network, rows)

    monkeypatch.setattr(Clock, "skipped", Clock.skipped)
    monkeypatch.setattr(Network, "plain_scores", slowly)
    explainer = suffice.Explainer(tiny_network("max"), images)
    assert explainer.sufficient(images.iloc[0], size=2, time_limit=200).features


def test_the_edge_of_a_class_among_many_columns_is_where_the_solver_puts_it(monkeypatch):
    """There the best point lies on a kink, and only a leaf's linear program settles the box."""
    X, solved = np.random.default_rng(0).normal(size=(90, 300)), []
    network = MLPClassifier((6, 4), solver="lbfgs", max_iter=15, random_state=1)
    model, solve = fit(network, X, np.arange(90) % 3), branching.solve_leaf
    oracle, own = oracle_of(suffice.Explainer(model, X)), model.predict(X[:1])[0]
    rival = Outcome(int(own + 1) % 3)
    monkeypatch.setattr(branching, "solve_leaf", lambda *parts: solved.append(1) or solve(*parts))

    def within(radius):
        box = tuple(ValueSet.between(value - radius, value + radius) for value in X[0])
        found = oracle.find(box, rival, X[0], Deadline())
        assert found is None or rival.met(model.predict(found[None])) & inside(box, found[None])
        return found is not None

    with monkeypatch.context() as patch:
        patch.setattr(search, "MarginProgram", None)
        safe, unsafe = 0.0, 2.0
        for _ in range(20):
            middle = (safe + unsafe) / 2
            safe, unsafe = (safe, middle) if within(middle) else (middle, unsafe)
    assert solved
    monkeypatch.setattr(search, "BRANCHING_BUDGET", 0)
    assert not within(safe - 1e-4)
