"""What all answers share: how they print, and the envelope in which they are saved.

An answer is a frozen dataclass. It declares its fields, whose types say how each is saved (see
`codec_of`), its `kind` and its `wording`. If it saves more than its fields, it extends `_keys`.
docs/format.md describes the JSON that follows.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeAlias, cast

from suffice.errors import InputError, summary
from suffice.results.formats.codec import (
    Codec,
    Keys,
    computed,
    entry,
    malformed,
    one_of,
    optional,
    record,
)
from suffice.results.formats.parts import (
    FORMAT_KEY,
    SETTING,
    Savable,
    check_format,
    field_codecs,
    field_types,
)
from suffice.results.formats.tables import LAYOUT, TABLE, TableLayout, load_table
from suffice.results.notes import NOTE_CODES, load_codes
from suffice.results.question import Question, Setting
from suffice.results.wording.statement import Wording, wording_html

Table: TypeAlias = Annotated[Any, TABLE]
"""The type of a field that holds rows in the user's own container, or None."""


class Printed:
    """Prints its wording, as text and in a notebook."""

    def wording(self) -> Wording:
        """A `title`, the `statements` that it makes, and the `terms` on which they hold."""
        raise NotImplementedError

    def __str__(self) -> str:
        _, statements, terms, picture = self.wording()
        return "\n".join(map(str, [*statements, *filter(None, [picture]), *terms]))

    def _repr_html_(self) -> str:
        return wording_html(self.wording())


class Answer(Printed, Savable):
    """An answer that can be saved, loaded and verified."""

    _kinds: ClassVar[tuple[str, ...]] = ()
    """What `kind` can be, where it is not the same for the whole class."""

    if TYPE_CHECKING:

        @property
        def kind(self) -> str: ...
        @property
        def question(self) -> Question: ...
        @property
        def setting(self) -> Setting: ...

    @classmethod
    def _envelope(cls) -> Keys:
        return {"format": FORMAT_KEY, "kind": one_of(*cls._kinds or [str(cls.kind)])}

    @classmethod
    def _keys(cls) -> Keys:
        return cls._envelope() | field_keys(cls)

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """The answer that `to_dict` saved. Its tables come back as pandas frames or arrays."""
        check_format(saved)
        cls._envelope()["kind"].load(entry(saved, "", "kind"), "kind")
        try:
            answer = cls._load(saved)
        except RecursionError:
            raise malformed("", "is nested too deeply") from None
        _check_askable(answer.question)
        try:
            str(answer)  # The wording uses each field together with all that bear on it.
        except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError) as error:
            cause = f"has fields that do not fit together ({summary(error)})"
            raise malformed("", cause) from None
        return answer

    @classmethod
    def _load(cls, saved: Mapping[str, Any]) -> Self:
        """Extend this to refuse fields that are each well formed, but do not fit together."""
        answer: Self = field_loader(cast(type, cls))(saved, "")
        return answer

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # In released pickles, the options of every question are held by the base class.
        declared = field_types(cast(type, type(self))).get("question", Question)
        if declared is not Question and type(self.question) is Question:
            vars(self)["question"] = declared.like(self.question)


def field_keys(kind: Any) -> Keys:
    """Of a dataclass: its public fields, the codes of its notes, and the layout of its tables."""
    keys, tables = _other_fields(kind), _table_fields(kind)
    if "notes" in keys:
        keys["note_codes"] = NOTE_CODES
    if tables:
        keys |= dict.fromkeys(tables, TABLE)
        keys["layout"] = layout_key(lambda owner: [getattr(owner, name) for name in tables])
    return keys


def layout_key(tables_of: Callable[[Any], Collection[Any]]) -> Codec:
    return computed(lambda answer: TableLayout.of(tables_of(answer), answer.setting), LAYOUT)


@cache
def field_loader(kind: Any) -> Callable[[Any, str], Any]:
    """Builds the dataclass again from its `field_keys`."""
    others, tables = record(kind, **_other_fields(kind)), _table_fields(kind)

    def load(saved: Any, place: str) -> Any:
        held, later = others.load(saved, place), {}
        if "notes" in field_types(kind):
            later["notes"] = load_codes(held.notes, saved.get("note_codes", []), "note_codes")
        if tables:
            setting = SETTING.load(entry(saved, place, "setting"), "setting")
            layout = optional(LAYOUT).load(saved.get("layout"), "layout") or TableLayout({}, {})
            later |= {name: load_table(saved.get(name), name, setting, layout) for name in tables}
        return replace(held, **later)

    return load


def _table_fields(kind: Any) -> list[str]:
    return [name for name, hint in field_types(kind).items() if hint == Table]


def _other_fields(kind: Any) -> Keys:
    """A class's own come before those that it inherits, which are the longer ones."""
    codecs, tables = field_codecs(kind), _table_fields(kind)
    names = (name for base in kind.__mro__ for name in inspect.get_annotations(base))
    return {name: codecs[name] for name in names if name in codecs and name not in tables}


def _check_askable(question: Question) -> None:
    try:
        question.checked(question.kind, question.row, question.given)
    except InputError as error:
        raise malformed("question", f"cannot be asked ({error})") from None
