"""Checks the words that a user wants printed for features and classes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from suffice.context.context import C, Context
from suffice.errors import InputError, option, unknown
from suffice.results.option_checks import mapping
from suffice.results.question import Titles
from suffice.runtime.scalars import plain


def with_titles(
    context: C, features: Mapping[Any, str] | None, classes: Mapping[Any, str] | None
) -> C:
    titles = Titles(
        _of_features(context, _checked("feature_titles", features, "column")),
        _of_classes(context, _checked("class_titles", classes, "class")),
    )
    return replace(context, titles=titles) if titles.features or titles.classes else context


def _checked(keyword: str, given: Mapping[Any, str] | None, key: str) -> dict[Any, str]:
    titles = mapping(keyword, given, f"{{{key}: title}}")
    for name, title in titles.items():
        if not isinstance(title, str) or not title.strip():
            raise InputError(
                option(keyword) + f" gives {name!r} the title {title!r}. Give some text, or "
                f"leave that {key} out."
            )
    return {plain(name): str(title) for name, title in titles.items()}


def _of_features(context: Context, given: dict[Any, str]) -> dict[str, str]:
    known = dict.fromkeys(
        (*context.schema.names, *context.schema.formulas, *context.features.names)
    )
    titles = {str(name): title for name, title in given.items()}
    for name, title in titles.items():
        if name not in known:
            raise InputError(option("feature_titles") + f": {unknown('column', name, known)}")
        if title in known and title not in titles:
            raise InputError(
                option("feature_titles") + f" calls {name!r} {title!r}, which is the name of "
                "another column. Choose another title, or give that column one too."
            )
    return titles


def _of_classes(context: Context, given: dict[Any, str]) -> dict[Any, str]:
    if given and context.regressor:
        raise InputError(
            option("class_titles") + " names classes, and a regressor has none. Leave it out, "
            "or cut the prediction into classes with Bands."
        )
    titles = {}
    for label, title in given.items():
        try:
            index = context.classes.find(label)
        except InputError as error:
            raise InputError(option("class_titles") + f": {error}") from None
        # A function declares no classes, and may yet give one that it has not on the data.
        titles[label if index is None else context.classes.labels[index]] = title
    return titles
