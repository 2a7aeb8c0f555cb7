"""Checks what an explainer is given, and makes a `Context` of it."""

import shlex
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from scipy.sparse import issparse

from suffice.context.constraints import (
    against_overflow,
    constraints_of,
    deriving,
    formulas_of,
    warn_of_violations,
)
from suffice.context.context import C, Context
from suffice.context.images import are_images, open_images
from suffice.context.rows import locate_all
from suffice.context.scores import at_quantiles, calling
from suffice.context.titles import with_titles
from suffice.distributions.base import Distribution
from suffice.distributions.registry import resolve
from suffice.errors import InputError, Message, listed, option, warn
from suffice.models.form import BlackBox, Classes, ScoresError
from suffice.readers.interface import Interface, is_a, package_of
from suffice.readers.nesting import dropped_columns, refuse_text, unbanded, unwrap
from suffice.readers.registry import interface_of, read_form
from suffice.readers.scikit import estimators
from suffice.results.option_checks import mapping, stated_values, whole_number
from suffice.runtime.arrays import Floats
from suffice.schema.column import Column
from suffice.schema.containers import (
    ArrayContainer,
    Container,
    PandasContainer,
    check_distinct,
    native_type,
    open_table,
)
from suffice.schema.dummies import dummy_groups
from suffice.schema.expressions import Expression
from suffice.schema.features import Features
from suffice.schema.table import MAX_COLUMNS, Schema

_DATES_TRIED = 64
_OFFSET = (
    "The model was fitted with an offset or an exposure, which its predict leaves out. State the "
    "column that holds the exposure, "
) + Message(
    'as in suffice.Product([model, "exposure"]), or ask about one unit of it, with '
    "suffice.Product([model, 1]).",
    'in a settings file: under [model], product = ["model.pkl"] and exposure = "years". For one '
    'unit of it, write product = ["model.pkl", 1].',
)


class EarlierReading(NamedTuple):
    """How the model of a saved reason was read, where that may differ from how it is read today."""

    opaque: bool = False
    """It was taken as a black box."""
    codes_all: bool = False
    """No column was taken for unread."""
    levels: Mapping[str, Collection[Any]] | None = None
    """For these columns, the only levels of the model that were found."""
    untyped: bool = False
    """Dates and ordered Arrow columns were plain categories, and all arithmetic float64."""
    foreign: bool = False
    """It was a black box of a release that knew the columns and classes of fewer libraries."""


