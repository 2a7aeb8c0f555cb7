"""What any answer takes for granted: its model, data, setting and titles, and its predictions."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from suffice.checker.claims.notes import DECLARED
from suffice.checker.failures import RefutedError
from suffice.checker.methods import methods_for
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.context.titles import ambiguous, forges, titles_for
from suffice.errors import InputError, listed, option
from suffice.results.formats.values import save_value
from suffice.results.question import Question, Setting, Titles
from suffice.results.text import brief, shown
from suffice.runtime.arrays import Floats
from suffice.schema.column import Column

_LAST_BITS, _LAST_FLOAT32_BITS = 1e-12, 1e-5


class Asked(Protocol):
    @property
    def question(self) -> Question: ...
    @property
    def setting(self) -> Setting: ...


class Predicted(Protocol):
    @property
    def prediction(self) -> Any: ...
    @property
    def score(self) -> float | None: ...


class TrueTitles(NamedTuple):
    """The titles that the explainer was given; None where the caller of `verify` does not say."""

    features: Mapping[Any, str] | None = None
    classes: Mapping[Any, str] | None = None


def check_model(saved: Setting, query: Query[Context]) -> str:
    found = query.context.setting
    if (saved.model_fingerprint, saved.form) != (found.model_fingerprint, found.form):
        other = [f"{n} {v}" for n, v in saved.versions.items() if found.versions.get(n, v) != v]
        hint = f" It was explained with {', '.join(other)}." if other else ""
        raise RefutedError(
            f"This is not the model that was explained: its fingerprint differs.{hint}"
        )
    if query.context.form.opaque:
        return "It predicts the same on the data, which is all that tells a black box."
    return "It has the fingerprint of the model that was explained."


def check_data(saved: Setting, query: Query[Context]) -> str:
    if saved.data_fingerprint != query.context.setting.data_fingerprint:
        raise RefutedError("This is not the explainer's data: its fingerprint differs.")
    if saved.images != query.context.setting.images:
        raise RefutedError("The images do not have the shape, or the number, that it gives.")
    return "It has the fingerprint of the explainer's data."


def check_setting(answer: Asked, query: Query[Context], has_distribution: bool) -> str:
    saved, found = answer.setting, query.setting
    if saved.dtypes.keys() != found.dtypes.keys():
        raise RefutedError("It does not list the model's columns.")
    for column in query.context.schema.columns:
        if not _is_alike(saved.dtypes[column.name], found.dtypes[column.name], column):
            raise RefutedError(f"Column {column.name!r} does not have the dtype that it gives.")
    if save_value(_cutting(saved)) != save_value(_cutting(found)):
        raise RefutedError(
            "The cut-offs, their labels or the class that is cut are not the model's."
        )
    if saved.calendars != found.calendars:
        raise RefutedError("Its dates do not have the steps that it gives.")
    if not set(saved.one_hot) <= set(found.one_hot):
        raise RefutedError("It calls a group one-hot that is not.")
    if saved.dummies != found.dummies:
        raise RefutedError("It does not name the categories whose dummies the data has.")
    for name, results in (saved.by_zero or {}).items():
        if not set(results) <= set((found.by_zero or {}).get(name, ())):
            raise RefutedError(f"Its domain has no rows where {name!r} divides by zero so.")
    _check_tested(answer, query.context)
    _check_group_names(query.context)
    row = answer.question.row
    if row is not None and row.keys() != set(query.context.schema.names):
        raise RefutedError("The row does not have exactly the model's columns.")
    if has_distribution and save_value(saved.distribution) != save_value(found.distribution):
        raise RefutedError("The distribution is described with options that it does not have.")
    return "The columns, their dtypes and the distribution are as it says."


def _check_tested(answer: Asked, context: Context) -> None:
    """An answer must name the columns that were only probed. Earlier releases had a note."""
    named, probed = (
        set(answer.setting.tested),
        {context.schema.names[j] for j in context.form.tried},
    )
    if not named <= probed:
        raise RefutedError(f"No step of the user's own takes {listed(sorted(named - probed))}.")
    hidden = [name for name in context.tested if name not in named]
    if hidden and DECLARED not in getattr(answer, "notes", ()):
        raise RefutedError(
            f"It does not say that a step of your own was only tested on {listed(hidden)}."
        )


def _check_group_names(context: Context) -> None:
    """A group's name prints in place of its columns, as a title does."""
    for group, columns in context.groups.items():
        if all(column.startswith(group.rstrip("_")) for column in columns):
            continue  # As dummies are named.
        key = " ".join(columns)
        names = {name: [name] for name in context.schema.whole.names if name not in columns}
        if forges(group) or any(ambiguous({key: group}, names | {key: columns})):
            raise RefutedError(
                f"A reader could take the group {group!r}, of {listed(columns)}, for another "
                "column. Ask again with another name for it."
            )


