import io
import json
import os
import pickle
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import skops.io
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice.cli import session
from tests.files.loans import loan_model, loans

ROW = loans().iloc[1]


@pytest.mark.parametrize(
    ("line", "setting", "options"),
    [
        ("sufficient --row 1", {}, {"row": ROW}),
        ("sufficient --delta 0.9 --relative", {}, {"delta": 0.9, "relative": True}),
        (
            "sufficient --row 1 --method minimum --cost age=3,city=2 --cost insured=0.5",
            {},
            {"row": ROW, "method": "minimum", "cost": {"age": 3, "city": 2, "insured": 0.5}},
        ),
        (
            "contrastive --row 1 --exclude city,insured --target grant --time-limit none",
            {},
            {"row": ROW, "exclude": ["city", "insured"], "target": "grant"},
        ),
        ("sufficient --row 1 --unit split", {}, {"row": ROW, "unit": "split"}),
        ("sufficient --row 1 --epsilon 0.1", {}, {"row": ROW, "epsilon": 0.1}),
        (
            "sufficient --row 1 --domain age=30:70 housing=OWN,None --groups home=housing,city",
            {
                "domain": {"age": (30, 70), "housing": ["own", "None"]},
                "groups": {"home": ["housing", "city"]},
            },
            {"row": ROW},
        ),
        (
            "sufficient --delta 0.7 --distribution empirical --bins 2 --random-state 4",
            {"distribution": suffice.Empirical(bins=2), "random_state": 4},
            {"delta": 0.7},
        ),
        (
            "sufficient --delta 0.7 --distribution marginal --background rows.csv",
            {"distribution": suffice.Marginal(loans().head(12))},
            {"delta": 0.7},
        ),
        (
            "sufficient --delta 0.7 --marginals odds.json",
            {"distribution": suffice.Independent({"insured": {True: 0.9, False: 0.1}})},
            {"delta": 0.7},
        ),
        ("reasons --row 1 --limit 1", {}, {"row": ROW, "limit": 1}),
        ("reasons --row 1 --prefer smallest", {}, {"row": ROW, "prefer": "smallest"}),
        (
            "reasons --row 1 --kind contrastive --prefer age=2 insured=-1",
            {},
            {"row": ROW, "kind": "contrastive", "prefer": {"age": 2, "insured": -1}},
        ),
        (
            "reasons --row 1 --prefer age,city --prefer housing",
            {},
            {"row": ROW, "prefer": [["age", "city"], ["housing"]]},
        ),
    ],
)
def test_a_command_answers_as_python_does(line, setting, options, run):
    Path("odds.json").write_text('{"insured": {"true": 0.9, "false": 0.1}}')
    command, _, rest = line.partition(" ")
    answer = getattr(suffice.Explainer(loan_model(), loans(), **setting), command)(**options)
    assert run(f"{command} FILES {rest} --json").json == answer.to_dict()


def test_words_go_to_standard_output_or_a_file(run, explainer):
    words = f"{explainer.sufficient(ROW)}\n"
    assert run("sufficient FILES --row 1") == (0, words, "")
    assert run("sufficient --row 1 FILES -o out.txt") == (0, "", "")
    assert Path("out.txt").read_text("utf-8") == words


def test_verify_confirms_a_reason_and_catches_an_edit(run):
    run("sufficient FILES --row 1 -o reason.json")
    assert run("verify reason.json FILES --json").json["ok"]
    saved = json.loads(Path("reason.json").read_text())
    Path("reason.json").write_text(json.dumps(saved | {"features": saved["features"][1:]}))
    status, out, _ = run("verify reason.json FILES")
    assert status == 1
    assert "refuted" in out.lower()


def test_compare_in_each_format(run, explainer):
    study = explainer.compare(loans().iloc[[0, 1, 2]], ["importance", "random10"])
    line = "compare FILES --row 0 1 2 --weights importance random10"
    assert run(line).out == f"{study}\n"
    assert run(line, "--json").json == study.to_dict()
    table = pd.read_csv(io.StringIO(run(line, "--csv").out), index_col="weights")
    assert table["mean"].to_dict() == pytest.approx(study.counts["mean"].to_dict())
    assert table.distance_to_random10["importance"] == study.distances.random10["importance"]
    assert run("compare FILES --weights importance --sample 4 --json").json["rows"] == 4


def test_report(run):
    assert run("report FILES --row 1 2 --sample 3 --title Loans<1> -o report.html").status == 0
    assert "Loans&lt;1&gt;" in Path("report.html").read_text("utf-8")


def test_a_pickle_needs_trust(run):
    Path("model.pkl").write_bytes(pickle.dumps(loan_model()))
    assert "--trust-pickle" in run("sufficient model.pkl data.csv --row 1").err
    assert run("sufficient model.pkl data.csv --row 1 --trust-pickle").status == 0


