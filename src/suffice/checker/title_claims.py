"""Titles stand in for names in all that an answer prints, so a false one makes a false claim."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from suffice.checker.failures import RefutedError
from suffice.context.context import Context
from suffice.context.misreading import ambiguous, forges
from suffice.context.titles import titles_for
from suffice.errors import InputError, listed, option
from suffice.results.question import Titles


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
