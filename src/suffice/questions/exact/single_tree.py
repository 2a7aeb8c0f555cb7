"""What one tree offers beyond other models: all its conflicts at once, its path and its tests."""

from __future__ import annotations

import numpy as np

from suffice.errors import UnsupportedError
from suffice.models.trees import Trees
from suffice.oracles.conflicts import Conflicts
from suffice.questions.exact.case import case_of
from suffice.questions.exact.splitting import SplitView
from suffice.questions.query import Query
from suffice.questions.subject import Subject
from suffice.results.condition import Condition
from suffice.runtime.arrays import Floats
from suffice.schema.domain import Domain
from suffice.schema.features import Units
from suffice.search import Subset
from suffice.search.family import FamilyOracle


def is_single_tree(query: Query) -> bool:
    form = query.subject.form
    return isinstance(form, Trees) and form.n_trees == 1


def units_of(query: Query) -> Units:
    """What the reasons for this question are made of."""
    if query.question.unit == "feature":
        return query.subject.features
    return split_view(query.subject, query.row).units


def change_oracle(query: Query) -> FamilyOracle:
    """The oracle of an exact question about a row, at the question's unit."""
    case = case_of(query)
    conflicts = _conflicts(query, case.domain)
    return FamilyOracle(conflicts.n_units, conflicts.minimal(case.row, case.rivals))


def decision_path(query: Query) -> Subset:
    """The units that the tree tests on the way to the row's leaf."""
    _tree(query.subject, "direct() is the path through")
    case = case_of(query)
    return _conflicts(query, case.domain).path(case.row)


def split_view(subject: Subject, row: Floats | None = None) -> SplitView:
    """The tree as a function of its tests. A missing value in `row` can tell more tests apart."""
    usual = subject.shared(_usual_view)
    if row is None or not np.count_nonzero(np.isnan(row) > usual.can_be_missing):
        return usual
    can_be_missing = usual.can_be_missing | np.isnan(row)
    latest, key = subject.shared(_latest_view), can_be_missing.tobytes()
    view = latest.get(key)
    if view is None:
        view = SplitView.of(usual.source, subject.schema, subject.features, can_be_missing)
        latest.clear()
        latest[key] = view
    return view


def split_conditions(query: Query, members: Subset) -> tuple[Condition, ...]:
    """For each of these tests, the values that answer it as the row does."""
    view, row = split_view(query.subject, query.row), case_of(query).row
    return tuple(view.condition(test, row) for test in sorted(members))


def _conflicts(query: Query, domain: Domain) -> Conflicts:
    subject = query.subject
    if query.question.unit == "split":
        return split_view(subject, query.row).conflicts
    usual = subject.shared(_usual_conflicts)
    return usual if domain is subject.domain else Conflicts.of_features(usual.trees, domain)


def _usual_conflicts(subject: Subject) -> Conflicts:
    return Conflicts.of_features(_tree(subject, "A conflict is a path of"), subject.domain)


def _usual_view(subject: Subject) -> SplitView:
    tree = _tree(subject, "unit='split' names the tests of")
    can_be_missing = np.array([values.missing for values in subject.domain.box])
    return SplitView.of(tree, subject.schema, subject.features, can_be_missing)


def _latest_view(subject: Subject) -> dict[bytes, SplitView]:
    """Holds the view of the last row with unusual gaps, which each of its reasons asks for."""
    return {}


def _tree(subject: Subject, need: str) -> Trees:
    form = subject.form
    if isinstance(form, Trees) and form.n_trees == 1:
        return form
    found = f"has {form.n_trees:,} trees" if isinstance(form, Trees) else f"has form {form.name!r}"
    raise UnsupportedError(
        f"{need} a single decision tree, but this model {found}. "
        "Ask sufficient(row) with unit='feature' instead."
    )
