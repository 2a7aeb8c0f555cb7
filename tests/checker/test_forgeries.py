"""Each kind of forged answer is rejected, by the claim that it falsifies."""

import json

import numpy as np
import pandas as pd
import pytest

import suffice
from tests.checker.cases import VALUES, bare, case, statuses


class Original:
    """A true answer of at least two features, which is not the whole row."""

    def __init__(self, name):
        self.known = case(name)
        self.explainer = suffice.Explainer(self.known.model, self.known.data)
        rows = (row for _, row in self.known.data.iterrows())
        self.row = next(row for row in rows if 1 < len(self.explainer.sufficient(row).features) < 4)
        self.reason = self.explainer.sufficient(self.row)
        self.contrast = self.explainer.contrastive(self.row)
        self.outside = next(name for name in VALUES if name not in self.reason.features)

    def verify(self, saved, **options):
        return suffice.verify(saved, self.known.model, self.known.data, **options)

    def refuted(self, saved):
        verdict = self.verify(saved)
        assert not verdict.ok
        return {claim.name: claim for claim in verdict.refuted}


@pytest.fixture(scope="module", params=["tree", "forest", "network"])
def original(request):
    return Original(request.param)


def test_a_removed_feature(original):
    saved = bare(original.reason, features=list(original.reason.features[1:]))
    row = original.refuted(saved)["sufficient"].row
    assert original.known.model.predict(row)[0] != original.reason.prediction


def test_a_widened_condition(original):
    saved = original.reason.to_dict()
    widest = {condition["feature"]: condition for condition in saved["domain"]}
    saved["conditions"][0] = widest[original.reason.features[0]]
    refuted = original.refuted(saved)
    assert list(refuted) == ["conditions"]
    assert original.known.model.predict(refuted["conditions"].row)[0] != original.reason.prediction


def test_conditions_that_leave_out_the_row_or_a_feature(original):
    saved = original.reason.to_dict()
    assert "conditions" in original.refuted(saved | {"conditions": saved["conditions"][1:]})
    saved["conditions"][0] |= {"ranges": [], "values": [], "missing": False}
    assert "does not meet" in original.refuted(saved)["conditions"].detail


def test_false_witnesses(original):
    saved = original.reason.to_dict()
    first, second, *rest = saved["witnesses"]
    for witnesses in ([saved["question"]["row"], second, *rest], [second, first, *rest], [first]):
        assert list(original.refuted(saved | {"witnesses": witnesses})) == ["witnesses"]


def test_a_false_counterfactual(original):
    saved = original.contrast.to_dict()
    assert "counterfactual" in original.refuted(
        saved | {"counterfactual": [saved["question"]["row"]]}
    )
    assert "counterfactual" in original.refuted(saved | {"counterfactual_prediction": "c"})
    assert {"counterfactual", "contrastive"} <= set(original.refuted(saved | {"features": []}))


@pytest.mark.parametrize("label", ["minimum", "subset", "single", "unproven"])
def test_a_false_label(original, label):
    padded = [*original.reason.features, original.outside]
    saved = bare(original.reason, features=padded, minimality=label)
    assert list(original.refuted(saved)) == ["minimality"]


def test_a_minimal_reason_that_is_called_the_minimum():
    data = pd.DataFrame(np.eye(3, dtype=bool), columns=list("abc"))

    def model(rows):
        return rows.a | rows.b & rows.c

    reason = suffice.Explainer(model, data).sufficient([True] * 3, exclude="a")
    saved = reason.to_dict() | {"lower_bound": 1}
    saved["question"]["exclude"] = []
    assert suffice.verify(saved | {"minimality": "subset"}, model, data).ok
    (claim,) = suffice.verify(saved | {"minimality": "minimum"}, model, data).refuted
    assert (claim.name, claim.detail) == ("minimality", "'a' is a reason too.")


def test_a_raised_bound(original):
    for reason in (original.reason, original.contrast):
        saved = reason.to_dict() | {"lower_bound": len(reason.features) + 1}
        assert list(original.refuted(saved)) == ["lower_bound"]


@pytest.mark.parametrize(
    ("changes", "claim"),
    [
        ({"prediction": "c"}, "prediction"),
        ({"features": ["height"]}, "features"),
        ({"features": ["age", "age"]}, "features"),
        ({"threshold": 0.5}, "features"),
        ({"ratio_bound": 0.5}, "ratio_bound"),
    ],
)
def test_an_edited_field(original, changes, claim):
    assert claim in original.refuted(original.reason.to_dict() | changes)


def test_a_feature_that_the_question_excludes(original):
    saved = original.reason.to_dict()
    saved["question"]["exclude"] = [original.reason.features[0]]
    assert "features" in original.refuted(saved)


def test_the_saved_domain_is_not_trusted(original):
    saved = bare(original.reason, features=[], lower_bound=0)
    for condition in saved["domain"]:
        own = condition["value"]
        condition |= {"ranges": [], "values": [] if own is None else [own], "missing": own is None}
    assert set(original.refuted(saved)) == {"domain", "sufficient"}


def test_a_changed_model_or_data(original):
    known = original.known
    other = case("forest", seed=1).model
    assert statuses(suffice.verify(original.reason, other, known.data))["model"] == "refuted"
    verdict = suffice.verify(original.reason, known.model, known.data[:-1])
    assert [claim.name for claim in verdict.refuted] == ["data", "shares"]


def test_an_unchecked_sufficiency_is_not_ok(original):
    verdict = original.verify(original.reason, time_limit=0)
    assert statuses(verdict)["sufficient"] == "not checked"
    assert statuses(verdict)["witnesses"] == "confirmed"
    assert not verdict.ok
    assert not verdict
    assert not verdict.refuted
    assert str(verdict).startswith("Not verified")


def test_a_file_is_verified_and_the_verdict_is_strict_json(original, tmp_path):
    path = tmp_path / "reason.json"
    path.write_text(json.dumps(original.reason.to_dict()))
    assert str(original.verify(path)).startswith("Verified")
    verdict = original.verify(bare(original.reason, features=[]))
    saved = json.loads(json.dumps(verdict.to_dict(), allow_nan=False))
    (claim,) = [claim for claim in saved["claims"] if claim["name"] == "sufficient"]
    assert (saved["ok"], claim["status"], list(claim["row"][0])) == (False, "refuted", list(VALUES))
    assert "age = " in str(verdict)
