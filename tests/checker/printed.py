"""Whether what a reason tells its reader is true, by brute force on one small tree."""

import itertools
import math
import re
from functools import cache

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from tests.checker.cases import subsets

SEEN = {"age": [0, 1, 2, 3], "debt": [0.5, 2.5, None], "area": [10, 20, 30], "owner": [False, True]}
UNSEEN = {"age": [-9, 9], "debt": [-7.0, 1.0, 1.5, 1.75, 99.0], "area": [], "owner": []}
ROW = {"age": 3, "debt": 0.5, "area": 20, "owner": True}
ROWS = [
    dict(zip(SEEN, cells, strict=True))
    for cells in itertools.product(*(SEEN[name] + UNSEEN[name] for name in SEEN))
]
"""Enough rows to reach both sides of every test, inside the data's range and outside it."""


def frame(rows):
    table = pd.DataFrame(rows).astype({"debt": float})
    return table.assign(area=pd.Categorical(table.area, SEEN["area"]))


DATA = frame([dict(zip(SEEN, cells, strict=True)) for cells in itertools.product(*SEEN.values())])
_SCORE = (DATA.age > 1) * 2 + (DATA.debt < 1) + (DATA.area != 30) + DATA.owner
MODEL = make_pipeline(DecisionTreeClassifier(random_state=0))
MODEL.fit(DATA, np.select([_SCORE > 3, _SCORE > 1], ["yes", "refer"], "no"))
LABELS = dict(zip((tuple(row.values()) for row in ROWS), MODEL.predict(frame(ROWS)), strict=True))


def label(row):
    cells = tuple(None if pd.isna(row[name]) else row[name] for name in SEEN)
    if cells not in LABELS:
        LABELS[cells] = MODEL.predict(frame([row]))[0]
    return LABELS[cells]


def meets(row, condition):
    cells = [row[name] for name in condition.columns]
    return condition.holds(cells if len(cells) > 1 else cells[0])


def check(reason):
    """Fails an assertion if the reason says something false."""
    question = reason.question
    assert not reason.setting.one_hot
    assert reason.prediction == (question.row and label(question.row))
    for condition in (*(reason.conditions or ()), *(reason.domain or ())):
        own = [(question.row or {}).get(name) for name in condition.columns]
        assert condition.value == (tuple(own) if len(own) > 1 else own[0])
        assert not condition.unread
        assert condition.dtype in (None, str(DATA[condition.columns[0]].dtype))
        if condition.others:  # It may print as "all but" these.
            rows = [row for row in ROWS if all(meets(row, c) for c in reason.domain or ())]
            for row in rows:
                cells = tuple(row[name] for name in condition.columns)
                assert meets(row, condition) != (
                    (cells if own[1:] else cells[0]) in condition.others
                )
    if reason.conditions:
        named = {name for condition in reason.conditions for name in condition.columns}
        limits = [
            *reason.conditions,
            *(c for c in reason.domain or () if c.columns[0] not in named),
        ]
        assert all(meets(question.row, condition) for condition in reason.conditions)
        assert {label(r) for r in ROWS if all(meets(r, c) for c in limits)} == {reason.prediction}
    if reason.counterfactual is not None:
        cells = reason.counterfactual.iloc[0].tolist()
        other = dict(zip(question.row, cells, strict=True))
        assert label(other) == reason.counterfactual_prediction != reason.prediction
    if question.unit == "split":
        _check_size(reason, *_of_tests(reason))
        return
    groups = reason.setting.groups
    columns = {name: [name] for name in SEEN if all(name not in g for g in groups.values())}
    columns |= groups
    holds = _exactly(reason) if question.delta is None else _probably(reason, columns)
    _check_size(reason, list(columns), lambda names: holds({c for n in names for c in columns[n]}))


