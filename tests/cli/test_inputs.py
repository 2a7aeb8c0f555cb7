"""Dates, labels of several levels, IDs, settings and titles, from the files to the answers."""

import json
import tracemalloc
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice.files.settings import read_settings, read_titles
from suffice.questions.recourse.spec import RECOURSE
from tests.files.loans import loans

DAYS = pd.DataFrame({"opened": pd.date_range("2024-01-01", periods=60), "n": np.arange(60) % 7})
DATED = "dated.joblib dated.csv --trust-pickle"


def months(table):
    return table.opened.dt.month.to_frame()


def months_of_text(table):
    return table.opened.str[5:7].astype(int).to_frame()


def dated_model(step, table=DAYS):
    columns = make_column_transformer((step, ["opened"]), remainder="passthrough")
    return make_pipeline(columns, DecisionTreeClassifier()).fit(table, DAYS.index > 30)


@pytest.mark.parametrize(
    "step", [FunctionTransformer(months), OrdinalEncoder()], ids=["own", "encoder"]
)
@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%d %b %Y",
        "%Y%m%d",
        "xlsx",
        "parquet",
    ],
)
@pytest.mark.parametrize("unit", ["us", "ns"])
def test_a_model_that_needs_dates_gets_them(step, spelling, unit, tmp_path):
    path = tmp_path / "table.xlsx"
    if spelling == "xlsx":
        DAYS.to_excel(path)
    elif spelling == "parquet":
        DAYS.assign(opened=DAYS.opened.dt.date).to_parquet(path)
    else:
        DAYS.to_csv(path, date_format=spelling)
    model = dated_model(step, DAYS.astype({"opened": f"datetime64[{unit}]"}))
    table = suffice.read_table(path, model)
    assert table.opened.tolist() == DAYS.opened.tolist()
    assert model.predict(table).tolist() == (DAYS.index > 30).tolist()


def test_a_model_that_takes_dates_as_text_gets_text(tmp_path):
    texts = DAYS.astype({"opened": str})
    texts.to_csv(tmp_path / "table", index=False)
    table = suffice.read_table(
        tmp_path / "table", dated_model(FunctionTransformer(months_of_text), texts)
    )
    assert table.opened.tolist() == texts.opened.tolist()


@pytest.mark.parametrize(
    "step", [FunctionTransformer(months), OrdinalEncoder()], ids=["own", "encoder"]
)
@pytest.mark.parametrize(
    ("spelling", "cause"), [("%d/%m/%Y", "day or the month"), ("%d/%m/%y", "four digits")]
)
def test_a_doubtful_date_is_not_guessed(step, spelling, cause, tmp_path):
    DAYS[1:9].to_csv(tmp_path / "table", date_format=spelling)
    with pytest.raises(suffice.InputError, match=f"line 2, column 'opened'.*{cause}"):
        suffice.read_table(tmp_path / "table", dated_model(step))


@pytest.mark.parametrize(
    "step",
    [suffice.columnwise(FunctionTransformer(months)), OrdinalEncoder()],
    ids=["own", "encoder"],
)
def test_commands_take_dates(step, run):
    joblib.dump(dated_model(step), "dated.joblib")
    DAYS.to_csv("dated.csv", index=False)
    DAYS[25:45].to_csv("new.csv", index=False, date_format="%d/%m/%Y")
    assert run(f"sufficient {DATED} --row 3 -o reason.json").status == 0
    assert run(f"verify reason.json {DATED}").status == 0
    assert run(f"contrastive {DATED} --rows new.csv -o out.csv").status == 0
    assert pd.read_csv("out.csv").prediction.tolist() == (DAYS.index[25:45] > 30).tolist()
    Path("terms.toml").write_text("[recourse.bounds]\nopened = { low = 2024-02-10 }")
    for bounds in (
        ["--bounds", "opened=2024-02-10:"],
        ["--bounds", "opened=2024-02-10T00:00:2024-02-20T00:00"],
        ["--bounds", "opened=2024-02-10 00:00:00..2024-02-20"],
        ["--settings", "terms.toml"],
    ):
        status, out, err = run(f"recourse {DATED} --row 3", *bounds)
        assert (status, "to 2024-02-10" in out) == (0, True), out + err


