"""How far apart two sets of reasons are."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from suffice.context.query import deadline_of
from suffice.errors import InputError, option, unknown
from suffice.questions.reasons.answer import Reason
from suffice.questions.reasons.reason_set import ReasonSet, contents
from suffice.runtime.bitsets import BitsetMatrix
from suffice.search.hitting import nearest
from suffice.search.hitting.families import ListedSets, SetFamily

_WAYS = ("min", "hausdorff", "mean")


class _Side(NamedTuple):
    names: tuple[str, ...]
    listed: ListedSets
    whole: SetFamily | None
    """All the reasons; None if only those listed are known."""

    def over(self, names: tuple[str, ...]) -> _Side:
        if names == self.names:
            return self
        position = {name: position for position, name in enumerate(names)}
        labels = np.array([position[name] for name in self.names], dtype=np.int64)
        whole = self.whole and self.whole.relabelled(labels, len(names))
        return _Side(names, self.listed.relabelled(labels, len(names)), whole)


def distance(
    a: Any,
    b: Any,
    how: Literal["min", "hausdorff", "mean"] = "min",
    *,
    time_limit: float | None = 60,
) -> float:
    """How far apart two sets of reasons are, in features that one reason has and another lacks.

    Parameters
    ----------
    a, b
        Each a `ReasonSet`, a `Reason`, or a collection of reasons or of sets of names.
    how
        "min" for the closest pair of a reason from each, "mean" for the mean over all pairs, or
        "hausdorff" for the furthest that any reason is from its nearest in the other set.
    time_limit
        Seconds, or None for no limit.

    Returns
    -------
    float
        A whole number unless `how` is "mean". It is always the distance between the whole sets:
        if one was cut short, the reasons beyond its list count too, or `InputError` is raised.
    """
    way = how.lower() if isinstance(how, str) else how
    if way not in _WAYS:
        raise unknown("distance", how, _WAYS)
    deadline = deadline_of(time_limit)
    first, second = _side(a, "a"), _side(b, "b")
    names = tuple(dict.fromkeys(first.names + second.names))
    first, second = first.over(names), second.over(names)
    if way == "min" and first.listed.sets.overlaps(second.listed.sets):
        return 0
    ours, theirs = _whole(first, "a"), _whole(second, "b")
    if way == "hausdorff":
        listed = _all_listed(ours, "a"), _all_listed(theirs, "b")
        return nearest.hausdorff_distance(*listed, deadline)
    measure = nearest.least_distance if way == "min" else nearest.mean_distance
    return measure(ours, theirs, deadline)


def _side(given: Any, which: str) -> _Side:
    if isinstance(given, ReasonSet):
        side = _of_reason_set(given, which)
    else:
        sets = list(dict.fromkeys(_name_sets(given, which)))
        names = tuple(sorted(frozenset().union(*sets)))
        position = {name: position for position, name in enumerate(names)}
        listed = ListedSets(
            len(names), BitsetMatrix.of([frozenset(position[n] for n in s) for s in sets])
        )
        side = _Side(names, listed, listed)
    if not len(side.listed.sets):
        raise InputError(f"{which} holds no reason, so it has no distance. Pass at least one.")
    return side


def _of_reason_set(reasons: ReasonSet, which: str) -> _Side:
    if not reasons.proved:
        raise InputError(
            f"The reasons in {which} are not proved preferred, so their distance would not be "
            "that of the preferred ones. Raise "
            + option("time_limit")
            + ", or pass list(reasons) to compare these."
        )
    names, sets, whole = contents(reasons)
    listed = ListedSets(len(names), sets)
    if reasons.stopped in (None, "selection"):
        return _Side(names, listed, listed)
    return _Side(names, listed, whole if isinstance(whole, SetFamily) else None)


def _name_sets(given: Any, which: str) -> Iterable[frozenset[str]]:
    several = isinstance(given, Iterable) and not isinstance(given, str)
    for reason in given if several else [given]:
        names = reason.features if isinstance(reason, Reason) else reason
        if isinstance(names, str) or not isinstance(names, Iterable):
            raise InputError(
                f"{which} holds {reason!r}, which is not a reason. Pass a ReasonSet, a Reason, "
                "or a list of sets of names, such as [{'age', 'income'}]."
            )
        yield frozenset(map(str, names))


def _whole(side: _Side, which: str) -> SetFamily:
    if side.whole is None:
        raise InputError(
            f"{which} was cut short, and the distance depends on the reasons that it lacks. List "
            "them with "
            + option("limit", None)
            + " and more time, or pass list(reasons) to compare just these."
        )
    return side.whole


def _all_listed(family: SetFamily, which: str) -> BitsetMatrix:
    if not isinstance(family, ListedSets):
        raise InputError(
            f"{which} was cut short, and the Hausdorff distance needs every reason. List them "
            "with " + option("limit", None) + ", or use how='min' or 'mean', which need no list."
        )
    return family.sets
