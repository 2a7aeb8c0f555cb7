import json
import os

import distributed
import psutil
import pytest
import skops.io

from suffice import Explainer
from suffice.batch.job import Job
from suffice.batch.workers import stream_answers
from suffice.cli.main import main
from suffice.questions.reasons.spec import SUFFICIENT
from tests.files.loans import loan_model, loans

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client():
    cluster = distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
    )
    with cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(scope="module")
def explainer():
    return Explainer(loan_model(), loans())


def test_a_cluster_answers_as_one_process_does(client, explainer):
    rows = loans().head(10)
    remote, local = explainer.batch(rows, client=client, evidence=True), explainer.batch(rows)
    assert [reason.to_dict() for reason in remote] == [reason.to_dict() for reason in local]
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert not [name for names in plugins.values() for name in names if "suffice" in name]


def test_the_command_line_uses_a_scheduler(client, explainer, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    skops.io.dump(loan_model(), "model")
    loans().to_csv("data", index=False)
    loans().head(5).to_csv("rows", index=False)
    line = f"sufficient model data --rows rows --scheduler {client.scheduler.address}"
    with distributed.get_task_stream(client) as tasks:
        assert main(line.split()) == 0
    records = map(json.loads, capsys.readouterr().out.splitlines())
    expected = explainer.batch(loans().head(5))
    assert [tuple(record["features"]) for record in records] == [r.features for r in expected]
    assert len(tasks.data) == 5


def test_a_killed_worker_loses_no_row_and_each_gets_the_model_once(client, explainer, tmp_path):
    class Finish:
        """Travels with the model, and notes each process that unpacks it."""

        def __call__(self, reason, query):
            return reason.features, os.getpid()

        def __getstate__(self):
            return str(tmp_path / "arrivals")

        def __setstate__(self, path):
            with open(path, "a") as arrivals:
                print(os.getpid(), file=arrivals)

    rows = loans(300).to_dict("records")
    stream = stream_answers(Job(explainer._context, SUFFICIENT, {}, Finish()), rows, 1, client)
    answers = [next(stream)]
    victim = answers[0][1]
    assert victim in client.run(os.getpid).values()
    psutil.Process(victim).kill()
    answers += stream
    assert [features for features, _ in answers] == [r.features for r in explainer.batch(rows)]
    assert answers[-1][1] != victim
    arrivals = (tmp_path / "arrivals").read_text().split()
    assert len(arrivals) == len(set(arrivals)) >= 2
