"""Codes the user's rows, and makes sure that the model takes a coded row for the same one.

Coding can round a number, change a dtype or respell a missing value. Wherever it does, the class of
the coded row is compared with the model's own `predict` on the row as it was given.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy.sparse import issparse

from suffice.context.constraints import agree, check_occurs
from suffice.context.context import C, Context
from suffice.errors import InputError, listed
from suffice.runtime.arrays import Bools, Floats
from suffice.runtime.scalars import is_missing
from suffice.schema.column import Column, MisfitError
from suffice.schema.containers import ArrayContainer, NarwhalsContainer, PandasContainer, is_table
from suffice.schema.floats import same
from suffice.schema.table import Schema

_PROBES = 256
_ROUNDING = 1e-6
"""A tolerance, relative to a typical prediction: a table's dtypes may change its last bits."""


def locate(context: C, row: Any) -> tuple[C, Floats, Schema]:
    """The context to ask, the coded row, and a schema with the row's values in unread columns.

    The context is a wider one if the row has a value that the data's columns cannot hold.
    """
    cells = context.schema.cells(row)
    context, coded, exact = _code(
        context,
        lambda schema: schema.encode_cells(cells)[None],
        lambda: [[cell] for cell in cells],
    )
    if context.constraints or context.schema.derivation:
        check_occurs(context.constraints, context.schema, coded[0])
    has_dtypes = isinstance(row, np.ndarray) or is_table(row) or issparse(row)
    if context.schema.derivation is not None:
        _check_derived(context, coded, row)
        _refuse_any(_misread_cells(context, coded, exact, cells))
    elif has_dtypes and context.schema.images is None:
        table = row.reshape(1, -1) if isinstance(row, np.ndarray) or issparse(row) else row
        _refuse_any(_misread(context, coded, table))
    else:
        _refuse_any(_misread_cells(context, coded, exact, cells))
    schema = context.schema
    held = {j: schema.columns[j].holding(cells[j]) for j in context.unread}
    return context, coded[0], schema.with_columns(held) if held else schema


def locate_all(context: C, rows: Any) -> tuple[C, Floats]:
    """As `locate`, for a table."""
    located = _code_table(context, rows)
    _refuse_any(_misread(*located, rows))
    return located


def single_rows(context: Context, rows: Any) -> list[dict[str, Any] | InputError]:
    """Each row of a table as `locate` takes it, or the error that says why it would be misread."""
    faults, each = _misread_table(context, rows), _as_dicts(context.schema.select(rows))
    return [faults.get(position) or row for position, row in enumerate(each)]


def plain_rows(
    context: Context, rows: Any, as_stored: bool = True
) -> tuple[Floats, dict[int, dict[str, Any] | InputError]]:
    """A table, coded; and by position, as `single_rows` gives them, the rows of which `locate`
    must see to more than that. Unless `as_stored`, the table's dtypes are not the user's own."""
    schema, frame = context.schema, context.schema.select(rows)
    dtypes = frame.dtypes.tolist()
    alike = list(map(_is_same, dtypes, [column.dtype for column in schema.columns]))
    coded, odd = _code_what_fits(schema, frame, alike)
    if not all(alike[position] for position in schema.narrow):
        exact = _code_what_fits(schema.in_float64, frame, [False] * len(alike))[0]
        rounded = ~same(exact, coded).all(axis=1)
        if rounded.any() and context.form.tells_apart(exact[rounded], coded[rounded]):
            odd |= rounded
    if blanks := list(_table_blanks(schema, frame)) if np.dtype(object) in dtypes else []:
        odd |= np.isnan(coded[:, blanks]).any(axis=1)
    if context.constraints or schema.derivation:
        odd |= ~context.bounded_domain.can_occur(coded)
    try:
        context.check_accepted(coded[~odd])
    except InputError:
        odd[:] = True
    positions = np.flatnonzero(odd).tolist()
    others = dict(zip(positions, _as_dicts(frame[odd]), strict=True)) if positions else {}
    as_the_data = isinstance(rows, pd.DataFrame) and isinstance(schema.container, PandasContainer)
    if not as_stored or (as_the_data and all(alike) and not blanks):
        return coded, {**others}
    return coded, {**others, **_misread_table(context, rows)}


def _code_what_fits(schema: Schema, frame: pd.DataFrame, alike: list[bool]) -> tuple[Floats, Bools]:
    """The coded rows, and which have a value that their column cannot hold. Numbers whose dtype
    is `alike` are their own codes."""
    odd, coded = np.zeros(len(frame), dtype=np.bool_), np.zeros(frame.shape)
    is_code = np.array(list(map(_is_own_code, schema.columns))) & alike
    coded[:, is_code] = (frame if is_code.all() else frame.loc[:, is_code]).to_numpy(np.float64)
    for position in np.flatnonzero(~is_code).tolist():
        column = schema.columns[position]
        values = frame[column.name]
        try:
            coded[:, position] = column.encode(values)
        except (MisfitError, InputError, TypeError):
            fits = np.array([_fits(column, value) for value in values.tolist()])
            coded[fits, position] = column.encode(values[fits])
            odd |= ~fits
    return coded, odd


