"""Every method of the checker on tiny convolutional networks, against every image of a box."""

import contextlib
import itertools
import json
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import suffice
from suffice.checker import bisection, instance, softmax
from suffice.checker.exact import finder
from suffice.checker.failures import RefutedError, UncheckedError
from suffice.checker.instance import WantedRow
from suffice.checker.proofs.networks import NetworkReplay
from suffice.context.query import ask
from suffice.engines.networks.certificate import NetworkProver
from suffice.models.outcome import other_than
from suffice.results.proof import BOUND, Certificate, Proof
from suffice.results.question import Question
from suffice.runtime.deadline import Deadline
from suffice.schema.valueset import ValueSet
from tests.checker.test_bisection import fitted
from tests.checker.test_replay import refuse
from tests.convolutions import KINDS, pixels, tiny_network

SEEDS = st.integers(0, 2**32)
IMAGES = pixels().to_numpy().reshape(-1, 1, 4, 4)


@cache
def explained(kind):
    model = tiny_network(kind)
    return model, suffice.Explainer(model, IMAGES)


def question_of(explainer):
    query = ask(explainer._context, None, "sufficient", Question, time_limit=None)
    return instance.of_features(query), query.domain


def growing_boxes(case, domain, rng):
    """Boxes around an image, each with whether a grid in it has an image of another class."""
    row, free = case.data[rng.integers(len(IMAGES))], rng.permutation(16)[:7]
    outcome = other_than(int(case.predict(row[None])[0]))
    corners = np.array([*itertools.product([-1, 0, 1], repeat=len(free))])
    for radius in (0.03, 0.06, 0.1, 0.15, 0.2, 0.3, 0.45, 0.7):
        region = domain.around(row, radius * np.isin(range(16), free))
        rows = np.tile(row, (len(corners), 1))
        rows[:, free] += 1.001 * radius * corners
        rows = rows.clip(*np.array([values.spans[0] for values in region.box]).T)
        yield row, outcome, region, outcome.met(case.predict(rows)).any()


def replays(case, certificate, region, outcome):
    wanted = outcome.met(np.arange(case.form.n_classes))
    with contextlib.suppress(RefutedError):
        NetworkReplay(case.form).check(certificate, region, wanted, None, Deadline())
        return True
    return False


def changed(certificate, rng):
    """With other multipliers, classes or splits, or with parts left out."""
    nodes, classes, prices, counts, branches, multipliers = certificate
    leaves, size = nodes == BOUND, len(multipliers)
    for factor in (0, -1, rng.random(size), rng.normal(size=size), rng.random(size) < 0.8):
        yield certificate._replace(multipliers=(multipliers / 8 * factor).astype(np.int64))
    yield certificate._replace(classes=rng.integers(3, size=classes.shape))
    yield certificate._replace(classes=np.full_like(classes, classes[0, 0]))
    yield certificate._replace(branches=rng.permutation(branches))
    yield certificate._replace(nodes=np.where(leaves, nodes, nodes ^ 1))
    yield certificate._replace(nodes=np.where(leaves, nodes, nodes.max()))
    yield certificate._replace(nodes=rng.permutation(nodes))
    yield certificate._replace(prices=rng.normal(size=prices.shape))
    yield Certificate(nodes[:-1], classes[:-1], prices[:-1], counts[:-1], branches, multipliers)


@settings(max_examples=12)
@given(st.sampled_from(KINDS), SEEDS)
def test_a_certificate_replays_only_where_it_is_true(kind, seed):
    (case, domain), rng = question_of(explained(kind)[1]), np.random.default_rng(seed)
    prover, last = NetworkProver(), None
    for row, outcome, region, changes in growing_boxes(case, domain, rng):
        found = prover(case.form, region, outcome, None, row, Deadline())
        if isinstance(found, Certificate):
            assert not changes
            assert replays(case, found, region, outcome)
            last = found
        elif found is not None:
            assert outcome.met(case.predict(found[None]))[0]
            for forged in (last, *changed(last, rng)) if last else ():
                assert not replays(case, forged, region, outcome)
            break


@pytest.mark.slow
@settings(max_examples=20)
@given(st.sampled_from(KINDS), SEEDS)
def test_bounds_and_programs_take_sparse_and_bypassed_layers(kind, seed):
    case, domain = question_of(explained(kind)[1])
    boxes = [*growing_boxes(case, domain, np.random.default_rng(seed))]
    edge = next((at for at, box in enumerate(boxes) if box[-1]), len(boxes))
    for _, outcome, region, changes in boxes[max(edge - 1, 0) : edge + 1]:
        wanted = WantedRow(region, outcome)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(bisection, "_FEW_UNSTABLE", -1)
            bounded = bisection.settle(case, wanted)
        assert not (changes and bounded is True)
        with contextlib.suppress(UncheckedError):  # At a tie.
            solved = finder.RowFinder(case)._by_program([wanted], frozenset(), None, None)
            assert not (changes and solved is None)
            assert bounded is False or (bounded is True) == (solved is None)


@given(st.integers(0, 790), st.integers(0, 4), st.integers(0, 4), st.booleans(), st.booleans())
def test_categories_and_missing_values_are_replayed(position, a, b, homes, gaps):
    case, domain = question_of(fitted((12, 8), 3)[2])
    row, values = case.data[position], domain.box[3]
    box = domain.around(row, np.array([a, b, np.inf * homes if homes else 0, np.inf])).box
    region = domain.within((*box[:3], values if gaps else ValueSet.point(row[3])))
    outcome = other_than(int(case.predict(row[None])[0]))
    found = NetworkProver()(case.form, region, outcome, None, row, Deadline())
    if isinstance(found, Certificate):
        assert replays(case, found, region, outcome)
        inside = np.all([domain.has_each(f, case.data) for f in range(4)], axis=0)
        assert outcome.met(case.predict(case.data[inside])).any()
        assert not replays(case, found, domain, outcome)


