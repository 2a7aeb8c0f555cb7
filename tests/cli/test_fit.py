import numpy as np
import pandas as pd
import pytest

from suffice import Explainer, load_model, read_table
from tests.files.loans import loans

pytestmark = pytest.mark.filterwarnings("default")


@pytest.mark.parametrize(
    ("kind", "form"),
    [("tree", "trees"), ("forest", "trees"), ("boosted", "trees"), ("network", "network")],
)
def test_each_model_is_read_exactly(kind, form, run):
    table = loans(200).astype({"insured": object})
    table.loc[9, "insured"] = np.nan
    table.to_csv("data.csv", index=False)
    result = run(f"fit data.csv --label decision --model {kind} -o fitted --json")
    assert result.json["accuracy"] > result.json["baseline_accuracy"]
    assert result.json["fitted_rows"] + result.json["held_out_rows"] == 200
    model = load_model("fitted")
    data = read_table("data.csv", model)
    explainer = Explainer(model, data)
    assert (explainer.form, result.err) == (form, "")
    assert explainer.predict(data).tolist() == model.predict(data).tolist()


@pytest.mark.parametrize(
    "classes", [[False, True], [-1, 7, 30], ["None", "=mild", "sévère"], ["0.5", "1.5"]], ids=str
)
def test_any_labels(classes, run):
    table = loans().assign(decision=[classes[age * len(classes) // 80] for age in loans().age])
    table.to_csv("data.csv", index=False)
    assert run("fit data.csv --label Decision -o fitted --json").json["classes"] == sorted(classes)


def test_accuracy_is_on_rows_that_the_model_has_not_seen(run):
    noise = np.random.default_rng(1).integers(0, 2, 400)
    loans(400).assign(decision=noise).to_csv("data.csv", index=False)
    assert run("fit data.csv --label decision --max-depth none -o m --json").json["accuracy"] < 0.7


def test_what_is_left_out_is_named(run):
    table = loans().assign(name=[f"client {n}" for n in range(120)])
    table.loc[:1, "decision"] = [np.nan, "appeal"]
    table.to_csv("data.csv", index=False)
    status, out, err = run("fit data.csv --label decision --exclude city -o fitted")
    assert status == 0
    assert "held-out rows" in out
    assert "1 row with no 'decision'" in err
    assert "Left out 'name'" in err
    model = load_model("fitted")
    assert model.feature_names_in_.tolist() == ["age", "net_income", "housing", "insured"]
    assert model.classes_.tolist() == ["appeal", "grant", "refuse"]


DAYS = pd.date_range("2024-01-01", periods=30).repeat(4)
SHUFFLED = np.random.default_rng(0).permutation(120)


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("n", SHUFFLED + 1, "row numbers"),
        ("n", np.sort(np.random.default_rng(0).permutation(160)[:120]), "row numbers"),
        ("ClientID", SHUFFLED * 977, "row numbers"),
        *(
            ("when", DAYS.strftime(spelling), "dates")
            for spelling in ("%Y-%m-%d", "%d.%m.%Y", "%m/%d/%y %H:%M", "%d %b %Y", "%Y%m%d")
        ),
    ],
)
def test_row_numbers_and_dates_are_left_out(name, values, cause, run):
    loans().assign(**{name: values}).to_csv("data.csv", index=False)
    result = run("fit data.csv --label decision -o fitted --json")
    assert name not in result.json["features"]
    assert f"Left out {name!r}: {cause}" in result.err


def test_what_only_resembles_them_is_used(run):
    table = loans().assign(paid=SHUFFLED * 977, branch_id=SHUFFLED % 7, rank=SHUFFLED, day=DAYS)
    table.to_parquet("data")
    result = run("fit data --label decision -o fitted --json --keep rank")
    assert result.json["features"][-3:] == ["paid", "branch_id", "rank"]
    assert "Left out 'day'" in result.err


def test_a_column_of_many_categories(run):
    table = loans(400).assign(town=[f"town {n % 90}" for n in range(400)])
    table.to_csv("data.csv", index=False)
    run("fit data.csv --label decision -o fitted")
    assert Explainer(load_model("fitted"), table).form == "trees"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--label decison", "Did you mean 'decision'"),
        ("--label net_income", "not classes"),
        ("--label decision --model svm", "Unknown model 'svm'"),
        ("--label decision --max-depth 0", "at least 1"),
        ("--label decision --exclude age,net_income,housing,city,insured", "No column is left"),
    ],
)
def test_bad_input(options, message, run, folder):
    status, _, err = run(f"fit data.csv -o fitted {options}")
    assert (status, (folder / "fitted").exists()) == (2, False)
    assert message in err