def _is_own_code(column: Column) -> bool:
    dtype = column.dtype
    return column.kind != "category" and isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _fits(column: Column, value: Any) -> bool:
    with suppress(InputError):
        return column.holds(value)
    return False


def _as_dicts(frame: pd.DataFrame) -> list[dict[str, Any]]:
    names = frame.columns.tolist()
    return [dict(zip(names, row, strict=True)) for row in frame.itertuples(index=False, name=None)]


def _misread_table(context: Context, rows: Any) -> dict[int, InputError]:
    if _differences(context.schema, rows):
        with suppress(InputError):  # The row at fault raises this again when it is asked about.
            return _misread(*_code_table(context, rows), rows)
    return {}


def _refuse_any(faults: dict[int, InputError]) -> None:
    if faults:
        raise next(iter(faults.values()))


def _code_table(context: C, rows: Any) -> tuple[C, Floats]:
    frame = context.schema.select(rows)
    return _code(
        context,
        lambda schema: schema.encode(frame),
        lambda: [frame[name].unique().tolist() for name in frame],
    )[:2]


def _code(
    context: C, encode: Callable[[Schema], Floats], values: Callable[[], list[list[Any]]]
) -> tuple[C, Floats, Floats]:
    """The context to ask, the rows coded for it, and the same rows without rounding."""
    usual, held = context, {}
    try:
        coded = encode(context.schema)
    except MisfitError:
        held = dict(zip(context.schema.names, values(), strict=True))
        context = context.widened(held)
        coded = encode(context.schema)
    exact = encode(context.schema.in_float64) if context.schema.narrow else coded
    if exact is not coded and not np.array_equal(exact, coded, equal_nan=True):
        precise = usual.in_float64  # Widened only now, so that new categories find their twins.
        if precise is not None and held:
            precise = precise.widened(held)
        if precise is not None and precise.form.tells_apart(exact, coded):
            context, coded = precise, exact
    context.check_accepted(coded)
    return context.including(coded), coded, exact


def _check_derived(context: Context, coded: Floats, row: Any) -> None:
    """A row may leave out its derived columns, but those that it has must be up to date."""
    schema = context.schema
    try:
        given = dict(zip(schema.of_model.names, schema.of_model.cells(row), strict=True))
    except InputError:
        return
    stored = schema.of_model.in_float64.encode_cells(list(given.values()))[None]
    ours = schema.model_rows(coded)
    for position, name in enumerate(given):
        if name in schema.formulas and not agree(ours[:, position], stored[:, position])[0]:
            raise InputError(
                f"The row has {name!r} = {given[name]!r}, but {schema.formulas[name]} is "
                f"{float(ours[0, position])!r}. Recompute it, or leave it out of the row."
            )
    if not np.array_equal(ours, stored, equal_nan=True):
        wrong = _differing(context, coded, schema.of_model.in_float64.decode(stored))
        _refuse_any(_faults(wrong, ["its numbers differ from the recomputed ones by rounding"]))


def _misread_cells(
    context: Context, coded: Floats, exact: Floats, cells: Sequence[Any]
) -> dict[int, InputError]:
    """As `_misread`, for a row without dtypes, where only coding can change a value."""
    schema, causes = context.schema, []
    if exact is not coded and not np.array_equal(exact, coded, equal_nan=True):
        schema, causes = schema.in_float64, ["its numbers are more precise than the data's"]
    gaps = {position: cells[position] for position in np.isnan(coded[0]).nonzero()[0].tolist()}
    blanks = _other_blanks(schema, gaps)
    if not causes and not blanks:
        return {}
    table = _respelled(schema, blanks).decode_for_model(exact)
    return _faults(_differing(context, coded, table), causes + _blank_causes(schema, blanks))


