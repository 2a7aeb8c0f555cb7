"""Certificates replay just where brute force finds no row, however they are changed."""

import contextlib
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

import suffice
from suffice.checker.exact import finder
from suffice.checker.failures import RefutedError
from suffice.checker.proofs.replay import Replay
from suffice.engines.trees import engine, search
from suffice.models.outcome import other_than
from suffice.results import proof as proof_module
from suffice.results.proof import BOUND, SETTLED, Certificate, Proof
from suffice.runtime.deadline import Deadline
from suffice.schema.distance import Distance
from tests.engines.trees.brute import random_box, random_world

SEEDS = st.integers(0, 2**32)


def replays(world, certificate, case, box, within=None):
    wanted = case.outcome.met(np.arange(world.trees.n_classes))
    with contextlib.suppress(RefutedError):
        Replay(world.trees).check(certificate, case.domain.within(box), wanted, within, Deadline())
        return True
    return False


def changed(certificate, rng, n_classes):
    """With other multipliers, prices, classes or splits."""
    nodes, classes, prices, counts, branches, multipliers = certificate
    return [
        certificate,
        certificate._replace(multipliers=rng.integers(2**28, size=len(multipliers))),
        certificate._replace(prices=rng.random(prices.shape) * 2**28),
        certificate._replace(classes=rng.integers(n_classes, size=classes.shape)),
        certificate._replace(branches=branches ^ 1),
        certificate._replace(nodes=np.where(nodes < 0, nodes, rng.permutation(nodes))),
        certificate._replace(nodes=np.where(nodes == BOUND, SETTLED, nodes)),
        Certificate(nodes[:-1], classes[:-1], prices[:-1], counts[:-1], branches, multipliers),
    ]


@settings(max_examples=150)
@given(SEEDS, st.booleans())
def test_a_certificate_replays_only_where_it_is_true(seed, priced):
    world, rng = random_world(seed, n_columns=5, n_trees=20, depth=4), np.random.default_rng(seed)
    case = world.case(rng.integers(len(world.rows)))
    oracle, fees = world.oracle.at(case), rng.random(5)
    distance = Distance(case.row, np.zeros(5), fees, fees, np.arange(5), rng.choice([None, 1, 2]))
    far = np.array(
        [
            distance.of(row)
            for row in world.rows[case.outcome.met(world.labels) & world.inside(case.domain.box)]
        ]
    )
    limit = min(0.99 * far.min(initial=np.inf), 9.0)
    members = oracle.shrink(oracle.units, None, Deadline()).members
    box = case.domain.box if priced else oracle.widened(members, Deadline())
    found = world.oracle.certificate(box, case.outcome, distance, 1.001 * limit, priced, Deadline())
    if found is None:  # At a tie.
        return
    assert replays(world, found, case, box, (distance, limit) if priced else None)
    wider = [case.domain.box, *(random_box(rng, world) for _ in range(3))]
    for forged in changed(found, rng, world.trees.n_classes):
        if priced and np.isfinite(far).any():
            assert not replays(world, forged, case, box, (distance, 1.0001 * far.min()))
        for other in wider:
            if case.outcome.met(world.labels[world.inside(other)]).any():
                assert not replays(world, forged, case, other)
    assert not replays(world, found, world.case(0, other_than(-1)), box)


@pytest.fixture(scope="module")
def lender():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(800, 6)), columns=list("abcdef"))
    data["job"] = pd.Categorical(rng.choice(list("uvwx"), 800))
    data.loc[::9, "a"] = np.nan
    risk = data.a.fillna(1) + data.b * data.c + data.d + (data.job == "v") + rng.normal(size=800)
    model = XGBClassifier(n_estimators=30, max_depth=4, enable_categorical=True, n_jobs=1)
    return model.fit(data, risk > 0), data, suffice.Explainer(model, data)


def refuse(*arguments, **options):
    raise AssertionError("This should not have been needed.")


