"""What a reason takes for granted: its model, data and setting, its features and its row."""

import math
from bisect import bisect_left
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from suffice.checker.claims.base import Check
from suffice.checker.claims.notes import DECLARED
from suffice.checker.failures import RefutedError
from suffice.context.context import Context
from suffice.context.query import Query
from suffice.context.titles import ambiguous, forges, titles_for
from suffice.errors import InputError, listed, option
from suffice.questions.reasons.answer import Reason, evidence_of
from suffice.results.formats.values import save_value
from suffice.results.question import Question, Setting, Titles
from suffice.results.text import shown
from suffice.results.verdict import Claim
from suffice.runtime.arrays import Floats
from suffice.schema.column import Column

# JOINED
# Titles stand in for names in all that an answer prints, so a false one makes a false claim.


class TrueTitles(NamedTuple):
    """As the explainer was given them; None where the verifier does not say."""

    features: Mapping[Any, str] | None = None
    classes: Mapping[Any, str] | None = None


def check_titles(saved: Titles, true: Titles, given: TrueTitles, context: Context) -> str:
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


def check_group_names(context: Context) -> None:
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


# JOINED
# What a reason takes for granted: its model, data and setting, its features and its row.


_OF_EXACT = ("conditions", "witnesses", "domain")
_OF_PROBABLE = ("estimate", "threshold", "baseline", "ceiling", "marginal", "slack")
_OF_DELTA, _OF_SIZE = ("threshold", "slack", "ratio_bound"), ("optimal", "upper_bound")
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


def check_premises(reason: Reason, query: Query[Context], drawn: bool) -> tuple[list[Claim], bool]:
    """The claims, and whether the reason fits well enough for the rest to be checked.

    `drawn` tells whether the query has the reason's distribution, and not a stand-in.
    """
    origin = check_origin(reason, query, drawn)
    fit = [
        Check("features", partial(_features, reason, query)).claim(),
        Check("prediction", partial(check_prediction, reason, query)).claim(),
    ]
    has_ranks = evidence_of(reason).ranked is not None
    ranks = [Check("ranked", partial(_ranked, reason)).claim()] if has_ranks else []
    return origin + fit + ranks, all(claim.status == "confirmed" for claim in fit)


def check_origin(answer: Asked, query: Query[Context], drawn: bool) -> list[Claim]:
    """That an answer of any kind is about this model and data."""
    return [
        Check("model", partial(_model, answer.setting, query)).claim(),
        Check("data", partial(_data, answer.setting, query)).claim(),
        Check("setting", partial(_setting, answer, query, drawn)).claim(),
    ]


def is_score(quoted: Any, found: float, context: Context) -> bool:
    """But for its last bits, which vary with the machine and the order of a sum."""
    with np.errstate(over="ignore"):
        narrow = context.form.name in ("linear", "network") and float(np.float32(found)) == found
    tolerance = _LAST_FLOAT32_BITS if narrow else _LAST_BITS
    return isinstance(quoted, int | float) and math.isclose(quoted, found, rel_tol=tolerance)


def check_quoted(
    context: Context, row: Floats, prediction: Any, score: float | None, band: int | None = None
) -> str:
    """What the model's own methods give for a row, if a reason quotes that rightly."""
    if band is None or context.form.opaque:  # A black box may not give the same twice.
        band = int(context.black_box.predict(row[None])[0])

    def check_number(quoted: Any, what: str) -> None:
        found = float(context.scores(row[None])[0])
        if not is_score(quoted, found, context) or bisect_left(context.model.cuts, quoted) != band:
            raise RefutedError(f"{what} {shown(found)}, not {shown(quoted)}.", row[None])

    if context.regressor:
        check_number(prediction, "The model predicts")
    elif prediction != (label := context.classes.labels[band]):
        raise RefutedError(
            f"The model predicts {shown(label)}, not {shown(prediction)}.", row[None]
        )
    if score is None:
        return shown(prediction)
    if context.bands is None:
        raise RefutedError("It quotes a score, but the model is not cut into bands.")
    check_number(score, "The score is")
    return f"{shown(prediction)}, with the score {shown(score)}"


def check_outcome(query: Query[Context], row: Floats) -> None:
    """That the model's own methods give a row the outcome that the question seeks."""
    found = query.context.black_box.predict(row[None])
    if not query.outcome.met(found)[0]:
        label = query.context.classes.labels[found[0]]
        raise RefutedError(f"The model classifies it as {shown(label)}.", row[None])


def _model(saved: Setting, query: Query[Context]) -> str:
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


def _data(saved: Setting, query: Query[Context]) -> str:
    if saved.data_fingerprint != query.context.setting.data_fingerprint:
        raise RefutedError("This is not the explainer's data: its fingerprint differs.")
    return "It has the fingerprint of the explainer's data."


def _setting(answer: Asked, query: Query[Context], drawn: bool) -> str:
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
    check_group_names(query.context)
    row = answer.question.row
    if row is not None and row.keys() != set(query.context.schema.names):
        raise RefutedError("The row does not have exactly the model's columns.")
    if drawn and save_value(saved.distribution) != save_value(found.distribution):
        raise RefutedError("The distribution is described with options that it does not have.")
    return "The columns, their dtypes and the distribution are as it says."


def _check_tested(answer: Asked, context: Context) -> None:
    """Earlier releases said so in a note."""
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


def _features(reason: Reason, query: Query[Context]) -> str:
    if reason.question.loss != query.question.loss:
        raise RefutedError("A regressor has no class to flip.")
    units, named = query.units, set(reason.features)
    strange = named - set(units.names)
    if strange:
        raise RefutedError(f"The model has no {listed(sorted(strange))}.")
    if len(named) < len(reason.features) or not named.issuperset(reason.undecided):
        raise RefutedError("A feature is repeated, or is undecided without being in the reason.")
    excluded = units.indices(named) - query.allowed
    if excluded:
        raise RefutedError(f"The question excludes {listed(units.named(excluded))}.")
    if len(named) > (query.question.size or math.inf):
        raise RefutedError(f"It has more than the {query.question.size:,} that were asked for.")
    _check_fields(reason)
    for part in ("prediction", "score") if reason.counterfactual is None else ():
        if getattr(reason, f"counterfactual_{part}") is not None:
            raise RefutedError(f"It has the {part} of a counterfactual, but no counterfactual.")
    return "They are the model's, and the question allows them."


def _check_fields(reason: Reason) -> None:
    question = reason.question
    foreign = _OF_PROBABLE if question.is_exact else _OF_EXACT
    for field in foreign + (_OF_SIZE if question.size is None else _OF_DELTA):
        if (value := getattr(reason, field)) is not None and value is not False:
            raise RefutedError(f"An answer to this question has no {field}.")
    if question.size is not None and reason.estimate is None:
        raise RefutedError("It does not say what its features reach.")


def _ranked(reason: Reason) -> str:
    """How strong each feature is rests on a small sample, and is not claimed."""
    if sorted(evidence_of(reason).ranked or ()) != sorted(reason.features):
        raise RefutedError("It does not list each of the features once.")
    return "It lists each of the features once."


def check_prediction(reason: Predicted, query: Query[Context]) -> str:
    if query.row is None:
        if reason.prediction is not None or reason.score is not None:
            raise RefutedError("A global reason has no prediction.")
        return "The question is global, so there is none."
    context = query.context
    predicted = int(context.black_box.predict(query.row[None])[0])
    quoted = check_quoted(context, query.row, reason.prediction, reason.score, predicted)
    if predicted != query.prediction:
        raise RefutedError("The model does not give the row the same prediction every time.")
    return f"The model predicts {quoted}."
