"""Who is served. The addresses are only told to the application: no socket is opened."""

import pytest
from starlette.testclient import TestClient

import suffice
from suffice.cli.main import main

TOKEN = "a-secret-of-some-length"
EXPLAINER = suffice.Explainer(lambda rows: rows[:, 0] > 0, [[0], [1]])
HERE, ELSEWHERE = "127.0.0.1", "192.0.2.7"


@pytest.fixture(scope="module")
def apps():
    return {token: suffice.app(EXPLAINER, token=token) for token in (None, TOKEN)}


def status(app, server, client=HERE, path="/api/sufficient", **headers):
    asker = TestClient(app, f"http://{server}", client=(client, 1), headers=headers)
    return (asker.post if path.startswith("/api") else asker.get)(path).status_code


@pytest.mark.parametrize("path", ["/api/sufficient", "/health", "/openapi.json"])
def test_without_a_token_only_this_machine_and_its_own_pages_are_served(apps, path):
    app = apps[None]
    for host in ("localhost:8000", "127.0.0.1:8000", "[::1]:8000", "LOCALHOST"):
        assert status(app, HERE, path=path, host=host, origin=f"http://{host}") == 200
    for host in ("example.com", "localhost.example.com", "127.0.0.1.example.com", "", "[::1"):
        assert status(app, HERE, path=path, host=host) == 403
    for origin in ("http://example.com", "null", "http://127.0.0.1:9"):
        assert status(app, HERE, path=path, origin=origin) == 403
    assert status(app, HERE, ELSEWHERE, path) == 403
    assert status(app, ELSEWHERE, HERE, path, host="localhost") == 403


def test_with_a_token_all_that_holds_data_needs_it(apps):
    app, bearer = apps[TOKEN], f"Bearer {TOKEN}"
    assert status(app, "example.com", ELSEWHERE, authorization=bearer) == 200
    assert status(app, HERE, authorization=bearer, origin="http://example.com") == 403
    assert status(app, "example.com", ELSEWHERE, "/health") == 200
    posted = [route.path for route in app.routes if "POST" in route.methods]
    assert len(posted) > 20
    for path in posted:
        assert TestClient(app).post(path).status_code == 401
    for wrong in (TOKEN, bearer[:-1], f"Basic {TOKEN}", "Bearer é".encode()):
        assert status(app, HERE, authorization=wrong) == 401


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"token": ""}, "at least 16"),
        ({"recourse": {"exlude": ["x0"]}}, "Did you mean 'exclude'"),
        ({"recourse": {"exclude": ["x1"]}}, "x1"),
        ({"n_workers": 1}, "at least 2"),
        ({"time_limit": None}, "finite number"),
    ],
)
def test_bad_options_are_refused_at_the_start(options, cause):
    with pytest.raises(suffice.InputError, match=cause):
        suffice.app(EXPLAINER, **options)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--demo", "--host", "0.0.0.0"], "SUFFICE_TOKEN"),
        (["--demo", "--host", ""], "SUFFICE_TOKEN"),
        (["--demo", "--port", "70000"], "another --port"),
        (["model.skops"], "either MODEL and DATA, or --demo"),
        (["model.skops", "data.csv", "--demo"], "either MODEL and DATA, or --demo"),
    ],
)
def test_the_command_refuses_before_it_listens(arguments, cause, capsys, monkeypatch):
    monkeypatch.delenv("SUFFICE_TOKEN", raising=False)
    assert main(["serve", *arguments]) == 2
    assert cause in capsys.readouterr().err
