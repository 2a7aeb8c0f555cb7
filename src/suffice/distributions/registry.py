"""Finds the distribution that a user names, or that a saved reason describes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from suffice.distributions.base import Distribution
from suffice.distributions.conditional import REVISION, Conditional
from suffice.distributions.empirical import Empirical
from suffice.distributions.independent import Independent, Uniform
from suffice.distributions.marginal import Marginal
from suffice.errors import InputError, UnsupportedError, listed, summary, unknown

_BY_NAME: dict[str, Callable[[], Distribution]] = {
    "independent": Independent,
    "uniform": Uniform,
    "empirical": Empirical,
    "marginal": Marginal,
    "conditional": Conditional,
}


def resolve(distribution: str | Distribution) -> Distribution:
    if isinstance(distribution, Distribution):
        return distribution
    if not isinstance(distribution, str):
        raise InputError(
            f"distribution is a {type(distribution).__name__}. Give one of {listed(_BY_NAME)}, or "
            "an object such as Empirical(bins=4); wrap a function in Sampler(fn)."
        )
    if distribution not in _BY_NAME:
        raise unknown("distribution", distribution, _BY_NAME)
    return _BY_NAME[distribution]()


def rebuild(described: Mapping[str, Any]) -> Distribution:
    """The inverse of `describe`. Raises `UnsupportedError` where too little could be saved."""
    name = described.get("name")
    if name == "sampler":
        raise UnsupportedError("A Sampler's function is not saved. Pass the distribution again.")
    if name == "marginal" and "size" in described and "rows" not in described:
        raise UnsupportedError("The background was too large to save. Pass the distribution again.")
    if name == "conditional" and described.get("revision") != REVISION:
        raise UnsupportedError("Another version of suffice fitted it. Verify with that version.")
    try:
        if name == "conditional":
            return Conditional(states=described["states"], bins=described["bins"])
        if name == "independent":
            stated = described.get("marginals", {})
            return Independent({column: dict(pairs) for column, pairs in stated.items()})
        if name == "empirical":
            return Empirical(described["bins"])
        if name == "marginal" and "rows" in described:
            rows, columns = np.array(described["rows"], dtype=object), described["columns"]
            return Marginal(rows if columns is None else pd.DataFrame(rows, columns=columns))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"The saved distribution is malformed ({summary(error)}). Save the reason again."
        ) from error
    return resolve(str(name))
