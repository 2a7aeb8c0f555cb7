"""The checker under constraints and derived columns, against brute force."""

from contextlib import nullcontext

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from suffice import NoReasonError, verify
from tests.checker.cases import statuses
from tests.checker.test_exact import KINDS, claiming, programs_only
from tests.engines.constraints.brute import FORMS, SETTINGS, SMOOTH, world_of

ROUTES = st.sampled_from([programs_only, programs_only, nullcontext])
WORLDS = st.sampled_from([*FORMS, *SMOOTH])


def checked(world, answer):
    return verify(answer, world.explained, world.rows)


@pytest.mark.parametrize("setting", SETTINGS)
@settings(max_examples=20)
@given(WORLDS, st.sampled_from(KINDS), ROUTES, st.data())
def test_claims_on_a_row_match_brute_force(setting, form, kind, route, data):
    world = world_of(form, setting, 0)
    at = data.draw(st.integers(0, len(world.rows) - 1))
    names = data.draw(st.sampled_from(world.subsets))
    features = [name for name in world.explainer.features if name in names]
    claim = claiming(world.explainer, kind, features, world.rows.iloc[at])
    with nullcontext() if form == "function" else route():
        status = statuses(checked(world, claim))[kind]
    is_true = any(reason <= names for reason in world.minimal(kind, at))
    assert status == ("confirmed" if is_true else "refuted")


@pytest.mark.slow
@pytest.mark.parametrize("setting", SETTINGS)
@settings(max_examples=6)
@given(WORLDS, ROUTES, st.data())
def test_true_answers_verify(setting, form, route, data):
    world = world_of(form, setting, 0)
    explainer, row = (
        world.explainer,
        world.rows.iloc[data.draw(st.integers(0, len(world.rows) - 1))],
    )
    answers = [explainer.sufficient(row, method="minimum"), explainer.sufficient()]
    for ask in (explainer.contrastive, explainer.recourse):
        try:
            answers.append(ask(row))
        except NoReasonError as error:
            answers += [error.answer] * (ask == explainer.recourse)
    with nullcontext() if form == "function" else route():
        for answer in answers:
            verdict = checked(world, answer.to_dict())
            assert verdict.ok, str(verdict)


def test_a_counterfactual_whose_derived_column_does_not_follow_is_refuted():
    world = world_of("tree", "ratio", 0)
    saved = world.explainer.recourse(world.rows.iloc[0]).to_dict()
    saved["counterfactual"][0]["u"] += 1
    assert statuses(checked(world, saved))["counterfactual"] == "refuted"


def test_the_verdict_names_the_constraints_that_it_assumed():
    world = world_of("tree", "order", 0)
    saved = world.explainer.sufficient(world.rows.iloc[0]).to_dict()
    assert "a <= b" in checked(world, saved).domain
