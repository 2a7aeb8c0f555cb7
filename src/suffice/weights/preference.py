"""Turns `prefer` and `cost` into a weight for each unit."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from suffice.context.query import Query
from suffice.engines.workspace import Workspace
from suffice.errors import InputError, unknown
from suffice.results.option_checks import names_of
from suffice.schema.features import Units
from suffice.search.costs import exact_integers, in_order
from suffice.weights.schemes import SCHEMES, Weigher


class Preference(NamedTuple):
    weights: Sequence[int]
    """The preferred reasons are those of greatest total weight."""
    phrase: str
    least: bool = False
    """Whether they are the reasons of least cost, or of fewest features if there are no costs."""


def preference_of(query: Query[Workspace], prefer: Any) -> Preference | None:
    """`cost` alone asks for the cheapest reasons. Beside a preference, it breaks the ties."""
    priced = query.question.cost is not None
    if prefer is None and not priced:
        return None
    savings = exact_integers(-query.costs)
    if prefer is None or (isinstance(prefer, str) and prefer == "smallest"):
        return Preference(savings, "of least cost" if priced else "of least size", least=True)
    weights, phrase, _ = _stated(query, prefer)
    if priced:
        return Preference(in_order(weights, savings), f"{phrase}, then of least cost")
    return Preference(weights, phrase)


def _stated(query: Query[Workspace], prefer: Any) -> Preference:
    units = query.units
    if isinstance(prefer, str):
        if prefer not in SCHEMES:
            raise unknown("preference", prefer, ["smallest", *SCHEMES])
        return Preference(Weigher(query).integers(prefer), f"of greatest {prefer} weight")
    if isinstance(prefer, (Mapping, pd.Series)):
        by_name = {}
        for name, weight in prefer.items():
            if str(name) in by_name:
                raise InputError(f"prefer gives {name!r} two weights. Keep one.")
            by_name[str(name)] = weight
        weights = units.weights(by_name, 0.0, "weight")
        return Preference(exact_integers(weights), "of greatest weight")
    if isinstance(prefer, (list, tuple)):
        return Preference(_tiers(units, prefer), "with the most features from each tier in turn")
    raise InputError(
        f"prefer is a {type(prefer).__name__}. Give a dict of feature to weight, the name of a "
        "weighting scheme, 'smallest', or a list of tiers of features."
    )


def _tiers(units: Units, tiers: Sequence[Any]) -> list[int]:
    """A unit of one tier outweighs all those of the later tiers together."""
    weights, ranked = [0] * len(units), frozenset[int]()
    for tier in reversed(tiers):
        members = units.indices(names_of(tier, "A tier of prefer"))
        if members & ranked:
            twice = units.named(members & ranked)[0]
            raise InputError(f"{twice!r} is in two tiers of prefer. Keep it in one.")
        weights = in_order([unit in members for unit in range(len(units))], weights)
        ranked |= members
    return weights
