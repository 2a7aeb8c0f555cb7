"""How the value grows with the size of the set."""

import math

import pandas as pd

from suffice.context.query import Query
from suffice.engines.values import value_function, warn_of_lone_rows
from suffice.engines.workspace import Workspace
from suffice.search.valued.frontier import Frontier

_TRIALS = 16_384
_SEARCH_SHARE = 0.8  # Of the time limit; the rest is for the estimates.


def curve(query: Query[Workspace]) -> pd.DataFrame:
    """For each size, the best set found, its value and, where one is proved, a bound."""
    function, features = value_function(query), query.context.features
    units = function.units
    found = Frontier(function, units, len(units)).by_size(query.deadline.share(_SEARCH_SHARE))
    error = 1 - query.question.confidence
    values = function.estimates([best.members for best in found], _TRIALS, error, query.deadline)
    for best in found:
        if warn_of_lone_rows(query, function, best.members):
            break
    measured = {len(best.members): (best, value) for best, value in zip(found, values, strict=True)}

    # Features that cannot matter pad any set to a larger size, and leave its value as it is.
    idle = sorted(set(range(len(features))) - units)
    rows = []
    for size in range(len(features) + 1):
        sizes = range(max(0, size - len(idle)), min(size, len(units)) + 1)
        options = [measured[core] for core in sizes if core in measured]
        if options:
            best, value = max(reversed(options), key=lambda option: option[0].value)
            bounds = [measured[core][0].bound if core in measured else math.inf for core in sizes]
            bound = bounds[-1] if function.monotone else max(bounds)
            members = features.named([*best.members, *idle[: size - len(best.members)]])
            known = bound if math.isfinite(bound) else math.nan
            rows.append((size, members, value.value, value.low, value.high, known))
    table = pd.DataFrame(rows, columns=["size", "features", "value", "low", "high", "bound"])
    question, titles = query.question, query.context.titles
    measure = question.kind if question.loss == "flip" else question.loss
    table.attrs.update(measure=measure, titles=dict(titles.features) if titles else {})
    return table
