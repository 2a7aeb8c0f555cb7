"""/openapi.json tells the truth about every response, and leaves out none of its keys."""

import json
import re
import tarfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.openapi.models import OpenAPI
from jsonschema import Draft202012Validator
from sklearn.linear_model import LogisticRegression
from starlette.testclient import TestClient

import suffice
from suffice.questions import SPECS
from suffice.questions.spec import Spec
from suffice.results.formats.tables import save_table
from suffice.service.responses import responses
from tests.service import lending

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")

ROUTES = (*SPECS, "notices", "verify")
INFINITY = {"$type": "float", "value": "inf"}


def questions(row, other, first, second):
    """For each route, bodies that call for its rarer keys."""
    asked = {"row": row}
    return {
        "sufficient": [asked, {"row": other, "size": 2}, asked | {"delta": 0.9}],
        "contrastive": [asked, {"row": other, "only": [first]}],
        "recourse": [asked, asked | {"only": []}, asked | {"bounds": {first: {"low": 0}}}],
        "plans": [asked | {"k": 2}, asked | {"only": []}],
        "explain_change": [asked | {"before": other}],
        "rule": [asked | {"precision": 0.6}],
        "rules": [{"limit": 2, "precision": 0.6}],
        "reasons": [asked | {"limit": 2}],
        "value": [asked | {"features": [first]}],
        "audit": [asked | {"features": [second]}],
        "score_range": [{"row": other, "unknown": [first, second]}],
        "what_if": [asked | {"feature": first}, asked | {"feature": second}],
        "dependence": [{"features": [second], "rows": [row, other]}, {"features": [first]}],
        "ignores": [{"features": [first]}],
        "monotone": [{"feature": first}, {"feature": first, "increasing": False}],
        "versus": [{}],
        "compare": [{"rows": [row], "weights": ["shap"], "time_limit": x} for x in (0, 2)],
        "notices": [
            {"rows": [row, other, {first: 1}], "size": size, "carry": [second][: size - 1]}
            for size in (1, 6)
        ]
        + [{"rows": [row, other], "size": 2, "method": "minimum"}],
    } | {name: [asked] for name in ("count", "direct", "relevance", "curve")}


def lender(model, challenger):
    rows = lending.DATA[lending.DATA.income.notna() & (lending.RISK > 5)], lending.DATA
    row, gap = save_table(rows[0][:1]) + save_table(rows[1][rows[1].income.isna()][:1])
    return lending.explainer_of(model), challenger, questions(row, gap, "income", "opened")


def unbounded():
    """Its score has no bound, its labels are dates, and it never reads `group`."""
    rng, days = np.random.default_rng(0), pd.to_datetime(["2020-01-01", "2021-01-01"])
    data = pd.DataFrame(rng.normal(size=(300, 12)), columns=[*"abcdefghijkl"])
    labels = data.sum(axis=1) > 0
    scored, other = (LogisticRegression(C=c).fit(data, labels) for c in (1, 0.01))
    data["group"] = np.where(data.a > 0, "x", "y")
    explainer = suffice.Explainer(
        suffice.Bands(scored, [0.5], labels=list(days)),
        data,
        domain={"a": (-np.inf, np.inf), "b": (-9, np.inf)},
        class_titles={days[0]: "early"},
    )
    row, second = save_table(data[:2])
    asked = questions(row, second, "a", "b")
    asked["dependence"].append({"features": ["group"]})
    asked["notices"].append({"rows": [row | {"limit": INFINITY}], "carry": ["limit"]})
    near = {name: {"low": -2, "high": 1} for name in "abcdefghi"}
    near |= {name: {"low": -2, "high": 9} for name in "jkl"}
    costly = dict.fromkeys("jkl", 5)  # So the nearest plan is long, and has a shorter one.
    asked["recourse"].append(
        {"row": dict.fromkeys("abcdefghijkl", -1.5), "bounds": near, "effort": costly}
    )
    return explainer, suffice.Bands(other, [0.5], labels=list(days)), asked


def images():
    bits = np.random.default_rng(0).integers(0, 2, (60, 3, 3), dtype=np.uint8)
    explainer = suffice.Explainer(lambda x: x[:, 0].sum(axis=1) > 1, bits, patch=2)
    first, second, *_ = explainer.features
    asked = questions(bits[0].tolist(), bits[1].tolist(), first, second)
    asked["notices"] = [{"rows": bits[:2].tolist()}]
    return explainer, None, asked


CASES = {
    "bands": lambda: lender(lending.LENDER, lending.LENDER),
    "classifier": lambda: lender(lending.GRADES, lending.GRADES),
    "regressor": lambda: lender(lending.TARIFF, lending.TARIFF),
    "unbounded": unbounded,
    "images": images,
}
UNSUITED = {
    "classifier": {"monotone"},
    "regressor": {"rules"},
    "unbounded": {"direct"},
    "images": {name for name, spec in SPECS.items() if not spec.takes_images},
}


@cache
def served(case):
    """The document, and each route's answers."""
    explainer, challenger, asked = CASES[case]()
    answers = {name: [] for name in ROUTES}
    with TestClient(suffice.app(explainer, challenger=challenger, time_limit=2)) as client:

        def ask(name, body):
            response = client.post(f"/api/{name}", json=body)
            assert response.status_code in (200, 422)
            answers[name] += [response.json()] * (response.status_code == 200)

        for name, bodies in asked.items():
            for body in bodies:
                ask(name, body)
        reason = answers["sufficient"][0]
        for answer in (reason, reason | {"features": [], "conditions": None, "witnesses": None}):
            ask("verify", {"answer": answer})
        return client.get("/openapi.json").json(), answers


