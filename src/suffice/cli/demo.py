"""What can be tried with no files: a tour on scikit-learn's breast cancer data, and a lender."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeClassifier

import suffice
from suffice.cli.session import emit


def run_demo() -> None:
    dataset = load_breast_cancer(as_frame=True)
    labels = dataset.target_names[dataset.target]
    train, test, known, truth = train_test_split(dataset.data, labels, random_state=0)
    _say(f"{len(labels)} breast tumours, each with {train.shape[1]} measurements and a diagnosis.")

    tree = DecisionTreeClassifier(max_depth=5, random_state=0).fit(train, known)
    _say(f"A decision tree gets {tree.score(test, truth):.0%} of the held-out diagnoses right.")
    _show(
        "Which measurements settle most of its decisions?",
        "sufficient(delta=0.9, relative=True)",
        suffice.Explainer(tree, train).sufficient(delta=0.9, relative=True),
    )

    forest = RandomForestClassifier(25, max_depth=4, random_state=0).fit(train, known)
    _say(f"A forest of {len(forest)} trees gets {forest.score(test, truth):.0%} right.")
    explainer = suffice.Explainer(forest, train)
    # A close call, since those are the decisions that people ask about.
    row = test.iloc[[abs(forest.predict_proba(test)[:, 1] - 0.7).argmin()]]
    _show(
        f"Why does it call tumour {row.index[0]} {forest.predict(row)[0]}?",
        "sufficient(row)",
        explainer.sufficient(row),
    )
    change = explainer.contrastive(row)
    _show("What would have to be different?", "contrastive(row)", change)
    _say(f"The forest's own predict calls that tumour {forest.predict(change.counterfactual)[0]}.")

    emit("Now try a table of your own:")
    emit("    suffice fit data.csv --label COLUMN -o model.skops")
    emit("    suffice sufficient model.skops data.csv --row 0")


def lender(count: int = 5000) -> suffice.Explainer:
    """A booster that declines a loan if the chance of default is above 0.2, on made-up rows."""
    rng = np.random.RandomState(0)
    data = pd.DataFrame(
        {
            "id": [f"A{number}" for number in range(1001, 1001 + count)],
            "income": rng.randint(15, 90, count) * 1000,
            "debt": rng.randint(0, 40, count) * 1000,
            "loan": rng.randint(2, 60, count) * 500,
            "late_payments": rng.poisson(0.7, count),
            "years_employed": rng.geometric(0.15, count) - 1,
            "housing": pd.Categorical(rng.choice(["own", "rent", "with family"], count)),
            "age": rng.randint(18, 70, count),
        }
    )
    means = data.income - data.debt - data.loan / 2 - 12_000 * data.late_payments
    means += 1500 * data.years_employed.clip(upper=8) + 8000 * (data.housing == "own")
    ends = np.where(means < rng.logistic(5000, 5000, count), "default", "repayment")
    booster = HistGradientBoostingClassifier(max_depth=3).fit(data.drop(columns="id"), ends)
    titles = {"late_payments": "late payments", "years_employed": "years employed"}
    model = suffice.Bands(booster, [0.2], labels=["accept", "decline"], of="default")
    return suffice.Explainer(model, data, feature_titles=titles)


def _say(text: str) -> None:
    emit(f"{text}\n")


def _show(question: str, call: str, answer: Any) -> None:
    lines = [f">>> explainer.{call}"]
    for line in str(answer).splitlines():
        lines += textwrap.wrap(line, 92, subsequent_indent="  ", break_on_hyphens=False)
    _say("\n".join([question, *(f"    {line}" for line in lines)]))