def open_context(
    kind: type[C],
    model: Any,
    data: Any,
    distribution: str | Distribution,
    domain: Any,
    groups: Mapping[Any, Any] | None,
    random_state: int,
    n_threads: int | None,
    earlier: EarlierReading | None = None,
    *,
    patch: int = 1,
    constraints: Iterable[str] | None = None,
    derived: Mapping[Any, str] | None = None,
    feature_titles: Mapping[Any, str] | None = None,
    class_titles: Mapping[Any, str] | None = None,
) -> C:
    random_state = whole_number(option("random_state"), random_state, least=0)
    n_threads = joblib.cpu_count() if n_threads is None else n_threads
    threads = whole_number(option("n_threads"), n_threads, least=1)
    interface, drawing = interface_of(model), resolve(distribution)
    refuse_text(model)
    if earlier is None and interface.offset:
        raise InputError(_OFFSET)
    if earlier is not None and earlier.foreign:
        interface = _as_foreign(model, interface)
    opaque, codes_all, levels, untyped, _ = earlier or EarlierReading()
    if are_images(data):
        for_tables = {"groups": groups, "constraints": constraints, "derived": derived}
        frame, schema = open_images(data, interface, patch, domain, for_tables)
        domain = None  # The schema holds it.
    elif patch != 1:
        raise InputError(
            option("patch") + " is for images, and the data is a table. Pass an array of the "
            "shape (images, height, width), with any channels before or after those two."
        )
    else:
        frame, schema = _open_data(data, interface, formulas_of(derived), constraints, untyped)
    stated, members = stated_values(domain, "domain"), _groups(groups)
    categories = {column.name for column in schema.columns if column.kind == "category"}
    known = {
        n: v for n, v in _known_levels(interface, schema.of_model.names).items() if n in categories
    }
    if levels is not None:
        known = {n: [x for x in v if n not in levels or x in levels[n]] for n, v in known.items()}
    schema = schema.widened(known, by_model=True)
    unfilled, schema = schema, _on_calendars(schema, frame, interface, known)
    stated = schema.stated(stated)
    for values in (schema.lacking(stated), drawing.mentioned(schema)):
        schema = schema.widened({schema.names[schema.position(n)]: v for n, v in values.items()})
    coded = schema.encode(frame)
    images = schema.images
    features = Features.having(images.patches) if images else Features.of(schema, members)
    limits = constraints_of(constraints, schema)
    limits = limits if earlier else against_overflow(limits, schema, coded)  # Answers list them.
    black_box = BlackBox(interface.call, schema, Classes(interface.classes))
    if interface.regressor:
        model = at_quantiles(model, schema, coded)
        black_box = calling(black_box, model)
    settled = levels is not None
    form = black_box if opaque else read_form(model, black_box, coded, threads, settled, stated)
    if isinstance(form, BlackBox):
        black_box = form  # It knows why the model was not read.
    context = kind(
        model,
        black_box,
        form,
        coded,
        features,
        members,
        stated,
        drawing,
        random_state,
        threads,
        levels_settled=settled,
        regressor=interface.regressor,
        constraints=limits,
        others=_others(frame, schema),
    )
    context = _as_regressor_if_scores(context, frame)
    context = _kept_enumerable(context, frame, unfilled)
    if not codes_all and not drawing.conditions_on_rows:
        named = {*known, *stated, *(name for names in members.values() for name in names)}
        named |= {schema.extended_columns[j].name for c in limits for j in c.predicate.columns}
        context = _without_unread(context, named)
    if issparse(data):
        locate_all(context, data)  # Its stored zeros may mean what absent entries do not.
    # Worked out now, so that a predict that fails or a domain that it refuses is reported at once.
    _ = context.predictions
    if stated:
        context.check_accepted(_corners(context))
    return with_titles(context, feature_titles, class_titles)


def _as_foreign(model: Any, interface: Interface) -> Interface:
    """As releases up to 0.2 knew these models: by scikit-learn's conventions alone."""
    bare = unbanded(model)
    if package_of(type(bare)) in ("flaml", "mlflow"):
        plain = estimators.interface_of(bare)
        if bare is model:
            return plain
        return replace(interface, names=plain.names, width=plain.width, levels={})
    learnt = is_a(unwrap(model).core, "ClusterMixin", "OneClassSVM", "SGDOneClassSVM")
    return replace(interface, classes=()) if learnt else interface


def warn_of_data(context: Context) -> None:
    """Warns of violated constraints and ungrouped dummies, which would make answers mislead."""
    warn_of_violations(context.constraints, context.schema, context.data)
    taken = {name for names in context.groups.values() for name in names}
    groups = dummy_groups(context.schema, context.data, taken)
    if groups:
        flags = [x for name in groups for x in ("--groups", f"{name}={','.join(groups[name])}")]
        warn(
            f"The columns of {listed(groups)} look like the dummies of one category each, so "
            "reasons name each by itself, and speak also of rows with several on. Pass "
            + Message(f"groups={groups!r}", shlex.join(flags))
            + "."
        )


def _others(frame: pd.DataFrame, schema: Schema) -> "dict[str, pd.Series[Any]]":
    taken = frame.columns.isin([*schema.names, *schema.formulas])
    spare = frame.loc[:, ~taken & ~frame.columns.duplicated(keep=False)]
    is_id = frame.index.name is not None and str(frame.index.name) not in frame.columns
    return {str(name): cells for name, cells in spare.reset_index(drop=not is_id).items()}


