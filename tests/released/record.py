"""Saves what users could store with a release. Run it once, with that release on the path:

    python -m tests.released.record tests/released/COMMIT

The archive then stands for users' files, so it is never written again.
"""

import contextlib
import json
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier

import suffice
from suffice.cli.main import main
from tests.released.cases import BATCHES, FITTED, NAMES, NUMBERS, data_of, model_of
from tests.released.interface import interface

HERE = Path()


def save_tables():
    rng = np.random.default_rng(0)
    loans = pd.DataFrame(
        {
            "age": rng.integers(18, 80, 160),
            "income": rng.gamma(4, 0.8, 160).round(2),
            "debt": np.where(rng.random(160) < 0.05, np.nan, rng.random(160).round(3)),
            "home": rng.choice(["own", "rent", "free", "own, shared"], 160),
        }
    )
    score = loans.income / 3 + loans.age / 60 - 1.5 * loans.debt.fillna(1) - (loans.home == "rent")
    loans.assign(repaid=np.where(score > 0.8, "yes", "no")).to_csv("loans.csv", index=False)
    loans.head(4).assign(id=[*"ABCD"]).to_csv("few.csv", index=False)


def save_models():
    for kind in FITTED:
        depth = "3" if kind == "tree" else "1"
        line = f"fit loans.csv --label repaid --model {kind} --max-depth {depth} -o {kind}.skops"
        assert main(line.split()) == 0
    loans = pd.read_csv("loans.csv")
    labels = loans.pop("repaid")
    named, codes = loans.astype({"home": "category"}), (labels == "yes").astype(int)
    numbers = data_of("torch", HERE)

    def encoded(classifier, categories=("home",)):
        scaled = make_pipeline(SimpleImputer(), StandardScaler())
        columns = make_column_transformer((scaled, NUMBERS), (OneHotEncoder(), list(categories)))
        return make_pipeline(columns, classifier)

    scaled = make_column_transformer((StandardScaler(), ["age"]), remainder="passthrough")
    boosted = HistGradientBoostingClassifier(max_iter=4, max_depth=3, learning_rate=0.5)
    for name, model, table in [
        ("linear", encoded(LogisticRegression()), loans),
        ("black_box", encoded(GaussianNB()), loans),
        ("behind_pipeline", make_pipeline(scaled.set_output(transform="pandas"), boosted), named),
        ("dropped_id", encoded(DecisionTreeClassifier(max_depth=3)), data_of("dropped_id", HERE)),
    ]:
        skops.io.dump(model.fit(table, labels), f"{name}.skops")
    recent = data_of("dated", HERE).opened > "2022-06-01"
    for name, model, target in [
        ("dummies", DecisionTreeClassifier(max_depth=4), labels),
        ("ratio", DecisionTreeClassifier(max_depth=3), labels),
        ("regressor", DecisionTreeRegressor(max_depth=3), loans.income * loans.age),
        ("dated", encoded(DecisionTreeClassifier(max_depth=3), ["opened"]), codes | recent),
    ]:
        skops.io.dump(model.fit(data_of(name, HERE), target), f"{name}.skops")

    small = {"n_estimators": 4, "max_depth": 3, "learning_rate": 0.5}
    XGBClassifier(**small, enable_categorical=True).fit(named, codes).save_model("xgboost.json")
    LGBMClassifier(**small, verbose=-1).fit(named, codes).booster_.save_model("lightgbm.txt")
    CatBoostClassifier(
        **small, cat_features=["home"], one_hot_max_size=9, verbose=0, allow_writing_files=False
    ).fit(loans, labels).save_model("catboost.cbm")
    for name, model in [
        ("onnx_trees", RandomForestClassifier(3, max_depth=2, random_state=0)),
        ("onnx_network", MLPClassifier((4,), solver="lbfgs", random_state=0)),
    ]:
        graph = to_onnx(model.fit(numbers, codes), numbers[:1], options={"zipmap": False})
        Path(f"{name}.onnx").write_bytes(graph.SerializeToString())
    weights = [[0.02, 0.3, -1], [0, -0.3, 1], [-0.02, 0, 0.5], [0.01, 0.1, 0]]
    state = {"0.weight": weights, "0.bias": [0.0, 1, 1, 0], "2.bias": [1.0, 0]}
    state["2.weight"] = [[0, 1, 0.5, 0], [1, 0, 0, 0.5]]
    torch.save({name: torch.tensor(values) for name, values in state.items()}, "torch.pt")


def reasons_of(name):
    model, data = model_of(name, HERE), data_of(name, HERE)
    explainer = suffice.Explainer(model, data)
    row = data[1] if isinstance(data, np.ndarray) else data.iloc[1]
    if name == "black_box":
        return [explainer.sufficient(row, delta=0.8)]
    reasons = [explainer.sufficient(row), explainer.contrastive(row, method="minimum")]
    if name in ("tree", "dropped_id", "behind_pipeline"):
        reasons += [explainer.sufficient(), explainer.sufficient(row, delta=0.9)]
    if name == "tree":
        stated = {"domain": {"age": (18, 70)}, "groups": {"means": ["income", "home"]}}
        reasons += [
            suffice.Explainer(model, data, **stated).sufficient(row, cost={"age": 2.5}),
            explainer.sufficient(row, epsilon=0.2),
            explainer.contrastive(delta=0.5, relative=True, method="grow"),
            *(explainer.sufficient(data.iloc[at], unit="split") for at in range(6)),
            explainer.contrastive(row, unit="split"),
        ]
    return reasons