def test_a_class_that_wins_only_between_whole_values_is_no_counterexample():
    X = np.arange(1, 7)[:, None]
    model = make_pipeline(FunctionTransformer(np.log), MLPClassifier((2,), solver="lbfgs", tol=9))
    network = model.fit(X, X[:, 0] % 2)[-1]  # Class 1 wins where log(x) is near log(1.5).
    network.coefs_ = [np.array([[1.0, -1.0]]), np.array([[-1.0], [-1.0]])]
    network.intercepts_ = [np.log(1.5) * np.array([-1.0, 1.0]), np.array([0.1])]
    case, domain = question_of(suffice.Explainer(model, X, domain={"x0": (1, 6)}))
    assert NetworkProver()(case.form, domain, other_than(0), None, X[3] * 1.0, Deadline()) is None


@pytest.mark.parametrize(("kind", "patch"), [("everything", 1), ("residual", 2)])
def test_answers_verify_by_replay_and_then_with_no_search(kind, patch, tmp_path, monkeypatch):
    model = tiny_network(kind)
    explainer, image = suffice.Explainer(model, IMAGES, patch=patch), IMAGES[3]
    monkeypatch.setattr(finder, "ProgramSearch", refuse)
    for answer in (explainer.sufficient(image, epsilon=0.3), explainer.contrastive(image)):
        saved = json.loads(json.dumps(answer.to_dict()))
        verdict = suffice.verify(saved, model, IMAGES)
        assert verdict.ok, str(verdict)
        if verdict.proof is None:
            assert answer.kind == "contrastive"
            continue
        verdict.proof.save(tmp_path / "proof.npz")
        with monkeypatch.context() as patched:
            patched.setattr(NetworkProver, "__call__", refuse)
            assert suffice.verify(saved, model, IMAGES, proof=tmp_path / "proof.npz").ok


def test_a_false_reason_is_refuted_and_a_forged_proof_rejected():
    model, explainer = explained("everything")
    reason = explainer.sufficient(IMAGES[3], epsilon=0.3)
    for dropped in reason.features[:3]:
        kept = [name for name in reason.features if name != dropped]
        false = reason.to_dict() | {"features": kept, "witnesses": None, "ranked": None}
        assert "sufficient" in [c.name for c in suffice.verify(false, model, IMAGES).refuted]
    proof = suffice.verify(reason, model, IMAGES).proof
    for forge in (
        lambda c: c._replace(multipliers=-c.multipliers),
        lambda c: c._replace(branches=c.branches + 10**9),
        lambda c: c._replace(nodes=c.nodes - 1),
        lambda c: Certificate(*(part[:0] for part in c)),
    ):
        forged = Proof({key: forge(c) for key, c in proof.certificates.items()}, proof.rows)
        verdict = suffice.verify(reason, model, IMAGES, proof=forged)
        assert "The saved proof is rejected" in str(verdict)
        assert not verdict.ok


@given(SEEDS, st.floats(0.01, 0.99), st.booleans())
def test_the_relaxed_softmax_lets_pass_every_row_beyond_the_cut_and_few_others(seed, cut, above):
    case, _ = question_of(explained("everything")[1])
    rows = np.random.default_rng(seed).uniform(-3, 4, (300, 16))
    odds = np.exp(case.form.plain_scores(rows) @ (leads := np.array([[1, -1, 0], [0, -1, 1.0]])).T)
    excess = (1 / (1 + odds.sum(axis=1)) - cut) * (1 if above else -1)
    near = np.argsort(np.abs(excess))[:5]
    form = softmax.beyond(case.form, leads, cut, above, rows[near])
    passes = form.plain_scores(rows).argmax(axis=1) == above
    assert passes[excess > 0].all()
    assert np.mean((form.predict(rows) == above) == passes) > 0.9  # But for ties.
    assert not passes[near][excess[near] < -1e-5].any()


def test_the_range_of_a_softmax_verifies_and_a_narrower_one_does_not():
    model, explainer = explained("residual")
    answer = explainer.score_range(IMAGES[3], unknown=["r1c1", "r2c2"])
    verdict = suffice.verify(answer, model, IMAGES)
    assert verdict.ok, str(verdict)
    least, most = answer.scores
    for forged in ({"low": least + 1e-3}, {"high": most - 1e-3}, {"low": 2.0, "high": 3.0}):
        refuted = suffice.verify(answer.to_dict() | forged, model, IMAGES).refuted
        assert "bounds" in [claim.name for claim in refuted]


@pytest.mark.slow
def test_an_onnx_model_verifies_without_pytorch(tmp_path):
    model, explainer = explained("everything")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    np.save(tmp_path / "images.npy", IMAGES)
    saved = explainer.sufficient(IMAGES[3], epsilon=0.3).to_dict()
    (tmp_path / "reason.json").write_text(json.dumps(saved))
    script = """
import sys

class NoTorch:
    def find_spec(self, name, *_):
        if name.partition(".")[0] == "torch":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, NoTorch())
import numpy, onnx, suffice
verdict = suffice.verify("reason.json", onnx.load("model.onnx"), numpy.load("images.npy"))
print(verdict.ok, len(verdict.proof.certificates))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "True 1\n", done.stderr
