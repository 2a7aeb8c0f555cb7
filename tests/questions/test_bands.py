"""What answers on `Bands` say of scores and cut-offs, and how `verify` checks it."""

import itertools
import json
import math
import pickle
import re

import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import suffice
from suffice import Bands, Explainer, Reason

GRID = pd.DataFrame(itertools.product(range(3), repeat=3), columns=list("abc"))
ROW = GRID.iloc[13]


def risk(rows):
    return ((10 * rows["a"] + rows["b"] + 20) / 100).to_numpy()


DECIDE = Bands(risk, [0.25], labels=["accept", "decline"])


def saved(answer):
    return json.loads(json.dumps(answer.to_dict(), allow_nan=False))


def test_answers_show_the_score_and_the_cut_off():
    explainer, own = Explainer(DECIDE, GRID), "score 0.31, above the cut-off 0.25)"
    contrastive = explainer.contrastive(ROW)
    assert str(contrastive).startswith(
        f"The model predicts decline ({own}, but would predict accept (score 0.21, not above the "
        "cut-off 0.25) with a = 0"
    )
    assert (contrastive.score, contrastive.counterfactual_score) == (0.31, 0.21)
    assert own in contrastive._repr_html_()
    for answer in (
        explainer.sufficient(ROW),
        explainer.sufficient(ROW, delta=0.9),
        explainer.contrastive(ROW, delta=0.3),
        explainer.reasons(ROW),
        explainer.audit(["a"], ROW),
        *explainer.batch([ROW]),
        *explainer.batch([ROW], delta=0.9),
    ):
        assert own in str(answer)
        assert str(pickle.loads(pickle.dumps(answer))) == str(answer)
        kept = saved(answer)
        assert (kept["score"], kept.get("setting", kept)["bands"]["cuts"]) == (0.31, [0.25])
    assert "cut at 0.25" in str(explainer.sufficient())


def test_a_middle_band_shows_both_cut_offs():
    reason = Explainer(Bands(risk, [0.1, 0.25, 0.31, 0.4]), GRID).sufficient(ROW)
    assert "2 (score 0.31, above the cut-off 0.25 and not above the cut-off 0.31)" in str(reason)


@pytest.mark.parametrize("score", [0.2, 0.20004, 0.19996, math.nextafter(0.2, 1), 0.99999, 1e-9])
def test_a_printed_score_compares_as_the_true_one(score):
    reason = Explainer(Bands(lambda rows: rows["a"] * 0 + score, 0.2), GRID).sufficient(ROW)
    text, side = re.search(r"score (\S+), (not )?above", str(reason)).groups()
    assert (float(text) > 0.2, float(text) == 0.2) == (side is None, score == 0.2)
    assert (side is None) == (score > 0.2)
    assert 0 < float(text) < 1


def test_the_score_of_a_forest_is_its_probability():
    labels = (GRID.sum(axis=1) > 3).map({False: "good", True: "bad"})
    forest = RandomForestClassifier(5, max_depth=2, random_state=0).fit(GRID, labels)
    model = Bands(forest, 0.5, of="bad")
    explainer = Explainer(model, GRID)
    reason = explainer.contrastive(ROW)
    assert reason.setting.form == "trees"
    assert reason.score == forest.predict_proba(GRID.iloc[[13]])[0, 0]
    assert reason.counterfactual_score == forest.predict_proba(reason.counterfactual)[0, 0]
    assert "The score is the probability of bad, cut at 0.5." in str(reason)
    loaded = Reason.from_dict(saved(reason))
    assert (loaded, str(loaded)) == (reason, str(reason))
    assert suffice.verify(loaded, model, GRID).ok


def test_a_plain_classifier_has_no_such_keys():
    kept = saved(Explainer(DECIDE.predict, GRID).contrastive(ROW))
    keys = {*kept, *kept["setting"], *kept["question"]}
    assert keys.isdisjoint({"score", "counterfactual_score", "bands", "within"})


@pytest.mark.parametrize(
    ("claim", "mutate"),
    [
        ("prediction", lambda r: r.update(score=0.3100001)),
        ("counterfactual", lambda r: r.update(counterfactual_score=0.2100001)),
        ("features", lambda r: r.update(counterfactual=None, counterfactual_prediction=None)),
        ("setting", lambda r: r["setting"].pop("bands")),
        ("setting", lambda r: r["setting"]["bands"].update(cuts=[0.26])),
        ("setting", lambda r: r["setting"]["bands"].update(labels=["decline", "accept"])),
        ("setting", lambda r: r["setting"]["bands"].update(of="bad")),
    ],
)
def test_a_false_field_is_refuted(claim, mutate):
    reason = saved(Explainer(DECIDE, GRID).contrastive(ROW))
    assert suffice.verify(reason, DECIDE, GRID).ok
    mutate(reason)
    assert [each.name for each in suffice.verify(reason, DECIDE, GRID).refuted] == [claim]


def test_the_fingerprint_of_a_black_box_covers_its_cuts():
    other = Bands(risk, [0.26], labels=DECIDE.labels)
    assert (other.predict(GRID) == DECIDE.predict(GRID)).all()
    verdict = suffice.verify(Explainer(DECIDE, GRID).sufficient(ROW), other, GRID)
    assert "model" in [claim.name for claim in verdict.refuted]
