import io
import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io

from suffice import Explainer, Plan, Rule
from suffice.files.settings import read_titles
from tests.files.loans import loan_model, loans
from tests.small import cart, grid

NOTICES = "sufficient FILES --rows new.csv --size 2 --carry id,score --feature-titles titles.csv"
CLOSING = ["notes", "error", "message", "format", "run"]
TITLES = {"age": "=Age", "housing": "R01", "net_income": "R01"}
SETTINGS = """
constraints = ["bill <= limit"]

[derived]
usage = "bill / limit"

[class_titles]
True = "decline"

[recourse]
exclude = ["age"]
bounds = { limit = { high = 8 } }
"""


@pytest.fixture
def applicants(folder):
    table = loans().head(6).assign(id=[f"00{n}" for n in range(6)], score=7).astype({"age": object})
    table.loc[2, "age"] = "old"
    table.to_csv("new.csv", index=False)
    pd.Series(TITLES, name="code").rename_axis("Feature").to_csv("titles.csv")
    return table


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_batch_with_a_size_writes_notices(run, applicants, name):
    assert run(f"{NOTICES} -o {name}").status == 1
    as_text = partial(pd.read_csv, dtype=str, keep_default_na=False)
    found = (as_text if name == "out.csv" else pd.read_parquet)(name)
    ranks = [f"reason_{rank}{part}" for rank in (1, 2) for part in ("", "_value", "_contribution")]
    added = ["score", "decision", *ranks]
    assert list(found) == ["id", "input_score", "row", *added, "probability", *CLOSING]
    assert set(found.format.astype(int)) == {2}
    assert list(found.id) == list(applicants.id)
    assert "is not a plain number" in found.message[2]
    explainer = Explainer(loan_model(), loans())
    for at in (0, 1, 3, 4, 5):
        row, line = loans().iloc[[at]], found.iloc[at]
        reason = explainer.sufficient(row, size=2)
        assert (line.decision, float(line.probability)) == (
            reason.prediction,
            reason.estimate.value,
        )
        assert float(line.score) == loan_model().predict_proba(row)[0, 1]
        for rank, feature in enumerate(reason.ranked, start=1):
            inert = "'" * (feature == "age" and name == "out.csv")
            assert line[f"reason_{rank}"] == inert + TITLES.get(feature, feature)
            assert float(line[f"reason_{rank}_contribution"]) == reason.contributions[feature]
            assert line[f"reason_{rank}_value"] == str(
                row.astype(object).fillna("missing")[feature].item()
            )


def test_the_notices_command_gives_the_table_of_python(run, explainer):
    for flags, options in (("", {}), ("--size 2 --exclude age", {"size": 2, "exclude": ["age"]})):
        found = pd.read_csv(io.StringIO(run(f"notices FILES --rows rows.csv {flags}").out))
        due = explainer.notices(loans().head(12), **options)
        assert list(found.filter(like="reason")) == list(due.filter(like="reason"))
        assert list(found.reason_1.fillna("")) == list(due.reason_1.fillna(""))
        np.testing.assert_allclose(found.reason_1_contribution, due.reason_1_contribution)
    assert run("notices FILES --row 3").out == f"{explainer.sufficient(loans()[3:4], size=4)}\n"
    assert json.loads(run("notices FILES --rows rows.csv --json").out.splitlines()[0])["row"] == 0


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_notices_resumes_a_file_of_sufficient(run, name):
    assert run(f"sufficient FILES --rows rows.csv --size 4 -o {name}").status == 0
    whole = Path(name).read_text()
    Path(name).write_text(whole[: len(whole) // 2])
    assert "by an earlier run" in run(f"notices FILES --rows rows.csv -o {name} --resume").err
    assert Path(name).read_text() == whole


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Pass --rows FILE, or --row N"),
        ("--row 0 --size 0", "--size is 0"),
        ("--row 0 --delta 0.9", "No such option"),
    ],
)
def test_what_notices_refuses(run, flags, message):
    result = run(f"notices FILES {flags}")
    assert result.status == 2
    assert message in result.err


def test_notices_come_as_a_table_in_python(applicants):
    explainer = Explainer(loan_model(), loans(), feature_titles=TITLES)
    found = explainer.notices(applicants[::-1], size=1, carry="id")
    assert found.id.equals(applicants.id[::-1])
    assert list(found.message.notna()) == [at == 2 for at in found.index]
    feature = explainer.sufficient(applicants.iloc[0], size=1).features[0]
    assert found.reason_1[0] == TITLES.get(feature, feature)
    assert found.reason_1_value[0] == applicants[feature][0]


