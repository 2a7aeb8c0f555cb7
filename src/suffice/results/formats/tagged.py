"""An answer under its format number and kind, with the tables that its setting lays out."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

from suffice.errors import InputError, summary
from suffice.results.formats.codec import Codec, entry, malformed, one_of, optional
from suffice.results.formats.parts import FORMAT, check_format
from suffice.results.formats.tables import LAYOUT, TableLayout, load_table, save_table
from suffice.results.question import OPTIONS, checked_question

A = TypeVar("A")


def save_tagged(codec: Codec, answer: Any, *tables: str) -> dict[str, Any]:
    """`tables` names the fields that hold them; `codec` saves the others."""
    saved = {"format": FORMAT, "kind": answer.kind, **codec.save(answer)}
    held = {name: getattr(answer, name) for name in tables}
    saved |= {name: save_table(table) for name, table in held.items()}
    if held:
        saved["layout"] = LAYOUT.save(TableLayout.of(held.values(), answer.setting))
    return saved


def load_tagged(kind: str, codec: Codec, saved: Mapping[str, Any], *tables: str) -> Any:
    check_format(saved)
    one_of(kind).load(entry(saved, "", "kind"), "kind")
    try:
        answer = codec.load(saved, "")
        layout = optional(LAYOUT).load(saved.get("layout"), "layout") or TableLayout({}, {})
        held = {name: load_table(saved.get(name), name, answer.setting, layout) for name in tables}
    except RecursionError:
        raise malformed("", "is nested too deeply") from None
    return replace(answer, **held)


def well_formed(answer: A) -> A:
    """A loaded answer of any kind, if its question can be asked and its fields fit together."""
    question = cast(Any, answer).question
    try:
        checked_question(question.kind, question.row, {n: getattr(question, n) for n in OPTIONS})
    except InputError as error:
        raise malformed("question", f"cannot be asked ({error})") from None
    try:
        str(answer)  # The wording uses each field together with all that bear on it.
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError) as error:
        raise malformed("", f"has fields that do not fit together ({summary(error)})") from None
    return answer
