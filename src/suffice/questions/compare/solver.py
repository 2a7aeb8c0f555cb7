"""How much the choice of weights changes the preferred reasons of some rows."""

import itertools
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from suffice.context.query import Query, ask
from suffice.context.rows import single_rows
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, TimeLimitError, unknown
from suffice.questions.compare.answer import ALL, Comparison
from suffice.results.question import Unit
from suffice.runtime.arrays import Floats
from suffice.runtime.deadline import check_enclosing
from suffice.runtime.progress import Progress
from suffice.search.costs import exact_integers
from suffice.search.hitting.nearest import least_distance
from suffice.weights.schemes import SCHEMES, Weigher

_SHAPE = "Give a list of scheme names and dicts of feature to weight, or a dict of those by name."


class _Measured(NamedTuple):
    counts: list[int]
    """Of all reasons, and then of those that each weighting prefers."""
    distances: Floats


def compare(
    context: Workspace,
    rows: Any,
    weights: Any,
    unit: Unit,
    time_limit: float | None,
    within: Any = None,
) -> Comparison:
    """`time_limit` holds for each row. A row that exceeds it is counted, and left out."""
    weightings = _weightings(context, weights)
    table = single_rows(context, rows)
    if not table:
        raise InputError("There are no rows to compare on. Pass at least one.")
    options: dict[str, Any] = {"unit": unit, "within": within, "time_limit": time_limit}
    measured = []
    with Progress("Comparing weightings", len(table)) as progress:
        for row in table:
            if isinstance(row, InputError):
                raise row
            with suppress(TimeLimitError):
                check_enclosing()
                query = ask(context, row, "sufficient", **options)
                measured.append(_measure(query, weightings.values()))
            progress.advance()
    return _summary(measured, list(weightings), unit, len(table))


def _measure(query: Query[Workspace], weightings: Iterable[Any]) -> _Measured:
    weigher, deadline = Weigher(query), query.deadline
    own = [
        None if isinstance(given, str) else query.units.weights(given, 0.0, "weight")
        for given in weightings
    ]
    counts, preferred = [weigher.family.count(deadline)], []
    for given, stated in zip(weightings, own, strict=True):
        integers = weigher.integers(given) if stated is None else exact_integers(stated)
        preferred.append(weigher.family.preferred(integers))
        counts.append(preferred[-1].count(deadline))
    distances = np.zeros((len(preferred), len(preferred)))
    for one, other in itertools.combinations(range(len(preferred)), 2):
        distances[one, other] = least_distance(preferred[one], preferred[other], deadline)
    return _Measured(counts, distances + distances.T)


def _summary(measured: list[_Measured], names: list[str], unit: Unit, rows: int) -> Comparison:
    counts = pd.DataFrame([row.counts for row in measured], columns=[ALL, *names], dtype=float)
    statistics = {
        "mean": counts.mean(),
        "std": counts.std(ddof=0),
        "median": counts.median(),
        "max": counts.max(),
    }
    distances = np.mean([row.distances for row in measured], axis=0) if measured else np.nan
    index = pd.Index(names, name="weighting")
    return Comparison(
        counts=pd.DataFrame(statistics).rename_axis("weighting"),
        distances=pd.DataFrame(distances, index=index, columns=names),
        unit=unit,
        rows=rows,
        timed_out=rows - len(measured),
    )


def _weightings(context: Workspace, weights: Any) -> dict[str, Any]:
    """By the name to show: a scheme's name, or a dict of feature to weight."""
    if weights is None:
        usable = {"wordfreq": find_spec("wordfreq"), "importance": context.engine.has_splits}
        return {name: name for name in SCHEMES if usable.get(name, True)}
    if isinstance(weights, Mapping) and all(map(_is_weighting, weights.values())):
        named = [(str(name), given) for name, given in weights.items()]
    else:
        several = isinstance(weights, Iterable) and not _is_weighting(weights)
        own = (f"own {number}" for number in itertools.count(1))
        named = [
            (w if isinstance(w, str) else next(own), w) for w in (weights if several else [weights])
        ]
    if not named or not all(_is_weighting(given) for _, given in named):
        raise InputError(f"weights is {weights!r}. {_SHAPE}")
    for name, given in named:
        if isinstance(given, str) and given not in SCHEMES:
            raise unknown("weighting scheme", given, SCHEMES)
        if name == ALL or [other for other, _ in named].count(name) > 1:
            raise InputError(f"The name {name!r} is taken. Give each weighting a name of its own.")
    return {name: given if isinstance(given, str) else dict(given.items()) for name, given in named}


def _is_weighting(given: object) -> bool:
    return isinstance(given, (str, Mapping, pd.Series))