def _misread(context: Context, coded: Floats, rows: Any) -> dict[int, InputError]:
    """By position, the rows of a table that the model classifies otherwise once they are coded."""
    schema, causes = context.schema, _differences(context.schema, rows)
    if not causes:
        return {}
    given = schema.decode_for_model(coded) if schema.derivation else _for_the_model(schema, rows)
    wrong = _differing(context, coded, given)
    # A row may keep its class by luck, so other spellings are tried on rows of the data too.
    sample = context.data[:: len(context.data) // _PROBES + 1]
    for position, blank in _table_blanks(schema, schema.select(rows)).items():
        probes = sample.copy()
        probes[:, position] = np.nan
        if _differing(
            context, probes, _respelled(schema, {position: blank}).decode_for_model(probes)
        ).any():
            wrong |= np.isnan(coded[:, position])
    if isinstance(schema.container, ArrayContainer) and schema.container.sparse != issparse(rows):
        other = replace(schema, container=replace(schema.container, sparse=issparse(rows)))
        if _differing(context, sample, other.decode_for_model(sample)).any():
            wrong |= (coded == 0).any(axis=1)
    return _faults(wrong, causes)


def _differences(schema: Schema, rows: Any) -> list[str]:
    """How a table is stored otherwise than the data."""
    container = schema.container
    if isinstance(rows, (list, tuple)) or schema.images:
        return []
    if issparse(rows) != (isinstance(container, ArrayContainer) and container.sparse):
        kinds = ("sparse", "dense") if issparse(rows) else ("dense", "sparse")
        return ["it is {} and the data {}, and an absent entry may count as missing".format(*kinds)]
    if issparse(rows) and not rows.tocsr().data.all():
        return ["it stores zeros, which may differ from absent entries (see eliminate_zeros)"]
    arrays = isinstance(container, ArrayContainer) and isinstance(rows, np.ndarray)
    if arrays and rows.dtype == getattr(container, "dtype", None) != np.dtype(object):
        return []
    frame = schema.select(rows)
    dtypes = zip(schema.columns, frame.dtypes, strict=True)
    cast = [(c, dtype) for c, dtype in dtypes if not c.unread and not _is_same(dtype, c.dtype)]
    causes = _blank_causes(schema, _table_blanks(schema, frame))
    if cast:
        column, dtype = cast[0]
        causes.append(f"column {column.name!r} is {dtype}, where the data has {column.dtype}")
    elif isinstance(container, NarwhalsContainer) and frame.isna().any(axis=None):
        causes.append("it may spell a missing value NaN where the data has null, or the reverse")
    return causes


def _is_same(dtype: Any, other: Any) -> bool:
    """To pandas, categories in another order make the same dtype; to a booster they may not."""
    if dtype is other:
        return True
    if isinstance(dtype, pd.CategoricalDtype) and isinstance(other, pd.CategoricalDtype):
        return dtype.ordered == other.ordered and dtype.categories.equals(other.categories)
    return bool(dtype == other)


def _table_blanks(schema: Schema, frame: pd.DataFrame) -> dict[int, Any]:
    blanks: dict[int, Any] = {}
    for position, dtype in enumerate(frame.dtypes):
        cells = frame.iloc[:, position] if dtype == np.dtype(object) else None
        for blank in () if cells is None else {type(c): c for c in cells[cells.isna()]}.values():
            blanks |= _other_blanks(schema, {position: blank})
    return blanks


def _other_blanks(schema: Schema, gaps: dict[int, Any]) -> dict[int, Any]:
    """The missing values that are spelled otherwise than in the data, where that can matter."""
    if isinstance(schema.container, NarwhalsContainer):
        return {}
    return {
        position: blank
        for position, blank in gaps.items()
        if (column := schema.columns[position]).kind == "category"
        and not isinstance(column.dtype, pd.CategoricalDtype)
        and is_missing(blank)
        and (blank is None) != (column.blank is None)
    }


def _blank_causes(schema: Schema, blanks: dict[int, Any]) -> list[str]:
    return [
        f"column {schema.names[position]!r} spells a missing value {blank!r}, where the data has "
        f"{listed([schema.columns[position].blank])}"
        for position, blank in blanks.items()
    ]


def _respelled(schema: Schema, blanks: dict[int, Any]) -> Schema:
    columns, loose = schema.columns, np.dtype(object)
    return schema.with_columns(
        {j: replace(columns[j], dtype=loose, blank=blank) for j, blank in blanks.items()}
    )


def _for_the_model(schema: Schema, rows: Any) -> Any:
    """A table in its own container and dtypes, with just the model's columns."""
    if not is_table(rows):
        return rows if rows.shape[1] == len(schema.names) else schema.select(rows).to_numpy()
    names = schema.aliases or schema.names
    if not isinstance(rows, pd.DataFrame):
        held = getattr(rows, "column_names", None) or nw.from_native(rows, eager_only=True).columns
        return rows.select(list(names)) if set(names) <= set(held) else rows
    frame = schema.select(rows)
    if isinstance(schema.container, ArrayContainer) and schema.aliases is None:
        return frame.to_numpy()
    labels = {str(label): label for label in rows.columns}
    return frame.set_axis(pd.Index([labels.get(name, name) for name in names]), axis=1)


def _differing(context: Context, coded: Floats, table: Any) -> Bools:
    """Where the model's own class for the table is not that of the coded rows."""
    ours: Any = context.scores(coded) if context.regressor else context.predict(coded)
    call = context.model.scores if context.regressor else context.black_box.call
    try:
        with warnings.catch_warnings(action="ignore"):
            theirs = np.asarray(call(table)).reshape(len(coded))
    except Exception:  # It has no class of its own for a table that it refuses.
        return np.zeros(len(coded), dtype=np.bool_)
    if context.regressor:
        tolerance = _ROUNDING * np.abs(context.model.cuts).max()
        return np.asarray(~np.isclose(ours, theirs, 0, tolerance))
    return np.asarray(context.classes.decode(ours).astype(object) != theirs.astype(object))


def _faults(wrong: Bools, causes: list[str]) -> dict[int, InputError]:
    message = (
        f"The model treats the row as given otherwise than a row of the data: {'; '.join(causes)}. "
        "Store the row as the data is stored, or pass data that is stored like the row."
    )
    return {position: InputError(message) for position in np.flatnonzero(wrong).tolist()}
