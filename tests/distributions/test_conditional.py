"""The fitted joint distribution: its conditioning, what it learns, and the answers under it."""

import hashlib
import itertools
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier, XGBRegressor

import suffice
from suffice.context.validation import open_context
from suffice.distributions.conditional import REVISION
from suffice.distributions.latent_tree import ROOT
from suffice.engines.workspace import Workspace
from suffice.models.outcome import other_than
from suffice.runtime.deadline import Deadline
from suffice.values.conditional_batch import ConditionalBatch
from suffice.values.function import LocalDecision


def constant(rows):
    return np.zeros(len(rows), dtype=int)


def context_of(X, model=constant, distribution="conditional", groups=None, n_threads=1):
    return open_context(Workspace, model, X, distribution, None, groups, 0, n_threads)


def chain(n_rows=400):
    """Four columns of three values, each a noisy copy of the last."""
    rng = np.random.RandomState(0)
    columns = [rng.randint(3, size=n_rows)]
    for _ in range(3):
        columns.append(np.where(rng.rand(n_rows) < 0.6, columns[-1], rng.randint(3, size=n_rows)))
    return pd.DataFrame(dict(zip("abcd", columns, strict=True)))


def mixed(n_rows=600):
    rng = np.random.RandomState(1)
    age = rng.randint(18, 70, n_rows)
    job = np.where(age + rng.normal(0, 4, n_rows) > 58, "retired", rng.choice(["a", "b"], n_rows))
    north = rng.rand(n_rows) < age / 80
    X = pd.DataFrame(
        {
            "age": age,
            "job": pd.Categorical(job),
            "pay": np.where(job == "retired", np.nan, age * 100 + rng.normal(0, 500, n_rows)),
            "gain": np.where(rng.rand(n_rows) < 0.8, 0, rng.exponential(age)),
            "north": north * 1,
            "south": 1 - north,
        }
    )
    return X, (X.age + X.gain / 4 + 10 * north + rng.normal(0, 5, n_rows) > 50) * 1


GROUPS = {"region": ["north", "south"]}


def boosted(X, y, kind=XGBClassifier):
    return kind(n_estimators=8, max_depth=3, enable_categorical=True, n_jobs=1).fit(X, y)


def joint_of(tree):
    """The probability of each row of `chain`, summed over every assignment of states."""
    joint = np.zeros((3,) * 4)
    for states in itertools.product(range(4), repeat=4):
        parents = [0 if parent == ROOT else states[parent] for parent in tree.parent]
        weight = tree.transition[range(4), parents, states].prod()
        joint += weight * np.einsum("a,b,c,d", *tree.emission[range(4), :3, states])
    return joint


def follows(rows, probabilities):
    counts = np.bincount(np.ravel_multi_index(rows.astype(int).T, (3,) * 4), minlength=81)
    possible = probabilities.ravel() > 0
    expected = probabilities.ravel()[possible] / probabilities.sum() * len(rows)
    return not counts[~possible].any() and chisquare(counts[possible], expected).pvalue > 1e-4


def test_draws_and_redraws_follow_one_joint_distribution():
    fitted = context_of(chain(), distribution=suffice.Conditional(states=4)).fitted
    joint, rng = joint_of(fitted.tree), np.random.default_rng(0)
    assert (fitted.tree.parent != ROOT).sum() == 3
    drawn = fitted.draw(8000, rng)
    assert follows(drawn, joint)
    row = np.array([2.0, 0, 1, 0])
    for flags in itertools.product([False, True], repeat=4):
        kept = np.flatnonzero(flags)
        assert follows(fitted.redraw(drawn, kept, rng), joint)
        matching = (np.indices(joint.shape)[kept] == row[kept, None, None, None, None]).all(axis=0)
        redrawn = fitted.redraw(np.tile(row, (8000, 1)), kept, rng)
        assert (redrawn == row).all() if all(flags) else follows(redrawn, joint * matching)


def test_values_are_those_of_the_joint_distribution():
    X, distribution = chain(), suffice.Conditional(states=4)
    model = DecisionTreeClassifier().fit(X, X.a + X.c > 2)
    joint = joint_of(context_of(X, distribution=distribution).fitted.tree)
    positive = joint * (np.indices(joint.shape)[[0, 2]].sum(axis=0) > 2)
    ex = suffice.Explainer(model, X, distribution=distribution)
    mass, part = joint.sum(axis=(0, 2)), positive.sum(axis=(0, 2))
    found = ex.value(["b", "d"], confidence=0.9999)
    assert found.low <= ((part**2 + (mass - part) ** 2) / mass).sum() <= found.high
    found = ex.value(["b", "d"], {"a": 2, "b": 1, "c": 2, "d": 0}, confidence=0.9999)
    assert found.low <= part[1, 0] / mass[1, 0] <= found.high


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("form", ["boosted", "forest"])
def test_the_compiled_batch_agrees_with_predicting_redrawn_rows(form, local):
    X, y = mixed()
    if form == "forest":
        X = X.assign(job=X.job.cat.codes)
        model = RandomForestClassifier(4, random_state=0).fit(X, y + (X.age > 60))
    else:
        model = boosted(X, y)
    context, count = context_of(X, model, groups=GROUPS, n_threads=2), 2500
    row = context.data[3] + [0, 0, 0.5, 0.25, 0, 0]
    label = context.predict(row[None])[0]
    decision = LocalDecision(row, label, other_than(label)) if local else None
    batch = context.redrawn_model.sample(decision, np.random.default_rng(0), count)
    assert isinstance(batch, ConditionalBatch)

    def changed(kept):
        rng = np.random.default_rng(0)
        rows = np.tile(row, (count, 1)) if local else context.fitted.draw(count, rng)
        return context.predict(context.fitted.redraw(rows, kept, rng)) != context.predict(rows)

    part = slice(1900, 2300)
    for kept in map(frozenset, [(), (1,), (0, 2, 4), (3,), range(5)]):
        assert batch.changed(kept).tolist() == changed(kept).tolist()
        extra = [changed(kept ^ {f})[part].sum() - changed(kept)[part].sum() for f in range(5)]
        assert batch.extra_changes(kept, range(5), part, Deadline(None)).tolist() == extra


