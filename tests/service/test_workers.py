"""Slow questions, on a real server. They last until the test ends them, so nothing is timed."""

import json
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from urllib.parse import urlsplit

import httpx2
import pandas as pd
import pytest
import skops.io
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from starlette.testclient import TestClient

import suffice
from suffice.questions import SPECS
from suffice.questions.reasons.evidence import ExactEvidence
from suffice.questions.spec import Spec
from suffice.readers.selfcheck import SelfCheck
from suffice.service import workers
from tests.service.live import serving


class Slow:
    def __init__(self):
        self.running, self.started, self.over = [], [], threading.Event()

    def __call__(self, query):
        self.started.append(None)
        self.running.append(None)
        try:
            while not self.over.wait(0.002):
                query.deadline.check()
            return 7
        finally:
            self.running.pop()


def eventually(holds):
    for _ in range(3000):
        if holds():
            return True
        time.sleep(0.01)
    return False


@pytest.fixture
def slow():
    return Slow()


@pytest.fixture
def address(slow, monkeypatch):
    """A new spec gets its route with no more said."""
    monkeypatch.setitem(SPECS, "slow", Spec(name="slow", solver=slow, row="none"))
    monkeypatch.setattr(workers, "MOST_QUEUED", 10)
    monkeypatch.setattr(workers, "_QUICK_SECONDS", 0.02)
    app = suffice.app(suffice.Explainer(lambda rows: rows[:, 0] > 0, [[0], [1]]))
    slow.started.clear()
    with serving(app) as address:
        yield address


def sent(address, body=b"{}"):
    """A connection on which a slow question has been asked, with a body of two bytes."""
    connection = socket.create_connection(("127.0.0.1", urlsplit(address).port))
    connection.sendall(b"POST /api/slow HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n")
    connection.sendall(body)
    return connection


def post(address, name):
    return httpx2.post(f"{address}/api/{name}", timeout=30, trust_env=False)


def test_slow_questions_block_no_quick_one_and_all_get_their_answers(address, slow):
    with ThreadPoolExecutor(6) as clients:
        answers = [clients.submit(post, address, "slow") for _ in range(6)]
        try:
            assert eventually(lambda: len(slow.started) == 6 and len(slow.running) == 2)
            assert post(address, "sufficient").json()["features"] == ["x0"]
            assert httpx2.get(f"{address}/health", trust_env=False).json() == {"status": "ok"}
        finally:
            slow.over.set()
    assert [answer.result().json() for answer in answers] == [7] * 6


def test_slow_conditions_hold_up_no_other_rows(slow, monkeypatch):
    """Python 3.11 has one lock for a cached property of all the instances of a class."""
    data = pd.DataFrame({"a": [0, 1]})
    app = suffice.app(suffice.Explainer(DecisionTreeClassifier().fit(data, data.a), data))
    widened = ExactEvidence._widened.func

    def stalling(evidence):
        if not slow.started:
            slow.started.append(None)
            slow.over.wait()
        return widened(evidence)

    monkeypatch.setattr(ExactEvidence._widened, "func", stalling)
    with TestClient(app) as client, ThreadPoolExecutor(2) as clients:
        ask = partial(clients.submit, client.post, "/api/sufficient", json={"row": [0]})
        try:
            ask()
            assert eventually(lambda: slow.started)
            assert ask().result(timeout=20).status_code == 200
        finally:
            slow.over.set()


def test_a_model_that_is_read_again_for_new_categories_holds_up_no_other_rows(slow, monkeypatch):
    monkeypatch.setattr(workers, "_QUICK_SECONDS", 0.02)
    data = pd.DataFrame({"a": ["x", "y"]})
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), DecisionTreeClassifier())
    app = suffice.app(suffice.Explainer(model.fit(data, [0, 1]), data))

    def stalling(check, probes):
        slow.started.append(None)
        while not slow.over.wait(0.002):
            check._compare_furthest(probes.anywhere, "")

    monkeypatch.setattr(SelfCheck, "_compare_probes", stalling)
    with TestClient(app) as client, ThreadPoolExecutor(5) as clients:

        def ask(level):
            return clients.submit(client.post, "/api/notices", json={"rows": [[level]]})

        try:
            new = list(map(ask, "abcd"))
            assert eventually(lambda: len(slow.started) >= 2)
            assert ask("y").result(timeout=20).json()[0]["decision"] == "1"
        finally:
            slow.over.set()
        assert all(each.result().json()[0]["decision"] for each in new)


def test_a_question_stops_when_its_client_leaves(address, slow):
    for _ in range(3):  # More often than there are places, each of which must come free again.
        with sent(address), sent(address), sent(address):
            assert eventually(lambda: len(slow.started) >= 3 and len(slow.running) == 2)
        assert eventually(lambda: not slow.running)
        slow.started.clear()


def test_a_full_queue_refuses_until_it_has_room(address):
    with ExitStack() as waiting:
        for _ in range(10):
            waiting.enter_context(sent(address, b"{"))
        assert eventually(lambda: post(address, "sufficient").status_code == 503)
        assert httpx2.get(f"{address}/health", trust_env=False).status_code == 200
    assert eventually(lambda: post(address, "sufficient").status_code == 200)


@pytest.mark.slow
def test_the_command_serves_files_with_their_settings_and_logs_nothing(tmp_path):
    data = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1]})
    skops.io.dump(DecisionTreeClassifier().fit(data, data.a | data.b), tmp_path / "m.skops")
    data.to_csv(tmp_path / "d.csv", index=False)
    (tmp_path / "s.toml").write_text('[recourse]\nexclude = ["a"]\n')
    command = [sys.executable, "-m", "suffice", "serve", "m.skops", "d.csv", "--port", "0"]
    with subprocess.Popen(
        [*command, "--settings", "s.toml"], cwd=tmp_path, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            address = next(line for line in server.stderr if line.startswith("Open")).split()[1]
            body = json.dumps({"row": {"a": 0, "b": 0}})
            plan = httpx2.post(f"{address}api/recourse", content=body, trust_env=False, timeout=60)
        finally:
            server.send_signal(signal.SIGINT)
        assert server.stderr.read() == "suffice: Interrupted.\n"
    assert address.startswith("http://127.0.0.1:")
    assert plan.json()["features"] == ["b"]
