"""A settings file that states a model made of saved ones."""

from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest

from suffice import InputError, load_model

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.integers(4, size=(200, 2)), columns=["age", "power"])
AMOUNT = np.exp(X.power / 2 - X.age / 3)
TARIFF = """
[model]
product = ["frequency", "severity.txt", 1.5]
exposure = "years"

[model.frequency]
mean = ["folds.json", "severity.txt"]
weights = [3, 1]

[bands]
cuts = [2]
labels = ["usual", "dear"]
"""


@pytest.fixture
def tariff(folder):
    """The policies, and the premium of each."""
    options = {"objective": "poisson", "verbose": -1, "num_threads": 1, "learning_rate": 0.5}
    folds = lightgbm.cv(
        options, lightgbm.Dataset(X, AMOUNT), 3, nfold=2, stratified=False, return_cvbooster=True
    )["cvbooster"]
    severity = lightgbm.train(options, lightgbm.Dataset(X, AMOUNT + 1), 3)
    Path("saved").mkdir()
    folds.save_model("saved/folds.json")
    severity.save_model("saved/severity.txt")
    Path("saved/tariff.toml").write_text(TARIFF)
    policies = X.assign(years=np.tile([1, 2], 100))
    policies.to_csv("policies.csv", index=False)
    frequency = 0.75 * np.mean(folds.predict(X), axis=0) + 0.25 * severity.predict(X)
    return policies, 1.5 * frequency * severity.predict(X) * policies.years


def test_it_is_the_model_and_the_settings_of_a_command(tariff, run):
    policies, premiums = tariff
    np.testing.assert_allclose(load_model("saved/tariff.toml").predict(policies), premiums)
    files = "saved/tariff.toml policies.csv"
    assert run(f"sufficient {files} --row 3 --json -o reason.json").status == 0
    reason = pd.read_json("reason.json", typ="series")
    assert reason["prediction"] == ("dear" if premiums[3] > 2 else "usual")
    assert reason["setting"]["form"] != "black box"
    assert run(f"verify reason.json {files}").status == 0


def test_a_batch_is_not_resumed_once_a_member_has_changed(tariff, run):
    tariff[0].head(2).to_csv("few.csv", index=False)
    line = "sufficient saved/tariff.toml policies.csv --rows few.csv -o out.jsonl --n-jobs 1"
    assert run(line).status == 0
    assert run(f"{line} --resume").status == 0
    lightgbm.Booster(model_file="saved/severity.txt").save_model("saved/severity.txt", 2)
    assert "model" in run(f"{line} --resume").err


def test_files_that_disagree_or_would_be_lost(tariff, run):
    Path("more.toml").write_text('constraints = ["age < 3"]')
    faults = {
        "saved/tariff.toml policies.csv -o saved/severity.txt": "would overwrite",
        "saved/tariff.toml policies.csv --settings more.toml": "hold settings",
        "saved/severity.txt policies.csv --settings saved/tariff.toml": "Pass that file as MODEL",
        "more.toml policies.csv": "states no model",
    }
    for line, message in faults.items():
        assert message in run(f"sufficient {line} --row 0").err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "just one of"),
        ('mean = ["severity.txt"]\nexposure = "years"', "Unknown key under .model.: 'exposure'"),
        ("mean = [1]", "Name saved models"),
        ('mean = ["severity.txt"]\nweights = [nan]', "weights.*finite"),
        ('product = ["severity.txt", "years"]', "'years' is neither.*exposure ="),
        ('mean = ["severity.txt"]\n[model.a]\nmean = ["severity.txt"]', "model.a. is not used"),
        ('product = ["severity.txt"]\nexposure = 1', "Name a column"),
        ('output = "severity.txt"', "which output"),
        ('mean = ["tariff.toml"]', "another settings file"),
        ('mean = ["a"]\n[model.a]\nmean = ["b"]\n[model.b]\nmean = ["a"]', "member of itself"),
        ('mean = ["../model.pkl"]', "trust_pickle"),
    ],
)
def test_errors_name_the_file_and_the_cause(tariff, text, message):
    Path("model.pkl").write_bytes(b"\x80\x04N.")
    Path("saved/other.toml").write_text(f"[model]\n{text}")
    with pytest.raises(InputError, match=rf"other\.toml.*{message}"):
        load_model("saved/other.toml")
