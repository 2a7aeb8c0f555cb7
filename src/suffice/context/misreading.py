"""Which titles a reader could take for another name, or for a part of an answer's sentence."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

_OUR_PHRASES = re.compile(
    r"\b(proved|subset-minimal):|\bminimum: no\b|\b(exact|tested), over\b|\bwhatever the rest\b"
    r"|\bthe model (still )?predicts\b|\bwould predict\b|\bpredictions? (can )?depends? on\b"
    r"|\bnever (lowers|raises)\b|\bbeyond rounding\b|\((met by|now) -?\d|\(score [-\d.,]+, "
)
_LISTING = re.compile(r"[,;:`'\"(){}\[\]<>=!&|\x00-\x1f]|\.\s|\s(?:and|n?or|is|in)\s")
_NEW_CLAUSE = re.compile(r"[.;!?\n]\s|\snor\s")
_NEGATION = re.compile(r"\b(?:not?|never|but|except|other than)\s(.+)")
_UNSEEN = re.compile(r"(?<=[^\W\d])[-./](?=\w)|(?<=\d)[-.](?=[^\W\d])|[\s_*`'\"‘’“”]|[.,:;!?]+$")  # noqa: RUF001
_LATIN = str.maketrans("авсԁеһніјкморԛѕтԝхуαβεηικμνορτυχ", "abcdehhijkmopqstwxyabehikmvoptux")
_LIKE_LETTERS = str.maketrans("01i", "oll")


def forges(title: str) -> bool:
    """Whether it has words with which answers make their claims."""
    return bool(_OUR_PHRASES.search(" ".join(_plain(title).split())))


def ambiguous(
    titles: Mapping[Any, str], names: Mapping[Any, Collection[str]], levels: Iterable[str] = ()
) -> Iterator[str]:
    """`names` has the ways to spell each feature, or each class."""
    spelled = _Index((key, map(_skeleton, texts)) for key, texts in names.items())
    # Titles that are the same to the letter print with the real names already.
    rivals = _Index((title, [_skeleton(title)]) for title in titles.values())
    worded = _Index((key, (w for w in _words(str(key)) if len(w) > 2)) for key in titles)
    values = {*map(_skeleton, levels)}

    def lenders(key: Any) -> set[Any]:
        """Those of whose names the title has a word, if it has none of its own."""
        keys = {each for word in _words(titles[key]) for each in worded.keys_of(word)}
        return set() if key in keys else keys

    for key, title in titles.items():
        whole, text = _skeleton(title), _plain(title)
        alike = spelled.keys_of(whole)
        if key in alike:
            if any(title in names[other] for other in alike - {key}):
                yield title
            continue
        later = (word for clause in _NEW_CLAUSE.split(text)[1:] for word in _words(clause))
        # "Income (log)" is a fair title for log_income, even beside a column income.
        parts = [p for p in (*_LISTING.split(text), *later) if not _words(p) <= _words(str(key))]
        if (
            alike
            or not whole
            or rivals.keys_of(whole) - {title}
            or (parts and whole in values)
            or any(spelled.keys_of(_skeleton(part)) - {key} for part in parts)
            or any(key in spelled.keys_of(_skeleton(part)) for part in _NEGATION.findall(text))
            or any(key in lenders(other) for other in lenders(key))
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
        """Among Latin letters, one of another script may look like any."""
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
