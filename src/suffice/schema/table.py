"""The columns of the user's table, and the way between their rows and coded rows."""

from __future__ import annotations

import math
import numbers
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from suffice.errors import InputError, listed, unknown
from suffice.runtime.arrays import Floats, Ints
from suffice.runtime.scalars import is_missing
from suffice.schema import dates
from suffice.schema.column import Column
from suffice.schema.containers import (
    ArrayContainer,
    Container,
    NarwhalsContainer,
    as_pixels,
    check_distinct,
    is_table,
    open_table,
)
from suffice.schema.derivation import Derivation
from suffice.schema.images import Images

MAX_COLUMNS = 100_000


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    container: Container
    data_names: tuple[str, ...]
    """Every column of the data, the ignored ones too: a row given by position may have them."""
    aliases: tuple[str, ...] | None = None
    """If the data is an array, the names by which the model knows its columns."""
    derivation: Derivation | None = None
    """The inputs of the model that are not among `columns`, since they follow from those."""
    typed: bool = False
    """Whether the columns' types bear on their codes (`Column.typed`) or on arithmetic."""
    images: Images | None = None
    """If each row is an image, whose values are the columns."""
    model_takes: Literal["rows", "arrays", "tensors"] = "rows"
    """Whether the model is handed such images flat, or in their own shape."""

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def position(self, name: object) -> int:
        if str(name) in self.formulas:
            raise InputError(
                f"Column {name!r} is derived, as {self.formulas[str(name)]}. Name its sources "
                "instead, or limit it with a constraint."
            )
        if str(name) not in self._positions:
            raise unknown("column", name, self.names)
        return self._positions[str(name)]

    def cells(self, row: Any) -> list[Any]:
        """The values of a Series, dict, one-row table or sequence, in column order."""
        if isinstance(row, pd.Series):
            return self._by_label(row.index.tolist(), row.tolist())
        if hasattr(row, "_asdict"):  # A named tuple, as `itertuples` gives.
            row = row._asdict()
        if isinstance(row, Mapping):
            return self._by_name(list(row), list(row.values()))
        if self.images is not None and not is_table(row):
            row = self._flat(self.images, row)
            row = row[0] if len(row) == 1 else row
        nested = isinstance(row, (list, tuple)) and row and pd.api.types.is_list_like(row[0])
        if isinstance(row, (list, tuple)) and not nested:
            return self._by_position(row)
        if isinstance(row, np.ndarray) and row.ndim == 1:
            return self._by_position(row.tolist())
        if not nested and not is_table(row) and not issparse(row) and np.ndim(row) != 2:
            if np.ndim(row) != 1:
                raise InputError(
                    f"{row!r} is not a row. Pass a Series, a dict, a one-row table or a sequence "
                    "of values, such as data.iloc[0]."
                )
            return self._by_position(list(row.tolist() if hasattr(row, "tolist") else row))
        table = self.select(row)
        if len(table) != 1:
            raise InputError(
                f"Expected one row, but got {len(table)}. Pass one, or use batch() for many."
            )
        return [values.tolist()[0] for _, values in table.items()]

    def select(self, rows: Any) -> pd.DataFrame:
        """The model's columns of any table, in order."""
        if isinstance(rows, pd.DataFrame) and tuple(rows.columns.tolist()) == self.names == (
            self.aliases or self.names
        ):
            return rows.copy(deep=False)
        if isinstance(rows, list) and rows and isinstance(rows[0], (Mapping, pd.Series)):
            rows = pd.DataFrame(rows)
        if self.images is not None and not is_table(rows):
            return pd.DataFrame(self._flat(self.images, rows), columns=self.names)
        frame, container = open_table(rows, "table of rows", repeats=True)
        labels = list(frame.columns)
        unlabelled = isinstance(container, ArrayContainer)
        taken = self._by_position(labels) if unlabelled else self._by_label(labels, labels)
        return frame[taken].set_axis(list(self.names), axis=1)

    def encode_cells(self, cells: Sequence[Any]) -> Floats:
        if (column := self._uniform) and set(map(type, cells)) == {int if column.whole else float}:
            if not column.whole:
                with np.errstate(over="ignore"):
                    return np.array(cells, column.storage).astype(np.float64, copy=False)
            if column.holds(min(cells)) and column.holds(max(cells)):
                return np.array(cells, np.float64)
        triples = zip(self.columns, self._doubles, cells, strict=True)
        return np.array(
            [x if double and type(x) is float else c.code(x) for c, double, x in triples]
        )

    def encode(self, frame: pd.DataFrame) -> Floats:
        """A table from `select`, coded."""
        alike = self._uniform and set(frame.dtypes) == {self._uniform.dtype}
        if alike and tuple(frame.columns.tolist()) == self.names:
            return np.array(frame, np.float64, order="C")
        coded = np.empty((len(frame), len(self.columns)))
        for position, column in enumerate(self.columns):
            coded[:, position] = column.encode(frame[column.name])
        return coded

    def decode(self, rows: Floats) -> Any:
        """Coded rows in the container and dtypes of the user's data, derived columns and all."""
        if self.derivation is not None:
            return self.whole.decode(self.extended(rows)[:, self._whole_positions])
        table = self._table(rows)
        return table if self.images is None else table.reshape(len(rows), *self.images.shape)

    def decode_for_model(self, rows: Floats) -> Any:
        """As `decode`, without the sources that the model does not take."""
        if self.model_takes == "rows":
            return self.of_model._table(self.model_rows(rows))
        images = self.decode(rows)
        return images if self.model_takes == "arrays" else sys.modules["torch"].from_numpy(images)

    def extended(self, rows: Floats) -> Floats:
        """Coded rows, followed by their derived values."""
        return rows if self.derivation is None else self.derivation.extended(rows)[0]

    def model_rows(self, rows: Floats) -> Floats:
        """Coded rows as rows of `of_model`."""
        if self.derivation is None:
            return rows
        return np.ascontiguousarray(self.extended(rows)[:, self.derivation.inputs])

    @cached_property
    def extended_columns(self) -> tuple[Column, ...]:
        derived = () if self.derivation is None else self.derivation.derived
        return (*self.columns, *(each.column for each in derived))

    @cached_property
    def formulas(self) -> dict[str, str]:
        """The text of each derived column."""
        derived = () if self.derivation is None else self.derivation.derived
        return {each.column.name: each.text for each in derived}

    @cached_property
    def of_model(self) -> Schema:
        """The columns that the model takes, as if none were derived."""
        return self if self.derivation is None else self._plain_on(self.derivation.inputs)

    @cached_property
    def whole(self) -> Schema:
        """The columns of `decode`: the model's, and then the other sources."""
        return self if self.derivation is None else self._plain_on(self._whole_positions)

    def plain(self, row: Floats) -> dict[str, Any]:
        """A coded row as plain Python values by column name."""
        codes = row.tolist()
        if self._uniform and not math.isnan(sum(codes)):
            values = map(int, codes) if self._uniform.whole else codes
            return dict(zip(self.names, values, strict=True))
        return {c.name: c.value(code) for c, code in zip(self.columns, codes, strict=True)}

    def spelled(self, plain: Mapping[str, Any]) -> dict[str, Any]:
        """A row from `plain`, with its missing values spelled as in the data."""
        gaps = [name for name, cell in plain.items() if cell is None and name in self._positions]
        return {**plain, **{name: self.columns[self._positions[name]].blank for name in gaps}}

    def with_columns(self, changed: Mapping[int, Column]) -> Schema:
        return replace(self, columns=tuple(changed.get(j, c) for j, c in enumerate(self.columns)))

    @cached_property
    def narrow(self) -> list[int]:
        """The columns whose numbers are rounded when they are coded."""
        return [position for position, column in enumerate(self.columns) if column.is_narrow]

    @cached_property
    def in_float64(self) -> Schema:
        """This schema without narrow columns."""
        double = np.dtype(np.float64)
        wide = self.with_columns({j: replace(self.columns[j], dtype=double) for j in self.narrow})
        if self.derivation is not None:
            derivation = self.derivation.on(wide.extended_columns, self.typed)
            wide = replace(wide, derivation=derivation)
        if isinstance(self.container, ArrayContainer) and self.container.dtype.kind == "f":
            return replace(wide, container=replace(self.container, dtype=double))
        if isinstance(self.container, NarwhalsContainer):
            names = {self.names[j] for j in self.narrow}
            dtypes = {name: d for name, d in self.container.dtypes.items() if name not in names}
            return replace(wide, container=replace(self.container, dtypes=dtypes))
        return wide

    def widened(self, values: Mapping[str, Iterable[Any]], by_model: bool = False) -> Schema:
        """A schema whose columns also hold these values. See `recoded`."""
        columns = tuple(c.widened(values.get(c.name, ()), by_model) for c in self.columns)
        return replace(self, columns=columns)

    def recoded(self, rows: Floats, earlier: Schema) -> Floats:
        """Rows of the schema from which this one was widened. Only dates, kept in order, move."""
        for position, (new, old) in enumerate(zip(self.columns, earlier.columns, strict=True)):
            if new.dated and new is not old:
                codes, rows = np.array([*map(new.code, old.levels), np.nan]), rows.copy()
                rows[:, position] = codes[np.nan_to_num(rows[:, position], nan=-1).astype(int)]
        return rows

    def stated(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Ranges and lists of values by column, as the columns spell them."""
        return {n: _stated(self.columns[self.position(n)], x) for n, x in given.items()}

    def lacking(self, stated: Mapping[str, Any]) -> dict[str, list[Any]]:
        """By column, what it must be widened to hold for those ranges and lists."""
        return {n: _lacking(self.columns[self.position(n)], x) for n, x in stated.items()}

    @cached_property
    def _whole_positions(self) -> list[int]:
        inputs = () if self.derivation is None else self.derivation.inputs
        return list(dict.fromkeys([*inputs, *range(len(self.extended_columns))]))

    def _plain_on(self, positions: Sequence[int]) -> Schema:
        columns = tuple(self.extended_columns[position] for position in positions)
        return replace(self, columns=columns, derivation=None)

    @cached_property
    def plain_numbers(self) -> list[Ints]:
        """The positions of the columns that hold NumPy's floats or integers, by their dtype."""
        positions: dict[Any, list[int]] = {}
        for position, column in enumerate(self.columns):
            is_plain = type(column) is Column and isinstance(column.dtype, np.dtype)
            if is_plain and column.dtype.kind in "iuf" and column.kind != "category":
                positions.setdefault(column.dtype, []).append(position)
        return list(map(np.array, positions.values()))

    @cached_property
    def _uniform(self) -> Column | None:
        """Any column, if all hold numbers of one dtype: whole rows are then coded at once."""
        alike = [len(each) for each in self.plain_numbers] == [len(self.columns)]
        return self.columns[0] if alike else None

    @cached_property
    def _doubles(self) -> list[bool]:
        """The columns in which any float is its own code."""
        return [type(c) is Column and not c.whole and c.dtype == np.float64 for c in self.columns]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    def _table(self, rows: Floats) -> Any:
        container = self.container
        if isinstance(container, ArrayContainer) and container.dtype.kind == "f":
            return container.stored(rows.astype(container.dtype))
        if isinstance(container, ArrayContainer) and self._uniform and container.dtype.kind in "iu":
            return container.stored(rows.astype(self._uniform.dtype))
        return container.build({c.name: c.decode(rows[:, j]) for j, c in enumerate(self.columns)})

    def _flat(self, images: Images, given: Any) -> np.ndarray[Any, Any]:
        """One image or several, as rows. An axis of length 1 may be added or left out."""
        pixels = as_pixels(given)
        own, shape = ([n for n in each if n != 1] for each in (images.shape, pixels.shape))
        if own not in (shape, shape[1:]) and pixels.shape[1:] != (images.size,):
            raise InputError(
                f"Got the shape {pixels.shape}, but each of the explainer's images has the shape "
                f"{images.shape}. Pass the like, such as images[0]."
            )
        if not np.isfinite(pixels).all():
            raise InputError("The image has missing or infinite values. Fill them in.")
        if self.columns[0].whole and (pixels != pixels.astype(self.columns[0].dtype)).any():
            raise InputError(
                f"The explainer's images are {self.columns[0].dtype}, which cannot hold the values "
                "of this one. Scale them all alike."
            )
        return pixels.reshape(-1, images.size)

    def _by_label(self, labels: list[Any], values: list[Any]) -> list[Any]:
        """By name or, if the data is an array and the labels name no columns, by position."""
        if isinstance(self.container, ArrayContainer) and self.names[0] not in labels:
            texts = list(map(str, labels))
            if self.aliases is None or texts == list(map(str, range(len(labels)))):
                return self._by_position(values)
        return self._by_name(labels, values)

    def _by_name(self, labels: list[Any], values: list[Any]) -> list[Any]:
        if self.aliases is None and tuple(labels) == self.names:
            return values
        cells = dict(zip(map(str, labels), values, strict=True))
        names = self.names if self.aliases is None or self.names[0] in cells else self._aliased
        if len(cells) < len(labels):
            check_distinct(filter(set(names).__contains__, map(str, labels)), "The row")
        try:
            return [cells[name] for name in names]
        except KeyError:
            absent = [name for name in names if name not in cells]
            raise InputError(
                f"The row lacks the columns {listed(absent)}. Give a value for each of the "
                "model's columns, None where it is missing."
            ) from None

    @cached_property
    def _aliased(self) -> tuple[str, ...]:
        aliases = dict(zip(self.data_names, self.aliases or (), strict=False))
        return tuple(aliases[name] for name in self.names)

    def _by_position(self, values: Sequence[Any]) -> list[Any]:
        if len(values) == len(self.data_names) and self.data_names != self.names:
            return self._by_name(list(self.data_names), list(values))
        if len(values) != len(self.columns):
            raise InputError(
                f"The row has {len(values)} values, but the model takes {len(self.columns)}. "
                f"Give one for each of {listed(self.names)}."
            )
        return list(values)


def _stated(column: Column, given: Any) -> Any:
    """A list of values, or `(low, high)`. Two values that have no order are a list."""
    if not isinstance(given, tuple):
        return list(map(column.level, given))
    in_order = column.kind == "category" and column.ordered
    if not in_order and not all(isinstance(end, numbers.Real) for end in given):
        return list(given)
    return tuple(
        far if is_missing(end) or end == far else column.level(end)
        for end, far in zip(given, (-math.inf, math.inf), strict=True)
    )


def _lacking(column: Column, stated: Any) -> list[Any]:
    """The listed values that it cannot hold; for a range of dates, the furthest steps."""
    if not isinstance(stated, tuple):
        return [value for value in stated if not column.holds(value)]
    if not column.dated or column.step == dates.KNOWN:
        return []
    ends = [end for end in stated if end not in (-math.inf, math.inf)]
    if all(column.levels[0] <= end <= column.levels[-1] for end in ends):
        return []
    levels, step = dates.calendar(column.levels, ends)
    if step == dates.KNOWN:
        raise InputError(
            f"The range of column {column.name!r} has over {dates.MAX_STEPS:,} steps. Narrow "
            "it, or leave an end open to stop where the data does."
        )
    return _lacking(column, [levels[0], levels[-1]])
