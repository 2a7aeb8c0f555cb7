import json
from typing import NamedTuple

import pytest
import skops.io

from suffice import Explainer
from suffice.cli.main import main
from tests.files.loans import loan_model, loans


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with model.skops, data.csv and the first rows as rows.csv."""
    monkeypatch.chdir(tmp_path)
    skops.io.dump(loan_model(), "model.skops")
    loans().to_csv("data.csv", index=False)
    loans().head(12).to_csv("rows.csv", index=False)
    return tmp_path


@pytest.fixture
def run(folder, capsys):
    """Runs a command line. FILES stands for the model and the data."""

    def run(line, *more):
        status = main([*line.replace("FILES", "model.skops data.csv").split(), *more])
        captured = capsys.readouterr()
        lines = captured.err.splitlines(keepends=True)
        return Result(status, captured.out, "".join(s for s in lines if "compiling" not in s))

    return run


@pytest.fixture(scope="session")
def explainer():
    return Explainer(loan_model(), loans())
