"""Whether a model ignores some features, or is monotone in one."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from suffice.context.query import Query
from suffice.engines import monotonicity
from suffice.engines.alternatives import rows_inside
from suffice.engines.global_oracle import idle_features
from suffice.engines.networks.pairs import differing_rows
from suffice.engines.pairs import likely_pair, made_real
from suffice.engines.trees.pairs import differing_pair
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, TimeLimitError
from suffice.models.network import Network
from suffice.questions.checks.answer import Check
from suffice.questions.checks.terms import Trend
from suffice.results.option_checks import flag, names_of
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import Deadline
from suffice.search import Subset
from suffice.search.oracle import UndecidedError

_SEARCH_SHARE, _PROVING_SHARE = 0.3, 0.9
_ROWS_SEARCHED = (64, 1024)
_NO_TIME = "No counterexample was found in the time allowed. Raise time_limit."
_NO_PROOF = "No counterexample was found, but this model allows no proof that there is none."
_TOO_CLOSE = (
    "No counterexample was found, and rounding or the constraints stand in the way of a proof."
)
_UNCONFIRMED = (
    "The model's inner sums move the wrong way somewhere, but no two rows that can occur were "
    "found whose scores show it."
)


def members_of(query: Query[Workspace], features: Any) -> Subset:
    members = query.context.features.indices(names_of(features, "features"))
    if not members:
        raise InputError("No feature is named. Name at least one, such as ['sex'].")
    return members


def ignores(query: Query[Workspace], features: Any) -> Check:
    context, members = query.context, members_of(query, features)
    check = partial(
        Check,
        kind="ignores",
        features=context.features.named(members),
        domain=query.domain_conditions,
        notes=context.notes,
        setting=context.setting,
    )
    try:
        pair = changing_pair(query, members)
    except TimeLimitError:
        return check(holds=None, cause=_NO_TIME)
    except UndecidedError:
        return check(holds=None, cause=_NO_PROOF if context.form.opaque else _TOO_CLOSE)
    if pair is None:
        return check(holds=True)
    labels = [context.classes.labels[label] for label in context.black_box.predict(pair)]
    return check(holds=False, counterexample=context.schema.decode(pair), predictions=tuple(labels))


def changing_pair(query: Query[Workspace], members: Subset) -> Floats | None:
    """Two rows of different classes that differ only in these features. None is a proof."""
    context, deadline = query.context, query.deadline
    members -= idle_features(context)
    if not members:
        return None
    pair = likely_pair(context, members, deadline.share(_SEARCH_SHARE))
    if pair is None:
        pair = _any_pair(query, members, deadline.share(_PROVING_SHARE))
    if pair is None:
        return None
    for rows in (made_real(context, pair, deadline.overtime), pair):
        if len(set(context.black_box.predict(rows).tolist())) == 2:
            return rows
    raise UndecidedError


def _any_pair(query: Query[Workspace], members: Subset, deadline: Deadline) -> Floats | None:
    context, domain, trees = query.context, query.domain, query.context.input_trees
    if trees is not None:
        oracle, columns = context.box_oracle(domain, deadline), domain.features.columns_of(members)
        pair = differing_pair(oracle, trees, domain, columns, context.data[0], deadline)
        return None if pair is None else np.array(pair)
    if domain.enumerable:
        return context.enumeration(domain, deadline).differing_rows(members)
    if not isinstance(network := context.form.on_inputs, Network):
        raise UndecidedError
    return differing_rows(network, domain, members, context.data[0], deadline)


def monotone(query: Query[Workspace], feature: Any, of: Any, increasing: Any) -> Check:
    context, terms = query.context, Trend(query, feature, of, flag(increasing, "increasing"))
    check = partial(
        Check,
        kind="monotone",
        features=context.features.named([int(context.features.of_column[terms.column])]),
        increasing=terms.increasing,
        of=terms.of,
        domain=query.domain_conditions,
        notes=context.notes,
        setting=context.setting,
    )
    pair, cause = _breach(terms, query.deadline)
    if pair is None:
        return check(holds=None if cause else True, cause=cause)
    scores = terms.scores(pair)
    if not terms.is_breach(scores[:1], scores[1:])[0]:
        return check(holds=None, cause=_TOO_CLOSE)
    return check(
        holds=False, counterexample=context.schema.decode(pair), predictions=tuple(scores.tolist())
    )


def _breach(terms: monotonicity.Terms, deadline: Deadline) -> tuple[Floats | None, str | None]:
    """A pair, or else why there is no proof either; neither if there is one."""
    cause = _NO_PROOF
    try:
        if terms.margins is not None:
            return monotonicity.by_form(terms, deadline.share(_PROVING_SHARE)), None
    except UndecidedError:
        cause = _UNCONFIRMED
    except TimeLimitError:
        cause = _NO_TIME
    with suppress(TimeLimitError):
        for count in _ROWS_SEARCHED:
            rows = rows_inside(terms.query.context, count)
            if (pair := monotonicity.breach_among(terms, rows)) is not None:
                return pair, None
            deadline.check()
        if not terms.query.domain.enumerable:
            return None, cause
        return monotonicity.by_enumeration(terms, deadline), None
    return None, _NO_TIME
