"""Weighs a feature by how common the words of its name are."""

import re
from collections.abc import Iterable

import numpy as np

from suffice.runtime.arrays import Floats
from suffice.runtime.extras import require

_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_WORD = re.compile(r"[^\W\d_]+")


def word_frequencies(names: Iterable[str]) -> Floats:
    """The Zipf frequency in English of each name, read as a phrase; 0 if a word is unknown."""
    wordfreq = require("wordfreq", "wordfreq", "The weighting 'wordfreq'")  # It caches phrases.
    return np.array([wordfreq.zipf_frequency(" ".join(words_of(name)), "en") for name in names])


def words_of(name: str) -> list[str]:
    """The words of a snake_case, camelCase or spaced name, without its digits."""
    return _WORD.findall(_HUMP.sub(" ", name).lower())