def test_a_model_without_names(run):
    table = loans()[["age", "decision"]]
    model = DecisionTreeClassifier().fit(table[["age"]].to_numpy(), table.age > 40)
    skops.io.dump(model, "model.skops")
    table.to_csv("data.csv", index=False)
    result = run("sufficient FILES --row 0 --label decision --json")
    assert (result.json["features"], result.err) == (["age"], "")


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("explain", 2, "No such command"),
        ("sufficient model.skops", 2, "See `suffice sufficient --help`"),
        ("sufficient FILES --delt 1", 2, "--delta"),
        ("sufficient FILES --delta much", 2, "Invalid value for '--delta'"),
        ("sufficient FILES --delta 2", 2, "delta is 2.0"),
        ("sufficient FILES --relative", 2, "--relative says how to read delta. Pass --delta"),
        ("sufficient FILES --row 120", 2, "rows 0 to 119"),
        ("sufficient FILES --row -1", 2, "rows 0 to 119"),
        ("sufficient FILES --row 1 --exclude agee", 2, "Did you mean 'age'"),
        ("sufficient FILES --row 1 --cost age", 2, "FEATURE=NUMBER"),
        ("sufficient FILES --row 1 --cost age=1 age=2", 2, "twice"),
        ("sufficient FILES --row 1 --domain age=old:90", 2, "Give a number"),
        ("sufficient FILES --row 1 --groups home", 2, "NAME=COLUMN,COLUMN"),
        ("sufficient FILES --row 1 --time-limit -1", 2, "--time-limit is -1"),
        ("sufficient FILES --bins 3", 2, "--distribution empirical"),
        ("sufficient FILES --marginals data.csv", 2, "does not hold marginals"),
        ("sufficient FILES --row 1 --resume", 2, "Pass --rows FILE"),
        ("sufficient FILES --row 1 --rows rows.csv", 2, "only one"),
        ("sufficient FILES -o data.csv", 2, "would overwrite"),
        ("sufficient FILES -o nowhere/out.txt", 2, "Cannot write"),
        ("sufficient data.csv model.skops", 2, "not a model file"),
        ("sufficient model.skops absent.csv", 2, "No such file"),
        ("reasons FILES --row 1 --prefer shapp", 2, "Did you mean 'shap'"),
        ("verify data.csv FILES", 2, "not one JSON document"),
        ("sufficient FILES --row 1 --exclude age net_income housing insured -o out", 1, "age"),
    ],
)
def test_an_error_is_one_line(line, status, message, run):
    result = run(line)
    assert (result.status, result.out, result.err.count("\n")) == (status, "", 1)
    assert message in result.err
    assert sorted(os.listdir()) == ["data.csv", "model.skops", "rows.csv"]


def test_a_name_of_the_user_s_is_not_taken_for_an_option(run):
    assert "'my time_limit'" in run("sufficient FILES --row 1 --exclude", "my time_limit").err


@pytest.mark.filterwarnings("default")
def test_the_warning_on_dummies_shows_the_flags_that_end_it(run):
    table = pd.get_dummies(pd.DataFrame({"my home": ["own", "rent", "free"] * 10}), dtype=int)
    skops.io.dump(DecisionTreeClassifier().fit(table, table["my home_own"]), "model.skops")
    table.to_csv("data.csv", index=False)
    flags = shlex.split(run("sufficient FILES --row 0").err.partition("Pass ")[2].rstrip(".\n"))
    assert flags == ["--groups", "my home=my home_free,my home_own,my home_rent"]
    result = run("sufficient FILES --row 0 --json", *flags)
    assert (result.json["features"], result.err) == (["my home"], "")


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_line_that_cannot_steer_the_terminal(run):
    loans().replace({"city": {"Köln": "\x1b[2J\nBonn"}}).to_csv("data.csv", index=False)
    status, _, err = run("sufficient FILES --row 1")
    assert (status, err.count("\n"), "\x1b" in err) == (0, 1, False)
    assert err.startswith("suffice: warning: 'data.csv', line ")


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [(KeyboardInterrupt, 130, "Interrupted"), (KeyError, 70, "SUFFICE_TRACEBACK=1")],
)
def test_what_is_not_the_user_s_fault(error, status, message, run, monkeypatch):
    def fail(*arguments):
        raise error

    monkeypatch.delenv("SUFFICE_TRACEBACK", raising=False)
    monkeypatch.setattr(session, "load_model", fail)
    result = run("sufficient FILES")
    assert (result.status, result.err.count("\n")) == (status, 1)
    assert message in result.err


def test_help_imports_no_numerical_library():
    script = (
        "import sys; from suffice.cli.main import main\n"
        "assert [main(a) for a in ([], ['--help'], ['--version'], ['fit', '-h'])] == [0] * 4\n"
        "assert not {'numpy', 'pandas', 'numba', 'scipy', 'sklearn'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "contrastive" in done.stdout


@pytest.mark.parametrize("line", ["--help", "notices -h", "fit --help", "serve --help"])
def test_help_shows_no_value_for_a_flag(run, line):
    result = run(line)
    assert (result.status, "--help" in result.out) == (0, True)
    assert "bool" not in result.out.lower()


def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "suffice", "--version"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_demo(run):
    status, out, err = run("demo")
    assert (status, err) == (0, "")
    calls = ["sufficient(delta=0.9, relative=True)", "sufficient(row)", "contrastive(row)"]
    assert [line.split(".", 1)[1] for line in out.splitlines() if ">>>" in line] == calls
    verdicts = re.findall(r"calls? (?:that )?tumour (?:\d+ )?(\w+)", out)
    assert sorted(verdicts) == ["benign", "malignant"]
