"""Real rows spliced together: the redrawn features all come from one background row."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from suffice.distributions.base import Distribution, Interventional, pick
from suffice.distributions.product import Points
from suffice.errors import InputError, listed
from suffice.models.grid import Grid
from suffice.runtime.arrays import Floats
from suffice.runtime.scalars import plain
from suffice.schema.containers import ArrayContainer, is_table, open_table
from suffice.schema.domain import Domain
from suffice.schema.features import Features
from suffice.schema.table import Schema

_MAX_SAVED_CELLS = 20_000


class Marginal(Distribution):
    """Takes the features that are not fixed from one row of a background.

    Parameters
    ----------
    background
        A table, or one row for a baseline explanation. By default, the explainer's data.
    """

    conditions_on_rows = False

    def __init__(self, background: Any = None) -> None:
        self._background: pd.DataFrame | None = None
        self._named = True
        if background is not None:
            frame, container = open_table(_as_table(background), "background")
            if frame.empty:
                raise InputError("The background is empty. Pass at least one row, or None.")
            self._background = frame.copy()
            self._named = not isinstance(container, ArrayContainer)

    def describe(self) -> dict[str, Any]:
        frame = self._background
        if frame is None:
            return {"name": "marginal"}
        described: dict[str, Any] = {"name": "marginal", "size": len(frame)}
        if frame.size <= _MAX_SAVED_CELLS:
            described["columns"] = list(frame.columns) if self._named else None
            described["rows"] = [
                [plain(cell) for cell in row] for row in frame.itertuples(index=False)
            ]
        return described

    def mentioned(self, schema: Schema) -> Mapping[str, Iterable[Any]]:
        if self._background is None:
            return {}
        frame = self._selected(self._background, schema)
        return {name: frame[name].unique().tolist() for name in schema.names}

    def fitted(self, data: Floats, domain: Domain) -> FittedMarginal:
        if self._background is None:
            return FittedMarginal(domain.features, data, data)
        background = domain.schema.encode(self._selected(self._background, domain.schema))
        return FittedMarginal(domain.features, data, background)

    def _selected(self, frame: pd.DataFrame, schema: Schema) -> pd.DataFrame:
        by_name = self._named and not isinstance(schema.container, ArrayContainer)
        absent = [name for name in schema.names if name not in frame]
        if absent and by_name:
            raise InputError(f"The background lacks the columns {listed(absent)}. Add them.")
        if absent and frame.shape[1] != len(schema.names):
            raise InputError(
                f"The background has {frame.shape[1]} columns, but the model takes "
                f"{len(schema.names)}. Give one for each of {listed(schema.names)}."
            )
        return schema.select(frame if self._named else frame.to_numpy())

    def __repr__(self) -> str:
        frame = self._background
        return f"Marginal(background={None if frame is None else f'<{len(frame)} rows>'})"


class FittedMarginal(Interventional):
    background: Floats

    def __init__(self, features: Features, data: Floats, background: Floats) -> None:
        super().__init__(features)
        self.data = data
        self.background = background

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return pick(self.data, count, rng)

    def background_rows(self, count: int, rng: np.random.Generator) -> Floats:
        return pick(self.background, count, rng)

    def support(self, feature: int) -> Floats:
        columns = self.features.columns[feature]
        tables = [self.data] if self.background is self.data else [self.data, self.background]
        return Points(np.vstack([rows[:, columns] for rows in tables])).distinct()[0]

    def in_cells(self, grid: Grid) -> FittedMarginal:
        data = grid.cells(self.data, np.float64)
        same = self.background is self.data
        background = data if same else grid.cells(self.background, np.float64)
        return FittedMarginal(self.features, data, background)


def _as_table(background: Any) -> Any:
    """One row as a table of one row; anything else as it is."""
    if isinstance(background, (pd.Series, Mapping)):
        return pd.DataFrame([dict(background.items())])
    if is_table(background) or not isinstance(background, (list, tuple, np.ndarray)):
        return background
    if len(background) and isinstance(background[0], Mapping):
        return pd.DataFrame(list(background))
    return [list(background)] if len(background) and np.ndim(background[0]) == 0 else background