def _cutting(setting: Setting) -> dict[str, Any] | None:
    return None if setting.bands is None else vars(setting.bands)


def _is_alike(saved: Any, found: Any, column: Column) -> bool:
    """Libraries and file formats have several names for the same values."""
    if column.unread or save_value(saved) == save_value(found):
        return True
    if column.kind != "category":
        return str(saved).lower().replace("boolean", "bool") == column.storage.name
    if isinstance(saved, Mapping):
        return bool(save_value(saved["levels"]) == save_value(list(column.levels)))
    return saved in ("object", "str", "string")


def check_titles(saved: Titles, true: Titles, given: TrueTitles, context: Context) -> str:
    """Titles stand in for names in all that an answer prints, so a false one is a false claim."""
    try:
        rebuilt = titles_for(context, saved.features, saved.classes)
    except InputError as error:
        raise RefutedError(f"No explainer takes them. {error}") from None
    if saved.digest not in (None, rebuilt.digest):
        raise RefutedError("They were edited after the answer was found.")
    unmarked = set(rebuilt.ambiguous) - set(saved.ambiguous)
    for kind in TrueTitles._fields:
        is_known, due = getattr(given, kind) is not None, getattr(true, kind)
        for key, title in getattr(rebuilt, kind).items():
            if is_known and title != due.get(key):
                own = f"is {due[key]!r}" if key in due else "is its name"
                raise RefutedError(f"It calls {key!r} {title!r}, but the true title {own}.")
            if not is_known and title in unmarked:
                keyword = option("feature_titles" if kind == "features" else "class_titles")
                raise RefutedError(
                    f"It calls {key!r} {title!r}, which a reader could take for another. If that "
                    f"is its true title, give it in {keyword}."
                )
    if all(getattr(given, kind) is not None or not getattr(saved, kind) for kind in given._fields):
        return "They are the true titles."
    return "None reads as another name. Whether each is fair is for the reader to judge."


def check_prediction(answer: Predicted, query: Query[Context]) -> str:
    if query.row is None:
        if answer.prediction is not None or answer.score is not None:
            raise RefutedError("A global reason has no prediction.")
        return "The question is global, so there is none."
    context = query.context
    predicted = int(context.black_box.predict(query.row[None])[0])
    quoted = check_quoted(context, query.row, answer.prediction, answer.score, predicted)
    if predicted != query.prediction:
        raise RefutedError("The model does not give the row the same prediction every time.")
    return f"The model predicts {quoted}."


def check_outcome(query: Query[Context], row: Floats) -> None:
    """Raises unless the model itself gives the row the outcome that the question seeks."""
    found = query.context.black_box.predict(row[None])
    if not query.outcome.met(found)[0]:
        label = query.context.classes.labels[found[0]]
        raise RefutedError(f"The model classifies it as {shown(label)}.", row[None])


def check_quoted(
    context: Context, row: Floats, prediction: Any, score: float | None, band: int | None = None
) -> str:
    """Compare a quoted prediction and score with the model's own, and return them as text."""
    if band is None or context.form.opaque:  # A black box may not give the same twice.
        band = int(context.black_box.predict(row[None])[0])

    def check_number(quoted: Any, what: str) -> None:
        found = float(context.scores(row[None])[0])
        if not is_score(quoted, found, context) or bisect_left(context.model.cuts, quoted) != band:
            raise RefutedError(f"{what} {', not '.join(brief(found, quoted))}.", row[None])

    if context.regressor:
        check_number(prediction, "The model predicts")
    elif prediction != (label := context.classes.labels[band]):
        raise RefutedError(
            f"The model predicts {shown(label)}, not {shown(prediction)}.", row[None]
        )
    if score is None:
        return brief(prediction, cuts=context.model.cuts if context.regressor else ())[0]
    if context.bands is None:
        raise RefutedError("It quotes a score, but the model is not cut into bands.")
    check_number(score, "The score is")
    return f"{shown(prediction)}, with the score {brief(score, cuts=context.model.cuts)[0]}"


def is_score(quoted: Any, found: float, context: Context) -> bool:
    """Whether a quoted score is the one found, but for last bits that vary between machines."""
    float32_sums = methods_for(context.form.on_inputs).float32_sums
    with np.errstate(over="ignore"):
        narrow = float32_sums and float(np.float32(found)) == found
    tolerance = _LAST_FLOAT32_BITS if narrow else _LAST_BITS
    return isinstance(quoted, int | float) and math.isclose(quoted, found, rel_tol=tolerance)
