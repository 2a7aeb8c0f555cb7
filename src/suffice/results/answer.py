"""What all answers share: how they print, and the envelope in which they are saved.

An answer is a frozen dataclass. It declares its fields, whose types say how each is saved (see
`codec_of`), its `kind` and its `wording`. docs/format.md describes the JSON that follows.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeAlias, cast

from suffice.errors import InputError, summary
from suffice.results.formats.codec import Codec, entry, malformed, one_of, optional, record
from suffice.results.formats.parts import FORMAT, SETTING, check_format, field_codecs, field_types
from suffice.results.formats.tables import LAYOUT, TableLayout, load_table, save_table
from suffice.results.notes import load_codes, save_codes
from suffice.results.question import Question, Setting
from suffice.results.wording.statement import Wording, wording_html

Table: TypeAlias = Annotated[Any, "table"]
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


class Answer(Printed):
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

    def to_dict(self) -> dict[str, Any]:
        """The answer as strict JSON."""
        saved = saved_form(cast(type, type(self))).save(self)
        return {"format": FORMAT, "kind": self.kind, **saved}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> Self:
        """The answer that `to_dict` saved. Its tables come back as pandas frames or arrays."""
        check_format(saved)
        one_of(*cls._kinds or [str(cls.kind)]).load(entry(saved, "", "kind"), "kind")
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
        answer: Self = saved_form(cast(type, cls)).load(saved, "")
        return answer

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # In released pickles, the options of every question are held by the base class.
        declared = field_types(cast(type, type(self))).get("question", Question)
        if declared is not Question and type(self.question) is Question:
            vars(self)["question"] = declared.like(self.question)


@cache
def saved_form(kind: Any) -> Codec:
    """Of a dataclass: its public fields, the codes of its notes, and the layout of its tables."""
    tables = [name for name, hint in field_types(kind).items() if hint == Table]
    codecs = field_codecs(kind)
    # A class's own fields come before those that it inherits, which are the longer ones.
    names = (name for base in kind.__mro__ for name in inspect.get_annotations(base))
    others = record(kind, **{n: codecs[n] for n in names if n in codecs and n not in tables})

    def save(held: Any) -> dict[str, Any]:
        saved: dict[str, Any] = others.save(held)
        if saved.get("notes"):
            saved["note_codes"] = save_codes(held.notes)
        if tables:
            rows = {name: getattr(held, name) for name in tables}
            saved |= {name: save_table(table) for name, table in rows.items()}
            saved["layout"] = LAYOUT.save(TableLayout.of(rows.values(), held.setting))
        return saved

    def load(saved: Any, place: str) -> Any:
        held, later = others.load(saved, place), {}
        if "notes" in codecs:
            later["notes"] = load_codes(held.notes, saved.get("note_codes", []), "note_codes")
        if tables:
            setting = SETTING.load(entry(saved, place, "setting"), "setting")
            layout = optional(LAYOUT).load(saved.get("layout"), "layout") or TableLayout({}, {})
            later |= {name: load_table(saved.get(name), name, setting, layout) for name in tables}
        return replace(held, **later)

    return Codec(save, load)


def _check_askable(question: Question) -> None:
    try:
        question.checked(question.kind, question.row, question.given)
    except InputError as error:
        raise malformed("question", f"cannot be asked ({error})") from None
