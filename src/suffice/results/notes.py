"""Every note that a saved answer can carry: its code, its arguments and its wording.

Saved answers keep the sentence beside the code, and `verify` compares the two. So no wording here
ever changes or is taken out: a new wording gets a new code.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from suffice._moved import pickled_by_name
from suffice.errors import Message, advised
from suffice.results.formats.codec import (
    TEXT,
    by_name,
    computed,
    entry,
    expect,
    malformed,
    object_of,
    optional,
    sequence,
    unless,
)

_ALONE = (
    "group: no other row has the same fixed values, so nothing can disagree, whatever the model "
    "does."
)
_ADVICE = {
    "beyond_sampling": "Lower delta, or leave it out to ask the exact question.",
    "class_mix": "The distribution 'marginal' draws real rows, and keeps their mix of classes.",
    "lone_row": "Use fewer bins, more rows or another distribution.",
    "lone_rows": "Use fewer bins, more rows or another distribution.",
}
"""How some of the wordings end."""
_WORDING = {
    "tree_path": "This is the row's path through the tree.",
    "evidence_left": "Its evidence was left behind when the set was pickled; audit() finds it.",
    "smaller_may_exist": "The time limit cut the search short; a smaller reason may exist.",
    "better_may_exist": "The time limit cut the search short; a better set of this size may exist.",
    "wider_may_exist": "The time limit cut the search short; a wider rule may exist.",
    "beyond_sampling": (
        "No sample can show a probability this near to 1, so every feature that can matter is kept."
    ),
    "class_mix": (
        "The model gives one class to {share} of the data's rows, but to about {drawn} of the "
        "random ones, so these shares say little about real rows."
    ),
    "lone_row": "This row is alone in its " + _ALONE,
    "lone_rows": "{share} of rows are alone in their " + _ALONE,
    "newer_library": (
        "{library} {version} is newer than {tested}, the newest release that suffice was tested "
        "with."
    ),
    # Only earlier releases wrote these, in place of `Setting.tested` and of `Rule.trials`.
    "columnwise": (
        "This rests on a step marked columnwise, whose shape was tested at many values, not proved."
    ),
    "repeated_rows": (
        "{share} of the data's rows repeat an earlier one, and each counts as evidence of its own. "
        "If they are copies, as after oversampling, drop them and ask again."
    ),
}
_ARGUMENTS = {
    "share": r"[\d.]+%",
    "drawn": r"\d{1,3}\.\d%",
    "library": r"[\w-]+",
    "version": r"\d{1,9}\.\d{1,9}(?!\d)[\w.+-]{0,40}",
    "tested": r"\d{1,9}\.\d{1,9}",
}
"""What each argument may be, so that none can carry a statement of its own."""


@pickled_by_name
class Note(Message):
    """A sentence, with the code and arguments that it is said to word. Free text has no code."""

    code: str | None
    arguments: Mapping[str, str]

    @property
    def is_known(self) -> bool:
        return self.code in _WORDING

    @property
    def is_faithful(self) -> bool:
        """Whether its code is known, and this is the sentence of that code and those arguments."""
        return self.is_known and _arguments_in(self, str(self.code)) == self.arguments


def note(code: str, **arguments: str) -> Note:
    made = _note(_wording(code).format(**arguments), code, arguments)
    made.for_page = _WORDING[code].format(**arguments)
    return made


def coded(sentence: str) -> Note:
    """A note as it is, and a bare sentence, as earlier releases saved, with the code it words."""
    if isinstance(sentence, Note):
        return sentence
    for code in _WORDING:
        if (arguments := _arguments_in(sentence, code)) is not None:
            return _note(sentence, code, arguments)
    return _note(sentence, None, {})


NOTE_CODES = computed(
    lambda answer: tuple(map(coded, answer.notes)),
    unless((), sequence(object_of("Note", code=optional(TEXT), arguments=by_name(TEXT)))),
)
"""The key that follows an answer's notes."""


def load_codes(sentences: Sequence[str], saved: Any, place: str) -> tuple[Note, ...]:
    """Each sentence with the code that was saved in its place, if one was."""
    if len(expect(saved, place, list, "a list")) > len(sentences):
        raise malformed(place, "has more entries than there are notes")
    return tuple(
        coded(sentence) if code is None else _load_note(sentence, code, f"{place}[{index}]")
        for index, (sentence, code) in enumerate(zip_longest(sentences, saved))
    )


def _wording(code: str) -> str:
    return advised(_WORDING[code], _ADVICE[code]) if code in _ADVICE else _WORDING[code]


def _load_note(sentence: str, saved: Any, place: str) -> Note:
    code = optional(TEXT).load(entry(saved, place, "code"), f"{place}.code")
    arguments = by_name(TEXT).load(entry(saved, place, "arguments"), f"{place}.arguments")
    return _note(sentence, code, arguments)


def _note(sentence: str, code: str | None, arguments: Mapping[str, str]) -> Note:
    made = Note(sentence)
    made.code, made.arguments = code, arguments
    return made


def _arguments_in(sentence: str, code: str) -> dict[str, str] | None:
    """Those that give the sentence when put in the wording of the code, if any do."""
    pattern = re.escape(_wording(code))
    for name, allowed in _ARGUMENTS.items():
        pattern = pattern.replace(re.escape(f"{{{name}}}"), f"(?P<{name}>{allowed})")
    match = re.fullmatch(pattern, sentence)
    return None if match is None else match.groupdict()