def test_commands_take_labels_of_several_levels(run):
    columns = pd.MultiIndex.from_tuples([("pay", "min"), ("pay", "max"), ("label", "")])
    table = pd.DataFrame([[n % 5, n, int(n > 9)] for n in range(20)], columns=columns)
    table.to_csv("data.csv")
    model = DecisionTreeClassifier().fit(table.iloc[:, :2], table.iloc[:, 2])
    skops.io.dump(model, "model.skops")
    answer = run("sufficient FILES --row 0 --json", "--domain", "('pay', 'max')=0:50").json
    assert answer["features"] == ["('pay', 'max')"]
    assert suffice.verify(suffice.Reason.from_dict(answer), model, table.iloc[:, :2])
    assert run("sufficient FILES --rows data.csv --carry label -o out.csv").status == 0
    assert run("fit data.csv --label label -o model.skops").status == 0
    assert run("sufficient FILES --row 0 --json").json["features"] == answer["features"]


IDS = [
    "12\u00a0345",
    "\u3000支店",
    "می\u200cروم",
    "e\u0301",
    " a ",
    "007",
    "-5",
    "\u200bx",
    "a\\b",
    "NA",
    "1e5",
    'a,"b"',
]


@pytest.mark.parametrize("source", ["csv", "parquet", "excel"])
@pytest.mark.parametrize("target", ["csv", "jsonl", "parquet"])
def test_carried_text_is_unchanged(source, target, run):
    getattr(loans().head(len(IDS)).assign(id=IDS), f"to_{source}")("new.xlsx", index=False)
    assert run(f"sufficient FILES --rows new.xlsx --carry id -o out.{target}").status == 0
    if target == "jsonl":
        written = [
            json.loads(x)["carried"]["id"] for x in Path("out.jsonl").read_bytes().splitlines()
        ]
    elif target == "csv":
        written = pd.read_csv("out.csv", dtype=str, keep_default_na=False).id.tolist()
    else:
        written = pd.read_parquet("out.parquet").id.tolist()
    assert written == IDS


@pytest.mark.parametrize("content", [b"", b"\n", b"\xef\xbb\xbf", b"# a.b.c.d.e.f [[[[[\n"])
def test_settings_may_be_empty(content, run):
    Path("terms.toml").write_bytes(content)
    assert run("sufficient FILES --row 0 --settings terms.toml") == run("sufficient FILES --row 0")


def test_points_and_brackets_in_text_are_no_depth(tmp_path):
    (tmp_path / "terms").write_text(
        'recourse.bounds."a.b.c.d.e".low = 1.5\nfeature_titles.a = """x"\n.b.c.d.e.f"""\n'
        'domain.b = [\'1.2.3.4.5\', "\\".2.3.4.5"]'
    )
    settings = read_settings(tmp_path / "terms", {"recourse": RECOURSE.declared})
    assert settings["recourse"] == {"bounds": {"a.b.c.d.e": (1.5, None)}}


ABSURD = {
    "dotted key": "a." * 100_000 + "a = 1",
    "quoted key": "'a' . " * 50_000 + "a = 1",
    "section": "[" + '"a".' * 50_000 + "a]",
    "lists": "constraints = " + "[" * 50_000,
    "shallower lists": "constraints = " + "[" * 99 + "]" * 99,
    "tables": "feature_titles = " + "{ a = " * 99 + "1" + " }" * 99,
    "digits": f"bands.cuts = [{'9' * 400}]",
    "more digits": f"bands.cuts = [{'9' * 9000}]",
    "hexadecimal": f"domain.age.high = 0x{'f' * 9000}",
    "long name": "x" * 100_000 + " = 1",
}


