"""Checks the titles that a user wants printed for features and classes.

A title that imitates an answer's own wording is refused. One that could be taken for another name
is marked as ambiguous. Texts are compared by *skeletons*, as in Unicode's test for confusables.
"""

import hashlib
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from suffice.context.context import C, Context
from suffice.errors import InputError, option, unknown
from suffice.results.formats.values import save_value
from suffice.results.option_checks import mapping
from suffice.results.question import Titles
from suffice.runtime.scalars import plain

# The phrases in which answers state their claims, such as "proved:" and "whatever the rest".
_OUR_PHRASES = re.compile(
    r"\b(proved|subset-minimal):|\bminimum: no\b|\b(exact|tested), over\b|\bwhatever the rest\b"
    r"|\bthe model (still )?predicts\b|\bwould predict\b|\bpredictions? (can )?depends? on\b"
    r"|\bnever (lowers|raises)\b|\bbeyond rounding\b|\((met by|now) -?\d|\(score [-\d.,]+, "
)
# What separates the names in "age, income", "age and income" or "age > income".
_LISTING = re.compile(r"[,;:`'\"(){}\[\]<>=!&|\x00-\x1f]|\.\s|\s(?:and|n?or|is|in)\s")
# Where "Income" starts a clause of its own in "Age. Income is low" or "neither age nor income".
_NEW_CLAUSE = re.compile(r"[.;!?\n]\s|\snor\s")
# Captures "approved" in "not approved" or "all but approved".
_NEGATION = re.compile(r"\b(?:not?|never|but|except|other than)\s(.+)")
# What a reader skips: spaces, quotes, a final stop, and the joiner in "net-pay" but not in "1-2".
_UNSEEN = re.compile(r"(?<=[^\W\d])[-./](?=\w)|(?<=\d)[-.](?=[^\W\d])|[\s_*`'\"‘’“”]|[.,:;!?]+$")  # noqa: RUF001
# Cyrillic and Greek letters that look like Latin ones.
_LATIN = str.maketrans("авсԁеһніјкморԛѕтԝхуαβεηικμνορτυχ", "abcdehhijkmopqstwxyabehikmvoptux")
_LIKE_LETTERS = str.maketrans("01i", "oll")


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
    """The values of categories, and those that end the names of dummies, as in "colour_red"."""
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
        if name not in known and name not in context.others:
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


def forges(title: str) -> bool:
    """Whether a title contains a phrase with which answers state their claims."""
    return bool(_OUR_PHRASES.search(" ".join(_plain(title).split())))


def ambiguous(
    titles: Mapping[Any, str], names: Mapping[Any, Collection[str]], levels: Iterable[str] = ()
) -> Iterator[str]:
    """The titles that a reader could take for something other than what they stand for.

    `names` has the ways to spell each feature, or each class, and `levels` are categories' values.
    """
    by_name = _Index((key, map(_skeleton, texts)) for key, texts in names.items())
    by_title = _Index((title, [_skeleton(title)]) for title in titles.values())
    by_word = _Index((key, (w for w in _words(str(key)) if len(w) > 2)) for key in titles)
    values = {*map(_skeleton, levels)}

    def named_by(text: str) -> set[Any]:
        return by_name.keys_of(_skeleton(text))

    def borrows_from(key: Any) -> set[Any]:
        """The names of which its title uses a word, unless it uses one of its own name too."""
        keys = {each for word in _words(titles[key]) for each in by_word.keys_of(word)}
        return set() if key in keys else keys

    for key, title in titles.items():
        skeleton, text, namesakes = _skeleton(title), _plain(title), named_by(title)
        if key in namesakes:  # It respells its own name, which is fine unless that is another's.
            if any(title in names[other] for other in namesakes - {key}):
                yield title
            continue
        later = (word for clause in _NEW_CLAUSE.split(text)[1:] for word in _words(clause))
        # "Income (log)" is a fair title for log_income, even beside a column income.
        parts = [p for p in (*_LISTING.split(text), *later) if not _words(p) <= _words(str(key))]
        is_invisible = not skeleton
        is_another_name = bool(namesakes)
        # Titles that are the same to the letter print with the real names already.
        is_another_title = bool(by_title.keys_of(skeleton) - {title})
        is_a_level = bool(parts) and skeleton in values
        lists_another_name = any(named_by(part) - {key} for part in parts)
        negates_its_name = any(key in named_by(part) for part in _NEGATION.findall(text))
        is_swapped = any(key in borrows_from(other) for other in borrows_from(key))
        if (
            is_invisible
            or is_another_name
            or is_another_title
            or is_a_level
            or lists_another_name
            or negates_its_name
            or is_swapped
        ):
            yield title


class _Index:
    """Finds keys by their skeletons."""

    def __init__(self, entries: Iterable[tuple[Any, Iterable[str]]]) -> None:
        self._keys: dict[str, set[Any]] = {}
        for key, texts in entries:
            for text in filter(None, texts):
                self._keys.setdefault(text, set()).add(key)

    def keys_of(self, text: str) -> set[Any]:
        """In a text with Latin letters, a letter of another script matches any Latin one."""
        found = [text]
        if not text.isascii() and re.search("[a-z]", text):
            pattern = "".join("[a-z]" if c > "~" and c.isalpha() else re.escape(c) for c in text)
            found += filter(re.compile(pattern).fullmatch, self._keys)
        return {key for each in found for key in self._keys.get(each, ())}


def _words(text: str) -> set[str]:
    parted = re.sub("(?<=[a-z])(?=[A-Z])", " ", text)
    return {*map(_skeleton, re.findall(r"[^\W_]+", _plain(parted)))}


@lru_cache(maxsize=2**14)
def _skeleton(text: str) -> str:
    """The same for texts that differ only in case, spacing, or characters that look alike."""
    bare = _UNSEEN.sub("", _plain(text).strip())
    return bare.translate(_LIKE_LETTERS) if re.search("[a-z]{2}|[a-z]\\d[a-z]", bare) else bare


def _plain(text: str) -> str:
    """In lower case, with no accents or invisible characters."""
    letters = unicodedata.normalize("NFKD", text).casefold()
    seen = (c for c in letters if unicodedata.category(c) not in ("Mn", "Me", "Cf"))
    return "".join(seen).translate(_LATIN)
