"""Checks the words that a user wants printed for features and classes."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from suffice.context.context import C, Context
from suffice.context.misreading import ambiguous, forges
from suffice.errors import InputError, option, unknown
from suffice.results.formats.values import save_value
from suffice.results.option_checks import mapping
from suffice.results.question import Titles
from suffice.runtime.scalars import plain


def with_titles(
    context: C, features: Mapping[Any, str] | None, classes: Mapping[Any, str] | None
) -> C:
    titles = titles_for(context, features, classes)
    return replace(context, titles=titles) if titles.features or titles.classes else context


def titles_for(
    context: Context, features: Mapping[Any, str] | None, classes: Mapping[Any, str] | None
) -> Titles:
    """As the explainer keeps them, and as `verify` expects to find them."""
    features = _of_features(context, _checked("feature_titles", features, "column"))
    classes = _of_classes(context, _checked("class_titles", classes, "class"))
    doubtful = set[str]()
    if features:
        names = {name: [name] for name in _names(context)}
        doubtful.update(ambiguous(features, names, _levels(context)))
    if classes:
        labels = (*context.classes.labels, *classes)
        doubtful.update(ambiguous(classes, {label: _spellings(label) for label in labels}))
    pairs = [sorted(json.dumps(save_value(p)) for p in x.items()) for x in (features, classes)]
    digest = hashlib.sha256(repr(pairs).encode()).hexdigest()[:16]
    return Titles(features, classes, tuple(sorted(doubtful)), digest)


def _names(context: Context) -> dict[str, None]:
    return dict.fromkeys((*context.schema.names, *context.schema.formulas, *context.features.names))


def _levels(context: Context) -> Iterator[str]:
    """Those of categories, and those in which the names of dummies end."""
    for column, cells in zip(context.schema.columns, context.data.T, strict=True):
        yield from (level for level in column.levels if isinstance(level, str))
        if not column.levels and np.isin(cells, (0, 1)).all():
            yield re.split("[_=:]", column.name)[-1]


def _spellings(label: Any) -> set[str]:
    alike = (kind(label) for kind in (bool, int, float)) if isinstance(label, int | float) else ()
    return {str(label), *(str(value) for value in alike if value == label)}


def _checked(keyword: str, given: Mapping[Any, str] | None, key: str) -> dict[Any, str]:
    titles = mapping(keyword, given, f"{{{key}: title}}")
    for name, title in titles.items():
        if not isinstance(title, str) or not title.strip():
            raise InputError(
                option(keyword) + f" gives {name!r} the title {title!r}. Give some text, or "
                f"leave that {key} out."
            )
        if forges(title):
            raise InputError(
                option(keyword) + f" gives {name!r} the title {title!r}, which reads as a part "
                "of an answer's own sentence. Choose another title."
            )
    return {plain(name): str(title) for name, title in titles.items()}


def _of_features(context: Context, given: dict[Any, str]) -> dict[str, str]:
    known = _names(context)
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
