"""Tests an explanation that came from elsewhere, such as the top features of SHAP or LIME."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from suffice.context.query import Query
from suffice.engines.oracles import change_oracle
from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError, UnsupportedError, message_of
from suffice.questions.audit.answer import Audit
from suffice.questions.reasons import exact, probable
from suffice.questions.reasons.answer import Reason
from suffice.questions.reasons.evidence import counterexample
from suffice.results.option_checks import names_of
from suffice.results.wording.scope import Scope
from suffice.runtime.arrays import Floats
from suffice.search import Subset
from suffice.search.exact import ExactSearch
from suffice.search.oracle import ChangeOracle, Shrunk, Sufficient, UndecidedError

_BACKGROUND_ROWS = 20_000
_SAMPLING_SHARE = 0.2
"""Of the time. Fewer samples only widen an interval, while the verdict needs a whole search."""


def audit(query: Query[Workspace], features: Any) -> Audit:
    members = query.context.features.indices(names_of(features, "features"))
    sampling = replace(query, deadline=query.deadline.share(_SAMPLING_SHARE))
    found = Audit(
        features=query.units.named(members),
        prediction=query.label,
        sufficient=None,
        estimate=probable.estimate(sampling, members),
        within=query.question.within,
        score=query.score,
        bands=query.context.bands,
        _setting=query.context.setting,
        _scope=Scope(query.domain_conditions, query.question, query.context.setting),
    )
    try:
        oracle = change_oracle(query, query.units.all - members)
        changing = oracle.change(oracle.units - members, query.deadline)
    except (TimeLimitError, UnsupportedError) as error:
        return _by_trial(query, members, found, message_of(error))
    except UndecidedError:
        return _by_trial(query, members, found, exact.undecided_cause(query))
    found = replace(found, sufficient=changing is None)
    with suppress(TimeLimitError):
        if changing is not None:
            table, story = counterexample(query, oracle.units - changing, oracle)
            found = replace(found, counterexample=table, notes=(f"For example, {story}.",))
    try:
        nearest, least_missing = _nearest(query, oracle, members, changing is None)
    except (TimeLimitError, UndecidedError):
        return replace(found, notes=(*found.notes, "The nearest true reason could not be found."))
    return replace(found, nearest=nearest, least_missing=least_missing)


def _nearest(
    query: Query[Workspace], oracle: ChangeOracle, members: Subset, sufficient: bool
) -> tuple[Reason, int]:
    """The cheapest reason when the given features cost nothing, and a bound on that cost."""
    costs = np.array([float(unit not in members) for unit in range(len(oracle.units))])
    search = ExactSearch(Sufficient(oracle), costs, oracle.units, query.deadline)
    found = search.shrunk(members) if sufficient else search.minimum()
    assert found is not None, "all features together always suffice"
    least = 0 if isinstance(found, Shrunk) else max(1, int(found.lower_bound))
    reason = exact.answer(
        query,
        found.members,
        minimality="unproven" if found.undecided else "subset",
        lower_bound=bool(found.members - found.undecided),
        undecided=found.undecided,
        oracle=oracle,
    )
    return reason, least


def _by_trial(query: Query[Workspace], members: Subset, found: Audit, obstacle: str) -> Audit:
    """Without a proof, one row that is classified otherwise can still settle the matter."""
    row = _spliced_counterexample(query, members)
    if row is None:
        return replace(
            found, notes=("No counterexample turned up, but that is no proof.", obstacle)
        )
    note = "The counterexample takes its other features from a row of the data."
    table = query.schema.decode(row[None])
    return replace(found, sufficient=False, counterexample=table, notes=(note,))


def _spliced_counterexample(query: Query[Workspace], members: Subset) -> Floats | None:
    assert query.row is not None
    context, domain = query.context, query.domain
    kept = np.isin(context.features.of_column, list(members))
    rows = np.where(kept, query.row, context.data[:: len(context.data) // _BACKGROUND_ROWS + 1])
    rows = rows[domain.can_occur(rows)]
    rows = rows[: context.pace.fitting(len(rows), query.deadline.overtime)]
    rows = rows[query.outcome.met(context.predict(rows))]
    return next(iter(rows[domain.has_all(rows)]), None)
