"""What users stored with a release still opens, and programs written against it still run."""

import json
import pickle
import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest

import suffice
from suffice.cli.main import main
from tests.released.cases import BATCHES, NAMES, clusters, data_of, model_of
from tests.released.interface import interface, shown

pytestmark = pytest.mark.filterwarnings("ignore:The model is treated as a black box")
RELEASES = ("b5e79fe", "ef0cfed")


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    folders = {release: tmp_path_factory.mktemp(release) for release in RELEASES}
    for release, folder in folders.items():
        with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz")) as archive:
            archive.extractall(folder, filter="data")
    return folders


@pytest.fixture(params=RELEASES)
def folder(request, archives):
    return archives[request.param]


def within(old, new):
    """Whether JSON has all that it had; objects may have gained keys."""
    if isinstance(old, dict):
        return all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


@pytest.mark.parametrize("name", NAMES)
def test_saved_reasons_open_whole_and_verify(folder, name):
    model, data = model_of(name, folder), data_of(name, folder)
    for saved in json.loads((folder / "reasons.json").read_text())[name]:
        assert within(saved, suffice.Reason.from_dict(saved).to_dict())
        verdict = suffice.verify(saved, model, data, time_limit=None)
        assert verdict.ok, str(verdict)


@pytest.mark.filterwarnings("ignore:.*dummies")
@pytest.mark.parametrize(
    "kind", ["Reason", "Plan", "PlanSet", "NoRecourse", "Rule", "RuleSet", "Check"]
)
def test_every_kind_of_answer_opens_whole_and_verifies(archives, kind):
    folder = archives["ef0cfed"]
    records = json.loads((folder / "others.json").read_text())
    pickled = pickle.loads((folder / "others.pickle").read_bytes())
    cases = [case for case in zip(records, pickled, strict=True) if case[0]["type"] == kind]
    assert cases
    for record, unpickled in cases:
        saved, name = record["answer"], record["model"]
        loaded = getattr(suffice, kind).from_dict(saved)
        assert within(saved, loaded.to_dict()), name
        assert unpickled.to_dict() == loaded.to_dict(), name
        assert str(unpickled) == str(loaded)
        model, data = model_of(name, folder), data_of(name, folder)
        proof = record["proof"] and folder / record["proof"]
        verdict = suffice.verify(saved, model, data, proof=proof, time_limit=None)
        assert verdict.ok, f"{name}: {verdict}"


@pytest.mark.parametrize("name", ["plans.jsonl", "rules.jsonl", "notices.jsonl"])
def test_batch_files_verify(archives, name, monkeypatch):
    monkeypatch.chdir(archives["ef0cfed"])
    line = BATCHES[name].split()
    bands = line[1:5] if "--cuts" in line else []
    assert main(["verify", name, line[line.index("loans.csv") - 1], "loans.csv", *bands]) == 0


def test_pickled_answers_open_whole_and_work(folder):
    answers, contents = pickle.loads((folder / "answers.pickle").read_bytes())
    model, data = model_of("tree", folder), data_of("tree", folder)
    for name, content in contents.items():
        assert within(content, answers[name].to_dict()), name
        assert str(answers[name])
    reasons = [answers["sufficient"], answers["contrastive"], answers["audit"].nearest]
    for name in ("reasons", "cut_reasons", "preferred", "probable_reasons"):
        reasons.append(answers[name][0])
        assert answers[name].attribution().max() > 0
        assert suffice.distance(answers[name], answers[name].diverse(1)) == 0
    assert all(suffice.verify(reason, model, data, time_limit=None).ok for reason in reasons)
    assert [failure.to_dict()["error"] for failure in answers["failures"]] == ["NoReasonError"] * 2
    assert answers["estimate"] == suffice.Explainer(model, data).value(["age"])
    assert answers["properties"].monotone
    assert answers["dnf"].terms == model_of("dnf", folder).terms
    for distribution in answers["distributions"]:
        explainer = suffice.Explainer(model, data, distribution=distribution)
        assert 0 < explainer.value(["age"]).value < 1


@pytest.mark.parametrize(
    ("release", "name"),
    [(r, name) for r in RELEASES for name in BATCHES if r != "b5e79fe" or name.startswith("batch")],
)
def test_batch_files_resume(archives, release, name, tmp_path, monkeypatch, capsys):
    folder = archives[release]
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    kept = 4
    if not name.endswith("parquet"):
        lines = Path(name).read_bytes().splitlines(keepends=True)
        Path(name).write_bytes(b"".join(lines[:-2]) + lines[-2][:9])
        kept = 2
    assert main([*BATCHES[name].split(), "-o", name, "--resume"]) == 0
    assert f"Wrote 4 rows ({kept} by an earlier run)" in capsys.readouterr().err
    read = {".csv": pd.read_csv, ".parquet": pd.read_parquet}.get(
        Path(name).suffix, lambda path: pd.read_json(path, lines=True)
    )
    resumed, first = read(name), read(folder / name)
    earlier = resumed[first.columns][:kept].astype(first.dtypes)  # New rows may lack a key.
    pd.testing.assert_frame_equal(earlier, first[:kept])
    # Plans and rules are now sought on other terms.
    same = ["row", "run", "prediction", *["features"] * (not name.startswith(("plans", "rules")))]
    pd.testing.assert_frame_equal(resumed[same], first[same])
    assert "contributions" not in resumed or resumed.contributions.isna().all()


def test_names_arguments_defaults_and_flags_are_kept(folder):
    old, new = shown(json.loads((folder / "interface.json").read_text())), interface()
    assert set(old["names"]) <= set(new["names"])
    for name, parameters in old["calls"].items():
        now = new["calls"][name]
        by_position = [each for each in parameters if each[1] == "POSITIONAL_OR_KEYWORD"]
        assert now[: len(by_position)] == by_position, name
        assert [each for each in parameters if each not in now] == [], name
        assert [each for each in now if each not in parameters and each[2] == "required"] == []
    for name, command in old["commands"].items():
        now = new["commands"][name]
        assert within(command, now), name
        added = now["flags"].keys() - command["flags"].keys()
        assert [flag for flag in added if now["flags"][flag][0] == "required"] == []


def test_a_reason_verifies_whose_black_box_did_not_declare_its_classes():
    saved = json.loads(Path(__file__).with_name("clusters.json").read_text())
    assert suffice.verify(saved, *clusters()).ok