def test_notices_resume_only_with_the_same_titles(run, applicants):
    run(f"{NOTICES} -o whole.csv")
    whole = Path("whole.csv").read_bytes()
    Path("cut.csv").write_bytes(whole[: len(whole) // 2])
    run(f"{NOTICES} -o cut.csv --resume")
    assert Path("cut.csv").read_bytes() == whole
    Path("titles.csv").write_text("age,Years\n")
    assert "different question" in run(f"{NOTICES} -o cut.csv --resume").err


@pytest.mark.parametrize(
    ("line", "own"),
    [
        ("recourse", "advice distance optimal features counterfactual counterfactual_prediction"),
        (
            "rule --precision 0.6",
            "conditions precision precision_low precision_high coverage reached",
        ),
        (
            "contrastive --size 1",
            "reason_1 reason_1_value probability counterfactual counterfactual_prediction",
        ),
    ],
)
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_new_files_have_only_the_columns_of_their_question(run, applicants, line, own, name):
    line = f"{line} FILES --rows new.csv --carry id -o {name}"
    run(line)
    found = (pd.read_csv if name == "out.csv" else pd.read_parquet)(name)
    assert list(found) == ["id", "row", "score", "decision", *own.split(), *CLOSING]
    assert (list(found.row), set(found.format)) == (list(range(6)), {2})
    assert list(found.decision.isna()) == list(found.error.notna())
    assert "6 by an earlier run" in run(f"{line} --resume").err


@pytest.mark.parametrize("first_format", [False, True])
def test_unfinished_parquet_resumes_in_its_format(run, applicants, first_format, monkeypatch):
    def interrupted(count, record):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("suffice.batch.run.is_in_format_1", lambda *_: first_format)
        run(f"{NOTICES} -o whole.parquet --resume")
        patch.setattr("suffice.batch.sinks.RecordCount.add", interrupted)
        assert run(f"{NOTICES} -o cut.parquet --resume").status == 130
    assert "1 by an earlier run" in run(f"{NOTICES} -o cut.parquet --resume").err
    resumed = pd.read_parquet("cut.parquet")
    assert resumed.equals(pd.read_parquet("whole.parquet"))
    assert set(resumed.format) == {1 if first_format else 2}


def test_a_change_has_a_command_and_a_batch_form(run, explainer):
    rows = loans().head(8)
    rows[:4].to_csv("old.csv", index=False)
    rows[4:].to_csv("new.csv", index=False)
    changes = [explainer.explain_change(rows.iloc[at], rows.iloc[at + 4]) for at in range(4)]
    assert run("explain-change FILES --before 0 --row 4").out == f"{changes[0]}\n"
    line = "explain-change FILES --before old.csv --rows new.csv"
    assert run(f"{line} -o out.csv").status == run(f"{line} -o out.jsonl").status == 0
    found = pd.read_csv("out.csv")
    assert run(f"{line} -o out.parquet").status == 0
    for table in (found, pd.read_parquet("out.parquet")):
        names, amounts = table.filter(regex=r"^reason_\d+$"), table.filter(like="_contribution")
        np.testing.assert_allclose(amounts.sum(axis=1), table.score - table.score_before, atol=1e-9)
        for at, change in enumerate(changes):
            moving = change.contributions[change.contributions != 0]
            assert list(names.loc[at].dropna()) == list(moving.index)
            assert list(amounts.loc[at].dropna()) == pytest.approx(list(moving))
        assert amounts.count(axis=1).max() > 1
    assert list(found.features.map(json.loads)) == [list(c.features) for c in changes]
    assert run("verify out.jsonl FILES").status == 0
    rows[1:5].to_csv("old.csv", index=False)
    assert "different question" in run(f"{line} -o out.csv --resume").err
    rows[:3].to_csv("old.csv", index=False)
    assert "--before has 3 rows, but there are 4" in run(line).err
    assert "would overwrite" in run(f"{line} -o old.csv").err


def test_rules_have_commands_and_a_batch_form(run, explainer):
    rule = explainer.rule(loans().iloc[0], precision=0.6)
    assert run("rule FILES --row 0 --precision 0.6").out == f"{rule}\n"
    assert run("rules FILES --precision 0.6").out == f"{explainer.rules(precision=0.6)}\n"
    assert run("rule FILES --rows rows.csv --precision 0.6 -o out.csv").status == 0
    assert pd.read_csv("out.csv").coverage[0] == pytest.approx(rule.coverage.value)
    assert isinstance(explainer.batch(loans()[:1], kind="rule", precision=0.6)[0], Rule)


@pytest.fixture
def ratios(folder):
    data = grid(bill=range(9), limit=range(4, 11), age=[20, 50]).query("bill <= limit")
    data = data.assign(usage=data.bill / data.limit)[::-1]
    model = cart(data, (data.usage > 0.5) & (data.age < 30))
    skops.io.dump(model, "model.skops")
    data.to_csv("data.csv", index=False)
    data.query("age == 20 and limit == 8 and bill > 4").to_csv("rows.csv", index=False)
    Path("loan.toml").write_text(SETTINGS, encoding="utf-8-sig")
    return model


def test_recourse_follows_the_settings(run, ratios):
    status, out, _ = run("recourse FILES --settings loan.toml --rows rows.csv")
    plans = [Plan.from_dict(json.loads(line)) for line in out.splitlines()]
    reached = pd.concat([plan.counterfactual for plan in plans])
    assert (status, len(plans)) == (0, 4)
    assert reached.drop_duplicates().to_numpy().tolist() == [[4, 8, 20, 0.5]]
    assert "The model predicts decline" in str(plans[0])
    run("recourse FILES --settings loan.toml --rows rows.csv -o plans.csv")
    assert pd.read_csv("plans.csv").advice[0] == "reduce bill from 8 to 4 or less"
    assert (
        "2. " in run("recourse FILES --settings loan.toml --row 1 --bounds limit=:20 --plans 2").out
    )


def test_no_recourse_is_an_answer_with_its_own_status(run, ratios):
    asked = "recourse FILES --settings loan.toml --exclude bill"
    status, out, _ = run(f"{asked} --row 1")
    assert (status, out[:11]) == (1, "No recourse")
    status, out, _ = run(f"{asked} --rows rows.csv")
    assert {json.loads(line)["answer"]["kind"] for line in out.splitlines()} == {"no recourse"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("constraints = [“a”]", "is not TOML: Invalid value (at line 1, column 16)"),
        ("constraint = []", "Did you mean 'constraints'"),
        ("derived = 1", "Write it as a section"),
        ("[recourse]\nexlude = []", "Did you mean 'exclude'"),
        ("[recourse]\nexclude = [1]", "Give a list of texts"),
        ("[derived]\nconstraints = ['age > 1']", "Move it above"),
        ("[domain]\nage = { from = 1 }", "Write a range as"),
        ("[recourse]\neffort = { age = -1 }", "not negative"),
        ("[feature_titles]\nagee = 'Age'", "Did you mean 'age'"),
        ("constraints = ['age * age > 1']", "character 1: 'age * age' is not linear"),
        ("#" * 1_000_001, "over the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_bad_settings_are_refused(run, text, cause):
    Path("bad.toml").write_text(text, encoding="utf-8")
    status, _, err = run("recourse FILES --row 0 --settings bad.toml")
    assert (status, cause in err) == (2, True), err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("recourse FILES", "Pass --row N, or --rows FILE"),
        ("recourse FILES --rows rows.csv --plans 2", "one plan for each row"),
        ("recourse FILES --rows rows.csv --increase city", "no order"),
        ("sufficient FILES --rows rows.csv --carry agee", "Did you mean 'age'"),
        ("sufficient FILES --row 0 --feature-titles data.csv", "Give two"),
    ],
)
def test_bad_commands_are_refused_before_anything_is_written(run, line, cause):
    status, _, err = run(f"{line} -o out.csv")
    assert (status, cause in err, Path("out.csv").exists()) == (2, True, False), err


@pytest.mark.parametrize(
    "text",
    ["age,007\n", "feature,title\nage,007\ndebt,\n", "Code;Feature;\n007;age;\n"],
)
def test_titles_are_read_as_people_save_them(tmp_path, text):
    (tmp_path / "titles.csv").write_text(text)
    assert read_titles(tmp_path / "titles.csv") == {"age": "007"}
