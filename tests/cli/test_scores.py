"""Cut-offs and regressors from the command line."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from suffice.cli.main import main
from tests.report.pages import Page

DATA = pd.DataFrame(np.random.default_rng(0).integers(0, 6, (120, 3)), columns=[*"abc"])
PRICE = 1000.0 * DATA.a + 300 * DATA.b
RISK = RandomForestClassifier(5, max_depth=3, random_state=0).fit(DATA, PRICE > 4000)
VALUE = RandomForestRegressor(5, max_depth=3, random_state=0).fit(DATA, PRICE)
BANDS = "risk.skops data.csv --cuts 0.2 --labels accept,decline"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("data.csv", index=False)
    DATA.head(4).to_csv("few.csv", index=False)
    skops.io.dump(RISK, "risk.skops")
    skops.io.dump(VALUE, "value.skops")
    return lambda line: (main(line.split()), "".join(capsys.readouterr()))


def test_a_cut_off_is_explained_saved_and_verified(command, tmp_path):
    assert command(f"sufficient {BANDS} --row 0 -o reason.json")[0] == 0
    saved, score = (
        json.loads((tmp_path / "reason.json").read_text()),
        RISK.predict_proba(DATA)[0, 1],
    )
    assert (saved["prediction"], saved["score"]) == ("decline" if score > 0.2 else "accept", score)
    assert command(f"verify reason.json {BANDS}")[0] == 0
    assert command(f"verify reason.json {BANDS.replace('0.2', '0.3')}")[0] == 1


def test_a_batch_is_not_resumed_at_another_cut_off(command):
    batch = "--rows few.csv -o out.csv --resume"
    assert command(f"contrastive {BANDS} {batch}")[0] == 0
    assert command(f"contrastive {BANDS.replace('0.2', '0.21')} {batch}")[0] == 2


def test_a_regressors_batch_holds_its_numbers(command):
    line = "contrastive value.skops data.csv --within 500,inf --rows few.csv -o out.parquet"
    command(line)  # A row that can fall no further is recorded as a failure.
    table = pd.read_parquet("out.parquet").dropna(subset="prediction")
    assert len(table) > 1
    assert table.prediction.tolist() == VALUE.predict(DATA)[table.row].tolist()
    assert (table.counterfactual_prediction < table.prediction - 500).all()


@pytest.mark.parametrize(
    "question", ["sufficient", "sufficient --size 2", "contrastive --size 2", "recourse"]
)
def test_a_table_tells_the_distance_that_was_assumed(command, question):
    line = f"{question} value.skops data.csv --rows few.csv -o"
    assert command(f"{line} assumed.csv")[0] == command(f"{line} given.csv --within 500")[0] == 0
    assumed, given = (pd.read_csv(f"{x}.csv").drop(columns="run") for x in ("assumed", "given"))
    assert assumed.pop("within").tolist() == [500] * 4
    pd.testing.assert_frame_equal(assumed, given)


@pytest.mark.parametrize(
    ("model", "shown"),
    [(BANDS, "the cut-off 0.2"), ("value.skops data.csv --within 500", "stays within 500 of that")],
)
def test_the_report_shows_the_score(command, tmp_path, model, shown):
    assert command(f"report {model} --row 0 --sample 3 -o page.html")[0] == 0
    assert shown in Page((tmp_path / "page.html").read_text("utf-8")).text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("risk.skops data.csv --labels a,b", "Pass --cuts too"),
        ("risk.skops data.csv --cuts 0.5,0.2", "--cuts is [0.5, 0.2]. Give them in rising order"),
        ("risk.skops data.csv --within 1", "--within"),
        ("value.skops data.csv --within far", "Give a number"),
    ],
)
def test_bad_input_names_the_flag(command, line, message):
    status, said = command(f"sufficient {line} --row 0")
    assert (status, message in said) == (2, True), said


@pytest.mark.parametrize("files", [BANDS, "value.skops data.csv"])
@pytest.mark.parametrize(
    "question",
    [
        "sufficient {} --row 0 --method minimum --cost a=0.1,b=0.2,c=0.7",
        "contrastive {} --row 0",
        "recourse {} --row 0",
        "rule {} --row 0 --precision 0.6",
        "score-range {} --row 0 --unknown a",
        "monotone {} --feature a --decreasing",
        "ignores {} --features a",
        "versus {} --challenger other.skops",
    ],
)
def test_verify_prints_few_digits(command, question, files):
    other = clone(RISK if files == BANDS else VALUE).set_params(n_estimators=7, max_depth=1)
    skops.io.dump(other.fit(DATA, PRICE > 4000 if files == BANDS else PRICE), "other.skops")
    command(f"{question.format(files)} -o answer.json")
    challenger = "--challenger other.skops" * question.startswith("versus")
    status, text = command(f"verify answer.json {files} {challenger}")
    assert status == 0, text
    assert re.findall(r".*\d{9}.*", text) == []


def test_verify_prints_the_digits_that_tell_a_score_from_its_cut_off(command):
    row = int(np.abs(RISK.predict_proba(DATA)[:, 1] - 0.5).argmin())
    score = float(RISK.predict_proba(DATA)[row, 1])
    files = f"risk.skops data.csv --cuts {score - 1e-9!r}"
    assert command(f"sufficient {files} --row {row} -o answer.json")[0] == 0
    printed = re.search(r"with the score (\S+)\.", command(f"verify answer.json {files}")[1])[1]
    assert score - 1e-9 < float(printed) < score + 1e-9
    assert len(printed) < 13