def _check_size(reason, units, holds):
    question, own = reason.question, set(reason.features)
    assert own <= set(units) - set(question.exclude)
    assert holds(own)

    def price(names):
        return math.fsum((question.cost or {}).get(name, 1) for name in names)

    allowed = [unit for unit in units if unit not in question.exclude]
    bound = max(reason.lower_bound, price(own) * (reason.minimality == "minimum"))
    bound = max(bound, price(own) / (reason.ratio_bound or math.inf))
    assert not any(holds(names) for names in subsets(allowed) if price(names) < bound * (1 - 1e-12))
    if reason.minimality in ("subset", "single"):
        assert not any(holds(own - {name}) for name in own)
    if reason.minimality == "subset":
        assert not any(map(holds, subsets(sorted(own))[:-1]))


def _changes(reason, before, after):
    return after != before if reason.question.target is None else after == reason.question.target


def _exactly(reason):
    rows = [row for row in ROWS if all(meets(row, c) for c in reason.domain or ())]

    def holds(columns):
        sufficient = reason.kind == "sufficient"
        kept = [name for name in SEEN if (name in columns) == sufficient]
        lines = {}
        for row in rows:
            lines.setdefault(tuple(row[name] for name in kept), set()).add(label(row))
        if reason.question.row is None:
            return all((len(labels) == 1) == sufficient for labels in lines.values())
        near = lines[tuple(reason.question.row[name] for name in kept)]
        return any(_changes(reason, reason.prediction, other) for other in near) != sufficient

    return holds


def _probably(reason, features):
    """The data is a full grid, so every distribution that has no options is the uniform one."""
    question, everything = reason.question, frozenset(SEEN)
    assert reason.setting.distribution.keys() == {"name"}
    grid = [row for row in ROWS if all(row[name] in SEEN[name] for name in SEEN)]

    @cache
    def value(columns):
        kept = columns if reason.kind == "sufficient" else everything - columns
        risk = np.mean(
            [
                _changes(reason, label(row), label(donor | {name: row[name] for name in kept}))
                for row in ([question.row] if question.row else grid)
                for donor in grid
                if question.row or all(donor[name] == row[name] for name in kept)
            ]
        )
        return 1 - risk if reason.kind == "sufficient" else risk

    own = frozenset(column for name in reason.features for column in features[name])
    quoted = {"estimate": own, "marginal": own, "baseline": frozenset(), "ceiling": everything}
    for name, columns in quoted.items():
        if (estimate := getattr(reason, name)) is not None:
            assert not estimate.sampled
            assert math.isclose(estimate.value, value(columns), abs_tol=1e-9)
    start, end = (value(frozenset()), value(everything)) if question.relative else (0, 1)
    assert math.isclose(reason.threshold, start + question.delta * (end - start))
    return lambda columns: value(frozenset(columns)) >= reason.threshold - 1e-12


def _of_tests(reason):
    """A test is known by its column and threshold, which start its name."""
    tree, point = MODEL[-1].tree_, frame([reason.question.row]).astype(float).iloc[0]
    own = {re.match(r"\w+", name)[0]: name for name in reason.features}
    # Each column is tested at one threshold, so a test can go by the name of its column.
    assert len(set(zip(tree.feature, tree.threshold, strict=True))) <= len(SEEN) + 2

    def reached(node, free):
        if tree.feature[node] < 0:
            return {MODEL.classes_[tree.value[node].argmax()]}
        column, children = DATA.columns[tree.feature[node]], [tree.children_left[node]]
        children.append(tree.children_right[node])
        if own.get(column, column) not in free:
            left = point[column] <= tree.threshold[node]
            left |= pd.isna(point[column]) and bool(tree.missing_go_to_left[node])
            children = [children[int(not left)]]
        return set().union(*(reached(child, free) for child in children))

    units = [own.get(column, column) for column in SEEN]

    def holds(names):
        sufficient = reason.kind == "sufficient"
        near = reached(0, set(units) - set(names) if sufficient else set(names))
        return any(_changes(reason, reason.prediction, other) for other in near) != sufficient

    return units, holds
