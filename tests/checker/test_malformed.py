"""A damaged answer is refused on loading. One that loads can be printed and verified."""

import copy
import random
from contextlib import suppress

import pytest

import suffice
from suffice.checker.verifying import load_answer
from suffice.verifying import verifier_of
from tests.checker.cases import statuses
from tests.checker.printed import DATA, MODEL, ROW
from tests.checker.test_mutations import places

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning", "ignore:overflow")

QUESTIONS = {
    "counterfactual": lambda explainer: explainer.contrastive(ROW),
    "size": lambda explainer: explainer.sufficient(ROW, size=1),
    "ratio": lambda explainer: explainer.contrastive(delta=0.3, method="grow"),
    "ignores": lambda explainer: explainer.ignores(["age"]),
    "monotone": lambda explainer: explainer.monotone("age", of="yes"),
}
DAMAGE = [None, [], {}, -1, 1e308, "age", {"$type": "float", "value": "inf"}]


def damaged(saved):
    """Each field is left out, and then given two values at random."""
    rng = random.Random(0)
    for path, _ in places(saved):
        if any(key for key in path if isinstance(key, int)):
            continue
        for new in (..., *rng.sample(DAMAGE, 2)):
            changed = holder = copy.deepcopy(saved)
            for key in path[:-1]:
                holder = holder[key]
            holder[path[-1]] = new
            if new is ...:
                del holder[path[-1]]
            yield changed


@pytest.mark.parametrize("name", QUESTIONS)
def test_damage_is_refused_on_loading_or_does_no_harm(name):
    saved, refused = QUESTIONS[name](suffice.Explainer(MODEL, DATA)).to_dict(), 0
    verifier = verifier_of(MODEL, DATA)
    for changed in damaged(saved):
        try:
            answer = load_answer(changed)
        except suffice.InputError:
            refused += 1
            continue
        assert str(answer)
        assert answer._repr_html_()
        with suppress(suffice.InputError):  # It may not fit this model.
            assert str(verifier.verdict(answer, 10))
    assert refused > 50


@pytest.mark.parametrize("option", [{"delta": 1.5}, {"relative": True}, {"epsilon": -1}])
def test_a_question_that_cannot_be_asked_is_refused(option):
    saved = suffice.Explainer(MODEL, DATA).sufficient(ROW).to_dict()
    saved["question"] |= option
    with pytest.raises(suffice.InputError, match="malformed: question"):
        suffice.Reason.from_dict(saved)


def test_the_fields_of_a_check_are_held_to_the_model():
    explainer = suffice.Explainer(MODEL, DATA, groups={"means": ["debt", "owner"]})
    failed = explainer.ignores(["means"]).to_dict()
    falls = next(
        check.to_dict()
        for rising in (True, False)
        if not (check := explainer.monotone("age", of="yes", increasing=rising))
    )
    wider = copy.deepcopy(failed["domain"])
    wider[0]["missing"] = not wider[0]["missing"]
    for saved, change, claim in [
        (failed, {"features": ["debt"]}, "counterexample"),
        (failed, {"domain": wider}, "domain"),
        (failed, {"domain": failed["domain"][1:]}, "domain"),
        (falls, {"predictions": [x + 1e-7 for x in falls["predictions"]]}, "counterexample"),
    ]:
        assert suffice.verify(saved, MODEL, DATA).ok
        assert statuses(suffice.verify(saved | change, MODEL, DATA))[claim] == "refuted"
