"""The user's own conditional sampler."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from suffice.distributions.base import Distribution, FittedDistribution, pick
from suffice.errors import InputError, listed, summary
from suffice.runtime.arrays import Floats
from suffice.schema.column import MisfitError
from suffice.schema.domain import Domain

_CONTRACT = "fn(rows, fixed_columns, rng) must return the rows with the other columns redrawn"


class Sampler(Distribution):
    """Redraws with a function, such as one that wraps a generative model.

    Parameters
    ----------
    fn
        `fn(rows, fixed_columns, rng)` gets rows in the container of the data, a list of column
        names and a NumPy generator. It returns the rows with the other columns redrawn given
        the fixed ones, each row independently of the others.
    """

    def __init__(self, fn: Callable[[Any, list[str], np.random.Generator], Any]) -> None:
        if not callable(fn):
            raise InputError(f"Sampler got {fn!r}, which is not a function: {_CONTRACT}.")
        self._fn = fn

    def describe(self) -> dict[str, Any]:
        return {"name": "sampler", "function": getattr(self._fn, "__name__", "callable")}

    def fitted(self, data: Floats, domain: Domain) -> FittedDistribution:
        return _FittedSampler(self._fn, data, domain)

    def __repr__(self) -> str:
        return f"Sampler({self._fn!r})"


class _FittedSampler(FittedDistribution):
    def __init__(self, fn: Callable[..., Any], data: Floats, domain: Domain) -> None:
        super().__init__(domain.features)
        self._fn, self._data, self._schema = fn, data, domain.schema

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return pick(self._data, count, rng)

    def redraw(self, rows: Floats, kept: Iterable[int], rng: np.random.Generator) -> Floats:
        columns = self.features.columns_of(kept)
        if len(columns) == rows.shape[1]:
            return rows
        names = [self._schema.names[column] for column in columns]
        try:
            table = self._fn(self._schema.decode(rows.copy()), list(names), rng)
        except Exception as error:
            raise InputError(f"The sampler failed ({summary(error)}): {_CONTRACT}.") from error
        redrawn = self._coded(table)
        if len(redrawn) != len(rows):
            raise InputError(
                f"The sampler returned {len(redrawn)} rows for {len(rows)}: {_CONTRACT}."
            )
        same = np.isclose(redrawn[:, columns], rows[:, columns], 1e-6, 0, equal_nan=True)
        changed = [name for name, held in zip(names, same.T, strict=True) if not held.all()]
        if changed:
            raise InputError(
                f"The sampler changed the fixed columns {listed(changed)}: {_CONTRACT}."
            )
        redrawn[:, columns] = rows[:, columns]
        return redrawn

    def _coded(self, table: Any) -> Floats:
        try:
            frame = self._schema.select(table)
        except InputError as error:
            raise InputError(f"The sampler's result cannot be used. {error}") from error
        coded = np.empty(frame.shape)
        for position, column in enumerate(self._schema.columns):
            try:
                coded[:, position] = column.encode(frame[column.name])
            except MisfitError:
                raise InputError(
                    f"The sampler drew a value that column {column.name!r} ({column.kind}) cannot "
                    "hold. List new categories in domain, and make a column float if it can take "
                    "fractions or be missing."
                ) from None
        return coded
