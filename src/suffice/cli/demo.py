"""A short tour, on the Wisconsin breast cancer data that ships with scikit-learn."""

import textwrap
from typing import Any

from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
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


def _say(text: str) -> None:
    emit(f"{text}\n")


def _show(question: str, call: str, answer: Any) -> None:
    lines = [f">>> explainer.{call}"]
    for line in str(answer).splitlines():
        lines += textwrap.wrap(line, 92, subsequent_indent="  ", break_on_hyphens=False)
    _say("\n".join([question, *(f"    {line}" for line in lines)]))
