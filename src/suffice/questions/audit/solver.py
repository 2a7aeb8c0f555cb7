"""Tests an explanation that came from elsewhere, such as the top features of SHAP or LIME."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from suffice.context.query import Query
from suffice.engines.oracles import change_oracle
from suffice.engines.workspace import Workspace
from suffice.errors import TimeLimitError, UnsupportedError
from suffice.questions.audit.answer import Audit
from suffice.questions.reasons import exact, probable
from suffice.questions.reasons.answer import Reason
from suffice.questions.reasons.evidence import counterexample
from suffice.results.option_checks import names_of
from suffice.results.wording.scope import Scope
from suffice.runtime.arrays import Floats
from suffice.search import Subset
from suffice.search.exact import ExactSearch
from suffice.search.oracle import ChangeOracle, Sufficient, UndecidedError

_BACKGROUND_ROWS = 20_000


def audit(query: Query[Workspace], features: Any) -> Audit:
    members = query.context.features.indices(names_of(features, "features"))
    found = Audit(
        features=query.units.named(members),
        prediction=query.label,
        sufficient=None,
        estimate=probable.estimate(query, members),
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
        return _by_trial(query, members, found, str(error))
    except UndecidedError:
        return _by_trial(query, members, found, exact.undecided_cause(query))
    found = replace(found, sufficient=changing is None)
    if changing is not None:
        table, story = counterexample(query, oracle.units - changing, oracle)
        found = replace(found, counterexample=table, notes=(f"For example, {story}.",))
    with suppress(TimeLimitError, UndecidedError):
        found = replace(found, nearest=_nearest(query, oracle, members, changing is None))
    return found


def _nearest(
    query: Query[Workspace], oracle: ChangeOracle, members: Subset, sufficient: bool
) -> Reason:
    """The cheapest reason when the given features cost nothing."""
    costs = np.array([float(unit not in members) for unit in range(len(oracle.units))])
    search = ExactSearch(Sufficient(oracle), costs, oracle.units, query.deadline)
    found = search.shrunk(members) if sufficient else search.minimum()
    assert found is not None, "all features together always suffice"
    return exact.answer(
        query,
        found.members,
        minimality="unproven" if found.undecided else "subset",
        lower_bound=bool(found.members - found.undecided),
        undecided=found.undecided,
        oracle=oracle,
    )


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
    inside = [domain.has_each(feature, rows) for feature in range(len(domain.features))]
    return next(iter(rows[np.all(inside, axis=0)]), None)