def other_answers():
    """Each kind of answer that `verify` takes, by the name of its model."""

    def opened(name, **stated):
        data = data_of(name, HERE)
        return suffice.Explainer(model_of(name, HERE), data, **stated), data.iloc[1]

    def no_recourse(explainer, row, **options):
        with pytest.raises(suffice.NoReasonError) as failure:
            explainer.recourse(row, **options)
        return failure.value.answer

    for name in ("tree", "forest", "bands", "xgboost", "lightgbm", "linear", "dummies", "dated"):
        explainer, row = opened(name)
        yield name, explainer.recourse(row)
        yield name, explainer.plans(row, k=2)
        yield name, explainer.ignores(["income"])
        yield name, explainer.monotone("income")
        yield name, explainer.sufficient(row, method="minimum", cost={"age": 0.3, "income": 0.1})
    yield "dated", explainer.sufficient(row, size=2)
    yield "dated", explainer.rule(row, precision=0.7)
    yield "dated", explainer.recourse(row.replace({row.opened: pd.Timestamp("2023-01-01")}))

    titles = {"feature_titles": {"income": "Monthly pay"}, "class_titles": {"yes": "repaid"}}
    explainer, row = opened("bands", groups={"means": ["income", "home"]}, **titles)
    yield "bands", explainer.contrastive(row)
    yield "bands", explainer.recourse(row)
    yield "bands", explainer.rule(row, precision=0.7)
    explainer, row = opened("bands")
    yield (
        "bands",
        explainer.recourse(row, margin=0.02, effort={"age": 0.5}, bounds={"age": (20, 70)}),
    )
    yield "bands", explainer.recourse(row, neighbours=20, size=2)
    yield "bands", explainer.rules(precision=0.7, limit=3)
    yield "bands", explainer.sufficient(size=2, loss="variance")
    yield "bands", no_recourse(explainer, row, only=["age"], bounds={"age": (row.age, row.age + 1)})
    explainer, row = opened("black_box")
    yield "black_box", explainer.recourse(row)
    yield "black_box", explainer.rule(row, precision=0.7)
    explainer, row = opened("dropped_id")
    yield "dropped_id", explainer.ignores(["id"])
    explainer, row = opened("ratio", derived={"pace": "income / age"}, constraints=["income < age"])
    yield "ratio", explainer.sufficient(row)
    yield "ratio", explainer.recourse(row)
    explainer, row = opened("regressor")
    yield "regressor", explainer.sufficient(row, within=30)
    yield "regressor", explainer.recourse(row, within=30)


def save_other_answers():
    saved, found = [], list(other_answers())
    for number, (name, answer) in enumerate(found):
        verdict = suffice.verify(answer, model_of(name, HERE), data_of(name, HERE))
        proof = verdict.proof and f"proof_{number}.npz"
        if proof:
            verdict.proof.save(proof)
        kind, content = type(answer).__name__, answer.to_dict()
        saved.append({"model": name, "type": kind, "answer": content, "proof": proof})
    Path("others.json").write_text(json.dumps(saved))
    Path("others.pickle").write_bytes(pickle.dumps([answer for _, answer in found]))


def answers():
    model, data = model_of("tree", HERE), data_of("tree", HERE)
    explainer, row = suffice.Explainer(model, data), data.iloc[1]
    reason = explainer.sufficient(row)
    return {
        "sufficient": reason,
        "contrastive": explainer.contrastive(row),
        "probable": explainer.sufficient(delta=0.9),
        "reasons": explainer.reasons(row),
        "cut_reasons": explainer.reasons(data.iloc[3], unit="split", limit=1),
        "preferred": explainer.reasons(row, prefer="shap"),
        "probable_reasons": explainer.reasons(row, delta=0.8),
        "audit": explainer.audit(["age"], row),
        "comparison": explainer.compare(data.head(3), ["shap", "importance"]),
        "verdict": suffice.verify(reason, model, data),
        "batch_verdict": suffice.verify_batch("batch.jsonl", model, data),
        "dependence": explainer.dependence(["home"]),
        "failures": explainer.batch(data.head(2), exclude=explainer.features, errors="record"),
        "estimate": explainer.value(["age"]),
        "properties": suffice.properties(len, [*"abc"]),
        "distributions": [suffice.Independent(), suffice.Empirical(4), suffice.Marginal(data[:2])],
        "dnf": model_of("dnf", HERE),
    }


def record():
    save_tables()
    save_models()
    saved = {name: [reason.to_dict() for reason in reasons_of(name)] for name in NAMES}
    Path("reasons.json").write_text(json.dumps(saved))
    for name, line in BATCHES.items():
        assert main([*line.split(), "-o", name]) == 0
    save_other_answers()
    kept = answers()
    contents = {name: each.to_dict() for name, each in kept.items() if hasattr(each, "to_dict")}
    Path("answers.pickle").write_bytes(pickle.dumps((kept, contents)))
    Path("interface.json").write_text(json.dumps(interface()) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.chdir(folder):
            record()
        shutil.make_archive(sys.argv[1], "xztar", folder)
