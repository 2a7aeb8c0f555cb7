"""The search for a network's reason, against enumeration of tiny convolutional networks."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import suffice
from suffice.engines.networks import deletion
from suffice.search.oracle import UndecidedError
from tests.clock import FakeClock
from tests.convolutions import KINDS, outputs, tiny_network
from tests.engines.networks.brute import fit

SHAPE = (1, 3, 4)
EVERY_IMAGE = np.array(list(itertools.product((0, 1), repeat=12)))
SOME_IMAGES = EVERY_IMAGE[::65].reshape(-1, *SHAPE)


class Twin:
    """Decides by the classes of all black and white images."""

    def __init__(self, explainer, labels, position):
        self.columns = explainer._context.schema.images.patches
        self.changes = (EVERY_IMAGE[position] != EVERY_IMAGE)[labels != labels[position]]

    def suffices(self, kept):
        return self.changes[:, [at for name in kept for at in self.columns[name]]].any(axis=1).all()

    def can_change(self, free):
        return not self.suffices(set(self.columns) - set(free))


def is_minimal(holds, names):
    return holds(names) and not any(holds(set(names) - {name}) for name in names)


@settings(max_examples=8)
@given(st.sampled_from(KINDS), st.integers(0, 999), st.integers(1, 2), st.sampled_from([0, 40]))
def test_reasons_for_images_are_those_of_enumeration(kind, seed, patch, few):
    model, position = tiny_network(kind, seed, SHAPE), seed * 37 % len(EVERY_IMAGE)
    labels, image = outputs(model, EVERY_IMAGE).argmax(axis=1), EVERY_IMAGE[position].reshape(SHAPE)
    explainer = suffice.Explainer(model, SOME_IMAGES, patch=patch)
    twin, names = Twin(explainer, labels, position), explainer.features
    costs = dict(zip(names, np.random.default_rng(seed).permutation(len(names)) + 1, strict=True))
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(deletion, "_FEW", few)
        reason, in_turn = explainer.sufficient(image), explainer.sufficient(image, cost=costs)
        change = explainer.contrastive(image).features if reason.features else None
    assert is_minimal(twin.suffices, reason.features)
    assert not reason.undecided
    assert (outputs(model, reason.witnesses).argmax(axis=1) != labels[position]).all()
    kept = set(names)
    for name in sorted(names, key=costs.get, reverse=True):
        kept -= {name} if twin.suffices(kept - {name}) else set()
    assert set(in_turn.features) == kept
    assert change is None or is_minimal(twin.can_change, change)


@pytest.mark.parametrize("position", [5, 1234, 4000])
def test_a_linear_model_has_a_closed_form_for_patches_too(position):
    y = EVERY_IMAGE @ np.random.default_rng(0).normal(size=12) > 0
    model = LogisticRegression().fit(EVERY_IMAGE, y)
    explainer = suffice.Explainer(model, SOME_IMAGES, patch=2)
    twin = Twin(explainer, model.predict(EVERY_IMAGE), position)
    reason = explainer.sufficient(EVERY_IMAGE[position].reshape(SHAPE))
    assert is_minimal(twin.suffices, reason.features)
    assert (model.predict(reason.witnesses.reshape(-1, 12)) != reason.prediction).all()


def test_a_knapsack_heeds_all_its_constraints():
    prices = np.array([[1.0, 1, 1, 2, 2, 2, 9], [9, 9, 9, 2, 2, 2, 0]])
    order, count = deletion._pack(prices, np.array([7.0, 7.0]), np.arange(7))
    assert set(order[:count]) == {3, 4, 5}


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    model = fit(
        MLPClassifier((12,), max_iter=30, learning_rate_init=0.02, random_state=0), X / 16, y
    )
    images = X.reshape(-1, 8, 8) / 16
    return model, images, suffice.Explainer(model, images)


def test_prices_give_smaller_reasons_than_an_order_by_sensitivity(digits, monkeypatch):
    _, images, explainer = digits
    monkeypatch.setattr(deletion, "_FEW", 0)

    def total():
        return sum(len(explainer.sufficient(x, epsilon=0.3).features) for x in images[:10])

    priced, shrink = total(), deletion.NetworkRow.shrink

    def in_turn(row, kept, _, deadline):
        return shrink(row, kept, row.removal_order(), deadline)

    monkeypatch.setattr(deletion.NetworkRow, "shrink", in_turn)
    assert priced < total()


def test_whenever_time_ends_the_reason_is_true_and_claims_no_more(digits, monkeypatch):
    model, images, explainer = digits
    monkeypatch.setattr(deletion, "_FEW", 0)
    FakeClock(monkeypatch, tick=0.001)
    reasons = [explainer.sufficient(images[0], epsilon=0.2, time_limit=s) for s in (0.03, 0.1, 9)]
    assert reasons[0].undecided
    assert len(reasons[0].features) < 64
    assert not reasons[-1].undecided
    assert all(suffice.verify(reason, model, images).ok for reason in reasons)


def test_a_reason_within_rounding_of_a_smaller_one_gives_way_to_another(digits, monkeypatch):
    model, images, explainer = digits
    first, search = explainer.sufficient(images[0], epsilon=0.2), deletion.NetworkRow.search
    kept = {explainer.features.index(name) for name in first.features}

    def with_ties(row, free, deadline):
        if row.units - free == kept - {min(kept)}:
            raise UndecidedError
        return search(row, free, deadline)

    monkeypatch.setattr(deletion.NetworkRow, "search", with_ties)
    monkeypatch.setattr(deletion.NetworkRow, "witnessed", lambda *_: frozenset())
    second = explainer.sufficient(images[0], epsilon=0.2)
    assert second.features != first.features
    assert not second.undecided
    assert suffice.verify(second, model, images).ok


def test_attacks_shrink_a_change_before_any_search_does(digits, monkeypatch):
    model, images, explainer = digits

    def total():
        reasons = [explainer.contrastive(x, epsilon=0.3) for x in images[:6]]
        for reason in reasons:
            assert model.predict(reason.counterfactual.reshape(1, -1))[0] != reason.prediction
        return sum(len(reason.features) for reason in reasons)

    monkeypatch.setattr(deletion, "_FEW", 64)
    plain = total()
    monkeypatch.setattr(deletion, "_FEW", 0)
    assert total() < plain