@pytest.mark.parametrize(("n_rows", "n_pairs"), [(500, 1), (1000, 4)])
def test_a_proxy_has_its_true_value_and_noise_has_none(n_rows, n_pairs):
    rng = np.random.default_rng(0)
    pairs = rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], (n_rows, n_pairs))
    X = pd.DataFrame(pairs.reshape(n_rows, -1)[:, ::-1]).add_prefix("x")
    read, proxy = X.columns[-2:]
    X = X.assign(noise=rng.random(n_rows), identity=rng.permutation(n_rows))
    model = DecisionTreeClassifier(max_depth=1).fit(X, X[read] > 0)
    ex = suffice.Explainer(model, X, distribution="conditional")
    assert ex.value([proxy]).value == pytest.approx(0.8005, abs=0.04)
    assert ex.value(X.columns.drop([read, proxy])).value == ex.value([]).value
    reason = ex.sufficient(delta=0.7, exclude=[read])
    assert reason.features == (proxy,)
    assert suffice.verify(reason, model, X).ok


def test_drawn_rows_keep_point_masses_gaps_and_groups():
    X, _ = mixed()
    context = context_of(X, groups=GROUPS)
    drawn = context.schema.decode(context.fitted.draw(8000, np.random.default_rng(0)))
    assert all(drawn[name].isin(X[name]).all() for name in X)
    assert (drawn.north + drawn.south == 1).all()
    assert (drawn.gain == 0).mean() == pytest.approx((X.gain == 0).mean(), abs=0.02)
    assert (drawn.pay.isna() == (drawn.job == "retired")).mean() > 0.98
    assert drawn.age.corr(drawn.pay) == pytest.approx(X.age.corr(X.pay), abs=0.05)


def test_a_kept_value_that_the_data_lacks():
    X, _ = mixed()
    fitted = context_of(X).fitted

    def ages(row, kept):
        return fitted.redraw(np.tile(row, (500, 1)), kept, np.random.default_rng(0))[:, 0].tolist()

    assert ages([0, 0, 1e9, 0, 0, 0], [2]) == ages([0, 0, X.pay.max(), 0, 0, 0], [2])
    for unknown in (7, np.nan):
        assert ages([0, unknown, 0, 0, 0, 0], [1]) == ages([0] * 6, [])


def test_the_fit_is_that_of_its_revision():
    """If this fails, saved reasons would be checked under another distribution."""
    fitted = context_of(mixed()[0], groups=GROUPS).fitted
    digest = hashlib.sha256(b"".join(part.tobytes() for part in (*fitted.tree, *fitted.pool[1:])))
    assert (REVISION, digest.hexdigest()[:16]) == (1, "fc234e741fe8823a")


@pytest.mark.parametrize(("kind", "local"), [("sufficient", False), ("contrastive", True)])
def test_saved_reasons_verify(kind, local):
    X, y = mixed()
    model, row = boosted(X, y), dict(X.iloc[0], age=30.5) if local else None
    options = {"groups": GROUPS, "domain": {"age": (0, 120)}, "random_state": 5}
    ex = suffice.Explainer(model, X, distribution=suffice.Conditional(states=8, bins=20), **options)
    saved = json.loads(json.dumps(getattr(ex, kind)(row, delta=0.6, relative=True).to_dict()))
    verdict = suffice.verify(saved, model, X)
    assert verdict.ok, str(verdict)


def test_a_reason_from_another_revision_is_neither_confirmed_nor_refuted():
    X, y = mixed()
    model = boosted(X, y)
    ex = suffice.Explainer(model, X, distribution="conditional", groups=GROUPS)
    saved = ex.sufficient(delta=0.8).to_dict()
    saved["setting"]["distribution"]["revision"] += 1
    statuses = {claim.name: claim.status for claim in suffice.verify(saved, model, X).claims}
    assert statuses["sufficient"] == "not checked"
    assert "refuted" not in statuses.values()


def test_a_regressor_gives_one_answer_after_pickling_and_on_any_threads():
    X, _ = mixed()
    model = boosted(X, X.age + X.gain, XGBRegressor)
    one, two = (
        suffice.Explainer(model, X, distribution="conditional", groups=GROUPS, n_threads=n)
        for n in (1, 2)
    )
    first, *others = (
        ex.sufficient(X.iloc[0], within=8, delta=0.8)
        for ex in (one, two, pickle.loads(pickle.dumps(one)))
    )
    assert 0 < len(first.features) < 5
    assert all((r.features, r.estimate) == (first.features, first.estimate) for r in others)


@pytest.mark.parametrize(
    "options", [{"states": 6}, {"states": 68}, {"states": "8"}, {"bins": 1}, {"bins": 2.5}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(suffice.InputError, match=f"{next(iter(options))} is .*Give a"):
        suffice.Conditional(**options)


def test_too_few_rows_and_too_many_features_are_refused():
    with pytest.raises(suffice.InputError, match=r"at least 50 rows.*has 49\. Pass more"):
        _ = context_of(chain(49)).fitted
    with pytest.raises(suffice.UnsupportedError, match=r"at most 1,000 features.*in groups"):
        _ = context_of(np.zeros((50, 1001))).fitted
