"""Which rows' predictions depend on some features."""

from typing import Any

import numpy as np
import pandas as pd

from suffice.context.context import Context
from suffice.context.query import Query
from suffice.context.rows import locate_all
from suffice.distributions.binning import bin_of, row_numbers
from suffice.engines.pairs import Alternatives, Changes
from suffice.engines.workspace import Workspace
from suffice.questions.checks.solver import members_of
from suffice.questions.dependence.answer import Dependence
from suffice.results.wording.rows import kept_values
from suffice.runtime.arrays import Floats, Ints
from suffice.search import Subset

_MOST_GROUPS = 50
_OWN_COLUMNS = ("prediction", "depends")
_ROWS, _BINS = 4000, 10
_LEAST_SHARE = 0.05
_SEED = 107


def dependence(query: Query[Workspace], features: Any, rows: Any) -> Dependence:
    context, members = query.context, members_of(query, features)
    if rows is None:
        coded, labels = context.data, context.predictions
    else:
        context, coded = locate_all(context, rows)
        labels = context.predict(coded)
    alternatives = Alternatives(context, members)
    changes = alternatives.decided(coded, labels, query.deadline)
    after = _confirmed(context, changes, labels)
    schema, found = context.schema, changes.found
    own, new = {}, {}
    for at in alternatives.columns:
        column = schema.columns[at]
        name = f"input_{column.name}" if column.name in _OWN_COLUMNS else column.name
        own[name] = pd.Series(column.decode(coded[:, at]))
        new[f"changed_{name}"] = _where(found, column.decode(changes.rows[found, at]))
    table = Dependence(
        {
            **own,
            "prediction": context.classes.decode(labels),
            "depends": found
            if changes.settled.all()
            else pd.arrays.BooleanArray(found, ~changes.settled),
            **new,
            "changed_prediction": _where(found, context.classes.decode(after[found])),
        }
    )
    if isinstance(rows, pd.DataFrame):
        table.index = rows.index
    table.features, table.setting = context.features.named(members), query.context.setting
    table.domain = query.domain_conditions
    table.summary = _summary(context, members, coded, labels, after)
    table.proxies = _proxies(query.context, members)
    return table


def _confirmed(context: Workspace, changes: Changes, labels: Ints) -> Ints:
    """The model's own class for each changed row. One that it does not confirm is left open."""
    after, found = labels.copy(), changes.found
    if found.any():
        after[found] = context.black_box.predict(changes.rows[found])
    changes.settled[found & (after == labels)] = False
    found &= after != labels
    return after


def _where(found: Any, values: Any) -> "pd.Series[Any]":
    given = pd.Series(values).set_axis(np.flatnonzero(found))
    return (given.astype(object) if given.dtype.kind in "iub" else given).reindex(range(len(found)))


def _summary(
    context: Workspace, members: Subset, rows: Floats, before: Ints, after: Ints
) -> pd.DataFrame:
    """Rows are grouped by their own values of the features, unless those are too many."""
    groups = row_numbers(rows[:, context.features.columns_of(members)])
    is_few = groups.max(initial=0) < _MOST_GROUPS
    groups = groups * is_few
    sizes, changed, labels = np.bincount(groups), before != after, context.classes.labels
    moves = pd.DataFrame({"group": groups, "from": before, "to": after})[changed].value_counts()
    names, lines = context.features.named(members), []
    for (group, old, new), count in zip(moves.index.tolist(), moves.tolist(), strict=True):
        row = context.schema.plain(rows[np.argmax(groups == group)])
        text = " and ".join(kept_values(names, row, context.setting)) if is_few else "all rows"
        lines.append((text, labels[old], labels[new], count, count / sizes[group]))
    return pd.DataFrame(lines, columns=["group", "from", "to", "rows", "share"])


def _proxies(context: Context, members: Subset) -> "pd.Series[float]":
    """Which other features tell most about these, in the data; the greatest first.

    The measure is Theil's uncertainty coefficient, less that of shuffled rows.
    """
    rng, features = context.rng(_SEED), context.features
    rows = context.data[rng.permutation(len(context.data))[:_ROWS]]

    def codes(units: Subset) -> Ints:
        columns = [
            _binned(rows[:, at], context.ranges[at] > 0) for at in features.columns_of(units)
        ]
        return (
            columns[0] if len(columns) == 1 else row_numbers(np.column_stack(columns).astype(float))
        )

    target, shares = codes(members), {}
    shuffled, entropy = rng.permutation(target), _entropy(target)
    for unit in sorted(features.all - members) if entropy else ():
        other = codes(frozenset([unit])) * (target.max() + 1)
        shares[features.names[unit]] = (
            _entropy(other + shuffled) - _entropy(other + target)
        ) / entropy
    found = pd.Series(shares, dtype=float).sort_values(ascending=False, kind="stable")
    return found[found >= _LEAST_SHARE]


def _binned(values: Floats, is_number: bool) -> Ints:
    if is_number and np.isfinite(values).any():
        edges = np.quantile(values[np.isfinite(values)], np.linspace(0, 1, _BINS + 1)[1:-1])
        values = bin_of(values, edges)
    return row_numbers(values[:, None])


def _entropy(codes: Ints) -> float:
    shares = np.bincount(pd.factorize(codes)[0]) / len(codes)
    return float(-shares @ np.log(shares))