@pytest.mark.parametrize("name", ABSURD)
def test_absurd_settings_are_refused_at_once(name, run):
    Path("terms.toml").write_text(ABSURD[name])
    run("sufficient FILES --row 0")
    tracemalloc.start()
    status, _, err = run("sufficient FILES --row 0 --settings terms.toml")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (status, len(err) < 600, peak < 20e6) == (2, True, True), err


@pytest.mark.parametrize(
    "text",
    [
        "age,Years,whole\ndebt,Owed,euros\n",
        "feature,note,title\nage,a,Years\ndebt,b,Owed\nsex,c,\n",
        "feature,unit,display name\nage,y,Years\ndebt,EUR,Owed\n",
        "age,Years,\ndebt,Owed,a note\n",
        "Variable;Type;Description;Width\nage;int;Years;3\ndebt;float;Owed;8\nsex;text;;1\n",
        "Titles in use\n\n,title,name,feature\n0,Years,A,age\n1,Owed,D,debt\n",
    ],
)
def test_titles_may_have_more_columns(text, tmp_path):
    (tmp_path / "titles").write_text(text)
    assert read_titles(tmp_path / "titles") == {"age": "Years", "debt": "Owed"}


def test_the_column_of_titles_is_not_guessed(tmp_path):
    (tmp_path / "titles").write_text("feature,unit,shown as\nage,y,Years\n")
    with pytest.raises(suffice.InputError, match="name these two feature and title"):
        read_titles(tmp_path / "titles")


@pytest.mark.parametrize("effort", ["1e308", "1e-320"])
def test_an_effort_that_would_overflow_is_refused(effort, run):
    status, _, err = run(f"recourse FILES --row 0 --effort=age={effort}")
    assert (status, "Give 0, or 1e-100 to 1e100" in err) == (2, True)


def test_notes_do_not_stand_in_for_titles(tmp_path):
    (tmp_path / "titles").write_text("feature,title,note\nage,,ask the desk\n")
    assert read_titles(tmp_path / "titles") == {}


@pytest.mark.parametrize(
    "number", ["9" * 400, "9" * 5000, "1e308", "-1e999", "1e-320", "nan"], ids=len
)
def test_absurd_numbers_are_no_fault(number, run):
    for line in (
        "recourse FILES --row 0 --margin=N",
        "recourse FILES --row 0 --effort=age=N",
        "recourse FILES --row 0 --bounds=age=0:N",
        "reasons FILES --row 0 --limit=N",
        "sufficient FILES --row 0 --cuts=N",
        "fit data.csv --label decision -o other.skops --max-depth=N",
    ):
        assert run(line.replace("=N", f"={number}").replace(":N", f":{number}")).status <= 2, line
    answer = run("sufficient FILES --row 0 --json").json
    answer["question"]["row"]["age"] = "NUMBER"
    Path("reason.json").write_text(json.dumps(answer).replace('"NUMBER"', number))
    assert run("verify reason.json FILES").status in (1, 2)


@pytest.mark.parametrize("position", range(3))
def test_a_title_with_a_bare_comma_is_not_cut_short(position, tmp_path):
    lines = ["a,First", "b,Second"]
    lines.insert(position, "c,Owed, in euros")
    (tmp_path / "titles").write_text("\n".join(lines))
    with pytest.raises(suffice.InputError, match="put quotes around"):
        read_titles(tmp_path / "titles")


def test_verify_holds_an_answer_to_the_true_titles(run):
    for name, title in (("true", "Age"), ("other", "Height")):
        Path(f"{name}.csv").write_text(f"age,{title}\n")
    assert run("sufficient FILES --row 0 --feature-titles true.csv -o reason.json").status == 0
    checks = (run(f"verify reason.json FILES --feature-titles {x}.csv") for x in ("true", "other"))
    assert [check.status for check in checks] == [0, 1]
