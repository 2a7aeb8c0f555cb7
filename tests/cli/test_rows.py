import csv
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest
import skops.io
from sklearn.base import clone

from suffice import Reason
from suffice.batch import sinks
from suffice.files.csv_lines import csv_line
from suffice.questions.reasons.evidence import ExactEvidence
from tests.files.loans import loan_model, loans

ROWS = [row for _, row in loans().head(12).iterrows()]
BATCH = "sufficient FILES --rows rows.csv"


def test_json_lines_are_saved_reasons(run, explainer):
    status, out, err = run(BATCH)
    records = [json.loads(line) for line in out.splitlines()]
    assert (status, err) == (0, "Wrote 12 rows.\n")
    assert [record["row"] for record in records] == list(range(12))
    saved = [Reason.from_dict(record).to_dict() for record in records]
    assert saved == [explainer.sufficient(row).to_dict() for row in ROWS]


def test_tables_work_out_only_what_they_hold(run, explainer, monkeypatch):
    monkeypatch.setattr(ExactEvidence, "witnesses", property(lambda self: 1 / 0))
    assert run(f"{BATCH} -o out.csv --evidence").status == 0
    with monkeypatch.context() as patch:
        patch.setattr(ExactEvidence, "conditions", property(lambda self: 1 / 0))
        assert run(f"{BATCH} -o out.parquet").status == 0
    text, typed = pd.read_csv("out.csv"), pd.read_parquet("out.parquet")
    reasons = [explainer.sufficient(row) for row in ROWS]
    features = [list(reason.features) for reason in reasons]
    assert text.features.map(json.loads).tolist() == typed.features.map(list).tolist() == features
    assert text.prediction.tolist() == typed.prediction.tolist() == [r.prediction for r in reasons]
    assert all(str(c) in text.conditions[n] for n, r in enumerate(reasons) for c in r.conditions)
    assert json.loads(typed["feature_values"][0]) == ROWS[0][features[0]].to_dict()
    assert not Path("out.parquet.partial").exists()


def test_the_changes_of_a_counterfactual_flip_the_model(run):
    run("contrastive FILES --rows rows.csv -o out.csv")
    table = pd.read_csv("out.csv")
    changed = [
        dict(row) | json.loads(text) for row, text in zip(ROWS, table.counterfactual, strict=True)
    ]
    flipped = loan_model().predict(pd.DataFrame(changed).astype({"net_income": float}))
    assert flipped.tolist() == table.counterfactual_prediction.tolist()
    assert (flipped != table.prediction).all()


def test_a_row_that_fails_is_recorded_and_the_rest_go_on(run):
    rows = loans().head(4).astype({"age": object})
    rows.loc[1, "age"] = "old"
    rows.to_csv("rows.csv", index=False, sep=";", decimal=",")
    status, _, err = run(f"{BATCH} -o out.csv")
    table = pd.read_csv("out.csv")
    assert (status, table.error.notna().tolist()) == (1, [False, True, False, False])
    assert "line 3, column 'age': 'old'" in table.message[1]
    assert "1 failed" in err
    assert run(f"{BATCH} -o out.csv --resume").status == 1


@pytest.mark.parametrize("text", ["=1+1", "+x", "-x", "@SUM(A1)", " =1", "\t=1", "\uff1d1"])
def test_formulas_stay_text(text):
    cell, number = next(csv.reader([csv_line([text, -1.5])]))
    assert (cell[0], number) == ("'", "-1.5")