def _on_calendars(
    schema: Schema, frame: pd.DataFrame, interface: Interface, known: Collection[str]
) -> Schema:
    """Fills in the dates between the data's, unless the model takes only those that it knows."""
    for position, column in enumerate(schema.columns):
        if column.dated and column.name not in known:
            filled = schema.with_columns({position: (whole := column.on_calendar())})
            new = np.setdiff1d(range(len(whole.levels)), list(map(whole.code, column.levels)))
            tried = new[:: len(new) // _DATES_TRIED + 1]
            real = filled.encode(frame[:_DATES_TRIED])
            rows = real.take(np.arange(len(tried)), axis=0, mode="wrap")
            rows[:, position] = tried
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                for each in (real, rows) if len(rows) else ():  # Made-up rows never come first.
                    interface.call(filled.decode_for_model(each))
                schema = filled
    return schema


def _kept_enumerable(context: C, frame: pd.DataFrame, unfilled: Schema) -> C:
    """A black box keeps to the data's own dates if only that lets all its rows be tried."""
    named = {*context.stated_domain, *context.distribution.mentioned(context.schema)}
    own = {j: c for j, c in enumerate(unfilled.columns) if c.dated and c.name not in named}
    if not own or not context.form.opaque or context.domain.enumerable:
        return context
    schema = context.schema.with_columns(own)
    black_box = replace(context.black_box, schema=schema)
    limits = constraints_of([each.text for each in context.constraints], schema)
    data = schema.encode(frame)
    fewer = replace(context, black_box=black_box, form=black_box, data=data, constraints=limits)
    return fewer if fewer.domain.enumerable else context


def _as_regressor_if_scores(context: C, frame: pd.DataFrame) -> C:
    """Any model is a regressor if its numbers cannot be labels."""
    try:
        _check_missing_spellings(frame, context.black_box, context.data)
        context.check_steady()
    except ScoresError:
        if context.regressor:
            raise
        return _as_regressor_if_scores(context.by_numbers(), frame)
    return context


def _without_unread(context: C, named: Collection[str]) -> C:
    """Gives a single code to each category that the model neither knows nor depends on."""
    schema = context.schema
    dropped = () if schema.derivation else dropped_columns(context.model)
    unread = {
        j: (column, context.data[:, j].copy())
        for j, column in enumerate(schema.columns)
        if column.levels and column.name not in named and j not in context.form.accepted
        if j in dropped or not context.form.tested[j]
    }
    if not unread:
        return context
    schema = schema.with_columns({j: c.holding(c.levels[0]) for j, (c, _) in unread.items()})
    data = context.data.copy()
    data[:, list(unread)] = 0
    black_box = replace(context.black_box, schema=schema)
    form = black_box if context.form.opaque else context.form
    return replace(context, black_box=black_box, form=form, data=data, unread=unread)


def _check_missing_spellings(frame: pd.DataFrame, black_box: BlackBox, coded: Floats) -> None:
    """None and NaN are one missing value here, which is sound unless the model tells them apart."""
    schema = black_box.schema
    for position, column in enumerate(schema.columns):
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            continue
        cells = frame[column.name]
        blanks = {type(c): c for c in cells[cells.isna()]} if cells.dtype == object else {}
        if len(blanks) < 2:
            continue
        rows, outcomes = coded[np.isnan(coded[:, position])], set()
        for blank in blanks.values():
            respelled = schema.with_columns({position: replace(column, blank=blank)})
            outcomes.add(replace(black_box, schema=respelled).predict(rows).tobytes())
        if len(outcomes) > 1:
            raise InputError(
                f"Column {column.name!r} spells missing values as {listed(blanks.values())}, "
                "and the model tells them apart. Spell them one way, as in training."
            )


def _corners(context: Context) -> Floats:
    """The first row of the data, with each end of each stated column's values in turn."""
    rows = []
    for position in map(context.schema.position, context.stated_domain):
        values = context.domain.box[position]
        for end in (*np.unique(values.spans), *[np.nan] * values.missing):
            rows.append(context.data[0].copy())
            rows[-1][position] = end
    return np.array(rows)


def _open_data(
    data: Any,
    interface: Interface,
    formulas: Mapping[str, Expression],
    constraints: Iterable[str] | None,
    untyped: bool,
) -> tuple[pd.DataFrame, Schema]:
    frame, container = open_table(data, repeats=True)
    if frame.empty:
        raise InputError(
            f"The data is empty ({len(frame)} rows, {frame.shape[1]} columns). "
            "Pass rows like those the model decides on, such as its training data."
        )
    names = list(frame.columns)
    wanted = _wanted(interface, container, [*names, *formulas])
    if wanted is not None:
        absent = [name for name in wanted if name not in frame and name not in formulas]
        if absent:
            raise InputError(
                f"The data lacks the model's columns {listed(absent)}. It has {listed(names)}. "
                "Add or rename them."
            )
        names = list(wanted)
    if interface.width not in (None, len(names)):
        raise InputError(
            f"The model takes {interface.width} columns, but the data has {len(names)}, and they "
            "cannot be matched by name. Pass exactly the model's columns, in order."
        )
    if len(names) > MAX_COLUMNS:
        raise InputError(
            f"The data has {len(names):,} columns, over the limit of {MAX_COLUMNS:,}. "
            "Explain a model on fewer columns."
        )
    sources = [name for each in formulas.values() for name in each.names if name in frame]
    check_distinct(filter({*names, *sources, *formulas}.__contains__, frame.columns), "The data")
    if interface.wants_categoricals and isinstance(container, PandasContainer):
        frame = frame.astype(dict.fromkeys(_known_levels(interface, names), "category"))
    own = [name for name in dict.fromkeys([*names, *sources]) if name not in formulas]
    columns = tuple(Column.of(name, frame[name]) for name in own)
    if not untyped:
        columns = tuple(
            c.typed(frame[c.name], *native_type(container, frame[c.name])) for c in columns
        )
    aliases = interface.names if isinstance(container, ArrayContainer) else None
    computed = [*columns, *(Column.of(name, frame[name]) for name in formulas if name in frame)]
    is_free = constraints is None or (isinstance(constraints, Sized) and not len(constraints))
    has_arithmetic = bool(formulas) or not is_free
    typed = any(column.step or (column.is_narrow and has_arithmetic) for column in computed)
    schema = Schema(columns, container, tuple(frame.columns), aliases, typed=typed and not untyped)
    return frame, deriving(schema, frame, names, formulas) if formulas else schema


def _wanted(interface: Interface, container: Container, names: list[str]) -> list[str] | None:
    """The model's columns as the data names them, if both have names."""
    if isinstance(container, ArrayContainer) or (wanted := interface.names_in(names)) is None:
        return None
    # XGBoost joins the parts of a MultiIndex label with spaces.
    labels = container.labels if isinstance(container, PandasContainer) else {}
    joined = {" ".join(map(str, x)): name for name, x in labels.items() if isinstance(x, tuple)}
    return [name if name in labels else joined.get(name, name) for name in wanted]


def _known_levels(interface: Interface, names: Sequence[str]) -> Mapping[str, Iterable[Any]]:
    known = {}
    for position, name in enumerate(names):
        levels = interface.levels.get(interface.respell(name), interface.levels.get(position))
        if levels is not None:
            known[name] = levels
    return known


def _groups(groups: Mapping[Any, Any] | None) -> dict[str, tuple[str, ...]]:
    members = {}
    for name, columns in mapping("groups", groups, "{name: [columns]}").items():
        if isinstance(columns, str) or not isinstance(columns, Iterable):
            raise InputError(f"Group {name!r} is {columns!r}. Give a list of columns.")
        members[str(name)] = tuple(map(str, columns))
    return members
