"""The nearest row that a plan may reach: proved by the form's oracle, or else searched for."""

import math
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from suffice.context.recourse import Recourse
from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError
from suffice.oracles.base import Closest
from suffice.oracles.sampled_recourse import SampledRecourse
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.deadline import Deadline
from suffice.schema.domain import Domain
from suffice.search.oracle import UndecidedError

Terms: TypeAlias = Recourse[Workspace]

_SEED = 104
_PROVING_SHARE = 0.9
"""Of the time; the rest is for a search by predictions, if the oracle found no row."""
FEW_POINTS = 100_000
"""A black box is predicted all over a domain of up to this many."""


def closest_row(terms: Terms, domain: Domain, deadline: Deadline) -> Closest:
    """`domain` is a part of that of `terms`. An infinite bound proves that there is no row."""
    found = Closest(None, 0.0)
    with suppress(TimeLimitError):
        if has_oracle(terms, domain):
            proving = deadline.share(_PROVING_SHARE)
            oracle = terms.query.context.oracle_of(domain, proving)
            found = oracle.closest(
                domain.box, terms.query.outcome, terms.distance, math.inf, proving
            )
    if found.row is None and found.lower_bound < math.inf:
        found = found._replace(row=_sampled(terms, domain, deadline.overtime))
    return found if found.row is None else found._replace(row=_without_spares(terms, found.row))


def any_row(terms: Terms, deadline: Deadline) -> Floats | None:
    """A row that a plan may reach, if one is found in time."""
    domain, query = terms.domain, terms.query
    if terms.distance.size is not None or not has_oracle(terms, domain):
        return closest_row(terms, domain, deadline).row
    with suppress(TimeLimitError, UndecidedError):
        oracle = query.context.oracle_of(domain, deadline)
        return oracle.find(domain.box, query.outcome, terms.row, deadline)
    return None


def has_oracle(terms: Terms, domain: Domain) -> bool:
    return not terms.query.context.form.opaque or domain.n_points <= FEW_POINTS


def _sampled(terms: Terms, domain: Domain, deadline: Deadline) -> Floats | None:
    context, outcome = terms.query.context, terms.query.outcome

    def passes(rows: Floats) -> Bools:
        return outcome.met(context.predict_within(rows, deadline))

    search = SampledRecourse(passes, domain, terms.distance, context.rng(_SEED))
    return search.run(context.data[outcome.met(context.predictions)])


def _without_spares(terms: Terms, row: Floats) -> Floats:
    """Undoes each change that is not needed, as one of no effort may be."""
    context = terms.query.context
    owner = context.features.of_column
    while True:
        changed = np.unique(owner[terms.distance.changed(row)])
        trials = np.where(owner == changed[:, None], terms.row, row)
        spare = terms.domain.can_occur(trials) & terms.query.outcome.met(context.predict(trials))
        if not spare.any():
            return row
        row = min(trials[spare], key=terms.distance.of)
