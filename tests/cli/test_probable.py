"""Questions at a delta from the command line."""

import warnings

import pytest
from sklearn.tree import DecisionTreeClassifier

from tests.clock import FakeClock
from tests.values.cases import table

pytestmark = pytest.mark.filterwarnings("ignore::suffice.SufficeWarning")


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return FakeClock(monkeypatch)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("sufficient --delta 1 --time-limit 0", 0),
        ("sufficient --delta 0.9 --relative --distribution empirical --bins none", 0),
        ("sufficient --row 2 --delta 0.9 --distribution marginal --background data.csv", 0),
        ("sufficient --delta 0.9 --distribution uniform --domain n=0:3 --groups pair=flag,x", 0),
        ("contrastive --row 2 --delta 0.05 --target 0 --method minimum", 0),
        ("contrastive --delta 0.5 --relative --method grow --cost n=0", 0),
        ("contrastive --delta 0.5 --exclude flag,n,x,k", 1),
        ("reasons --delta 0.8 --prefer smallest --time-limit 0", 0),
        ("reasons --row 2 --delta 0.8 --prefer shap", 0),
        ("compare --row 0 1 --weights shap lime --time-limit 0", 0),
    ],
)
def test_a_command_ends_as_it_should_and_its_answer_verifies(
    line, status, tmp_path, monkeypatch, capsys
):
    import skops.io

    from suffice.cli.main import main

    monkeypatch.chdir(tmp_path)
    data = table()
    labels = (data["flag"] & (data["n"] > 5)).astype(int)
    data.loc[2, "flag"], data.loc[2, "n"], labels[2] = True, 9, 1
    skops.io.dump(DecisionTreeClassifier(random_state=0).fit(data, labels), "model.skops")
    data.assign(label=labels).to_csv("data.csv", index=False)
    command, *options = line.split()
    with warnings.catch_warnings():
        ended = main([command, "model.skops", "data.csv", *options, "-o", "out.json"])
    assert ended == status, capsys.readouterr().err
    if status == 0 and command in ("sufficient", "contrastive"):
        assert main(["verify", "out.json", "model.skops", "data.csv"]) == 0, capsys.readouterr()
