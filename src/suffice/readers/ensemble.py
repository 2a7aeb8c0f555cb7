"""What readers are given, what those of tree models give back, and the helpers that they share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from suffice.errors import InputError, listed
from suffice.models.splits import NO_SET, Splits
from suffice.models.vote import Vote
from suffice.readers.transforms import ColumnTransform, Trials, is_number
from suffice.runtime.arrays import Floats, Ints
from suffice.schema.containers import is_table
from suffice.schema.floats import float32_cut
from suffice.schema.valueset import ValueSet

MAX_NODES = 50_000_000
MAX_VALUES = 500_000_000
"""The limit on the nodes times the scores that each holds."""

Link: TypeAlias = Callable[[Floats], NDArray[Any]]
"""From a binary model's scores to what one of its methods returns, in its own arithmetic."""


class Inputs(NamedTuple):
    """What reaches an estimator."""

    transforms: Sequence[ColumnTransform]
    sample: Any
    """A few rows, in the container in which they arrive."""
    data: Floats
    """The user's coded rows, before any pipeline."""
    levels_settled: bool = False
    """Whether the domain is that of a saved reason, and so may lack levels that the model knows."""
    trials: Trials | None = None
    target: int | None = None
    """Which one is to be read, if the model predicts several."""


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Trees whose `splits.column` numbers the `transforms`, not yet the user's columns."""

    splits: Splits
    vote: Vote
    transforms: Sequence[ColumnTransform]
    links: Mapping[str, Link] = field(default_factory=dict)
    """For a model with one score, by the name of the method."""
    averages: bool = False
    """Whether its probabilities are its scores over the vote's divisor."""
    partial: bool = False
    gapless: frozenset[int] = frozenset()
    """These two are as for a `Form`."""
    scale: float = 1.0
    bias: float = 0.0
    """Its link takes `scale * score + bias`. Of several scores, each is first divided."""


@dataclass(frozen=True)
class Quotient:
    """The link of a regressor that predicts its score over `divisor`, so that a committee can
    average it."""

    divisor: float = 1.0

    def __call__(self, scores: Floats) -> Floats:
        return scores / self.divisor


def check_size(nodes: int, width: int = 1) -> None:
    for count, limit, what in ((nodes, MAX_NODES, "nodes"), (nodes * width, MAX_VALUES, "values")):
        if count > limit:
            raise InputError(
                f"The model's trees hold {count:,} {what}, over the limit of {limit:,}. Explain a "
                "smaller model, or pass its predict method to treat it as a black box."
            )


def of_target(splits: Splits, vote: Vote, target: int) -> tuple[Splits, Vote]:
    """The trees that add to one of several scores, with that score alone."""
    width = vote.values.shape[1]
    roots = splits.roots if width > 1 else splits.roots[vote.first_score == target]
    splits, kept = replace(splits, roots=roots).reachable()
    values, first_score = vote.values[kept, target % width, None], np.zeros(len(roots), np.int64)
    return splits, vote._replace(values=values, first_score=first_score, base=vote.base[[target]])


def with_complement(second: NDArray[Any]) -> NDArray[Any]:
    """The probabilities of both classes, from those of the second."""
    return np.column_stack([1 - second, second])


def float32_below(thresholds: Any) -> Floats:
    """For each `t`, the float64 `c` such that `float32(x) < float32(t)` exactly when `x <= c`."""
    with np.errstate(over="ignore"):
        return float32_cut(np.nextafter(np.asarray(thresholds, np.float32), np.float32(-np.inf)))


def is_categorical(transform: ColumnTransform) -> bool:
    """Whether the input arrives as a pandas categorical."""
    return transform.levels is not None and isinstance(transform.dtype, pd.CategoricalDtype)


def is_arrow(table: Any) -> bool:
    """Whether it is a table of polars or Arrow, whose missing categories are None."""
    return is_table(table) and not isinstance(table, pd.DataFrame)


class SetSplits:
    """Collects the set tests of a model, keeping one copy of each."""

    def __init__(self, n_nodes: int) -> None:
        self.index: Ints = np.full(n_nodes, NO_SET)
        self._numbers: dict[ValueSet, int] = {}

    def send_left(self, nodes: int | Ints, values: ValueSet) -> None:
        """Of `values`, only the present ones count."""
        self.index[nodes] = self._numbers.setdefault(values, len(self._numbers))

    @property
    def sets(self) -> list[ValueSet]:
        return list(self._numbers)


def set_bits(words: Any) -> list[int]:
    """The members of a bitset made of 32-bit words."""
    octets = np.asarray(words, dtype="<u4").view(np.uint8)
    return np.flatnonzero(np.unpackbits(octets, bitorder="little")).tolist()


def call_with_names(
    call: Callable[[Any], Any], levels: Mapping[str | int, Collection[Any]], table: Any
) -> Any:
    """Calls the model, unless a column has numbers where it knows text, or text for numbers.

    Columns reach a booster as categoricals, so it would take each such value for an unseen one.
    """
    if levels and isinstance(table, pd.DataFrame):
        for position, (name, dtype) in enumerate(table.dtypes.items()):
            known = levels.get(position)
            if known and isinstance(dtype, pd.CategoricalDtype):
                unseen = set(dtype.categories.tolist()).difference(known)
                kinds = set(map(is_number, known)) if unseen else set()
                mismatched = [level for level in unseen if is_number(level) not in kinds]
                if mismatched:
                    raise _misnamed(str(name), mismatched, known)
    return call(table)


def refuse_codes(transform: ColumnTransform, known: Collection[Any], data: Floats) -> None:
    """For names that are numbers too: refuse data that holds none of them, but only positions."""
    found = transform.apply(np.unique(data[:, transform.column]))
    held = {(transform.levels or ())[int(code)] for code in found[~np.isnan(found)]}
    if held and held.isdisjoint(known) and held <= set(range(len(known))):
        raise _misnamed(transform.source.name, held, known)


def _misnamed(column: str, held: Collection[Any], known: Collection[Any]) -> InputError:
    return InputError(
        f"Column {column!r} holds {listed(sorted(held, key=str))}, but the model knows its "
        f"categories as {listed(known)}. Give them as in training, not by other names or codes."
    )