def answers(explainer, row):
    with pytest.raises(suffice.NoReasonError) as caught:
        explainer.recourse(row, only=["e", "f"], bounds={"e": (0, 0.1), "f": (0, 0.1)})
    plans = [explainer.recourse(row, size=size) for size in (None, 2)]
    return [
        explainer.sufficient(row),
        explainer.contrastive(row, method="minimum"),
        *plans,
        caught.value.answer,
    ]


def test_answers_verify_with_no_program_and_then_with_no_search(lender, tmp_path, monkeypatch):
    model, data, explainer = lender
    monkeypatch.setattr(finder, "ProgramSearch", refuse)
    for answer in answers(explainer, data.iloc[model.predict_proba(data)[:, 1].argmax()]):
        verdict = suffice.verify(answer, model, data)
        assert verdict.ok, str(verdict)
        if verdict.proof is None:  # One feature is the least there can be.
            assert len(answer.features) == 1
            continue
        verdict.proof.save(tmp_path / "proof.npz")
        with monkeypatch.context() as patched:
            patched.setattr(engine.Prover, "__call__", refuse)
            assert suffice.verify(answer, model, data, proof=tmp_path / "proof.npz").ok


def test_a_forest_whose_votes_often_tie_needs_no_program(monkeypatch):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(300, 5)), columns=list("abcde"))
    labels = data.a + data.b * data.c + rng.normal(size=300) > 0
    model = RandomForestClassifier(10, random_state=0).fit(data, labels)
    explainer, row = suffice.Explainer(model, data), data[~model.predict(data)].iloc[0]
    monkeypatch.setattr(finder, "ProgramSearch", refuse)
    for answer in (explainer.sufficient(row), explainer.recourse(row)):
        proof = (verdict := suffice.verify(answer, model, data)).proof
        assert verdict.ok, str(verdict)
        assert not any(SETTLED in each.nodes for each in proof.certificates.values())


def test_a_certificate_does_not_depend_on_what_its_buffers_held(lender, monkeypatch):
    model, data, explainer = lender
    plan, new_dual, steps = explainer.recourse(data.iloc[1]), search.new_dual, []
    for litter in (-1e15, 1e15):

        def littered(*arguments, litter=litter):
            (dual := new_dual(*arguments)).actual[:] = litter
            return dual

        monkeypatch.setattr(search, "new_dual", littered)
        proof = suffice.verify(plan, model, data).proof
        steps.append([each.nodes.tolist() for each in proof.certificates.values()])
    assert steps[0] == steps[1]


def test_a_forged_proof_is_rejected(lender):
    model, data, explainer = lender
    reason = explainer.sufficient(data.iloc[1])
    proof = suffice.verify(reason, model, data).proof
    for forge in (
        lambda c: c._replace(multipliers=c.multipliers + 2**31),
        lambda c: c._replace(multipliers=-1 - c.multipliers),
        lambda c: c._replace(branches=c.branches + 10**9),
        lambda c: Certificate(*(part[:0] for part in c)),
    ):
        forged = Proof({key: forge(c) for key, c in proof.certificates.items()}, proof.rows)
        verdict = suffice.verify(reason, model, data, proof=forged)
        assert not verdict.ok
        assert "The saved proof is rejected" in str(verdict)


def test_a_file_that_is_cut_foreign_or_too_large_is_refused(lender, tmp_path, monkeypatch):
    model, data, explainer = lender
    path = tmp_path / "proof.npz"
    suffice.verify(explainer.sufficient(data.iloc[1]), model, data).proof.save(path)
    whole = path.read_bytes()
    for content in (whole[:-40], b"{}", whole[:200] + bytes(50) + whole[250:]):
        path.write_bytes(content)
        with pytest.raises(suffice.InputError, match="not a whole proof"):
            Proof.load(path)
    monkeypatch.setattr(proof_module, "MAX_BYTES", 1000)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("format.npy", bytes(10_000))
    with pytest.raises(suffice.InputError, match="over the limit"):
        Proof.load(path)