def test_labels_and_names_stay_text_and_on_one_line(run):
    table = loans().rename(columns={"age": "=a\nge"}).replace({"decision": {"grant": "=grant"}})
    table.to_csv("data.csv", index=False)
    run("fit data.csv --label decision -o model.skops")
    table.head(12).to_csv("rows.csv", index=False)
    lines = run(f"{BATCH} --format csv").out.splitlines()
    cells = [cell for record in csv.reader(lines) for cell in record]
    assert (len(lines), "'=grant" in cells) == (13, True)
    assert not any(cell.startswith("=") for cell in cells)


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_resume_from_a_cut_anywhere(name, run):
    run(f"{BATCH} -o {name} --resume")
    whole = Path(name).read_bytes()
    for length in (5, whole.index(b"\n") + 1, len(whole) // 2, len(whole) - 1, len(whole)):
        Path(name).write_bytes(whole[:length])
        assert run(f"{BATCH} -o {name} --resume --time-limit 90").status == 0
        assert Path(name).read_bytes() == whole


def test_resume_parquet(run, monkeypatch):
    run(f"{BATCH} -o whole.parquet")
    add = sinks.RecordCount.add

    def interrupted(tally, record):
        if record["row"] == 4:
            raise KeyboardInterrupt
        add(tally, record)

    with monkeypatch.context() as patch:
        patch.setattr(sinks.RecordCount, "add", interrupted)
        assert run(f"{BATCH} -o out.parquet").status == 130
    assert not Path("out.parquet").exists()
    assert "5 by an earlier run" in run(f"{BATCH} -o out.parquet --resume").err
    assert "12 by an earlier run" in run(f"{BATCH} -o out.parquet --resume").err
    assert pd.read_parquet("out.parquet").equals(pd.read_parquet("whole.parquet"))
    assert "different question" in run(f"{BATCH} -o out.parquet --resume --method grow").err


def test_resume_refuses_anything_else(run):
    run(f"{BATCH} -o out.jsonl")
    written = Path("out.jsonl").read_bytes()
    other = clone(loan_model()).fit(loans().iloc[:, :5], loans().age > 50)
    skops.io.dump(other, "other.skops")
    loans(90).to_csv("other.csv", index=False)
    for line, message in [
        ("sufficient other.skops data.csv --rows rows.csv", "different model"),
        ("sufficient model.skops other.csv --rows rows.csv", "different DATA"),
        ("sufficient FILES --rows other.csv", "different file of rows"),
        ("contrastive FILES --rows rows.csv", "different question"),
        (f"{BATCH} --domain age=0:99", "different question"),
        (f"{BATCH} --format csv", "not a batch file in this format"),
    ]:
        status, _, err = run(f"{line} -o out.jsonl --resume")
        assert (status, Path("out.jsonl").read_bytes()) == (2, written)
        assert message in err
    Path("out.jsonl").write_bytes(written.replace(b'"format":1', b'"format":2'))
    assert "format 2" in run(f"{BATCH} -o out.jsonl --resume").err
    Path("out.jsonl").write_bytes(written.split(b"\n", 1)[1])
    assert "row 1 stands where row 0 should" in run(f"{BATCH} -o out.jsonl --resume").err


def test_the_columns_of_format_1_stay_as_they_are(run):
    assert run(f"{BATCH} --format csv").out.startswith(
        "format,row,kind,prediction,features,feature_values,size,minimality,lower_bound,value,low,high,"
        "conditions,counterfactual,counterfactual_prediction,undecided,notes,error,message,run\n1,0,"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o out.csv --exclude agee", "Unknown feature"),
        ("-o out.csv --n-jobs 0", "--n-jobs is 0"),
        ("-o out.xlsx", "does not tell its format"),
        ("-o rows.csv", "would overwrite"),
        ("--resume", "needs a file"),
        ("--format parquet", "needs a file"),
    ],
)
def test_a_bad_command_writes_nothing(options, message, run):
    status, out, err = run(f"{BATCH} {options}")
    assert (status, out, sorted(os.listdir())) == (2, "", ["data.csv", "model.skops", "rows.csv"])
    assert message in err


def test_a_scheduler_that_is_not_there(run, monkeypatch):
    monkeypatch.setattr("suffice.batch.run.CONNECTING_SECONDS", 0.2)
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unheard.getsockname()[1]}"
        status, _, err = run(f"{BATCH} -o out.csv --scheduler {address}")
    assert (status, err.count("\n"), Path("out.csv").exists()) == (2, 1, False)
    assert "Cannot reach a Dask scheduler" in err


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", ["kill", "interrupt"])
@pytest.mark.slow
def test_a_stopped_run_leaves_no_worker_and_resumes(stop, run):
    loans(1500).to_csv("rows.csv", index=False)
    line = "sufficient model.skops data.csv --rows rows.csv -o out.csv"
    command = [sys.executable, "-m", "suffice", *line.split(), "--n-jobs", "2"]
    process = psutil.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    try:
        while not (Path("out.csv").exists() and Path("out.csv").read_bytes().count(b"\n") > 2):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        process.suspend()
        assert "Another run is writing" in run(f"{line} --resume").err
        if stop == "kill":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGINT)
            process.resume()
        # The pipe closes only once the workers, which share it, have gone too.
        err = process.communicate(timeout=60)[1]
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    if stop == "interrupt":
        assert (process.returncode, err.splitlines()[-1]) == (130, "suffice: Interrupted.")
        assert "Traceback" not in err
    assert Path("out.csv").read_bytes().count(b"\n") < 1501
    assert run(f"{line} --resume").status == 0
    assert pd.read_csv("out.csv").row.tolist() == list(range(1500))
