"""Each route gives Python's answer, keeps to its schema, and refuses bad input with the cause."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import jsonschema
import numpy as np
import pandas as pd
import pytest
from fastapi import FastAPI
from fastapi.openapi.models import OpenAPI
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from starlette.testclient import TestClient

import suffice
from suffice.questions import SPECS
from suffice.runtime.deadline import Clock
from suffice.schema.table import Schema
from suffice.service.application import MOST_BYTES
from suffice.service.bodies import MOST_ROWS

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")

_rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "id": [f"A{number}" for number in range(400)],
        "income": np.where(_rng.random(400) < 0.1, np.nan, _rng.integers(0, 8, 400) / 2),
        "age": _rng.integers(20, 26, 400),
        "home": _rng.choice(["own", "rent", "<b>boat"], 400),
    }
)
GOOD = (DATA.income.fillna(1) + (DATA.home == "own") + (DATA.age > 23) > 2.6).astype(int)
ROWS = json.loads(DATA.to_json(orient="records"))
ROW = next(row for row, good in zip(ROWS, GOOD, strict=True) if not good and row["income"])
GAP = next(row for row in ROWS if row["income"] is None)


def fitted(estimator):
    steps = (OneHotEncoder(sparse_output=False), ["home"]), ("passthrough", ["income", "age"])
    return make_pipeline(make_column_transformer(*steps), estimator).fit(DATA.iloc[:, 1:], GOOD)


MODEL, CHALLENGER = (fitted(DecisionTreeClassifier(max_depth=d, random_state=0)) for d in (5, 2))
EXPLAINER = suffice.Explainer(MODEL, DATA, feature_titles={"income": "monthly income"})

BODIES = {
    "sufficient": {"row": GAP, "cost": {"age": 2}, "method": "minimum"},
    "contrastive": {"row": ROW, "target": 1},
    "recourse": {"row": ROW, "bounds": {"home": ["rent", "<b>boat"]}, "exclude": ["age"]},
    "plans": {"row": ROW, "k": 2, "exclude": ["age"]},
    "explain_change": {"row": ROW, "before": GAP},
    "rule": {"row": ROW, "precision": 0.6},
    "rules": {"limit": 2, "precision": 0.6},
    "reasons": {"row": ROW, "prefer": {"age": 3}},
    "count": {"row": ROW},
    "direct": {"row": ROW},
    "relevance": {"row": ROW},
    "value": {"features": ["age"]},
    "curve": {"row": ROW},
    "audit": {"row": ROW, "features": ["age"]},
    "score_range": {"row": GAP, "unknown": ["income"]},
    "what_if": {"row": ROW, "feature": "home"},
    "dependence": {"features": ["home"], "rows": [ROW, GAP]},
    "ignores": {"features": ["age"]},
    "monotone": {"feature": "age", "increasing": False},
    "versus": {},
    "compare": {"rows": [ROW, GAP], "weights": ["random10", "shap"]},
}


@pytest.fixture(scope="module")
def client():
    app = suffice.app(EXPLAINER, recourse={"exclude": ["age"]}, challenger=CHALLENGER)
    with TestClient(app) as client:
        yield client


@pytest.fixture(scope="module")
def document(client):
    return client.get("/openapi.json").json()


def fits(document, part, value):
    schema = part["content"]["application/json"]["schema"] | {"components": document["components"]}
    return jsonschema.Draft202012Validator(schema).is_valid(value)


def in_python(name, body):
    given = body | {"challenger": CHALLENGER} if name == "versus" else dict(body)
    if name == "explain_change":
        given["after"] = given.pop("row")
    if "rows" in given:
        given["rows"] = pd.DataFrame(given["rows"])
    answer = getattr(EXPLAINER, name)(**given)
    if name == "curve":
        lines = answer.assign(features=answer.features.map(list)).to_dict("records")
        return [{key: None if x != x else x for key, x in line.items()} for line in lines]
    plain = {"count": int, "relevance": dict, "value": asdict}
    return plain[name](answer) if name in plain else answer.to_dict()


@pytest.mark.parametrize("name", SPECS)
def test_a_route_gives_the_answer_of_python(client, document, name):
    response, route = client.post(f"/api/{name}", json=BODIES[name]), f"/api/{name}"
    assert (response.status_code, response.json()) == (200, in_python(name, BODIES[name]))
    assert fits(document, document["paths"][route]["post"]["requestBody"], BODIES[name])
    assert fits(document, document["paths"][route]["post"]["responses"]["200"], response.json())
    if SPECS[name].answers:
        assert client.post("/api/verify", json={"answer": response.json()}).json()["ok"]


@pytest.mark.parametrize("options", [{}, {"size": 1, "carry": ["id"]}, {"method": "minimum"}])
def test_notices_are_the_records_of_pythons_table(client, options):
    rows = [ROW, GAP, ROW | {"home": "tent"}, ROW | {"age": 30.5}]
    table = EXPLAINER.notices(pd.DataFrame(rows), **options).astype(object)
    assert table.equals(EXPLAINER.notices(rows, **options).astype(object))
    expected = table.where(table.notna(), None).to_dict("records")
    assert client.post("/api/notices", json={"rows": rows, **options}).json() == expected
    with_nan = json.dumps({"rows": [GAP | {"income": np.nan}], **options})
    assert client.post("/api/notices", content=with_nan).json() == expected[1:2]
    assert [record["decision"] is None for record in expected] == [False, False, True, False]


@pytest.mark.parametrize(
    ("route", "options"), [("notices", {}), ("notices", {"method": "minimum"}), ("compare", {})]
)
def test_no_more_rows_are_read_once_time_is_up(client, monkeypatch, route, options):
    cells, read = Schema.cells, set()

    def in_a_minute(schema, row):
        if isinstance(row, dict) and row["age"] > 99:
            read.add(row["age"])
            monkeypatch.setattr(Clock, "skipped", Clock.skipped - 61)
        return cells(schema, row)

    monkeypatch.setattr(Schema, "cells", in_a_minute)
    rows = [ROW | {"age": age} for age in range(100, 109)]
    response = client.post(f"/api/{route}", json={"rows": rows, **options})
    assert response.status_code == 200
    assert 0 < len(read) < 3
    assert "None" not in response.text


def test_a_block_that_is_answered_in_parts_gives_the_same_notices(client, monkeypatch):
    body = {"rows": [ROW, ROW | {"age": 21.5}, GAP, {}, ROW | {"age": 25.5}]}
    whole = client.post("/api/notices", json=body).json()
    monkeypatch.setattr("suffice.batch.blocks._MOST_CONTEXTS", 1)
    assert client.post("/api/notices", json=body).json() == whole


def test_the_document_knows_where_it_is_mounted(client):
    outer = FastAPI()
    outer.mount("/loans", client.app)
    document = TestClient(outer).get("/loans/openapi.json").json()
    assert document["servers"] == [{"url": "/loans"}]
    OpenAPI.model_validate(document)


def test_no_request_unlocks_what_the_server_has_locked(client):
    body = {"row": ROW, "exclude": ["income", "home"]}
    answer = client.post("/api/recourse", json=body).json()
    assert answer["kind"] == "no recourse"
    assert set(answer["question"]["exclude"]) == {"age", "income", "home"}


def test_a_request_only_narrows_the_features_that_may_change():
    with TestClient(suffice.app(EXPLAINER, recourse={"only": ["income", "home"]})) as client:
        plan = client.post("/api/recourse", json={"row": ROW, "only": ["age", "income"]}).json()
    assert plan["question"]["only"] == ["income"]


def test_a_false_answer_is_refuted_and_one_of_other_settings_refused(client):
    answer = client.post("/api/sufficient", json={"row": ROW}).json()
    verdict = client.post("/api/verify", json={"answer": answer | {"prediction": 1}})
    assert verdict.json()["ok"] is False
    narrower = suffice.Explainer(MODEL, DATA, domain={"age": (20, 25)}).sufficient(ROW)
    refusal = client.post("/api/verify", json={"answer": narrower.to_dict()})
    assert refusal.status_code == 422
    assert "other settings" in refusal.json()["message"]


def test_ranges_distances_and_rows_by_position():
    data = _rng.integers(0, 9, (50, 2)).astype(float)
    explainer = suffice.Explainer(LinearRegression().fit(data, data @ [3, 1]), data)
    body = {"row": [1, 2], "within": {"above": 6}, "bounds": {"x0": {"high": 2}}}
    expected = explainer.recourse([1, 2], within=(np.inf, 6), bounds={"x0": (None, 2)})
    with TestClient(suffice.app(explainer)) as client:
        assert client.post("/api/recourse", json=body).json() == expected.to_dict()
        assert "no second model" in client.post("/api/versus").json()["message"]


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"),
    [
        ("sufficient", "{", 422, "Invalid JSON"),
        ("sufficient", '{"row": ' + "[" * 9999, 422, "recursion limit"),
        ("sufficient", '{"delta": NaN}', 422, "delta: Input should be a finite number"),
        ("sufficient", {"row": ROW | {"age": [1]}}, 422, "row.age: Give a number"),
        ("sufficient", {"row": ROW | {"age": "old" * 999}}, 422, "age"),
        ("sufficient", {"row": {"age": 1}}, 422, "lacks the columns"),
        ("sufficient", {"rwo": ROW}, 422, "Did you mean 'row'?"),
        ("sufficient", {"time_limit": 61}, 422, "less than or equal to 60"),
        ("sufficient", {"time_limit": None}, 422, "time_limit"),
        ("sufficient", {"row": ROW, "only": []}, 422, "cannot be justified"),
        ("notices", {"row": ROW}, 422, "Did you mean 'rows'?"),
        ("reasons", {"limit": None}, 422, "limit"),
        ("versus", {"challenger": "model.pkl"}, 422, "Unknown option 'challenger'"),
        ("verify", {"answer": "answer.json"}, 422, "answer: Input should be an object"),
        ("notices", {"rows": [{}] * (MOST_ROWS + 1)}, 422, "at most 10000"),
        ("notices", {"rows": [ROW], "carry": ["id"] * 33}, 422, "carry"),
        ("dependence", {"features": ["age"], "rows": [ROW, {}]}, 422, "rows 0 and 1 has 'age'"),
        ("notices", " " * (MOST_BYTES + 1), 413, "8 MiB"),
        ("notices", iter([b" " * MOST_BYTES, b" "]), 413, "8 MiB"),
    ],
    ids=lambda value: str(value)[:20] if isinstance(value, str | int) else "",
)
def test_bad_input_gets_its_cause(client, document, route, body, status, cause):
    content = json.dumps(body) if isinstance(body, dict) else body
    response = client.post(f"/api/{route}", content=content)
    assert response.status_code == status
    assert cause in response.json()["message"]
    assert len(response.json()["message"]) <= 1000
    described = document["paths"][f"/api/{route}"]["post"]["responses"]["4XX"]
    assert fits(document, described, response.json())


WORDS = st.sampled_from(["age", "home", "own", "low", "above", "$type", "value", "shap", ""])
JSON = st.recursive(
    st.none() | st.booleans() | WORDS | st.sampled_from([0, 1, -1, 2, 0.5, 1e308, 10**400]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@pytest.mark.slow
@settings(max_examples=1500)
@given(st.data())
def test_any_json_is_answered_or_refused_as_the_schema_says(client, data):
    document = client.get("/openapi.json").json()
    name = data.draw(st.sampled_from([*SPECS, "notices"]))
    fields = list(document["components"]["schemas"][name]["properties"])
    cells = st.dictionaries(st.sampled_from(list(ROW)), JSON, min_size=1).map(ROW.__or__)
    field = data.draw(st.sampled_from(fields))
    value = data.draw({"row": cells, "rows": st.lists(cells, max_size=2)}.get(field, JSON) | JSON)
    body = BODIES.get(name, {"rows": [ROW]}) | {"time_limit": 0.2, field: value}
    described = document["paths"][f"/api/{name}"]["post"]["requestBody"]
    expected = (200, 422) if fits(document, described, body) else (422,)
    assert client.post(f"/api/{name}", json=body).status_code in expected


def test_a_fault_logs_no_row(client, caplog, monkeypatch):
    def failing(context, rows, *_):
        raise KeyError(rows)

    monkeypatch.setattr("suffice.service.notices.notice_records", failing)
    response = client.post("/api/notices", json={"rows": [ROW | {"id": "Secret"}]})
    assert response.status_code == 500
    assert "KeyError in /api/notices" in caplog.text
    assert "Secret" not in caplog.text + response.text


@pytest.mark.slow
def test_many_clients_get_the_answers_of_one():
    explainer = suffice.Explainer(fitted(HistGradientBoostingClassifier(max_iter=20)), DATA)
    asked = [
        (name, {"row": row, **options})
        for row in ROWS[:30]
        for name, options in [("sufficient", {}), ("sufficient", {"size": 2}), ("plans", {})]
    ]
    with TestClient(suffice.app(explainer)) as client, ThreadPoolExecutor(16) as clients:
        found = list(clients.map(lambda x: client.post(f"/api/{x[0]}", json=x[1]).json(), asked))
    assert found == [getattr(explainer, name)(**body).to_dict() for name, body in asked]
