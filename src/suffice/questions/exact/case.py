"""The domain, the rival classes and the oracle of an exact question."""

from __future__ import annotations

import math

import numpy as np

from suffice.errors import UnsupportedError
from suffice.models.form import BlackBox
from suffice.models.network import Network
from suffice.models.trees import Trees
from suffice.oracles.base import BoxOracle, Case
from suffice.oracles.ensemble.oracle import EnsembleOracle
from suffice.oracles.enumeration import EnumerationOracle
from suffice.oracles.network.oracle import NetworkOracle
from suffice.questions.pacing import pace_of
from suffice.questions.query import Query
from suffice.questions.subject import Subject
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import MAX_ENUMERATED, Domain


def domain_of(query: Query) -> Domain:
    subject, row, epsilon = query.subject, query.row, query.question.epsilon
    if row is None:
        return subject.domain
    domain = subject.domain.including(row, subject.stated_domain)
    if epsilon is None:
        return domain
    ranges = subject.shared(_ranges)
    return domain.around(row, np.where(np.isnan(ranges), np.inf, epsilon * ranges))


def case_of(query: Query, domain: Domain | None = None) -> Case:
    assert query.row is not None
    assert query.prediction is not None
    others = (c for c in range(len(query.subject.classes)) if c != query.prediction)
    rivals = tuple(others) if query.target is None else (query.target,)
    return Case(query.row, query.prediction, rivals, domain or domain_of(query))


def box_oracle(subject: Subject, domain: Domain, deadline: Deadline) -> BoxOracle:
    """The oracle for the model's form. It knows nothing of groups."""
    if isinstance(subject.form, BlackBox):
        return enumeration(subject, domain, deadline)
    return subject.shared(_form_oracle)


def enumeration(subject: Subject, domain: Domain, deadline: Deadline) -> EnumerationOracle:
    if not domain.enumerable:
        raise _too_large(subject, domain)
    tables = subject.shared(_enumerations)
    key = (domain.box, *(rows.tobytes() for rows in domain.combinations.values()))
    if key not in tables:
        tables.clear()
        tables[key] = EnumerationOracle(subject.predict, pace_of(subject), domain, deadline)
    return tables[key]


def _enumerations(subject: Subject) -> dict[object, EnumerationOracle]:
    """Holds the latest table, which the next row will most likely share."""
    return {}


def _form_oracle(subject: Subject) -> BoxOracle:
    form = subject.form
    if isinstance(form, Trees):
        return EnsembleOracle(form, subject.schema, subject.data)
    assert isinstance(form, Network)
    return NetworkOracle(form, subject.schema, subject.data)


def _ranges(subject: Subject) -> Floats:
    """What epsilon is a share of; NaN for categories and booleans, which have no range."""
    ranges = []
    for column, values in zip(subject.schema.columns, subject.bounded_domain.box, strict=True):
        ends = [end for span in values.spans for end in span if math.isfinite(end)] or [0.0]
        ranges.append(max(ends) - min(ends) if column.kind in ("number", "integer") else math.nan)
    return np.array(ranges)


def _too_large(subject: Subject, domain: Domain) -> UnsupportedError:
    form = subject.form
    if not isinstance(form, BlackBox):
        what = f"Exact global questions on a {form.name} model are answered by enumeration"
    else:
        cause = f" ({form.cause})" if form.cause else ""
        what = f"This model is a black box{cause}, so exact questions are answered by enumeration"
    widest = domain.features.names[int(np.argmax(domain.sizes))]
    return UnsupportedError(
        f"{what}, but its domain has more than {MAX_ENUMERATED:,} points (most values: "
        f"{widest!r}). Pass delta for a probabilistic answer, or list fewer values in domain."
    )