def validator(document, name, closed=False):
    """If `closed`, it refuses a key that is not described. Only a distribution has its own."""
    schemas = {
        title: {"additionalProperties": False} | schema
        if closed and "properties" in schema and title != "Distribution"
        else schema
        for title, schema in document["components"]["schemas"].items()
    }
    response = document["paths"][f"/api/{name}"]["post"]["responses"]["200"]
    schema = response["content"]["application/json"]["schema"]
    return Draft202012Validator(schema | {"components": {"schemas": schemas}})


@pytest.mark.parametrize("case", CASES)
def test_every_response_is_as_described(case):
    document, answers = served(case)
    for name in ROUTES:
        for answer in answers[name]:
            validator(document, name, closed=True).validate(answer)
    unanswered = {name for name in ROUTES if not answers[name]}
    assert unanswered == UNSUITED.get(case, set())


@pytest.mark.slow
def test_the_cases_reach_the_unusual_values():
    answers = [served(case)[1] for case in CASES]
    text = json.dumps(answers)
    for sign in (json.dumps(INFINITY), '"timestamp"', '"income": null', '"zlib"', '"shorter"'):
        assert sign in text
    for name in ("recourse", "plans"):
        assert "no recourse" in [answer["kind"] for each in answers for answer in each[name]]


def test_the_document_is_valid():
    document, _ = served("bands")
    OpenAPI.model_validate(document)
    schemas = document["components"]["schemas"]
    for schema in schemas.values():
        Draft202012Validator.check_schema(schema)
    assert set(re.findall(r'"#/components/schemas/(.*?)"', json.dumps(document))) == set(schemas)
    # A generated client has a class for each, in its own spelling.
    assert len({title.lower().replace("_", "") for title in schemas}) == len(schemas)


@pytest.mark.parametrize("name", ROUTES)
def test_a_key_of_the_wrong_type_is_refused_and_so_is_a_missing_one(name):
    document, answers = served("bands")
    fits, answer = validator(document, name).is_valid, answers[name][0]
    assert fits(answer)
    assert not fits("text")
    if isinstance(answer, int):
        return
    whole = (lambda x: [x]) if isinstance(answer, list) else (lambda x: x)
    held = answer[0] if isinstance(answer, list) else answer
    assert [key for key in held if fits(whole(held | {key: [[[]]]}))] == []
    spare = {key for key in held if fits(whole({k: x for k, x in held.items() if k != key}))}
    added = {"score", "bands", "counterfactual_score", "ranked", "note_codes", "titles", "trials"}
    added |= {"domain", "efforts", "steps", "gap", "share", "challenger"}
    assert spare <= (set(held) if name == "relevance" else added)


@pytest.mark.parametrize(
    ("name", "path", "value"),
    [
        ("sufficient", "kind", "rule"),
        ("sufficient", "format", 2),
        ("sufficient", "minimality", "least"),
        ("sufficient", "lower_bound", "1"),
        ("sufficient", "lower_bound", {"$type": "date", "value": "2020-01-01"}),
        ("sufficient", "conditions.0.missing", 0),
        ("sufficient", "setting.random_state", 0.5),
        ("sufficient", "question.row.income", {"$type": "money", "value": "1"}),
        ("plans", "plans.0.distance", None),
        ("rules", "rules.0.trials.held_out", ["1", "2"]),
        ("rule", "precision.low", "0"),
        ("ignores", "gap.rows", 1),
        ("audit", "nearest.features", None),
        ("notices", "0.reason_1_contribution", "much"),
        ("notices", "0.reason_12_contribution", "much"),
        ("verify", "claims.0.status", "true"),
    ],
)
def test_damage_deep_inside_is_refused(name, path, value):
    document, answers = served("bands")
    part = answer = json.loads(json.dumps(answers[name][0]))
    *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in steps:
        part = part[step]
    part[last] = value
    assert not validator(document, name).is_valid(answer)


@pytest.mark.parametrize("release", ["b5e79fe", "ef0cfed"])
def test_the_answers_of_releases_are_as_described(release):
    with tarfile.open(Path(__file__).parents[1] / "released" / f"{release}.tar.xz") as archive:
        files = {Path(x.name).name: x for x in archive}
        saved = [
            x for xs in json.load(archive.extractfile(files["reasons.json"])).values() for x in xs
        ]
        if "others.json" in files:
            saved += [x["answer"] for x in json.load(archive.extractfile(files["others.json"]))]
    document, _ = served("bands")
    routes = {each.kind: name for name, spec in SPECS.items() for each in spec.answers}
    assert saved
    for answer in saved:
        if answer["kind"] in ("ignores", "monotone"):
            answer.setdefault("domain", None)  # The one key that is always written now.
        validator(document, routes[answer["kind"]], closed=True).validate(answer)


@pytest.mark.parametrize(
    ("hints", "schema"),
    [({"return": int}, {"type": "integer"}), ({"return": pd.DataFrame}, {}), ({}, {})],
)
def test_a_solver_from_outside_is_described_as_far_as_its_type_allows(hints, schema, monkeypatch):
    def solver(query): ...

    solver.__annotations__ = hints
    monkeypatch.setitem(SPECS, "own", Spec(name="own", solver=solver, row="none"))
    assert responses(lending.explainer_of(lending.GRADES)._context)[0]["/api/own"] == schema


def test_a_distribution_that_cannot_be_fitted_does_not_stop_the_document(monkeypatch):
    def refuse(*_):
        raise suffice.UnsupportedError("It cannot be fitted.")

    explainer = suffice.Explainer(lending.GRADES, lending.DATA, distribution="conditional")
    monkeypatch.setattr(suffice.Conditional, "fitted", refuse)
    with pytest.raises(suffice.UnsupportedError):
        explainer.notices(lending.DATA[:1])
    assert "/api/notices" in responses(explainer._context)[0]
